"""What the benchmark asks of a peer's process, and how that process replies.

A child first joins the sample and writes the result, which both checks it and warms it up. Then it times
the join of the whole inputs, computing every column and dropping it.
"""

import itertools
import json
import os
import pickle
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmark.peers.contests import Contest
from benchmark.workloads import Table

Files = dict[Table, Path]


@dataclass(frozen=True)
class Task:
    contest: Contest
    bucketed: bool
    sample: Files
    inputs: Files
    threads: int
    memory_mib: int
    home: Path
    """An empty directory for the child's files."""

    @property
    def answer(self) -> Path:
        """A directory for the sample's result, as CSV files named part-*, without headers."""
        return self.home / "answer"

    def save(self) -> Path:
        path = self.home / "task.pickle"
        path.write_bytes(pickle.dumps(self))
        return path


def given_task() -> Task:
    """The task whose path is this process's argument."""
    task: Task = pickle.loads(Path(sys.argv[1]).read_bytes())
    return task


def split_csv(path: Path, home: Path, rows: int | None) -> Path:
    """A new directory of the file's rows with no header, in pieces of `rows`, dated in their order."""
    directory = Path(tempfile.mkdtemp(prefix=path.stem, dir=home))
    with path.open("rb") as lines:
        next(lines)
        for number, first in enumerate(lines):
            piece = directory / f"{number:06}.csv"
            with piece.open("wb") as file:
                file.writelines(itertools.islice(itertools.chain([first], lines), rows))
            os.utime(piece, (number + 1, number + 1))
    return directory


def reply(rows: int, seconds: float, pid: int) -> None:
    """Print the timed run's figures, with the peak memory of the process `pid`."""
    status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    print(json.dumps({"rows": rows, "seconds": seconds, "peak_mib": peak_kib / 1024}), flush=True)
