"""Kafka topics and the Avro in them, on a real broker and registry."""

import base64
import json
import threading
import time
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from command import (
    kill_and_finish,
    paced,
    put_back_older_state,
    query,
    run,
    started,
    table,
    tidejoin,
    unordered,
    wait_until,
)
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.schema_registry import Schema, SchemaReference
from test_files import logical, record
from topics import Topic

from benchmark.proxy import Proxy


def test_avro_is_read_through_changes_of_schema_and_bad_messages_are_kept(topic):
    orders, ts = topic(), datetime(2026, 1, 1, tzinfo=UTC)
    orders.registry.register_schema(
        f"{orders.name}-shop", Schema(json.dumps(record("a.Shop", name="string")), "AVRO")
    )
    old = record("Order", id="int", ts=logical("long", "timestamp-millis"))
    amount = ["null", logical("bytes", "decimal", precision=9, scale=2)]
    new = record("Order", shop="a.Shop", amount=amount, ts=logical("long", "timestamp-micros"), id="long")
    new = Schema(json.dumps(new), "AVRO", [SchemaReference("a.Shop", f"{orders.name}-shop", 1)])
    good = [orders.avro(old, {"id": 1, "ts": ts})]
    good += [orders.avro(new, {"id": 2, "ts": ts, "amount": Decimal("1.50"), "shop": {"name": "x"}})]
    bad = [good[0][:-1], good[1] + b"\0", b"\0\0\x0f\0\0\2", b"{}", b""]
    orders.send(good[0], *bad, good[1], None, good[0])
    columns = "id BIGINT, amount DECIMAL(12, 3), shop ROW<name STRING>"
    source = orders.table("t", columns, "avro-confluent", on__error="reject")
    assert query(f"{source} SELECT id, amount, shop.name FROM t") == [(1, None, None)] * 2 + [(2, 1.5, "x")]
    assert query(f"{source} SELECT _raw FROM REJECTED(t)") == unordered((data.hex(),) for data in bad)
    assert (
        "offset 1" in run(orders.table("t", columns, "avro-confluent") + "SELECT * FROM t", status=1).stderr
    )
    astray = orders.table("t", columns, "avro-confluent", on__error="reject", url=f"{orders.url}/astray")
    assert "Check its URL" in run(f"{astray} SELECT * FROM t", status=1).stderr
    inferred = orders.table("t", "", "avro-confluent", on__error="reject")
    assert query(f"{inferred} SELECT * FROM t WHERE id = 2") == [
        ({"name": "x"}, 1.5, "2026-01-01T00:00:00Z", 2)
    ]


def test_avro_and_headers_are_written_exactly_once(topic):
    out, columns = (
        topic(),
        "key_k INT, id BIGINT NOT NULL, ts TIMESTAMP_LTZ(3), headers MAP<STRING, BYTES> METADATA",
    )
    keyed = {"key_format": "avro-confluent", "key_fields": "key_k", "key_fields__prefix": "key_"}
    keyed |= {"value_fields__include": "EXCEPT_KEY", "sink_delivery__guarantee": "exactly-once"}
    sink = out.table("o", columns, "avro-confluent", **keyed)
    job = f"{paced(4_000)} {sink} INSERT INTO o SELECT k, id, ts, MAP['n', CAST('v' || k AS BYTES)] FROM t"
    kill_and_finish(job, out.end)
    found = [(out.from_avro(m.key(), "key"), out.from_avro(m.value()), m.headers()) for m in out.messages()]
    assert unordered(found) == unordered(
        ({"k": n % 7}, {"id": n, "ts": datetime.fromtimestamp(n, UTC)}, [("n", b"v%d" % (n % 7))])
        for n in range(4_000)
    )
    assert query(f"{sink} SELECT key_k, CAST(headers['n'] AS STRING) FROM o WHERE id = 9") == [(2, "v2")]
    out.registry.set_compatibility(f"{out.name}-value", "BACKWARD")
    changed = out.table("o", "id STRING NOT NULL", "avro-confluent") + "INSERT INTO o VALUES ('x')"
    assert "earlier schemas" in run(changed, status=1).stderr


