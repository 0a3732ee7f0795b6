"""The section on the Python module, beside the libraries whose frames it joins."""

from collections.abc import Iterator
from functools import partial

from benchmark.markets import FEATURES, HISTORY_ROWS, MARKET, generate
from benchmark.measure import THREADS, BenchmarkError
from benchmark.peers.engines import ENVIRONMENT
from benchmark.report import Report
from benchmark.sections.context import Context

# The module is that of the last release build, whatever --binary says.
PYTHON = (
    'set -e; source "$0"; use_venv test; use_package release; PYTHONPATH+=:$root/scripts exec python -P "$@"'
)


def frames(context: Context) -> Iterator[Report]:
    """`tidejoin.asof` on pandas and Polars frames that are in memory."""
    rows, lines = context.rows or HISTORY_ROWS, []
    python = ["env", f"POLARS_MAX_THREADS={THREADS}", "bash", "-c", PYTHON, str(ENVIRONMENT)]
    for workload in (MARKET, FEATURES):
        paths = [str(path) for path in generate(workload, rows, context.cache).files.values()]
        order = "sorted" if workload.is_ordered else "unsorted"
        for library in ("Polars", "pandas"):
            command = [*python, "-m", "benchmark.frames_child", *paths, order, library]
            runs = {
                own: partial(context.runner.run_self_timed, own, [*command, own])
                for own in ("tidejoin", "own")
            }
            ours, theirs = context.runner.take_turns(runs).values()
            if ours.rows != theirs.rows:
                raise BenchmarkError(f"{workload.name}: tidejoin and {library} find different matches")
            lines.append(
                {
                    "workload": workload.name,
                    "frames": library,
                    "tidejoin, s": f"{ours.seconds:.2f}",
                    "its own join, s": f"{theirs.seconds:.2f}",
                    "speed / its": f"{theirs.seconds / ours.seconds:.2f}",
                }
            )
    yield Report(f"Frames in memory, {rows // 10:,} rows to {rows:,}", lines)
