"""Runs an operator or an interval logic in a unit test, with no engine.

The order of calls, the pickling of snapshots and the conversion of output are the engine's own code.
Exceptions reach the test as they were raised.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, Generic, TypeVar

import pyarrow as pa

from . import Error
from ._cells import Reader
from ._columns import Misfit
from ._frames import from_frame, is_frame
from ._from_arrow import to_rows
from ._from_cells import from_cells
from ._instance import Instance
from ._logics import Logics
from ._ports import open_ports
from .interval import IntervalLogic
from .streams import Context, Operator, Punctuation

__all__ = ["Harness", "run_interval"]

_Operator = TypeVar("_Operator", bound=Operator)


class _Recorder:
    def __init__(self, ports: int) -> None:
        self.items: list[list[Any]] = [[] for _ in range(ports)]

    def rows(self, port: int, batch: pa.RecordBatch) -> None:
        self.items[port] += to_rows(batch)

    def window(self, port: int) -> None:
        self.items[port].append(Punctuation("window"))


class Harness(Generic[_Operator]):
    """An operator on worker 0 of 1, built and made ready. Ports are given by name and schema, in order."""

    def __init__(
        self,
        cls: type[_Operator],
        *,
        inputs: Mapping[str, pa.Schema],
        outputs: Mapping[str, pa.Schema],
        params: Mapping[str, str] | None = None,
    ) -> None:
        self._cls = cls
        self._ctx = Context(
            name=cls.__name__, worker=0, workers=1, inputs=tuple(inputs), outputs=tuple(outputs)
        )
        self._params = dict(params or {})
        self._open_inputs = dict(enumerate(inputs.values()))
        self._recorder = _Recorder(len(outputs))
        self._ports = open_ports(cls.__name__, list(outputs), list(outputs.values()), self._recorder)
        self._finished = False
        self._start(b"")

    @property
    def operator(self) -> _Operator:
        """The current instance, which `restart` replaces."""
        assert isinstance(self._instance.operator, self._cls)
        return self._instance.operator

    def send(self, rows: Iterable[object] | pa.RecordBatch, port: int = 0) -> None:
        """Delivers rows as one batch of the port's schema, or a table or a data frame as its batches."""
        schema = self._input_schema(port)
        try:
            if is_frame(rows):
                batches = from_frame(rows, schema)
            else:
                read = Reader(list(schema)).read
                batches = [from_cells([cell for row in rows for cell in read(row)], schema)]
        except Misfit as misfit:
            raise misfit.at(f"input port {port} ({self._ctx.inputs[port]})") from None
        for batch in batches:
            if batch.num_rows:
                self._instance.rows(batch, port)

    def punctuate(self, punctuation: Punctuation, port: int = 0) -> None:
        """Delivers a marker. A final one ends the port."""
        self._input_schema(port)
        if punctuation.kind == "final":
            del self._open_inputs[port]
        self._instance.punctuation(punctuation, port)

    def restart(self) -> None:
        """Takes a snapshot and carries on in a new instance. As in a crash, the old one gets no `__del__`."""
        if self._finished:
            raise Error("the operator has finished")
        snapshot = self._instance.snapshot()
        self._instance.abandon()
        self._start(snapshot)

    def finish(self) -> None:
        """Delivers the final marker of each port that has not had one, and then calls `__del__`."""
        for port in list(self._open_inputs):
            self.punctuate(Punctuation("final"), port)
        if not self._finished:
            self._finished = True
            self._instance.stop()

    def output(self, port: int = 0) -> list[Any]:
        """What has left a port so far, in order: rows as dicts, window markers as `Punctuation`."""
        return list(self._recorder.items[port])

    def _start(self, snapshot: bytes) -> None:
        self._instance = Instance(self._cls, self._ctx, dict(self._params), self._ports)
        self._instance.restore(snapshot)
        self._instance.ready()

    def _input_schema(self, port: int) -> pa.Schema:
        if port not in self._open_inputs:
            raise Error(f"input port {port!r} does not exist, or has had its final marker")
        return self._open_inputs[port]


def run_interval(
    cls: type[IntervalLogic],
    left: dict[str, Any],
    rights: Iterable[dict[str, Any]],
    *,
    output: pa.Schema,
    params: Mapping[str, str] | None = None,
    restart: bool = False,
) -> list[dict[str, Any]]:
    """Returns what a logic emits for one left row and its matches, of which it gets copies.

    With `restart`, the logic is rebuilt from its pickled snapshot after every row.
    """
    recorder = _Recorder(1)
    logics = Logics(cls, dict(params or {}), open_ports(cls.__name__, ["output"], [output], recorder)[0])
    for deliver, row in [(logics.left, left), *((logics.right, right) for right in rights)]:
        deliver(0, deepcopy(row))
        if restart:
            logics.revive(0, logics.save()[0])
    logics.close(0)
    logics.output.flush()
    return recorder.items[0]
