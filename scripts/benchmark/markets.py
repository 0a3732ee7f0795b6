"""The workloads that analysts run: for each row, the latest earlier row, or totals of the rows near it.

Each has a long table `history`, and a table `points` with a tenth of its rows. No two rows of a table
have the same time, so an ASOF join has one right answer.
"""

import json
import math
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from benchmark.answers import tidejoin_answer
from benchmark.datasets import Format, cached_file, sql_literal
from benchmark.measure import WORKERS, BenchmarkError, Measurement, Run, Runner
from benchmark.peers.engines import environment_of
from benchmark.statements import into_blackhole
from benchmark.workloads import Query, uniform

HISTORY_ROWS = 20_000_000


@dataclass(frozen=True)
class Workload:
    name: str
    seconds: int
    key_type: str
    key: str
    """A DuckDB expression of a uniform number `u` from 0 to 1."""
    is_ordered: bool


MARKET = Workload("trades to quotes", 23_400, "STRING", "'SYM' || floor(pow(2001, u))::INT", is_ordered=True)
FEATURES = Workload("labels to events", 90 * 86_400, "BIGINT", "(u * 499999)::BIGINT", is_ordered=False)


@dataclass(frozen=True)
class Question:
    name: str
    interval: tuple[int, int] | None = None
    """The seconds before and after each point that are totalled. None asks for the latest row."""

    def query(self, workload: Workload) -> Query:
        columns = f"id BIGINT, k {workload.key_type}, ts TIMESTAMP(6), x DOUBLE, y BIGINT"
        source = "ASOF LEFT JOIN history h ON h.k = p.k AND p.ts >= h.ts"
        if self.interval:
            before, after = (f"INTERVAL '{seconds}' SECOND" for seconds in self.interval)
            source = f"""LEFT JOIN LATERAL (
                SELECT sum(x) AS x, count(*) AS y FROM history
                WHERE history.k = p.k AND history.ts BETWEEN p.ts - {before} AND p.ts + {after}) h ON TRUE"""
        return Query(self.name, columns, f"SELECT p.id, p.k, p.ts, h.x, h.y FROM points p {source}")


LATEST = Question("ASOF")


@dataclass(frozen=True)
class Inputs:
    workload: Workload
    files: dict[str, Path]

    def tables(self) -> str:
        columns = f"id BIGINT, k {self.workload.key_type}, ts TIMESTAMP(6), x DOUBLE, y BIGINT"
        measure = str(not self.workload.is_ordered).lower()
        return "".join(
            f"CREATE TABLE {name} ({columns}, WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', "
            f"'path' = {sql_literal(path)}, 'scan.watermark.measure' = '{measure}');\n"
            for name, path in self.files.items()
        )

    def views(self) -> str:
        return "".join(f"CREATE VIEW {name} AS FROM {sql_literal(at)};" for name, at in self.files.items())


def generate(workload: Workload, rows: int, cache: Path) -> Inputs:
    def file(name: str, count: int, stream: int) -> Path:
        step = workload.seconds * 10**6 // count
        select = f"""
            SELECT n AS id, {workload.key} AS k,
                TIMESTAMP '2026-01-01' + to_microseconds(n * {step} + {uniform(step, stream)}) AS ts,
                {uniform(100_000, stream + 1)} / 100 AS x, {uniform(1_000, stream + 2)} AS y
            FROM (SELECT n, {uniform(10**6, stream + 3)} / 1e6 AS u FROM range({count}) AS numbers(n))
            ORDER BY {"n" if workload.is_ordered else "hash(n)"}"""
        return cached_file(f"{name}-{count}", select, Format.PARQUET, cache)

    return Inputs(workload, {"points": file("points", rows // 10, 0), "history": file("history", rows, 4)})


def race(runner: Runner, inputs: Inputs, question: Question) -> dict[str, Measurement]:
    """The medians of tidejoin and its peers. DuckDB would build every pair, so it runs no totals."""
    print(f"running {inputs.workload.name}, {question.name}", file=sys.stderr)
    query = question.query(inputs.workload)
    task = {name: str(path) for name, path in inputs.files.items()}
    arguments = json.dumps(task | {"is_ordered": inputs.workload.is_ordered, "interval": question.interval})
    polars = [*environment_of("Polars").command("benchmark.peers.polars_markets_child"), arguments]
    check_digest(runner, inputs, query, json.loads(runner.run_process("Polars", [*polars, "digest"]).output))

    ours = partial(runner.run_job, inputs.tables() + into_blackhole(query), *WORKERS)
    runs: dict[str, Run] = {"tidejoin": ours}
    for engine in ("in-memory", "streaming"):
        runs[f"Polars, {engine}"] = partial(runner.run_self_timed, "Polars", [*polars, engine])
    if not question.interval:
        runs["DuckDB"] = partial(runner.run_duckdb, inputs.views(), query)
    return runner.take_turns(runs)


def check_digest(runner: Runner, inputs: Inputs, query: Query, expected: list[float]) -> None:
    """Compare sums that depend on every row. Polars' running sums lose the last digits of `x`."""
    answer = tidejoin_answer(runner, query, inputs.tables(), *WORKERS)
    [found] = duckdb.execute(f"SELECT count(*), sum(y * (id % 97)), sum(x) {answer}").fetchall()
    if list(found[:2]) != expected[:2] or not math.isclose(found[2], expected[2], rel_tol=1e-9):
        raise BenchmarkError(f"{query.name}: tidejoin's digest is {found}, but Polars' is {expected}")
