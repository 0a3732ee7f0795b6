"""What a declared column accepts, whether it is filled from dicts or from a batch.

A name matches a column exactly, or else in any letter case if only one column is spelled so. Nothing that
is submitted is dropped: a name that matches no column is a `Misfit`.
"""

import reprlib
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from . import Error
from ._warnings import warn_once

Row = dict[str, Any]

# From here on, one float stands for several integers.
EXACT_FLOATS = 2**53
_UTC_NAMES = ("UTC", "Etc/UTC", "Z", "+00:00")


class Misfit(Exception):
    """Submitted data does not fit the column at `path`, which is empty for the row as a whole."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"column {path!r}: {problem}" if path else problem)

    def at(self, place: str) -> Error:
        return Error(f"{place}, {self}")


def child_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def describe_value(value: object) -> str:
    return f"{type(value).__name__} {reprlib.repr(value)}"


def is_list(of: pa.DataType) -> bool:
    return isinstance(of, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


_NATIVE_TYPES = (
    (pa.types.is_boolean, bool),
    (pa.types.is_integer, int),
    (pa.types.is_floating, float),
    (pa.types.is_decimal, Decimal),
    (lambda of: of in (pa.string(), pa.large_string(), pa.string_view()), str),
    (lambda of: of in (pa.binary(), pa.large_binary(), pa.binary_view()), bytes),
    (pa.types.is_fixed_size_binary, bytes),
    (pa.types.is_timestamp, datetime),
    (pa.types.is_date, date),
    (pa.types.is_time, time),
    (is_list, list),
    (pa.types.is_struct, dict),
)


def native_type(of: pa.DataType) -> type | None:
    """The class of the values of an Arrow type, or `None` if SQL cannot declare such a column."""
    return next((native for matches, native in _NATIVE_TYPES if matches(of)), None)


def match_names(given: Iterable[object], names: Sequence[str], path: str) -> list[str]:
    """Returns each declared name as it was given, or as it is declared if it was not given."""
    spellings: dict[str, str] = {}
    for key in given:
        alike = [name for name in names if name == key] or [
            name for name in names if isinstance(key, str) and name.lower() == key.lower()
        ]
        if len(alike) != 1 or not isinstance(key, str):
            declared = ", ".join(map(repr, names))
            raise Misfit(child_path(path, str(key)), f"not declared; the columns are {declared}")
        [name] = alike
        if name in spellings:
            raise Misfit(child_path(path, name), f"given twice, as {spellings[name]!r} and {key!r}")
        spellings[name] = key
    return [spellings.get(name, name) for name in names]


def narrow_floats(doubles: pa.Array, to: pa.DataType, path: str) -> pa.Array:
    """Rounds to the declared width. Even a safe cast would turn what is too large into infinity."""
    if doubles.type == to:
        return doubles
    floats = doubles.cast(to)
    overflowed = doubles.filter(pc.and_(pc.is_finite(doubles), pc.is_inf(floats)))
    if len(overflowed):
        raise Misfit(path, f"{overflowed[0].as_py()!r} does not fit {to}")
    return floats


def is_local(of: pa.DataType) -> bool:
    """Whether it is a timestamp in a zone other than UTC."""
    return pa.types.is_timestamp(of) and of.tz is not None and of.tz not in _UTC_NAMES


def warn_of_naive_times(to: pa.DataType, path: str) -> None:
    """A naive time is in UTC for every column, as that of a watermark is, but its author may not think so."""
    warn_once(
        f"column {path!r} is in {to.tz}, but a submitted time with no zone is taken as UTC; "
        "give it its zone, as with replace(tzinfo=...)"
    )


def assemble(arrays: Sequence[pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    for field, array in zip(schema, arrays, strict=True):
        if array.null_count and not field.nullable:
            raise Misfit(field.name, "declared NOT NULL, but a row has no value for it")
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
