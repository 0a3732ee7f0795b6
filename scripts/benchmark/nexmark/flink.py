"""A Nexmark query in Flink. Its time counts only if its rows from a sample agree with DuckDB's.

PyFlink comes without a reader of Parquet, so the inputs are CSV.
"""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmark.datasets import Dataset, sql_literal
from benchmark.measure import THREADS, Measurement
from benchmark.nexmark.events import declarations
from benchmark.nexmark.race import Race
from benchmark.peers.engines import MEMORY_LIMIT_MIB, Installation, OverLimitError, run_within_limits
from benchmark.peers.task import split_csv

CHILD = "benchmark.peers.flink_nexmark_child"
# Small, because the changes to the sample's result pass through Python one by one.
SAMPLE_EVENTS = 10_000


def flink_tables(dataset: Dataset, home: Path) -> list[str]:
    """Declare copies of the files in `home`, without the headers that Flink cannot skip."""
    copies = {table: split_csv(path, home, rows=None) for table, path in dataset.files.items()}
    return declarations(Dataset(dataset.format, copies))


@dataclass(frozen=True)
class Flink:
    installed: Installation
    sample_tables: list[str]
    input_tables: list[str]

    def run(self, sample: Race) -> Measurement | str:
        """One run of the query that `sample` checks, or why there is none."""
        if sample.query.flink_refuses:
            return "refused"
        print(f"running {sample.query.name} in Flink", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=sample.runner.scratch) as home:
            answer = Path(home) / "answer.csv"
            task = {
                "query": sample.query.flink,
                "sample": self.sample_tables,
                "inputs": self.input_tables,
                "threads": THREADS,
                "memory_mib": MEMORY_LIMIT_MIB,
                "answer": str(answer),
            }
            try:
                measured = run_within_limits(
                    sample.runner, "Flink", [*self.installed.command, json.dumps(task)]
                )
            except OverLimitError as error:
                return str(error)
            options = f"columns = {answer_columns(sample)}, header = false, auto_detect = false"
            sample.check("Flink", f"FROM read_csv({sql_literal(answer)}, {options})")
        return measured


def answer_columns(sample: Race) -> dict[str, str]:
    with duckdb.connect() as connection:
        described = connection.execute(f"{sample.duckdb_setup} DESCRIBE {sample.query.duckdb}").fetchall()
    return {name: column_type for name, column_type, *_ in described} | {"_diff": "BIGINT"}
