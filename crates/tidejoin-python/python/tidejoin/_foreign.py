"""Values and rows of NumPy, pandas, Polars and pyarrow, as plain Python.

Nothing here imports the first three: an object can only be theirs if they are loaded already. What is not
recognised is returned as it is, for its column to refuse.
"""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

# The length of each unit of time, by the name that NumPy and Arrow give it.
NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
NANOSECONDS |= {unit: n * 10**9 for unit, n in [("m", 60), ("h", 3600), ("D", 86_400), ("W", 604_800)]}
_NULLS = (("pandas", "NA"), ("pandas", "NaT"), ("numpy.ma", "masked"))
_PANDAS_COLUMNS = (("pandas", "Series"), ("pandas", "Index"), ("pandas.api.extensions", "ExtensionArray"))


@dataclass(frozen=True)
class Moment:
    """A timestamp that may be finer than a `datetime`. It counts from 1970, in UTC if it is aware."""

    nanoseconds: int
    is_aware: bool = False

    def is_date(self) -> bool:
        return not self.is_aware and self.nanoseconds % NANOSECONDS["D"] == 0


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, for a class of a module that may not be loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def plain_value(value: Any) -> Any:  # noqa: ANN401
    """A library's timestamp becomes a `Moment`, and its null `None`."""
    if is_instance(value, "numpy", "generic"):
        return _numpy_scalar(value)
    if isinstance(value, pa.Scalar):
        return _arrow_scalar(value)
    if is_instance(value, "pandas", "Timestamp"):
        return Moment(_numpy_scalar(value.to_datetime64()).nanoseconds, value.tzinfo is not None)
    return (
        None
        if any(value is getattr(sys.modules.get(module), name, None) for module, name in _NULLS)
        else value
    )


def plain_row(value: Any) -> dict[Any, Any] | None:  # noqa: ANN401
    """The value as a dict, if it is something with named fields."""
    if isinstance(value, dict) or value is None:
        return value
    if isinstance(value, pa.Scalar) and not value.is_valid:
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if is_instance(value, "pandas", "Series") and value.index.is_unique:
        return dict(zip(value.index, pandas_values(value), strict=True))
    if is_instance(value, "numpy", "void") and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return None


def plain_items(value: Any) -> list[Any] | tuple[Any, ...] | None:  # noqa: ANN401
    """The items of the value, if it is something that can fill an `ARRAY`."""
    if isinstance(value, (list, tuple)) or value is None:
        return value
    if is_instance(value, "numpy", "ndarray") and value.ndim:
        # `tolist` is faster, but it turns nanoseconds into bare integers and drops the names of fields.
        return list(value) if value.dtype.kind in "mMV" else value.tolist()
    if any(is_instance(value, module, name) for module, name in _PANDAS_COLUMNS):
        return pandas_values(value)
    if is_instance(value, "polars", "Series"):
        return list(value.to_arrow())
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return list(value)
    if isinstance(value, pa.ListScalar) and value.is_valid:
        return list(value.values)
    return None


def pandas_values(series: Any) -> list[Any]:  # noqa: ANN401
    """To pandas, NaN means that a value is missing."""
    return [None if is_nan(value) else value for value in series.tolist()]


def _numpy_scalar(value: Any) -> Any:  # noqa: ANN401
    kind = value.dtype.kind
    if kind in "biuSU":
        return value.item()
    if kind == "f":
        # A long double can be too large for a float.
        return value if math.isinf(value) and float(value) != value else float(value)
    numpy = sys.modules["numpy"]
    if kind in "mM" and numpy.isnat(value):
        return None
    if kind != "M":
        return value
    unit, step = numpy.datetime_data(value.dtype)
    if unit not in NANOSECONDS:
        return _numpy_scalar(value.astype("datetime64[D]" if unit in ("Y", "M") else "datetime64[ns]"))
    return Moment(int(value.astype("int64")) * step * NANOSECONDS[unit])


def _arrow_scalar(value: pa.Scalar) -> object:
    if not value.is_valid:
        return None
    if pa.types.is_dictionary(value.type):
        return _arrow_scalar(value.value)
    if pa.types.is_timestamp(value.type):
        return Moment(value.value * NANOSECONDS[value.type.unit], value.type.tz is not None)
    # A `time` has no room for nanoseconds.
    is_too_fine = value.type == pa.time64("ns") and value.value % 1000
    return value if is_too_fine or pa.types.is_nested(value.type) else value.as_py()
