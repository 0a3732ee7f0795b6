"""`asof` against pandas and Polars, and what it keeps of its inputs."""

import datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
import tidejoin as tj
from samples import KEYS, TIMES, events, length, pandas_frame, polars_values


def merge_asof(left, right, on="time", **options):
    ordered, right = (frame.reset_index(drop=True).sort_values(on, kind="stable") for frame in (left, right))
    merged = pd.merge_asof(ordered, right, on=on, **options)
    return merged.set_axis(ordered.index).sort_index().set_axis(left.index)


@pytest.mark.parametrize("seed", range(42))
def test_it_is_merge_asof_without_the_sorting(seed):
    rng = np.random.default_rng(seed)
    time, key = list(TIMES)[seed % len(TIMES)], list(KEYS)[seed % len(KEYS)]
    left, right = (pandas_frame(rng, rng.choice([1, 30, 200]), time, key, prefix) for prefix in ("l_", "r_"))
    options = {
        "by": rng.choice(["key", "key", None]),
        "direction": ["backward", "forward", "nearest"][seed % 3],
        "tolerance": [None, length(time, 0), length(time, 2)][rng.integers(3)],
        "allow_exact_matches": bool(rng.integers(3)),
    }
    got = tj.asof(left, right, on="time", workers=seed % 4 + 1, **options)
    pd.testing.assert_frame_equal(got, merge_asof(left, right, suffixes=("", "_right"), **options))


@pytest.mark.parametrize("seed", range(12))
def test_it_is_join_asof_without_the_sorting(seed):
    rng = np.random.default_rng(seed)
    time = [pl.Date, pl.Datetime("us", "Asia/Tokyo"), pl.Int32, pl.Time, pl.Duration("ms"), pl.UInt64][
        seed // 2
    ]
    key = [pl.String, pl.Categorical, pl.Enum(["2", "1", "0"])][seed % 3]

    def frame(rows):
        own = {
            "time": pl.Series(rng.integers(0, 50, rows)).cast(time),
            "key": pl.Series(rng.integers(0, 3, rows)).cast(pl.String).cast(key),
        }
        return pl.DataFrame(own | polars_values(rng, rows))

    left, right, direction = frame(100).with_row_index(), frame(150), ["backward", "forward"][seed % 2]
    ordered = [own.sort("time", maintain_order=True) for own in (left, right)]
    want = (
        ordered[0]
        .join_asof(ordered[1], on="time", by="key", strategy=direction, check_sortedness=False)
        .sort("index")
    )
    options = {"on": "time", "by": "key", "direction": direction}
    pl.testing.assert_frame_equal(tj.asof(left, right, **options), want)
    crossed = tj.asof(left.lazy(), pa.table(right.drop("enum")), **options)
    pl.testing.assert_frame_equal(crossed, want.drop("enum_right"))
    assert tj.asof(pa.table(left), right, **options).to_pylist() == pa.table(want).to_pylist()
    streamed = pa.Table.from_batches(tj.asof(left, right, lazy=True, **options).batches())
    assert streamed.to_pylist() == pa.table(want).to_pylist()


@pytest.mark.parametrize("direction", ["backward", "forward", "nearest"])
@pytest.mark.parametrize("seed", range(3))
def test_offsets_and_a_condition_against_a_search(seed, direction):
    rng = np.random.default_rng(seed)
    left, right = events(rng, 60, "l"), events(rng, 90, "r")
    offsets = {"-3s": -3, "0s": 0, "1m": 60}
    got = tj.asof(
        left,
        right,
        on="time",
        by="key",
        direction=direction,
        offset=list(offsets),
        columns=["r"],
        where="v_right > v",
    )

    def nearest(row, offset):
        found = []
        for other in right.drop_nulls(["time", "key", "v"]).iter_rows(named=True):
            if None not in (row["time"], row["v"]) and other["key"] == row["key"] and other["v"] > row["v"]:
                gap = (other["time"] - row["time"]).total_seconds() - offset
                if gap <= 0 and direction != "forward":
                    found.append((-gap, 0, -other["r"], other["r"]))
                if gap >= 0 and direction != "backward":
                    found.append((gap, 1, other["r"], other["r"]))
        return min(found)[-1] if found else None

    for label, offset in offsets.items():
        assert got[f"r_{label}"].to_list() == [nearest(row, offset) for row in left.iter_rows(named=True)]


def test_inputs_that_are_sorted_first_and_spill():
    rng = np.random.default_rng(1)

    def frame(name):
        return pd.DataFrame(
            {
                "time": pd.to_datetime(rng.integers(0, 50_000, 90_000), unit="s"),
                "key": rng.integers(0, 50, 90_000),
                name: range(90_000),
            }
        )

    left, right = frame("l"), frame("r")
    got = tj.asof(left, right, on="time", by="key", direction="nearest", memory="1MB")
    pd.testing.assert_frame_equal(got, merge_asof(left, right, by="key", direction="nearest"))


@pytest.mark.parametrize("rows", [(0, 5), (5, 0), (0, 0)])
def test_empty_inputs(rows):
    rng = np.random.default_rng(0)
    left, right = (
        pandas_frame(rng, count, "zoned", "text", prefix) for count, prefix in zip(rows, "lr", strict=True)
    )
    pd.testing.assert_frame_equal(
        tj.asof(left, right, on="time", by="key"), merge_asof(left, right, by="key")
    )


