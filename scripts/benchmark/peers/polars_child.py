"""Run a Task in Polars' streaming engine."""

# The lint environment has no Polars.
# mypy: disable-error-code="import-not-found"

import os
import resource
import time

import polars as pl

from benchmark.peers.task import Files, Task, given_task, reply

TYPES = {"BIGINT": pl.Int64, "TIMESTAMP(3)": pl.Datetime("ms"), "STRING": pl.String, "DOUBLE": pl.Float64}
RESULT = ("ad_id", "ts", "campaign", "cost", "click_ts", "user_id")


def main() -> None:
    task = given_task()
    # Polars has no setting that bounds its memory.
    resource.setrlimit(resource.RLIMIT_DATA, (task.memory_mib * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    task.answer.mkdir()
    join(task, task.sample).sink_csv(task.answer / "part-0.csv", include_header=False, engine="streaming")

    start = time.perf_counter()
    batches = join(task, task.inputs).collect_batches(maintain_order=False, engine="streaming")
    rows = sum(batch.height for batch in batches)
    reply(rows, time.perf_counter() - start, os.getpid())


def join(task: Task, files: Files) -> pl.LazyFrame:
    impressions, clicks = (
        pl.scan_csv(path, schema={column.name: TYPES[column.type] for column in table.columns})
        for table, path in files.items()
    )
    clicks = clicks.rename({"ts": "click_ts"})
    ts, click_ts, interval_ms = pl.col("ts"), pl.col("click_ts"), task.contest.interval_ms

    if interval_ms is None:
        latest = clicks.sort(click_ts).join_asof(
            impressions.sort(ts), left_on="click_ts", right_on="ts", by="ad_id", check_sortedness=False
        )
        return latest.select(RESULT)

    keys = ["ad_id"]
    if task.bucketed:
        keys.append("slot")
        slot = ts.dt.epoch("ms") // interval_ms
        impressions = impressions.with_columns(slot=pl.concat_list(slot, slot + 1)).explode("slot")
        clicks = clicks.with_columns(slot=click_ts.dt.epoch("ms") // interval_ms)
    within = click_ts.is_between(ts, ts + pl.duration(milliseconds=interval_ms, time_unit="ms"))
    return impressions.join(clicks, on=keys).filter(within).select(RESULT)


if __name__ == "__main__":
    main()
