"""The sections on Nexmark's queries."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmark.datasets import Format
from benchmark.measure import Measurement, ProcessError, median
from benchmark.nexmark.events import EVENTS, generate
from benchmark.nexmark.flink import CHILD, SAMPLE_EVENTS, Flink, flink_tables
from benchmark.nexmark.queries import read_queries
from benchmark.nexmark.race import Race
from benchmark.peers.engines import FLINK, check_isolation, install
from benchmark.report import Report
from benchmark.sections.context import Context

Outcome = Measurement | str
"""A run, or why there is none."""
Results = dict[str, tuple[Outcome, Outcome]]
"""For each query, the outcomes of tidejoin and of the peer."""


def nexmark(context: Context) -> Iterator[Report]:
    """Nexmark's queries from Parquet, beside DuckDB."""
    events = context.rows or EVENTS
    inputs = generate(events, Format.PARQUET, context.cache)
    results: Results = {}
    for query in read_queries():
        race = Race(context.runner, inputs, query)
        if query.partitioned_by:
            results[query.label] = check_partitioned(race), "not timed"
        else:
            race.check_tidejoin()
            comparison = race.compare()
            results[query.label] = comparison.tidejoin, comparison.duckdb
    yield Report(f"Nexmark, {events:,} events from Parquet", lines("DuckDB", results))


def check_partitioned(race: Race) -> str:
    try:
        race.check_tidejoin()
    except ProcessError as error:
        if "can only be read" not in str(error):
            raise
        return "refused"
    return "not timed"


def nexmark_flink(context: Context) -> Iterator[Report]:
    """Nexmark's queries from CSV, beside Flink. Needs Linux, Java 17 and ip."""
    check_isolation("nexmark-flink")
    installed = install(FLINK, CHILD)
    runner, events = context.runner, context.rows or EVENTS
    sample = generate(min(events, SAMPLE_EVENTS), Format.CSV, context.cache)
    inputs = generate(events, Format.CSV, context.cache)
    results: Results = {}
    with tempfile.TemporaryDirectory(dir=runner.scratch) as home:
        flink = Flink(installed, flink_tables(sample, Path(home)), flink_tables(inputs, Path(home)))
        for query in read_queries():
            if not query.partitioned_by:
                on_sample, race = Race(runner, sample, query), Race(runner, inputs, query)
                on_sample.check_tidejoin()
                ours = median([race.run_tidejoin() for _ in range(runner.repeat)])
                results[query.label] = ours, flink.run(on_sample)
    title = f"Nexmark, {events:,} events from CSV (one run of Flink {installed.version})"
    yield Report(title, lines("Flink", results))


def lines(peer: str, results: Results) -> list[dict[str, str]]:
    """A line for each query, and the geometric means of those that both engines finished."""
    pairs = [
        (ours, theirs)
        for ours, theirs in results.values()
        if isinstance(ours, Measurement) and isinstance(theirs, Measurement)
    ]
    table = [line(label, peer, *pair) for label, pair in results.items()]
    if pairs:
        means = (mean_run(runs) for runs in zip(*pairs, strict=True))
        table.append(line(f"geometric mean of {len(pairs)}", peer, *means))
    return table


def mean_run(runs: tuple[Measurement, ...]) -> Measurement:
    seconds = geometric_mean(run.seconds for run in runs)
    return Measurement(0, seconds, geometric_mean(run.peak_mib for run in runs))


def line(label: str, peer: str, ours: Outcome, theirs: Outcome) -> dict[str, str]:
    ratio = "" if isinstance(ours, str) or isinstance(theirs, str) else f"{theirs.seconds / ours.seconds:.2f}"
    return {"query": label, **cells("tidejoin", ours), **cells(peer, theirs), f"speed / {peer}'s": ratio}


def cells(engine: str, outcome: Outcome) -> dict[str, str]:
    if isinstance(outcome, str):
        return {f"{engine}, s": outcome, f"{engine}, peak MiB": ""}
    return {f"{engine}, s": f"{outcome.seconds:.2f}", f"{engine}, peak MiB": f"{outcome.peak_mib:,.0f}"}
