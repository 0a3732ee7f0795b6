"""The engine as a guest in the interpreter: signals, threads, `fork`, the terminal, and the command."""

import contextlib
import doctest
import importlib
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
import tidejoin as tj

# Every two rows must be tested, and none match.
ENDLESS = """
import pyarrow as pa, tidejoin as tj
same = pa.table({"n": [0] * 1_000_000})
endless = lambda: tj.join(same, same, on="n", where="n * n_right > 0")
"""


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("module", ["functions", "plan"])
def test_the_examples_in_docstrings(module):
    failed, tried = doctest.testmod(importlib.import_module(f"tidejoin._joins.{module}"))
    assert tried and not failed


def test_the_examples_in_the_manual(monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.chdir(root)
    pages = [
        page for page in [root / "README.md", *root.glob("docs/**/*.md")] if "```pycon" in page.read_text()
    ]
    assert pages
    for page in pages:
        examples = doctest.DocTestParser().get_doctest(
            page.read_text().replace("```\n", "\n"), {}, page.name, None, 0
        )
        assert (
            not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
            .run(examples)
            .failed
        )


def test_importing_loads_no_other_library():
    code = "import sys, tidejoin; tidejoin.asof; print({'pandas', 'polars'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_calls_from_several_threads():
    def count(rows):
        table = pa.table({"n": range(rows)})
        return tj.join(table, table, on="n", after=1).num_rows

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(count, range(1, 25))) == [2 * rows - 1 for rows in range(1, 25)]


def test_a_forked_child_can_join_but_cannot_go_on_with_its_parents_join():
    done = python("""
import os, pyarrow as pa, tidejoin as tj
same = pa.table({"n": [0] * 2_000})
batches = tj.join(same, same, on="n", lazy=True).batches()
first = next(batches)
if not os.fork():
    try:
        next(batches)
    except tj.Error as error:
        print("forked" in str(error), tj.asof(same, same, on="n").num_rows, flush=True)
    os._exit(0)
os.wait()
print(first.num_rows + sum(batch.num_rows for batch in batches))
""")
    assert done.stdout == "True 2000\n4000000\n", done.stderr


def test_a_reader_may_leave_batches_unread_at_exit():
    done = python(ENDLESS + "batches = tj.join(same, same, on='n', lazy=True).batches(); next(batches)")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_long_call_shows_progress_and_ctrl_c_leaves_nothing_behind():
    code = """
import pathlib
lines = lambda: pathlib.Path("/proc/self/status").read_text().splitlines()
status = lambda: [line for line in lines() if line.startswith(("Threads", "SigCgt"))]
tj.asof(same[:1], same[:1], on="n")
before = status()
try:
    endless()
except KeyboardInterrupt:
    print(status() == before)
"""
    terminal, device = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS + code], stdout=subprocess.PIPE, stderr=device
    ) as child:
        os.close(device)
        shown = os.read(terminal, 1000)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == b"True\n"
    with contextlib.suppress(OSError):
        shown += os.read(terminal, 1000)
    os.close(terminal)
    assert shown.startswith(b"\rtidejoin: ") and shown.endswith(b" \r")


def test_the_command_is_in_the_library_too():
    Path("a.csv").write_text("ts\n2026-01-01 10:00:00\n")
    code = "import sys; from tidejoin._command import main; sys.exit(main())"
    done = python(code, "join", "a.csv", "a.csv", "--time", "ts", "--processes", "2")
    assert done.stdout == "ts,ts_right\n2026-01-01T10:00:00,2026-01-01T10:00:00\n", done.stderr
    assert python(code, "run", "absent.sql").returncode == 2
