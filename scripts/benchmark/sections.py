"""What is measured. To add a section, write a function that returns a Report and list it in SECTIONS."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmark.datasets import Format, generate
from benchmark.measure import Runner
from benchmark.report import Report
from benchmark.typed import compare_in_memory
from benchmark.workloads import ADS, ANTI, ASOF, INNER, LEFT

SPEED_ROWS = 5_000_000
MEMORY_ROWS = 2_000_000
KINDS = (INNER, LEFT, ANTI, ASOF)


@dataclass(frozen=True)
class Context:
    runner: Runner
    cache: Path
    rows: int | None
    """Rows a side, if the user overrode each section's default."""


def ads(context: Context) -> Report:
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
    return Report(f"Inner interval join, {rows:,} rows a side", lines)


def kinds(context: Context) -> Report:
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
    return Report(f"Kinds of join, {rows:,} rows a side", lines)


def memory(context: Context) -> Report:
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
    return Report("Peak memory of tidejoin from Parquet, MiB", lines)


def typed(context: Context) -> Report:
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
    return Report(f"Typed inner join in memory, {rows:,} rows a side", lines)


SECTIONS: dict[str, Callable[[Context], Report]] = {
    "ads": ads,
    "kinds": kinds,
    "memory": memory,
    "typed": typed,
}
