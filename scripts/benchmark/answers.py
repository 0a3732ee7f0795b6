"""Untimed runs that compare every value of a small result with DuckDB's. Timed runs only count rows."""

import sys

import duckdb

from benchmark.datasets import sql_literal
from benchmark.measure import BenchmarkError, Runner
from benchmark.statements import into_parquet
from benchmark.workloads import Query


def check_answer(runner: Runner, query: Query, tables: str, views: str, *flags: str) -> None:
    """Run `query` after `tables` in tidejoin and after `views` in DuckDB. Changes are summed."""
    print(f"checking the answer of the {query.name} query", file=sys.stderr)
    ours = tidejoin_answer(runner, query, tables, *flags)
    check_same_rows(f"the {query.name} query in tidejoin", views, ours, query.sql)


def tidejoin_answer(runner: Runner, query: Query, tables: str, *flags: str) -> str:
    """Run `query` in tidejoin, and return a SELECT with which DuckDB reads the result."""
    answer = runner.scratch / "answer.parquet"
    answer.unlink(missing_ok=True)
    runner.run_job(tables + into_parquet(query, answer), *flags)
    return f"FROM read_parquet({sql_literal(answer)})"


def check_same_rows(what: str, views: str, answer: str, expected: str) -> None:
    """Compare two SELECTs in DuckDB. If `answer` has a column `_diff`, it is each row's weight."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET asof_loop_join_threshold = 0")
        connection.execute(f"{views} CREATE VIEW answer AS {answer}")
        weighted = "*" if "_diff" in connection.table("answer").columns else "*, 1 AS _diff"
        differences = connection.execute(f"""
            SELECT * EXCLUDE (_diff), sum(_diff)
            FROM (SELECT {weighted} FROM answer UNION ALL SELECT *, -1 FROM ({expected}))
            GROUP BY ALL HAVING sum(_diff) <> 0 LIMIT 1
        """).fetchall()
    for *row, surplus in differences:
        raise BenchmarkError(f"{what}: the count of this row is off DuckDB's by {surplus:+}: {row}")
