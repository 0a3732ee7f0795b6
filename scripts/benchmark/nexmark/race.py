"""A Nexmark query in tidejoin and in DuckDB. No time counts unless the two give the same rows."""

import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmark.answers import check_same_rows
from benchmark.datasets import Dataset, sql_literal
from benchmark.measure import WORKERS, Comparison, Measurement, Run, Runner, duckdb_command
from benchmark.nexmark.events import declarations
from benchmark.nexmark.queries import DUCKDB_MACROS, NexmarkQuery
from benchmark.statements import SINK, duckdb_views

# Several of Nexmark's joins have no bound in time.
SETTINGS = ("SET 'sql.dialect' = 'flink'", "SET 'state.unbounded' = 'allow'")


@dataclass(frozen=True)
class Race:
    runner: Runner
    inputs: Dataset
    query: NexmarkQuery

    @property
    def duckdb_setup(self) -> str:
        return DUCKDB_MACROS + duckdb_views(self.inputs)

    def check_tidejoin(self) -> None:
        print(f"checking the answer of {self.query.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=self.runner.scratch) as home:
            path = files = Path(home) / "answer.parquet"
            partitions = ""
            if self.query.partitioned_by:
                path = Path(home) / "answer"
                files = path / "**" / "*.parquet"
                partitions = f"PARTITIONED BY ({', '.join(self.query.partitioned_by)})"
            options = f"'connector' = 'filesystem', 'format' = 'parquet', 'path' = {sql_literal(path)}"
            self._run_into(f"{partitions} WITH ({options})")
            self.check("tidejoin", f"FROM read_parquet({sql_literal(files)}, hive_types_autocast = false)")

    def check(self, engine: str, answer: str) -> None:
        """Compare the rows of the SELECT `answer` with those of the query in DuckDB."""
        columns = f"* EXCLUDE ({', '.join(self.query.tied)})" if self.query.tied else "*"
        found, expected = (f"SELECT {columns} FROM ({sql})" for sql in (answer, self.query.duckdb))
        check_same_rows(f"{self.query.name} in {engine}", self.duckdb_setup, found, expected)

    def compare(self) -> Comparison:
        print(f"running {self.query.name}", file=sys.stderr)
        command = duckdb_command(self.duckdb_setup, self.query.duckdb)
        runs: dict[str, Run] = {
            "tidejoin": self.run_tidejoin,
            "DuckDB": partial(self.runner.run_self_timed, "DuckDB", command),
        }
        return Comparison(*self.runner.take_turns(runs).values())

    def run_tidejoin(self) -> Measurement:
        """One run into a blackhole. It has no count of rows, as that of changes differs from run to run."""
        run = self._run_into("WITH ('connector' = 'blackhole')")
        return Measurement(0, run.seconds, run.peak_mib)

    def _run_into(self, clauses: str) -> Measurement:
        sink = f"CREATE TABLE {SINK} {clauses} AS {self.query.flink}"
        return self.runner.run_job(";\n".join([*SETTINGS, *declarations(self.inputs), sink]), *WORKERS)
