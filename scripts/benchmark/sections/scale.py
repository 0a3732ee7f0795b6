"""The sections on how the inner join scales: with workers, shapes of row, state and tiny inputs."""

import re
import sys
from collections.abc import Iterator
from functools import partial

from benchmark.datasets import Dataset, Format, generate, generate_file
from benchmark.measure import THREADS, Comparison, Measurement, Run, announce, check_rows, median
from benchmark.report import Report, per_second
from benchmark.sections.context import Context
from benchmark.sections.joins import beside_duckdb
from benchmark.shapes import PLAIN, SHAPES, Shape
from benchmark.state import CLICK_BYTES, compare_states
from benchmark.statements import duckdb_views, tidejoin_job
from benchmark.workloads import (
    ADS,
    IMPRESSIONS,
    INNER,
    INTERVAL_SECONDS,
    ROWS_PER_SECOND,
    SPEED_ROWS,
    ads_tables,
    clicks,
)

# Twice the larger state, so that half of that run is spent at its full size.
STATE_ROWS = 40_000_000
LIVE_ROWS = (600_000, 20_000_000)
START_ROWS = 100
START_RUNS = 50
# Processes, and the workers of each.
CLUSTERS = [(1, 2), (2, 1), (1, 8), (8, 1), (1, 64), (4, 4), (8, 4), (8, 8)]


