"""The open `IntervalLogic` objects of one worker, the same under the engine and in a test.

A logic is held, under the number that its caller gave it, from its left row until `on_close`.
"""

import pickle
import reprlib

from . import Error
from ._class_code import ClassCode
from ._columns import Row
from ._hooks import LOGIC_HOOKS, check_hooks
from ._ports import Port
from ._results import is_rows, refuse_async, refuse_unrun, send_rows
from ._snapshots import dump
from .interval import IntervalLogic

_SEQUENCES = (list, tuple)


class Logics:
    def __init__(self, cls: type[IntervalLogic], params: dict[str, str], output: Port) -> None:
        check_hooks(cls, IntervalLogic, ClassCode(cls, IntervalLogic), LOGIC_HOOKS, has_output=True)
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
        result: object = self._cls.__init__(logic, state)
        if result is not None:
            refuse_unrun(result, f"{self._cls.__name__}.__init__")
        self._open[number] = logic
        return logic

    def _emit(self, rows: object, method: str) -> None:
        if rows is None:
            return
        # Lists and tuples are nearly all there is, and this runs for every match.
        if not isinstance(rows, _SEQUENCES) and not is_rows(rows):
            refuse_async(rows, f"{self._cls.__name__}.{method}")
            raise Error(
                f"{self.output.place}: {method} must return a dict, a list of dicts, a data frame or None, "
                f"not {reprlib.repr(rows)}"
            )
        send_rows(rows, self.output)
