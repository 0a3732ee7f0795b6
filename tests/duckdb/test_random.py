"""Runs random queries through the tidejoin command and through DuckDB, and compares their rows.

TIDEJOIN names the binary. TIDEJOIN_TEST_SEEDS is the number of queries of each kind. A failure leaves its
job and its files in the folder that it names.
"""

import os
import subprocess
from pathlib import Path
from random import Random

import pytest
import random_frames  # noqa: F401 (it adds to KINDS)
import reference
from random_queries import KINDS, Kind
from random_tables import write_tables

SEEDS = int(os.environ.get("TIDEJOIN_TEST_SEEDS", "6"))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_duckdb_gives_the_same_rows(kind: Kind, seed: int, tmp_path: Path) -> None:
    assert "TIDEJOIN" in os.environ, "set TIDEJOIN to the path of the tidejoin binary"
    # With the name in the seed, a new kind does not change the queries of the others.
    random = Random(f"{kind.__name__} {seed}")
    tables, query, path = write_tables(random, tmp_path), kind(random), tmp_path / "job.sql"
    path.write_text(tables + query)
    command = [os.environ["TIDEJOIN"], "run", str(path), "--format", "csv", "--workers", str(1 + seed % 3)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, "\n".join([" ".join(command), query, process.stderr])
    differences = reference.differences(reference.run(tables + query, tmp_path), process.stdout)
    assert not differences, "\n".join([" ".join(command), query, *differences])
