"""An `IntervalLogic` through the protocol."""

import pytest
from child import IDS, Failed, Spawn, ids

SUMMING = """
class Op(IntervalLogic):
    def __init__(self, state):
        self.total = state or int(self.params["n"])
    def on_value(self, side, value):
        self.total += value.pop("id") * (100 if side == "left" else 1)
    def on_close(self):
        yield {"id": self.total}
    def snapshot(self):
        return self.total
"""


def test_open_logics_carry_on_in_another_process(spawn: Spawn) -> None:
    first = spawn()
    assert first.load(SUMMING).header["is_interval"] is True
    first.start(IDS)
    left = ids(1, 2, 3)
    steps = [10, 0, 11, 0, 10, 1, 11, 1, 12, 0, 10, 2]
    assert first.ask("visit", left + ids(20, 20), steps=steps, left_bytes=len(left)).rows() == [{"id": 127}]
    saved = first.ask("save")
    assert saved.header["ids"] == [11, 12]

    second = spawn().run(SUMMING)
    second.ask("revive", saved.body, ids=saved.header["ids"], lengths=saved.header["lengths"])
    assert second.ask("visit", ids(1), steps=[12, 1], left_bytes=0).output == []
    assert second.ask("visit", steps=[12, 2, 11, 2], left_bytes=0).rows() == [{"id": 308}, {"id": 227}]
    assert second.ask("save").header == {"type": "done", "ids": [], "lengths": []}
    second.ask("stop")
    assert second.process.wait(30) == 0


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("'a'", "on_value must return a dict, a list of dicts, a data frame or None"),
        ("3", "on_value must return a dict, a list of dicts, a data frame or None"),
        ("[3]", "a row is a dict, not int 3"),
        ("None", r"give it a snapshot\(\) method"),
    ],
)
def test_failures(spawn: Spawn, returned: str, message: str) -> None:
    child = spawn().run(f"class Op(IntervalLogic):\n def on_value(self, side, value): return {returned}")
    with pytest.raises(Failed, match=message):
        child.ask("visit", ids(1), steps=[0, 0], left_bytes=len(ids(1)))
        child.ask("save")
