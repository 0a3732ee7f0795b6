"""Frames on the socket to the engine.

A frame is the length of its header (u32) and of its body (u64), both little-endian, then the header, which
is JSON in UTF-8, then the body. A body of rows is an Arrow IPC stream with one batch.
"""

from __future__ import annotations

import json
import struct
from typing import Any, BinaryIO

import pyarrow as pa

Header = dict[str, Any]

_LENGTHS = struct.Struct("<IQ")


class HungUp(BaseException):
    """The engine has closed the socket. An operator's `except Exception` lets this through."""


class Wire:
    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        self._reader = reader
        self._writer = writer

    def receive(self) -> tuple[Header, bytes]:
        header_length, body_length = _LENGTHS.unpack(self._read(_LENGTHS.size))
        return json.loads(self._read(header_length)), self._read(body_length)

    def send(self, header: Header, body: bytes | pa.Buffer = b"") -> None:
        text = json.dumps(header).encode()
        try:
            self._writer.write(_LENGTHS.pack(len(text), len(body)) + text)
            self._writer.write(body)
            self._writer.flush()
        except ConnectionError:
            raise HungUp from None

    def rows(self, port: int, batch: pa.RecordBatch) -> None:
        body = pa.BufferOutputStream()
        with pa.ipc.new_stream(body, batch.schema) as stream:
            stream.write_batch(batch)
        self.send({"type": "rows", "port": port}, body.getvalue())

    def window(self, port: int) -> None:
        self.send({"type": "window", "port": port})

    def _read(self, length: int) -> bytes:
        try:
            data = self._reader.read(length)
        except ConnectionError:
            raise HungUp from None
        if len(data) < length:
            raise HungUp
        return data


def read_batch(body: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(body).read_next_batch()


def read_port_schemas(body: bytes) -> list[pa.Schema]:
    """Reads a stream with only a schema, whose fields are structs of the columns of each port."""
    return [pa.schema(list(field.type)) for field in pa.ipc.open_stream(body).schema]
