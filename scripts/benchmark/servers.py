"""The servers that some sections need, each run on loopback by its script."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmark.measure import BenchmarkError

SCRIPTS = Path(__file__).resolve().parents[1]


def call(script: str, *arguments: str) -> str:
    """What one of the scripts prints."""
    done = subprocess.run([SCRIPTS / script, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"scripts/{script} {arguments[0]} failed:\n{done.stderr}")
    return done.stdout.strip()


@contextlib.contextmanager
def serving(script: str, scratch: Path) -> Iterator[tuple[str, str]]:
    """A new server's directory and address."""
    with tempfile.TemporaryDirectory(dir=scratch) as home:
        address = call(script, "start", home)
        try:
            yield home, address
        finally:
            call(script, "stop", home)
