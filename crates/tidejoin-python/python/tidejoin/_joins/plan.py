"""A join that has not run yet, and how the engine's answer becomes a frame."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from tidejoin import Error, _native
from tidejoin._joins import arguments
from tidejoin._joins.libraries import Frame, InMemory, Input, check_input, opened, with_streams_read
from tidejoin._joins.task import batches_of, outcome_of, warn

# For each column: its name, its index in the engine's table, and its input and its index there if the
# table has only the numbers of its rows.
Layout: TypeAlias = list[tuple[str, int, tuple[int, int] | None]]

ORDERING = re.compile(
    r"<(?!>)|(?<!<)>|\b(between|order|least|greatest|(arg_)?(min|max)(_by)?)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Match:
    """The result of `match`. Each row of either input is in exactly one of the three frames.

    >>> import pyarrow as pa, tidejoin as tj
    >>> result = tj.match(pa.table({"n": [1, 5]}), pa.table({"n": [1]}), on="n")
    >>> result.left_only.to_pylist()
    [{'n': 5, 'reason': 'outside interval'}]
    """

    pairs: Frame
    left_only: Frame
    right_only: Frame


def assembled(table: pa.Table, layout: Layout, inputs: Sequence[Input], keeps_left: bool = False) -> Frame:
    """A result, in the library of the first input. If it `keeps_left`, it has that one's rows in order."""
    left, answers = inputs[0], table.columns
    is_extended = keeps_left and isinstance(left, InMemory)
    layout = [own for own in layout if not (is_extended and own[2] and own[2][0] == 0)]
    wanted: dict[tuple[int, int], set[int]] = {}
    for _, index, source in layout:
        if source:
            wanted.setdefault((index, source[0]), set()).add(source[1])
    copies = {
        (index, (side, column)): values
        for (index, side), own in wanted.items()
        for column, values in zip(
            sorted(own), inputs[side].take(sorted(own), answers[index], left), strict=True
        )
    }
    columns = [
        (inputs[source[0]].label(source[1], name), copies[index, source])
        if source
        else (name, left.adopt(answers[index]))
        for name, index, source in layout
    ]
    return left.extend(columns) if is_extended else left.assemble(columns)


def is_mentioned(name: str, texts: Sequence[str], pattern: str = "{}") -> bool:
    """Whether some SQL has a column's name, at the `{}` of a pattern. By default it may be part of a word."""
    spelled = re.sub('(["`])', r"\1\1?", re.escape(name.lower()))
    return any(re.search(pattern.replace("{}", spelled), text.lower()) for text in texts)


def warn_of_categories(name: str, lent: Frame, texts: Sequence[str]) -> None:
    """Warns of the ordered categoricals that SQL may compare, if their order as text is another."""
    texts = [text for text in texts if ORDERING.search(text)]
    for field, column in zip(lent.schema, lent.columns, strict=True) if isinstance(lent, pa.Table) else ():
        is_ordered = pa.types.is_dictionary(field.type) and field.type.ordered and column.num_chunks
        if is_ordered and is_mentioned(field.name, texts, r"(?<!\w){}(_right)?(?!\w)"):
            categories = [own for own in column.chunk(0).dictionary.to_pylist() if isinstance(own, str)]
            if categories != sorted(categories):
                warn(
                    f"{name}: SQL compares and sorts the column {field.name!r} as text, and not in the "
                    "order of its categories. For that order, add a column with their codes"
                )


