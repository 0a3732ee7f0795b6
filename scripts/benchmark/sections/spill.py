"""The section on jobs that outgrow `--memory`."""

import sys
from collections.abc import Iterator
from functools import partial

from benchmark import markets
from benchmark.datasets import Format, generate, sql_literal
from benchmark.measure import WORKERS, Measurement, ProcessError, Runner, check_rows
from benchmark.report import Report
from benchmark.sections.context import Context
from benchmark.state import keys_for
from benchmark.statements import duckdb_views, file_tables, into_blackhole
from benchmark.workloads import ROWS_PER_SECOND, Query, ads_tables, inner_within

BUDGET = "100MiB"
ROOMY = "16GiB"


def spill(context: Context) -> Iterator[Report]:
    """State, and disorder, of about ten times `--memory`, beside DuckDB with the same limit."""
    rows = context.rows or markets.HISTORY_ROWS
    ads = generate(ads_tables(keys_for(rows // 2, rows)), rows, Format.PARQUET, context.cache)
    long_join = inner_within(rows // 2 / ROWS_PER_SECOND)
    features = markets.generate(markets.FEATURES, rows, context.cache)
    asof = markets.LATEST.query(markets.FEATURES)
    lines = [
        compare(context.runner, "inner join, long interval", file_tables(ads), duckdb_views(ads), long_join),
        compare(context.runner, "ASOF, files in no order", features.tables(), features.views(), asof),
    ]
    yield Report(f"Seconds and peak MiB, with {rows:,} rows in the longer input", lines)


def compare(runner: Runner, name: str, tables: str, views: str, query: Query) -> dict[str, str]:
    print(f"running the {name} in {BUDGET}", file=sys.stderr)
    ours = partial(runner.run_job, tables + into_blackhole(query), *WORKERS, "--spill", str(runner.scratch))
    limits = f"SET memory_limit = '{BUDGET}'; SET temp_directory = {sql_literal(runner.scratch / 'duckdb')};"
    results = runner.take_turns({memory: partial(ours, "--memory", memory) for memory in (ROOMY, BUDGET)})
    check_rows(name, results[BUDGET], results[ROOMY].rows)
    try:
        [limited] = runner.take_turns({"DuckDB": partial(runner.run_duckdb, limits + views, query)}).values()
        check_rows(name, results[BUDGET], limited.rows)
        theirs = cell(limited)
    except ProcessError as error:
        if "Out of Memory" not in str(error):
            raise
        theirs = "out of memory"
    return {
        "query": name,
        "all in memory": cell(results[ROOMY]),
        f"in {BUDGET}": cell(results[BUDGET]),
        f"DuckDB in {BUDGET}": theirs,
    }


def cell(measured: Measurement) -> str:
    return f"{measured.seconds:.2f} ({measured.peak_mib:,.0f})"
