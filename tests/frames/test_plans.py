"""A plan's file, its batches and its job all have the rows that it collects."""

import os
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import polars.testing
import pytest
import tidejoin as tj
from samples import events

CALLS = [
    (tj.asof, {}),
    (tj.asof, {"direction": "forward", "allow_exact_matches": False, "columns": ["time", "r"]}),
    (tj.asof, {"direction": "nearest", "tolerance": 3, "offset": [-2, 5], "where": "v_right > v -- larger"}),
    (
        tj.window,
        {"before": [1, 9], "after": 2, "closed": "right", "agg": {"N": "count(*)", "v": "max(v) - min(V)"}},
    ),
    (tj.window, {"before": None, "where": "time_right < time OR v = 1", "agg": {"r": "max(r)"}}),
    *((tj.join, {"how": how, "before": 2}) for how in ("inner", "left", "right", "full", "semi", "anti")),
    (
        tj.join,
        {
            "left_on": ("time", "until"),
            "right_on": ("time", "until"),
            "on": None,
            "after": 1,
            "closed": "left",
        },
    ),
    (tj.match, {"before": 1, "after": 1, "where": "v <= v_right"}),
    (tj.match, {"before": None, "after": None, "where": "time_right < until"}),
    (tj.window, {"before": None, "after": None, "agg": {"open": "first(r)", "close": "last(r)"}}),
]
TIMES = {
    "naive": lambda time: time,
    "zoned": lambda time: time.dt.replace_time_zone("Asia/Kathmandu"),
    "counts": lambda time: time.dt.epoch("s"),
}


def rows_of(frame):
    return sorted(frame.rows(), key=str)


def printed(text, schema):
    with Path("job.sql").open("w") as job:
        job.write(text)
    done = subprocess.run([os.environ["TIDEJOIN"], "run", "job.sql", "--format", "csv"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode() + text
    return pl.read_csv(done.stdout, schema_overrides=list(schema.values()))


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize(("function", "options"), CALLS)
def test_every_way_gives_the_same_rows(function, options, times):
    rng = np.random.default_rng(4)
    left, right = (
        events(rng, 60, name).drop_nulls("time").with_columns(TIMES[times](pl.col("time", "until")))
        for name in "lr"
    )
    left.write_parquet("left.parquet")
    right.write_parquet("right.parquet")

    def spelled(own):
        return [*map(spelled, own)] if isinstance(own, list) else f"{own}s" if type(own) is int else own

    options = options if times == "counts" else {name: spelled(value) for name, value in options.items()}
    plan = function(left, right, **{"on": "time", "by": "key", "lazy": True} | options)
    want = plan.collect().pairs if function is tj.match else plan.collect()
    assert len(want)
    plan.write("out.parquet")
    written = pl.read_parquet("out.parquet")
    pl.testing.assert_frame_equal(written, want, check_row_order=function in (tj.asof, tj.window))
    assert rows_of(pl.concat(map(pl.DataFrame, plan.batches()))) == rows_of(want)
    got = printed(plan.to_job(), want.schema)
    assert (got.columns, rows_of(got)) == (want.columns, rows_of(want))


def test_names_stay_names():
    time, key = 'the "time"; DROP', "o'clock -- key"
    left = pl.DataFrame({time: [1, 2], key: ["a", "a"], "Price": [1, 5], "price": [5, 1], "^.*$": [0, 0]})
    right = pl.DataFrame({time: [1], key: ["a"], "PRICE": [3], "select": [True]})
    left.write_parquet("it's.parquet")
    right.write_parquet("right.parquet")
    for own in (left, "it's.parquet"):
        plan = tj.asof(own, right, on=time, by=key, where='price < PRICE AND "Price" > PRICE', lazy=True)
        got = pl.DataFrame(plan.collect())
        assert got.columns == [*left.columns, "PRICE", "select"]
        assert got["PRICE"].to_list() == [None, 3]
    assert rows_of(printed(plan.to_job(), got.schema)) == rows_of(got)
    with pytest.raises(tj.Error, match="variable"):
        tj.asof(left.rename({"price": "${HOME}"}), right, on=time, lazy=True).to_job()


def test_the_job_of_spans_keeps_bounded_state():
    spans = events(np.random.default_rng(0), 5, "n")
    plan = tj.join(spans, spans, on=("time", "until"), lazy=True)
    assert "state.unbounded" not in plan.to_job()
    assert "state.unbounded" in tj.join(spans, spans, on="time", after=None, lazy=True).to_job()
