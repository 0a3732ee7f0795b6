"""One inner join with little state and with much, on as many input rows and about as many matches."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmark.datasets import Format, generate
from benchmark.measure import Measurement, Run, Runner, check_rows
from benchmark.workloads import ROWS_PER_SECOND, ads_tables, inner_within

CLICK_BYTES = 3 * 8
"""A click's key, time and user. The join keeps the clicks, which are narrower than the impressions."""


@dataclass(frozen=True)
class Holding:
    live_rows: int
    """The clicks within the interval. The watermark delay adds the same number to every run."""
    keys: int
    measured: Measurement


def compare_states(runner: Runner, rows: int, live_rows: list[int], cache: Path) -> list[Holding]:
    runs: dict[int, Run] = {}
    expected = {}
    for live in live_rows:
        dataset = generate(ads_tables(keys_for(live, rows)), rows, Format.PARQUET, cache)
        query = inner_within(live / ROWS_PER_SECOND)
        runs[live] = partial(runner.run_tidejoin, dataset, query)
        expected[live] = runner.expected_rows(dataset, query)

    print("running the inner join with little state and with much", file=sys.stderr)
    results = runner.take_turns(runs)
    for live, measured in results.items():
        check_rows(f"the join with {live:,} rows of state", measured, expected[live])
    return [Holding(live, keys_for(live, rows), results[live]) for live in live_rows]


def keys_for(live_rows: int, rows: int) -> int:
    """The keys that give one match a row. The end of the input cuts the last intervals short."""
    return max(1, round(live_rows * (1 - live_rows / rows / 2)))
