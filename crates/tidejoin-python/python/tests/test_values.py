"""Conversions between Arrow and native values, as tables of cases."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pytest
from tidejoin import Error, streams
from tidejoin.testing import Harness

UTC = timezone(timedelta(0))
NANOS = pa.timestamp("ns")
MONEY = pa.decimal128(5, 2)
POINT = pa.struct([("x", pa.int64()), ("y", pa.list_(pa.int64()))])
BEFORE_1970 = datetime(1969, 12, 31, 23, 59, 59, 999_999)


def submitted(submit: Callable[[streams.Operator], object], *columns: object) -> list[Any]:
    harness = Harness(streams.Operator, inputs={"in": pa.schema([])}, outputs={"out": pa.schema(columns)})
    submit(harness.operator)
    harness.finish()
    return harness.output()


def received(array: pa.Array) -> list[Any]:
    values = []

    class Keep(streams.Operator):
        def processTuple(self, stream_tuple: dict[str, Any], port: int) -> None:
            values.append(stream_tuple["c"])

    batch = pa.record_batch({"c": array})
    Harness(Keep, inputs={"in": batch.schema}, outputs={}).send(batch)
    return values


@pytest.mark.parametrize(
    ("of", "stored", "value"),
    [
        (NANOS, -1, BEFORE_1970),
        (pa.timestamp("s"), 1, datetime(1970, 1, 1, 0, 0, 1)),
        (pa.timestamp("ms", "+02:00"), 1, datetime(1970, 1, 1, 0, 0, 0, 1000, UTC)),
        (pa.time64("ns"), 1999, time(0, 0, 0, 1)),
        (pa.duration("ns"), 1999, timedelta(microseconds=1)),
        (pa.list_(NANOS), [-1, None], [BEFORE_1970, None]),
        (pa.list_(NANOS, 1), [-1], [BEFORE_1970]),
        (pa.struct([("t", pa.large_list(NANOS))]), {"t": [-1]}, {"t": [BEFORE_1970]}),
        (pa.map_(pa.string(), NANOS), [("k", -1)], {"k": BEFORE_1970}),
        (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
        (pa.string_view(), "a", "a"),
    ],
)
def test_input(of: pa.DataType, stored: object, value: object) -> None:
    assert repr(received(pa.array([stored, None, stored], of)[1:])) == repr([None, value])


def test_an_input_time_beyond_python_names_its_column() -> None:
    with pytest.raises(Error, match="input column 'c'"):
        received(pa.array([2**40], pa.timestamp("s")))


@pytest.mark.parametrize(
    ("to", "value", "stored"),
    [
        (pa.bool_(), False, False),
        (pa.float64(), 2**53 + 1, 2.0**53),
        (pa.float32(), float("inf"), float("inf")),
        (MONEY, 3, Decimal("3.00")),
        (MONEY, Decimal("1.500"), Decimal("1.50")),
        (pa.binary(), b"", b""),
        (pa.date32(), date(2026, 1, 2), date(2026, 1, 2)),
        (pa.time64("ns"), time(1, 2), time(1, 2)),
        (pa.timestamp("ms"), BEFORE_1970, BEFORE_1970.replace(microsecond=999_000)),
        (pa.timestamp("s"), BEFORE_1970, BEFORE_1970.replace(microsecond=0)),
        (NANOS, datetime(2026, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), datetime(2026, 1, 1)),
        (pa.timestamp("us", "UTC"), datetime(2026, 1, 1), datetime(2026, 1, 1, tzinfo=UTC)),
        (pa.list_(pa.int8()), (1, None), [1, None]),
        (pa.list_(pa.int8()), [], []),
        (pa.list_(POINT), [{"X": 1}, None], [{"x": 1, "y": None}, None]),
    ],
)
@pytest.mark.parametrize("as_batch", [False, True])
def test_output_that_fits(to: pa.DataType, value: object, stored: object, as_batch: bool) -> None:
    def submit(operator: streams.Operator) -> None:
        if as_batch:
            operator.submitBatch(pa.table({"C": [value, None, value]}).slice(1))
        else:
            operator.submitTuple({})
            operator.submitTuple({"C": value})

    assert repr(submitted(submit, ("c", to))) == repr([{"c": None}, {"c": stored}])


MISFITS = [
    (pa.int64(), 1.5, "c"),
    (pa.int64(), True, "c"),
    (pa.int64(), "1", "c"),
    (pa.int8(), 128, "c"),
    (pa.bool_(), 1, "c"),
    (pa.float64(), True, "c"),
    (pa.float32(), 1e300, "c"),
    (MONEY, 1.5, "c"),
    (MONEY, 1000, "c"),
    (MONEY, Decimal("1.234"), "c"),
    (MONEY, Decimal("1E+50"), "c"),
    (MONEY, Decimal("5E-41"), "c"),
    (pa.decimal128(38, 18), Decimal(4 * 10**20), "c"),
    (pa.decimal128(38, 30), 340282367, "c"),
    (pa.string(), b"a", "c"),
    (pa.binary(), "a", "c"),
    (pa.date32(), datetime(2026, 1, 1, 1), "c"),
    (NANOS, 1, "c"),
    (NANOS, date(2026, 1, 1), "c"),
    (NANOS, datetime(9999, 1, 1), "c"),
    (pa.list_(pa.string()), "abc", "c"),
    (pa.list_(pa.int64()), [1.5], r"c\[\]"),
    (POINT, {"z": 1}, r"c\.z"),
    (POINT, {"x": 1, "X": 2}, r"c\.x"),
    (POINT, {"y": [True]}, r"c\.y\[\]"),
]
ROW_MISFITS = [
    (pa.int64(), 2.0**53, "c"),
    (pa.date32(), datetime(2026, 1, 1), "c"),
    (pa.int64(), 2**63, "c"),
    (pa.float64(), 10**400, "c"),
    (MONEY, Decimal("NaN"), "c"),
    (MONEY, Decimal("Infinity"), "c"),
    (MONEY, Decimal("1E-60"), "c"),
    (MONEY, 2**128, "c"),
    (MONEY, 2**256, "c"),
    (pa.decimal128(38, 10), 10**37, "c"),
    (pa.string(), "\udc80", "c"),
    (pa.time64("ns"), time(1, tzinfo=UTC), "c"),
    (POINT, (1, [2]), "c"),
    (pa.list_(POINT), {"x": 1}, "c"),
    (POINT, {1: 1}, r"c\.1"),
]
PLACE = r"^operator 'Operator', output port 0 \(out\), column "


@pytest.mark.parametrize(("to", "value", "path"), MISFITS + ROW_MISFITS)
def test_a_row_that_does_not_fit(to: pa.DataType, value: object, path: str) -> None:
    with pytest.raises(Error, match=f"{PLACE}'{path}'"):
        submitted(lambda operator: operator.submitTuple({"c": value}), ("c", to))


@pytest.mark.parametrize(("to", "value", "path"), MISFITS)
def test_a_batch_that_does_not_fit(to: pa.DataType, value: object, path: str) -> None:
    with pytest.raises(Error, match=f"{PLACE}'{path}'"):
        submitted(lambda operator: operator.submitBatch(pa.record_batch({"c": [value]})), ("c", to))


def test_nan_in_a_batch_is_null_in_a_column_of_whole_numbers() -> None:
    batch = pa.record_batch({"c": [1.0, float("nan")]})
    assert submitted(lambda operator: operator.submitBatch(batch), ("c", pa.int32())) == [
        {"c": 1},
        {"c": None},
    ]


def test_an_exact_name_wins_and_spellings_may_vary_by_row() -> None:
    rows = [{"a": 1, "A": 2, "b": 3}, {"B": 4}]
    columns = [(name, pa.int8()) for name in "aAb"]
    output = submitted(lambda operator: [*map(operator.submitTuple, rows)], *columns)
    assert output == [{"a": 1, "A": 2, "b": 3}, {"a": None, "A": None, "b": 4}]


def test_not_null() -> None:
    with pytest.raises(Error, match=f"{PLACE}'c': declared NOT NULL"):
        submitted(lambda operator: operator.submitTuple({}), pa.field("c", pa.int8(), nullable=False))


def test_a_submitted_row_is_a_copy_at_any_depth() -> None:
    def submit(operator: streams.Operator) -> None:
        row: dict[str, Any] = {"c": {"x": 1, "y": [1]}}
        operator.submitTuple(row)
        row["c"]["y"].append(2)
        row["c"]["x"] = 2
        row.clear()

    assert submitted(submit, ("c", POINT)) == [{"c": {"x": 1, "y": [1]}}]


def test_rows_and_batches_keep_their_order() -> None:
    def submit(operator: streams.Operator) -> None:
        operator.submitTuple({"c": 1})
        operator.submitBatch(pa.table({"c": pa.chunked_array([[2.0], [], [3.0]])}))
        operator.submitTuple({"c": 4})

    assert submitted(submit, ("c", pa.int8())) == [{"c": n} for n in (1, 2, 3, 4)]


def test_swallowing_the_error_does_not_lose_rows() -> None:
    def submit(operator: streams.Operator) -> None:
        for value in ["bad", *range(9000)]:
            with suppress(Error):
                operator.submitTuple({"c": value})

    with pytest.raises(Error, match="expected int, got str 'bad'"):
        submitted(submit, ("c", pa.int64()))
