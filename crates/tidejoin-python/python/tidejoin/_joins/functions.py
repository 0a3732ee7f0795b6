"""The functions that join frames."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Literal, TypeAlias

from tidejoin import Error, _native
from tidejoin._joins import arguments
from tidejoin._joins.arguments import Length, Lengths, Names, checked
from tidejoin._joins.libraries import Frame, InMemory, Input, opened, with_streams_read
from tidejoin._joins.plan import Plan, assembled, warn_of_categories
from tidejoin._joins.task import outcome_of

Closed: TypeAlias = Literal["both", "left", "right", "neither", "none"]


def planned(
    function: Callable[..., Frame], given: dict[str, Any], own: dict[str, Any], lengths: Lengths
) -> Frame:
    """The plan or the result of a function that was `given` these arguments, and has read its `own`."""
    zone = given["tz"]
    call = {
        **arguments.times(given["on"], given["left_on"], given["right_on"], takes_spans=function is join),
        "keys": arguments.keys(given["by"], given["left_by"], given["right_by"]),
        "function": own,
        "has_counts": lengths.has_counts,
        "condition": arguments.optional_text("where", given["where"], "'bid > 0'"),
        "suffix": checked("suffix", given["suffix"], str, "'_right'"),
        "zone": str(zone)
        if isinstance(zone, tzinfo)
        else arguments.optional_text("tz", zone, "'Europe/Paris'"),
    }
    plan = Plan(function.__name__, given, call, function.__kwdefaults__ or {})
    return plan if given["lazy"] else plan.collect()


def asof(
    left: Frame,
    right: Frame,
    *,
    on: Names = None,
    by: Names = None,
    direction: Literal["backward", "forward", "nearest"] = "backward",
    tolerance: Length | None = None,
    allow_exact_matches: bool = True,
    offset: Length | Sequence[Length] | None = None,
    columns: Names = None,
    where: str | None = None,
    left_on: Names = None,
    right_on: Names = None,
    left_by: Names = None,
    right_by: Names = None,
    suffix: str = "_right",
    tz: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    lazy: bool = False,
) -> Frame:
    """Puts each left row beside the right row that is nearest in time, as `pandas.merge_asof` does.

    Neither input needs sorting. The result has the left's rows, order, index and types.

    Args:
        left: A pandas or Polars frame, a `LazyFrame`, anything with `__arrow_c_stream__`, or a path.
        right: Likewise, of any kind.
        on: The time column. If the sides' names differ, give `left_on` and `right_on`.
        by: The columns that must be equal. If the sides' names differ, give `left_by` and `right_by`.
        direction: Whether to look at or before the left time, at or after it, or both ways.
        tolerance: How far away a match can be, as text such as `"5s"` or as a `timedelta`.
        allow_exact_matches: Whether a right row at the very same time counts.
        offset: What to add to the left time first. Each of a list gives its own columns, such as `bid_5s`.
        columns: The right columns to add. By default, all but the time and the keys.
        where: A condition in SQL that a right row must pass before the nearest is chosen.
        suffix: What is added to a right column's name if the left has that name.
        tz: The zone of times that have none.
        workers: The number of threads. By default, one for each core.
        memory: What the join may hold before it goes to disk, such as `"2GB"`.
        lazy: Whether to return a `Plan`, and run nothing yet.

    >>> import pandas as pd, tidejoin as tj
    >>> at = lambda *times: pd.to_datetime([f"2026-03-04 {time}" for time in times])
    >>> trades = pd.DataFrame({"time": at("10:00:07", "10:00:02"), "sym": ["a", "a"]})
    >>> quotes = pd.DataFrame({"time": at("10:00:00", "10:00:05"), "sym": ["a", "a"], "bid": [9.5, 9.75]})
    >>> tj.asof(trades, quotes, on="time", by="sym")
                     time sym   bid
    0 2026-03-04 10:00:07   a  9.75
    1 2026-03-04 10:00:02   a  9.50
    """
    given, lengths = dict(locals()), Lengths()
    farthest = lengths.limit("tolerance", tolerance)
    if farthest is not None and farthest < 0:
        raise Error("tolerance cannot be negative. To look ahead, give direction='forward'")
    own = {
        "direction": checked("direction", direction, str, "'forward'"),
        "tolerance": farthest,
        "allow_exact_matches": checked("allow_exact_matches", allow_exact_matches, bool, "False"),
        "offsets": lengths.labelled("offset", 0 if offset is None else offset),
        "columns": None if columns is None else arguments.names_of("columns", columns),
    }
    return planned(asof, given, own, lengths)


def window(
    left: Frame,
    right: Frame,
    *,
    on: Names = None,
    by: Names = None,
    before: Length | Sequence[Length] | None = 0,
    after: Length | None = 0,
    closed: Closed = "both",
    agg: Mapping[str, str] = {"n": "count(*)"},
    where: str | None = None,
    left_on: Names = None,
    right_on: Names = None,
    left_by: Names = None,
    right_by: Names = None,
    suffix: str = "_right",
    tz: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    lazy: bool = False,
) -> Frame:
    """Adds to each left row aggregates of the right rows that are near it in time. No pair is built.

    The result has the left's rows, order, index and types. The other arguments are as in `asof`.

    Args:
        before: How long before the left time a right row can be, or `None` for no limit. Each of a list
            gives its own columns, such as `n_5s`.
        after: How long after it.
        closed: Which ends of that interval belong to it.
        agg: For each column to add, its name and an aggregate in SQL of the right's columns.

    >>> import polars as pl, tidejoin as tj
    >>> visits = pl.DataFrame({"day": [3, 9]})
    >>> orders = pl.DataFrame({"day": [1, 2, 8], "amount": [10, 20, 5]})
    >>> tj.window(visits, orders, on="day", before=3, agg={"spent": "sum(amount)"}).rows()
    [(3, 30), (9, 5)]
    """
    given, lengths = dict(locals()), Lengths()
    own = {
        "befores": lengths.labelled("before", before),
        "after": lengths.limit("after", after),
        "closed": arguments.closed_ends(closed),
        "aggregates": arguments.aggregates(agg),
    }
    return planned(window, given, own, lengths)


def pairs(given: dict[str, Any], lengths: Lengths, is_one_to_one: bool) -> dict[str, Any]:
    return {
        "before": lengths.limit("before", given["before"]),
        "after": lengths.limit("after", given["after"]),
        "closed": arguments.closed_ends(given.get("closed", "both")),
        "how": checked("how", given.get("how", "inner"), str, "'left'"),
        "is_one_to_one": is_one_to_one,
    }


def join(
    left: Frame,
    right: Frame,
    *,
    on: Names = None,
    by: Names = None,
    before: Length | None = 0,
    after: Length | None = 0,
    closed: Closed = "both",
    how: Literal["inner", "left", "right", "full", "outer", "semi", "anti"] = "inner",
    where: str | None = None,
    left_on: Names = None,
    right_on: Names = None,
    left_by: Names = None,
    right_by: Names = None,
    suffix: str = "_right",
    tz: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    lazy: bool = False,
) -> Frame:
    """Pairs each left row with every right row that is near it in time.

    The pairs are in the order of the left rows, and then of the right ones. The other arguments are as in
    `asof`.

    Args:
        on: The time column, or a `(start, end)` pair of columns. A time matches the spans that it is in,
            and a span those that it overlaps.
        before: How long before the left time a right row can be, or `None` for no limit.
        after: How long after it.
        closed: Which ends of that interval belong to it. If there are spans, which of their ends do.
        how: Which rows with no match are kept. `"semi"` and `"anti"` give left rows alone: those with a
            match, and those with none.

    >>> import polars as pl, tidejoin as tj
    >>> alarms = pl.DataFrame({"hour": [7, 15]})
    >>> shifts = pl.DataFrame({"start": [6, 14], "end": [14, 22], "crew": ["early", "late"]})
    >>> tj.join(alarms, shifts, left_on="hour", right_on=("start", "end"), closed="left").rows()
    [(7, 6, 14, 'early'), (15, 14, 22, 'late')]
    """
    given, lengths = dict(locals()), Lengths()
    return planned(join, given, pairs(given, lengths, is_one_to_one=False), lengths)


def match(
    left: Frame,
    right: Frame,
    *,
    on: Names = None,
    by: Names = None,
    before: Length | None = 0,
    after: Length | None = 0,
    where: str | None = None,
    left_on: Names = None,
    right_on: Names = None,
    left_by: Names = None,
    right_by: Names = None,
    suffix: str = "_right",
    tz: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    lazy: bool = False,
) -> Frame:
    """Pairs rows one to one, and says why each of the others has no partner. It returns a `Match`.

    Left rows choose in time order. Each takes the earliest right row that it can and that is still free.
    The arguments are as in `join`.

    >>> import polars as pl, tidejoin as tj
    >>> bank = pl.DataFrame({"day": [1, 2], "amount": [10, 10]})
    >>> ledger = pl.DataFrame({"day": [2], "amount": [10]})
    >>> result = tj.match(bank, ledger, on="day", by="amount", before=3, after=3)
    >>> result.pairs.rows(), result.left_only.rows()
    ([(1, 10, 2)], [(2, 10, 'taken')])
    """
    given, lengths = dict(locals()), Lengths()
    return planned(match, given, pairs(given, lengths, is_one_to_one=True), lengths)


def sql(query: str, **frames: Frame) -> Frame:
    """Runs a query as `tidejoin sql` does. Each keyword names a frame or a path as a table.

    The result is of the first frame's kind, or else an Arrow table. It is `None` if the text has no bare
    `SELECT`.

    >>> import polars as pl, tidejoin as tj
    >>> trades, quotes = pl.DataFrame({"n": [7]}), pl.DataFrame({"n": [0, 5, 9], "bid": [1, 2, 3]})
    >>> tj.sql("SELECT * FROM t ASOF JOIN q USING (n)", t=trades, q=quotes).rows()
    [(7, 2)]
    """
    text = checked("query", query, str, "'SELECT * FROM trades'")
    inputs = [opened(name, frame) for name, frame in with_streams_read(frames).items()]
    tables = [(own.name, own.lend(lambda _: True)) for own in inputs]
    for name, table in tables:
        warn_of_categories(name, table, [text])
    results = outcome_of(_native.start_query(text, tables, arguments.running()))
    first = next((own for own in inputs if isinstance(own, InMemory)), Input("", None))
    return next((assembled(table, layout, [first]) for table, layout in results), None)
