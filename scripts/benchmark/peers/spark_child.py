"""Run a Task in Spark Structured Streaming. The clock starts once the session is up and warm."""

# The lint environment has no Spark.
# mypy: disable-error-code="import-not-found"

import time

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming import DataStreamWriter, StreamingQuery

from benchmark.peers.contests import bucketed_join, interval_join
from benchmark.peers.task import Files, Task, given_task, reply, split_csv
from benchmark.workloads import WATERMARK_DELAY_SECONDS

BATCH_ROWS = 1_000_000
# A row is tested against all the state of its key, and state is only dropped between batches.
FEW_KEYS_BATCH_ROWS = 50_000
# Several batches, so that the sample's answer depends on the state.
SAMPLE_BATCH_ROWS = 25_000

HEAP_STATE = "org.apache.spark.sql.execution.streaming.state.HDFSBackedStateStoreProvider"


def main() -> None:
    task = given_task()
    settings = {
        "spark.master": f"local[{task.threads}]",
        "spark.driver.memory": f"{task.memory_mib}m",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.local.dir": str(task.home),
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(task.threads),
        "spark.sql.streaming.stateStore.providerClass": HEAP_STATE,
        # An inner join has nothing to emit in a last, empty batch.
        "spark.sql.streaming.noDataMicroBatches.enabled": "false",
        # The rows are counted from these.
        "spark.sql.streaming.numRecentProgressUpdates": "1000000",
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()

    sample = join(spark, task, task.sample, SAMPLE_BATCH_ROWS).writeStream.format("csv")
    sample = sample.options(path=str(task.answer), timestampFormat="yyyy-MM-dd HH:mm:ss.SSS")
    finish(sample.option("checkpointLocation", str(task.home / "sample")))

    batch_rows = FEW_KEYS_BATCH_ROWS if task.contest.buckets_help and not task.bucketed else BATCH_ROWS
    whole = join(spark, task, task.inputs, batch_rows).writeStream.format("noop")
    start = time.perf_counter()
    finished = finish(whole.option("checkpointLocation", str(task.home / "whole")))
    seconds = time.perf_counter() - start

    rows = sum(batch.sink.numOutputRows for batch in finished.recentProgress)
    reply(rows, seconds, spark.sparkContext._jvm.java.lang.ProcessHandle.current().pid())
    spark.stop()


def join(spark: SparkSession, task: Task, files: Files, batch_rows: int) -> DataFrame:
    for table, path in files.items():
        schema = ", ".join(f"{column.name} {column.type.removesuffix('(3)')}" for column in table.columns)
        pieces = split_csv(path, task.home, batch_rows)
        stream = spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).csv(str(pieces))
        stream.withWatermark("ts", f"{WATERMARK_DELAY_SECONDS} seconds").createOrReplaceTempView(table.name)

    interval = f"INTERVAL {task.contest.interval_ms} MILLISECONDS"
    if not task.bucketed:
        return spark.sql(interval_join(interval))
    bucket = f"unix_millis(ts) DIV {task.contest.interval_ms}"
    spread = f"SELECT *, explode(array({bucket}, {bucket} + 1)) AS slot FROM impressions"
    return spark.sql(bucketed_join(interval, bucket, spread))


def finish(writer: DataStreamWriter) -> StreamingQuery:
    query = writer.trigger(availableNow=True).start()
    query.awaitTermination()
    return query


if __name__ == "__main__":
    main()