def test_every_kind_of_input_gives_the_same_rows(tmp_path):
    rng = np.random.default_rng(2)
    left, right = events(rng, 40, "l"), events(rng, 40, "r")
    want = tj.asof(left, right, on="time", by="key")["r"].to_list()

    def kinds(frame, name):
        frame.write_csv(f"{name}.csv")
        frame.write_ndjson(f"{name}.jsonl")
        (tmp_path / name).mkdir()
        for part, rows in enumerate(frame.iter_slices(15)):
            rows.write_parquet(f"{name}/{part}.parquet")
        chunked = pa.concat_tables(rows.to_arrow() for rows in frame.iter_slices(7))
        others = [
            f"{name}.csv",
            f"{name}.jsonl",
            tmp_path / name,
            chunked,
            duckdb.connect().from_arrow(chunked),
        ]
        return [
            (frame.to_pandas(), pd.DataFrame),
            (frame.lazy(), pl.DataFrame),
            *((other, pa.Table) for other in others),
        ]

    rights = kinds(right, "right")
    for own, kind in kinds(left, "left"):
        for other, _ in rights:
            got = tj.asof(own, other, on="time", by="key")
            assert isinstance(got, kind)
            assert pa.table(got)["r"].to_pylist() == want


def test_an_index_can_be_the_time_and_labels_need_not_be_text():
    times = pd.DatetimeIndex(["2026-01-02", "2026-01-01"], name="day")
    left, right = pd.DataFrame({0: [1, 2]}, times), pd.DataFrame({1: [3, 4], 0: [5, 6]}, times)
    want = pd.DataFrame({0: [1, 2], 1: [3, 4], "0_right": [5, 6]}, times)
    pd.testing.assert_frame_equal(tj.asof(left, right, on="day"), want)


def test_large_whole_numbers_stay_exact_beside_missing_ones():
    right = pd.DataFrame({"n": [2], "id": [2**53 + 1]})
    for own in (right, pa.table(right)):
        assert tj.asof(pd.DataFrame({"n": [1, 2]}), own, on="n")["id"].tolist() == [pd.NA, 2**53 + 1]


def test_times_with_no_zone_are_in_tz():
    left = pd.DataFrame({"time": pd.to_datetime(["2026-07-01 12:00"])})
    right = pd.DataFrame({"time": pd.to_datetime(["2026-07-01 10:00Z", "2026-07-01 12:00Z"]), "r": [1, 2]})
    assert tj.asof(left, right, on="time", tz="Europe/Paris").equals(left.assign(r=1))
    assert tj.asof(left, right, on="time", tz=datetime.UTC).equals(left.assign(r=2))


def test_a_period_counts_as_its_start():
    months = pd.DataFrame({"t": pd.PeriodIndex(["2020-03"], freq="M")})
    quarters = pd.DataFrame({"t": pd.PeriodIndex(["2020Q1", "2025Q1"], freq="Q"), "v": [1, 2]})
    pd.testing.assert_frame_equal(tj.asof(months, quarters, on="t"), months.assign(v=[1]))


def test_a_named_index_is_not_lost():
    left = pd.DataFrame({"t": [1, 5]}, index=pd.Index(["x", "y"], name="id"))
    right = pd.DataFrame({"t": [1]}, index=pd.Index([9.5], name="bid"))
    assert tj.match(left, right, on="t").left_only["id"].tolist() == ["y"]
    assert tj.join(left, right, on="t")[["id", "bid"]].to_numpy().tolist() == [["x", 9.5]]
    assert tj.sql("SELECT max(id) AS id FROM l", l=left)["id"].tolist() == ["y"]
    pd.testing.assert_frame_equal(tj.asof(left, right, on="t"), left)
    pd.testing.assert_frame_equal(tj.asof(left, right, on="t", columns="bid"), left.assign(bid=9.5))


@pytest.mark.parametrize("name, spelled", [("a`b", "`a``b`"), ('a"b', '"a""b"'), ("bid", "bid_3")])
def test_a_condition_gets_a_column_however_it_is_spelled(name, spelled):
    left, right = pd.DataFrame({"t": [1], "Bid": [1]}), pd.DataFrame({"t": [1], name: [2]})
    assert len(tj.join(left, right, on="t", where=f"{spelled} = 2")) == 1


def test_an_index_is_not_taken_for_a_part_of_a_name_in_a_condition():
    left = pd.DataFrame({"t": [1, 5]})
    right = pd.DataFrame({"t": [1], "bid": [9.5], "idle": [0]}, index=pd.Index([7], name="id"))
    want = left.assign(bid=9.5, idle=0)
    pd.testing.assert_frame_equal(tj.asof(left, right, on="t", where="bid > idle"), want)
    pd.testing.assert_frame_equal(tj.asof(left, right, on="t", where='"ID"<bid'), want.assign(id=7))


@pytest.mark.parametrize("where", ["t_right < expiry", "t < '2026-03-04 10:01'"])
def test_a_condition_is_in_the_zone_that_is_given(where):
    left = pd.DataFrame({"t": [pd.Timestamp("2026-03-04 15:00:07Z")]})
    right = pd.DataFrame({"t": pd.to_datetime(["2026-03-04 10:00"]), "v": [1]})
    right["expiry"] = right["t"] + pd.Timedelta("1h")
    assert tj.asof(left, right, on="t", tz="America/New_York", where=where)["v"].tolist() == [1]


def test_large_frames_in_no_order():
    rng = np.random.default_rng(1)
    left, right = (
        pd.DataFrame({"time": rng.integers(0, 50_000, rows), "k": rng.integers(0, 900, rows)})
        for rows in (5_000, 150_000)
    )
    right["v"] = np.arange(len(right), dtype=float)
    for direction in ("backward", "forward", "nearest"):
        options = {"by": "k", "direction": direction, "tolerance": 400}
        found = tj.asof(left, right, on="time", **options)
        pd.testing.assert_frame_equal(found, merge_asof(left, right, **options))
