"""The inputs of the jobs that record_checkpoints.py stops midway.

Each input is a directory. Its first files are there from the start, and the rest come after the
stop. Values follow from the row's number, so that they repeat from run to run and compress well.
"""

import csv
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

Row = dict[str, Any]

# The rows before the stop, and after it. A page has 4,096.
SHORT = (range(300), range(300, 450))
LONG = (range(10_000), range(10_000, 11_000))

# New York's clocks go back at 06:00 UTC.
START = datetime(2026, 11, 1, 5, 55, 30, tzinfo=UTC)
TAGS = ["ash", "birch", "cedar", "dogwood", "élm", "fir", "a tag that is longer than the others"]


def time_of(number: int) -> datetime:
    """A row a second, with every fifth tied to an earlier one. One such tie spans the stop."""
    second = number - 3 * (number % 5 == 1)
    return START + timedelta(seconds=second, milliseconds=second % 4 * 250)


def iso(time: datetime) -> str:
    return time.replace(tzinfo=None).isoformat(timespec="milliseconds")


def short_row(side: str, number: int) -> Row:
    is_late = number % 100 == 70
    time = time_of(number - 30 * is_late)
    key = number % 37 if side == "a" else number * 7 % 45
    return {
        "id": number + 1_000 * (side == "b"),
        "k": None if number % 41 == 7 else key,
        "tag": TAGS[number % 7],
        "n": None if number % 29 == 3 else number % 23,
        "price": number * 13 % 170 / 10,
        "amount": f"{number % 90}.{number % 97:02}",
        "flag": number % 3 > 0,
        "due": f"2026-12-0{number % 2 + 1}",
        "ts": iso(time),
        "precise": f"{iso(time)}{number % 2 * 123:06}",
        "seconds": float(int(time.timestamp())),
    }


def long_row(side: str, number: int) -> Row:
    key = number % 8_000 if side == "a" else number * 10 % 8_501
    return {
        "id": number + 100_000 * (side == "b"),
        "k": None if number % 1_000 == 7 else key,
        # Most visits last for the whole input, and the others for 500 seconds.
        "visit": number % 50 if number % 25 else 100 + number // 500,
        "tag": TAGS[number % 5],
        "ts": iso(time_of(number)),
    }


def changes(rows: list[Row], numbers: range, age: int) -> list[Row]:
    """Inserts each row. Some are updated 41 rows later, and others deleted `age` rows later."""
    events: list[Row] = []
    for number in numbers:
        events.append({"op": "c", "after": rows[number]})
        if number >= 41 and (number - 41) % 10 == 0:
            before = rows[number - 41]
            events.append({"op": "u", "before": before, "after": before | {"tag": TAGS[number % 3]}})
        if number >= age and (number - age) % 10 == 2:
            events.append({"op": "d", "before": rows[number - age]})
    return events


def write(path: Path, rows: pa.Table | list[Row]) -> None:
    """Writes a table as Parquet, or dicts in the format of the extension."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(rows, path, compression="none", use_dictionary=False, row_group_size=5_000)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, default=iso) + "\n" for row in rows), encoding="utf-8")
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def table(rows: list[Row], zone: str | None = None, **columns: object) -> pa.Table:
    """The id, key and time of each row, with these columns added or in their place."""
    plain = {name: pa.array([row[name] for row in rows], pa.int64()) for name in ("id", "k")}
    times = pa.array([row["ts"] for row in rows]).cast(pa.timestamp("us"))
    return pa.table(plain | {"ts": times.cast(pa.timestamp("us", zone))} | columns)


def write_typed(folder: Path, part: int, a: list[Row], b: list[Row]) -> None:
    """Writes the inputs that differ in their types."""
    days = [table(rows)["k"].cast(pa.int32()).cast(pa.date32()) for rows in (a, b)]
    nested = {
        "items": [list(range(row["n"] % 4)) if row["n"] else None for row in a],
        "detail": [{"tag": row["tag"], "price": row["price"]} if row["flag"] else None for row in a],
    }
    tables = {
        "plain_a": table(a),
        "plain_b": table(b),
        "new_york_a": table(a, "America/New_York"),
        "new_york_b": table(b, "America/New_York"),
        "text_time": table(a, ts=[row["ts"] + "Z" for row in a]),
        "nested": table(a, None, **nested),
        "unsigned": table(a, k=table(a)["k"].cast(pa.uint64())),
        "dates": table(a, k=days[0]),
        "midnights": table(b, k=days[1].cast(pa.timestamp("us"))),
    }
    for name, rows in tables.items():
        write(folder / name / f"{part}.parquet", rows)


def write_laid_out(folder: Path, part: int, a: list[Row]) -> None:
    """Writes the inputs that differ in their files, of which there are two before the stop."""
    for first in range(0, len(a), 150):
        rows, file = a[first : first + 150], 2 * part + first // 150
        narrow = table(rows)
        wide = table(rows, extra=[row["tag"] for row in rows])
        write(folder / f"folders/region=east/batch={file}/0.parquet", narrow)
        write(folder / f"folders_csv/region=east/batch={file}/0.csv", narrow.to_pylist())
        write(folder / f"widened/{file}.parquet", wide if file else narrow)
        write(folder / f"widened_json/{file}.jsonl", (wide if file else narrow).to_pylist())


def write_inputs(folder: Path, part: int) -> None:
    """Writes part 0 of each input, which comes before the stop, or part 1."""
    a, b = ([short_row(side, number) for number in SHORT[part]] for side in "ab")
    write(folder / f"a/{part}.csv", a)
    write(folder / f"b/{part}.jsonl", b)
    every_row = [short_row("a", number) for number in range(SHORT[1].stop)]
    write(folder / f"changes/{part}.jsonl", changes(every_row, SHORT[part], age=80))
    write_typed(folder, part, a, b)
    write_laid_out(folder, part, a)

    a, b = ([long_row(side, number) for number in LONG[part]] for side in "ab")
    write(folder / f"long_a/{part}.csv", a)
    write(folder / f"long_b/{part}.csv", b)
    write(folder / f"long_parquet/{part}.parquet", table(b))
    every_row = [long_row("a", number) for number in range(LONG[1].stop)]
    write(folder / f"long_changes/{part}.jsonl", changes(every_row, LONG[part], age=3_000))

    if part == 0:
        write(folder / "names.csv", [{"k": key, "name": f"name {key}"} for key in range(5, 70)])
