"""What is measured. To add a section, write a function that yields Reports and list it in SECTIONS."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmark.backfill import PARTITIONS, compare_with_kcat
from benchmark.datasets import Format, generate
from benchmark.latency import ROWS_PER_SECOND, measure_latency
from benchmark.measure import Runner, median
from benchmark.overhead import Setup, compare_setups
from benchmark.report import Report
from benchmark.resume import measure_resume
from benchmark.typed import compare_in_memory
from benchmark.workloads import ADS, ANTI, ASOF, INNER, LEFT

SPEED_ROWS = 5_000_000
MEMORY_ROWS = 2_000_000
RECOVERY_ROWS = 10_000_000
RESUME_ROWS = 1_500_000
LATENCY_ROWS = 750_000
KAFKA_ROWS = 2_000_000
KINDS = (INNER, LEFT, ANTI, ASOF)


@dataclass(frozen=True)
class Context:
    runner: Runner
    cache: Path
    rows: int | None
    """Rows a side, if the user overrode each section's default."""


def ads(context: Context) -> Iterator[Report]:
    """The inner join from each format, beside DuckDB."""
    rows = context.rows or SPEED_ROWS
    lines = []
    for file_format in Format:
        result = context.runner.compare(generate(ADS, rows, file_format, context.cache), INNER)
        ours, theirs = result.tidejoin, result.duckdb
        lines.append(
            {
                "format": file_format.label,
                "tidejoin, s": f"{ours.seconds:.2f}",
                "input rows/s": f"{round(len(ADS) * rows / ours.seconds, -3):,.0f}",
                "peak MiB": f"{ours.peak_mib:,.0f}",
                "DuckDB, s": f"{theirs.seconds:.2f}",
                "DuckDB peak MiB": f"{theirs.peak_mib:,.0f}",
                "speed / DuckDB's": f"{theirs.seconds / ours.seconds:.2f}",
            }
        )
    yield Report(f"Inner interval join, {rows:,} rows a side", lines)


def kinds(context: Context) -> Iterator[Report]:
    """Each kind of join, beside our inner join and DuckDB."""
    rows = context.rows or SPEED_ROWS
    lines = []
    for file_format in (Format.CSV, Format.PARQUET):
        dataset = generate(ADS, rows, file_format, context.cache)
        results = {query: context.runner.compare(dataset, query) for query in KINDS}
        inner_seconds = results[INNER].tidejoin.seconds
        for query, result in results.items():
            lines.append(
                {
                    "join": f"{query.name}, from {file_format.label}",
                    "rows out": f"{result.tidejoin.rows:,}",
                    "tidejoin, s": f"{result.tidejoin.seconds:.2f}",
                    "time / inner's": f"{result.tidejoin.seconds / inner_seconds:.2f}",
                    "DuckDB, s": f"{result.duckdb.seconds:.2f}",
                }
            )
    yield Report(f"Kinds of join, {rows:,} rows a side", lines)


def memory(context: Context) -> Iterator[Report]:
    """Our peak memory for each kind of join, as the input grows tenfold."""
    rows = context.rows or MEMORY_ROWS
    small = generate(ADS, rows, Format.PARQUET, context.cache)
    large = generate(ADS, 10 * rows, Format.PARQUET, context.cache)
    lines = []
    for query in KINDS:
        small_mib = context.runner.measure(small, query).peak_mib
        large_mib = context.runner.measure(large, query).peak_mib
        lines.append(
            {
                "join": query.name,
                f"{rows:,} rows a side": f"{small_mib:,.0f}",
                f"{10 * rows:,} rows a side": f"{large_mib:,.0f}",
                "growth": f"{large_mib / small_mib:.2f}",
            }
        )
    yield Report("Peak memory of tidejoin from Parquet, MiB", lines)


