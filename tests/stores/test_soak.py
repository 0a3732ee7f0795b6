"""Jobs of every kind, into every sink that is exactly once, under seeded faults.

scripts/soak runs more of them.
SOAK_FAULTS and SOAK_SEED say how many and which. SOAK_DISK names a small file system that may be filled.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time
import uuid
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
from command import BINARY, PATIENCE, table
from test_postgres import Database
from test_s3 import prefix  # noqa: F401
from topics import Topic

ROWS, RATE = 3_000, 1_000
RESULT = "x BIGINT, y BIGINT, z BIGINT, _diff BIGINT"
# The fillers always differ. They are there to make the state outgrow a small `--memory`.
NEAR = "a.k = b.k AND a.filler <> b.filler AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '90' SECOND"
LATEST = "(FROM events QUALIFY row_number() OVER (PARTITION BY id ORDER BY number DESC) = 1)"

# Each kind's query, and DuckDB's if that differs. An edit changes FLOOR, and so no row.
QUERIES = {
    "outer join": [f"SELECT a.id, b.id, a.k FROM a LEFT JOIN b ON {NEAR} WHERE a.id > FLOOR"],
    "ASOF": [
        "SELECT a.id, b.id, a.k FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts >= b.ts WHERE a.id > FLOOR"
    ],
    "window": [
        "SELECT min(id), count(*), k FROM a WHERE id > FLOOR GROUP BY k, TUMBLE(ts, INTERVAL '200' SECOND)",
        "SELECT min(id), count(*), k FROM a GROUP BY k, second // 200",
    ],
    "one to one": [f"SELECT a.id, b.id, a.k FROM a ONE TO ONE LEFT JOIN b ON {NEAR}", "FROM taken"],
    "keyed table": [
        "SELECT k, count(*), sum(n) FROM keyed GROUP BY k",
        f"SELECT k, count(*), sum(n) FROM {LATEST} WHERE op <> 'd' GROUP BY k",
    ],
}


def write_inputs(rng):
    """Returns the tables' declarations, and a database with the same rows."""
    database, text, sides = duckdb.connect(), "", {}
    for name in "ab":
        seconds = sorted(range(ROWS), key=lambda second: second + rng.uniform(0, 20))
        sides[name] = [
            {"id": n, "k": rng.choice([None, *range(60)]), "second": s} for n, s in enumerate(seconds)
        ]
        Path(f"{name}.json").write_text("".join(json.dumps(row) + "\n" for row in sides[name]))
        columns = "id BIGINT, k BIGINT, `second` BIGINT, ts AS TO_TIMESTAMP_LTZ(`second`, 0)"
        columns += (
            f", filler AS repeat('{name}', 5000 + id % 9), WATERMARK FOR ts AS ts - INTERVAL '20' SECOND"
        )
        text += table(name, columns, path=f"{name}.json", scan_rows__per__second=RATE)
        more = f"make_timestamp(second * 1000000) AS ts, '{name}' AS filler"
        database.execute(f"CREATE TABLE {name} AS SELECT *, {more} FROM '{name}.json'")
    free, taken = {row["second"]: row for row in sides["b"]}, []
    for row in sorted(sides["a"], key=lambda row: row["second"]):
        near = (free.get(second) for second in range(row["second"], row["second"] + 91))
        match = next((other for other in near if other and other["k"] == row["k"] is not None), None)
        taken.append({"a": row["id"], "b": match and free.pop(match["second"])["id"], "k": row["k"]})
    events = [
        {
            "number": n,
            "op": rng.choice("uuud"),
            "id": rng.randrange(300),
            "k": rng.randrange(9),
            "n": rng.randrange(99),
        }
        for n in range(ROWS)
    ]
    lines = (json.dumps({"op": row["op"], "before" if row["op"] == "d" else "after": row}) for row in events)
    Path("keyed.json").write_text("\n".join(lines))
    options = {"path": "keyed.json", "format": "debezium-json", "scan_rows__per__second": RATE}
    text += table("keyed", "id BIGINT PRIMARY KEY, k BIGINT, n BIGINT", **options)
    database.register("taken", pa.Table.from_pylist(taken))
    database.register("events", pa.Table.from_pylist(events))
    return text, database


def rows_in(path, **options):
    return [
        tuple(row.values()) for row in ds.dataset(path, format="parquet", **options).to_table().to_pylist()
    ]


