"""The life of one `Operator`, the same under the engine and in a test.

Its ports are open from `allPortsReady` until just before `__del__`, which runs at most once.
"""

import pickle
from collections.abc import Callable

import pyarrow as pa

from ._class_code import SUBMITS, ClassCode
from ._hooks import OPERATOR_HOOKS, check_hooks, closest
from ._ports import CLOSED, Ports
from ._results import Results, refuse_unrun
from ._snapshots import dump
from .streams import Context, Operator, Punctuation

_SENDING = (*SUBMITS, "submitPunctuation")


class Instance:
    def __init__(self, cls: type[Operator], ctx: Context, params: dict[str, str], ports: Ports) -> None:
        code = ClassCode(cls, Operator)
        check_hooks(cls, Operator, code, OPERATOR_HOOKS, has_output=bool(ctx.outputs))
        self.operator = cls(ctx, params)
        self._name = cls.__name__
        self._ports = ports
        self._results = Results(cls, ports, OPERATOR_HOOKS.emitting, submits=code.submits())

    def wants_punctuation(self) -> bool:
        return getattr(self.operator.processPunctuation, "__func__", None) is not Operator.processPunctuation

    def restore(self, snapshot: bytes) -> None:
        if snapshot:
            restore: Callable[[object], object] = self.operator.restore
            refuse_unrun(restore(pickle.loads(snapshot)), f"{self._name}.restore")

    def ready(self) -> None:
        self.operator._tidejoin_ports = self._ports
        self.operator._tidejoin_results = self._results
        self._call("allPortsReady")

    def rows(self, batch: pa.RecordBatch, port: int) -> None:
        self._call("processBatch", batch, port)

    def punctuation(self, punctuation: Punctuation, port: int) -> None:
        self._call("processPunctuation", punctuation, port)

    def snapshot(self) -> bytes:
        """The pickled state, or no bytes if there is none."""
        state = self.operator.snapshot()
        refuse_unrun(state, f"{self._name}.snapshot")
        self._ports.flush()
        return b"" if state is None else dump(state, self.operator)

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
