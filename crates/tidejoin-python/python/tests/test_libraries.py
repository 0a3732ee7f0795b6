"""Values, rows and frames of NumPy, pandas, Polars and pyarrow."""

from collections import namedtuple
from datetime import date, datetime, time, timezone
from decimal import Decimal
from types import MappingProxyType
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from child import Spawn, ids, ipc
from test_values import MONEY, NANOS, PLACE, POINT, received, submitted
from tidejoin import Error, streams
from tidejoin.testing import Harness

NEW_YORK = ZoneInfo("America/New_York")
INTEGERS = pa.list_(pa.int64())
DAY = datetime(2026, 1, 2)
Pair = namedtuple("Pair", "k v")
PAIR = [("k", pa.string()), ("v", pa.int64())]


def stored(value: object, to: pa.DataType) -> object:
    return submitted(lambda operator: operator.submitTuple({"c": value}), ("c", to))[0]["c"]


def stored_column(frame: object, to: pa.DataType) -> list[Any]:
    return [row["c"] for row in submitted(lambda operator: operator.submitBatch(frame), ("c", to))]


@pytest.mark.parametrize(
    ("to", "value", "expected"),
    [
        (pa.bool_(), np.True_, True),
        (pa.int8(), np.int64(-3), -3),
        (pa.int64(), np.uint64(2**63 - 1), 2**63 - 1),
        (pa.int64(), np.float64(3), 3),
        (pa.int64(), 3.0, 3),
        (pa.float64(), np.float32(1.5), 1.5),
        (pa.float64(), np.int16(2), 2.0),
        (pa.float64(), np.float32("nan"), float("nan")),
        (MONEY, np.int32(3), Decimal("3.00")),
        (pa.string(), np.str_("a"), "a"),
        (pa.binary(), np.bytes_(b"a"), b"a"),
        (pa.date32(), np.datetime64("2026-01-02"), DAY.date()),
        (pa.date32(), np.datetime64("1969-02"), date(1969, 2, 1)),
        (pa.date32(), pd.Timestamp(DAY), DAY.date()),
        (NANOS, np.datetime64("2026-01-02T00", "h"), DAY),
        (pa.timestamp("s"), np.datetime64(-1, "ns"), datetime(1969, 12, 31, 23, 59, 59)),
        (pa.timestamp("ms"), pd.Timestamp("9999-12-31"), datetime(9999, 12, 31)),
        (NANOS, pd.Timestamp("2026-01-01 19:00", tz=NEW_YORK), DAY),
        (pa.int64(), pa.scalar(3), 3),
        (pa.string(), pa.array(["a"]).dictionary_encode()[0], "a"),
        (pa.time64("ns"), pa.scalar(time(1, 2)), time(1, 2)),
        (NANOS, pa.scalar(DAY, pa.timestamp("s")), DAY),
        (INTEGERS, np.array([1, 2]), [1, 2]),
        (INTEGERS, np.ma.array([1, 2], mask=[False, True]), [1, None]),
        (INTEGERS, [np.int8(1), pd.NA], [1, None]),
        (INTEGERS, pd.Series([1, None]), [1, None]),
        (INTEGERS, pd.array([1, None]), [1, None]),
        (INTEGERS, pl.Series([1, None]), [1, None]),
        (INTEGERS, pa.array([1, None]), [1, None]),
        (INTEGERS, pa.scalar([1, None]), [1, None]),
        (pa.list_(INTEGERS), np.eye(2, dtype=int), [[1, 0], [0, 1]]),
        (pa.list_(NANOS), np.array([DAY, None], "datetime64[ns]"), [DAY, None]),
        (POINT, {"x": np.int8(1), "y": np.arange(2)}, {"x": 1, "y": [0, 1]}),
        (POINT, pa.scalar({"x": 1, "y": [2]}), {"x": 1, "y": [2]}),
        (pa.list_(POINT), [pd.Series({"x": 1}), pd.NA], [{"x": 1, "y": None}, None]),
    ],
)
def test_a_value(to: pa.DataType, value: object, expected: object) -> None:
    assert repr(stored(value, to)) == repr(expected)


@pytest.mark.parametrize(
    "to", [pa.bool_(), pa.int8(), pa.float64(), MONEY, pa.string(), pa.date32(), NANOS, INTEGERS, POINT]
)
def test_every_null_fits_every_column(to: pa.DataType) -> None:
    nulls = [pd.NA, pd.NaT, np.datetime64("NaT", "ns"), np.ma.masked, pa.scalar(None, to)]
    for null in nulls if to == pa.float64() else [*nulls, np.nan]:
        assert stored(null, to) is None
    assert stored_column(pd.DataFrame({"c": [*nulls, np.nan]}), to) == [None] * 6
    assert stored_column(pd.DataFrame({"c": [np.nan]}), to) == [None]


