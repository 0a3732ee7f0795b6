"""The servers, each started once by its script. Each test has a directory of its own."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
from topics import Topic

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
sys.path.append(str(SCRIPTS))


class Server:
    def __init__(self, name, directory):
        self.script, self.directory = SCRIPTS / name, directory
        self.address = self.call("start")

    def call(self, command):
        return subprocess.check_output([self.script, command, self.directory], text=True).strip()


@contextlib.contextmanager
def serving(name, factory):
    server = Server(name, factory.mktemp(name))
    try:
        yield server
    finally:
        server.call("stop")


def server_fixture(name):
    @pytest.fixture(scope="module", name=name)
    def fixture(tmp_path_factory):
        with serving(name, tmp_path_factory) as server:
            yield server

    return fixture


kafka, registry, s3, postgres = map(server_fixture, ["kafka", "registry", "s3", "postgres"])


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def topic(kafka, registry):
    return lambda name="": Topic(kafka, registry, name)