@pytest.mark.parametrize("processes", [1, 2, 4])
def test_each_process_has_its_transaction_and_a_restart_sends_just_the_missing(kafka, registry, processes):
    out = Topic(kafka, registry, **{"max.message.bytes": "10000"})
    Path("t.csv").write_text("id\n" + "".join(f"{number}\n" for number in range(300)))

    def job(**options):
        columns, options["sink_delivery__guarantee"] = "id BIGINT, n BIGINT, note STRING", "exactly-once"
        note = "repeat('x', CASE WHEN id = 7 THEN 50000 ELSE 1 END)"
        tables = table("t", "id BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts", path="t.csv")
        grouped = f"SELECT id, count(*), {note} FROM t GROUP BY id, TUMBLE(ts, INTERVAL '1' HOUR)"
        return f"{tables} {out.table('o', columns, 'json', **options)} INSERT INTO o {grouped}"

    # The process that has the large row fails after the commit. The others may have sent theirs.
    assert "on-error" in run(job(), "--state", "state", "--processes", 3, "--workers", 1, status=1).stderr
    run(job(on__error="reject"), "--state", "state", "--processes", processes, "--workers", 1)
    assert sorted(json.loads(message.value())["id"] for message in out.messages()) == sorted(
        {*range(300)} - {7}
    )
    admin = AdminClient(out.broker)
    groups = [group.group_id for group in admin.list_consumer_groups().result().valid]
    newest = max(group for group in groups if "-o-" in group).removesuffix("-2")
    assert {newest, f"{newest}-1", f"{newest}-2"} <= {*groups}


def test_many_processes_can_register_one_schema_at_once(topic):
    for _ in range(3):
        out = topic()
        run(out.table("o", "id INT", "avro-confluent") + "INSERT INTO o VALUES (1)", "--processes", 6)
        assert [out.from_avro(message.value()) for message in out.messages()] == [{"id": 1}]


def test_a_registry_that_is_down_is_waited_for_and_its_password_is_never_shown(topic):
    orders = topic()
    orders.send(orders.avro(record("Order", id="int"), {"id": 1}))
    with Proxy(orders.url) as proxy:
        proxy.is_down = True
        secret = {
            "avro-confluent_basic-auth_user-info": "me:hunter2",
            "url": proxy.url,
            "on__error": "reject",
        }
        job = orders.table("t", "id INT", "avro-confluent", **secret) + "SELECT id FROM t"
        with started(job, "--state", "state") as process:
            wait_until(lambda: "waits 5 minutes" in Path("log").read_text())
            proxy.is_down = False
            assert process.wait(30) == 0
        assert base64.b64encode(b"me:hunter2").decode() in proxy.requests[-1]
    assert Path("out").read_text() == "id\n1\n"
    shown = (
        run(job.replace("id INT", "id WHAT"), status=2).stderr.encode() + tidejoin("inspect", "state").stdout
    )
    kept = b"".join(path.read_bytes() for path in [Path("log"), *Path("state").rglob("*")] if path.is_file())
    assert b"hunter2" not in shown + kept


