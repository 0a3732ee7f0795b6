"""Record half-done jobs with the binary of a release, for the tests to resume.

Each job of crates/tidejoin-cli/tests/released/jobs.toml is stopped midway, and is also run without
a stop. RELEASE.tar.xz, beside that file, gets the inputs and a folder for each job.
"""

# A job's folder has:
#
#   job.json   the `arguments` that run it, its `workers`, and whether it `keeps_workers`
#   job.sql    unless it is a `tidejoin join`
#   state/     the checkpoint
#   out*/      what each sink had written at the stop; `out-printed` has standard output
#   expected/  the same directories and stats.json, from the run without a stop

import argparse
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkpoint_inputs import write_inputs

FIXTURES = Path(__file__).resolve().parent.parent / "crates/tidejoin-cli/tests/released"
PAGE_ROWS = 4_096

# In rows a second: slow enough for many checkpoints before the kill, and too fast to matter.
SLOW, FAST = 1_000, 1_000_000_000


@dataclass
class Job:
    """An entry of jobs.toml, which explains the fields."""

    binary: Path
    folder: Path
    sql: str = ""
    join: str = ""
    workers: int = 2
    pages: int = 0
    kill_after: int = 0
    keeps_workers: bool = False
    memory: str = ""

    def arguments(self, pace: int = FAST) -> list[str]:
        if self.join:
            return ["join", *self.join.replace("@", "../inputs/").split()]
        return ["run", "job.sql", "--var", f"PACE={pace}"]

    def command(self, *flags: str, pace: int = FAST) -> list[str]:
        common = ["--workers", str(self.workers), "--state", "state"]
        if self.memory:
            common += ["--memory", self.memory]
        return [str(self.binary), *self.arguments(pace), *common, *flags]

    def write(self) -> None:
        self.folder.mkdir()
        description = {
            "arguments": self.arguments(),
            "workers": self.workers,
            "keeps_workers": self.keeps_workers,
        }
        (self.folder / "job.json").write_text(json.dumps(description))
        if self.sql:
            tables = re.finditer(r"CREATE TABLE (\w+) [^;]*;\n", (FIXTURES / "tables.sql").read_text())
            named = [table[0] for table in tables if re.search(rf"\b{table[1]}\b", self.sql)]
            (self.folder / "job.sql").write_text("".join(named) + self.sql + ";\n")

    def run(self, folder: Path, *flags: str) -> None:
        command = self.command("--checkpoint-interval", "1h", *flags)
        outcome = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        if outcome.returncode:
            sys.exit(f"{self.folder.name}: {outcome.stderr.decode()}")
        (folder / "out-printed").mkdir()
        (folder / "out-printed/part-0.csv").write_bytes(outcome.stdout)

    def snapshot(self) -> dict[str, Any]:
        """That of the latest manifest."""
        latest = max((self.folder / "state/manifests").glob("[0-9]" * 20))
        return dict(json.loads(latest.read_text().partition("\n")[2])["snapshot"])

    def rows_read(self) -> int:
        try:
            return sum(source["read"] for source in self.snapshot()["counts"]["sources"])
        except (OSError, ValueError, TypeError):
            # There is no checkpoint yet, or the next has just replaced it.
            return 0

    def kill(self) -> None:
        """Leaves the job as a crash does between writing a manifest and publishing its parts."""
        command = self.command("--checkpoint-interval", "300ms", pace=SLOW)
        with subprocess.Popen(command, cwd=self.folder) as process:
            while self.rows_read() < self.kill_after:
                if process.poll() is not None:
                    sys.exit(f"{self.folder.name}: it ended before it could be killed")
                time.sleep(0.01)
            process.kill()
        receipts = self.snapshot()["receipts"]
        if not receipts:
            sys.exit(f"{self.folder.name}: its last checkpoint has no output to publish")
        for _, extent in receipts:
            data = (self.folder / "state/data" / extent["file"]).read_bytes()
            name = data[extent["start"] :][: extent["length"]].decode()
            for part in self.folder.glob(f"out*/{name}"):
                part.rename(part.with_name(f".{name}"))
        (self.folder / "out-printed").mkdir()

    def stop_midway(self) -> None:
        if self.kill_after:
            self.kill()
        else:
            self.run(self.folder, "--at-end", "suspend")
        held: Counter[tuple[int, int, int]] = Counter()
        for index, operator in enumerate(self.snapshot()["operators"]):
            for piece in operator["pieces"]:
                held[index, piece["worker"], piece["slot"]] += piece["count"]
        most = max(held.values(), default=0)
        if most <= self.pages * PAGE_ROWS:
            sys.exit(f"{self.folder.name}: its fullest slot holds only {most} rows")
        print(f"{self.folder.name}: {held.total()} rows of state", file=sys.stderr)

    def run_without_a_stop(self) -> None:
        fresh = self.folder.with_name("fresh")
        shutil.copytree(self.folder, fresh, ignore=shutil.ignore_patterns("state", "out*"))
        self.run(fresh, "--stats", "stats.json")
        shutil.rmtree(fresh / "state")
        for file in fresh.glob("job.*"):
            file.unlink()
        fresh.rename(self.folder / "expected")


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return None if "__pycache__" in member.name else member


def pack(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:xz", preset=8) as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name, filter=without_owner)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/record-checkpoints", description=__doc__)
    parser.add_argument("release", help="the name of the archive: the release's version or commit")
    parser.add_argument("binary", type=Path, help="that release's tidejoin")
    parser.add_argument("jobs", nargs="*", help="record only these")
    arguments = parser.parse_args()

    archive = FIXTURES / f"{arguments.release}.tar.xz"
    if archive.exists():
        parser.error(f"{archive} exists. To add jobs, record them under another name")
    entries = tomllib.loads((FIXTURES / "jobs.toml").read_text())
    if unknown := set(arguments.jobs) - set(entries):
        parser.error(f"jobs.toml has no job named {min(unknown)}")

    with tempfile.TemporaryDirectory() as temporary:
        folder, binary = Path(temporary), arguments.binary.resolve()
        jobs = [Job(binary, folder / name, **entries[name]) for name in arguments.jobs or entries]
        shutil.copy(FIXTURES / "operators.py", folder)
        write_inputs(folder / "inputs", 0)
        for job in jobs:
            job.write()
            job.stop_midway()
        write_inputs(folder / "inputs", 1)
        for job in jobs:
            job.run_without_a_stop()
        pack(folder, archive)
    print(f"{archive}: {archive.stat().st_size:,} bytes", file=sys.stderr)


if __name__ == "__main__":
    main()
