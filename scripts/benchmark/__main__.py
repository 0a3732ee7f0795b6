"""The command line of scripts/bench. Tables go to standard output, progress to standard error."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmark.machine import core_count, cpu_model
from benchmark.measure import THREADS, BenchmarkError, Runner
from benchmark.sections import DEFAULT_ROWS, SECTIONS
from benchmark.sections.context import Context
from benchmark.workloads import SPEED_ROWS

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
CACHE = TARGET / "bench"


def positive(text: str) -> int:
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def section_name(text: str) -> str:
    if text not in SECTIONS:
        raise argparse.ArgumentTypeError(f"no section '{text}': choose from {', '.join(SECTIONS)}")
    return text


def executable(text: str) -> Path:
    path = Path(text).resolve()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{path} is not an executable file")
    return path


def new_file(text: str) -> Path:
    path = Path(text).resolve()
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is not a file in a directory that exists")
    return path


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:15}{section.__doc__}" for name, section in SECTIONS.items())
    sizes = "; ".join(f"for {what}, {rows:,}" for what, rows in DEFAULT_ROWS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Time tidejoin beside other engines. Run it on a quiet machine.",
        epilog=f"sections:\n{listing}\n\nGenerated data is kept in {CACHE}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "sections",
        nargs="*",
        type=section_name,
        metavar="SECTION",
        help="the sections to run (default: all)",
    )
    parser.add_argument(
        "--binary",
        type=executable,
        metavar="PATH",
        help="the tidejoin to measure (default: build one with `cargo build --release`)",
    )
    parser.add_argument(
        "--rows",
        type=positive,
        metavar="N",
        help=f"rows a side (default: {SPEED_ROWS:,}; {sizes})",
    )
    parser.add_argument(
        "--repeat",
        type=positive,
        default=3,
        metavar="N",
        help="report the median of this many runs (default: %(default)s)",
    )
    parser.add_argument(
        "--chart",
        type=new_file,
        metavar="FILE",
        help="draw the rates of the section `peers` in this SVG file",
    )
    arguments = parser.parse_intermixed_args()
    if arguments.chart and "peers" not in (arguments.sections or SECTIONS):
        parser.error("--chart needs the section `peers`")
    return arguments


def build_release() -> Path:
    try:
        subprocess.run(
            ["cargo", "build", "--release", "--locked", "-p", "tidejoin-cli", "-p", "tidejoin-frames"],
            cwd=ROOT,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(f"cannot build tidejoin: {error}") from error
    return TARGET / "release" / "tidejoin"


def main() -> None:
    arguments = parse_arguments()
    binary = arguments.binary or build_release()

    print(f"{cpu_model()}, {core_count()} cores. DuckDB {duckdb.__version__}.")
    print(f"Each engine has {THREADS} threads. Each figure is a median of {arguments.repeat}.", flush=True)

    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=CACHE) as scratch:
        runner = Runner(binary, Path(scratch), arguments.repeat)
        context = Context(runner, CACHE, arguments.rows, arguments.chart)
        for name in arguments.sections or SECTIONS:
            for report in SECTIONS[name](context):
                print(f"\n{report.markdown()}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