def test_debezium_in_avro_changes_a_keyed_table_and_goes_out_as_upserts(topic):
    events, out = topic(), topic()
    born = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    row = ["null", record("Value", id="int", name=["null", "string"], born=born)]
    source = record("Source", ts_ms="long", table="string")
    schema = record(
        "Envelope", before=row, after=["null", "Value"], source=source, op="string", ts_ms=["null", "long"]
    )
    changes = [("r", None, (1, "a")), ("c", None, (2, "b")), ("u", None, (1, "c")), ("d", (2, None), None)]
    for second, (op, *images) in enumerate(changes):
        before, after = (image and {"id": image[0], "name": image[1], "born": 1_500_000} for image in images)
        event = {"before": before, "after": after, "op": op, "ts_ms": None}
        events.send(events.avro(schema, {**event, "source": {"ts_ms": 1_000 * second, "table": "people"}}))
    columns = "changed TIMESTAMP_LTZ(0) METADATA FROM 'value.source.timestamp', PRIMARY KEY (id) NOT ENFORCED"
    upserts = {"connector": "upsert-kafka", "key_format": "avro-confluent"}
    sink = out.table(
        "o",
        "id INT PRIMARY KEY, name STRING, born TIMESTAMP(3), changed TIMESTAMP_LTZ(0)",
        "avro-confluent",
        **upserts,
    )
    run(events.table("t", columns, "debezium-avro-confluent") + sink + "INSERT INTO o SELECT * FROM t")
    assert query(f"{sink} SELECT * FROM o") == [
        (1, "c", "1970-01-01T00:00:01.500", "1970-01-01T00:00:02Z", 1)
    ]


def test_upserts_that_a_killed_job_had_made_do_not_outlive_it(topic):
    events, out = topic(), topic()
    columns, upserts = "id INT PRIMARY KEY, v INT", {"connector": "upsert-kafka", "key_format": "json"}
    sink = out.table("o", columns, "json", **upserts)
    job = events.table("t", columns, "debezium-json", scan_bounded_mode="") + sink
    job += "INSERT INTO o SELECT * FROM t; SELECT * FROM t"

    def send(op, **row):
        events.send(json.dumps({"op": op, "before" if op == "d" else "after": row}))

    send("c", id=1, v=1)
    with started(job, "--state", "state", "--checkpoint-interval", "1h"):
        wait_until(lambda: "1,1,1" in Path("out").read_text())
        time.sleep(1)
    send("d", id=1)
    send("c", id=2, v=2)
    with started(job, "--state", "state", "--checkpoint-interval", "50ms"):
        wait_until(lambda: "2,2,1" in Path("out").read_text())
        wait_until(lambda: (2, 2, 1) in query(sink + "SELECT * FROM o"))
    assert query(sink + "SELECT * FROM o") == [(2, 2, 1)]


def test_an_update_in_avro_that_changes_the_key_ends_the_old_version(topic):
    events, row = topic(), ["null", record("Value", id="int", name="string")]
    schema = record("Envelope", before=row, after=["null", "Value"], op="string", ts_ms="long")
    changes = [("c", None, (1, "a")), ("u", (1, "a"), (1, "b")), ("u", (1, "b"), (2, "b"))]
    for second, (op, *images) in enumerate(changes, 1):
        before, after = (image and {"id": image[0], "name": image[1]} for image in images)
        events.send(
            events.avro(schema, {"before": before, "after": after, "op": op, "ts_ms": 1_000 * second})
        )
    columns = "ts TIMESTAMP_LTZ(3) METADATA FROM 'value.ingestion-timestamp', WATERMARK FOR ts AS ts"
    Path("asks.csv").write_text("id,s\n1,1\n1,2\n1,3\n2,3\n")
    job = events.table("t", f"{columns}, PRIMARY KEY (id) NOT ENFORCED", "debezium-avro-confluent")
    job += table("a", "id INT, s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts", path="asks.csv")
    job += "SELECT a.id, s, name FROM a LEFT JOIN t FOR SYSTEM_TIME AS OF a.ts ON a.id = t.id"
    assert query(job) == unordered([(1, 1, "a"), (1, 2, "b"), (1, 3, None), (2, 3, "b")])


def test_a_key_whose_schema_is_not_a_record(topic):
    orders = topic()
    orders.send(b'{"n": 1}', key=orders.avro({"type": "string"}, "x", "key"))
    keyed = {"key_format": "avro-confluent", "key_avro-confluent_url": orders.url, "key_fields": "k"}
    source = orders.table("t", "k STRING, n INT", "json", value_fields__include="EXCEPT_KEY", **keyed)
    assert query(f"{source} SELECT * FROM t") == [("x", 1)]


