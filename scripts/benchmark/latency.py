"""The time from a row's place in a steady schedule to the reading of its match.

Impression n and click n are due in the same tick, and match only each other. Latency counts from when they
were due, not from when they were written, so a stall is charged to every row that it delays.
"""

import contextlib
import errno
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from datetime import datetime, timedelta
from pathlib import Path

from benchmark.datasets import Dataset, Format
from benchmark.measure import BenchmarkError, Runner
from benchmark.open_loop import TICK_NS, Feed, Recording, drive
from benchmark.overhead import Setup
from benchmark.statements import file_tables
from benchmark.workloads import ADS, CLICKS, IMPRESSIONS, Table, inner_within

ROWS_PER_SECOND = 100_000
# Short, so that rows also leave the state during a run. At 100,000 rows/s it levels off at 750,000 rows.
QUERY = inner_within(5)
WARM_UP_TICKS = 10**9 // TICK_NS
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p99_ms: float
    p999_ms: float
    generator_p99_ms: float
    generator_p999_ms: float
    harness_load: float


def measure_latency(runner: Runner, pairs: int, rate: int, setups: list[Setup]) -> dict[Setup, Latency]:
    """The median of each figure, over runs of the setups that take turns. `rate` is in rows a second."""
    per_tick = rate * TICK_NS // 10**9 // len(ADS)
    ticks = encode(pairs, per_tick)
    runs: dict[Setup, list[Latency]] = {setup: [] for setup in setups}
    for _ in range(runner.repeat):
        for setup, results in runs.items():
            print(f"running the inner join from pipes with {setup.value}", file=sys.stderr)
            results.append(summarise(record(runner, setup, ticks, pairs), pairs, per_tick))
    return {
        setup: Latency(*map(statistics.median, zip(*map(astuple, results), strict=True)))
        for setup, results in runs.items()
    }


def user_of(ad: int) -> int:
    return ad * 7_919 % 100_000_000


def encode(pairs: int, per_tick: int) -> dict[Table, list[bytes]]:
    """The CSV of each tick. Event time keeps pace with the schedule."""
    impressions, clicks = [], []
    for tick, first in enumerate(range(0, pairs, per_tick)):
        moment = datetime(2026, 1, 1) + timedelta(microseconds=tick * TICK_NS // 1_000)
        ts = moment.isoformat(" ", "milliseconds")
        ads = range(first, min(first + per_tick, pairs))
        impressions.append("".join(f"{ad},{ts},campaign_{ad % 1_000},{ad % 10}.25\n" for ad in ads).encode())
        clicks.append("".join(f"{ad},{ts},{user_of(ad)}\n" for ad in ads).encode())
    return {IMPRESSIONS: impressions, CLICKS: clicks}


def record(runner: Runner, setup: Setup, ticks: dict[Table, list[bytes]], pairs: int) -> Recording:
    pipes = {table: runner.scratch / f"{table.name}.pipe" for table in ticks}
    for pipe in pipes.values():
        pipe.unlink(missing_ok=True)
        os.mkfifo(pipe)
    job, log = runner.scratch / "job.sql", runner.scratch / "log"
    job.write_text(f"{file_tables(Dataset(Format.CSV, pipes))}{QUERY.sql};\n", encoding="utf-8")

    command = [str(runner.binary), "run", str(job), "--format", "csv", *setup.flags(runner)]
    with log.open("wb") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as engine:
        assert engine.stdout is not None
        try:
            # The pipes stay open until the last match, so that no row is hurried by the end of input.
            with contextlib.ExitStack() as stack:
                feeds = [
                    Feed(stack.enter_context(open_pipe(path, table, engine)), ticks[table])
                    for table, path in pipes.items()
                ]
                recording = drive(feeds, engine.stdout.fileno(), lines=1 + pairs)
            surplus, _ = engine.communicate(timeout=PATIENCE_SECONDS)
            if engine.returncode != 0 or surplus:
                raise BenchmarkError(f"status {engine.returncode}, and {len(surplus):,} bytes too many")
        except (BenchmarkError, BrokenPipeError, subprocess.TimeoutExpired) as error:
            raise BenchmarkError(f"tidejoin from pipes: {error}\n{log.read_text('utf-8')}") from error
        finally:
            engine.kill()
    return recording


@contextlib.contextmanager
def open_pipe(path: Path, table: Table, reader: subprocess.Popen[bytes]) -> Iterator[int]:
    """Wait for the reader, and write the header. A blocking open would hang if the reader had died."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
            break
        except OSError as error:
            if error.errno != errno.ENXIO or reader.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"nothing reads {path}") from error
            time.sleep(0.01)
    try:
        os.write(pipe, f"{','.join(column.name for column in table.columns)}\n".encode())
        yield pipe
    finally:
        os.close(pipe)


def arrival_times(recording: Recording, pairs: int) -> list[int]:
    """When each pair's match was read, having checked that each came once, with the right click."""
    lines: list[tuple[int, bytes]] = []
    unfinished = b""
    for arrived, chunk in recording.arrivals:
        *finished, unfinished = (unfinished + chunk).split(b"\n")
        lines.extend((arrived, line) for line in finished)

    times = {}
    for arrived, line in lines[1:]:
        fields = line.split(b",")
        ad, user = int(fields[0]), int(fields[-1])
        if ad in times or not 0 <= ad < pairs or user != user_of(ad):
            raise BenchmarkError(f"tidejoin from pipes gave a wrong or repeated row: {line.decode()}")
        times[ad] = arrived
    return [times[ad] for ad in range(pairs)]


def summarise(recording: Recording, pairs: int, per_tick: int) -> Latency:
    warm_up = min(WARM_UP_TICKS, len(recording.lateness_ns) // 2)
    waits = [arrived - ad // per_tick * TICK_NS for ad, arrived in enumerate(arrival_times(recording, pairs))]
    waits = sorted(waits[warm_up * per_tick :])
    lateness = sorted(recording.lateness_ns[warm_up:])
    return Latency(
        p50_ms=quantile_ms(waits, 0.5),
        p99_ms=quantile_ms(waits, 0.99),
        p999_ms=quantile_ms(waits, 0.999),
        generator_p99_ms=quantile_ms(lateness, 0.99),
        generator_p999_ms=quantile_ms(lateness, 0.999),
        harness_load=recording.load,
    )


def quantile_ms(sorted_ns: list[int], share: float) -> float:
    return sorted_ns[math.ceil(share * len(sorted_ns)) - 1] / 1e6
