"""Answers the engine's requests, one at a time.

An answer is any number of `rows` and `window` frames and then one `done` or `error`; no output is held back
past `done`. After an error or a hang-up the process exits without running any more of the user's code.
"""

import gc
import os
import sys
from contextlib import suppress
from typing import Any, BinaryIO

from ._from_arrow import to_datetime, to_rows
from ._instance import Instance
from ._loading import load_class
from ._logics import Logics
from ._ports import open_ports
from ._tracebacks import describe
from ._wire import Header, HungUp, Wire, read_batch, read_port_schemas
from .interval import IntervalLogic
from .streams import Context, Punctuation

# The fields and the body of a `done` frame.
_Answer = tuple[Header, bytes]

_LEFT, _RIGHT = 0, 1
# A batch of rows is many objects that die together. At Python's default, the collector scans them in vain.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def serve(reader: BinaryIO, writer: BinaryIO) -> None:
    """Returns only after `stop`."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    wire = Wire(reader, writer)
    try:
        _answer_until_stop(wire)
        # The user's objects are out of reach now; this closes the files of those that are in a cycle.
        gc.collect()
        _flush_prints()
        wire.send({"type": "done"})
    except HungUp:
        _flush_prints()
        os._exit(0)
    except BaseException as error:
        _flush_prints()
        with suppress(HungUp):
            wire.send({"type": "error", "message": describe(error)})
        os._exit(1)


def _answer_until_stop(wire: Wire) -> None:
    request, body = wire.receive()
    cls = load_class(request["file"], request["class"])
    wire.send({"type": "done", "is_interval": issubclass(cls, IntervalLogic)})

    request, body = wire.receive()
    if request["type"] == "stop":
        return
    subject = _start(cls, request, body, wire)
    wants_punctuation = isinstance(subject, Instance) and subject.wants_punctuation()
    wire.send({"type": "done", "wants_punctuation": wants_punctuation})

    while True:
        request, body = wire.receive()
        if request["type"] == "stop":
            break
        if isinstance(subject, Instance):
            fields, body = _answer_operator(subject, request, body)
        else:
            fields, body = _answer_logics(subject, request, body)
        wire.send({"type": "done", **fields}, body)
    if isinstance(subject, Instance):
        subject.stop()


def _start(cls: type[Any], request: Header, body: bytes, wire: Wire) -> Instance | Logics:
    name, inputs, outputs = request["name"], tuple(request["inputs"]), tuple(request["outputs"])
    ports = open_ports(name, outputs, read_port_schemas(body), wire)
    if issubclass(cls, IntervalLogic):
        return Logics(cls, request["params"], ports[0])
    ctx = Context(
        name=name, worker=request["worker"], workers=request["workers"], inputs=inputs, outputs=outputs
    )
    return Instance(cls, ctx, request["params"], ports)


def _answer_operator(instance: Instance, request: Header, body: bytes) -> _Answer:
    match request["type"]:
        case "restore":
            instance.restore(body)
        case "ready":
            instance.ready()
        case "rows":
            instance.rows(read_batch(body), request["port"])
        case "punctuation":
            time = to_datetime(request["time"]) if request["kind"] == "watermark" else None
            instance.punctuation(Punctuation(request["kind"], time), request["port"])
        case "snapshot":
            return {}, instance.snapshot()
        case other:
            raise ValueError(f"an Operator has no request {other!r}")
    return {}, b""


def _answer_logics(logics: Logics, request: Header, body: bytes) -> _Answer:
    match request["type"]:
        case "ready":
            pass
        case "visit":
            split = request["left_bytes"]
            _visit(logics, request["steps"], body[:split], body[split:])
        case "save":
            saved = logics.save()
            return {"ids": list(saved), "lengths": list(map(len, saved.values()))}, b"".join(saved.values())
        case "revive":
            start = 0
            for number, length in zip(request["ids"], request["lengths"], strict=True):
                logics.revive(number, body[start : start + length])
                start += length
        case other:
            raise ValueError(f"an IntervalLogic has no request {other!r}")
    return {}, b""


def _visit(logics: Logics, steps: list[int], left: bytes, right: bytes) -> None:
    lefts, rights = (iter(to_rows(read_batch(side)) if side else ()) for side in (left, right))
    for number, kind in zip(steps[::2], steps[1::2], strict=True):
        if kind == _LEFT:
            logics.left(number, next(lefts))
        elif kind == _RIGHT:
            logics.right(number, next(rights))
        else:
            logics.close(number)
    logics.output.flush()


def _flush_prints() -> None:
    for stream in (sys.stdout, sys.stderr):
        # The user's code may have closed or removed it.
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