def test_a_schema_that_is_not_a_record_fills_the_first_column_whichever_are_used(topic):
    words = topic()
    words.send(words.avro({"type": "string"}, "x"))
    assert query(words.table("t", "a STRING, b STRING", "avro-confluent") + "SELECT b FROM t") == [(None,)]


def test_debeziums_own_values_in_avro(topic):
    events, missing = topic(), "__debezium_unavailable_value"
    fields = {
        "price": record("VariableScaleDecimal", scale="int", value="bytes"),
        "taken": {"type": "long", "connect.name": "io.debezium.time.MicroTime"},
        "blob": "bytes",
        "tags": {"type": "array", "items": "string"},
    }
    schema = record("Envelope", after=record("Value", **fields), op="string")
    row = {"price": {"scale": 2, "value": b"\xcf\xc7"}, "taken": 30 * 3_600 * 10**6}
    row |= {"blob": missing.encode(), "tags": [missing]}
    events.send(events.avro(schema, {"after": row, "op": "c"}))

    def job(column):
        return events.table("t", column, "debezium-avro-confluent") + "SELECT * FROM t"

    assert query(job("price DECIMAL(9, 2), taken BIGINT")) == [(-123.45, row["taken"], 1)]
    assert "not within one day" in run(job("taken TIME"), status=1).stderr
    for column in ("blob BYTES", "tags ARRAY<STRING>"):
        assert "REPLICA IDENTITY" in run(job(column), status=1).stderr
    assert "Did you mean 'price'" in run(job("prise DOUBLE")).stderr


def test_a_record_within_avro_may_gain_a_field_and_a_union_is_warned_of(topic):
    def schema(inner):
        return {"type": "record", "name": "M", "fields": [{"name": "c", "type": inner}]}

    old = {"type": "record", "name": "C", "fields": [{"name": "a", "type": "int"}]}
    new = old | {"fields": [*old["fields"], {"name": "b", "type": "int", "default": 0}]}
    own, mixed = topic(), topic()
    own.send(own.avro(schema(old), {"c": {"a": 1}}), own.avro(schema(new), {"c": {"a": 2, "b": 3}}))
    assert query(own.table("t", "", "avro-confluent") + "SELECT c.b FROM t") == unordered([(None,), (3,)])
    mixed.send(mixed.avro(schema([old, "int"]), {"c": {"a": 1}}))
    assert "a union" in run(mixed.table("t", "c ROW<a INT>", "avro-confluent") + "SELECT c FROM t").stderr


def test_raw_and_plain_avro_keep_their_bytes(topic):
    given, copy, last = topic(), topic(), topic()
    given.send(b"\xff\0", b" ", b"")
    tables = (
        given.table("t", "v BYTES", "raw")
        + copy.table("c", "v BYTES", "avro")
        + last.table("o", "v BYTES", "raw")
    )
    run(f"{tables} INSERT INTO c SELECT * FROM t")
    run(f"{tables} INSERT INTO o SELECT * FROM c")
    assert sorted(message.value() for message in last.messages()) == [b"", b" ", b"\xff\0"]


def test_a_pattern_finds_topics_that_are_made_later(topic):
    first, other = topic("shop-1"), topic("shop-1-old")
    first.send(b"a")
    other.send(b"not this")
    options = {"topic": "", "topic__pattern": r"shop-\d+", "scan_bounded_mode": ""}
    with started(first.table("t", "v STRING, topic STRING METADATA", "raw", **options) + "SELECT * FROM t"):
        wait_until(lambda: "a,shop-1" in Path("out").read_text())
        topic("shop-22").send(b"b")
        wait_until(lambda: "b,shop-22" in Path("out").read_text())
    assert Path("out").read_text() == "v,topic\na,shop-1\nb,shop-22\n"


def test_a_pattern_that_matches_a_sink_is_warned_of(topic):
    own = topic("loop-1")
    source = own.table("t", "v STRING", "raw", topic="", topic__pattern="loop-.*")
    job = source + own.table("o", "v STRING", "raw") + "INSERT INTO o SELECT * FROM t"
    assert "may read its own output" in run(job).stderr


