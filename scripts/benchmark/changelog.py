"""The clicks as a Debezium changelog, and the SQL that puts it in front of each engine.

After the first second of event time, three events in five insert a row, one updates and one deletes.
A row is changed at most once, within two seconds. With its disorder that is within the delay, so
no change is late.
"""

from pathlib import Path

from benchmark.datasets import Format, cached_file, sql_literal
from benchmark.statements import DUCKDB_TYPES, tidejoin_table
from benchmark.workloads import CLICKS, ROWS_PER_SECOND


def generate_changelog(events: int, cache: Path) -> Path:
    # A change is to the row of its mirror image in the second before. The mirror takes places 3 and 4
    # of each five to places 1 and 0, which are inserts.
    select = f"""
        WITH events AS (
            SELECT event, event // {ROWS_PER_SECOND} * {ROWS_PER_SECOND} AS mirror,
                   if(mirror = 0, 'c', ['c', 'c', 'c', 'u', 'd'][1 + event % 5]) AS op,
                   if(op = 'c', event, 2 * mirror - 1 - event) AS n
            FROM range({events}) AS numbers(event)
        ), clicks AS (
            SELECT op, {", ".join(f"{column.generator} AS {column.name}" for column in CLICKS.columns)}
            FROM events
        )
        SELECT op,
               if(op = 'c', NULL, struct_pack(ad_id, ts, user_id)) AS before,
               if(op = 'd', NULL, struct_pack(ad_id, ts, user_id := user_id + (op = 'u')::INT)) AS after
        FROM clicks
    """
    return cached_file(f"click-changes-{events}", select, Format.JSON, cache)


def changelog_table(path: Path) -> str:
    options = f"'connector' = 'filesystem', 'format' = 'debezium-json', 'path' = {sql_literal(path)}"
    return tidejoin_table(CLICKS, options)


def final_rows_view(path: Path) -> str:
    """For DuckDB, the rows that are left after every change. It reads the file once."""
    fields = (f"{column.name} {DUCKDB_TYPES.get(column.type, column.type)}" for column in CLICKS.columns)
    row = f"'STRUCT({', '.join(fields)})'"
    return f"""
        CREATE VIEW {CLICKS.name} AS
        WITH events AS MATERIALIZED (
            FROM read_json({sql_literal(path)}, format = 'newline_delimited',
                           columns = {{'before': {row}, 'after': {row}}})
        )
        SELECT after.* FROM events WHERE after IS NOT NULL
        EXCEPT ALL
        SELECT before.* FROM events WHERE before IS NOT NULL;
    """