def described(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return repr(os.fspath(value))
    kind = type(value)
    shape = getattr(value, "shape", None) if kind.__name__ in ("DataFrame", "Table") else None
    return f"<{kind.__module__.split('.')[0]} {kind.__name__}{f' of {shape[0]:,} rows' if shape else ''}>"


class Plan:
    """A join that has not run yet, from any of the functions with `lazy=True`.

    Each method reads the inputs anew, except a stream, which is kept. For `match`, all but `collect` are
    about the pairs.

    >>> import pyarrow as pa, tidejoin as tj
    >>> tj.join(pa.table({"n": [1, 5]}), "b.parquet", on="n", after=2, lazy=True)
    tidejoin.join(<pyarrow Table of 2 rows>, 'b.parquet', on='n', after=2, lazy=True)
    """

    def __init__(
        self, function: str, given: dict[str, Any], call: dict[str, Any], defaults: dict[str, Any]
    ) -> None:
        self._function = function
        self._given = given
        self._call = call
        self._defaults = defaults
        self._inputs = {side: given[side] for side in ("left", "right")}
        check_input("left", given["left"])
        check_input("right", given["right"])
        arguments.running(given["workers"], given["memory"])

    def __repr__(self) -> str:
        own = {name: self._given[name] for name in self._defaults}
        shown = [
            f"{name}={value!r}" for name, value in own.items() if repr(value) != repr(self._defaults[name])
        ]
        inputs = [described(self._given[side]) for side in ("left", "right")]
        return f"tidejoin.{self._function}({', '.join(inputs + shown)})"

    def _start(self, action: str, path: str | None = None) -> tuple[_native.Task, list[Input]]:
        call = dict(self._call)
        texts = [call["condition"] or "", *(text for _, text in call["function"].get("aggregates", []))]
        self._inputs = with_streams_read(self._inputs)
        inputs = []
        for index, side in enumerate(("left", "right")):
            named = [
                pair[index] for pair in (call["time"], call["ends"], *call["keys"]) if pair[index] is not None
            ]
            is_needed = self._needed(named, texts)
            # These keep the left's index as it is, and leave out the right's, as `merge_asof` does.
            if self._function in ("asof", "window") and (index or action == "collect"):
                picked = named + (call["function"].get("columns") or [] if index else [])
                word = rf"(?<!\w){{}}({re.escape(call['suffix'].lower())})*(?!\w)"
                inputs.append(opened(side, self._inputs[side], self._needed(picked, texts, word)))
            else:
                inputs.append(opened(side, self._inputs[side]))
            call[side] = inputs[-1].lend(is_needed if action == "collect" else lambda _: True)
            warn_of_categories(side, call[side], texts)
        running = arguments.running(self._given["workers"], self._given["memory"])
        return _native.start_join(call, running, action, path), inputs

    @staticmethod
    def _needed(named: list[str], texts: list[str], pattern: str = "{}") -> Callable[[str], bool]:
        """The test for the columns that the engine may read. It finds names in any case, and `a.b` in `a`."""
        folded = [name.strip().lower() + "." for name in named]
        return lambda name: (
            any(own.startswith(name.strip().lower() + ".") for own in folded)
            or is_mentioned(name, texts, pattern)
        )

    def collect(self) -> Frame:
        """Runs the join, and returns what the function does without `lazy`.

        >>> import pyarrow as pa, tidejoin as tj
        >>> plan = tj.join(pa.table({"n": [1, 5]}), pa.table({"n": [2]}), on="n", after=2, lazy=True)
        >>> plan.collect().to_pylist()
        [{'n': 1, 'n_right': 2}]
        """
        task, inputs = self._start("collect")
        keeps_left = self._function in ("asof", "window")
        results = [assembled(table, layout, inputs, keeps_left) for table, layout in outcome_of(task)]
        return Match(*results) if self._function == "match" else results[0]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yields the result as Arrow batches, so that it need not fit in memory. Pairs come in any order.

        >>> import pyarrow as pa, tidejoin as tj
        >>> plan = tj.join(pa.table({"n": [1, 5]}), pa.table({"n": [2]}), on="n", after=2, lazy=True)
        >>> sum(batch.num_rows for batch in plan.batches())
        1
        """
        yield from batches_of(self._start("batches")[0])

    def write(self, path: "str | os.PathLike[str]") -> None:
        """Writes the rows of `batches` to a Parquet, CSV or JSON lines file, as its extension says.

        >>> import pyarrow as pa, tidejoin as tj
        >>> plan = tj.join(pa.table({"n": [1, 5]}), pa.table({"n": [2]}), on="n", after=2, lazy=True)
        >>> plan.write("pairs.csv")
        >>> open("pairs.csv").read().split()
        ['n,n_right', '1,2']
        """
        if not isinstance(path, str | os.PathLike) or not os.path.splitext(path)[1]:  # noqa: PTH122
            raise Error(f"cannot write to {path!r:.80}. Give a path such as 'result.parquet'")
        outcome_of(self._start("write", opened("path", path).frame)[0])

    def explain(self) -> str:
        """The steps of the join, with how long each side's rows are kept.

        >>> import pyarrow as pa, tidejoin as tj
        >>> plan = tj.join(pa.table({"n": [1, 5]}), pa.table({"n": [2]}), on="n", after=2, lazy=True)
        >>> "inner join" in plan.explain()
        True
        """
        return str(outcome_of(self._start("explain")[0]))

    def to_job(self) -> str:
        """The text of a job with the same join, for `tidejoin run`.

        A frame becomes `left.parquet` or `right.parquet`.

        >>> import pyarrow as pa, tidejoin as tj
        >>> plan = tj.join(pa.table({"n": [1, 5]}), pa.table({"n": [2]}), on="n", after=2, lazy=True)
        >>> print(plan.to_job().splitlines()[-1].strip())
        AND r."event_time" <= l."event_time" + INTERVAL '2' NANOSECOND;
        """
        return str(outcome_of(self._start("to_job")[0]))
