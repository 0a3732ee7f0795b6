"""The engine's half of the protocol, over a real child process. It shares no code with the package."""

import json
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

ROOT = Path(__file__).parent.parent
IDS = pa.schema([("id", pa.int64())])
PRELUDE = "from tidejoin import streams\nfrom tidejoin.interval import IntervalLogic\n"


def ipc(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(sink.getvalue())


def ids(*values: int) -> bytes:
    return ipc(pa.record_batch([list(values)], schema=IDS))


class Failed(Exception):
    """The child sent an error frame."""


@dataclass
class Answer:
    header: dict[str, Any]
    body: bytes
    # Each port with its batch, or with `None` for a window marker.
    output: list[tuple[int, Any]]

    def rows(self) -> list[dict[str, Any]]:
        return [row for _, batch in self.output for row in batch.to_pylist()]


class Child:
    def __init__(self, folder: Path, python: Sequence[str] = (sys.executable,)) -> None:
        self.folder = folder
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(60)
        self._reader = self.socket.makefile("rb")
        command = [*python, "-c", (ROOT / "bootstrap.py").read_text()]
        with theirs, (folder / "printed").open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=log, stderr=log, cwd=folder
            )
        self.send({"sources": {file.name: file.read_text() for file in (ROOT / "tidejoin").glob("*.py")}})

    def printed(self) -> str:
        return (self.folder / "printed").read_text()

    def send(self, header: Mapping[str, object], body: bytes = b"") -> None:
        text = json.dumps(header).encode()
        self.socket.sendall(struct.pack("<IQ", len(text), len(body)) + text + body)

    def ask(self, request: str, body: bytes = b"", /, **fields: object) -> Answer:
        self.send({"type": request, **fields}, body)
        output: list[tuple[int, Any]] = []
        while True:
            header_length, body_length = struct.unpack("<IQ", self._reader.read(12))
            header, body = json.loads(self._reader.read(header_length)), self._reader.read(body_length)
            if header["type"] == "done":
                return Answer(header, body, output)
            if header["type"] == "error":
                assert self.process.wait(30) == 1
                raise Failed(header["message"])
            [batch] = pa.ipc.open_stream(body) if header["type"] == "rows" else [None]
            output.append((header["port"], batch))

    def load(self, source: str, file: str = "op.py") -> Answer:
        (self.folder / file).write_text(PRELUDE + source)
        return self.ask("load", b"", **{"file": str(self.folder / file), "class": "Op"})

    def start(self, *outputs: pa.Schema) -> Answer:
        names = [f"out{port}" for port in range(len(outputs))]
        schema = pa.schema([(name, pa.struct(list(port))) for name, port in zip(names, outputs, strict=True)])
        body = bytes(schema.serialize())
        return self.ask(
            "start", body, name="op", worker=1, workers=3, params={"n": "7"}, inputs=["a", "b"], outputs=names
        )

    def run(self, source: str, *outputs: pa.Schema) -> "Child":
        self.load(source)
        self.start(*(outputs or [IDS]))
        self.ask("ready")
        return self

    def hang_up(self) -> None:
        self._reader.close()
        self.socket.close()


Spawn = Callable[..., Child]
