"""The base class of an operator with ports.

An instance gets its calls on one thread, in this order: `__init__`, `restore` after a restart,
`allPortsReady`, tuples and punctuations, one final marker for each input port, `__del__`.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import pyarrow as pa

from . import Error
from ._from_arrow import to_rows
from ._ports import NOT_READY, Ports
from ._results import Results

__all__ = ["Context", "Operator", "Punctuation"]


@dataclass(frozen=True, kw_only=True)
class Context:
    """Where an instance runs: on `worker`, from 0, of `workers`. The ports' names are in port order."""

    name: str
    worker: int
    workers: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Punctuation:
    """A marker between rows. Only a watermark has a `time`, which is naive and in UTC."""

    kind: Literal["watermark", "window", "final"]
    time: datetime | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("watermark", "window", "final"):
            raise Error(f"a punctuation's kind is 'watermark', 'window' or 'final', not {self.kind!r}")
        if (self.kind == "watermark") != (self.time is not None):
            raise Error("a watermark has a time, and no other punctuation does")


class Operator:
    """Override the calls that you need, and submit from `allPortsReady` or any `process` method.

    Those methods may instead yield rows, or return them if the class never submits. Such rows go to port 0.
    """

    ctx: Context
    # Named so as not to meet an attribute of a subclass.
    _tidejoin_ports: Ports = NOT_READY
    _tidejoin_results: Results | None = None

    def __init__(self, ctx: Context, params: dict[str, str] | None = None) -> None:
        """A subclass takes `(ctx, params)`, the latter from `WITH`, and calls `super().__init__(ctx)`."""
        self.ctx = ctx

    def allPortsReady(self) -> object:
        """Called once, before any input."""
        return None

    def processTuple(self, stream_tuple: dict[str, Any], port: int) -> object:
        """Takes one row, which is the operator's to keep or change."""
        return None

    def processBatch(self, batch: pa.RecordBatch, port: int) -> object:
        """Takes rows as Arrow. Unless overridden, hands each of them to `processTuple`."""
        process, results = self.processTuple, self._tidejoin_results
        for row in to_rows(batch):
            result = process(row, port)
            if result is not None and results is not None:
                results.take(result, "processTuple")
        return None

    def processPunctuation(self, punctuation: Punctuation, port: int) -> object:
        """Takes a marker, after the rows that came before it on that port."""
        return None

    def submitTuple(self, stream_tuple: object, port: int = 0) -> None:
        """Sends a copy of a dict, a named tuple or a pandas Series. Its values are checked later."""
        self._tidejoin_ports[port].add_row(stream_tuple)

    def submitBatch(self, batch: object, port: int = 0) -> None:
        """Sends an Arrow table or a data frame, whose columns are matched by name and cast as declared."""
        self._tidejoin_ports[port].add_batch(batch)

    def submitPunctuation(self, punctuation: Punctuation, port: int = 0) -> None:
        """Sends a window marker. Watermarks and final markers move on by themselves, and are ignored."""
        output = self._tidejoin_ports[port]
        if not isinstance(punctuation, Punctuation):
            raise Error(f"{output.place}: submitPunctuation takes a Punctuation, not {punctuation!r}")
        if punctuation.kind == "window":
            output.add_window()

    def snapshot(self) -> Any:  # noqa: ANN401
        """Returns what a checkpoint pickles, or `None` to keep no state."""
        return None

    def restore(self, state: Any) -> None:  # noqa: ANN401
        """Takes back what `snapshot` returned, unless that was `None`."""
        raise Error(f"{type(self).__name__} has a snapshot to take back: give it a restore(state) method")

    def __del__(self) -> None:
        """Called once, when the job stops in good order."""
