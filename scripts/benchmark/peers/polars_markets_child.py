"""Answer a question of markets.py in Polars.

Usage: python -m benchmark.peers.polars_markets_child TASK_JSON in-memory|streaming|digest
"""

# The lint environment has no Polars.
# mypy: disable-error-code="import-not-found"

import json
import sys
import time

import polars as pl


def latest(points: pl.LazyFrame, history: pl.LazyFrame) -> pl.LazyFrame:
    return points.join_asof(history.drop("id"), on="ts", by="k", check_sortedness=False)


def totals(points: pl.LazyFrame, history: pl.LazyFrame, before: int, after: int) -> pl.LazyFrame:
    """Polars has no call for this. The quick way is to subtract running sums at the interval's ends."""
    sums = {"x": pl.col("x").cum_sum().over("k"), "y": pl.col("x").cum_count().over("k")}
    running = history.select("k", edge="ts", **sums).set_sorted("edge")

    def look_up(frame: pl.LazyFrame, end: str, microseconds: int) -> pl.LazyFrame:
        edges = frame.with_columns(edge=pl.col("ts") + pl.duration(microseconds=microseconds))
        named = running.rename({name: f"{name}_{end}" for name in sums})
        return edges.set_sorted("edge").join_asof(named, on="edge", by="k", check_sortedness=False)

    both = look_up(look_up(points, "start", -before * 10**6 - 1), "end", after * 10**6)
    change = {
        name: pl.col(f"{name}_end").fill_null(0) - pl.col(f"{name}_start").fill_null(0) for name in sums
    }
    return both.select("id", "k", "ts", **change)


def main() -> None:
    task, engine = json.loads(sys.argv[1]), sys.argv[2]
    scans = (pl.scan_parquet(task[name]) for name in ("points", "history"))
    points, history = (scan.set_sorted("ts") if task["is_ordered"] else scan.sort("ts") for scan in scans)
    points = points.select("id", "k", "ts")
    result = totals(points, history, *task["interval"]) if task["interval"] else latest(points, history)

    if engine == "digest":
        weighted = pl.col("y").cast(pl.Int64) * (pl.col("id") % 97)
        json.dump(result.select(pl.len(), weighted.sum(), pl.col("x").sum()).collect().row(0), sys.stdout)
    else:
        start = time.perf_counter()
        rows = result.collect(engine=engine).height
        json.dump({"rows": rows, "seconds": time.perf_counter() - start}, sys.stdout)


if __name__ == "__main__":
    main()
