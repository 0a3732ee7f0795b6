"""A submitted table of any library to batches of the declared schema.

All but pandas go through the Arrow stream interface. A pandas frame is read column by column, because its
own conversion guesses a type for a column of objects and turns an index into a column that nobody declared.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ._cells import freezer
from ._columns import Misfit, assemble, describe_value, match_names
from ._foreign import is_instance, pandas_values
from ._from_batch import cast_column, from_batch
from ._from_cells import build_column


def is_frame(value: object) -> bool:
    if is_instance(value, "pandas", "DataFrame") or is_instance(value, "polars", "LazyFrame"):
        return True
    return hasattr(type(value), "__arrow_c_stream__") and not is_instance(value, "pandas", "Series")


def from_frame(frame: object, schema: pa.Schema) -> list[pa.RecordBatch]:
    if is_instance(frame, "pandas", "DataFrame"):
        return [_from_pandas(frame, schema)]
    return [from_batch(batch, schema) for batch in _arrow_batches(frame)]


def _arrow_batches(frame: Any) -> list[pa.RecordBatch]:  # noqa: ANN401
    if isinstance(frame, pa.RecordBatch):
        return [frame]
    if isinstance(frame, pa.Table):
        return list(frame.to_batches())
    if is_instance(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    if is_instance(frame, "polars", "DataFrame"):
        # Polars would hand over their addresses.
        for name, dtype in frame.schema.items():
            if dtype.is_object():
                raise Misfit(name, "a Polars column of the type Object has no Arrow type; give it another")
    if not is_frame(frame):
        raise Misfit("", f"a batch is an Arrow table or a data frame, not {type(frame).__name__}")
    try:
        return list(pa.RecordBatchReader.from_stream(frame))
    except pa.ArrowException as error:
        raise Misfit("", f"cannot read {describe_value(frame)} as a table with columns: {error}") from None


def _from_pandas(frame: Any, schema: pa.Schema) -> pa.RecordBatch:  # noqa: ANN401
    columns = [*frame.items(), *_named_levels(frame)]
    spellings = match_names([name for name, _ in columns], schema.names, "")
    given = dict(columns)
    arrays = [
        _pandas_column(given[name], field) if name in given else pa.nulls(len(frame), field.type)
        for name, field in zip(spellings, schema, strict=True)
    ]
    return assemble(arrays, schema)


def _named_levels(frame: Any) -> Iterator[tuple[object, object]]:  # noqa: ANN401
    """The levels of the index that are data, such as the keys after a `groupby`."""
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            yield name, frame.index.get_level_values(level)


def _pandas_column(series: Any, field: pa.Field) -> pa.Array:  # noqa: ANN401
    array = None
    if series.dtype != object:
        with suppress(pa.ArrowException, TypeError):
            array = pa.array(series, from_pandas=True)
    if array is None:
        freeze = freezer(field.type, field.name)
        return build_column([freeze(value) for value in pandas_values(series)], field.type, field.name)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    return cast_column(array, field.type, field.name)
