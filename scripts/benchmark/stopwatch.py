"""Run a command, and write its wall time and peak memory to a JSON file.

Usage: python -I -S stopwatch.py REPORT PROGRAM [ARGUMENT]...

On Linux a process's peak resident size starts from that of its parent. So the command is started
from this bare interpreter, of about 10 MiB, and not from the benchmark. Keep its imports few.
"""

import json
import os
import sys
import time

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def main() -> None:
    report, *command = sys.argv[1:]

    start = time.perf_counter()
    child = os.posix_spawnp(command[0], command, os.environ)
    _, status, usage = os.wait4(child, 0)
    seconds = time.perf_counter() - start

    figures = {
        "status": os.waitstatus_to_exitcode(status),
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * MAXRSS_UNIT_BYTES,
    }
    with open(report, "w", encoding="utf-8") as file:  # noqa: PTH123 (pathlib is a large import)
        json.dump(figures, file)


if __name__ == "__main__":
    main()
