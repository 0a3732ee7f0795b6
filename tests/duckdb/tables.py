"""Loads the rows that tidejoin accepts for a CREATE TABLE statement into DuckDB."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
from sql_text import FLAGS, split, up_to_bracket

TYPES = {
    r"TIMESTAMP_LTZ(\(\d\))?": "TIMESTAMPTZ",
    r"TIMESTAMP\([0-6]\)": "TIMESTAMP",
    r"ROW<([^<>]*)>": r"STRUCT(\1)",
    r"ARRAY<([^<>]*)>": r"\1[]",
}


@dataclass
class Table:
    name: str
    options: dict[str, str]
    columns: dict[str, str] = field(default_factory=dict)
    key: str | None = None
    time: str | None = None
    watermark: str | None = None


def parse(statement: str) -> Table | None:
    """The table that a statement declares, if it declares one."""
    start = re.match(r"CREATE\s+TABLE\s+(\w+)\s*\(", statement, FLAGS)
    if not start:
        return None
    elements, options = up_to_bracket(statement[start.end() :])
    for ours, theirs in TYPES.items():
        elements = re.sub(ours, theirs, elements, flags=FLAGS)
    table = Table(start[1].lower(), dict(re.findall(r"'([^']*)'\s*=\s*'([^']*)'", options)))
    for element in split(elements):
        if match := re.fullmatch(r"WATERMARK FOR (\S+) AS (.*)", element, FLAGS):
            table.time, table.watermark = match.groups()
        elif match := re.match(r"PRIMARY KEY \((.*)\)", element, FLAGS):
            table.key = match[1]
        else:
            name, declared = element.split(maxsplit=1)
            table.columns[name] = split(declared, "PRIMARY KEY|NOT NULL")[0]
            if "PRIMARY KEY" in declared.upper():
                table.key = name
    return table


def load(database: duckdb.DuckDBPyConnection, table: Table, folder: Path) -> None:
    """Rows go in by file and then by line, so `rowid` is the position that settles ties in time."""
    unknown = table.options.keys() - {"connector", "path", "format"}
    if unknown or table.options.get("format", "csv") not in ("csv", "json"):
        raise NotImplementedError(f"{table.name} cannot be loaded into DuckDB: {table.options}")
    path = folder / table.options["path"]
    declared = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
    values = ", ".join(f"CAST({name} AS {kind}) AS {name}" for name, kind in table.columns.items())
    # A row is late if it is strictly below the watermark of its own file.
    on_time = f"QUALIFY {table.time} >= max({table.watermark}) OVER (ORDER BY _line)" if table.time else ""
    database.execute(f"CREATE TABLE {table.name} ({declared})")
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if table.options.get("format", file.suffix[1:]) == "json":
            rows = "read_json($file)"
        else:
            rows = "read_csv($file, header = true, delim = ',', all_varchar = true)"
        database.execute(
            f"""INSERT INTO {table.name} SELECT * EXCLUDE (_line)
            FROM (SELECT {values}, row_number() OVER () AS _line FROM {rows}) {on_time} ORDER BY _line""",
            {"file": str(file)},
        )
