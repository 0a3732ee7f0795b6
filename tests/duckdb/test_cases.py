"""The rows in the engine's case files are its own output. These tests check them against DuckDB.

Every `run` case that gives rows is compared, unless it is listed here with a reason.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
import reference

FOLDER = Path(__file__).parents[2] / "crates/tidejoin-jobs/tests/jobs/cases"

# The cases that are skipped, by reason.
NOT_COMPARED = {
    "Flink's dialect differs on purpose": [
        "dialects: text, as in Flink",
        "dialects: numbers, as in Flink",
        "dialects: times, as in Flink",
        "dialects: casts to text, as in Flink",
        "dialects: bad text, as in Flink",
        "dialects: means and spreads, as in Flink",
        "dialects: nulls in frames and arrays, as in Flink",
        "dialects: rows exactly the gap apart, as in Flink",
        "dialects: whole numbers and long decimals, as in Flink",
    ],
    "DuckDB lacks Flink's functions between times, text and numbers": [
        "functions: text and epochs",
        "times: no field of a pattern is dropped",
        "times: casts and functions take the spellings of files",
        "times: a fraction is kept, and no digit is made up",
        "times: a pattern of nothing but digits reads a number as its digits",
        "zones: fields, casts and months follow the local clocks",
        "zones: other zones",
        "zones: strptime with an offset gives instants, and a wall time is written with the local offset",
    ],
    "the table has bad rows, which tidejoin rejects by rules of its own": [
        "tables: accepted rows",
        "tables: late rows",
        "tables: rejected rows",
        "tables: a measured delay",
        "tables: nested values, decimals and a computed time",
        "tables: bad JSON",
        "tables: variables",
        "tables: a bound on the count that the time is made of",
        "tables: a nested key",
        "tables: a computed column that fails",
    ],
    "DuckDB does not read the file's spellings of times": [
        "tables: a spreadsheet's export",
        "times: TIMESTAMPDIFF takes any two times",
        "times: the year 9999 is later than any nanosecond",
        "times: a date is an event time",
        "times: so is a time of day, which goes round at midnight",
    ],
    "DuckDB has no changelogs": [
        "keyed: the items of arrays are decoded",
        "times: a deleted value leaves nothing in a sum",
        "windows: a changelog, whose snapshot moves no watermark",
        "windows: its late changes",
        "windows: its bad changes",
        "windows: a changelog as versions",
        "windows: the deletion of an old version counts from the watermark",
        "windows: changes beside rows that stay",
        "keyed: the latest row of each key",
        "keyed: a row behind the watermark is no longer deleted",
        "keyed: a window takes upserts",
        "keyed: a deletion by key ends a version at the latest time so far",
        "keyed: an update with a new key ends the old one at its time",
        "keyed: such an update is rejected whole",
        "keyed: the metadata of events",
        "keyed: an update with a bad new row is set aside whole, and an old row needs only its key",
        "keyed: the members of rows and maps are decoded",
        "versions: a deletion matches nothing under new names for the columns",
        "versions: a deletion matches nothing in a query that has the table's name",
        "versions: such a query keeps the deletions when it drops versions",
        "versions: a condition is not computed on the zeros of a deletion",
        "versions: nor is a computed column",
        "versions: a deletion's zero may be a local time",
        "versions: or the local time of the instant zero",
        "versions: groups that come out once can look up versions",
    ],
    "DuckDB lacks these functions and spellings of Flink's": [
        "everyday: UNNEST of rows, twice, before a join",
        "dialects: nulls in frames and arrays",
        "dialects: optional sections and quotes in a pattern",
        "times: a time of day that is rounded up past midnight",
        "everyday: CUMULATE",
        "everyday: maps",
        "everyday: the entries of maps",
        "everyday: LIKE",
        "everyday: functions of text",
        "everyday: TRUNCATE",
        "everyday: parts of URLs",
        "everyday: STR_TO_MAP",
        "everyday: JSON",
        "everyday: JSON_OBJECT",
        "everyday: the time of reading",
        "zones: the steps of a cumulative window end by the clocks, on the days that they change",
        "zones: the hour that comes twice is two steps of a cumulative window",
    ],
    "it is about a file that a job writes": [
        "tables: several inserts into one file",
        "tables: and back from Parquet, as other types",
    ],
    "DuckDB has no one-to-one join": [
        "one_to_one: each row is used once",
        "one_to_one: a condition passes over a row, which stays free",
        "one_to_one: WHERE applies after the choice",
        "one_to_one: with no comparison of times, rows still choose in time order",
        "one_to_one: a static table",
        "versions: they can be joined and then paired one to one",
        "one_to_one: the result can be joined and windowed",
    ],
    "DuckDB has no rule for ties": [
        "asof: ties go to the later table",
        "subqueries: ties go by position",
        "over: ties go by position",
    ],
    "DuckDB lacks intervals such as DAY TO SECOND": ["functions: intervals"],
    "DuckDB cannot divide an interval while it divides integers as tidejoin does": [
        "functions: quotients, far dates and lengths of time"
    ],
    "HOP and SESSION in GROUP BY are not translated": [
        "windows: the older spellings",
        "versions: and they can be put in sessions",
    ],
    "DuckDB's time_bucket does not follow the local clocks over a change": [
        "zones: so has its window",
        "zones: an origin with no zone is a local time",
    ],
    "DuckDB takes the later of a time that came twice": ["zones: a time with no zone is a local one"],
    "DuckDB cannot compare the year 9999 with nanoseconds": ["zones: a far date beside milliseconds"],
    "DuckDB rounds a time to the nearest": ["zones: fewer digits round down, also before 1970"],
    "DuckDB has no type named BYTES": ["everyday: ANY of bytes and of rows"],
    "DuckDB cannot take an instant from a wall time": [
        "zones: a wall time meets an instant in one way everywhere"
    ],
    "DuckDB sorts nulls last in a BETWEEN of rows": ["everyday: a row BETWEEN two others, with a null"],
}

# The columns in which the two differ, with what DuckDB does. The other columns are compared.
COLUMNS_LEFT_OUT = {
    "dialects: text": {
        "a": "$0 in a replacement is plain text, and not the match",
        "b": "a negative start counts from the end",
    },
    "dialects: times": {"f": "31 January to 28 February is a whole month"},
    "dialects: casts to text": {"a": "a time has a space for the T, and no zeros at its end"},
    "dialects: means and spreads": {"d": "the mean of decimals is a DOUBLE, and is not cut"},
    "functions: parts": {"dayofweek_7": "Sunday is day 0"},
    "functions: others": {"j": "the fields of a ROW have no names"},
}


@dataclass
class Case:
    name: str
    files: dict[str, str]
    job: str
    rows: str


def read_cases(path: Path) -> Iterator[Case]:
    """The format is described in cases.rs, beside the folder."""
    files, tables = {}, ""
    for section in f"\n{path.read_text(encoding='utf-8')}".split("\n== ")[1:]:
        title, _, body = section.partition("\n")
        kind, _, name = title.partition(" ")
        body = body.rstrip()
        if kind == "file":
            files[name] = f"{body}\n"
        elif kind == "tables":
            tables = body
        elif kind == "run":
            query, _, outcome = body.partition("\n--\n")
            if not re.match(r"[A-Z]\w+: ", outcome):
                yield Case(f"{path.stem}: {name}", dict(files), f"{tables}\n{query}", outcome)


CASES = [case for path in sorted(FOLDER.glob("*.txt")) for case in read_cases(path)]
REASONS = {name: reason for reason, names in NOT_COMPARED.items() for name in names}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_duckdb_gives_the_same_rows(case: Case, tmp_path: Path) -> None:
    if case.name in REASONS:
        pytest.skip(REASONS[case.name])
    assert case.rows, "the case has no outcome yet; write it with UPDATE_CASES=1"
    for name, text in case.files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    result = reference.run(case.job, tmp_path)
    differences = reference.differences(result, case.rows, COLUMNS_LEFT_OUT.get(case.name, {}))
    assert not differences, "\n".join([case.job, *differences])


def test_every_listed_case_exists() -> None:
    assert {*REASONS, *COLUMNS_LEFT_OUT} - {case.name for case in CASES} == set()


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [
        ("x,t\n,\n1.50,2026-01-01T00:00:00.250", True),
        ("x,t,_diff\n,,1\n2,,1\n1.5,2026-01-01T00:00:00.25,1\n2,,-1", True),
        ("x,t\n1.5,2026-01-01T00:00:00.250", False),
        ("x,t\n,\n,\n1.5,2026-01-01T00:00:00.250", False),
        ("x,t\n0,\n1.5,2026-01-01T00:00:00.250", False),
        ("x,t\n,\n15,2026-01-01T00:00:00.250", False),
        ("x,t\n,\n1.5,2026-01-01T00:00:00.250000001", False),
        ("x\n\n1.5", False),
    ],
)
def test_only_spellings_are_overlooked(printed: str, is_same: bool, tmp_path: Path) -> None:
    result = reference.run("VALUES (1.5, TIMESTAMP '2026-01-01 00:00:00.25'), (NULL, NULL)", tmp_path)
    assert (not reference.differences(result, printed)) == is_same
