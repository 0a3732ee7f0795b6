"""What is measured. To add a section, write a function that yields Reports and list it in SECTIONS."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmark.backfill import PARTITIONS, compare_with_kcat
from benchmark.changes import check_sums, compare_with_final_answer, generate_inputs
from benchmark.datasets import Format, generate
from benchmark.forwarding import Timing, check_forwarded, compare_with_loop
from benchmark.latency import ROWS_PER_SECOND, measure_latency
from benchmark.measure import Measurement, Runner, median
from benchmark.overhead import Setup, compare_setups
from benchmark.report import Report
from benchmark.resume import measure_resume
from benchmark.typed import compare_in_memory
from benchmark.windows import WINDOWED, check_counts, compare_with_join
from benchmark.workloads import ADS, ANTI, ASOF, INNER, LEFT

SPEED_ROWS = 5_000_000
MEMORY_ROWS = 2_000_000
RECOVERY_ROWS = 10_000_000
RESUME_ROWS = 1_500_000
LATENCY_ROWS = 750_000
KAFKA_ROWS = 2_000_000
WINDOWS_ROWS = 10_000_000
CHANGES_ROWS = 3_000_000
PYTHON_ROWS = 1_000_000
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


def windows(context: Context) -> Iterator[Report]:
    """The inner join with a count for each minute, beside the join alone, and its peak memory."""
    rows = context.rows or WINDOWS_ROWS
    small = generate(ADS, tenth(rows), Format.PARQUET, context.cache)
    check_counts(context.runner, small)
    result = compare_with_join(context.runner, generate(ADS, rows, Format.PARQUET, context.cache))
    lines = [
        {
            "job": job,
            "rows out": f"{measured.rows:,}",
            "s": f"{measured.seconds:.2f}",
            "time / join's": f"{measured.seconds / result.alone.seconds:.2f}",
        }
        for job, measured in [("join alone", result.alone), ("join and count", result.windowed)]
    ]
    yield Report(f"A count for each campaign and minute, from Parquet, {rows:,} rows a side", lines)
    yield growth("join and count", rows, context.runner.measure(small, WINDOWED), result.windowed)


def changes(context: Context) -> Iterator[Report]:
    """The left join to a changelog, beside DuckDB's final answer, and its peak memory."""
    rows = context.rows or CHANGES_ROWS
    small = generate_inputs(tenth(rows), context.cache)
    check_sums(context.runner, small)
    result = compare_with_final_answer(context.runner, generate_inputs(rows, context.cache))
    lines = [
        {
            "engine": engine,
            "rows out": f"{measured.rows:,}",
            "s": f"{measured.seconds:.2f}",
            "changes/s": f"{round(rows / measured.seconds, -3):,.0f}",
            "input rows/s": f"{round(len(ADS) * rows / measured.seconds, -3):,.0f}",
        }
        for engine, measured in [("tidejoin", result.tidejoin), ("DuckDB, final answer", result.duckdb)]
    ]
    yield Report(f"Left join of {rows:,} rows from Parquet to as many changes from Debezium JSON", lines)
    at_a_tenth = compare_with_final_answer(context.runner, small).tidejoin
    yield growth("left join to a changelog", rows, at_a_tenth, result.tidejoin)


def python(context: Context) -> Iterator[Report]:
    """A Python operator that forwards its rows, beside a plain loop."""
    rows = context.rows or PYTHON_ROWS
    check_forwarded(context.runner, tenth(rows), context.cache)
    result = compare_with_loop(context.runner, rows, context.cache)
    loop = Timing(result.loop.rows, result.loop.seconds, start_up_seconds=0)
    loop_rate = loop.rows / loop.seconds
    timings = {"plain loop": loop} | {method.name: timing for method, timing in result.operators.items()}
    lines = [
        {
            "code": code,
            "rows": f"{timing.rows:,}",
            "s": f"{timing.seconds:.2f}",
            "start-up, s": f"{timing.start_up_seconds:.2f}",
            "rows/s": f"{round(timing.rate, -3):,.0f}" if timing.rate else "too few rows",
            "speed / loop's": f"{timing.rate / loop_rate:.2f}" if timing.rate else "",
        }
        for code, timing in timings.items()
    ]
    yield Report("Forwarding impressions through Python, on one worker", lines)


def tenth(rows: int) -> int:
    return max(1, rows // 10)


def growth(job: str, rows: int, at_a_tenth: Measurement, whole: Measurement) -> Report:
    line = {
        "job": job,
        f"{tenth(rows):,} rows a side": f"{at_a_tenth.peak_mib:,.0f}",
        f"{rows:,} rows a side": f"{whole.peak_mib:,.0f}",
        "growth": f"{whole.peak_mib / at_a_tenth.peak_mib:.2f}",
    }
    return Report("Peak memory of tidejoin, MiB", [line])


SECTIONS: dict[str, Callable[[Context], Iterator[Report]]] = {
    "ads": ads,
    "kinds": kinds,
    "memory": memory,
    "typed": typed,
    "recovery": recovery,
    "latency": latency,
    "kafka": kafka,
    "windows": windows,
    "changes": changes,
    "python": python,
}
