"""The join of a backlog in Kafka, beside kcat, which only fetches the same records with librdkafka.

The broker runs on this machine, and so takes its share of the cores from both readers.
"""

import contextlib
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmark.datasets import Dataset
from benchmark.measure import WORKERS, BenchmarkError, Runner, check_rows
from benchmark.servers import call, serving
from benchmark.statements import into_blackhole, kafka_tables
from benchmark.workloads import INNER

PARTITIONS = 4

PRODUCER_PROPERTIES = (
    # Keeps each partition in the order of the file, so that no row is late.
    "enable.idempotence=true",
    # Spreads the rows one by one, as keys would.
    "sticky.partitioning.linger.ms=0",
    "linger.ms=100",
)
CONSUMER_PROPERTIES = (
    # librdkafka stops fetching for up to a second whenever its queue is full, so it must never be.
    "queued.min.messages=10000000",
    "queued.max.messages.kbytes=2097151",
    "fetch.wait.max.ms=10",
)


@dataclass(frozen=True)
class Backfill:
    tidejoin_seconds: float
    kcat_seconds: float


def compare_with_kcat(runner: Runner, json_lines: Dataset, rows: int) -> Backfill:
    """Load a topic from each file of `rows` lines, then let the two readers take turns."""
    if shutil.which("kcat") is None:
        raise BenchmarkError("the section `kafka` needs kcat on the PATH; Debian's package has that name")
    expected = runner.expected_rows(json_lines, INNER)
    topics = [table.name for table in json_lines.files]

    with serving("kafka", runner.scratch) as (home, address):
        for table, path in json_lines.files.items():
            print(f"loading the topic {table.name}", file=sys.stderr)
            call("kafka", "topic", home, table.name, str(PARTITIONS))
            run([*kcat("-P", address, table.name, PRODUCER_PROPERTIES), "-l", str(path)])
        # Not timed: the broker has yet to load and compile its code for fetching.
        consume(address, topics, rows, runner.scratch)

        print("running the inner join from Kafka", file=sys.stderr)
        job = kafka_tables(json_lines.files, address) + into_blackhole(INNER)
        ours, theirs = [], []
        for _ in range(runner.repeat):
            joined = runner.run_job(job, *WORKERS)
            check_rows("the inner join from Kafka", joined, expected)
            ours.append(joined.seconds)
            theirs.append(consume(address, topics, rows, runner.scratch))
    return Backfill(statistics.median(ours), statistics.median(theirs))


def consume(address: str, topics: list[str], rows: int, scratch: Path) -> float:
    """The seconds that one kcat a topic take side by side. Each prints one byte a record, to be counted."""
    tallies = {topic: scratch / f"{topic}.tally" for topic in topics}
    flags = ["-o", "beginning", "-c", str(rows), "-e", "-f", "."]
    start = time.perf_counter()
    with contextlib.ExitStack() as running:
        for topic, tally in tallies.items():
            command = [*kcat("-C", address, topic, CONSUMER_PROPERTIES), *flags]
            running.enter_context(subprocess.Popen(command, stdout=running.enter_context(tally.open("wb"))))
    seconds = time.perf_counter() - start

    for topic, tally in tallies.items():
        if (read := tally.stat().st_size) != rows:
            raise BenchmarkError(f"kcat read {read:,} records of {topic}, which should hold {rows:,}")
    return seconds


def kcat(mode: str, address: str, topic: str, properties: tuple[str, ...]) -> list[str]:
    # An empty file of settings, in place of the user's own.
    command = ["kcat", mode, "-q", "-F", "/dev/null", "-b", address, "-t", topic]
    return command + [f"-X{setting}" for setting in properties]


def run(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"`{' '.join(command)}` ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout
