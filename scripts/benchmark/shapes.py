"""The ads workload with other keys or columns. Each shape still gives about one match a row."""

from dataclasses import dataclass, replace

from benchmark.workloads import (
    ADS,
    CLICK_FOLLOWS,
    CLICKS,
    IMPRESSIONS,
    INNER,
    KEYS,
    Column,
    Query,
    Table,
    uniform,
)

# Each side's share of the payload: a type, and how to make a value from a random number.
PAYLOAD = (
    ("BIGINT", "{} % 1000000000000"),
    ("BIGINT", "nullif({} % 10, 0)"),
    ("INT", "({} % 100000)::INT"),
    ("DOUBLE", "{} % 100000000 / 10000"),
    ("DECIMAL(12, 2)", "({} % 1000000 / 100)::DECIMAL(12, 2)"),
    ("BOOLEAN", "{} % 2 = 0"),
    ("DATE", "DATE '2020-01-01' + ({} % 2000)::INT"),
    ("TIMESTAMP(3)", "(TIMESTAMP '2025-01-01' + to_milliseconds({} % 30000000000))::TIMESTAMP_MS"),
    ("STRING", "'region_' || {} % 50"),
    ("STRING", "'/catalogue/items/' || {} % 1000000000000"),
)


@dataclass(frozen=True)
class Shape:
    name: str
    tables: tuple[Table, ...]
    query: Query


def with_key(table: Table, key_type: str, generator: str) -> Table:
    key, *others = table.columns
    return Table(table.name, (Column(key.name, key_type, generator), *others))


def uuid_keys() -> Shape:
    """Each integer key becomes a string of 36 characters, so the matches are the same."""
    tables = tuple(
        with_key(table, "STRING", f"md5({table.columns[0].generator}::VARCHAR)::UUID::VARCHAR")
        for table in ADS
    )
    columns = INNER.result_columns.replace("ad_id BIGINT", "ad_id STRING")
    return Shape("UUID keys", tables, replace(INNER, result_columns=columns))


def zipf_keys(skewed: Table, stream: int) -> Shape:
    """Key k has a share of log(1 + 1/k): Zipf's law with exponent 1, and 5% of the rows on the first key.

    The other side stays uniform. Were both skewed, each row would have thousands of matches.
    """
    key = f"floor(pow({KEYS}, {uniform(2**40, stream)} / {2**40}))::BIGINT"
    tables = tuple(with_key(table, "BIGINT", key) if table == skewed else table for table in ADS)
    return Shape(f"Zipf {skewed.name}", tables, INNER)


def payload(table: Table) -> tuple[Column, ...]:
    columns = []
    for number, (column_type, template) in enumerate(PAYLOAD):
        name = f"{table.name}_{number}"
        columns.append(Column(name, column_type, template.format(f"(hash('{name}:' || n) >> 1)::BIGINT")))
    return tuple(columns)


def wide_rows() -> Shape:
    """Each side keeps its key and time, and the result has both payloads."""
    tables = tuple(Table(table.name, table.columns[:2] + payload(table)) for table in ADS)
    columns = payload(IMPRESSIONS) + payload(CLICKS)
    names = ", ".join(column.name for column in columns)
    declared = ", ".join(f"{column.name} {column.type}" for column in columns)
    query = Query(
        INNER.name,
        f"ad_id BIGINT, ts TIMESTAMP(3), click_ts TIMESTAMP(3), {declared}",
        f"SELECT i.ad_id, i.ts, c.ts AS click_ts, {names} "
        f"FROM impressions i JOIN clicks c ON {CLICK_FOLLOWS}",
    )
    return Shape(f"{len(columns)} payload columns", tables, query)


PLAIN = Shape("integer keys", ADS, INNER)
SHAPES = (PLAIN, uuid_keys(), zipf_keys(IMPRESSIONS, stream=7), zipf_keys(CLICKS, stream=8), wide_rows())
