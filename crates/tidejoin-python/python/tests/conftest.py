"""No child outlives its test, and no test silences the warnings of another."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from child import Child, Spawn
from tidejoin._warnings import warn_once


@pytest.fixture(autouse=True)
def forget_warnings() -> None:
    warn_once.cache_clear()


@pytest.fixture
def spawn(tmp_path: Path) -> Iterator[Spawn]:
    children: list[Child] = []

    def start(*python: str) -> Child:
        children.append(Child(tmp_path, python) if python else Child(tmp_path))
        return children[-1]

    yield start
    for child in children:
        child.process.kill()
        child.process.wait()
        child.hang_up()
