"""A submitted batch to one of the declared schema.

A value keeps its meaning or is a `Misfit`, as with dicts. A column that already has its declared type is
not copied.
"""

from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from ._columns import (
    EXACT_FLOATS,
    Misfit,
    assemble,
    child_path,
    is_local,
    match_names,
    narrow_floats,
    native_type,
    warn_of_naive_times,
)

# Whole numbers often reach a batch as floats, and the cast to an integer refuses any that is not whole.
_ALSO_ACCEPTED: dict[type | None, tuple[type, ...]] = {
    int: (float, Decimal),
    float: (int,),
    Decimal: (int,),
    date: (datetime,),
}
_UNITS = {"s": "second", "ms": "millisecond", "us": "microsecond", "ns": "nanosecond"}


def from_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return assemble(_fields(batch.schema.names, batch.columns, batch.num_rows, list(schema), ""), schema)


def _fields(
    names: Sequence[str], arrays: Sequence[pa.Array], count: int, fields: Sequence[pa.Field], path: str
) -> list[pa.Array]:
    given = dict(zip(names, arrays, strict=True))
    spellings = match_names(names, [field.name for field in fields], path)
    return [
        cast_column(
            given[name] if name in given else pa.nulls(count), field.type, child_path(path, field.name)
        )
        for name, field in zip(spellings, fields, strict=True)
    ]


def cast_column(array: pa.Array, to: pa.DataType, path: str) -> pa.Array:
    if array.type == to:
        return array
    if pa.types.is_floating(array.type) and not pa.types.is_floating(to):
        array = array.cast(pa.float64())
        array = pc.if_else(pc.is_nan(array), None, array)
    # pandas holds a column with no values as floats, whatever it was meant to be.
    if array.null_count == len(array):
        return pa.nulls(len(array), to)
    if pa.types.is_dictionary(array.type):
        # Arrow cannot take from string views, which is how Polars holds its categories.
        values = array.dictionary
        values = values.cast(pa.large_string()) if values.type == pa.string_view() else values
        return cast_column(values.take(array.indices), to, path)
    native = native_type(to)
    if native is None or native_type(array.type) not in (native, *_ALSO_ACCEPTED.get(native, ())):
        raise Misfit(path, f"expected {to}, got {array.type}")

    if native is dict:
        children = _fields([field.name for field in array.type], array.flatten(), len(array), list(to), path)
        return pa.StructArray.from_arrays(children, fields=list(to), mask=array.is_null())
    if native is list:
        lengths = pc.list_value_length(array).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])
        items = cast_column(array.flatten(), to.value_type, path + "[]")
        return pa.ListArray.from_arrays(offsets, items, type=to, mask=array.is_null())
    try:
        return _flat(array, to, native, path)
    except pa.ArrowException as error:
        raise Misfit(path, f"{array.type} does not fit {to}: {error}") from None


def _flat(array: pa.Array, to: pa.DataType, native: type, path: str) -> pa.Array:
    if native is float:
        return narrow_floats(array.cast(pa.float64(), safe=False), to, path)
    if native is int and pa.types.is_floating(array.type):
        largest = pc.max(pc.abs(array.cast(pa.float64()))).as_py()
        if largest >= EXACT_FLOATS:
            raise Misfit(path, f"the float {largest} may have been rounded; keep the column as integers")
    if native is Decimal and pa.types.is_integer(array.type):
        # A direct cast goes by the width of the integer type, not by the values.
        array = array.cast(pa.decimal128(20, 0))
    if native is Decimal:
        return _rescaled(array, to, path)
    if native is date and pa.types.is_timestamp(array.type):
        return _dates(array, to, path)
    if native is datetime:
        if array.type.tz is None and is_local(to):
            warn_of_naive_times(to, path)
        # Dropping the zone leaves UTC, and needs no zone database.
        array = array.view(pa.timestamp(array.type.unit))
    if native in (datetime, time) and list(_UNITS).index(to.unit) < list(_UNITS).index(array.type.unit):
        array = pc.floor_temporal(array, unit=_UNITS[to.unit])
    return array.cast(to)


def _rescaled(decimals: pa.Array, to: pa.DataType, path: str) -> pa.Array:
    """pyarrow does not notice if a change of scale overflows."""
    rescaled = decimals.cast(to)
    if to.scale != decimals.type.scale and not rescaled.cast(decimals.type).equals(decimals):
        raise Misfit(path, f"{decimals.type} does not fit {to}")
    return rescaled


def _dates(timestamps: pa.Array, to: pa.DataType, path: str) -> pa.Array:
    """pandas has no type for dates, and holds them as midnights."""
    if timestamps.type.tz is None:
        dates = timestamps.cast(to)
        if dates.cast(timestamps.type).equals(timestamps):
            return dates
    raise Misfit(path, "expected dates, got timestamps with a time of day or a zone")
