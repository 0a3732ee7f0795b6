"""The time that a suspended join takes to resume, join a little new input, and end.

The new rows match rows that only the checkpoint holds, so the count of matches shows that it was restored.
"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmark.datasets import Dataset, Format, sql_literal
from benchmark.measure import WORKERS, Runner, check_rows, median
from benchmark.statements import duckdb_views, tidejoin_job
from benchmark.workloads import ROWS_PER_SECOND, WATERMARK_DELAY_SECONDS, inner_within

# With the watermark delay, this keeps 95 seconds of impressions and 5 of clicks: a million rows.
INTERVAL_SECONDS = 90
QUERY = inner_within(INTERVAL_SECONDS)


@dataclass(frozen=True)
class Resumption:
    state_rows: int
    state_mib: float
    new_rows: int
    seconds: float


def measure_resume(runner: Runner, parquet: Dataset) -> Resumption:
    """Suspend the join a second of event time before the end of its input, and time the rest."""
    print("running the inner join from a checkpoint", file=sys.stderr)
    expected = runner.expected_rows(parquet, QUERY)
    home = runner.scratch / "resume"
    shutil.rmtree(home, ignore_errors=True)
    inputs = Dataset(Format.PARQUET, {table: home / table.name for table in parquet.files})
    job = tidejoin_job(inputs, QUERY)

    deliver(parquet, inputs, "1-old.parquet", "<")
    state_rows = rows_that_may_match(inputs)
    suspended = home / "suspended"
    runner.run_job(job, *WORKERS, "--state", str(suspended), "--at-end", "suspend")
    new_rows = deliver(parquet, inputs, "2-new.parquet", ">=")

    runs = []
    for _ in range(runner.repeat):
        state = shutil.copytree(suspended, runner.empty_state())
        runs.append(runner.run_job(job, *WORKERS, "--state", str(state)))
        check_rows("the resumed join", runs[-1], expected)
    return Resumption(state_rows, size_mib(suspended), new_rows, median(runs).seconds)


def deliver(parquet: Dataset, inputs: Dataset, name: str, comparison: str) -> int:
    """Add a file to each input: the rows before the cut, or from it on. Return how many in all."""
    delivered = 0
    for table, directory in inputs.files.items():
        source = f"read_parquet({sql_literal(parquet.files[table])})"
        cut = f"(SELECT greatest(count(*) - {ROWS_PER_SECOND}, count(*) // 2) FROM {source})"
        rows = f"SELECT * FROM {source} WHERE file_row_number {comparison} {cut} ORDER BY file_row_number"
        directory.mkdir(parents=True, exist_ok=True)
        delivered += count(f"COPY ({rows}) TO {sql_literal(directory / name)}")
    return delivered


def rows_that_may_match(inputs: Dataset) -> int:
    """The rows that the other side's watermark has not passed. A checkpoint must hold at least these."""
    files = Dataset(inputs.format, {table: path / "*.parquet" for table, path in inputs.files.items()})
    watermark = f"max(ts) - INTERVAL {WATERMARK_DELAY_SECONDS} SECONDS"
    return count(f"""
        {duckdb_views(files)}
        SELECT (SELECT count(*) FROM impressions
                WHERE ts + INTERVAL {INTERVAL_SECONDS} SECONDS >= (SELECT {watermark} FROM clicks))
             + (SELECT count(*) FROM clicks WHERE ts >= (SELECT {watermark} FROM impressions))
    """)


def count(sql: str) -> int:
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        return int(connection.execute(sql).fetchall()[0][0])


def size_mib(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 2**20
