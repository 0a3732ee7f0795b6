"""The section on other engines."""

from collections.abc import Iterator

from benchmark.chart import Panel, bar_chart
from benchmark.measure import THREADS
from benchmark.peers.contests import CONTESTS
from benchmark.peers.engines import install_peers
from benchmark.peers.race import Result, prepare_race
from benchmark.report import Report, per_second
from benchmark.sections.context import Context
from benchmark.workloads import ADS


def peers(context: Context) -> Iterator[Report]:
    """Three joins from CSV, beside DuckDB, Polars, Flink and Spark. Needs Linux, Java 17 and ip."""
    installed = install_peers()
    panels: dict[str, Panel] = {}
    for contest in CONTESTS:
        rows = context.rows or contest.rows
        input_rows = len(ADS) * rows
        results = prepare_race(context.runner, contest, rows, context.cache).results(installed)

        title = f"{contest.title}, {rows:,} rows a side"
        panels[title] = {result.engine: rate(result, input_rows) for result in results}
        lines = [line(result, input_rows) for result in results]
        yield Report(f"{title}, from CSV (one run of each engine on a JVM)", lines)

    if context.chart:
        caption = f"Input rows a second, from CSV on {THREADS} threads. Longer is faster."
        context.chart.write_text(bar_chart(caption, panels), encoding="utf-8")


def rate(result: Result, input_rows: int) -> float | str:
    return result.outcome if isinstance(result.outcome, str) else input_rows / result.outcome.seconds


def line(result: Result, input_rows: int) -> dict[str, str]:
    engine, outcome = {"engine": result.engine, "version": result.version}, result.outcome
    if isinstance(outcome, str):
        return engine | {"s": "", "input rows/s": outcome, "peak MiB": ""}
    return engine | {
        "s": f"{outcome.seconds:.2f}",
        "input rows/s": per_second(input_rows / outcome.seconds),
        "peak MiB": f"{outcome.peak_mib:,.0f}",
    }
