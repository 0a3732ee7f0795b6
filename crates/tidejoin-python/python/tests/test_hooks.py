"""However a hook is named or hands over its rows, they are sent once, or there is an error or a warning."""

from pathlib import Path

import pytest
from child import IDS, Failed, Spawn, ids
from tidejoin import Error, streams
from tidejoin.interval import IntervalLogic
from tidejoin.testing import Harness, run_interval

Capture = pytest.CaptureFixture[str]

HELPERS = """
import functools
import pyarrow as pa

def emit(operator, row): operator.submitTuple(row)

class Emitter:
    def __init__(self, operator): self.operator = operator
    def emit(self, row): self.operator.submitTuple(row)

def logged(method):
    @functools.wraps(method)
    def wrapper(*arguments): return method(*arguments)
    return wrapper
"""


def define(base: type, methods: list[str]) -> type:
    scope = {"Base": base}
    exec(HELPERS + "class Op(Base):\n " + "\n ".join(methods), scope)
    return scope["Op"]


def run(*methods: str) -> list[int]:
    """The ids on port 0 after the rows 1 and 2, with a restart between them."""
    harness = Harness(define(streams.Operator, [*methods]), inputs={"in": IDS}, outputs={"a": IDS, "b": IDS})
    harness.send([{"id": 1}])
    harness.restart()
    harness.send([{"id": 2}])
    harness.finish()
    return [row["id"] for row in harness.output()]


def run_logic(*methods: str) -> list[int]:
    rows = run_interval(define(IntervalLogic, [*methods]), {"id": 1}, [{"id": 2}], output=IDS)
    return [row["id"] for row in rows]


TUPLE = "def processTuple(self, row, port): "
FORWARD = TUPLE + "self.submitTuple(row)"
FINAL = "def processPunctuation(self, mark, port): "
VALUE = "def on_value(self, side, row): "

RESULTS = [
    ("return row", [1, 2]),
    ("return [row, None, row]", [1, 1, 2, 2]),
    ("return (row,)", [1, 2]),
    ("return []", []),
    ("return row if row['id'] > 1 else None", [2]),
    ("return map(dict, [row])", [1, 2]),
    ("return (each for each in [row])", [1, 2]),
    ("return pa.Table.from_pylist([row])", [1, 2]),
    ("yield row", [1, 2]),
    ("yield; yield [row]", [1, 2]),
    ("yield row; row['id'] += 10; yield row", [1, 11, 2, 12]),
    ("yield row; return {'id': 0}", [1, 0, 2, 0]),
    ("yield pa.RecordBatch.from_pylist([row]); yield {'id': 0}", [1, 0, 2, 0]),
]


@pytest.mark.parametrize(("body", "output"), RESULTS)
def test_returned_and_yielded_rows_are_sent(body: str, output: list[int], capsys: Capture) -> None:
    assert run(TUPLE + body) == output
    assert run_logic(VALUE + body) == output
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("methods", "output"),
    [
        (["def processBatch(self, batch, port): return batch"], [1, 2]),
        (["def processBatch(self, batch, port): yield from batch.to_pylist()"], [1, 2]),
        (["def allPortsReady(self): yield {'id': 0}"], [0, 0]),
        ([TUPLE + "return row", FINAL + "return [{'id': 3}]"], [1, 2, 3]),
        ([TUPLE + "yield row", FINAL + "self.submitTuple({'id': 3})"], [1, 2, 3]),
        (["@logged", TUPLE + "self.submitTuple(row, 1); yield row"], [1, 2]),
        ([TUPLE + "self.submitTuple(row); yield"], [1, 2]),
        (
            [TUPLE + "return row", "def processBatch(self, *given): return super().processBatch(*given)"],
            [1, 2],
        ),
        ([TUPLE + "return [self.submitTuple(row)]"], [1, 2]),
        ([FORWARD + "; return True"], [1, 2]),
        ([TUPLE + "self.process_tuple(row)", "def process_tuple(self, row): self.submitTuple(row)"], [1, 2]),
        (
            ["def process_tuple(self, row, port): self.submitTuple(row)", "processTuple = process_tuple"],
            [1, 2],
        ),
        (
            ["def __init__(self, *_): self.processTuple = self.take", "def take(self, row, _): return row"],
            [1, 2],
        ),
        (["def take(self, row, _): emit(self, row)", "processTuple = functools.partialmethod(take)"], [1, 2]),
        ([TUPLE + "getattr(self, f'on_{port}')(row)", "def on_0(self, row): self.submitTuple(row)"], [1, 2]),
        (["def take(self, row, _): return row", "processTuple = logged(take)"], [1, 2]),
        ([FORWARD, "def total(self): return 0", "class Settings: ..."], [1, 2]),
    ],
)
def test_operators_that_need_no_warning(methods: list[str], output: list[int], capsys: Capture) -> None:
    assert run(*methods) == output
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("result", ["row", "[row]", "(each for each in [row])"])
@pytest.mark.parametrize("submit", ["self.submitTuple(row)", "emit(self, row)", "Emitter(self).emit(row)"])
def test_a_class_that_submits_sends_only_what_it_submits(submit: str, result: str, capsys: Capture) -> None:
    assert run(f"{TUPLE}row['id'] == 2 and {submit}; return {result}") == [2]
    assert capsys.readouterr().err.count("what Op.processTuple returns is not sent") == 1


