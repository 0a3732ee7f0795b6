"""The rate of a Python operator that forwards impressions, beside a plain loop with no engine.

The operator's time is that of the whole job on one worker, less that of the same job on an empty file.
"""

import statistics
import sys
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from benchmark.answers import check_answer
from benchmark.datasets import Dataset, Format, generate, sql_literal
from benchmark.measure import BenchmarkError, Measurement, Runner, median
from benchmark.statements import duckdb_views, file_tables, into_blackhole
from benchmark.workloads import IMPRESSION_COLUMNS, IMPRESSIONS, Query

FORWARDERS = Path(__file__).with_name("forwarders.py")
PLAIN_LOOP_CHILD = Path(__file__).with_name("plain_loop_child.py")
FLAGS = ("--workers", "1", "--python", sys.executable)
QUERY = Query("forwarding", IMPRESSION_COLUMNS, "SELECT * FROM forwarded")


class Method(Enum):
    """An operator's method, and the class in FORWARDERS that has it."""

    processTuple = "Tuples"
    processBatch = "Batches"


@dataclass(frozen=True)
class Timing:
    rows: int
    seconds: float
    start_up_seconds: float

    @property
    def rate(self) -> float | None:
        """Rows a second, unless the run was too short to tell from its start-up."""
        busy = self.seconds - self.start_up_seconds
        return self.rows / busy if busy > self.start_up_seconds / 4 else None


@dataclass(frozen=True)
class Forwarding:
    loop: Measurement
    operators: dict[Method, Timing]


def impressions(rows: int, cache: Path) -> Dataset:
    return generate([IMPRESSIONS], rows, Format.PARQUET, cache)


def tables(method: Method, dataset: Dataset) -> str:
    operator = sql_literal(Path(f"{FORWARDERS}:{method.value}"))
    return (
        f"{file_tables(dataset)}CREATE OPERATOR forwarder PYTHON {operator} "
        f"INPUT (impressions) OUTPUT (forwarded ({IMPRESSION_COLUMNS}));\n"
    )


def check_forwarded(runner: Runner, rows: int, cache: Path) -> None:
    dataset = impressions(rows, cache)
    views = f"{duckdb_views(dataset)} CREATE VIEW forwarded AS FROM impressions;"
    for method in Method:
        check_answer(runner, QUERY, tables(method, dataset), views, *FLAGS)


def compare_with_loop(runner: Runner, rows: int, cache: Path) -> Forwarding:
    """All take turns. `processBatch` gets ten times the rows, or its start-up would hide its time."""
    sizes = {Method.processTuple: rows, Method.processBatch: 10 * rows}
    source = impressions(rows, cache).files[IMPRESSIONS]
    command = [sys.executable, "-I", str(PLAIN_LOOP_CHILD), str(source)]

    loops = []
    full: dict[Method, list[float]] = {method: [] for method in Method}
    empty: dict[Method, list[float]] = {method: [] for method in Method}
    for _ in range(runner.repeat):
        print("running the plain loop", file=sys.stderr)
        loops.append(runner.run_self_timed("the plain loop", command))
        for method, size in sizes.items():
            print(f"running {method.name}", file=sys.stderr)
            empty[method].append(time_job(runner, method, 0, cache))
            full[method].append(time_job(runner, method, size, cache))
    operators = {
        method: Timing(size, statistics.median(full[method]), statistics.median(empty[method]))
        for method, size in sizes.items()
    }
    return Forwarding(median(loops), operators)


def time_job(runner: Runner, method: Method, rows: int, cache: Path) -> float:
    run = runner.run_job(tables(method, impressions(rows, cache)) + into_blackhole(QUERY), *FLAGS)
    if run.rows != rows:
        raise BenchmarkError(f"{method.name} forwarded {run.rows:,} rows of {rows:,}")
    return run.seconds
