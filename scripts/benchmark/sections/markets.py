"""The sections on ASOF joins and totals, beside the faster of Polars and DuckDB."""

from collections.abc import Iterator

from benchmark.markets import FEATURES, HISTORY_ROWS, LATEST, MARKET, Question, Workload, generate, race
from benchmark.report import Report
from benchmark.sections.context import Context


def markets(context: Context) -> Iterator[Report]:
    """Trades to quotes: an ASOF join, and totals around each trade."""
    questions = [LATEST, Question("totals within 1 s", (1, 1)), Question("totals within 10 min", (600, 600))]
    yield report(context, MARKET, questions)


def features(context: Context) -> Iterator[Report]:
    """Labels to events, from files in no order: an ASOF join, and totals of the last 30 days."""
    yield report(context, FEATURES, [LATEST, Question("totals of 30 days", (30 * 86_400, 0))])


def report(context: Context, workload: Workload, questions: list[Question]) -> Report:
    rows = context.rows or HISTORY_ROWS
    inputs = generate(workload, rows, context.cache)
    lines = []
    for question in questions:
        peers = race(context.runner, inputs, question)
        ours = peers.pop("tidejoin")
        name, fastest = min(peers.items(), key=lambda peer: peer[1].seconds)
        lines.append(
            {
                "query": question.name,
                "tidejoin, s": f"{ours.seconds:.2f}",
                "peak MiB": f"{ours.peak_mib:,.0f}",
                "fastest peer": name,
                "its s": f"{fastest.seconds:.2f}",
                "its peak MiB": f"{fastest.peak_mib:,.0f}",
                "speed / its": f"{fastest.seconds / ours.seconds:.2f}",
            }
        )
    return Report(f"{workload.name.capitalize()}, {rows // 10:,} rows to {rows:,}", lines)
