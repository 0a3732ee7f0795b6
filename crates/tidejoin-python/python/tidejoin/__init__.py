"""Joins of DataFrames by time, and Python operators for tidejoin's jobs.

The public names are those in `__all__`, here and in `streams`, `interval` and `testing`.
"""

import importlib.util
from typing import TYPE_CHECKING

__all__ = ["Error", "Match", "Plan", "asof", "join", "match", "sql", "window"]


class Error(Exception):
    """A join was given a wrong argument or bad data, or an operator broke a rule."""


if TYPE_CHECKING:
    from tidejoin._joins import Match, Plan, asof, join, match, sql, window
else:
    if not importlib.util.find_spec("tidejoin._native"):
        __all__ = ["Error"]

    def __getattr__(name: str) -> object:
        """Loads the engine when a join is first named, since operators have no need of it."""
        if name not in ("Match", "Plan", "asof", "join", "match", "sql", "window"):
            raise AttributeError(f"module 'tidejoin' has no attribute {name!r}")
        if name not in __all__:
            raise _NoEngine(
                f"tidejoin.{name} needs the engine, which is not in an operator's process or in the package "
                "for operators alone. Install the wheel, as the README says"
            )
        return getattr(importlib.import_module("tidejoin._joins"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    class _NoEngine(Error, AttributeError):
        pass