def test_a_class_that_submits_only_at_the_end_sends_only_that() -> None:
    assert run(TUPLE + "return row", FINAL + "self.submitTuple({'id': 3})") == [3]


def test_a_submission_that_the_code_does_not_show_is_not_doubled() -> None:
    submit = "getattr(self, 'submit' + 'tuple'.title())({'id': 3})"
    assert run(f"{TUPLE}{submit}; return row") == [3, 3]
    with pytest.raises(Error, match="Op both returns rows and submits them"):
        run(TUPLE + "return row", FINAL + submit)


def test_a_helper_in_another_file_counts_as_submitting(spawn: Spawn, tmp_path: Path) -> None:
    (tmp_path / "helpers.py").write_text(
        "def emit(operator, row): row['id'] > 1 and operator.submitTuple(row)"
    )
    child = spawn().run(
        f"import helpers\nclass Op(streams.Operator):\n {TUPLE}helpers.emit(self, row); return row"
    )
    assert child.ask("rows", ids(1, 2), port=0).rows() == [{"id": 2}]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (["def process_tuple(self, *_): ..."], "Op.process_tuple is never called; rename it to processTuple"),
        (["def procesTuple(self, *_): ..."], "rename it to processTuple"),
        (["def ProcessTuples(self, *_): ...", FINAL + "..."], "rename it to processTuple"),
        (["@logged", "def process_batch(self, *_): ..."], "rename it to processBatch"),
        ([FORWARD, "def process_punctuation(self, *_): ..."], "rename it to processPunctuation"),
        ([FORWARD, "def all_ports_ready(self): ..."], "rename it to allPortsReady"),
        (["def __init__(self, *_): Op.n = 0", "def process_tuple(self, *_): ..."], "to processTuple"),
        (["def process(self, row): return row"], "Op.process is never called; .* through processTuple"),
        (["async " + FORWARD], "Op.processTuple is async"),
        (["async " + TUPLE + "yield row"], "Op.processTuple is async"),
        (["async def processBatch(self, *_): ..."], "Op.processBatch is async"),
        (["async def allPortsReady(self): ..."], "Op.allPortsReady is async"),
        (["async " + FINAL + "..."], "Op.processPunctuation is async"),
        (["async def snapshot(self): ..."], "Op.snapshot is async"),
        (["def snapshot(self): return 1", "async def restore(self, _): ..."], "Op.restore is async"),
        (["def __del__(self): yield {'id': 1}"], "Op.__del__ cannot yield"),
        ([FORWARD + "; yield row"], "Op.processTuple both yields rows and submits to port 0"),
        ([TUPLE + "yield 5"], "a row is a dict, not int 5"),
        ([TUPLE + "yield (5,)"], r"a row is a dict, not tuple \(5,\)"),
        ([TUPLE + "return ['a']"], "a row is a dict, not str 'a'"),
        ([TUPLE + "return {'other': 1}"], "column 'other': not declared"),
    ],
)
def test_operators_that_are_refused(methods: list[str], message: str) -> None:
    with pytest.raises(Error, match=message):
        run(*methods)