@pytest.mark.parametrize(
    ("to", "value", "message"),
    [
        (pa.int64(), np.True_, "expected int"),
        (pa.int64(), np.float32(1.5), "expected int"),
        (pa.int64(), np.timedelta64(1, "ns"), "expected int"),
        (pa.int64(), np.datetime64(1, "ns"), "expected int"),
        (pa.int64(), np.uint64(2**63), "does not fit"),
        (pa.int64(), np.array(1), r"with \.item\(\)"),
        (pa.bool_(), np.int8(1), "expected bool"),
        (pa.date32(), pd.Timestamp("2026-01-02 03:00"), "expected date"),
        (pa.date32(), pd.Timestamp(DAY, tz="UTC"), "expected date"),
        (NANOS, np.int64(1), "expected datetime"),
        (NANOS, np.datetime64("9999-12-31"), "9999-12-31 does not fit"),
        (INTEGERS, np.array([1.5]), "expected int"),
    ],
)
def test_a_value_that_does_not_fit(to: pa.DataType, value: object, message: str) -> None:
    with pytest.raises(Error, match=f"{PLACE}'c.*{message}"):
        stored(value, to)


def test_an_array_is_copied_when_it_is_submitted() -> None:
    def submit(operator: streams.Operator) -> None:
        array = np.arange(2)
        operator.submitTuple({"c": array})
        array += 1

    assert submitted(submit, ("c", INTEGERS)) == [{"c": [0, 1]}]


def test_nanoseconds_are_kept(spawn: Spawn) -> None:
    source = """
import numpy, pandas
class Op(streams.Operator):
    def processTuple(self, row, port):
        yield {"c": numpy.datetime64(1, "ns")}
        yield {"c": pandas.Timestamp(2)}
        yield pandas.DataFrame({"c": pandas.to_datetime([3])})
"""
    output = spawn().run(source, pa.schema({"c": NANOS})).ask("rows", ids(1), port=0).output
    assert [cell.value for _, batch in output for cell in batch["c"]] == [1, 2, 3]


@pytest.mark.parametrize(
    "row",
    [
        Pair("a", 1),
        MappingProxyType({"k": "a", "v": 1}),
        pd.Series({"k": "a", "v": 1}),
        np.array([("a", 1)], [("k", "U1"), ("v", "i4")])[0],
    ],
)
def test_a_row(row: object) -> None:
    assert submitted(lambda operator: operator.submitTuple(row), *PAIR) == [{"k": "a", "v": 1}]


ROWS = [{"k": "a", "v": 1}, {"k": "b", "v": None}]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS, index=[7, 3]),
        pd.DataFrame(ROWS).astype(object),
        pd.DataFrame(ROWS).astype({"k": "category", "v": "Int8"}),
        pd.DataFrame(ROWS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(ROWS).groupby("k").max(),
        pd.DataFrame(ROWS).set_index("k", drop=False),
        pl.DataFrame(ROWS),
        pl.DataFrame(ROWS).cast({"k": pl.Categorical}),
        pl.LazyFrame(ROWS),
        pa.Table.from_pylist(ROWS),
    ],
)
def test_a_frame_can_be_submitted_returned_and_sent(frame: object) -> None:
    class Returns(streams.Operator):
        def allPortsReady(self) -> object:
            return frame

        def processBatch(self, batch: pa.RecordBatch, port: int) -> object:
            return batch

    assert submitted(lambda operator: operator.submitBatch(frame), *PAIR) == ROWS
    harness = Harness(Returns, inputs={"in": pa.schema(PAIR)}, outputs={"out": pa.schema(PAIR)})
    harness.send(frame)
    assert harness.output() == ROWS * 2


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("to", "values"),
    [
        (pa.bool_(), [True, None]),
        (MONEY, [Decimal("1.50"), None]),
        (pa.binary(), [b"a", None]),
        (pa.date32(), [DAY.date(), None]),
        (pa.time64("ns"), [time(1, 2), None]),
        (pa.timestamp("ms"), [DAY, None]),
        (pa.list_(pa.string()), [["a", None], [], None]),
        (pa.list_(POINT), [[{"x": 1, "y": [2]}, None], None]),
        (pa.string(), []),
    ],
)
def test_a_column_of_a_frame(library: Any, to: pa.DataType, values: list[Any]) -> None:  # noqa: ANN401
    assert stored_column(library.DataFrame({"c": values}), to) == values