def typed(context: Context) -> Iterator[Report]:
    """The library's inner join of rows in memory, beside DuckDB's."""
    rows = context.rows or SPEED_ROWS
    result = compare_in_memory(context.runner, generate(ADS, rows, Format.PARQUET, context.cache))
    lines = [
        {
            "engine": engine,
            "s": f"{measured.seconds:.2f}",
            "input rows/s": f"{round(len(ADS) * rows / measured.seconds, -3):,.0f}",
        }
        for engine, measured in [("tidejoin", result.tidejoin), ("DuckDB", result.duckdb)]
    ]
    yield Report(f"Typed inner join in memory, {rows:,} rows a side", lines)


def recovery(context: Context) -> Iterator[Report]:
    """The cost of checkpoints and of a second process, and the time to resume."""
    rows = context.rows or RECOVERY_ROWS
    results = compare_setups(context.runner, generate(ADS, rows, Format.PARQUET, context.cache))
    plain_seconds = median(results[Setup.PLAIN]).seconds
    lines = []
    for setup, runs in results.items():
        seconds = median(runs).seconds
        lines.append(
            {
                "run": setup.value,
                "s": f"{seconds:.2f}",
                "extra time": f"{seconds / plain_seconds - 1:+.0%}",
                "speed": f"{plain_seconds / seconds:.0%}",
                "checkpoints": f"{statistics.median_low(run.checkpoints for run in runs)}",
                "longest pause, ms": f"{statistics.median(run.longest_pause_ms for run in runs):.1f}",
            }
        )
    yield Report(f"Checkpoints and processes, inner join from Parquet, {rows:,} rows a side", lines)

    dataset = generate(ADS, min(rows, RESUME_ROWS), Format.PARQUET, context.cache)
    resumed = measure_resume(context.runner, dataset)
    line = {
        "rows of state": f"{resumed.state_rows:,}",
        "checkpoint, MiB": f"{resumed.state_mib:,.0f}",
        "new rows": f"{resumed.new_rows:,}",
        "start to exit, s": f"{resumed.seconds:.2f}",
    }
    yield Report("Resuming a suspended join", [line])


def latency(context: Context) -> Iterator[Report]:
    """The time from a row to its match through pipes, at a steady rate."""
    rows = context.rows or LATENCY_ROWS
    lines = [
        {
            "run": setup.value,
            "p50, ms": f"{result.p50_ms:.2f}",
            "p99, ms": f"{result.p99_ms:.2f}",
            "p99.9, ms": f"{result.p999_ms:.2f}",
            "generator late: p99, ms": f"{result.generator_p99_ms:.2f}",
            "generator late: p99.9, ms": f"{result.generator_p999_ms:.2f}",
            "harness, of a core": f"{result.harness_load:.0%}",
        }
        for setup, result in measure_latency(context.runner, rows).items()
    ]
    yield Report(f"Latency at {ROWS_PER_SECOND:,} rows/s, {rows:,} rows a side", lines)


def kafka(context: Context) -> Iterator[Report]:
    """The inner join of a backlog in Kafka, beside a bare consumer. Needs Java and kcat."""
    rows = context.rows or KAFKA_ROWS
    result = compare_with_kcat(context.runner, generate(ADS, rows, Format.JSON, context.cache), rows)
    lines = [
        {
            "reader": reader,
            "s": f"{seconds:.2f}",
            "input rows/s": f"{round(len(ADS) * rows / seconds, -3):,.0f}",
            "speed / kcat's": f"{result.kcat_seconds / seconds:.2f}",
        }
        for reader, seconds in [("tidejoin", result.tidejoin_seconds), ("kcat", result.kcat_seconds)]
    ]
    yield Report(f"Backfill from Kafka, {rows:,} JSON rows a side in {PARTITIONS} partitions", lines)


SECTIONS: dict[str, Callable[[Context], Iterator[Report]]] = {
    "ads": ads,
    "kinds": kinds,
    "memory": memory,
    "typed": typed,
    "recovery": recovery,
    "latency": latency,
    "kafka": kafka,
}
