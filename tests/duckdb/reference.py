"""Runs a tidejoin job in DuckDB, and compares the rows with those that tidejoin printed."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import tables
from sql_text import FLAGS, split, without_comments
from translate import MACROS, translate

NESTED = ("list", "struct")
INTEGERS = ("tinyint", "smallint", "integer", "bigint", "hugeint")


@dataclass
class Result:
    """The names of DuckDB's types for the columns, and the rows as text."""

    types: list[str]
    rows: list[tuple[str | None, ...]]


def run(job: str, folder: Path) -> Result:
    """Runs a job that ends in a query, on the files in a folder."""
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with duckdb.connect(config=settings) as database:
        # In tidejoin the local zone is UTC by default, and dividing integers drops the fraction.
        database.execute(f"SET TimeZone = 'UTC'; SET integer_division = true; {MACROS}")
        declared, queries = {}, []
        for statement in split(without_comments(job).replace("`", '"'), ";"):
            if table := tables.parse(statement):
                declared[table.name] = table
            elif setting := re.fullmatch(r"SET '(.*)'\s*=\s*'(.*)'", statement, FLAGS):
                if setting[1] == "table.local-time-zone":
                    database.execute(f"SET TimeZone = '{setting[2]}'")
            else:
                queries.append(statement)
        # Tables that the job does not name are left alone, as some cannot be loaded.
        for name in declared.keys() & re.findall(r"\w+", " ".join(queries).lower()):
            tables.load(database, declared[name], folder)
        *views, query = (translate(each, declared) for each in queries)
        for view in views:
            database.execute(view)
        relation = database.sql(query)
        types = [each.id for each in relation.types]
        values = (f"to_json(#{n})" if kind in NESTED else f"#{n}" for n, kind in enumerate(types, 1))
        return Result(types, relation.select(", ".join(f"CAST({v} AS VARCHAR)" for v in values)).fetchall())


def normal(text: str | None, kind: str) -> str:
    """One spelling for each value. In CSV a null and an empty text look the same."""
    if not text:
        return ""
    if kind in ("float", "double"):
        # The last digits depend on the order in which a sum is added up.
        return format(float(text) + 0.0, ".6g" if kind == "float" else ".12g")
    if kind == "decimal" or kind in INTEGERS:
        return format(Decimal(text), "f").rstrip("0").rstrip(".") if "." in text else text
    if kind.startswith("timestamp"):
        # Python's times end at microseconds, so the fraction stays text.
        fraction = re.search(r"\.\d+|$", text)[0]
        return str(datetime.fromisoformat(text.replace(fraction, ""))) + fraction.rstrip("0").rstrip(".")
    if kind in NESTED:
        return json.dumps(json.loads(text))
    return text


def differences(result: Result, printed: str, left_out: Collection[str] = ()) -> list[str]:
    """Describes each row that the two do not have equally often, without the columns that are left out.

    Printed rows that have a `_diff` count by it. Those of a case file are summed already, and lack it.
    """
    header, *rows = (row or [""] for row in csv.reader(io.StringIO(printed)))
    names = header[:-1] if header[-1] == "_diff" else header
    if len(names) != len(result.types):
        return [f"tidejoin has the columns {names}, and DuckDB has {result.types}"]

    def values(row: Collection[str | None]) -> tuple[str, ...]:
        columns = zip(names, row, result.types, strict=True)
        return tuple(normal(text, kind) for name, text, kind in columns if name not in left_out)

    ours, theirs = Counter(), Counter(map(values, result.rows))
    for row in rows:
        ours[values(row[: len(names)])] += int(row[-1]) if len(row) == len(header) > len(names) else 1
    return [
        f"{row}: {ours[row]} in tidejoin, {theirs[row]} in DuckDB"
        for row in sorted(ours.keys() | theirs.keys())
        if ours[row] != theirs[row]
    ]
