"""The base class of the logic of an interval join.

One instance sees one left row, then the right rows that match it, then `on_close`. After a restart, a new
instance carries on from the last snapshot and does not see the left row again.
"""

from collections.abc import Mapping
from typing import Any, Literal

from . import Error

__all__ = ["IntervalLogic"]


class IntervalLogic:
    """`params` holds the operator's `WITH` options, and is set before `__init__` runs."""

    params: Mapping[str, str]

    def __init__(self, state: Any) -> None:  # noqa: ANN401
        """Takes `None` for a new left row, and otherwise what `snapshot` returned."""

    def on_value(self, side: Literal["left", "right"], value: dict[str, Any]) -> object:
        """Takes a row, which is the logic's to keep or change, and returns the rows to emit.

        They may be one row, a list of rows or a data frame, or they may be yielded.
        """
        return None

    def on_close(self) -> object:
        """Returns the rows to emit now that no more right rows can match."""
        return None

    def snapshot(self) -> Any:  # noqa: ANN401
        """Returns what a checkpoint pickles. There is no default, which would lose the left row."""
        raise Error(f"{type(self).__name__} cannot be checkpointed: give it a snapshot() method")
