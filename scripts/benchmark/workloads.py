"""The ads workload: its tables, and the queries over them.

Every value is a hash of its row's number, so one version of DuckDB always writes the same rows.
No row is further out of order than the watermark delay, so none is late and both engines must agree.
"""

from dataclasses import dataclass

ROWS_PER_SECOND = 10_000
DISORDER_MS = 2_000
KEYS = 600_000
SPEED_ROWS = 5_000_000
WATERMARK_DELAY_SECONDS = 5


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """As a tidejoin job spells it."""
    generator: str
    """A DuckDB expression of the row number `n`."""


@dataclass(frozen=True)
class Table:
    """A stream whose event time is its column `ts`."""

    name: str
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Query:
    """A SELECT that both engines run unchanged."""

    name: str
    result_columns: str
    sql: str


def uniform(limit: int, stream: int) -> str:
    """SQL for a number from 0 to `limit` - 1. Streams 0 to 15 are independent of each other."""
    return f"(hash(n * 16 + {stream}) % {limit})::BIGINT"


def event_time(stream: int, rows_per_second: int) -> str:
    """SQL for a time that advances steadily with the row number, less a random lag."""
    milliseconds = f"n * 1000 // {rows_per_second} - {uniform(DISORDER_MS, stream)}"
    return f"(TIMESTAMP '2026-01-01' + to_milliseconds({milliseconds}))::TIMESTAMP_MS"


def impressions(keys: int = KEYS, rows_per_second: int = ROWS_PER_SECOND) -> Table:
    columns = (
        Column("ad_id", "BIGINT", uniform(keys, stream=0)),
        Column("ts", "TIMESTAMP(3)", event_time(1, rows_per_second)),
        Column("campaign", "STRING", f"'campaign_' || {uniform(1_000, stream=2)}"),
        Column("cost", "DOUBLE", f"{uniform(100_000, stream=3)} / 10000"),
    )
    return Table("impressions", columns)


def clicks(keys: int = KEYS, rows_per_second: int = ROWS_PER_SECOND) -> Table:
    columns = (
        Column("ad_id", "BIGINT", uniform(keys, stream=4)),
        Column("ts", "TIMESTAMP(3)", event_time(5, rows_per_second)),
        Column("user_id", "BIGINT", uniform(100_000_000, stream=6)),
    )
    return Table("clicks", columns)


def ads_tables(keys: int, rows_per_second: int = ROWS_PER_SECOND) -> tuple[Table, Table]:
    return impressions(keys, rows_per_second), clicks(keys, rows_per_second)


IMPRESSIONS = impressions()
CLICKS = clicks()
ADS = (IMPRESSIONS, CLICKS)

IMPRESSION = "i.ad_id, i.ts, i.campaign, i.cost"
IMPRESSION_COLUMNS = "ad_id BIGINT, ts TIMESTAMP(3), campaign STRING, cost DOUBLE"
PAIR = f"{IMPRESSION}, c.ts AS click_ts, c.user_id"
PAIR_COLUMNS = f"{IMPRESSION_COLUMNS}, click_ts TIMESTAMP(3), user_id BIGINT"


def click_follows(seconds: float) -> str:
    return f"c.ad_id = i.ad_id AND c.ts BETWEEN i.ts AND i.ts + INTERVAL '{seconds}' SECOND"


def inner_within(seconds: float) -> Query:
    """The inner join. Its interval decides how many impressions are kept."""
    sql = f"SELECT {PAIR} FROM impressions i JOIN clicks c ON {click_follows(seconds)}"
    return Query("inner", PAIR_COLUMNS, sql)


INTERVAL_SECONDS = 60
CLICK_FOLLOWS = click_follows(INTERVAL_SECONDS)

INNER = inner_within(INTERVAL_SECONDS)
LEFT = Query(
    "left",
    PAIR_COLUMNS,
    f"SELECT {PAIR} FROM impressions i LEFT JOIN clicks c ON {CLICK_FOLLOWS}",
)
ANTI = Query(
    "anti",
    IMPRESSION_COLUMNS,
    f"SELECT {IMPRESSION} FROM impressions i WHERE NOT EXISTS (SELECT 1 FROM clicks c WHERE {CLICK_FOLLOWS})",
)
ASOF = Query(
    "ASOF",
    PAIR_COLUMNS,
    "SELECT c.ad_id, i.ts, i.campaign, i.cost, c.ts AS click_ts, c.user_id "
    "FROM clicks c ASOF LEFT JOIN impressions i ON c.ad_id = i.ad_id AND c.ts >= i.ts",
)
