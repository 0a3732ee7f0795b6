"""One contest among all the engines. No time counts unless its engine's rows agree with DuckDB's."""

import sys
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb

from benchmark.answers import check_same_rows, tidejoin_answer
from benchmark.datasets import Dataset, Format, generate, sql_literal
from benchmark.measure import (
    THREADS,
    WORKERS,
    BenchmarkError,
    Measurement,
    Run,
    Runner,
    duckdb_command,
    median,
)
from benchmark.peers.contests import Contest, bucketed_join
from benchmark.peers.engines import (
    MEMORY_LIMIT_MIB,
    Installation,
    OverLimitError,
    output_of,
    run_within_limits,
)
from benchmark.peers.task import Task
from benchmark.statements import duckdb_views, file_tables
from benchmark.workloads import ROWS_PER_SECOND, ads_tables

# Sparse, so that the sample outlasts the longest interval and rows expire from the state.
SAMPLE_ROWS = 100_000
SAMPLE_ROWS_PER_SECOND = ROWS_PER_SECOND // 10

ANSWER_COLUMNS = {
    "ad_id": "BIGINT",
    "ts": "TIMESTAMP",
    "campaign": "VARCHAR",
    "cost": "DOUBLE",
    "click_ts": "TIMESTAMP",
    "user_id": "BIGINT",
}


@dataclass(frozen=True)
class Result:
    engine: str
    version: str
    outcome: Measurement | str
    """The median run, or why there is none."""


@dataclass
class Entrant:
    engine: str
    version: str
    run: Run
    repeat: int
    excuse: str | None = None
    runs: list[Measurement] = field(default_factory=list)

    def take_turn(self) -> None:
        if self.excuse is None and len(self.runs) < self.repeat:
            print(f"running {self.engine}", file=sys.stderr)
            try:
                self.runs.append(self.run())
            except OverLimitError as error:
                self.excuse = str(error)


@dataclass(frozen=True)
class Race:
    runner: Runner
    contest: Contest
    sample: Dataset
    inputs: Dataset

    def results(self, peers: list[Installation]) -> list[Result]:
        """The engines take turns, so that a busy spell on the machine slows them all."""
        entrants = [self._tidejoin()]
        for bucketed in (False, True) if self.contest.buckets_help else (False,):
            entrants += [self._duckdb(bucketed), *(self._peer(peer, bucketed) for peer in peers)]
        for _ in range(self.runner.repeat):
            for entrant in entrants:
                entrant.take_turn()
                counts = {other.engine: other.runs[-1].rows for other in entrants if other.runs}
                if len(set(counts.values())) > 1:
                    raise BenchmarkError(f"{self.contest.title}: the numbers of rows differ: {counts}")
        return [Result(each.engine, each.version, each.excuse or median(each.runs)) for each in entrants]

    def _tidejoin(self) -> Entrant:
        query = self.contest.query
        self._check("tidejoin", tidejoin_answer(self.runner, query, file_tables(self.sample), *WORKERS))
        version = output_of("find the version of tidejoin", [str(self.runner.binary), "--version"])
        run = partial(self.runner.run_tidejoin, self.inputs, query)
        return Entrant("tidejoin", version.removeprefix("tidejoin "), run, self.runner.repeat)

    def _duckdb(self, bucketed: bool) -> Entrant:
        engine, sql = label("DuckDB", bucketed), self.contest.query.sql
        if bucketed:
            width = self.contest.interval_ms
            bucket = f"epoch_ms(ts) // {width}"
            spread = f"SELECT *, {bucket} + unnest([0, 1]) AS slot FROM impressions"
            sql = bucketed_join(f"INTERVAL {width} MILLISECONDS", bucket, spread)
            self._check(engine, sql)
        setup = f"SET memory_limit = '{MEMORY_LIMIT_MIB}MiB'; {duckdb_views(self.inputs)}"
        run = partial(run_within_limits, self.runner, engine, duckdb_command(setup, sql))
        return Entrant(engine, duckdb.__version__, run, self.runner.repeat)

    def _peer(self, installed: Installation, bucketed: bool) -> Entrant:
        peer, engine = installed.peer, label(installed.peer.name, bucketed)

        def run() -> Measurement:
            with tempfile.TemporaryDirectory(dir=self.runner.scratch) as home:
                files = self.sample.files, self.inputs.files
                task = Task(self.contest, bucketed, *files, THREADS, MEMORY_LIMIT_MIB, Path(home))
                measured = run_within_limits(self.runner, engine, [*installed.command, str(task.save())])
                # Leaves out the checksums and logs that Spark writes beside its result.
                parts = sql_literal(task.answer / "part-*")
                options = f"columns = {ANSWER_COLUMNS}, header = false, auto_detect = false"
                self._check(engine, f"FROM read_csv({parts}, {options})")
            return measured

        excuse = peer.why_no_asof if self.contest.interval_ms is None else None
        return Entrant(engine, installed.version, run, 1 if peer.on_jvm else self.runner.repeat, excuse)

    def _check(self, engine: str, answer: str) -> None:
        expected = self.contest.query.sql
        if self.contest.interval_ms is None:
            answer, expected = without_ties(answer), without_ties(expected)
        check_same_rows(f"{self.contest.title}, in {engine}", duckdb_views(self.sample), answer, expected)


def prepare_race(runner: Runner, contest: Contest, rows: int, cache: Path) -> Race:
    sparse = ads_tables(contest.keys, SAMPLE_ROWS_PER_SECOND)
    sample = generate(sparse, min(rows, SAMPLE_ROWS), Format.CSV, cache)
    return Race(runner, contest, sample, generate(ads_tables(contest.keys), rows, Format.CSV, cache))


def label(engine: str, bucketed: bool) -> str:
    return f"{engine}, bucketed" if bucketed else engine


def without_ties(asof: str) -> str:
    """An ASOF join may take any of an ad's impressions at one instant, so blank what tells them apart."""
    return f"""
        SELECT ad_id, ts, if(tied, NULL, campaign) AS campaign, if(tied, NULL, cost) AS cost,
               click_ts, user_id
        FROM ({asof})
        LEFT JOIN (SELECT ad_id, ts, count(*) > 1 AS tied FROM impressions GROUP BY ALL) USING (ad_id, ts)
    """
