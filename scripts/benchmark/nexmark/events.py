"""Nexmark's events, as a file for each table.

Every value is a hash of its event's number `n`. Of each 50 events, one is a person, three are auctions
and 46 are bids. No event is held back for as long as the watermark's delay, so none is late.
"""

from pathlib import Path

from benchmark.datasets import Dataset, Format, cached_file, generate_file, sql_literal
from benchmark.workloads import Column, Table, uniform

EVENTS = 5_000_000
SECONDS = 500
DISORDER_MS = 3_000
WATERMARK_DELAY_SECONDS = 4
SIDE_ROWS = 10_000

FIRST_ID = 1_000
ACTIVE_PEOPLE = 1_000
OPEN_AUCTIONS = 100
# Both count from 0.
LAST_PERSON = "(n // 50)"
LAST_AUCTION = "(n // 50 * 3 + least(n % 50, 3) - 1)"

HOT_CHANNELS = ("Google", "Facebook", "Baidu", "Apple")
STATES = ("AZ", "CA", "ID", "OR", "WA", "WY")
CITIES = ("Phoenix", "Los Angeles", "San Francisco", "Boise", "Portland", "Bend", "Seattle", "Cheyenne")
FIRST_NAMES = ("Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "June")
LAST_NAMES = ("Abara", "Brandt", "Costa", "Dubois", "Endo", "Fisher", "Gupta", "Horvat", "Ito")


def one_of(words: tuple[str, ...], stream: int) -> str:
    return f"{list(words)}[1 + {uniform(len(words), stream)}]"


def text(mean_length: int, stream: int) -> str:
    """SQL for hexadecimal digits that never repeat, within a fifth of the given length."""
    least, spread = mean_length * 4 // 5, mean_length * 2 // 5
    digests = (f"md5(n || '-{stream}-{part}')" for part in range((least + spread) // 32 + 1))
    return f"left(concat({', '.join(digests)}), {least} + {uniform(spread + 1, stream)})"


def price(stream: int) -> str:
    """SQL for cents, from one dollar to a million, with each power of ten as likely as the others."""
    return f"round(100 * pow(10, {uniform(6 * 10**9, stream)} / 1e9))::BIGINT"


def recent_id(last: str, among: int, hot_percent: int, stream: int, hot_offset: int = 0) -> str:
    """SQL for the hot id of the latest hundred, or else for one of the last `among` or the next ten."""
    hot = f"{last} // 100 * 100 + {hot_offset}"
    cold = f"greatest({last} + 1 - {among}, 0) + {uniform(10**9, stream)} % (least({last} + 1, {among}) + 10)"
    return f"{FIRST_ID} + if({uniform(100, stream + 1)} < {hot_percent}, {hot}, {cold})"


def timestamp(milliseconds: str) -> str:
    return f"(TIMESTAMP '2026-01-01' + to_milliseconds({milliseconds}))::TIMESTAMP_MS"


def channel_and_url() -> tuple[str, str]:
    """Half the bids come by a hot channel. Each channel has one URL, which for most others has its id."""
    hot = len(HOT_CHANNELS)
    number = f"if({uniform(2, 5)} = 0, {uniform(hot, 6)}, {hot} + {uniform(10_000, 6)})"
    channel = f"coalesce({list(HOT_CHANNELS)}[1 + {number}], 'channel-' || {number})"
    folders = f"regexp_replace(md5({number}::VARCHAR), '(.{{5}})(.{{5}})(.{{5}}).*', '\\1/\\2/\\3')"
    channel_id = f"if({number} >= {hot} AND {number} % 10 > 0, '&channel_id=' || {number}, '')"
    return channel, f"'https://www.example.com/' || {folders} || '/item.htm?query=1' || {channel_id}"


CHANNEL, URL = channel_and_url()
# `ms` is the event's time, and `turnover_ms` the time in which OPEN_AUCTIONS auctions start.
TS = Column("ts", "TIMESTAMP(3)", timestamp("ms"))

PERSON = Table(
    "person",
    (
        Column("id", "BIGINT", f"{FIRST_ID} + {LAST_PERSON}"),
        Column("name", "STRING", f"{one_of(FIRST_NAMES, 0)} || ' ' || {one_of(LAST_NAMES, 1)}"),
        Column("email", "STRING", f"{text(7, 2)} || '@example.com'"),
        Column("credit_card", "STRING", f"lpad({uniform(10**16, 3)}::VARCHAR, 16, '0')"),
        Column("city", "STRING", one_of(CITIES, 4)),
        Column("state", "STRING", one_of(STATES, 5)),
        TS,
        Column("extra", "STRING", text(135, 6)),
    ),
)
AUCTION = Table(
    "auction",
    (
        Column("id", "BIGINT", f"{FIRST_ID} + {LAST_AUCTION}"),
        Column("item", "STRING", text(12, 0)),
        Column("description", "STRING", text(50, 1)),
        Column("initial_bid", "BIGINT", price(2)),
        Column("reserve", "BIGINT", f"{price(2)} + {price(3)}"),
        TS,
        Column("expires", "TIMESTAMP(3)", timestamp(f"ms + 1 + {uniform(10**9, 4)} % (2 * turnover_ms)")),
        Column("seller", "BIGINT", recent_id(LAST_PERSON, ACTIVE_PEOPLE, hot_percent=75, stream=5)),
        Column("category", "BIGINT", f"10 + {uniform(5, 7)}"),
        Column("extra", "STRING", text(390, 8)),
    ),
)
BID = Table(
    "bid",
    (
        Column("auction", "BIGINT", recent_id(LAST_AUCTION, OPEN_AUCTIONS, hot_percent=50, stream=0)),
        Column("bidder", "BIGINT", recent_id(LAST_PERSON, ACTIVE_PEOPLE, 75, stream=2, hot_offset=1)),
        Column("price", "BIGINT", price(4)),
        Column("channel", "STRING", CHANNEL),
        Column("url", "STRING", URL),
        TS,
        Column("extra", "STRING", text(68, 7)),
    ),
)
SIDE_INPUT = Table("side_input", (Column("id", "BIGINT", "n"), Column("label", "STRING", "'label-' || n")))

POSITIONS_IN_FIFTY = {PERSON: "= 0", AUCTION: "BETWEEN 1 AND 3", BID: "> 3"}


def generate(events: int, file_format: Format, cache: Path) -> Dataset:
    """The tables of `events` events over SECONDS, with a tenth of the events held back."""
    span_ms = SECONDS * 1000
    turnover_ms = max(1, OPEN_AUCTIONS * 50 * span_ms // (3 * events))
    held_back_ms = f"if({uniform(10, 14)} = 0, {uniform(DISORDER_MS, 15)}, 0)"

    def file(table: Table, positions: str) -> Path:
        values = ", ".join(f"{column.generator} AS {column.name}" for column in table.columns)
        select = f"""
            SELECT {values}
            FROM (SELECT n, n * {span_ms} // {events} AS ms, {turnover_ms} AS turnover_ms
                  FROM range({events}) AS numbers(n) WHERE n % 50 {positions})
            ORDER BY ms + {held_back_ms}, n"""
        return cached_file(f"{table.name}-{events}", select, file_format, cache)

    files = {table: file(table, positions) for table, positions in POSITIONS_IN_FIFTY.items()}
    return Dataset(
        file_format, files | {SIDE_INPUT: generate_file(SIDE_INPUT, SIDE_ROWS, file_format, cache)}
    )


def declarations(dataset: Dataset) -> list[str]:
    """A CREATE TABLE for each file, which both tidejoin and Flink accept."""
    statements = []
    for table, path in dataset.files.items():
        elements = [f"{column.name} {column.type}" for column in table.columns]
        if TS in table.columns:
            elements.append(f"WATERMARK FOR ts AS ts - INTERVAL '{WATERMARK_DELAY_SECONDS}' SECOND")
        options = (
            f"'connector' = 'filesystem', 'format' = '{dataset.format.value}', 'path' = {sql_literal(path)}"
        )
        statements.append(f"CREATE TABLE {table.name} ({', '.join(elements)}) WITH ({options})")
    return statements
