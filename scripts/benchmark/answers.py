"""Untimed runs that compare every value of a small result with DuckDB's. Timed runs only count rows."""

import sys

import duckdb

from benchmark.datasets import sql_literal
from benchmark.measure import BenchmarkError, Runner
from benchmark.statements import SINK, into_sink
from benchmark.workloads import Query


def check_answer(runner: Runner, query: Query, tables: str, views: str, *flags: str) -> None:
    """Run `query` after `tables` in tidejoin and after `views` in DuckDB. Changes are summed."""
    print(f"checking the answer of the {query.name} query", file=sys.stderr)
    answer = runner.scratch / "answer.parquet"
    answer.unlink(missing_ok=True)
    options = f"'connector' = 'filesystem', 'format' = 'parquet', 'path' = {sql_literal(answer)}"
    runner.run_job(tables + into_sink(query, options), *flags)

    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"{views} CREATE VIEW {SINK} AS FROM read_parquet({sql_literal(answer)})")
        ours = "*" if "_diff" in connection.table(SINK).columns else "*, 1 AS _diff"
        differences = connection.execute(f"""
            SELECT * EXCLUDE (_diff), sum(_diff)
            FROM (SELECT {ours} FROM {SINK} UNION ALL SELECT *, -1 FROM ({query.sql}))
            GROUP BY ALL HAVING sum(_diff) <> 0 LIMIT 1
        """).fetchall()
    for *row, surplus in differences:
        raise BenchmarkError(
            f"the {query.name} query: tidejoin's count of this row is off DuckDB's by {surplus:+}: {row}"
        )
