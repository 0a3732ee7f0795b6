"""Python operators for tidejoin.

The public names are `Error` and those that `streams`, `interval` and `testing` list in `__all__`.
"""

__all__ = ["Error"]


class Error(Exception):
    """An operator broke a rule: it submitted a row that does not fit, say, or to a port that it lacks."""