def new_sink(kind, home, servers, prefix):  # noqa: F811
    """Its declaration, and what reads its rows."""
    name = f"t{uuid.uuid4().hex}"
    if kind == "directory":
        return table("o", RESULT, path=home / "o", format="parquet"), lambda: rows_in(home / "o")
    if kind == "s3":
        declared = table("o", RESULT, path=f"{prefix.url}/{name}", format="parquet")
        return declared, lambda: rows_in(f"{prefix.path}/{name}", filesystem=prefix.store)
    if kind == "postgres":
        database = Database(servers[kind])
        database.execute(f"CREATE TABLE {name} ({RESULT})")
        return database.table("o", RESULT, name), lambda: database.rows(name)
    topic = Topic(servers[kind], servers["registry"])
    declared = topic.table("o", RESULT, "avro-confluent", sink_delivery__guarantee="exactly-once")
    return declared, lambda: [
        tuple(topic.from_avro(message.value()).values()) for message in topic.messages()
    ]


def inflict(fault, process, rng, server, disk):
    """Returns the statuses that the job may then end with."""
    if fault == "freeze":
        os.killpg(process.pid, signal.SIGSTOP)
        time.sleep(rng.uniform(0, 0.5))
        os.killpg(process.pid, signal.SIGCONT)
    elif fault == "restart the server":
        server.call("stop")
        server.call("start")
    elif fault == "fill the disk":
        with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(1 << 20)):
                pass
        time.sleep(0.3)
        (disk / "filler").unlink(missing_ok=True)
    elif fault == "stop":
        process.terminate()
        process.wait(PATIENCE)
        return {0, -signal.SIGTERM}
    if fault != "kill":
        time.sleep(rng.uniform(0, 0.2))
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return {0, -signal.SIGKILL, *([1] if fault == "fill the disk" else [])}


def test_soak(kafka, registry, postgres, s3, prefix):  # noqa: F811
    servers = {"kafka": kafka, "registry": registry, "postgres": postgres, "s3": s3}
    wanted, seed = int(os.environ.get("SOAK_FAULTS", 40)), int(os.environ.get("SOAK_SEED", 1))
    disk, faults, prefix.proxy.delay = Path(os.environ.get("SOAK_DISK", ".")).resolve(), Counter(), 0
    while faults.total() < wanted:
        rng, home = random.Random(seed), disk / f"job-{seed}"
        kind, sink = rng.choice([*QUERIES]), ["directory", "kafka", "s3", "postgres"][seed % 4]
        (tables, database), (declared, read) = write_inputs(rng), new_sink(sink, home, servers, prefix)
        state = rng.choice([home / "state", home / "state", f"{prefix.url}/state-{seed}"])
        weights = {"kill": 10, "stop": 3, "freeze": 3, "fill the disk": 3 * ("SOAK_DISK" in os.environ)}
        weights["restart the server"] = {"directory": 0, "postgres": 2}.get(sink, 0.3)
        floor, count, step = -1, rng.randrange(8, 14), -1
        while (step := step + 1) <= count:
            floor -= "FLOOR" in QUERIES[kind][0] and step < count and rng.random() < 0.15
            query = QUERIES[kind][0].replace("FLOOR", str(floor))
            Path("job.sql").write_text(f"{tables} {declared} INSERT INTO o {query}")
            flags = ["--state", state, "--upgrade", "--checkpoint-interval", f"{rng.choice([10, 50, 200])}ms"]
            flags += ["--workers", rng.randrange(1, 4), "--processes", rng.randrange(1, 3)]
            flags += ["--memory", rng.choice(["1MB", "1GB"])]
            with Path("log").open("w") as log:
                process = subprocess.Popen(
                    [BINARY, "run", "job.sql", *map(str, flags)], stderr=log, process_group=0
                )
            try:
                fault, statuses = rng.choices([*weights], [*weights.values()])[0], {0}
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(rng.uniform(0.05, 0.7) if step < count else PATIENCE)
                if process.poll() is None and step < count:
                    statuses, faults[fault] = (
                        inflict(fault, process, rng, servers.get(sink), disk),
                        faults[fault] + 1,
                    )
                story, log = f"seed {seed}: {kind} into {sink}, {flags}, {fault}", Path("log").read_text()
                if "not yet worked on" in log:
                    # Such a checkpoint takes no edit, so the edit is taken back.
                    floor, step, statuses = floor + 1, step - 1, statuses | {2}
                if step < count and ("cannot reach Kafka" in log or "Kafka does not answer" in log):
                    # A job that is starting or stopping waits only briefly for a restarted broker.
                    statuses |= {1}
                if step < count and fault == "stop" and "Generic S3 error" in log:
                    # Nor does a stop wait long for S3, whose requests fail here by design.
                    statuses |= {1}
                assert process.poll() in statuses and "panicked" not in log, f"{story}: {log}"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        found = Counter()
        for *row, diff in read():
            found[tuple(row)] += diff
        expected = Counter(database.execute(QUERIES[kind][-1].replace("FLOOR", "-1")).fetchall())
        assert found == expected, (
            f"{story}: lacks {(expected - found).total()}, has {(found - expected).total()} more"
        )
        print(f"seed {seed}: {kind} into {sink} is right, after {dict(faults)} in all", flush=True)
        shutil.rmtree(home, ignore_errors=True)
        seed += 1
