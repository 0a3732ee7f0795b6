"""The life of one `Operator`, the same under the engine and in a test.

Its ports are open from `allPortsReady` until just before `__del__`, which runs at most once.
"""

import pickle
from collections import deque
from collections.abc import Callable, Collection
from itertools import islice
from numbers import Number

import pyarrow as pa

from ._class_code import SUBMITS, ClassCode
from ._hooks import OPERATOR_HOOKS, check_hooks, closest
from ._ports import CLOSED, Ports
from ._results import Results, refuse_unrun
from ._snapshots import dump
from ._warnings import warn_once
from .streams import Context, Operator, Punctuation

_SENDING = (*SUBMITS, "submitPunctuation")


def _size(value: Number | Collection[object]) -> list[object]:
    """A number, or the length of a collection and the numbers among its first items."""
    if isinstance(value, Number):
        return [value]
    items = islice(value.values() if isinstance(value, dict) else value, 100)
    return [len(value), *(item for item in items if isinstance(item, Number))]


def _sizes(operator: Operator) -> dict[str, list[object]]:
    """The size of each attribute that counts or collects something."""
    return {
        name: _size(value)
        for name, value in {**vars(type(operator)), **vars(operator)}.items()
        if isinstance(value, Number | dict | list | set | deque) and not name.startswith("__")
    }


class Instance:
    def __init__(self, cls: type[Operator], ctx: Context, params: dict[str, str], ports: Ports) -> None:
        code = ClassCode(cls, Operator)
        check_hooks(cls, Operator, code, OPERATOR_HOOKS, has_output=bool(ctx.outputs))
        self.operator = cls(ctx, params)
        self._name = cls.__name__
        self._ports = ports
        self._first_sizes: dict[str, list[object]] = {}
        self._results = Results(cls, ports, OPERATOR_HOOKS.emitting, submits=code.submits())

    def wants_punctuation(self) -> bool:
        return self._overrides("processPunctuation")

    def restore(self, snapshot: bytes) -> None:
        if snapshot:
            restore: Callable[[object], object] = self.operator.restore
            refuse_unrun(restore(pickle.loads(snapshot)), f"{self._name}.restore")

    def ready(self) -> None:
        self.operator._tidejoin_ports = self._ports
        self.operator._tidejoin_results = self._results
        self._call("allPortsReady")
        self._first_sizes = _sizes(self.operator)

    def rows(self, batch: pa.RecordBatch, port: int) -> None:
        self._call("processBatch", batch, port)

    def punctuation(self, punctuation: Punctuation, port: int) -> None:
        self._call("processPunctuation", punctuation, port)

    def snapshot(self) -> bytes:
        """The pickled state, or no bytes if there is none."""
        state = self.operator.snapshot()
        refuse_unrun(state, f"{self._name}.snapshot")
        self._ports.flush()
        pickled = b"" if state is None else dump(state, self.operator)
        self._warn_of_loss(state)
        return pickled

    def _warn_of_loss(self, state: object) -> None:
        if state is not None and not self._overrides("restore"):
            warn_once(f"{self._name} has a snapshot, and cannot resume without a restore(state) method")
        if not self._overrides("snapshot"):
            for name, size in _sizes(self.operator).items():
                if size != self._first_sizes.get(name):
                    warn_once(
                        f"{self._name} has no snapshot method, so a restart loses self.{name}; give it "
                        "snapshot and restore, or a snapshot that returns None if nothing needs keeping"
                    )

    def _overrides(self, hook: str) -> bool:
        return getattr(getattr(self.operator, hook), "__func__", None) is not getattr(Operator, hook)

    def stop(self) -> None:
        """Calls `__del__` itself: the collector would hide its exceptions, or never get to it."""
        self.operator._tidejoin_ports = CLOSED
        delete: Callable[[], object] = self.operator.__del__
        try:
            self._results.take_last(delete())
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Keeps the collector from calling `__del__`, by moving the object to a subclass that empties it."""
        cls = type(self.operator)
        self.operator.__class__ = type(cls.__name__, (cls,), {"__slots__": (), "__del__": Operator.__del__})

    def _call(self, hook: str, *arguments: object) -> None:
        try:
            self._results.take(getattr(self.operator, hook)(*arguments), hook)
        except AttributeError as error:
            if error.obj is self.operator and (meant := closest(error.name or "", _SENDING)):
                error.args = (f"{error}; the method is called {meant}",)
            raise
        self._results.check_not_doubled()
        self._ports.flush()
