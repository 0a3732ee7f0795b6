"""Waits for the engine in short steps, between which Python can raise `KeyboardInterrupt`."""

import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from tidejoin import _native

Outcome: TypeAlias = Any

SECONDS_BEFORE_PROGRESS = 1.0
BAR_WIDTH = 20


def has_viewer() -> bool:
    """Whether standard error is a terminal, or a cell of a notebook."""
    stream = sys.stderr
    is_cell = type(stream).__module__.startswith(("ipykernel", "marimo"))
    return is_cell or (hasattr(stream, "isatty") and not stream.closed and stream.isatty())


class Progress:
    """One line, which shows once a call has taken a while and is erased when it ends."""

    def __init__(self, task: _native.Task) -> None:
        self.task = task
        self.start = time.monotonic()
        self.line = ""
        self.width = 0

    def draw(self) -> None:
        seconds = time.monotonic() - self.start
        if seconds < SECONDS_BEFORE_PROGRESS or not has_viewer():
            return
        share = self.task.progress()
        bar = "" if share is None else f"[{'#' * int(share * BAR_WIDTH):{BAR_WIDTH}}] {share:.0%} read, "
        self.show(f"tidejoin: {bar}{seconds:.0f} s")

    def show(self, line: str) -> None:
        # Ctrl-C can come at any step, and the line must still be erased.
        self.width = max(self.width, len(line))
        if line != self.line:
            self.line = line
            print(f"\r{line:{self.width}}", end="" if line else "\r", file=sys.stderr, flush=True)


def warn(warning: str) -> None:
    """Gives a warning as from the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def next_event(task: _native.Task) -> Outcome:
    progress = Progress(task)
    try:
        while (event := task.poll()) is None:
            progress.draw()
        return event
    finally:
        progress.show("")
        for warning in _native.take_warnings():
            warn(warning)


def outcome_of(task: _native.Task) -> Outcome:
    try:
        return next_event(task)
    finally:
        task.close()


def batches_of(task: _native.Task) -> Iterator[pa.RecordBatch]:
    try:
        while isinstance(event := next_event(task), pa.RecordBatch):
            yield event
    finally:
        task.close()
