"""Run one query in DuckDB, and print its row count and time as JSON.

Usage: python -I duckdb_child.py THREADS SETUP_SQL QUERY_SQL

The query is a SELECT, whose rows are dropped, or a COPY of one to a file.

This is a process of its own so that its peak memory is DuckDB's. Only the query is timed.
"""

import importlib
import json
import sys
import time

import duckdb

# Large, so that the time spent in Python is negligible.
BATCH_ROWS = 122_880


def main() -> None:
    threads, setup, query = sys.argv[1:]

    # DuckDB would otherwise load pyarrow on first use, with the clock running.
    importlib.import_module("pyarrow")
    # A stream join promises no order of rows, so DuckDB need not keep one.
    connection = duckdb.connect(config={"threads": threads, "preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    # DuckDB takes a CSV or JSON file with a declared schema to be tiny, and would then run an
    # ASOF join as a nested loop, in quadratic time.
    connection.execute("SET asof_loop_join_threshold = 0")
    connection.execute(setup)

    start = time.perf_counter()
    if query.startswith("COPY"):
        rows = connection.execute(query).fetchall()[0][0]
    else:
        # The result of `execute` would be held whole, and then copied.
        rows = sum(batch.num_rows for batch in connection.sql(query).to_arrow_reader(BATCH_ROWS))
    seconds = time.perf_counter() - start

    json.dump({"rows": rows, "seconds": seconds}, sys.stdout)


if __name__ == "__main__":
    main()
