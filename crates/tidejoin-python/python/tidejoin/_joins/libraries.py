"""The inputs of a call, each in its own library, and results in the library of the left one.

The engine is lent only the columns that it compares or computes with. It answers with row numbers, and
the other columns are copied by the library that holds them, so that they keep their types. Neither
pandas nor Polars is imported unless the caller has done so.
"""

import datetime
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from tidejoin import Error, _native
from tidejoin._joins.task import warn

Frame: TypeAlias = Any
Column: TypeAlias = Any
Named: TypeAlias = list[tuple[Any, Column]]

# The largest whole number up to which a float has them all.
EXACT_IN_FLOAT = 2**53


class Input:
    """A path, whose results are Arrow tables. The subclasses are frames."""

    def __init__(self, name: str, frame: Frame) -> None:
        self.name = name
        self.frame = frame

    def lend(self, is_needed: Callable[[str], bool]) -> Frame:
        """What the engine reads."""
        return self.frame

    def take(self, indices: Sequence[int], rows: pa.ChunkedArray, into: "Input") -> list[Column]:
        """These rows of some columns, in the library of another input. A null row gives a missing value."""
        raise NotImplementedError

    def label(self, index: int, name: str) -> object:
        """What a column is called in a result in which the engine gives it this name."""
        return name

    def adopt(self, column: pa.ChunkedArray) -> Column:
        return column

    def assemble(self, columns: Named) -> Frame:
        return pa.Table.from_arrays([column for _, column in columns], [str(name) for name, _ in columns])

    def extend(self, columns: Named) -> Frame:
        """The frame itself, with more columns."""
        raise NotImplementedError


class InMemory(Input):
    def names(self) -> list[str]:
        raise NotImplementedError

    def arrow(self, index: int) -> pa.ChunkedArray:
        raise NotImplementedError

    def take_own(self, indices: Sequence[int], rows: pa.ChunkedArray) -> list[Column]:
        return [take_arrow(self.arrow(index), rows) for index in indices]

    def converted(self, index: int) -> pa.ChunkedArray:
        try:
            return self.arrow(index)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            name = self.names()[index]
            raise Error(
                f"{self.name}: the column {name!r} has no Arrow type: {error}. Convert it, or drop it"
            ) from None

    def lend(self, is_needed: Callable[[str], bool]) -> pa.Table:
        names = self.names()
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise Error(f"{self.name}: there are two columns named {twice!r}. Rename one, or drop it")
        unused = pa.nulls(len(self.frame))
        columns = [self.converted(at) if is_needed(name) else unused for at, name in enumerate(names)]
        return pa.Table.from_arrays(columns, names)

    def take(self, indices: Sequence[int], rows: pa.ChunkedArray, into: Input) -> list[Column]:
        if type(into) is type(self):
            return self.take_own(indices, rows)
        return [into.adopt(take_arrow(self.converted(index), rows)) for index in indices]


def take_arrow(column: pa.ChunkedArray, rows: pa.ChunkedArray) -> pa.ChunkedArray:
    """pyarrow's own `take` has no kernel for views, and first copies all the chunks into one."""
    return _native.take(pa.table({"": column}), pa.table({"": rows})).column(0)


class Arrow(InMemory):
    def names(self) -> list[str]:
        return list(self.frame.column_names)

    def arrow(self, index: int) -> pa.ChunkedArray:
        return self.frame.column(index)

    def extend(self, columns: Named) -> Frame:
        table = self.frame
        for name, column in columns:
            table = table.append_column(str(name), column)
        return table


class Polars(InMemory):
    def __init__(self, name: str, frame: Frame) -> None:
        super().__init__(name, frame)
        self.polars = sys.modules["polars"]

    def names(self) -> list[str]:
        return list(self.frame.columns)

    def arrow(self, index: int) -> pa.ChunkedArray:
        column = self.frame.to_series(index)
        if column.dtype == self.polars.Object:
            raise TypeError("it holds Python objects")
        return pa.chunked_array(column)

    def take_own(self, indices: Sequence[int], rows: pa.ChunkedArray) -> list[Column]:
        numbers = self.adopt(rows).cast(self.polars.get_index_type())
        return list(self.frame.select(self.polars.nth(indices).gather(numbers)))

    def adopt(self, column: pa.ChunkedArray) -> Column:
        return self.polars.Series(column)

    def assemble(self, columns: Named) -> Frame:
        return self.polars.DataFrame([column.alias(str(name)) for name, column in columns])

    def extend(self, columns: Named) -> Frame:
        return self.frame.hstack([column.alias(str(name)) for name, column in columns])