def test_a_value_of_spaces_comes_back_and_a_header_is_not_cut(topic):
    own = topic()
    plain = own.table("t", "v STRING", "csv")
    run(plain + "INSERT INTO t VALUES (' ')")
    assert query(plain + "SELECT * FROM t") == [(" ",)]
    job = own.table("o", "v STRING, headers MAP<STRING, BYTES> METADATA", "csv")
    job += "INSERT INTO o SELECT 'a', MAP['a' || chr(0), CAST('b' AS BYTES)]"
    assert "zero byte" in run(job, status=1).stderr


def test_a_token_is_fetched_by_oidc(topic, kafka):
    logins = []

    class Issuer(BaseHTTPRequestHandler):
        def do_POST(self):
            logins.append(base64.b64decode(self.headers["Authorization"].split()[1]))
            self.rfile.read(int(self.headers["Content-Length"]))
            claims = {"sub": "job", "iat": int(time.time()) - 5, "exp": int(time.time()) + 600}
            parts = [
                base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims)
            ]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            token = "".join(part.decode().rstrip("=") + "." for part in parts)
            self.wfile.write(json.dumps({"access_token": token}).encode())

    orders = topic()
    with HTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        properties = {
            "bootstrap_servers": (kafka.directory / "secure-address").read_text().strip(),
            "security_protocol": "SASL_SSL",
            "ssl_ca_location": kafka.directory / "ca.pem",
            "sasl_mechanism": "OAUTHBEARER",
            "sasl_oauthbearer_method": "oidc",
            "sasl_oauthbearer_client_id": "job",
            "sasl_oauthbearer_client_secret": "test-only",
            "sasl_oauthbearer_token_endpoint_url": f"http://127.0.0.1:{issuer.server_port}/token",
        }
        own = orders.table(
            "t", "v STRING", "raw", **{f"properties_{key}": value for key, value in properties.items()}
        )
        run(f"{own} INSERT INTO t VALUES ('x')")
        assert query(f"{own} SELECT * FROM t") == [("x",)]
        issuer.shutdown()
    assert set(logins) == {b"job:test-only"}


def test_values_that_a_message_would_change_are_refused_or_warned_of(topic):
    Path("m.proto").write_text(
        "syntax = 'proto3'; import 'google/protobuf/timestamp.proto';"
        "message M { google.protobuf.Timestamp ts = 1; float f = 2; }"
    )
    own, proto = topic(), {"protobuf_file": "m.proto", "protobuf_message": "M"}

    def write(column, value, status):
        sink = own.table("o", column, "protobuf", **proto)
        zone = "SET 'table.local-time-zone' = 'Europe/Berlin';"
        return run(f"{zone} {sink} INSERT INTO o VALUES ({value})", status=status).stderr

    assert "TIMESTAMP_LTZ" in write("ts TIMESTAMP(3)", "TIMESTAMP '2026-07-01 12:00:00'", 2)
    assert "1e300 does not fit" in write("f DOUBLE", "1e300", 1)
    stamped = "f FLOAT, at_time TIMESTAMP(3) METADATA FROM 'timestamp'"
    assert "time of sending" in write(stamped, "1, TIMESTAMP '1969-12-31 00:00:00'", 0)
    start = {
        "scan_startup_mode": "specific-offsets",
        "scan_startup_specific__offsets": "partition:0,offset:9",
    }
    assert "gives no rows" in run(own.table("t", "", "protobuf", **proto, **start) + "SELECT * FROM t").stderr


def test_an_older_copy_of_the_state_is_refused(topic):
    out = topic()
    put_back_older_state(out.table("o", "id INT", "json", sink_delivery__guarantee="exactly-once"))
    assert sorted(json.loads(message.value())["id"] for message in out.messages()) == [0, 1, 1, 2]


