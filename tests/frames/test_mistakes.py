"""A wrong argument is a `tidejoin.Error` that names the remedy."""

import pandas as pd
import pyarrow as pa
import pytest
import tidejoin as tj

FRAME = pd.DataFrame({"time": pd.to_datetime(["2026-10-25 02:30"]), "sym": ["a"], "n": [1], "x": [0.5]})


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (tj.asof, {"by": "symm"}, "left: there is no column 'symm'. Did you mean 'sym'"),
        (tj.asof, {"on": None}, "name the time column"),
        (tj.asof, {"on": ["time", "sym"]}, "Keys go in by"),
        (tj.asof, {"on": "x"}, "Multiply it"),
        (tj.asof, {"on": "sym"}, "'a' is not a time. Convert the column"),
        (tj.asof, {"right_on": "n"}, "no zone, and the right has whole numbers"),
        (tj.asof, {"left_by": "sym"}, "as many"),
        (tj.asof, {"left_by": "time", "right_by": "sym"}, "the keys of by differ in type"),
        (tj.asof, {"left_by": "time", "right_by": "sym"}, "Name columns of one kind in by,"),
        (tj.asof, {"direction": "up"}, "'backward', 'forward', 'nearest'"),
        (tj.asof, {"tolerance": 5}, "needs its unit"),
        (tj.asof, {"tolerance": 0.5}, "such as '5s'"),
        (tj.asof, {"tolerance": "-1s"}, "negative"),
        (tj.asof, {"tolerance": "1mo"}, "tolerance: '1mo' is not a duration"),
        (tj.asof, {"tolerance": 10**30}, "limit"),
        (tj.asof, {"on": "n", "tolerance": "5s"}, "whole number too"),
        (tj.asof, {"offset": []}, "empty list"),
        (tj.asof, {"columns": ["bid"]}, "no column 'bid'"),
        (tj.asof, {"where": "n +"}, "^where"),
        (tj.asof, {"where": "nn > 0"}, "nn"),
        (tj.asof, {"where": "n"}, "one condition"),
        (tj.asof, {"where": lambda row: True}, "where='bid > 0'"),
        (tj.asof, {"suffix": ""}, "suffix cannot be empty"),
        (tj.asof, {"tz": "Paris"}, "^tz"),
        (tj.asof, {"tz": "Europe/Paris"}, "came twice.*tz_localize"),
        (tj.asof, {"workers": 0}, "from 1 to 256"),
        (tj.asof, {"memory": "lots"}, "^memory"),
        (tj.asof, {"memory": 100}, "at least 1MB"),
        (tj.window, {"agg": ["count(*)"]}, "name and its SQL"),
        (tj.window, {"agg": {"a": "x"}}, "agg takes aggregates"),
        (tj.window, {"agg": {"a": "min(x), max(x)"}}, "agg takes aggregates"),
        (tj.window, {"closed": "open"}, "'both', 'left'"),
        (tj.window, {"before": "1s", "after": 1}, "Give each its unit"),
        (tj.join, {"how": "cross"}, "'inner', 'left'"),
        (tj.join, {"on": ("time", "n")}, "whole numbers"),
    ],
)
def test_arguments(function, options, message):
    with pytest.raises(tj.Error, match=message):
        function(FRAME, FRAME, **{"on": "time"} | options)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ([1], "right is a list"),
        (pa.chunked_array([[1]]), "named columns"),
        ("absent.csv", "absent.csv"),
        ("-", "pipe"),
        (pd.concat([FRAME, FRAME.n], axis=1), "two columns named 'n'"),
        (FRAME.assign(time=FRAME.time.dt.tz_localize("UTC")), "tz='UTC'"),
        (FRAME.assign(time=[object()]), "'time' has no Arrow type"),
        (FRAME.assign(time=pd.to_datetime(["3000-01-01"])), "1677 to 2262"),
    ],
)
def test_inputs(right, message):
    with pytest.raises(tj.Error, match=message):
        tj.asof(FRAME, right, on="time")


def test_queries_and_files():
    with pytest.raises(tj.Error, match="Did you mean 'trades'"):
        tj.sql("FROM trade", trades=FRAME)
    with pytest.raises(tj.Error, match="division by zero"):
        tj.sql("SELECT n / (n - 1) FROM t", t=FRAME)
    FRAME.to_parquet("own.parquet")
    plan = tj.asof("own.parquet", FRAME, on="time", lazy=True)
    for path, message in [
        ("own.parquet", "also an input"),
        ("out.xlsx", r"\.parquet"),
        ("out", r"result\.parquet"),
    ]:
        with pytest.raises(tj.Error, match=message):
            plan.write(path)


def test_a_warning_points_at_the_call():
    with pytest.warns(UserWarning, match="compared as text") as caught:
        tj.asof(FRAME, FRAME, on="time", left_by="sym", right_by="n")
    assert caught[0].filename == __file__