@pytest.mark.parametrize(
    ("methods", "warning"),
    [
        (["pass"], "Op emits no rows; give it a method called processTuple"),
        ([TUPLE + "return 5"], "Op.processTuple returned int, which is not sent"),
        ([FORWARD, "def close(self): self.submitTuple({})"], "Op.close is never called"),
        ([FORWARD, "def finish(self): yield {}"], "Op.finish is never called"),
        ([TUPLE + "...", "def on_end(self): return {}"], "Op.on_end is never called"),
        ([FINAL + "self.submitTuple({})", "def on_row(self, row): ..."], "Op.on_row is never called"),
        ([FORWARD, "def snapshoot(self): return 1"], "rename it to snapshot"),
        ([FORWARD, "def __del__(self): return {'id': 3}"], "what Op.__del__ returns is not sent"),
    ],
)
def test_operators_that_get_a_warning(methods: list[str], warning: str, capsys: Capture) -> None:
    run(*methods)
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("warning: ") and warning in line


def test_a_misspelt_call_is_corrected() -> None:
    with pytest.raises(AttributeError, match="the method is called submitTuple"):
        run(TUPLE + "self.submit_tuple(row)")


def test_an_operator_with_no_output_may_return_anything_but_not_yield_rows(capsys: Capture) -> None:
    def send(body: str) -> None:
        Harness(define(streams.Operator, [TUPLE + body]), inputs={"in": IDS}, outputs={}).send([{"id": 1}])

    send("return row")
    assert capsys.readouterr().err == ""
    with pytest.raises(Error, match=r"the output ports .* are: none"):
        send("yield row")


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (["def onValue(self, *_): ..."], "Op.onValue is never called; rename it to on_value"),
        ([VALUE + "...", "def on_closed(self): ..."], "rename it to on_close"),
        (["def on_left(self, row): ..."], "Op.on_left is never called; .* through on_value or on_close"),
        (["async " + VALUE + "..."], "Op.on_value is async"),
        (["async def on_close(self): yield {}"], "Op.on_close is async"),
        (["async def __init__(self, state): ...", VALUE + "..."], "Op.__init__ is async"),
    ],
)
def test_logics_that_are_refused(methods: list[str], message: str) -> None:
    with pytest.raises(Error, match=message):
        run_logic(*methods)


def test_a_logic_may_choose_a_method_by_name() -> None:
    dispatch = VALUE + "return getattr(self, 'on_' + 'CLOSED'.lower())(row)"
    assert run_logic(dispatch, "def on_closed(self, row): return [row]") == [1, 2]


def test_errors_and_warnings_reach_the_engine(spawn: Spawn) -> None:
    with pytest.raises(Failed, match=r"^Op\.process_tuple is never called; rename it to processTuple$"):
        spawn().run("class Op(streams.Operator):\n def process_tuple(self, row, port): ...")
    child = spawn().run(f"class Op(streams.Operator):\n {FORWARD}; return row")
    assert child.ask("rows", ids(1, 2), port=0).rows() == [{"id": 1}, {"id": 2}]
    assert child.printed().count("warning: ") == 1


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ("", "a restart loses self.seen"),
        (" def snapshot(self): return self.seen", "cannot resume without a restore"),
        (" def snapshot(self): return None", None),
    ],
)
def test_state_that_a_restart_would_lose(spawn: Spawn, more: str, warning: str | None) -> None:
    child = spawn().run(
        "class Op(streams.Operator):\n def allPortsReady(self): self.seen, self.fixed = [], [1]\n"
        f" def processTuple(self, row, port): self.seen.append(row)\n{more}"
    )
    child.ask("rows", ids(1, 2), port=0)
    child.ask("snapshot")
    assert child.printed().count("warning: ") == bool(warning)
    assert (warning or "") in child.printed()


@pytest.mark.parametrize(
    ("start", "step"),
    [("__import__('decimal').Decimal(0)", "+= 1"), ("{'a': 0}", "['a'] += 1"), ("[]", ".append(1)")],
)
def test_totals_that_a_restart_would_lose(spawn: Spawn, start: str, step: str) -> None:
    child = spawn().run(
        f"class Op(streams.Operator):\n total = {start}\n def processTuple(self, row, port): self.total{step}"
    )
    child.ask("rows", ids(1), port=0)
    child.ask("snapshot")
    assert "a restart loses self.total" in child.printed()
