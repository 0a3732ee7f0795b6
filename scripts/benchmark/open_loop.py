"""Write to a process's pipes on a fixed schedule, and note when its output arrives.

The schedule never waits for the process: what a full pipe refuses is queued, and keeps its scheduled time.
While the clock runs nothing is encoded or parsed, so that the cores are left to the process.
"""

import contextlib
import os
import select
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmark.measure import BenchmarkError

TICK_NS = 1_000_000
PATIENCE_NS = 30_000_000_000
READ_BYTES = 65_536


@dataclass(frozen=True)
class Feed:
    pipe: int
    """A descriptor that does not block."""
    ticks: Sequence[bytes]
    queued: bytearray = field(default_factory=bytearray)

    def flush(self) -> None:
        with contextlib.suppress(BlockingIOError):
            del self.queued[: os.write(self.pipe, self.queued)]


@dataclass(frozen=True)
class Recording:
    """Times count from the first tick."""

    lateness_ns: list[int]
    """For each tick, how long after its time it was offered to the pipes."""
    arrivals: list[tuple[int, bytes]]
    """The time and the bytes of each read."""
    load: float
    """The share of a core that this process used."""


def drive(feeds: Sequence[Feed], output: int, lines: int) -> Recording:
    """Feed every tick, and return once `lines` lines have come from `output`."""
    ticks = len(feeds[0].ticks)
    lateness_ns: list[int] = []
    arrivals: list[tuple[int, bytes]] = []
    tick = 0
    start, cpu_start = time.monotonic_ns(), time.process_time_ns()

    while lines > 0:
        now = time.monotonic_ns() - start
        while tick < ticks and tick * TICK_NS <= now:
            for feed in feeds:
                feed.queued.extend(feed.ticks[tick])
            lateness_ns.append(now - tick * TICK_NS)
            tick += 1
        for feed in feeds:
            if feed.queued:
                feed.flush()

        wake = tick * TICK_NS + (PATIENCE_NS if tick == ticks else 0)
        if now > wake:
            raise BenchmarkError(f"{lines:,} lines had not come {PATIENCE_NS / 1e9:.0f} s after the input")
        # Unlike poll and epoll, select takes a timeout finer than a millisecond.
        timeout = max(0, start + wake - time.monotonic_ns()) / 1e9
        readable, _, _ = select.select([output], [feed.pipe for feed in feeds if feed.queued], [], timeout)
        if readable:
            chunk = os.read(output, READ_BYTES)
            arrivals.append((time.monotonic_ns() - start, chunk))
            if not chunk:
                raise BenchmarkError(f"the output ended {lines:,} lines early")
            lines -= chunk.count(b"\n")

    load = (time.process_time_ns() - cpu_start) / (time.monotonic_ns() - start)
    return Recording(lateness_ns, arrivals, load)
