"""`window`, `join`, `match` and `sql` against nested loops."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tidejoin as tj
from samples import events

CLOSED = {"both": (True, True), "left": (True, False), "right": (False, True), "neither": (False, False)}


def seconds(count):
    return datetime.timedelta(seconds=count)


def precedes(first, second, or_equals):
    return None not in (first, second) and (first < second or (or_equals and first == second))


def is_match(row, other, spans, before, after, closed):
    has_start, has_end = CLOSED[closed]
    end, other_end = (
        own["until" if is_span else "time"] for own, is_span in zip((row, other), spans, strict=True)
    )
    if row["key"] is None or row["key"] != other["key"] or None in (row["time"], end):
        return False
    start, end = row["time"] - seconds(before), end + seconds(after)
    if all(spans):
        return precedes(start, other_end, closed == "both") and precedes(other["time"], end, closed == "both")
    if spans[1]:
        return precedes(other["time"], end, has_start) and precedes(start, other_end, has_end)
    return precedes(start, other["time"], has_start) and precedes(other["time"], end, has_end)


def sample(seed):
    rng = np.random.default_rng(seed)
    return events(rng, 50, "l"), events(rng, 70, "r")


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("where", [None, "v_right <> v"])
def test_window(closed, where):
    left, right = sample(len(closed))
    agg = {"n": "count(*)", "v": "sum(v)", "last": "max(time)"}
    got = tj.window(
        left,
        right,
        on="time",
        by="key",
        before=["2s", seconds(90)],
        after="1s",
        closed=closed,
        agg=agg,
        where=where,
    )
    assert got.select(left.columns).equals(left)
    for label, before in [("2s", 2), ("1m30s", 90)]:
        for row in got.iter_rows(named=True):
            found = [
                own
                for own in right.iter_rows(named=True)
                if is_match(row, own, (False, False), before, 1, closed)
            ]
            found = [
                own
                for own in found
                if not where or (None not in (own["v"], row["v"]) and own["v"] != row["v"])
            ]
            values = [own["v"] for own in found if own["v"] is not None]
            want = (
                len(found),
                sum(values) if values else None,
                max((own["time"] for own in found), default=None),
            )
            assert tuple(row[f"{name}_{label}"] for name in agg) == want


def test_a_window_over_all_earlier_rows():
    left, right = pd.DataFrame({"n": [5, 1, 3]}, index=list("abc")), pd.DataFrame({"n": [4, 1, 2]})
    got = tj.window(left, right, on="n", before=None, closed="left")
    pd.testing.assert_frame_equal(got, left.assign(n_right=[3, 0, 2]))


@pytest.mark.parametrize("spans", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("seed", range(12))
def test_join(seed, spans):
    left, right = sample(seed)
    how, closed = ["inner", "left", "right", "full", "semi", "anti"][seed % 6], list(CLOSED)[seed // 3]
    before, after = seed % 3, seed % 2
    left_on, right_on = (("time", "until") if is_span else "time" for is_span in spans)
    options = {
        "before": seconds(before),
        "after": seconds(after),
        "closed": closed,
        "how": how,
        "workers": seed % 3 + 1,
    }
    got = tj.join(left, right, left_on=left_on, right_on=right_on, by="key", **options)
    want, others = [], right.rows(named=True)
    for row in left.iter_rows(named=True):
        found = [own["r"] for own in others if is_match(row, own, spans, before, after, closed)]
        if how in ("semi", "anti"):
            want += [(row["l"], row["key"])] * (bool(found) == (how == "semi"))
        else:
            want += [(row["l"], row["key"], own) for own in found or [None] * (how in ("left", "full"))]
    if how in ("right", "full"):
        paired = {own for *_, own in want}
        want += [(None, own["key"], own["r"]) for own in others if own["r"] not in paired]
    assert got.select(name for name in ("l", "key", "r") if name in got).rows() == want


def test_a_span_may_end_in_the_year_9999():
    day = datetime.date
    prices = pl.DataFrame(
        {
            "from": [day(2025, 1, 1), day(2026, 1, 1)],
            "to": [day(2026, 1, 1), day(9999, 12, 31)],
            "price": [1, 2],
        }
    )
    sales = pl.DataFrame({"day": [day(2026, 1, 1), day(2025, 6, 1)]})
    prices.write_csv("prices.csv")
    for own in (prices, "prices.csv"):
        assert tj.join(sales, own, left_on="day", right_on=("from", "to"), closed="left")[
            "price"
        ].to_list() == [2, 1]
    assert tj.join(prices, sales, left_on=("from", "to"), right_on="day", after="1d")["price"].to_list() == [
        1,
        1,
        2,
    ]


@pytest.mark.parametrize("seed", range(6))
def test_match(seed):
    left, right = sample(seed)
    got = tj.match(left, right, on="time", by="key", before="1s", after="2s", workers=seed % 3 + 1)
    free, pairs = right.drop_nulls("time").sort("time", maintain_order=True).rows(named=True), {}
    for row in left.drop_nulls("time").sort("time", maintain_order=True).iter_rows(named=True):
        if chosen := next((own for own in free if is_match(row, own, (False, False), 1, 2, "both")), None):
            free.remove(chosen)
            pairs[row["l"]] = chosen["r"]
    assert got.pairs.select("l", "r").rows() == sorted(pairs.items())

    def reason(row, others, before, after):
        if None in (row["time"], row["key"]):
            return "null key"
        is_near = any(
            is_match(row, own, (False, False), before, after, "both") for own in others.iter_rows(named=True)
        )
        return "taken" if is_near else "outside interval"

    assert got.left_only.rows() == [
        (*row.values(), reason(row, right, 1, 2)) for row in left.rows(named=True) if row["l"] not in pairs
    ]
    assert got.right_only.rows() == [
        (*row.values(), reason(row, left, 2, 1))
        for row in right.rows(named=True)
        if row["r"] not in pairs.values()
    ]


@pytest.mark.parametrize("by", ["key", "day"])
@pytest.mark.parametrize("where", [None, "time_right < until"])
def test_with_no_limits_rows_still_go_by_their_time(by, where):
    left, right = (own.with_columns(day=pl.col("v").cast(pl.Date)) for own in sample(7))
    unlimited, wide = (
        {"on": "time", "by": by, "where": where, "before": length, "after": length} for length in (None, "1d")
    )
    agg = {"open": "first(r)", "close": "last(r)", "n": "count(*)"}
    assert tj.window(left, right, agg=agg, **unlimited).equals(tj.window(left, right, agg=agg, **wide))
    got, want = tj.match(left, right, **unlimited), tj.match(left, right, **wide)
    assert len(want.pairs) > 9
    assert got.pairs.equals(want.pairs) and got.left_only.equals(want.left_only)


def test_match_names_conditions_and_similar_keys():
    left = pd.DataFrame({"n": [1, 1, 1], "ref": ["a", "b", "c"], "reason": [1, 2, 3]})
    pd.DataFrame({"n": [1, 1], "ref": ["a", " B"], "due": [9, 2]}).to_csv("right.csv", index=False)
    got = tj.match(left, "right.csv", on="n", by="ref", where="reason = due")
    assert got.left_only["reason_right"].tolist() == ["condition", "similar key", "no such key"]
    assert got.right_only[["due", "reason"]].to_numpy().tolist() == [[9, "condition"], [2, "similar key"]]


def test_sql_takes_frames_and_paths():
    left, right = sample(0)
    right.write_parquet("right.parquet")
    query = (
        "SELECT l, r FROM Trades t JOIN {} q ON t.key = q.key "
        "AND q.time BETWEEN t.time AND t.until ORDER BY l, r"
    )
    want = tj.join(left, right, left_on=("time", "until"), right_on="time", by="key").select("l", "r")
    assert tj.sql(query.format("quotes"), Trades=left, quotes=right.to_pandas()).equals(want)
    assert tj.sql(query.format("quotes"), quotes="right.parquet", trades=left.to_pandas()).equals(
        want.to_pandas()
    )
    assert tj.sql(query.format("'right.parquet'"), trades=left.to_arrow()).equals(want.to_arrow())
    assert tj.sql("SELECT 1 AS one WHERE false").schema == pa.schema([("one", pa.int64())])
    assert tj.sql("CREATE TABLE t WITH ('path' = 't.csv') AS SELECT l FROM x", x=left) is None
    assert sorted(pl.read_csv("t.csv")["l"]) == list(range(50))
