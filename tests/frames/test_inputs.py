"""Inputs whose values or kinds are easy to lose something of."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tidejoin as tj


@pytest.mark.parametrize("rows", [5, 150_000])
@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_times_in_no_order_over_the_whole_range(rows, direction):
    random = np.random.default_rng(rows)
    left, right = (
        pd.DataFrame({"time": random.integers(-(2**63) + 2, 2**63 - 2, rows).astype("M8[ns]")}) for _ in "lr"
    )
    right.loc[rows - 1, "time"] = pd.Timestamp.min
    right["v"] = np.arange(rows, dtype=float)
    ordered = left.sort_values("time")
    expected = pd.merge_asof(ordered, right.sort_values("time"), on="time", direction=direction)
    joined = tj.asof(left, right, on="time", direction=direction, workers=2)
    pd.testing.assert_frame_equal(joined, expected.set_axis(ordered.index).sort_index())


def test_a_null_time_matches_nothing_with_no_limits():
    frame = pl.DataFrame({"time": [1, None]})
    unlimited = {"on": "time", "before": None, "after": None}
    assert tj.join(frame, frame, how="left", **unlimited).rows() == [(1, 1), (None, None)]
    assert tj.window(frame, frame, agg={"n": "count(*)"}, **unlimited)["n"].to_list() == [1, 0]


def test_a_stream_serves_every_use():
    table = pa.table({"time": [1, 2]})
    stream = table.to_reader()
    plan = tj.join(stream, stream, on="time", lazy=True)
    plan.explain()
    assert [plan.collect().num_rows for _ in range(2)] == [2, 2]
    stream = table.to_reader()
    assert tj.sql("FROM a JOIN b USING (time)", a=stream, b=stream).num_rows == 2


def test_objects_keep_their_nanoseconds_and_times_of_day():
    def objects(*values):
        return pd.DataFrame({"time": pd.Series(values, dtype=object)})

    start, nanosecond = pd.Timestamp("2026-03-04"), pd.Timedelta(1)
    right = objects(start, None, start + 4 * nanosecond, start + 6 * nanosecond).assign(v=range(4))
    assert tj.asof(objects(start + 5 * nanosecond), right, on="time")["v"].to_list() == [2]
    later = datetime.datetime(2026, 3, 4, 10)
    mixed = tj.sql("FROM t ORDER BY time", t=objects(start.date(), None, later))
    assert mixed["time"].to_list() == [start, later, pd.NaT]
    with pytest.warns(UserWarning, match="have no zone"):
        tj.sql("FROM t", t=objects(start, start.tz_localize("Europe/Paris")))


def test_categories_in_an_order_of_their_own_get_a_warning():
    levels = ["low", "mid", "high"]
    for frame in (
        pd.DataFrame({"time": [1, 2, 3], "level": pd.Categorical(levels, levels, ordered=True)}),
        pl.DataFrame({"time": [1, 2, 3], "level": pl.Series(levels, dtype=pl.Enum(levels))}),
    ):
        with pytest.warns(UserWarning, match="order of its categories"):
            tj.sql("FROM t ORDER BY level", t=frame)
        with pytest.warns(UserWarning, match="order of its categories"):
            tj.window(frame[["time"]], frame, on="time", agg={"top": "max(level)"})
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert len(tj.asof(frame, frame, on="time", by="level")) == 3
            assert len(tj.sql("FROM t WHERE level <> 'low'", t=frame)) == 2


def test_the_chunks_of_a_categorical_share_their_categories():
    def chunk(names):
        return pa.DictionaryArray.from_arrays(pa.array([0, None, 1] * 99, pa.int8()), names, ordered=True)

    many = [str(own) for own in range(200)]
    for lists in [(["z", "y", "unused"], ["y", "z"]), (many[:100], many[100:])]:
        values = pa.chunked_array(part for own in map(chunk, lists) for part in (own[:50], own[50:]))
        right = pa.table({"time": range(len(values)), "v": values})
        left = pd.DataFrame({"time": range(-1, len(values))})
        got = tj.asof(pa.table(left), right, on="time")["v"]
        assert got.to_pylist() == [None, *values.to_pylist()] and got.type.ordered
        categories = tj.asof(left, right, on="time")["v"].cat.categories
        assert list(categories) == list(dict.fromkeys(lists[0] + lists[1]))


def test_times_of_day_in_two_units_meet():
    frame = pa.table({"time": [1, 2, 3], "ends": [datetime.time(17), datetime.time(19), None]})
    got = tj.join(frame, frame, on="time", where="ends_right < TIME '18:00:00'")
    assert got["time"].to_pylist() == [1]
    got = tj.sql("SELECT coalesce(ends, TIME '09:00:00') AS ends FROM t ORDER BY time", t=frame)
    assert [own.hour for own in got["ends"].cast(pa.time64("us")).to_pylist()] == [17, 19, 9]


def test_keys_that_are_times_or_lengths():
    def frame(key):
        return pa.table({"time": [1], "key": key, "v": [7]})

    seconds, millis = pa.array([2], pa.duration("s")), pa.array([2_000], pa.duration("ms"))
    assert tj.asof(frame(seconds), frame(millis), on="time", by="key")["v_right"].to_pylist() == [7]
    plain, zoned = (pa.array([0], pa.timestamp("s", zone)) for zone in (None, "Asia/Tokyo"))
    with pytest.warns(UserWarning, match="the zone that tz gives, or else in UTC"):
        tj.asof(frame(plain), frame(zoned), on="time", by="key")


def test_whole_numbers_within_lists_and_structs_stay_exact_beside_nulls():
    wide = 2**60 + 1
    right = pl.DataFrame({"t": [4], "s": [{"id": wide}], "all": [[wide, None]]})
    joined = tj.asof(pd.DataFrame({"t": [1, 5]}), right, on="t")
    assert joined["s"].tolist() == [None, {"id": wide}]
    assert joined["all"][1].tolist() == [wide, None]


def test_dates_in_a_condition_follow_the_zone_that_is_given():
    zone = "America/New_York"
    left = pd.DataFrame({"t": pd.to_datetime(["2024-06-03 23:30"]).tz_localize(zone)})
    right = pd.DataFrame({"t": pd.to_datetime(["2024-06-04 02:00"], utc=True), "v": [1]})
    same_day = "cast(t as date) = cast(t_right as date)"
    assert tj.asof(left, right, on="t", where=same_day, tz=zone)["v"].tolist() == [1]
