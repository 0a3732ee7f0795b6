"""Arrow to native values.

Every row is a new dict that shares nothing mutable with another. Times are floored to the microsecond at
any depth, and come out the same whatever else is installed: pyarrow alone would raise, or use pandas.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from itertools import accumulate, pairwise, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from . import Error
from ._columns import Row, is_list, native_type

_MICROSECOND = timedelta(microseconds=1)
_TICKS = {"s": timedelta(seconds=1), "ms": timedelta(milliseconds=1), "us": _MICROSECOND, "ns": _MICROSECOND}
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=timezone(timedelta(0)))


def to_datetime(nanoseconds: int) -> datetime:
    return _EPOCH + _MICROSECOND * (nanoseconds // 1000)


def to_rows(batch: pa.RecordBatch) -> list[Row]:
    return _dicts(batch.schema.names, batch.columns, batch.num_rows)


def _dicts(names: Sequence[str], arrays: Sequence[pa.Array], count: int) -> list[Row]:
    rows: list[Row] = list(map(dict.copy, repeat(dict.fromkeys(names), count)))
    for name, array in zip(names, arrays, strict=True):
        try:
            values = _values(array)
        except OverflowError:
            raise Error(
                f"input column {name!r} has a time outside Python's years 1 to 9999; "
                "filter it out, or read it in processBatch"
            ) from None
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows


def _values(array: pa.Array) -> list[Any]:
    of = array.type
    if pa.types.is_timestamp(of):
        return _times(array, _UTC_EPOCH if of.tz else _EPOCH)
    if pa.types.is_duration(of):
        return _times(array, timedelta(0))
    if pa.types.is_time64(of):
        return [moment and moment.time() for moment in _times(array, _EPOCH)]
    if pa.types.is_dictionary(of):
        return _values(array.dictionary_decode())
    if pa.types.is_struct(of):
        return _with_nulls(_dicts([field.name for field in of], array.flatten(), len(array)), array)
    if pa.types.is_map(of):
        maps = _values(array.cast(pa.list_(pa.struct([of.key_field, of.item_field]))))
        return [None if entries is None else dict(map(dict.values, entries)) for entries in maps]  # type: ignore[arg-type]
    if is_list(of) and native_type(of.value_type) not in (bool, int, float, str):
        items = _values(array.flatten())
        offsets = accumulate(pc.list_value_length(array).fill_null(0).to_pylist(), initial=0)
        return _with_nulls([items[start:end] for start, end in pairwise(offsets)], array)
    values: list[Any] = array.to_pylist()
    return values


def _with_nulls(values: list[Any], array: pa.Array) -> list[Any]:
    if not array.null_count:
        return values
    return [
        value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)
    ]


def _times(array: pa.Array, origin: datetime | timedelta) -> list[Any]:
    counts = array.view(pa.int64()).to_pylist()
    tick = _TICKS[array.type.unit]
    per_tick = 1000 if array.type.unit == "ns" else 1
    return [None if count is None else origin + tick * (count // per_tick) for count in counts]
