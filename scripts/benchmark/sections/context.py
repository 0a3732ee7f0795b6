"""What every section is given."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.measure import Runner


@dataclass(frozen=True)
class Context:
    runner: Runner
    cache: Path
    rows: int | None
    """Rows a side, if the user overrode each section's default."""
    chart: Path | None
