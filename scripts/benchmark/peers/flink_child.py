"""Run a Task in Flink SQL, in streaming mode. The clock starts once the job is planned and submitted."""

# The lint environment has no Flink.
# mypy: disable-error-code="import-not-found"

import os
import sys
import time
from pathlib import Path

from pyflink.common import Configuration
from pyflink.java_gateway import get_gateway
from pyflink.table import EnvironmentSettings, TableEnvironment

from benchmark.peers.contests import bucketed_join, interval_join
from benchmark.peers.task import Files, Task, given_task, reply, split_csv
from benchmark.workloads import IMPRESSIONS, PAIR_COLUMNS, WATERMARK_DELAY_SECONDS

TEMPORAL_JOIN = """
    SELECT c.ad_id, i.ts, i.campaign, i.cost, c.ts AS click_ts, c.user_id
    FROM clicks c LEFT JOIN impressions FOR SYSTEM_TIME AS OF c.ts AS i ON c.ad_id = i.ad_id
"""


def main() -> None:
    task = given_task()
    configure_jvm(task.memory_mib, task.home)

    tables = environment(task, task.sample)
    tables.execute_sql(f"CREATE TABLE answer ({PAIR_COLUMNS}) WITH ({csv_options(str(task.answer))})")
    tables.execute_sql("INSERT INTO answer SELECT * FROM joined").wait()

    # The blackhole sink counts nothing. Counting every column keeps the planner from pruning any.
    counts = (
        "count(*), count(ad_id), count(ts), count(campaign), count(cost), count(click_ts), count(user_id)"
    )
    counting = environment(task, task.inputs).sql_query(f"SELECT {counts} FROM joined")
    if not any(operator in counting.explain() for operator in ("IntervalJoin", "TemporalJoin")):
        sys.exit(f"Flink planned a join that keeps every row:\n{counting.explain()}")
    job = counting.execute()
    start = time.perf_counter()
    with job.collect() as updates:
        rows = max((update[0] for update in updates), default=0)
    reply(rows, time.perf_counter() - start, jvm_pid())


def configure_jvm(memory_mib: int, home: Path) -> None:
    # The local cluster runs in the JVM that PyFlink starts, which reads its options from here.
    os.environ["JVM_ARGS"] = f"-Xmx{memory_mib}m -XX:+UseParallelGC -Djava.io.tmpdir={home}"
    os.environ["FLINK_LOG_DIR"] = str(home)


def jvm_pid() -> int:
    return int(get_gateway().jvm.java.lang.ProcessHandle.current().pid())


def streaming_session(threads: int, settings: dict[str, str]) -> TableEnvironment:
    usual = {
        "parallelism.default": str(threads),
        "state.backend.type": "hashmap",
        "pipeline.object-reuse": "true",
    }
    configuration = Configuration()
    for key, value in (usual | settings).items():
        configuration.set_string(key, value)
    streaming = EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(configuration)
    return TableEnvironment.create(streaming.build())


def environment(task: Task, files: Files) -> TableEnvironment:
    """A session with the files as tables, and their join as the view `joined`."""
    interval_ms = task.contest.interval_ms
    settings = {
        # Fewer timers, for somewhat more state.
        "table.exec.interval-join.min-cleanup-interval": f"{(interval_ms or 0) // 2} ms",
        # The result is then counted where it is made, and no row of it is shuffled.
        "table.exec.mini-batch.enabled": "true",
        "table.exec.mini-batch.allow-latency": "1 s",
        "table.exec.mini-batch.size": "1000000",
        "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    }
    tables = streaming_session(task.threads, settings)

    for table, path in files.items():
        elements = [f"{column.name} {column.type}" for column in table.columns]
        elements.append(f"WATERMARK FOR ts AS ts - INTERVAL '{WATERMARK_DELAY_SECONDS}' SECOND")
        if interval_ms is None and table.name == IMPRESSIONS.name:
            elements.append("PRIMARY KEY (ad_id) NOT ENFORCED")
        # Flink cannot skip a header, and reads several files in any order.
        options = csv_options(str(split_csv(path, task.home, rows=None)))
        tables.execute_sql(f"CREATE TABLE {table.name} ({', '.join(elements)}) WITH ({options})")

    # Only one column of a result may be an event time.
    times = "CAST(ts AS TIMESTAMP(3)) AS ts, campaign, cost, CAST(click_ts AS TIMESTAMP(3)) AS click_ts"
    tables.execute_sql(f"CREATE VIEW joined AS SELECT ad_id, {times}, user_id FROM ({query(task)})")
    return tables


def csv_options(directory: str) -> str:
    escaped = directory.replace("'", "''")
    return f"'connector' = 'filesystem', 'format' = 'csv', 'path' = '{escaped}'"


def query(task: Task) -> str:
    interval_ms = task.contest.interval_ms
    if interval_ms is None:
        return TEMPORAL_JOIN
    interval = f"INTERVAL '{interval_ms / 1000:.3f}' SECOND(3, 3)"
    if not task.bucketed:
        return interval_join(interval)
    bucket = f"(EXTRACT(EPOCH FROM ts) * 1000 + EXTRACT(MILLISECOND FROM ts)) / {interval_ms}"
    # A constant array would be planned as a join, which loses the event time and so the interval join.
    spread = f"SELECT * FROM impressions CROSS JOIN UNNEST(ARRAY[{bucket}, {bucket} + 1]) AS slots(slot)"
    return bucketed_join(interval, bucket, spread)


if __name__ == "__main__":
    main()
