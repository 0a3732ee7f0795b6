"""Small random tables, crowded enough that times tie and bounds are hit exactly."""

from datetime import datetime, timedelta
from pathlib import Path
from random import Random

STREAMS = ("a", "b", "c")
# The rows run over the end of a year, and so over the end of every kind of window.
START = datetime(2025, 12, 31, 23, 59, 50)
KEYS = ("x", "x", "x", "y", "y", "X", "")
VALUES = ("", -2, 0, 1, 2, 3, 4, 5)


def write_tables(random: Random, folder: Path) -> str:
    """Writes the files, and gives their CREATE TABLE statements. Each table has id, k, v and ts.

    `a`, `b` and `c` are streams, `untied` is a stream whose times all differ, and `fixed` is static.
    """
    statements = []
    for number, name in enumerate([*STREAMS, "untied", "fixed"], 1):
        delay = random.choice([0, 1, 3])
        if name == "untied":
            files = [sorted(random.sample(range(0, 24_000, 500), 16))]
        else:
            files = [times(random, delay) for _ in range(random.choice([1, 1, 2]))]
        (folder / name).mkdir()
        for part, milliseconds in enumerate(files):
            write_file(random, folder / name / f"{part}.csv", number * 1000 + part * 100, milliseconds)
        watermark = "" if name == "fixed" else f", WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND"
        statements.append(
            f"CREATE TABLE {name} (id INT, k STRING, v INT, ts TIMESTAMP(3), PRIMARY KEY (k) NOT ENFORCED"
            f"{watermark})\n  WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'csv');\n"
        )
    return "".join(statements)


def times(random: Random, delay: int) -> list[int]:
    """Milliseconds that are out of order by up to the delay. A few are late, some by only one."""
    newest, found = 0, []
    for _ in range(0 if random.random() < 0.03 else random.randint(8, 30)):
        newest += random.choice([0, 0, 1000, 1000, 1000, 2000, 4000])
        behind = random.choice([0, 0, random.randint(0, delay)]) * 1000
        found.append(newest - behind + random.choice([0] * 14 + [-1, 1]))
    return found


def write_file(random: Random, path: Path, first_id: int, milliseconds: list[int]) -> None:
    lines = ["id,k,v,ts"]
    for number, offset in enumerate(milliseconds, first_id):
        time = (START + timedelta(milliseconds=offset)).isoformat(" ", "milliseconds")
        lines.append(f"{number},{random.choice(KEYS)},{random.choice(VALUES)},{time}")
    path.write_text("\n".join(lines) + "\n")