class Pandas(InMemory):
    """The levels of the index that `is_column` picks by name count as columns, after the others."""

    def __init__(self, name: str, frame: Frame, is_column: Callable[[str], bool]) -> None:
        super().__init__(name, frame)
        self.pandas = sys.modules["pandas"]
        self.labels = list(frame.columns)
        own = {str(label) for label in self.labels}
        levels = dict.fromkeys(level for level in frame.index.names if isinstance(level, str))
        self.labels += [level for level in levels if is_column(level) and level not in own]

    def names(self) -> list[str]:
        return [str(label) for label in self.labels]

    def label(self, index: int, name: str) -> object:
        return self.labels[index] if str(self.labels[index]) == name else name

    def values(self, index: int) -> Column:
        is_level = index >= len(self.frame.columns)
        column = (
            self.frame.index.get_level_values(self.labels[index]) if is_level else self.frame.iloc[:, index]
        )
        is_extension = isinstance(column.dtype, self.pandas.api.extensions.ExtensionDtype)
        return column.array if is_extension else column.to_numpy()

    def arrow(self, index: int) -> pa.ChunkedArray:
        values = self.values(index)
        # Arrow would have a period as its ordinal number.
        is_period = isinstance(values.dtype, self.pandas.PeriodDtype)
        column = pa.array(values.to_timestamp() if is_period else values, from_pandas=True)
        if values.dtype == object and (pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)):
            column = self.exact_times(self.labels[index], values, column)
        return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])

    def exact_times(self, label: object, objects: Column, converted: pa.Array) -> pa.Array:
        """pyarrow converts all objects to the kind of the first, and keeps no nanoseconds."""
        times = [own for own in objects[~self.pandas.isna(objects)] if isinstance(own, datetime.datetime)]
        if len({own.tzinfo is None for own in times}) > 1:
            warn(f"{self.name}: some times of the column {label!r} have no zone, and are taken to be in UTC")
        has_nanos = any(getattr(own, "nanosecond", 0) for own in times)
        if not has_nanos and not (times and pa.types.is_date(converted.type)):
            return converted
        exact = pa.timestamp("ns" if has_nanos else "us", getattr(converted.type, "tz", None))
        return pa.array([self.pandas.Timestamp(own) for own in objects], exact, from_pandas=True)

    def take_own(self, indices: Sequence[int], rows: pa.ChunkedArray) -> list[Column]:
        has_missing, extensions = rows.null_count > 0, self.pandas.api.extensions
        numbers = (rows.fill_null(-1) if has_missing else rows).to_numpy()

        def taken(values: Column) -> Column:
            if has_missing and self.is_too_wide(values):
                values = self.pandas.array(values)
            take = type(values).take if isinstance(values, extensions.ExtensionArray) else extensions.take
            return take(values, numbers, allow_fill=has_missing)

        return [taken(self.values(index)) for index in indices]

    def is_too_wide(self, values: Column) -> bool:
        """Whether the floats that pandas makes of whole numbers, when some are missing, would change them."""
        if str(values.dtype) not in ("int64", "uint64") or not len(values):
            return False
        return max(int(values.max()), -int(values.min())) > EXACT_IN_FLOAT

    def adopt(self, column: pa.ChunkedArray) -> Column:
        nullable = {pa.int64(): self.pandas.Int64Dtype(), pa.uint64(): self.pandas.UInt64Dtype()}
        is_too_wide = (
            column.null_count and column.type in nullable and self.is_too_wide(column.drop_null().to_numpy())
        )
        if pa.types.is_dictionary(column.type):
            kind = column.type
            values = pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
            column = column.cast(pa.dictionary(pa.int64(), values, kind.ordered))
        series = column.to_pandas(
            types_mapper=nullable.get if is_too_wide else None,
            # Within a list or a struct, one null would make floats of all the whole numbers.
            integer_object_nulls=pa.types.is_nested(column.type),
        )
        return (
            series.array
            if isinstance(series.dtype, self.pandas.api.extensions.ExtensionDtype)
            else series.to_numpy()
        )

    def assemble(self, columns: Named) -> Frame:
        # With its dtype named, a column of objects stays one.
        series = {
            name: self.pandas.Series(column, dtype=column.dtype, copy=False) for name, column in columns
        }
        return self.pandas.DataFrame(series, copy=False)

    def extend(self, columns: Named) -> Frame:
        if not columns:
            return self.frame.copy()
        return self.pandas.concat([self.frame, self.assemble(columns).set_axis(self.frame.index)], axis=1)


def is_a(value: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def check_input(name: str, value: object) -> None:
    is_frame = is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "LazyFrame")
    if not (is_frame or isinstance(value, str | os.PathLike) or hasattr(value, "__arrow_c_stream__")):
        raise Error(
            f"{name} is a {type(value).__name__}. Give a pandas or Polars frame, an Arrow table, or a path"
        )


def with_streams_read(values: Mapping[str, Frame]) -> dict[str, Frame]:
    """The inputs by their names, with a table for each stream, since that may give its rows only once."""
    tables: dict[int, pa.Table] = {}
    for name, value in values.items():
        check_input(name, value)
        is_frame = is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame")
        is_lazy = is_a(value, "polars", "LazyFrame") or isinstance(value, str | os.PathLike)
        if is_frame or is_lazy or isinstance(value, pa.Table) or id(value) in tables:
            continue
        try:
            tables[id(value)] = pa.RecordBatchReader.from_stream(value).read_all()
        except pa.ArrowException as error:
            raise Error(
                f"{name} cannot be read as a table: {error}. Give a frame with named columns"
            ) from None
    return {name: tables.get(id(value), value) for name, value in values.items()}


def opened(name: str, value: Frame, is_column: Callable[[str], bool] = lambda _: True) -> Input:
    """An input that is no stream. `is_column` says which named levels of a pandas index count as columns."""
    if isinstance(value, str | os.PathLike):
        return Input(name, os.path.expanduser(os.fsdecode(value)))  # noqa: PTH111
    if is_a(value, "pandas", "DataFrame"):
        return Pandas(name, value, is_column)
    if is_a(value, "polars", "LazyFrame"):
        return Polars(name, value.collect())
    if is_a(value, "polars", "DataFrame"):
        return Polars(name, value)
    return Arrow(name, value)
