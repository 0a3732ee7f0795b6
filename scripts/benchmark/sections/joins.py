"""The sections on the speed and memory of the plain joins."""

from collections.abc import Iterator

from benchmark.datasets import Format, generate
from benchmark.measure import Comparison
from benchmark.report import Report, per_second
from benchmark.sections.context import Context
from benchmark.typed import compare_in_memory
from benchmark.workloads import ADS, ANTI, ASOF, INNER, LEFT, SPEED_ROWS

MEMORY_ROWS = 2_000_000
KINDS = (INNER, LEFT, ANTI, ASOF)


def ads(context: Context) -> Iterator[Report]:
    """The inner join from each format, and into a file, beside DuckDB."""
    rows = context.rows or SPEED_ROWS
    datasets = {file_format: generate(ADS, rows, file_format, context.cache) for file_format in Format}
    results = {dataset.format.label: context.runner.compare(dataset, INNER) for dataset in datasets.values()}
    results["CSV, to a Parquet file"] = context.runner.compare_into_parquet(datasets[Format.CSV], INNER)
    lines = [{"format": label} | beside_duckdb(result, len(ADS) * rows) for label, result in results.items()]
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
            "input rows/s": per_second(len(ADS) * rows / measured.seconds),
        }
        for engine, measured in [("tidejoin", result.tidejoin), ("DuckDB", result.duckdb)]
    ]
    yield Report(f"Typed inner join in memory, {rows:,} rows a side", lines)


def beside_duckdb(result: Comparison, input_rows: int) -> dict[str, str]:
    ours, theirs = result.tidejoin, result.duckdb
    return {
        "tidejoin, s": f"{ours.seconds:.2f}",
        "input rows/s": per_second(input_rows / ours.seconds),
        "peak MiB": f"{ours.peak_mib:,.0f}",
        "DuckDB, s": f"{theirs.seconds:.2f}",
        "DuckDB peak MiB": f"{theirs.peak_mib:,.0f}",
        "speed / DuckDB's": f"{theirs.seconds / ours.seconds:.2f}",
    }
