"""Runs the binary that TIDEJOIN names."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

BINARY = os.environ["TIDEJOIN"]
PATIENCE = 90


def tidejoin(*arguments, status=0, **options):
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, timeout=PATIENCE, **options)
    done.stderr = done.stderr.decode()
    assert done.returncode == status and "panicked" not in done.stderr, done.stderr
    return done


def table(name, columns, **options):
    """In an option's name, `_` stands for a dot and `__` for a hyphen."""
    spelled = {key.replace("__", "-").replace("_", "."): value for key, value in options.items()}
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in spelled.items())
    return f"CREATE TABLE {name} {f'({columns})' if columns else ''} WITH ({listed});\n"


def run(job, *flags, **options):
    Path("job.sql").write_text(job)
    return tidejoin("run", "job.sql", *flags, **options)


def unordered(rows):
    return sorted(rows, key=repr)


def printed(done):
    return unordered(tuple(json.loads(line).values()) for line in done.stdout.splitlines())


def query(job, *flags):
    return printed(run(job, "--format", "json", *flags))


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def started(job, *flags):
    """The job runs until the block ends, and is then killed. It writes to `out` and to `log`."""
    Path("job.sql").write_text(job)
    with Path("out").open("w") as out, Path("log").open("w") as log:
        process = subprocess.Popen([BINARY, "run", "job.sql", *map(str, flags)], stdout=out, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def kill_and_finish(job, progress):
    """Kills a job several times, each once it has made progress, on other numbers of workers."""
    flags = ["--state", "state", "--checkpoint-interval", "40ms"]
    for shape in (["--workers", 1], ["--workers", 3], ["--workers", 2]):
        before = progress()
        with started(job, *flags, *shape) as process:
            wait_until(
                lambda before=before, process=process: progress() != before or process.poll() is not None
            )
            assert process.poll() is None, Path("log").read_text()
    return run(job, *flags, "--processes", 2)


def paced(count, rate=300):
    """A table `t` of the ids below `count`, each with its `id % 7` as `k`, which is read slowly."""
    Path("t.csv").write_text("id,k\n" + "".join(f"{number},{number % 7}\n" for number in range(count)))
    columns = "id INT, k INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts"
    return table("t", columns, path="t.csv", scan_rows__per__second=rate)


def put_back_older_state(sink):
    """Writes the ids 0 and 1 to the table `o`, and goes back to the state from between them to write 2."""
    job = sink + "INSERT INTO o SELECT id FROM t"

    def go_on(rows, state, status=0):
        return run(paced(rows) + job, "--state", state, "--at-end", "suspend", status=status)

    go_on(1, "state")
    shutil.copytree("state", "older")
    go_on(2, "state")
    assert "older copy" in go_on(3, "older", status=2).stderr
    tidejoin("inspect", "older", "--copy", "new")
    go_on(3, "new")
