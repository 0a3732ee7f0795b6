"""The SQL that puts a dataset in front of each engine."""

from collections.abc import Iterable
from pathlib import Path

from benchmark.datasets import Dataset, Format, sql_literal
from benchmark.workloads import WATERMARK_DELAY_SECONDS, Query, Table

SINK = "sink"

# DuckDB parses times into its default precision, with no further cast.
DUCKDB_TYPES = {"TIMESTAMP(3)": "TIMESTAMP"}


def tidejoin_job(dataset: Dataset, query: Query) -> str:
    """A job that builds every row of the query's result, and drops it."""
    return file_tables(dataset) + into_blackhole(query)


def into_blackhole(query: Query) -> str:
    return into_sink(query, "'connector' = 'blackhole'")


def into_parquet(query: Query, path: Path) -> str:
    return into_sink(query, f"'connector' = 'filesystem', 'format' = 'parquet', 'path' = {sql_literal(path)}")


def into_sink(query: Query, options: str) -> str:
    sink = f"CREATE TABLE {SINK} ({query.result_columns}) WITH ({options});"
    return f"{sink}\nINSERT INTO {SINK} {query.sql};\n"


def file_tables(dataset: Dataset) -> str:
    options = f"'connector' = 'filesystem', 'format' = '{dataset.format.value}'"
    return "".join(
        tidejoin_table(table, f"{options}, 'path' = {sql_literal(path)}")
        for table, path in dataset.files.items()
    )


def kafka_tables(tables: Iterable[Table], address: str) -> str:
    """Each table as the JSON records that the topic of its name holds when the job starts."""
    options = (
        f"'connector' = 'kafka', 'format' = 'json', 'properties.bootstrap.servers' = '{address}', "
        "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'"
    )
    return "".join(tidejoin_table(table, f"{options}, 'topic' = '{table.name}'") for table in tables)


def tidejoin_table(table: Table, options: str) -> str:
    columns = ", ".join(f"{column.name} {column.type}" for column in table.columns)
    watermark = f"WATERMARK FOR ts AS ts - INTERVAL '{WATERMARK_DELAY_SECONDS}' SECOND"
    return f"CREATE TABLE {table.name} ({columns}, {watermark}) WITH ({options});\n"


def duckdb_views(dataset: Dataset) -> str:
    """A view of each file. Schemas are declared, so DuckDB spends no time on inferring them."""
    return "\n".join(
        f"CREATE VIEW {table.name} AS FROM {duckdb_scan(table, path, dataset.format)};"
        for table, path in dataset.files.items()
    )


def duckdb_scan(table: Table, path: Path, file_format: Format) -> str:
    file = sql_literal(path)
    fields = (f"'{column.name}': '{DUCKDB_TYPES.get(column.type, column.type)}'" for column in table.columns)
    columns = "{" + ", ".join(fields) + "}"
    match file_format:
        case Format.CSV:
            return f"read_csv({file}, columns = {columns}, header = true, auto_detect = false)"
        case Format.JSON:
            return f"read_json({file}, columns = {columns}, format = 'newline_delimited')"
        case Format.PARQUET:
            return f"read_parquet({file})"
