"""An `Operator` through the protocol."""

import pyarrow as pa
import pytest
from child import IDS, Failed, Spawn, ids, ipc


def test_the_order_of_calls(spawn: Spawn) -> None:
    child = spawn()
    child.load("""
class Op(streams.Operator):
    def __init__(self, ctx, params):
        super().__init__(ctx)
        print(self.ctx, params)
    def allPortsReady(self): print("ready")
    def processTuple(self, row, port): print(row, port)
    def processPunctuation(self, mark, port): print(mark.kind, mark.time, port)
    def __del__(self): print("del", end="")
""")
    assert child.start(IDS).header["wants_punctuation"] is True
    child.ask("ready")
    child.ask("rows", ids(5), port=1)
    child.ask("punctuation", port=0, kind="watermark", time=-1)
    child.ask("punctuation", port=1, kind="final", time=None)
    assert child.ask("snapshot").body == b""
    child.ask("stop")
    assert child.printed().splitlines() == [
        "Context(name='op', worker=1, workers=3, inputs=('a', 'b'), outputs=('out0',)) {'n': '7'}",
        "ready",
        "{'id': 5} 1",
        "watermark 1969-12-31 23:59:59.999999 0",
        "final None 1",
        "del",
    ]
    assert child.process.wait(30) == 0


@pytest.mark.parametrize("hold", ["pass", "self.me = self", "KEPT.append(self)"])
def test_del_runs_once_whatever_holds_the_instance(spawn: Spawn, hold: str) -> None:
    child = spawn().run(f"""
KEPT = []
class Op(streams.Operator):
    def allPortsReady(self): {hold}
    def __del__(self): print("del")
""")
    child.ask("stop")
    assert child.printed() == "del\n"
    assert child.process.wait(30) == 0
    assert child.printed() == "del\n"


def test_only_window_markers_are_sent_and_in_order(spawn: Spawn) -> None:
    source = """
class Op(streams.Operator):
    def processTuple(self, row, port):
        self.submitTuple(row, port)
        if row["id"] == 2:
            self.submitPunctuation(streams.Punctuation("window"), port)
    def processPunctuation(self, mark, port):
        self.submitPunctuation(mark, port)
"""
    child = spawn().run(source, IDS, IDS)
    output = child.ask("rows", ids(1, 2, 3), port=1).output
    assert [(port, batch and batch["id"].to_pylist()) for port, batch in output] == [
        (1, [1, 2]),
        (1, None),
        (1, [3]),
    ]
    assert child.ask("punctuation", port=0, kind="watermark", time=0).output == []
    assert child.ask("punctuation", port=0, kind="window", time=None).output == [(0, None)]
    assert child.ask("punctuation", port=0, kind="final", time=None).output == []


@pytest.mark.parametrize("method", ["Tuple", "Batch"])
def test_output_comes_in_bounded_batches_of_the_declared_schema(spawn: Spawn, method: str) -> None:
    declared = pa.schema([pa.field("ID", pa.int32(), nullable=False), ("rest", pa.list_(pa.string()))])
    source = f"class Op(streams.Operator):\n def process{method}(self, x, port): self.submit{method}(x)"
    child = spawn().run(source, declared)
    answer = child.ask("rows", ids(*range(9000)), port=0)
    assert [(batch.num_rows, batch.schema) for _, batch in answer.output] == [
        (8192, declared),
        (808, declared),
    ]
    assert answer.rows() == [{"ID": n, "rest": None} for n in range(9000)]
    assert child.ask("rows", ids(), port=0).output == []


def test_batches_keep_nanoseconds(spawn: Spawn) -> None:
    batch = pa.record_batch({"at": pa.array([1, None], pa.timestamp("ns"))})
    source = "class Op(streams.Operator):\n def processBatch(self, batch, port): self.submitBatch(batch)"
    assert spawn().run(source, batch.schema).ask("rows", ipc(batch), port=0).output == [(0, batch)]


def test_a_snapshot_of_its_own_classes_loads_from_a_renamed_file(spawn: Spawn) -> None:
    source = """
from dataclasses import dataclass
@dataclass
class Total:
    value: "int" = 0
class Op(streams.Operator):
    total = Total()
    def allPortsReady(self): self.submitTuple({"id": self.total.value})
    def processTuple(self, row, port): self.total.value += row["id"]
    def snapshot(self): return self.total
    def restore(self, state): self.total = state
"""
    first, second = spawn().run(source), spawn()
    first.ask("rows", ids(3, 4), port=0)
    second.load(source, "renamed.py")
    assert second.start(IDS).header["wants_punctuation"] is False
    second.ask("restore", first.ask("snapshot").body)
    assert second.ask("ready").rows() == [{"id": 7}]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (
            "processTuple(self, *_): 1 / 0",
            r'(?s)^Traceback[^\n]*\n  File "[^"]*op\.py", line 4.*ZeroDivision',
        ),
        ("processTuple(self, *_): raise SystemExit(0)", "SystemExit: 0"),
        ("processTuple(self, *_): raise ValueError('\\udc80')", r"ValueError: \\udc80"),
        ("processTuple(self, row, _): self.submitTuple(row, -1)", r"port -1: .* 'op' are: 0 \(out0\)"),
        (
            "processTuple(self, *_): self.submitTuple({'id': 1.5})",
            r"^operator 'op', .* \(out0\), column 'id'",
        ),
        ("__init__(self, *_): self.submitTuple({})", "before allPortsReady"),
        ("snapshot(self): return lambda: 0", r"^what Op\.snapshot\(\) returned cannot be pickled"),
        ("__del__(self): 1 / 0", "ZeroDivisionError"),
        ("__del__(self): self.submitTuple({})", "ports are closed"),
    ],
)
def test_failures(spawn: Spawn, method: str, message: str) -> None:
    child = spawn()
    with pytest.raises(Failed, match=message) as failure:
        child.run(f"class Op(streams.Operator):\n def {method}")
        child.ask("rows", ids(1), port=0)
        child.ask("snapshot")
        child.ask("stop")
    assert "<tidejoin>" not in str(failure.value)
    assert all(line.startswith("warning: Op emits no rows") for line in child.printed().splitlines())