def test_midnights_in_a_frame_are_dates() -> None:
    assert stored_column(pd.DataFrame({"c": [DAY, None]}), pa.date32()) == [DAY.date(), None]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"c": [1.5]}), "column 'c'"),
        (pd.DataFrame({"c": [1, "a"]}), "column 'c': expected int, got str 'a'"),
        (pd.DataFrame({"d": [1]}), "column 'd': not declared"),
        (pd.DataFrame({"c": [1]}).rename_axis("d"), "column 'd': not declared"),
        (pd.DataFrame([[1, 2]], columns=["c", "c"]), "given twice"),
        (pl.DataFrame({"d": [1]}), "column 'd': not declared"),
        (pl.Series("c", [1]), "as a table with columns"),
        ([{"c": 1}], "a batch is an Arrow table or a data frame, not list"),
    ],
)
def test_a_frame_that_does_not_fit(frame: object, message: str) -> None:
    with pytest.raises(Error, match=message):
        stored_column(frame, pa.int64())


def test_a_frame_is_not_a_row() -> None:
    with pytest.raises(Error, match="send a table with submitBatch"):
        submitted(lambda operator: operator.submitTuple(pd.DataFrame(ROWS)), *PAIR)


ZONES = pytest.mark.parametrize("zone", ["America/New_York", "+01:00", "Etc/UTC"])
# New York's clocks show 01:30 at both.
INSTANTS = [datetime(2026, 11, 1, hour, 30, tzinfo=timezone.utc) for hour in (5, 6)]


@ZONES
@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_instants_in_any_zone_go_in_and_out(zone: str, unit: str, capsys: pytest.CaptureFixture[str]) -> None:
    to = pa.timestamp(unit, zone)
    assert repr(received(pa.array(INSTANTS, to))) == repr(INSTANTS)
    local = [instant.astimezone(NEW_YORK) for instant in INSTANTS]
    stamps = pd.Series(INSTANTS).dt.tz_convert("Asia/Tokyo")
    for values in (INSTANTS, local, stamps, pa.array(stamps)):
        assert [stored(value, to) for value in values] == INSTANTS
        assert stored({"t": list(values)}, pa.struct({"t": pa.list_(to)})) == {"t": INSTANTS}
        assert stored_column(pd.DataFrame({"c": list(values)}), to) == INSTANTS
    frame = pl.DataFrame({"c": INSTANTS}).with_columns(pl.col("c").dt.convert_time_zone("Asia/Tokyo"))
    assert stored_column(frame, to) == INSTANTS
    assert capsys.readouterr().err == ""


@ZONES
@pytest.mark.parametrize(
    "hook", ["Tuple(self, x, port): return x", "Batch(self, x, port): return x.to_pandas()"]
)
def test_the_engine_gets_back_the_zone_that_it_declared(spawn: Spawn, zone: str, hook: str) -> None:
    batch = pa.record_batch({"c": pa.array([*INSTANTS, None], pa.timestamp("us", zone))})
    child = spawn().run(f"class Op(streams.Operator):\n def process{hook}", batch.schema)
    assert child.ask("rows", ipc(batch), port=0).output == [(0, batch)]


@ZONES
@pytest.mark.parametrize("value", [DAY, pd.Timestamp(DAY), np.datetime64(DAY), pd.DataFrame({"c": [DAY]})])
def test_a_naive_time_is_in_utc(zone: str, value: object, capsys: pytest.CaptureFixture[str]) -> None:
    to = pa.timestamp("us", zone)
    [found] = stored_column(value, to) if isinstance(value, pd.DataFrame) else [stored(value, to)]
    assert found == DAY.replace(tzinfo=timezone.utc)
    assert ("is taken as UTC" in capsys.readouterr().err) == (zone != "Etc/UTC")


@pytest.mark.parametrize(
    ("frame", "to", "words"),
    [
        (pa.table({"c": [2**53 + 1, None]}).to_pandas(), pa.int64(), "may have been rounded"),
        (pl.DataFrame({"c": pl.Series([b"a"], dtype=pl.Object)}), pa.binary(), "Object"),
    ],
)
def test_a_column_that_has_lost_its_values_is_refused(frame: object, to: pa.DataType, words: str) -> None:
    with pytest.raises(Error, match=words):
        stored_column(frame, to)
