"""The test helpers, and the examples in the manual."""

import gc
import re
import sys
from types import ModuleType
from typing import Any

import pytest
from child import IDS, ROOT
from tidejoin import Error, streams
from tidejoin.testing import Harness

MANUAL = ROOT.parents[2] / "docs" / "python.md"


def test_the_order_of_calls_over_a_restart() -> None:
    calls: list[object] = []

    class Logged(streams.Operator):
        def allPortsReady(self) -> None:
            calls.append("ready")

        def processTuple(self, stream_tuple: dict[str, Any], port: int) -> None:
            calls.append(stream_tuple)

        def processPunctuation(self, punctuation: streams.Punctuation, port: int) -> None:
            calls.append((punctuation.kind, port))
            self.submitPunctuation(punctuation)

        def snapshot(self) -> int:
            return 0

        def restore(self, state: int) -> None:
            calls.append(state)

        def __del__(self) -> None:
            calls.append("del")

    harness = Harness(Logged, inputs={"a": IDS, "b": IDS}, outputs={"out": IDS})
    harness.send([{}])
    harness.restart()
    harness.punctuate(streams.Punctuation("window"))
    harness.punctuate(streams.Punctuation("final"), 1)
    with pytest.raises(Error, match="final marker"):
        harness.send([{}], 1)
    with pytest.raises(Error, match=r"input port 0 \(a\), column 'id'"):
        harness.send([{"id": "1"}])
    harness.finish()
    harness.finish()
    assert harness.output() == [streams.Punctuation("window")]
    del harness
    gc.collect()
    assert calls == ["ready", {"id": None}, 0, "ready", ("window", 0), ("final", 1), ("final", 0), "del"]


def test_a_snapshot_needs_a_restore() -> None:
    class Forgetful(streams.Operator):
        def snapshot(self) -> int:
            return 1

    with pytest.raises(Error, match=r"restore\(state\)"):
        Harness(Forgetful, inputs={}, outputs={}).restart()


def test_the_manual_runs(monkeypatch: pytest.MonkeyPatch) -> None:
    module = ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, vars(module))
