"""The cells of rows, end to end, to a batch of the declared schema.

A value keeps its meaning or is a `Misfit`. pyarrow converts too willingly, so it is handed one flat column
at a time, after the classes in that column have been checked.
"""

import reprlib
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import pyarrow as pa

from ._cells import StructCells
from ._columns import (
    EXACT_FLOATS,
    Misfit,
    assemble,
    child_path,
    describe_value,
    is_local,
    narrow_floats,
    native_type,
    warn_of_naive_times,
)
from ._foreign import NANOSECONDS, Moment, is_instance, is_nan, plain_value

# By now a dict has become `StructCells`, and a list a tuple.
_ACCEPTED: dict[type, tuple[type, ...]] = {
    float: (float, int),
    Decimal: (Decimal, int),
    list: (tuple,),
    dict: (StructCells,),
}
_REFUSALS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def from_cells(cells: list[Any], schema: pa.Schema) -> pa.RecordBatch:
    return assemble(_fields(cells, list(schema), ""), schema)


def _fields(cells: list[Any], fields: Sequence[pa.Field], path: str) -> list[pa.Array]:
    return [
        build_column(cells[index :: len(fields)], field.type, child_path(path, field.name))
        for index, field in enumerate(fields)
    ]


def build_column(values: list[Any], to: pa.DataType, path: str) -> pa.Array:
    native = native_type(to)
    if native is None:
        raise Misfit(path, f"an operator cannot fill a column of {to}")
    classes = set(map(type, values))
    if is_local(to) and any(map(_is_naive, values)):
        warn_of_naive_times(to, path)
    # The timestamps of pandas, and its `NaT`, pass for datetimes.
    foreign = {found for found in classes if not _accepts(native, found) or datetime in found.__mro__[1:]}
    if foreign:
        values = [_plain(value, native, to, path) if type(value) in foreign else value for value in values]
        classes = set(map(type, values))
    if native is time and any(value and value.tzinfo for value in values):
        raise Misfit(path, "a time of day cannot have a zone")

    if native not in (dict, list):
        return _flat(values, to, path)
    nulls = pa.array([value is None for value in values], pa.bool_()) if NoneType in classes else None
    if native is dict:
        blank = (None,) * to.num_fields
        children = _fields(list(chain.from_iterable([value or blank for value in values])), list(to), path)
        return pa.StructArray.from_arrays(children, fields=list(to), mask=nulls)
    lists = [value or () for value in values]
    offsets = pa.array(list(accumulate(map(len, lists), initial=0)), pa.int32())
    items = build_column(list(chain.from_iterable(lists)), to.value_type, path + "[]")
    return pa.ListArray.from_arrays(offsets, items, type=to, mask=nulls)


def _accepts(native: type, found: type) -> bool:
    if found is NoneType:
        return True
    # Python counts a bool as an int and a datetime as a date; SQL does not.
    if (native is not bool and found is bool) or (native is date and issubclass(found, datetime)):
        return False
    return issubclass(found, _ACCEPTED.get(native, native))


def _is_naive(given: object) -> bool:
    value = plain_value(given)
    if isinstance(value, Moment):
        return not value.is_aware
    return isinstance(value, datetime) and value.utcoffset() is None


def _plain(given: object, native: type, to: pa.DataType, path: str) -> object:
    """A value of another class as one that pyarrow stores with the same meaning."""
    value = plain_value(given)
    if _accepts(native, type(value)):
        return value
    # pandas marks a missing value of any type with NaN, and turns the integers beside it into floats.
    if is_nan(value):
        return None
    if native is int and isinstance(value, float) and value.is_integer() and abs(value) < EXACT_FLOATS:
        return int(value)
    if isinstance(value, Moment) and (native is datetime or (native is date and value.is_date())):
        tick, bits = (NANOSECONDS[to.unit], 63) if native is datetime else (NANOSECONDS["D"], 31)
        count = value.nanoseconds // tick
        if not -(2**bits) <= count < 2**bits:
            raise Misfit(path, f"{given} does not fit {to}")
        return count if native is datetime else pa.scalar(count, pa.date32()).cast(to)
    # Such an array could have changed since it was submitted.
    is_boxed = is_instance(given, "numpy", "ndarray") and not getattr(given, "shape", None)
    remedy = "; take the value out of the array with .item()" if is_boxed else ""
    raise Misfit(path, f"expected {native.__name__}, got {describe_value(given)}{remedy}")


def _flat(values: list[Any], to: pa.DataType, path: str) -> pa.Array:
    try:
        return _convert(values, to, path)
    except _REFUSALS:
        # pyarrow does not say which value it refused.
        for value in values:
            try:
                _convert([value], to, path)
            except _REFUSALS:
                shown = value.isoformat() if isinstance(value, datetime) else reprlib.repr(value)
                raise Misfit(path, f"{shown} does not fit {to}") from None
        raise


def _convert(values: list[Any], to: pa.DataType, path: str) -> pa.Array:
    if pa.types.is_floating(to):
        try:
            doubles = pa.array(values, pa.float64())
        except _REFUSALS:
            # pyarrow will not round an int beyond 2**53.
            doubles = pa.array([None if value is None else float(value) for value in values], pa.float64())
        return narrow_floats(doubles, to, path)
    # pyarrow would take some that are far too small for zero.
    if pa.types.is_decimal(to) and any(
        isinstance(value, Decimal) and value and value.adjusted() < -to.scale for value in values
    ):
        raise ValueError("it has too many places")
    return pa.array(values, to)
