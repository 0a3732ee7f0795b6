"""The library's typed join and DuckDB, each on rows that it already has in memory."""

import json
import subprocess
from pathlib import Path

import duckdb

from benchmark.datasets import Dataset, sql_literal
from benchmark.measure import THREADS, BenchmarkError, Comparison, Measurement, Runner, median
from benchmark.workloads import INNER

ROOT = Path(__file__).resolve().parents[2]


def build_example() -> str:
    """Build the `ads` example of the tidejoin crate, and return its path."""
    command = "cargo build --release --locked -p tidejoin --no-default-features --example ads"
    done = subprocess.run(
        [*command.split(), "--message-format=json-render-diagnostics"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise BenchmarkError(f"`{command}` failed")
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    return str(next(message["executable"] for message in messages if message.get("executable")))


def compare_in_memory(runner: Runner, parquet: Dataset) -> Comparison:
    """Time the inner join alone in both engines. Loading the rows is not timed."""
    command, tables = [build_example(), "--workers", str(THREADS)], ""
    for table, path in parquet.files.items():
        plain = runner.scratch / f"{table.name}.csv"
        rows = f"SELECT * REPLACE (epoch_ms(ts) AS ts) FROM {sql_literal(path)}"
        duckdb.execute(f"COPY ({rows}) TO {sql_literal(plain)} (HEADER false)")
        command.append(str(plain))
        tables += f"CREATE TABLE {table.name} AS FROM {sql_literal(path)};"

    ours: list[Measurement] = []
    theirs: list[Measurement] = []
    for _ in range(runner.repeat):
        ours.append(runner.run_self_timed("the ads example", command))
        theirs.append(runner.run_duckdb(tables, INNER))
        if ours[-1].rows != theirs[-1].rows:
            raise BenchmarkError(f"the typed join gave {ours[-1].rows:,} rows, DuckDB {theirs[-1].rows:,}")
    return Comparison(median(ours), median(theirs))
