"""Output ports, which gather what is submitted and hand it on as batches of the declared schema.

On one port, rows and window markers leave in the order of submission. A batch has between 1 and
`BATCH_ROWS` rows. A row is copied when it is submitted, so later changes to it have no effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

import pyarrow as pa

from . import Error
from ._cells import Reader
from ._columns import Misfit
from ._frames import from_frame
from ._from_cells import from_cells

BATCH_ROWS = 8192


class Sink(Protocol):
    def rows(self, port: int, batch: pa.RecordBatch) -> None: ...

    def window(self, port: int) -> None: ...


class Port:
    def __init__(self, place: str, index: int, schema: pa.Schema, sink: Sink) -> None:
        self.place = place
        self._index = index
        self._schema = schema
        self._sink = sink
        self._reader = Reader(list(schema))
        self._cells: list[Any] = []
        self._full = BATCH_ROWS * len(schema)
        self._handed_on = 0

    def count(self) -> int:
        """How many rows have been added so far."""
        return self._handed_on + len(self._cells) // max(len(self._schema), 1)

    def add_row(self, row: object) -> None:
        cells, reader = self._cells, self._reader
        try:
            # `Reader.read`, spelled out to save a call for each row.
            if type(row) is dict and len(row) == reader.width:
                exact = reader.exact
                try:
                    cells += exact(row)
                except KeyError:
                    cells += reader.respell(row)
            else:
                cells += reader.respell(row)
        except Misfit as misfit:
            raise misfit.at(self.place) from None
        if len(cells) == self._full:
            self.flush()

    def add_batch(self, batch: object) -> None:
        self.flush()
        try:
            chunks = from_frame(batch, self._schema)
        except Misfit as misfit:
            raise misfit.at(self.place) from None
        for chunk in chunks:
            self._handed_on += chunk.num_rows
            for start in range(0, chunk.num_rows, BATCH_ROWS):
                self._sink.rows(self._index, chunk.slice(start, BATCH_ROWS))

    def add_window(self) -> None:
        self.flush()
        self._sink.window(self._index)

    def flush(self) -> None:
        """Rows that fail stay pending, so an operator that swallows the error cannot lose them quietly."""
        if not self._cells:
            return
        try:
            batch = from_cells(self._cells, self._schema)
        except Misfit as misfit:
            raise misfit.at(self.place) from None
        self._cells = []
        self._handed_on += batch.num_rows
        self._sink.rows(self._index, batch)


class Ports(dict[int, Port]):
    """Ports by number. Looking up any other number is an error that gives the reason."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __missing__(self, port: object) -> NoReturn:
        raise Error(f"cannot submit to port {port!r}: {self._reason}")

    def count(self) -> int:
        return sum(port.count() for port in self.values())

    def flush(self) -> None:
        for port in self.values():
            port.flush()


NOT_READY = Ports("nothing can be submitted before allPortsReady")
CLOSED = Ports("the ports are closed by the time of __del__; submit on the final marker instead")


def open_ports(operator: str, names: Sequence[str], schemas: Sequence[pa.Schema], sink: Sink) -> Ports:
    listed = ", ".join(f"{index} ({name})" for index, name in enumerate(names)) or "none"
    ports = Ports(f"the output ports of operator {operator!r} are: {listed}")
    for index, (name, schema) in enumerate(zip(names, schemas, strict=True)):
        ports[index] = Port(f"operator {operator!r}, output port {index} ({name})", index, schema, sink)
    return ports
