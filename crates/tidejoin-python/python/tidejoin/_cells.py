"""Reading a row as cells: one value for each declared column, in their order.

Cells share nothing mutable with the row, so later changes to it have no effect. A value of the wrong class
is passed on as it is, to be refused when its column is built. This runs for every row, so all that depends
only on the columns or on a row's keys is worked out once.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import pyarrow as pa

from ._columns import Misfit, Row, child_path, describe_value, is_list, match_names
from ._foreign import plain_items, plain_row

_Getter = Callable[[Any], Iterable[Any]]


class StructCells(tuple[Any, ...]):
    """What a nested dict is read as. A nested list is read as a plain tuple."""

    __slots__ = ()


class Reader:
    """`read` takes any row, by one of two ways.

    `exact` is for a plain dict of `width` keys, and raises `KeyError` unless they are spelled as declared; a
    subclass of dict might invent a value instead. `respell` is slower, and is for all the rest.
    """

    def __init__(self, fields: Sequence[pa.Field], path: str = "") -> None:
        names = [field.name for field in fields]
        spelling = lru_cache(maxsize=1024)(lambda keys: match_names(keys, names, path))

        def respell(given: object) -> Iterable[Any]:
            row = plain_row(given)
            if row is None:
                remedy = "; send a table with submitBatch" if hasattr(type(given), "columns") else ""
                raise Misfit(path, f"a row is a dict, not {describe_value(given)}{remedy}")
            return map(row.get, spelling(tuple(row)))

        self.width = len(names)
        self.exact = _freezing(_getter(names), fields, path)
        self.respell = _freezing(respell, fields, path)

    def read(self, row: object) -> Iterable[Any]:
        if type(row) is dict and len(row) == self.width:
            try:
                return self.exact(row)
            except KeyError:
                return self.respell(row)
        return self.respell(row)


def _freezing(get: _Getter, fields: Sequence[pa.Field], path: str) -> _Getter:
    nested = [
        (index, freezer(field.type, child_path(path, field.name)))
        for index, field in enumerate(fields)
        if pa.types.is_nested(field.type)
    ]

    def get_frozen(row: Row) -> list[Any]:
        cells = [*get(row)]
        for index, freeze in nested:
            cells[index] = freeze(cells[index])
        return cells

    return get_frozen if nested else get


def _getter(names: Sequence[str]) -> _Getter:
    if len(names) == 1:
        [name] = names
        return lambda row: (row[name],)
    return itemgetter(*names) if names else lambda row: ()


def freezer(of: pa.DataType, path: str) -> Callable[[Any], Any]:
    """What reads one value of a column as its cell."""
    if pa.types.is_struct(of):
        read = Reader(list(of), path).read
        return lambda value: value if (row := plain_row(value)) is None else StructCells(read(row))
    if not is_list(of):
        return lambda value: value
    if pa.types.is_nested(of.value_type):
        freeze = freezer(of.value_type, path + "[]")
        return lambda value: value if (items := plain_items(value)) is None else tuple(map(freeze, items))
    return lambda value: value if (items := plain_items(value)) is None else tuple(items)
