"""The life of one `Operator`, the same under the engine and in a test.

Its ports are open from `allPortsReady` until just before `__del__`, which runs at most once.
"""

import pickle

import pyarrow as pa

from ._ports import CLOSED, Ports
from ._snapshots import dump
from .streams import Context, Operator, Punctuation


class Instance:
    def __init__(self, cls: type[Operator], ctx: Context, params: dict[str, str], ports: Ports) -> None:
        self.operator = cls(ctx, params)
        self._ports = ports

    def wants_punctuation(self) -> bool:
        return getattr(self.operator.processPunctuation, "__func__", None) is not Operator.processPunctuation

    def restore(self, snapshot: bytes) -> None:
        if snapshot:
            self.operator.restore(pickle.loads(snapshot))

    def ready(self) -> None:
        self.operator._tidejoin_ports = self._ports
        self.operator.allPortsReady()
        self._ports.flush()

    def rows(self, batch: pa.RecordBatch, port: int) -> None:
        self.operator.processBatch(batch, port)
        self._ports.flush()

    def punctuation(self, punctuation: Punctuation, port: int) -> None:
        self.operator.processPunctuation(punctuation, port)
        self._ports.flush()

    def snapshot(self) -> bytes:
        """The pickled state, or no bytes if there is none."""
        state = self.operator.snapshot()
        self._ports.flush()
        return b"" if state is None else dump(state, self.operator)

    def stop(self) -> None:
        """Calls `__del__` itself: the collector would hide its exceptions, or never get to it."""
        self.operator._tidejoin_ports = CLOSED
        try:
            self.operator.__del__()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Keeps the collector from calling `__del__`, by moving the object to a subclass that empties it."""
        cls = type(self.operator)
        self.operator.__class__ = type(cls.__name__, (cls,), {"__slots__": (), "__del__": Operator.__del__})
