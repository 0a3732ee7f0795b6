"""Joins of DataFrames. The engine matches the rows; this package checks arguments and copies columns."""

from tidejoin._joins.functions import asof, join, match, sql, window
from tidejoin._joins.plan import Match, Plan

__all__ = ["Match", "Plan", "asof", "join", "match", "sql", "window"]
