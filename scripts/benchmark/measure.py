"""Timed runs of each engine.

tidejoin's time is that of its whole process, and DuckDB's that of the query alone. Each peak is that of
a whole process, which for DuckDB includes Python and pyarrow.
"""

import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmark.datasets import Dataset, sql_literal
from benchmark.statements import SINK, duckdb_views, file_tables, into_parquet, tidejoin_job
from benchmark.workloads import Query

THREADS = 2
WORKERS = ("--workers", str(THREADS))
STOPWATCH = Path(__file__).with_name("stopwatch.py")
DUCKDB_CHILD = Path(__file__).with_name("duckdb_child.py")


class BenchmarkError(Exception):
    """A run failed, or its answer cannot be trusted."""


class ProcessError(BenchmarkError):
    """A timed process ended with a status other than 0."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


@dataclass(frozen=True)
class Measurement:
    rows: int
    seconds: float
    peak_mib: float


Run = Callable[[], Measurement]
Key = TypeVar("Key")


@dataclass(frozen=True)
class JobRun(Measurement):
    """One run of tidejoin."""

    checkpoints: int
    longest_pause_ms: float
    process: "FinishedProcess"


@dataclass(frozen=True)
class Comparison:
    tidejoin: Measurement
    duckdb: Measurement


@dataclass(frozen=True)
class FinishedProcess:
    output: str
    log: str
    seconds: float
    cpu_seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Runner:
    """Runs each query `repeat` times in the directory `scratch`, and reports medians."""

    binary: Path
    scratch: Path
    repeat: int

    def take_turns(self, runs: Mapping[Key, Run]) -> dict[Key, Measurement]:
        """The median of each run. They take turns, so that a busy spell on the machine slows them all."""
        rounds = [{key: run() for key, run in runs.items()} for _ in range(self.repeat)]
        return {key: median([results[key] for results in rounds]) for key in runs}

    def compare(self, dataset: Dataset, query: Query) -> Comparison:
        """Measure both engines, with the result dropped."""
        return self._compare(
            dataset,
            query,
            ours=lambda: self.run_tidejoin(dataset, query),
            theirs=lambda: self.run_duckdb(duckdb_views(dataset), query),
        )

    def compare_into_parquet(self, dataset: Dataset, query: Query) -> Comparison:
        """Measure both engines, with the result written to a new file."""
        result = self.scratch / "result.parquet"

        def ours() -> Measurement:
            result.unlink(missing_ok=True)
            return self.run_job(file_tables(dataset) + into_parquet(query, result), *WORKERS)

        def theirs() -> Measurement:
            result.unlink(missing_ok=True)
            copy = f"COPY ({query.sql}) TO {sql_literal(result)}"
            return self.run_self_timed("DuckDB", duckdb_command(duckdb_views(dataset), copy))

        return self._compare(dataset, query, ours, theirs)

    def _compare(self, dataset: Dataset, query: Query, ours: Run, theirs: Run) -> Comparison:
        announce(dataset, query)
        result = Comparison(*self.take_turns({"tidejoin": ours, "DuckDB": theirs}).values())
        check_rows(f"{query.name} join from {dataset.format.label}", result.tidejoin, result.duckdb.rows)
        return result

    def measure(self, dataset: Dataset, query: Query) -> Measurement:
        """Measure tidejoin alone."""
        announce(dataset, query)
        return median([self.run_tidejoin(dataset, query) for _ in range(self.repeat)])

    def run_tidejoin(self, dataset: Dataset, query: Query) -> Measurement:
        return self.run_job(tidejoin_job(dataset, query), *WORKERS)

    def run_job(self, sql: str, *flags: str) -> JobRun:
        """Measure one run of a job that writes to the table SINK."""
        job = self.scratch / "job.sql"
        job.write_text(sql, encoding="utf-8")
        stats = self.scratch / "stats.json"
        stats.unlink(missing_ok=True)

        process = self.run_process(
            "tidejoin", [str(self.binary), "run", str(job), *flags, "--stats", str(stats)]
        )
        if not stats.exists():
            raise BenchmarkError(f"{self.binary} wrote no --stats file: is it tidejoin?")
        counts = json.loads(stats.read_bytes())
        return JobRun(
            rows=counts["sinks"][SINK]["written"],
            seconds=process.seconds,
            peak_mib=process.peak_mib,
            checkpoints=counts["checkpoints"]["taken"],
            longest_pause_ms=counts["checkpoints"]["longest_pause_ns"] / 1e6,
            process=process,
        )

    def empty_state(self) -> Path:
        """A place for --state that holds no checkpoint."""
        state = self.scratch / "state"
        if state.exists():
            shutil.rmtree(state)
        return state

    def expected_rows(self, dataset: Dataset, query: Query) -> int:
        return self.run_duckdb(duckdb_views(dataset), query).rows

    def run_duckdb(self, setup: str, query: Query) -> Measurement:
        """Measure a query, after the untimed statements of `setup`."""
        return self.run_self_timed("DuckDB", duckdb_command(setup, query.sql))

    def run_self_timed(self, engine: str, command: list[str]) -> Measurement:
        """Measure a program that prints its own rows and seconds as JSON, and perhaps its peak."""
        process = self.run_process(engine, command)
        result = json.loads(process.output)
        return Measurement(result["rows"], result["seconds"], result.get("peak_mib", process.peak_mib))

    def run_process(self, engine: str, command: list[str]) -> FinishedProcess:
        report = self.scratch / "stopwatch.json"
        stopwatch = subprocess.run(
            [sys.executable, "-I", "-S", str(STOPWATCH), str(report), *command],
            cwd=self.scratch,
            capture_output=True,
            text=True,
            check=False,
        )
        if stopwatch.returncode != 0:
            raise BenchmarkError(f"cannot run {engine}:\n{stopwatch.stderr}")

        figures = json.loads(report.read_bytes())
        if figures["status"] != 0:
            message = f"{engine} ended with status {figures['status']}:\n{stopwatch.stderr}"
            raise ProcessError(message, figures["seconds"])
        return FinishedProcess(
            stopwatch.stdout,
            stopwatch.stderr,
            figures["seconds"],
            figures["cpu_seconds"],
            figures["peak_bytes"] / 2**20,
        )


def duckdb_command(setup: str, sql: str) -> list[str]:
    return [sys.executable, "-I", str(DUCKDB_CHILD), str(THREADS), setup, sql]


def announce(dataset: Dataset, query: Query) -> None:
    print(f"running the {query.name} join from {dataset.format.label}", file=sys.stderr)


def check_rows(what: str, run: Measurement, expected: int) -> None:
    if run.rows != expected:
        raise BenchmarkError(f"{what}: tidejoin gave {run.rows:,} rows, but DuckDB gave {expected:,}")


def median(runs: Sequence[Measurement]) -> Measurement:
    """The median of each figure, over runs that must have given as many rows as each other."""
    counts = sorted({run.rows for run in runs})
    if len(counts) > 1:
        raise BenchmarkError(f"runs of one query gave different numbers of rows: {counts}")
    return Measurement(
        rows=counts[0],
        seconds=statistics.median(run.seconds for run in runs),
        peak_mib=statistics.median(run.peak_mib for run in runs),
    )
