"""The sections on jobs that run for long: recovery, latency and Kafka."""

import statistics
from collections.abc import Iterator

from benchmark.backfill import PARTITIONS, compare_with_kcat
from benchmark.datasets import Format, generate
from benchmark.latency import ROWS_PER_SECOND, measure_latency
from benchmark.measure import median
from benchmark.overhead import Setup, compare_setups
from benchmark.report import Report, per_second
from benchmark.resume import measure_resume
from benchmark.sections.context import Context
from benchmark.workloads import ADS

RECOVERY_ROWS = 40_000_000
RESUME_ROWS = 1_500_000
LATENCY_ROWS = 750_000
SLOW_MS = 10
KAFKA_ROWS = 2_000_000


def recovery(context: Context) -> Iterator[Report]:
    """The cost of checkpoints and of a second process, and the time to resume."""
    rows = context.rows or RECOVERY_ROWS
    results = compare_setups(context.runner, generate(ADS, rows, Format.PARQUET, context.cache))
    plain_seconds = median(results[Setup.PLAIN]).seconds
    lines = []
    for setup, runs in results.items():
        seconds = median(runs).seconds
        lines.append(
            {
                "run": setup.value,
                "s": f"{seconds:.2f}",
                "extra time": f"{seconds / plain_seconds - 1:+.0%}",
                "speed": f"{plain_seconds / seconds:.0%}",
                "checkpoints": f"{statistics.median_low(run.checkpoints for run in runs)}",
                "longest pause, ms": f"{statistics.median(run.longest_pause_ms for run in runs):.1f}",
            }
        )
    yield Report(f"Checkpoints and processes, inner join from Parquet, {rows:,} rows a side", lines)

    dataset = generate(ADS, min(rows, RESUME_ROWS), Format.PARQUET, context.cache)
    resumed = measure_resume(context.runner, dataset)
    line = {
        "rows of state": f"{resumed.state_rows:,}",
        "checkpoint, MiB": f"{resumed.state_mib:,.0f}",
        "new rows": f"{resumed.new_rows:,}",
        "start to exit, s": f"{resumed.seconds:.2f}",
    }
    yield Report("Resuming a suspended join", [line])


def latency(context: Context) -> Iterator[Report]:
    """The time from a row to its match through pipes, at rates that double until it is slow."""
    rows, lines = context.rows or LATENCY_ROWS, []
    for times in (1, 2, 4, 8):
        setups = [Setup.PLAIN, Setup.CHECKPOINTS] if times == 1 else [Setup.CHECKPOINTS]
        results = measure_latency(context.runner, times * rows, times * ROWS_PER_SECOND, setups)
        lines += [
            {
                "rows/s": f"{times * ROWS_PER_SECOND:,}",
                "run": setup.value,
                "p50, ms": f"{result.p50_ms:.2f}",
                "p99, ms": f"{result.p99_ms:.2f}",
                "p99.9, ms": f"{result.p999_ms:.2f}",
                "generator late: p99, ms": f"{result.generator_p99_ms:.2f}",
                "generator late: p99.9, ms": f"{result.generator_p999_ms:.2f}",
                "harness, of a core": f"{result.harness_load:.0%}",
            }
            for setup, result in results.items()
        ]
        if results[Setup.CHECKPOINTS].p99_ms > SLOW_MS:
            break
    yield Report(f"Latency, over {len(ADS) * rows / ROWS_PER_SECOND:g} seconds", lines)


def kafka(context: Context) -> Iterator[Report]:
    """The inner join of a backlog in Kafka, beside a bare consumer. Needs Java and kcat."""
    rows = context.rows or KAFKA_ROWS
    result = compare_with_kcat(context.runner, generate(ADS, rows, Format.JSON, context.cache), rows)
    lines = [
        {
            "reader": reader,
            "s": f"{seconds:.2f}",
            "input rows/s": per_second(len(ADS) * rows / seconds),
            "speed / kcat's": f"{result.kcat_seconds / seconds:.2f}",
        }
        for reader, seconds in [("tidejoin", result.tidejoin_seconds), ("kcat", result.kcat_seconds)]
    ]
    yield Report(f"Backfill from Kafka, {rows:,} JSON rows a side in {PARTITIONS} partitions", lines)
