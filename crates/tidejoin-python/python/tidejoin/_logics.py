"""The open `IntervalLogic` objects of one worker, the same under the engine and in a test.

A logic is held, under the number that its caller gave it, from its left row until `on_close`.
"""

import pickle
import reprlib
from collections.abc import Iterable

from . import Error
from ._columns import Row
from ._ports import Port
from ._snapshots import dump
from .interval import IntervalLogic


class Logics:
    def __init__(self, cls: type[IntervalLogic], params: dict[str, str], output: Port) -> None:
        self.output = output
        self._cls = cls
        self._params = params
        self._open: dict[int, IntervalLogic] = {}

    def left(self, number: int, row: Row) -> None:
        self._emit(self._build(number, None).on_value("left", row), "on_value")

    def right(self, number: int, row: Row) -> None:
        self._emit(self._open[number].on_value("right", row), "on_value")

    def close(self, number: int) -> None:
        self._emit(self._open.pop(number).on_close(), "on_close")

    def save(self) -> dict[int, bytes]:
        return {number: dump(logic.snapshot(), logic) for number, logic in self._open.items()}

    def revive(self, number: int, snapshot: bytes) -> None:
        self._build(number, pickle.loads(snapshot))

    def _build(self, number: int, state: object) -> IntervalLogic:
        logic = self._cls.__new__(self._cls)
        logic.params = self._params
        self._cls.__init__(logic, state)
        self._open[number] = logic
        return logic

    def _emit(self, rows: Iterable[Row] | None, method: str) -> None:
        if rows is None:
            return
        if isinstance(rows, dict) or not hasattr(rows, "__iter__"):
            raise Error(
                f"{self.output.place}: {method} must return a list of dicts or None, not {reprlib.repr(rows)}"
            )
        for row in rows:
            self.output.add_row(row)
