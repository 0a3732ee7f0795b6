"""Run a Nexmark query in Flink SQL, in streaming mode. The clock starts once the job is submitted.

Usage: python -m benchmark.peers.flink_nexmark_child TASK_JSON

The query first runs on a sample, which both checks it and warms it up.
"""

# The lint environment has no Flink.
# mypy: disable-error-code="import-not-found"

import csv
import json
import sys
import time
from pathlib import Path

from pyflink.common import RowKind
from pyflink.table import TableEnvironment

from benchmark.peers.flink_child import configure_jvm, jvm_pid, streaming_session
from benchmark.peers.task import reply

# The tuning that Nexmark's own configuration of Flink has.
SETTINGS = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "50000",
    "table.optimizer.distinct-agg.split.enabled": "true",
}


def main() -> None:
    task = json.loads(sys.argv[1])
    answer = Path(task["answer"])
    configure_jvm(task["memory_mib"], answer.parent)

    sample = session(task["sample"], task["threads"]).execute_sql(task["query"])
    with sample.collect() as changes, answer.open("w", encoding="utf-8", newline="") as file:
        added = (RowKind.INSERT, RowKind.UPDATE_AFTER)
        csv.writer(file).writerows([*row, 1 if row.get_row_kind() in added else -1] for row in changes)

    tables = session(task["inputs"], task["threads"])
    job = tables.execute_sql(f"CREATE TABLE sink WITH ('connector' = 'blackhole') AS {task['query']}")
    start = time.perf_counter()
    job.wait()
    # The blackhole sink counts no rows.
    reply(0, time.perf_counter() - start, jvm_pid())


def session(declarations: list[str], threads: int) -> TableEnvironment:
    tables = streaming_session(threads, SETTINGS)
    for declaration in declarations:
        tables.execute_sql(declaration)
    return tables


if __name__ == "__main__":
    main()
