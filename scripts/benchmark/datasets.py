"""A workload's tables as files, generated once and then cached.

A file's name holds a digest of the SQL that made it, so a changed workload never reads stale data.
"""

import hashlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import duckdb

from benchmark.workloads import Table


class Format(Enum):
    """A file format, by the name that both engines give it."""

    CSV = "csv"
    PARQUET = "parquet"
    JSON = "json"

    @property
    def label(self) -> str:
        return {Format.CSV: "CSV", Format.PARQUET: "Parquet", Format.JSON: "JSON lines"}[self]


@dataclass(frozen=True)
class Dataset:
    """Tables on disk, all in one format."""

    format: Format
    files: dict[Table, Path]


def sql_literal(path: Path | str) -> str:
    escaped = str(path).replace("'", "''")
    return f"'{escaped}'"


def generate(tables: Iterable[Table], rows: int, file_format: Format, cache: Path) -> Dataset:
    """Return `rows` rows of each table, writing the files that the cache lacks."""
    files = {table: generate_file(table, rows, file_format, cache) for table in tables}
    return Dataset(file_format, files)


def generate_file(table: Table, rows: int, file_format: Format, cache: Path) -> Path:
    values = ", ".join(f"{column.generator} AS {column.name}" for column in table.columns)
    select = f"SELECT {values} FROM range({rows}) AS numbers(n)"
    return cached_file(f"{table.name}-{rows}", select, file_format, cache)


def cached_file(name: str, select: str, file_format: Format, cache: Path) -> Path:
    """The result of `select`, in order, as a file."""
    digest = hashlib.sha256(select.encode()).hexdigest()[:8]
    path = cache / f"{name}-{digest}.{file_format.value}"
    if path.exists():
        return path

    print(f"generating {path}", file=sys.stderr)
    cache.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.unfinished")
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"COPY ({select}) TO {sql_literal(unfinished)} (FORMAT {file_format.value})")
    unfinished.replace(path)
    return path
