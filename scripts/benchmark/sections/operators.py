"""The sections on windows, changelogs and Python operators."""

from collections.abc import Iterator

from benchmark.changes import check_sums, compare_with_final_answer, generate_inputs
from benchmark.datasets import Format, generate
from benchmark.forwarding import Timing, check_forwarded, compare_with_loop
from benchmark.measure import Measurement
from benchmark.report import Report, per_second
from benchmark.sections.context import Context
from benchmark.windows import WINDOWED, check_counts, compare_with_join
from benchmark.workloads import ADS

WINDOWS_ROWS = 10_000_000
CHANGES_ROWS = 3_000_000
PYTHON_ROWS = 1_000_000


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
            "changes/s": per_second(rows / measured.seconds),
            "input rows/s": per_second(len(ADS) * rows / measured.seconds),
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
            "rows/s": per_second(timing.rate) if timing.rate else "too few rows",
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
