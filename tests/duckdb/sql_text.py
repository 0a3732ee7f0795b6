"""Finds the parts of a piece of SQL, minding its brackets and quotes."""

import re
from collections.abc import Callable

FLAGS = re.IGNORECASE | re.DOTALL
TEXT = r"'[^']*'"


def without_comments(sql: str) -> str:
    return re.sub(rf"({TEXT})|--[^\n]*", lambda match: match[1] or "", sql)


def top_level(sql: str) -> str:
    """Blanks out what is in quotes or brackets, and stops at a bracket that closes one opened earlier."""
    kept, depth = [], 0
    for character in re.sub(TEXT, lambda match: "_" * len(match[0]), sql):
        depth -= character in ")]"
        if depth < 0:
            break
        kept.append("_" if depth else character)
        depth += character in "(["
    return "".join(kept)


def split(sql: str, separator: str = ",") -> list[str]:
    """The parts between the matches of a pattern that are outside all quotes and brackets."""
    parts, start = [], 0
    for match in re.finditer(separator, top_level(sql), FLAGS):
        parts.append(sql[start : match.start()])
        start = match.end()
    return [part.strip() for part in [*parts, sql[start:]] if part.strip()]


def up_to_bracket(sql: str) -> tuple[str, str]:
    """Takes the text after an opening bracket, and gives what is before and after the closing one."""
    end = len(top_level(sql))
    return sql[:end], sql[end + 1 :]


def replace_calls(sql: str, name: str, replace: Callable[[list[str]], str | None]) -> str:
    """Replaces each call of a function with what is made of its arguments, unless that is None."""
    for match in reversed(list(re.finditer(rf"\b{name}\s*\(", sql, FLAGS))):
        arguments, rest = up_to_bracket(sql[match.end() :])
        if (replacement := replace(split(arguments))) is not None:
            sql = sql[: match.start()] + replacement + rest
    return sql
