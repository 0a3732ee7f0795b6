"""Checks the functions' arguments, and puts them as the engine takes them."""

import datetime
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from tidejoin import Error, _native
from tidejoin._joins.task import has_viewer

Length: TypeAlias = str | datetime.timedelta | int
Names: TypeAlias = Hashable | Sequence[Hashable]
T = TypeVar("T")

CLOSED = {
    "both": (True, True),
    "left": (True, False),
    "right": (False, True),
    "neither": (False, False),
    "none": (False, False),
}


def checked(argument: str, value: object, kind: type[T], example: str) -> T:
    if not isinstance(value, kind):
        raise Error(f"{argument} cannot be {value!r:.80}. Give it as in {argument}={example}")
    return value


def optional_text(argument: str, value: object, example: str) -> str | None:
    return None if value is None else checked(argument, value, str, example)


def name_of(argument: str, column: object) -> str:
    """A column's name as text. In pandas it can also be a number."""
    return str(column) if isinstance(column, numbers.Integral) else checked(argument, column, str, "'ts'")


def names_of(argument: str, columns: object) -> list[str]:
    if columns is None:
        return []
    is_list = isinstance(columns, list | tuple) or hasattr(columns, "to_list")
    return [name_of(argument, column) for column in (columns if is_list else [columns])]  # type: ignore[attr-defined]


def sides(argument: str, both: object, left: object, right: object) -> list[tuple[str, object]]:
    """Each side's value of an argument that has `left_` and `right_` forms, with its name."""
    if both is not None and left is not None and right is not None:
        raise Error(f"give either {argument}, or left_{argument} and right_{argument}")
    own = [(f"left_{argument}", left), (f"right_{argument}", right)]
    return [(argument, both) if value is None else (name, value) for name, value in own]


def times(on: object, left_on: object, right_on: object, takes_spans: bool) -> dict[str, Any]:
    starts, ends = [], []
    for argument, value in sides("on", on, left_on, right_on):
        names = names_of(argument, value)
        if not names:
            raise Error("name the time column with on='ts', or with both left_on and right_on")
        if len(names) > 1 + takes_spans:
            spans = ", or a (start, end) pair" if takes_spans else ""
            raise Error(f"{argument} takes the one column with the time{spans}. Keys go in by")
        starts.append(names[0])
        ends.append(names[1] if len(names) > 1 else None)
    return {"time": starts, "ends": ends}


def keys(by: object, left_by: object, right_by: object) -> list[list[str]]:
    left, right = (names_of(*side) for side in sides("by", by, left_by, right_by))
    if len(left) != len(right):
        raise Error(
            f"the left input has {len(left)} keys and the right has {len(right)}. "
            "Give left_by and right_by as many"
        )
    return [list(pair) for pair in zip(left, right, strict=True)]


def closed_ends(closed: object) -> tuple[bool, bool]:
    if not isinstance(closed, str) or closed not in CLOSED:
        raise Error(f"closed cannot be {closed!r:.80}. Give one of 'both', 'left', 'right', 'neither'")
    return CLOSED[closed]


def aggregates(agg: object) -> list[tuple[str, str]]:
    if not (
        isinstance(agg, Mapping)
        and agg
        and all(isinstance(text, str) for pair in agg.items() for text in pair)
    ):
        raise Error(
            "agg takes each result's name and its SQL, as in agg={'n': 'count(*)', 'top': 'max(bid)'}"
        )
    return list(agg.items())


def running(workers: object = None, memory: object = None) -> dict[str, Any]:
    if workers is not None and not (isinstance(workers, numbers.Integral) and 1 <= int(workers) <= 256):
        raise Error(f"workers cannot be {workers!r:.80}. Give a number from 1 to 256")
    size = f"{memory}B" if isinstance(memory, numbers.Integral) else optional_text("memory", memory, "'2GB'")
    return {"workers": workers, "memory": size, "is_watched": has_viewer()}


class Lengths:
    """Reads the lengths of one call, which are all durations, or all whole numbers as its times are."""

    def __init__(self) -> None:
        self.has_counts: bool | None = None

    def read(self, argument: str, length: object) -> int:
        """A length in nanoseconds, or as it is if it is a whole number."""
        is_count = False
        if isinstance(length, str):
            try:
                count = _native.parse_duration(length)
            except Error as error:
                raise Error(f"{argument}: {error}") from None
        elif isinstance(length, datetime.timedelta):
            micros = (length.days * 86_400 + length.seconds) * 1_000_000 + length.microseconds
            count = micros * 1_000 + getattr(length, "nanoseconds", 0)
        elif type(length).__name__ == "timedelta64":
            count = self.read(argument, str(length))
        elif isinstance(length, numbers.Integral) and not isinstance(length, bool):
            count, is_count = int(length), True
        else:
            raise Error(
                f"{argument} cannot be {length!r:.80}. Give it as text such as '5s', or as a timedelta, "
                "or as an int if the times are whole numbers"
            )
        if abs(count) >= 2**63 - 1:
            raise Error(f"{argument} is past the limit of 292 years. For no limit, give None")
        if count and self.has_counts not in (None, is_count):
            raise Error("some lengths are numbers and others are durations. Give each its unit, as in '5s'")
        self.has_counts = is_count if count else self.has_counts
        return count

    def limit(self, argument: str, length: object) -> int | None:
        return None if length is None else self.read(argument, length)

    def labelled(self, argument: str, lengths: object) -> list[tuple[str, int | None]]:
        """Each length, after what it adds to its columns' names. One that is not in a list adds nothing."""
        if not isinstance(lengths, list | tuple):
            return [("", self.limit(argument, lengths))]
        if not lengths:
            raise Error(f"{argument} is an empty list. Give it as in {argument}=['1s', '5s']")
        if argument == "before" and any(length is None for length in lengths):
            raise Error("a list of lengths cannot have None. Make another call, with before=None")
        counts = [self.read(argument, length) for length in lengths]
        labels = [
            str(length).replace(" ", "")
            if type(length) in (str, int) or self.has_counts
            else _native.format_duration(count)
            for length, count in zip(lengths, counts, strict=True)
        ]
        return [(f"_{label}", count) for label, count in zip(labels, counts, strict=True)]