def workers(context: Context) -> Iterator[Report]:
    """The inner join on two workers, beside one."""
    rows, runner = context.rows or SPEED_ROWS, context.runner
    sparse_clicks = clicks(rows_per_second=ROWS_PER_SECOND // 10)
    lopsided = {
        table: generate_file(table, count, Format.CSV, context.cache)
        for table, count in [(IMPRESSIONS, rows), (sparse_clicks, rows // 10)]
    }
    inputs = [
        ("CSV", generate(ADS, rows, Format.CSV, context.cache), 2 * rows),
        ("Parquet", generate(ADS, rows, Format.PARQUET, context.cache), 2 * rows),
        ("CSV, a tenth of the clicks", Dataset(Format.CSV, lopsided), rows + rows // 10),
    ]
    lines = []
    for label, dataset, input_rows in inputs:
        announce(dataset, INNER)
        expected = runner.expected_rows(dataset, INNER)
        job = tidejoin_job(dataset, INNER)
        runs = {count: partial(runner.run_job, job, "--workers", str(count)) for count in (1, THREADS)}
        one, many = runner.take_turns(runs).values()
        for measured in (one, many):
            check_rows(f"the inner join from {label}", measured, expected)
        lines.append(
            {
                "from": label,
                "1 worker, s": f"{one.seconds:.2f}",
                f"{THREADS} workers, s": f"{many.seconds:.2f}",
                "their input rows/s": per_second(input_rows / many.seconds),
                "speed-up": f"{one.seconds / many.seconds:.2f}",
            }
        )
    yield Report(f"Workers, inner join of {rows:,} impressions", lines)


def cluster(context: Context) -> Iterator[Report]:
    """What the inner join costs on more processes and workers than there are cores."""
    rows, runner = context.rows or SPEED_ROWS, context.runner
    dataset = generate(ADS, rows, Format.PARQUET, context.cache)
    announce(dataset, INNER)
    expected, job, lines = runner.expected_rows(dataset, INNER), tidejoin_job(dataset, INNER), []
    for processes, each in CLUSTERS:
        flags = ["--processes", str(processes), "--workers", str(each), "--verbose"]
        runs = sorted(
            (runner.run_job(job, *flags) for _ in range(runner.repeat)), key=lambda run: run.seconds
        )
        for run in runs:
            check_rows(f"the inner join with {' '.join(flags)}", run, expected)
        typical = runs[len(runs) // 2].process
        received = re.findall(r"received (\d+) messages of (\d+) bytes", typical.log)
        messages, size = (sum(int(link[at]) for link in received) / (len(ADS) * rows) for at in (0, 1))
        lines.append(
            {
                "processes": f"{processes}",
                "workers in each": f"{each}",
                "s": f"{typical.seconds:.2f}",
                "CPU ns a row": f"{typical.cpu_seconds / (len(ADS) * rows) * 1e9:,.0f}",
                "largest process, MiB": f"{typical.peak_mib:,.0f}",
                "messages for 1,000 rows": f"{1_000 * messages:.1f}",
                "bytes a row": f"{size:.0f}",
            }
        )
    yield Report(f"Processes and workers, inner join from Parquet, {rows:,} rows a side", lines)


def shapes(context: Context) -> Iterator[Report]:
    """The inner join with UUID keys, skewed keys and wide rows, beside integer keys and DuckDB."""
    rows, runner = context.rows or SPEED_ROWS, context.runner
    for file_format in (Format.CSV, Format.PARQUET):
        runs: dict[tuple[Shape, str], Run] = {}
        for shape in SHAPES:
            dataset = generate(shape.tables, rows, file_format, context.cache)
            runs[shape, "tidejoin"] = partial(runner.run_tidejoin, dataset, shape.query)
            runs[shape, "DuckDB"] = partial(runner.run_duckdb, duckdb_views(dataset), shape.query)
        print(f"running the inner join of each shape from {file_format.label}", file=sys.stderr)
        results = runner.take_turns(runs)

        lines = []
        for shape in SHAPES:
            ours, theirs = results[shape, "tidejoin"], results[shape, "DuckDB"]
            check_rows(f"{shape.name} from {file_format.label}", ours, theirs.rows)
            lines.append(
                {"shape": shape.name, "rows out": f"{ours.rows:,}"}
                | beside_duckdb(Comparison(ours, theirs), len(ADS) * rows)
                | {"speed / integer keys'": f"{results[PLAIN, 'tidejoin'].seconds / ours.seconds:.2f}"}
            )
        yield Report(f"Shapes of row, inner join from {file_format.label}, {rows:,} rows a side", lines)


def state(context: Context) -> Iterator[Report]:
    """The inner join with 20 million rows of state, beside 600,000. Both scale with --rows."""
    rows = context.rows or STATE_ROWS
    live_rows = [live * rows // STATE_ROWS for live in LIVE_ROWS]
    little, much = compare_states(context.runner, rows, live_rows, context.cache)
    lines = [
        {
            "rows of state": f"{holding.live_rows:,}",
            "keys": f"{holding.keys:,}",
            "rows out": f"{holding.measured.rows:,}",
            "s": f"{holding.measured.seconds:.2f}",
            "input rows/s": per_second(len(ADS) * rows / holding.measured.seconds),
            "speed": f"{little.measured.seconds / holding.measured.seconds:.2f}",
            "peak MiB": f"{holding.measured.peak_mib:,.0f}",
        }
        for holding in (little, much)
    ]
    yield Report(f"State, inner join from Parquet, {rows:,} rows a side", lines)

    extra_bytes = (much.measured.peak_mib - little.measured.peak_mib) * 2**20
    each = extra_bytes / max(1, much.live_rows - little.live_rows)
    line = {
        "of peak memory": f"{each:.1f}",
        "of its own values": f"{CLICK_BYTES:.1f}",
        "above its values": f"{each - CLICK_BYTES:.1f}",
    }
    yield Report("Bytes for each further row of state", [line])


def start(context: Context) -> Iterator[Report]:
    """The time that `tidejoin join` takes on two tiny files. Ignores --rows and --repeat."""
    runner = context.runner
    dataset = generate(ads_tables(keys=START_ROWS), START_ROWS, Format.CSV, context.cache)
    flags = ["--on", "ad_id", "--time", "ts", "--after", f"{INTERVAL_SECONDS}s"]
    command = [str(runner.binary), "join", *map(str, dataset.files.values()), *flags]

    announce(dataset, INNER)
    processes = [runner.run_process("tidejoin", command) for _ in range(START_RUNS)]
    typical = median(
        [Measurement(len(run.output.splitlines()[1:]), run.seconds, run.peak_mib) for run in processes]
    )
    check_rows("`tidejoin join`", typical, runner.expected_rows(dataset, INNER))
    line = {
        "command": "tidejoin join",
        "start to exit, ms": f"{typical.seconds * 1000:.1f}",
        "peak MiB": f"{typical.peak_mib:,.0f}",
    }
    yield Report(f"Start-up, two CSV files of {START_ROWS} rows, median of {START_RUNS} runs", [line])