@pytest.mark.parametrize(("type", "offset"), [("TIMESTAMP(3)", ""), ("TIMESTAMP_LTZ(3)", "-05:00")])
def test_a_timestamp_is_an_instant_in_any_local_zone(topic, type, offset):
    own, zone = topic(), "SET 'table.local-time-zone' = 'America/New_York';"
    stamped = zone + own.table("t", f"id INT, ts {type} METADATA FROM 'timestamp'", "json")
    run(stamped + "INSERT INTO t VALUES (1, TIMESTAMP '2026-01-01 07:00:00')")
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    assert [message.timestamp()[1] for message in own.messages()] == [noon.timestamp() * 1_000]
    assert query(stamped + "SELECT ts FROM t") == [(f"2026-01-01T07:00:00{offset}",)]


def test_json_with_no_field_for_the_primary_key_is_bad(topic):
    upserts, events, columns = topic(), topic(), "k INT, v INT, PRIMARY KEY (k) NOT ENFORCED"
    keyed = upserts.table("t", columns, "", connector="upsert-kafka", value_format="json") + "SELECT * FROM t"
    upserts.send('{"v": 1}', key='{"k": null}')
    assert query(keyed) == [(None, 1, 1)]
    upserts.send('{"k": 2, "v": 2}', key='{"id": 2}')
    assert "no field 'k'" in run(keyed, status=1).stderr
    events.send('{"op": "c", "after": {"id": 1, "v": 1}}')
    assert (
        "no field 'k'"
        in run(events.table("t", columns, "debezium-json") + "SELECT * FROM t", status=1).stderr
    )


def ids(*arguments, **expected):
    return sorted(row[0] for row in query(*arguments, **expected))


def test_a_new_topic_does_not_keep_a_run_from_the_new_rows_of_the_old(kafka, registry):
    start = f"t{uuid.uuid4().hex}"
    old = Topic(kafka, registry, f"{start}a")
    job = old.table("t", "id INT", "csv", topic="", topic__pattern=f"{start}.*") + "SELECT * FROM t"
    old.send("1")
    assert ids(job, "--state", "state", "--at-end", "suspend") == [1]
    old.send("2")
    Topic(kafka, registry, f"{start}b").send("3")
    assert ids(job, "--state", "state") == [2, 3]


def test_a_job_can_go_on_without_a_deleted_topic_of_its_pattern(kafka, registry):
    start = f"t{uuid.uuid4().hex}"
    kept, deleted = (Topic(kafka, registry, start + end) for end in "ab")
    deleted.send("1")

    def job(**options):
        source = kept.table("t", "id INT", "csv", topic="", topic__pattern=f"{start}.*", **options)
        return f"{source} {table('o', 'id INT', path='o', format='csv')} INSERT INTO o SELECT * FROM t"

    admin = AdminClient(kept.broker)
    with started(job(scan_bounded_mode=""), "--state", "state"):
        wait_until(lambda: list(Path("o").glob("part-*")))
        admin.delete_topics([deleted.name])[deleted.name].result()
        wait_until(lambda: "has been deleted" in Path("log").read_text())
    wait_until(lambda: deleted.name not in admin.list_topics().topics)
    kept.send("2")
    assert "'skip'" in run(job(), "--state", "state", status=1).stderr
    assert "is gone" in run(job(scan_on__missing__offset="skip"), "--state", "state").stderr
    assert sorted(part.read_text() for part in Path("o").glob("part-*")) == ["id\n1\n", "id\n2\n"]


def test_a_timestamp_is_found_behind_an_open_transaction(kafka, registry):
    topic = Topic(kafka, registry)
    now = int(time.time() * 1_000)
    producer = Producer(topic.broker | {"transactional.id": topic.name})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic.name, "1", timestamp=now - 3)
    producer.flush(30)
    topic.send("2", timestamp=now - 2)
    topic.send("3", timestamp=now)
    commit = threading.Timer(2, producer.commit_transaction)
    commit.start()
    end = {"scan_bounded_mode": "timestamp", "scan_bounded_timestamp__millis": str(now - 1)}
    assert ids(topic.table("t", "id INT", "csv", **end) + "SELECT * FROM t") == [1, 2]
    commit.join()
