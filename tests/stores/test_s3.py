"""Tables and sinks on a real S3 server, behind a proxy that is slow and that fails."""

import os
import random
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from command import kill_and_finish, paced, printed, query, run, started, table, tidejoin, wait_until
from pyarrow import fs

from benchmark.proxy import Proxy

KEYS = {"access_key": "tidejoin", "secret_key": "test-only-secret", "region": "us-east-1"}


class Prefix:
    def __init__(self, store, proxy):
        self.store, self.proxy, self.path = store, proxy, f"checkpoints/{uuid.uuid4().hex}"
        self.url = f"s3://{self.path}"

    def put(self, name, data):
        with self.store.open_output_stream(f"{self.path}/{name}", compression=None) as stream:
            stream.write(data)

    def names(self):
        found = self.store.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return sorted(info.path for info in found if info.is_file)


@pytest.fixture
def prefix(s3, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with Proxy(s3.address, delay=0.03, faults=0.1) as proxy:
        settings = {"ACCESS_KEY_ID": KEYS["access_key"], "SECRET_ACCESS_KEY": KEYS["secret_key"]}
        settings |= {"REGION": KEYS["region"], "ENDPOINT": proxy.url, "ALLOW_HTTP": "true"}
        for name, setting in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(f"AWS_{name}", setting)
        yield Prefix(fs.S3FileSystem(endpoint_override=s3.address, **KEYS), proxy)


def sql(text):
    return printed(tidejoin("sql", text, "--format", "json"))


def test_a_listing_of_many_pages_and_globs(prefix):
    for number in range(1_100):
        prefix.put(f"t/{number % 2}/{number:04}.json", b'{"id": %d}\n' % number)
    for other in ("t/_SUCCESS", "t/.hidden/1.json", "t2/1.json"):
        prefix.put(other, b"not JSON")

    def totals(path):
        return query(table("t", "id INT", path=f"{prefix.url}/{path}") + "SELECT count(*), sum(id) FROM t")[
            0
        ][:2]

    assert totals("t") == (1_100, sum(range(1_100)))
    assert totals("t/*/000?.json") == totals("t/**/000[0-9].json") == (10, 45)
    assert totals("t/1/0007.json") == (1, 7)


def test_only_the_needed_columns_are_fetched(prefix):
    rng, count = random.Random(1), 60_000
    rows = pa.table(
        {"id": range(count), "blob": [rng.randbytes(300) for _ in range(count)], "n": [1] * count}
    )
    pq.write_table(rows, f"{prefix.path}/t.parquet", filesystem=prefix.store, row_group_size=25_000)
    assert sql(f"SELECT sum(id), sum(n) FROM '{prefix.url}/t.parquet'") == [(sum(range(count)), count)]
    assert prefix.proxy.bytes_answered < rows.nbytes / 10
    for name in ("parquet", "arrow", "avro"):
        tidejoin("sql", f"SELECT * FROM '{prefix.url}/t.parquet'", "--output", f"{prefix.url}/copy.{name}")
        tidejoin("sql", f"SELECT * FROM '{prefix.url}/copy.{name}'", "--output", "back.parquet")
        assert pq.read_table("back.parquet").sort_by("id").equals(rows)


def test_folders_that_a_filter_rules_out_are_not_read(prefix):
    for day in (1, 2, 3):
        prefix.put(f"t/day=2026-01-0{day}/shop=a%2Fb/x.csv", b"id\n%d\n" % day)
        prefix.put(f"own/id={day}/x.csv", b"id\n9\n")
    source = table("t", "id INT, day DATE, shop STRING", path=f"{prefix.url}/t", format="csv")
    assert query(f"{source} SELECT id, shop FROM t WHERE day > DATE '2026-01-02' AND id > 0") == [(3, "a/b")]
    assert not any("01-01" in request or "01-02" in request for request in prefix.proxy.requests)
    both = "SELECT id FROM t WHERE day = DATE '2026-01-01' UNION ALL SELECT id FROM t WHERE id = 2"
    assert query(source + both) == [(1,), (2,)]
    assert (
        query(table("t", "id INT", path=f"{prefix.url}/own") + "SELECT id FROM t WHERE id = 9") == [(9,)] * 3
    )


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_killed_job_writes_each_row_once(prefix, format):
    sink = table("o", "id INT, k STRING", path=prefix.url, format=format).replace(
        "WITH", "PARTITIONED BY (k) WITH"
    )
    kill_and_finish(f"{paced(2_500)} {sink} INSERT INTO o SELECT id, 'a/ %' || (k % 2) FROM t", prefix.names)
    found = ds.dataset(prefix.path, filesystem=prefix.store, format=format, partitioning="hive").to_table()
    assert found.sort_by("id").to_pylist() == [{"id": n, "k": f"a/ %{n % 7 % 2}"} for n in range(2_500)]
    assert not any("x-amz-copy-source" in request for request in prefix.proxy.requests)


def test_a_killed_job_resumes_within_an_object(prefix):
    source = paced(1_500).replace("t.csv", f"{prefix.url}/t.csv")
    prefix.put("t.csv", Path("t.csv").read_bytes())
    job = source + table("o", "id INT", path="o", format="csv") + "INSERT INTO o SELECT id FROM t"
    kill_and_finish(job, lambda: len(list(Path("o").glob("part-*"))))
    assert sorted(ds.dataset("o", format="csv").to_table()["id"].to_pylist()) == [*range(1_500)]


def test_new_objects_are_found(prefix):
    source = table("t", "id INT", path=prefix.url, format="csv", source_monitor__interval="100ms")
    with started(f"{source} SELECT id FROM t"):
        for number, name in enumerate(["b.csv", "a.csv", "b.csv"]):
            prefix.put(name, b"id\n%d\n" % number)
            wait_until(lambda number=number: f"{number}\n" in Path("out").read_text())
    assert Path("out").read_text() == "id\n0\n1\n2\n"


def test_mistakes_are_named(prefix, monkeypatch):
    def problem(url):
        return tidejoin("sql", f"SELECT * FROM '{url}'", status=2).stderr

    prefix.put("delta/_delta_log/0.json", b"{}")
    prefix.put("delta/a.parquet", b"")
    assert "a Delta table" in problem(f"{prefix.url}/delta")
    assert "no such object" in problem(f"{prefix.url}/none.csv")
    sink = table("o", "n INT", path=f"{prefix.url}/o", format="csv")
    run(f"{paced(5)} {sink} INSERT INTO o SELECT 1 / (4 - id) FROM t", status=1)
    assert len(prefix.names()) == 2
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "is denied" in problem(f"{prefix.url}/delta")


def test_a_job_does_not_write_over_its_input(prefix):
    def copy(source, target, status):
        output = f"{prefix.url}/{target}"
        return tidejoin("sql", f"FROM read_csv('{source}')", "--output", output, status=status).stderr

    prefix.put("t/a.csv", b"id\n1\n")
    copy(f"{prefix.url}/t/*.csv", "t/all.csv", 0)
    for source in (f"{prefix.url}/t/*.csv", f"{prefix.url}/t", f"s3a://{prefix.path}/t/all.csv"):
        assert "also an input" in copy(source, "t/all.csv", 2)
    prefix.put("t/deep/b.csv", b"id\n2\n")
    assert sql(f"FROM read_csv('{prefix.url}/t/*/')") == sql(f"FROM '{prefix.url}/t/deep/b.csv'")
