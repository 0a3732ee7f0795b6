"""The left join of impressions to a changelog of clicks, beside DuckDB, which gives only the final answer.

How many rows are emitted and then retracted depends on the batches, so runs may differ in their counts.
"""

import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmark.answers import check_answer
from benchmark.changelog import changelog_table, final_rows_view, generate_changelog
from benchmark.datasets import Format, generate
from benchmark.measure import WORKERS, BenchmarkError, Comparison, Measurement, Runner, median
from benchmark.statements import duckdb_views, file_tables, into_blackhole
from benchmark.workloads import IMPRESSIONS, PAIR, PAIR_COLUMNS, Query, click_follows

# Short, so that the state has levelled off by 250,000 rows a side.
INTERVAL_SECONDS = 20
QUERY = Query(
    "changelog",
    PAIR_COLUMNS,
    f"SELECT {PAIR} FROM impressions i LEFT JOIN clicks c ON {click_follows(INTERVAL_SECONDS)}",
)


@dataclass(frozen=True)
class Inputs:
    """The same files, declared to each engine."""

    tables: str
    views: str


def generate_inputs(rows: int, cache: Path) -> Inputs:
    """`rows` impressions in Parquet, and as many change events."""
    impressions = generate([IMPRESSIONS], rows, Format.PARQUET, cache)
    changelog = generate_changelog(rows, cache)
    return Inputs(
        file_tables(impressions) + changelog_table(changelog),
        duckdb_views(impressions) + final_rows_view(changelog),
    )


def check_sums(runner: Runner, inputs: Inputs) -> None:
    check_answer(runner, QUERY, inputs.tables, inputs.views, *WORKERS)


def compare_with_final_answer(runner: Runner, inputs: Inputs) -> Comparison:
    """The engines take turns, so that a busy spell on the machine slows both."""
    print("running the left join to a changelog", file=sys.stderr)
    ours, theirs = [], []
    for _ in range(runner.repeat):
        ours.append(runner.run_job(inputs.tables + into_blackhole(QUERY), *WORKERS))
        theirs.append(runner.run_duckdb(inputs.views, QUERY))
        # Beyond the final answer, rows come in pairs: one emitted and one retracted.
        surplus = ours[-1].rows - theirs[-1].rows
        if surplus < 0 or surplus % 2:
            raise BenchmarkError(
                f"tidejoin's {ours[-1].rows:,} changes cannot sum to DuckDB's {theirs[-1].rows:,} rows"
            )
    typical = Measurement(
        rows=statistics.median_low(run.rows for run in ours),
        seconds=statistics.median(run.seconds for run in ours),
        peak_mib=statistics.median(run.peak_mib for run in ours),
    )
    return Comparison(typical, median(theirs))
