"""Time one ASOF join of frames that are in memory.

Usage: python -m benchmark.frames_child POINTS HISTORY sorted|unsorted pandas|Polars tidejoin|own
"""

# The lint environment has neither library.
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import sys
import time
from typing import Any, TypeAlias

import pandas as pd
import polars as pl
import tidejoin as tj

Frame: TypeAlias = Any


def with_pandas(points: Frame, history: Frame, is_sorted: bool) -> Frame:
    if not is_sorted:
        points, history = points.sort_values("ts"), history.sort_values("ts")
    return pd.merge_asof(points, history, on="ts", by="k", suffixes=("", "_right"))


def with_polars(points: Frame, history: Frame, is_sorted: bool) -> Frame:
    points, history = (
        frame.set_sorted("ts") if is_sorted else frame.sort("ts") for frame in (points, history)
    )
    return points.join_asof(history, on="ts", by="k", check_sortedness=False)


def main() -> None:
    *paths, order, library, engine = sys.argv[1:]
    read, own = (pd.read_parquet, with_pandas) if library == "pandas" else (pl.read_parquet, with_polars)
    points, history = map(read, paths)

    def join(points: Frame, history: Frame) -> Frame:
        if engine == "own":
            return own(points, history, order == "sorted")
        return tj.asof(points, history, on="ts", by="k", workers=2)

    join(points.head(100), history.head(100))
    start = time.perf_counter()
    result = join(points, history)
    seconds = time.perf_counter() - start
    # In place of a number of rows, a sum that depends on every match.
    json.dump({"rows": int(result["y_right"].sum()), "seconds": seconds}, sys.stdout)


if __name__ == "__main__":
    main()
