"""A live job's memory, descriptors and checkpoints stop growing. Only `scripts/soak --live` runs this."""

import contextlib
import json
import os
import random
import statistics
import subprocess
import time
from pathlib import Path

from command import started, table, wait_until
from confluent_kafka import Producer
from topics import Topic

RATE, KEYS = 1_000, 20_000
EVENT = "id BIGINT, k BIGINT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3)"
EVENT += ", WATERMARK FOR ts AS ts - INTERVAL '1' SECOND"
NEAR = "a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND"
QUERIES = f"""
INSERT INTO pairs SELECT a.id, b.id FROM a LEFT JOIN b ON {NEAR};
INSERT INTO taken SELECT a.id, b.id FROM a ONE TO ONE JOIN b ON {NEAR};
INSERT INTO latest SELECT a.id, b.id FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts >= b.ts;
INSERT INTO counts SELECT k % 50, count(*) FROM a GROUP BY k % 50, TUMBLE(ts, INTERVAL '5' SECOND);
"""


def size(path):
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def sample(parent):
    """Of both processes together."""
    children = subprocess.check_output(["pgrep", "--parent", str(parent)], text=True)
    processes = [Path(f"/proc/{pid}") for pid in [parent, *children.split()]]
    pages = sum(int((process / "statm").read_text().split()[1]) for process in processes)
    return {
        "resident KiB": pages * os.sysconf("SC_PAGE_SIZE") // 1024,
        "descriptors": sum(len([*(process / "fd").iterdir()]) for process in processes),
        "threads": sum(len([*(process / "task").iterdir()]) for process in processes),
        "checkpoint KiB": sum(map(size, Path("state").rglob("*"))) // 1024,
    }


def test_nothing_grows(kafka, registry):
    seconds, rng = 60 * int(os.environ.get("SOAK_MINUTES", 60)), random.Random(1)
    a, b, pairs = (Topic(kafka, registry) for _ in range(3))
    job = "".join(
        topic.table(name, EVENT, "json", scan_bounded_mode=None) for name, topic in [("a", a), ("b", b)]
    )
    job += pairs.table("pairs", "x BIGINT, y BIGINT", "json", sink_delivery__guarantee="exactly-once")
    job += "".join(
        table(name, "x BIGINT, y BIGINT", path=name, format="parquet")
        for name in ["taken", "latest", "counts"]
    )
    flags = ["--state", "state", "--checkpoint-interval", "1s", "--processes", 2, "--workers", 2]
    producer, samples = Producer({**a.broker, "enable.idempotence": True}), []
    with started(job + QUERIES, *flags, "--stats", "stats.json") as process:
        wait_until(lambda: any(Path("state").glob("manifests/*2")))
        start = time.time()
        for second in range(seconds):
            for number in range(second * RATE, (second + 1) * RATE):
                for topic in (a, b):
                    row = {
                        "id": number,
                        "k": rng.randrange(KEYS),
                        "ms": int(start * 1000) + number * 1000 // RATE,
                    }
                    producer.produce(topic.name, json.dumps(row))
            assert producer.flush(30) == 0 and process.poll() is None, Path("log").read_text()
            time.sleep(max(0, start + second + 1 - time.time()))
            samples.append(sample(process.pid))
        process.terminate()
        assert process.wait(30) == 0
    read = json.loads(Path("stats.json").read_text())["sources"]["a"]
    assert read["read"] >= (seconds - 5) * RATE and read["late"] == 0

    tenths = [samples[seconds * tenth // 10 : seconds * (tenth + 1) // 10] for tenth in range(10)]
    medians = {
        name: [statistics.median_low(own[name] for own in tenth) for tenth in tenths] for name in samples[0]
    }
    print("The medians of each tenth of the run:", *medians.items(), sep="\n")
    assert [name for name, each in medians.items() if each[-1] > 1.15 * each[3]] == []
