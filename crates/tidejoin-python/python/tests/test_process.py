"""The child as a process: starting, loading, signals and death."""

import re
import signal
import sys
from pathlib import Path

import pytest
from child import Failed, Spawn, ids

IDLE = "class Op(streams.Operator): pass"


def test_a_missing_pyarrow_comes_with_its_remedy(spawn: Spawn) -> None:
    with pytest.raises(Failed, match=re.escape(f"{sys.executable} -m pip install pyarrow")):
        spawn(sys.executable, "-I", "-S").load(IDLE)


def test_an_old_python_is_named(spawn: Spawn) -> None:
    pretend = "import sys; sys.version_info = (3, 9); exec(sys.argv[2])"
    with pytest.raises(Failed, match=r"need Python 3\.10 or later"):
        spawn(sys.executable, "-c", pretend).load(IDLE)


def test_files_nearby_replace_neither_the_package_nor_the_standard_library(
    spawn: Spawn, tmp_path: Path
) -> None:
    for name in ("tidejoin.py", "json.py"):
        (tmp_path / name).write_text("raise SystemExit")
    (tmp_path / "sibling.py").write_text("")
    child = spawn()
    answer = child.load("import sibling\nfrom operator import add\n" + IDLE, "operator.py")
    assert answer.header == {"type": "done", "is_interval": False}
    child.hang_up()
    assert child.process.wait(30) == 0
    assert child.printed() == ""
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Other(streams.Operator): pass", "has no class 'Op'; it has Other$"),
        ("class Op: pass", "must be a class that derives from"),
        ("Op = 3", "must be a class that derives from"),
        ("def (", r'(?s)op\.py", line 3.*SyntaxError'),
        ("import absent_module", r'(?s)op\.py", line 3.*ModuleNotFoundError'),
    ],
)
def test_load_errors(spawn: Spawn, source: str, message: str) -> None:
    with pytest.raises(Failed, match=message):
        spawn().load(source)


def test_a_missing_file(spawn: Spawn) -> None:
    with pytest.raises(Failed, match=r"^cannot read the Python file gone\.py: No such file"):
        spawn().ask("load", b"", **{"file": "gone.py", "class": "Op"})


def test_signals_and_standard_input_do_not_disturb_it(spawn: Spawn) -> None:
    child = spawn().run("""
import sys
class Op(streams.Operator):
    def processTuple(self, row, port):
        self.submitTuple({"id": len(sys.stdin.read())})
""")
    child.process.send_signal(signal.SIGINT)
    child.process.send_signal(signal.SIGTERM)
    assert child.ask("rows", ids(1), port=0).rows() == [{"id": 0}]


def test_its_own_children_can_be_terminated(spawn: Spawn) -> None:
    child = spawn().run("""
import multiprocessing, subprocess
class Op(streams.Operator):
    def processTuple(self, row, port):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            self.submitTuple({"id": pool.apply(abs, [-4])})
        with subprocess.Popen(["sleep", "20"]) as sleeper:
            sleeper.terminate()
        self.submitTuple({"id": sleeper.returncode})
""")
    assert child.ask("rows", ids(1), port=0).rows() == [{"id": 4}, {"id": -signal.SIGTERM}]


def test_stuck_code_dies_with_the_engine(spawn: Spawn) -> None:
    child = spawn().run("""
class Op(streams.Operator):
    def processTuple(self, row, port):
        while True: pass
""")
    child.send({"type": "rows", "port": 0}, ids(1))
    child.hang_up()
    assert child.process.wait(30) == 1
