"""What checkpoints and a second process cost: one job on the same number of threads, run three ways."""

import sys
from enum import Enum

from benchmark.datasets import Dataset
from benchmark.measure import THREADS, WORKERS, JobRun, Runner, check_rows
from benchmark.statements import tidejoin_job
from benchmark.workloads import INNER


class Setup(Enum):
    PLAIN = "one process, no checkpoints"
    CHECKPOINTS = "a checkpoint each second"
    PROCESSES = f"{THREADS} processes of one worker"

    def flags(self, runner: Runner) -> tuple[str, ...]:
        """The flags of one run. Each run needs its own, or it would resume the last."""
        match self:
            case Setup.PLAIN:
                return WORKERS
            case Setup.CHECKPOINTS:
                return (*WORKERS, "--state", str(runner.empty_state()), "--checkpoint-interval", "1s")
            case Setup.PROCESSES:
                return ("--processes", str(THREADS), "--workers", "1")


def compare_setups(runner: Runner, dataset: Dataset) -> dict[Setup, list[JobRun]]:
    """The setups take turns, so that a busy spell on the machine slows them all."""
    expected = runner.expected_rows(dataset, INNER)
    runs: dict[Setup, list[JobRun]] = {setup: [] for setup in Setup}
    for _ in range(runner.repeat):
        for setup in Setup:
            print(f"running the inner join with {setup.value}", file=sys.stderr)
            run = runner.run_job(tidejoin_job(dataset, INNER), *setup.flags(runner))
            check_rows(setup.value, run, expected)
            runs[setup].append(run)
    return runs
