"""What a count for each minute adds to the inner join that feeds it."""

from dataclasses import dataclass

from benchmark.answers import check_answer
from benchmark.datasets import Dataset
from benchmark.measure import WORKERS, Measurement, Runner, announce, check_rows, median
from benchmark.statements import duckdb_views, file_tables, tidejoin_job
from benchmark.workloads import CLICK_FOLLOWS, INNER, Query

MINUTE = "date_trunc('minute', i.ts)"
WINDOWED = Query(
    "windowed",
    "campaign STRING, window_start TIMESTAMP(3), clicks BIGINT",
    f"SELECT campaign, {MINUTE} AS window_start, count(*) AS clicks "
    f"FROM impressions i JOIN clicks c ON {CLICK_FOLLOWS} GROUP BY campaign, {MINUTE}",
)


@dataclass(frozen=True)
class Windowing:
    alone: Measurement
    windowed: Measurement


def check_counts(runner: Runner, dataset: Dataset) -> None:
    check_answer(runner, WINDOWED, file_tables(dataset), duckdb_views(dataset), *WORKERS)


def compare_with_join(runner: Runner, dataset: Dataset) -> Windowing:
    """The two jobs take turns, so that a busy spell on the machine slows both."""
    runs: dict[Query, list[Measurement]] = {INNER: [], WINDOWED: []}
    expected = {query: runner.expected_rows(dataset, query) for query in runs}
    for _ in range(runner.repeat):
        for query, results in runs.items():
            announce(dataset, query)
            results.append(runner.run_job(tidejoin_job(dataset, query), *WORKERS))
            check_rows(f"the {query.name} join", results[-1], expected[query])
    return Windowing(median(runs[INNER]), median(runs[WINDOWED]))
