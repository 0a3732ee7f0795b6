"""Avro and Arrow IPC in files and pipes, with fastavro and pyarrow on the other side."""

import random
import subprocess
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pytest
from command import BINARY, kill_and_finish, paced, printed, query, run, table, tidejoin, unordered
from pyarrow import feather


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


def write_avro(path, schema, rows, **options):
    with Path(path).open("wb") as file:
        fastavro.writer(file, schema, rows, **options)


def read_avro(path):
    with Path(path).open("rb") as file:
        return list(fastavro.reader(file))


SCHEMA = record(
    "Row",
    id="long",
    note=["string", "null"],
    ts=logical("long", "timestamp-millis"),
    wall=["null", logical("long", "local-timestamp-micros")],
    day=["null", logical("int", "date")],
    clock=["null", logical("long", "time-micros")],
    amount=["null", logical("bytes", "decimal", precision=30, scale=2)],
    blob=["null", "bytes"],
    ratio=["null", "double"],
    colour={"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]},
    tags={"type": "array", "items": ["null", "string"]},
    counts={"type": "map", "values": "int"},
    home=["null", record("Place", x="float", colour="Colour")],
    work=["null", "Place"],
)
FULL = {
    "id": -(2**63),
    "note": 'é "x"\n',
    "ts": datetime(2026, 3, 4, 5, 6, 7, 8_000, UTC),
    "wall": datetime(1900, 1, 1, 0, 0, 0, 1),
    "day": date(9999, 12, 31),
    "clock": time(23, 59, 59, 999_999),
    "amount": Decimal("-1234567890123456789012345678.90"),
    "blob": b"\x00\xff",
    "ratio": float("inf"),
    "colour": "BLUE",
    "tags": ["a", None],
    "counts": {"k": 1},
    "home": {"x": 0.5, "colour": "RED"},
    "work": {"x": 1.5, "colour": "BLUE"},
}
EMPTY = {**dict.fromkeys(FULL), "id": 0, "ts": FULL["ts"], "colour": "RED", "tags": [], "counts": {}}


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_every_type_comes_back_through_avro_and_arrow(codec):
    write_avro("a.avro", SCHEMA, [FULL, EMPTY], codec=codec)
    tidejoin("sql", "SELECT * FROM 'a.avro'", "--output", "b.arrow")
    assert feather.read_table("b.arrow").to_pylist(maps_as_pydicts="strict") == [FULL, EMPTY]
    tidejoin("sql", "SELECT * FROM 'b.arrow'", "--output", "c.avro")
    assert read_avro("c.avro") == [FULL, EMPTY]
    only = tidejoin("sql", "SELECT work.x, note FROM 'a.avro'", "--format", "json")
    assert printed(only) == unordered([(1.5, FULL["note"]), (None, None)])


def test_files_with_other_schemas_are_united_and_a_union_is_text():
    Path("t/day=1").mkdir(parents=True)
    write_avro("t/day=1/a.avro", record("R", id="int"), [{"id": 1}])
    rows = [{"id": 2, "v": 7}, {"id": 3, "v": "x"}, {"id": 4, "v": None}]
    write_avro("t/day=1/b.avro", record("R", v=["null", "long", "string"], id="long"), rows)
    found = printed(tidejoin("sql", "SELECT id, v, day FROM 't'", "--format", "json"))
    assert found == [(1, None, 1), (2, "7", 1), (3, "x", 1), (4, None, 1)]


def write_ids(path, count):
    ids = [{"id": number, "text": str(number)} for number in range(count)]
    if path.endswith("avro"):
        write_avro(path, record("R", id="long", text="string"), ids, sync_interval=700)
    else:
        feather.write_feather(pa.Table.from_pylist(ids), path, chunksize=70)


@pytest.mark.parametrize("name", ["t.avro", "t.feather"])
def test_a_killed_job_resumes_within_a_file(name):
    write_ids(name, 1_000)
    columns = "id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts"
    job = table("t", columns, path=name, scan_rows__per__second=300)
    job += table("o", "id BIGINT", path="o", format="avro") + "INSERT INTO o SELECT id FROM t"
    kill_and_finish(job, lambda: len(list(Path("o").glob("part-*"))))
    assert sorted(row["id"] for part in Path("o").glob("part-*") for row in read_avro(part)) == [
        *range(1_000)
    ]


@pytest.mark.parametrize("name", ["t.avro", "t.feather"])
def test_a_file_that_is_cut_short_or_damaged_is_named(name):
    write_ids(name, 300)
    whole, rng = Path(name).read_bytes(), random.Random(1)
    for length in (0, 3, 50, len(whole) // 2, len(whole) - 1):
        Path(name).write_bytes(whole[:length])
        assert "damaged" in run(table("t", "id BIGINT", path=name) + "SELECT id FROM t", status=1).stderr
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice([0, 0x7F, 0xFF])
        Path(name).write_bytes(damaged)
        done = subprocess.run([BINARY, "sql", f"SELECT * FROM '{name}'"], capture_output=True, timeout=30)
        assert done.returncode == 0 or (done.returncode in (1, 2) and name.encode() in done.stderr)


def test_a_name_that_avro_cannot_have_is_refused():
    done = tidejoin("sql", 'SELECT 1 AS "a b"', "--output", "o.avro", status=2)
    assert "'a b'" in done.stderr and not Path("o.avro").exists()


def test_arrow_goes_through_pipes():
    times = pa.array([datetime(2026, 1, 1, 0, 0, second) for second in range(3)])
    rows = pa.table({"k": pa.array(["x", "y", "x"]).dictionary_encode(), "ts": times, "n": [1, 2, 3]})
    feather.write_feather(rows, "b.arrow", compression="zstd")
    with pa.ipc.new_stream(stream := pa.BufferOutputStream(), rows.schema) as writer:
        writer.write_table(rows, max_chunksize=1)
    given = stream.getvalue().to_pybytes()
    flags = ["--on", "k", "--time", "ts", "--after", "5s", "--delay", "0s", "--format", "arrow"]
    pairs = pa.ipc.open_stream(tidejoin("join", "-", "b.arrow", *flags, input=given).stdout).read_all()
    assert sorted(zip(*pairs.select(["n", "n_right"]).to_pydict().values(), strict=True)) == [
        (1, 1),
        (1, 3),
        (2, 2),
        (3, 3),
    ]
    assert "damaged" in tidejoin("join", "-", "b.arrow", *flags, input=given[:-20], status=1).stderr
    Path("saved.arrow").write_bytes(given)
    assert query(table("t", "n INT", path="saved.arrow") + "SELECT n FROM t") == [(1,), (2,), (3,)]


def write_batches(path, batches):
    with pa.ipc.new_stream(path, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def test_the_sizes_of_batches_change_no_row_and_no_number_of_a_row():
    rng, ids = random.Random(1), iter(range(10**6))
    sizes = [rng.choice([0, 1, 1, 7, 700, 1_024]) for _ in range(60)] + [1_025, 1, 9_000, 2]
    parts = [[next(ids) for _ in range(size)] for size in sizes]
    schema = pa.schema({"id": pa.int64(), "tags": pa.list_(pa.string_view())})
    write_batches("t.arrows", [pa.record_batch([own, [[str(n)] for n in own]], schema) for own in parts])
    given = Path("t.arrows").read_bytes()
    for path in "t.arrows", "-":
        both = table("t", "id BIGINT, tags ARRAY<STRING>", path=path, format="arrow")
        found = printed(run(both + "SELECT * FROM t", "--format", "json", input=given))
        assert found == unordered((n, [str(n)]) for n in range(sum(sizes)))
        narrow = table("t", "id TINYINT", path=path, format="arrow") + "SELECT * FROM t"
        assert "row 129" in run(narrow, "--workers", 1, input=given, status=1).stderr


def test_small_batches_may_together_have_more_values_than_their_keys_can_number():
    kind = pa.list_(pa.dictionary(pa.int8(), pa.string()))
    write_batches("t.arrows", [pa.record_batch({"v": pa.array([[str(n)]], kind)}) for n in range(300)])
    found = query(table("t", "v ARRAY<STRING>", path="t.arrows") + "SELECT * FROM t")
    assert found == unordered(([str(n)],) for n in range(300))


def test_small_batches_may_together_have_more_rows_than_their_runs_can_number():
    runs = pa.RunEndEncodedArray.from_arrays(pa.array([100], pa.int16()), ["x"])
    write_batches("t.arrows", [pa.record_batch({"v": runs})] * 400)
    assert query(table("t", "v STRING", path="t.arrows") + "SELECT v FROM t") == [("x",)] * 40_000


def test_the_records_of_a_union_are_told_apart():
    schema = record("Event", what=[record("Paid", id="int"), record("Refunded", id="int"), "string"])
    write_avro(
        "t.avro", schema, [{"what": ("Paid", {"id": 1})}, {"what": ("Refunded", {"id": 1})}, {"what": "x"}]
    )
    found = query(table("t", "what STRING", path="t.avro") + "SELECT * FROM t")
    assert found == unordered([('{"Paid":{"id":1}}',), ('{"Refunded":{"id":1}}',), ("x",)])


def test_a_union_may_hold_another():
    schema = record("Event", what=[record("Paid", id=["int", "string"]), "string"])
    write_avro("t.avro", schema, [{"what": ("Paid", {"id": 1})}])
    assert query(table("t", "what STRING", path="t.avro") + "SELECT * FROM t") == [('{"Paid":{"id":"1"}}',)]


def test_a_key_of_a_map_that_does_not_fit_makes_only_its_row_bad():
    maps = [{"1": 1}, {"2": 2, "x": 3}, {}, {"4": 4}]
    write_avro("t.avro", record("Row", m={"type": "map", "values": "int"}), [{"m": own} for own in maps])
    source = table("t", "m MAP<INT, INT>", path="t.avro", on__error="reject")
    assert query(f"{source} SELECT m[1], m[4] FROM t") == unordered([(1, None), (None, None), (None, 4)])


def test_a_top_n_is_up_to_date_when_its_job_is_suspended():
    job = paced(20, rate=10**6) + "SELECT id FROM t QUALIFY row_number() OVER (ORDER BY id DESC) = 1"
    changes = query(job, "--state", "state", "--at-end", "suspend")
    assert [id for id, _ in changes if sum(diff for own, diff in changes if own == id)] == [19]
