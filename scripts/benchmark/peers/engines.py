"""Installing the peers, and running each within limits of time and memory."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmark.machine import memory_mib
from benchmark.measure import THREADS, BenchmarkError, Measurement, ProcessError, Runner

ENVIRONMENT = Path(__file__).resolve().parents[2] / "environment.sh"
TIME_LIMIT_SECONDS = 600
# Leaves room for the system, and for what a JVM needs beside its heap.
MEMORY_LIMIT_MIB = min(16 * 1024, memory_mib() * 7 // 10)
OUT_OF_MEMORY = ("Out of Memory Error", "memory allocation of", "MemoryError")


class OverLimitError(Exception):
    """A peer ran out of time or memory. That is a result, and the benchmark goes on."""


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    on_jvm: bool
    why_no_asof: str | None = None


FLINK = Peer("Flink", "apache-flink", on_jvm=True)
PEERS = (
    Peer("Polars", "polars", on_jvm=False),
    FLINK,
    Peer("Spark", "pyspark", on_jvm=True, why_no_asof="no ASOF join of streams"),
)


@dataclass(frozen=True)
class Installation:
    peer: Peer
    version: str
    command: list[str]
    """Runs the child, on the task that follows."""


def install_peers() -> list[Installation]:
    check_isolation("peers")
    return [install(peer, f"benchmark.peers.{peer.name.lower()}_child") for peer in PEERS]


def check_isolation(section: str) -> None:
    """Fail unless a JVM can run here in a network namespace of its own."""
    for tool in ("java", "unshare", "ip", "timeout"):
        if shutil.which(tool) is None:
            raise BenchmarkError(f"the section `{section}` needs Linux, and `{tool}` on the PATH")
    output_of("make a network namespace for Flink and Spark", [*loopback_only(), "true"])


@dataclass(frozen=True)
class Environment:
    python: str

    def command(self, module: str) -> list[str]:
        # Flink's and Spark's launchers look for their jars with the first Python on the PATH.
        variables = [
            f"PATH={Path(self.python).parent}{os.pathsep}{os.environ['PATH']}",
            f"POLARS_MAX_THREADS={THREADS}",
            "SPARK_LOCAL_IP=127.0.0.1",
        ]
        return ["env", *variables, self.python, "-P", "-m", module]


def environment_of(peer: str) -> Environment:
    """Give the peer an environment of its own, from its file in scripts/requirements."""
    script = 'set -e; source "$0"; use_venv "$1"; command -v python'
    return Environment(output_of(f"install {peer}", ["bash", "-c", script, str(ENVIRONMENT), peer.lower()]))


def install(peer: Peer, child: str) -> Installation:
    environment = environment_of(peer.name)
    ask = f"from importlib.metadata import version; print(version('{peer.package}'))"
    version = output_of(f"find the version of {peer.name}", [environment.python, "-c", ask])
    command = environment.command(child)
    return Installation(peer, version, loopback_only() + command if peer.on_jvm else command)


def loopback_only() -> list[str]:
    """The start of a command that sees no network but its own loopback, and leaves no process behind.

    PyFlink would otherwise listen on every interface.
    """
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    namespaces = ["--net", "--pid", "--mount-proc", "--kill-child"]
    return ["unshare", *user, *namespaces, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_within_limits(runner: Runner, engine: str, command: list[str]) -> Measurement:
    """Measure a self-timed command that keeps itself to MEMORY_LIMIT_MIB."""
    limit = ["timeout", "--foreground", "--signal=KILL", str(TIME_LIMIT_SECONDS)]
    try:
        return runner.run_self_timed(engine, limit + command)
    except ProcessError as error:
        if error.seconds >= TIME_LIMIT_SECONDS:
            raise OverLimitError(f"stopped after {TIME_LIMIT_SECONDS} s") from error
        if any(sign in str(error) for sign in OUT_OF_MEMORY):
            raise OverLimitError(f"needs over {MEMORY_LIMIT_MIB:,} MiB") from error
        raise


def output_of(purpose: str, command: list[str]) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"cannot {purpose}: `{command[0]}` ended with status {done.returncode}")
    return done.stdout.strip()
