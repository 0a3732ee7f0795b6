"""The workloads that every engine runs, and the ways in which a peer may write them."""

from dataclasses import dataclass

from benchmark.workloads import ASOF, INTERVAL_SECONDS, KEYS, PAIR, SPEED_ROWS, Query, inner_within


@dataclass(frozen=True)
class Contest:
    title: str
    keys: int
    rows: int
    interval_ms: int | None
    """How long after an impression a click matches it. None makes it the ASOF join."""
    buckets_help: bool = False
    """Whether to run each peer a second time, with a bucket of time added to its key."""

    @property
    def query(self) -> Query:
        return ASOF if self.interval_ms is None else inner_within(self.interval_ms / 1000)


FEW_KEYS = Contest("Interval join, 100 keys, 10 ms", 100, 500_000, interval_ms=10, buckets_help=True)
CONTESTS = (
    Contest(f"Interval join, {KEYS:,} keys, {INTERVAL_SECONDS} s", KEYS, SPEED_ROWS, INTERVAL_SECONDS * 1000),
    FEW_KEYS,
    Contest(f"ASOF join, {KEYS:,} keys", KEYS, SPEED_ROWS, interval_ms=None),
)


def interval_join(interval: str) -> str:
    """The plain query, given the interval in an engine's dialect."""
    return f"SELECT {PAIR} FROM impressions i JOIN clicks c ON {click_within(interval)}"


def bucketed_join(interval: str, bucket: str, spread: str) -> str:
    """The same rows, for an engine that otherwise tests every pair of rows with one key.

    `bucket` numbers the spans of `ts` that are as wide as the interval, so an impression's clicks are in
    its bucket or the next. `spread` selects each impression twice, with those two as its `slot`.
    """
    return f"""
        SELECT {PAIR}
        FROM ({spread}) i
        JOIN (SELECT *, {bucket} AS slot FROM clicks) c ON c.slot = i.slot AND {click_within(interval)}
    """


def click_within(interval: str) -> str:
    return f"c.ad_id = i.ad_id AND c.ts BETWEEN i.ts AND i.ts + {interval}"
