"""One inner join with little state and with much, on as many input rows and about as many matches."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from benchmark.datasets import Dataset, Format, generate
from benchmark.measure import Measurement, Run, Runner, check_rows
from benchmark.statements import duckdb_views
from benchmark.workloads import ROWS_PER_SECOND, ads_tables, inner_within


@dataclass(frozen=True)
class Holding:
    live_rows: int
    """The impressions within the interval. The watermark delay adds the same number to every run."""
    keys: int
    row_bytes: float
    measured: Measurement


def compare_states(runner: Runner, rows: int, live_rows: list[int], cache: Path) -> list[Holding]:
    runs: dict[int, Run] = {}
    expected, row_bytes = {}, {}
    for live in live_rows:
        dataset = generate(ads_tables(keys_for(live, rows)), rows, Format.PARQUET, cache)
        query = inner_within(live / ROWS_PER_SECOND)
        runs[live] = partial(runner.run_tidejoin, dataset, query)
        expected[live] = runner.expected_rows(dataset, query)
        row_bytes[live] = impression_bytes(dataset)

    print("running the inner join with little state and with much", file=sys.stderr)
    results = runner.take_turns(runs)
    for live, measured in results.items():
        check_rows(f"the join with {live:,} rows of state", measured, expected[live])
    return [Holding(live, keys_for(live, rows), row_bytes[live], results[live]) for live in live_rows]


def keys_for(live_rows: int, rows: int) -> int:
    """The keys that give one match a row. The end of the input cuts the last intervals short."""
    return max(1, round(live_rows * (1 - live_rows / rows / 2)))


def impression_bytes(dataset: Dataset) -> float:
    """The mean size of a row's own values: its key, time and cost, and the characters of its campaign."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"{duckdb_views(dataset)} SELECT 3 * 8 + avg(strlen(campaign)) FROM impressions")
        return float(connection.fetchall()[0][0])
