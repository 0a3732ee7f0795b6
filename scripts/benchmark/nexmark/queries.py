"""Nexmark's queries, read from queries.toml."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

PRICE_BANDS = {
    "low": "price < 10000",
    "middle": "price >= 10000 AND price < 1000000",
    "high": "price >= 1000000",
}

# Saves a second spelling of the queries that differ in nothing else. DuckDB folds the pattern once.
DUCKDB_MACROS = """
    CREATE MACRO date_format(ts, pattern) AS
    strftime(ts, CASE pattern WHEN 'yyyy-MM-dd' THEN '%Y-%m-%d' WHEN 'HH:mm' THEN '%H:%M' END);
"""


@dataclass(frozen=True)
class NexmarkQuery:
    name: str
    title: str
    flink: str
    """The SELECT that tidejoin and Flink run."""
    duckdb: str
    """The same as `flink`, unless the file gives another."""
    tied: Sequence[str] = ()
    """Columns that depend on how an engine settles a tie in a ranking, and so are not compared."""
    partitioned_by: Sequence[str] = ()
    """Columns that name the directories of the result. Such a query is not timed, as it times the disk."""
    flink_refuses: bool = False

    @property
    def label(self) -> str:
        return f"{self.name}, {self.title}"


def counts_by_band(counted: str, name: str) -> str:
    """SQL for a count of all bids, and one for each band of prices."""
    bands = (f"COUNT({counted}) FILTER (WHERE {test}) AS {band}_{name}" for band, test in PRICE_BANDS.items())
    return ", ".join([f"COUNT({counted}) AS {name}", *bands])


def read_queries() -> list[NexmarkQuery]:
    bids = counts_by_band("*", "bids")
    distinct = (counts_by_band(f"DISTINCT {column}", f"{column}s") for column in ("bidder", "auction"))
    template = Template(Path(__file__).with_name("queries.toml").read_text(encoding="utf-8"))
    entries = tomllib.loads(template.substitute(bid_counts=bids, counts=", ".join([bids, *distinct])))
    return [NexmarkQuery(name, **{"duckdb": entry["flink"]} | entry) for name, entry in entries.items()]
