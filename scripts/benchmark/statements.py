"""The SQL that puts a dataset in front of each engine."""

from pathlib import Path

from benchmark.datasets import Dataset, Format, sql_literal
from benchmark.workloads import WATERMARK_DELAY_SECONDS, Query, Table

SINK = "sink"

# DuckDB parses times into its default precision, with no further cast.
DUCKDB_TYPES = {"TIMESTAMP(3)": "TIMESTAMP"}


def tidejoin_job(dataset: Dataset, query: Query) -> str:
    """A job that builds every row of the query's result, and drops it."""
    statements = [tidejoin_table(table, path, dataset.format) for table, path in dataset.files.items()]
    statements.append(f"CREATE TABLE {SINK} ({query.result_columns}) WITH ('connector' = 'blackhole');")
    statements.append(f"INSERT INTO {SINK} {query.sql};")
    return "\n".join(statements) + "\n"


def tidejoin_table(table: Table, path: Path, file_format: Format) -> str:
    columns = ", ".join(f"{column.name} {column.type}" for column in table.columns)
    watermark = f"WATERMARK FOR ts AS ts - INTERVAL '{WATERMARK_DELAY_SECONDS}' SECOND"
    options = f"'connector' = 'filesystem', 'path' = {sql_literal(path)}, 'format' = '{file_format.value}'"
    return f"CREATE TABLE {table.name} ({columns}, {watermark}) WITH ({options});"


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
