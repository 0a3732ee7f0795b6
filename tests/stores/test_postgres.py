"""Lookups in, and sinks to, a real PostgreSQL."""

import json
import random
import socket
import subprocess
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


class Database:
    def __init__(self, server):
        self.server = server

    def execute(self, statement):
        psql = ["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.server.address, "-c", statement]
        return subprocess.check_output(psql, text=True)

    def rows(self, name):
        lines = self.execute(
            f"SELECT to_jsonb(ARRAY(SELECT value FROM json_each(to_json(t.*)))) FROM {name} t"
        )
        return unordered(tuple(json.loads(line)) for line in lines.splitlines())

    def table(self, name, columns, stored=None, **options):
        usual = {"connector": "jdbc", "url": f"jdbc:{self.server.address}", "table__name": stored or name}
        return table(name, columns, **usual | options)


@pytest.fixture
def database(postgres):
    own = Database(postgres)
    own.execute("SET client_min_messages = error; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return own


def test_every_type_and_any_name_comes_back(database):
    name = 'Odd ""name""; DROP'
    database.execute(rf"""
        CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE "{name}" ("Id x" int8, small int2, flag bool, ratio float8, amount numeric(30, 4),
            free numeric, note text, blob bytea, day date, clock time, wall timestamp, instant timestamptz,
            id uuid, doc jsonb, mood mood, tags text[], times timestamptz[], span interval);
        INSERT INTO "{name}" VALUES (-9223372036854775808, 1, true, 'NaN', -12345678901234567890.1234, 1e-40,
            E'a\tb\n\\N ''é'' "\r', '\x00ff5c', '0001-01-01', '23:59:59.999999', '1900-01-01 00:00:00.000001',
            '2026-03-04 05:06:07+02', gen_random_uuid(), '{{"a": [1, "\\"]}}', 'ok',
            ARRAY['a,"\', NULL, 'NULL', ''], ARRAY[now()], '1 month 2 seconds');
        INSERT INTO "{name}" (ratio, note, blob, tags)
            VALUES (0.1, '', '', '{{}}'), ('-Infinity', NULL, NULL, NULL);
        CREATE TABLE copy (LIKE "{name}")""")
    source = database.table("t", "", name.replace('""', '"'))
    run(f"{source} {database.table('o', '', 'PUBLIC.Copy')} INSERT INTO o SELECT * FROM t")
    assert database.rows("copy") == database.rows(f'"{name}"')


def test_a_killed_job_appends_each_row_once_through_a_restart_of_the_server(database):
    database.execute("CREATE TABLE o (serial bigserial, id int, name text)")
    database.execute("CREATE TABLE names AS SELECT k, 'n' || k AS name FROM generate_series(0, 6) k")
    job = (
        paced(2_000)
        + database.table("names", "k INT, name STRING")
        + database.table("o", "id INT, name STRING")
    )
    job += "INSERT INTO o SELECT id, name FROM t JOIN names USING (k)"
    with started(job, "--state", "state", "--checkpoint-interval", "40ms") as process:
        wait_until(lambda: database.rows("o"))
        database.server.call("stop")
        database.server.call("start")
        before = database.rows("o")
        wait_until(lambda: database.rows("o") != before or process.poll() is not None)
        assert process.poll() is None, Path("log").read_text()
    kill_and_finish(job, lambda: database.rows("o"))
    assert database.rows("(SELECT id, name FROM o)") == unordered((n, f"n{n % 7}") for n in range(2_000))


def test_a_job_with_no_state_loads_more_than_it_can_hold(database):
    database.execute("CREATE TABLE o (id int, filler text)")
    sink = database.table("o", "id INT, filler STRING")
    run(f"{paced(3_000, rate=5_000)} {sink} INSERT INTO o SELECT id, repeat('x', 10000) FROM t")
    assert database.rows("(SELECT count(*), count(DISTINCT id) FROM o)") == [(3_000, 3_000)]


def test_a_table_whose_rows_come_out_is_resumed(database):
    database.execute("CREATE TABLE t AS SELECT generate_series(1, 1500) AS id; CREATE TABLE o (id int)")
    job = database.table("t", "id INT", scan_rows__per__second=300) + database.table("o", "id INT")
    kill_and_finish(f"{job} INSERT INTO o SELECT * FROM t", lambda: database.rows("o"))
    assert database.rows("o") == database.rows("t")


@pytest.mark.parametrize("seed", range(2))
def test_upserts_and_deletions_leave_the_latest_rows(database, seed):
    rng, latest, events = random.Random(seed), {}, []
    for _ in range(1_500):
        row = {
            "id": rng.randrange(40),
            "shop": rng.choice(["a\tb", "", "c", "d", "e"]) * rng.randrange(1, 6),
            "n": rng.randrange(9),
        }
        is_deleted = rng.random() < 0.4
        events.append({"op": "d", "before": row} if is_deleted else {"op": "u", "after": row})
        latest[row["id"]] = None if is_deleted else row
    Path("t.json").write_text("".join(json.dumps(event) + "\n" for event in events))
    database.execute(
        "CREATE TABLE copy (n int, id int PRIMARY KEY); CREATE TABLE totals (shop text UNIQUE, n int8)"
    )
    job = table(
        "t",
        "id INT PRIMARY KEY, shop STRING, n INT",
        path="t.json",
        format="debezium-json",
        scan_rows__per__second=400,
    )
    job += database.table("copy", "n INT, id INT PRIMARY KEY") + database.table(
        "totals", "shop STRING PRIMARY KEY, n BIGINT"
    )
    job += "INSERT INTO copy SELECT n, id FROM t WHERE n > 1;"
    job += "INSERT INTO totals SELECT shop, sum(n) FROM t GROUP BY shop;"
    # A key passes from one insert to the other, and in the last table several keys become one.
    database.execute("CREATE TABLE sizes (id int PRIMARY KEY, n int8); CREATE TABLE tens (id numeric UNIQUE)")
    job += database.table("sizes", "id INT PRIMARY KEY, n BIGINT")
    job += database.table("tens", "id DECIMAL(2, 0) PRIMARY KEY")
    job += "INSERT INTO sizes SELECT id, n FROM t WHERE n < 5;"
    job += "INSERT INTO sizes SELECT id, CAST(-n AS BIGINT) FROM t WHERE n >= 5;"
    job += "INSERT INTO tens SELECT id * 0.1 FROM t GROUP BY 1;"
    kill_and_finish(job, lambda: database.rows("copy"))
    rows = [row for row in latest.values() if row]
    sizes = ((row["id"], row["n"] if row["n"] < 5 else -row["n"]) for row in rows)
    assert database.rows("sizes") == unordered(sizes)
    assert database.rows("tens") == unordered({((row["id"] + 5) // 10,) for row in rows})
    assert database.rows("copy") == unordered((row["n"], row["id"]) for row in rows if row["n"] > 1)
    totals = {(row["shop"], sum(own["n"] for own in rows if own["shop"] == row["shop"])) for row in rows}
    assert database.rows("totals") == unordered(totals)


def test_a_refused_row_is_named_and_can_be_skipped_out_of_the_checkpoint(database):
    database.execute("CREATE TABLE o (id int CHECK (id % 100 <> 42))")

    def job(**options):
        return (
            paced(300, rate=10**6)
            + database.table("o", "id INT", **options)
            + "INSERT INTO o SELECT id FROM t"
        )

    assert "refuses the row '42'" in run(job(), "--state", "state", "--workers", 1, status=1).stderr
    run(job(on__error="reject"), "--state", "state", "--stats", "stats.json")
    assert database.rows("o") == unordered((n,) for n in range(300) if n % 100 != 42)
    assert json.loads(Path("stats.json").read_text())["sinks"]["o"]["rejected"] == 3


@pytest.mark.parametrize(
    ("stored", "declared", "words"),
    [
        ("other (id int)", "id INT", "no table 'o'"),
        ("o (idd int)", "id INT", "Did you mean 'idd'"),
        ("o (id date)", "id INT", "is date"),
        ("o (id int)", "id DOUBLE", "is integer"),
        ("o (id numeric(9, 1))", "id DECIMAL(9, 2)", "rounded"),
        ("o (id numeric(5, -2))", "id INT", "rounded"),
        ("o (id money)", "id DECIMAL(9, 3)", "rounded"),
        ("o (id int PRIMARY KEY DEFERRABLE)", "id INT PRIMARY KEY", "NOT DEFERRABLE"),
        ("o (id int, must int NOT NULL)", "id INT", "must is NOT NULL"),
        ("o (id int, k int, PRIMARY KEY (id, k), j int)", "id INT PRIMARY KEY, k INT", "CREATE UNIQUE INDEX"),
        ("t (id int); CREATE VIEW o AS SELECT * FROM t", "id INT", "is a view"),
        ("o (id int UNIQUE, n int GENERATED ALWAYS AS IDENTITY)", "id INT PRIMARY KEY, n INT", "ALWAYS"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(database, stored, declared, words):
    database.execute(f"CREATE TABLE {stored}")
    job = paced(5) + database.table("o", declared) + "INSERT INTO o (id) SELECT id FROM t"
    assert words in run(job, status=2).stderr


def test_a_null_key_and_a_local_date_are_refused(database):
    database.execute("CREATE TABLE o (k text UNIQUE, day timestamptz, n real)")
    job = database.table("o", "k STRING PRIMARY KEY, n BIGINT") + "INSERT INTO o VALUES ('a', 1), (NULL, 2)"
    said = run(job, status=1).stderr
    assert "its PRIMARY KEY has a null" in said and "will round the values of n" in said
    job = "SET 'table.local-time-zone' = 'America/New_York';" + database.table("o", "day DATE")
    assert "TIMESTAMP_LTZ" in run(job + "INSERT INTO o VALUES (DATE '2026-07-01')", status=2).stderr
    assert database.rows("o") == []


def test_tls_and_a_password_that_is_never_shown(database):
    database.execute("CREATE ROLE reader LOGIN PASSWORD 'hunter2'; CREATE TABLE t AS SELECT 1 AS id")
    database.execute("GRANT USAGE ON SCHEMA public TO reader; GRANT SELECT ON t TO reader")
    url = f"jdbc:{database.server.address.replace('tidejoin@', '')}?user=reader&password=hunter2"

    def job(more):
        return database.table("t", "id INT", url=url + more) + "SELECT * FROM t"

    trusted = f"&sslmode=verify-full&sslrootcert={database.server.directory}/ca.pem"
    assert query(job(""), "--state", "state") == query(job(trusted)) == [(1,)]
    failures = [run(job(more), status=1).stderr for more in ("&sslmode=verify-full", "&sslmode=disable", "x")]
    assert "TLS" in failures[0] and "encryption" in failures[1] and "'password'" in failures[2]
    shown = [*failures, run(job("&what=1"), status=2).stderr, tidejoin("inspect", "state").stdout.decode()]
    kept = b"".join(path.read_bytes() for path in Path("state").rglob("*") if path.is_file())
    assert "hunter2" not in "".join(shown) and b"hunter2" not in kept


def test_a_server_that_stops_during_the_tls_handshake_is_tried_again():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)
        url = f"jdbc:postgresql://127.0.0.1:{server.getsockname()[1]}/db?user=test&password=test"
        with started(
            table("t", "id INT", connector="jdbc", url=url, table__name="t") + "SELECT * FROM t"
        ) as job:
            for _ in range(2):
                with server.accept()[0] as client:
                    client.recv(8)
                    client.sendall(b"S")
                    client.recv(65_536)
            assert job.poll() is None


def test_padding_is_dropped_and_rounding_is_warned_of(database):
    database.execute("CREATE TABLE t AS SELECT 'ab'::char(5) AS code, localtimestamp AS ts")
    database.execute("CREATE TABLE o (code text, ts timestamp(0))")
    job = database.table("t", "") + database.table("o", "code STRING, ts TIMESTAMP(6)")
    assert "will round" in run(job + "INSERT INTO o SELECT * FROM t").stderr
    assert database.rows("(SELECT code FROM o)") == [("ab",)]


def test_nanoseconds_and_domains_in_arrays_are_checked_for_rounding(database):
    database.execute("CREATE DOMAIN cents AS numeric(10, 2); CREATE TABLE o (ts timestamp, prices cents[])")
    nanos = database.table("o", "ts TIMESTAMP(9)") + "INSERT INTO o VALUES (TIMESTAMP '2026-01-01 00:00:00')"
    assert "will round" in run(nanos).stderr
    prices = database.table("o", "prices ARRAY<DECIMAL(10, 4)>") + "INSERT INTO o SELECT ARRAY[1.2345]"
    assert "would be rounded" in run(prices, status=2).stderr


def test_json_that_is_not_an_object_keeps_its_type(database):
    database.execute("""
        CREATE TABLE t AS SELECT doc, ARRAY[doc] AS docs
            FROM unnest(ARRAY['"123"', '123', '"a"', 'null', NULL, '[true]']::jsonb[]) doc;
        CREATE TABLE o (LIKE t)""")
    run(database.table("t", "") + database.table("o", "") + "INSERT INTO o SELECT * FROM t")
    as_text = "(SELECT doc::text, docs::text FROM {})".format
    assert database.rows(as_text("o")) == database.rows(as_text("t"))


def test_an_upgrade_refuses_another_key_for_the_same_table(database):
    database.execute("CREATE TABLE o (k int, n int8, UNIQUE (k), UNIQUE (k, n))")
    Path("t.csv").write_text("k,ts\n1,2026-01-01\n")
    job = table("t", "k INT, ts TIMESTAMP(0), WATERMARK FOR ts AS ts", path="t.csv")
    job += database.table("o", "k INT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED")
    job += "INSERT INTO o SELECT k, count(*) FROM t GROUP BY k"
    flags = ["--state", "state", "--at-end", "suspend"]
    run(job, *flags)
    refused = run(job.replace("KEY (k)", "KEY (k, n)"), *flags, "--upgrade", status=2)
    assert "another key" in refused.stderr


def test_an_upgrade_does_not_add_a_result_to_itself_under_another_spelling(database):
    database.execute("CREATE TABLE o (n int8, _diff int8)")
    job = paced(2) + database.table("o", "n BIGINT") + "INSERT INTO o SELECT count(*) FROM t"
    flags = ["--state", "state", "--at-end", "suspend"]
    run(job, *flags)
    assert "the same place" in run(job.replace("'o'", "'public.O'"), *flags, "--upgrade", status=2).stderr


def test_a_sink_of_several_inserts_refuses_rows_and_takes_the_latest_of_those_that_stay(database):
    database.execute("CREATE TABLE o (id int PRIMARY KEY, n int)")
    job = paced(30, rate=1000) + database.table("o", "id INT PRIMARY KEY, n INT", on__error="reject")
    job += "INSERT INTO o SELECT 1, max(id) FROM t; INSERT INTO o SELECT 2, count(*) * 5000000000 FROM t;"
    run(job + "INSERT INTO o SELECT 3, id FROM t", "--workers", 1)
    assert database.rows("o") == [(1, 29), (3, 29)]


def test_rows_go_into_an_array_of_json(database):
    database.execute("CREATE TABLE o (docs jsonb[])")
    job = database.table("o", "docs ARRAY<ROW<a STRING>>")
    run(job + "INSERT INTO o SELECT ARRAY[named_struct('a', 'x,\"y')]")
    assert database.rows("o") == [([{"a": 'x,"y'}],)]


def test_instants_as_keys_with_no_zone_are_warned_of(database):
    database.execute("CREATE TABLE o (ts timestamp PRIMARY KEY)")
    job = database.table("o", "ts TIMESTAMP_LTZ(0) PRIMARY KEY") + "INSERT INTO o VALUES ('2026-11-01')"
    assert "the clocks repeat" in run("SET 'table.local-time-zone' = 'America/New_York';" + job).stderr
    assert "the clocks repeat" not in run(job).stderr


def test_upserts_can_pass_on_a_value_of_another_unique_column(database):
    database.execute("CREATE TABLE o (k int PRIMARY KEY, v int UNIQUE); INSERT INTO o VALUES (1, 1), (2, 2)")
    sink = database.table("o", "k INT, v INT, PRIMARY KEY (k) NOT ENFORCED")
    run(sink + "INSERT INTO o VALUES (1, 9), (2, 3), (1, 2)", "--workers", 1)
    assert database.rows("o") == [(1, 2), (2, 3)]
    run(sink + "INSERT INTO o VALUES (1, 5), (2, 2), (1, 6)", "--workers", 1)
    assert database.rows("o") == [(1, 6), (2, 2)]
    assert "duplicate key" in run(sink + "INSERT INTO o VALUES (3, 6)", status=1).stderr


def test_an_older_copy_of_the_state_is_refused(database):
    database.execute("CREATE TABLE o (id int)")
    put_back_older_state(database.table("o", "id INT"))
    assert database.rows("o") == [(0,), (1,), (1,), (2,)]


@pytest.mark.parametrize(
    "option", ["'passwd' = 'hunter2'", "'password' = \"hunter2\"", "'path' = 's3://me:hunter2@bucket/a.csv'"]
)
def test_a_mistake_does_not_show_a_password(option):
    assert "hunter2" not in run(f"CREATE TABLE t (id INT) WITH ({option}); SELECT * FROM t", status=2).stderr


@pytest.mark.parametrize(("zone", "hour"), [("America/New_York", 5), ("-02:00", 2)])
def test_the_session_is_in_the_zone_of_the_job(database, zone, hour):
    database.execute("CREATE TABLE o (at timestamptz)")
    local = f"SET 'table.local-time-zone' = '{zone}';"
    run(f"{local} {database.table('o', 'at STRING')} INSERT INTO o VALUES ('2024-01-01 00:00')")
    assert database.execute("SELECT extract(hour FROM at AT TIME ZONE 'UTC') FROM o") == f"{hour}\n"
    database.execute("INSERT INTO o VALUES ('1800-01-01 00:00Z'), ('0001-01-01 00:00Z')")
    read = query(f"{local} {database.table('o', '')} SELECT epoch(at) FROM o")
    assert sorted(read) == [(-62_135_596_800,), (-5_364_662_400,), (1_704_067_200 + 3_600 * hour,)]
    database.execute("CREATE VIEW v AS SELECT extract(hour FROM at)::int FROM o WHERE at > '2000-01-01'")
    assert query(f"{local} {database.table('v', '')} SELECT * FROM v") == [(0,)]


def test_only_the_row_with_no_parent_is_refused(database):
    database.execute("CREATE TABLE o (id int PRIMARY KEY, boss int REFERENCES o)")
    for columns in ("id INT, boss INT", "id INT, boss INT, PRIMARY KEY (id) NOT ENFORCED"):
        sink = database.table("o", columns, on__error="reject")
        run(f"{sink} INSERT INTO o VALUES (5, 2), (2, 1), (3, 99), (4, 5), (1, NULL)")
        assert database.rows("o") == unordered([(1, None), (2, 1), (4, 5), (5, 2)])
        database.execute("TRUNCATE o")


def test_rows_can_trade_unique_values_as_the_error_advises(database):
    database.execute('CREATE TABLE o ("Id" int PRIMARY KEY, id int, k int UNIQUE)')
    database.execute("INSERT INTO o VALUES (1, 0, 1), (2, 0, 2)")
    sink = database.table("o", "Id INT, k INT, PRIMARY KEY (Id) NOT ENFORCED")
    job = f"{sink} INSERT INTO o VALUES (1, 2), (2, 1)"
    assert "DEFERRABLE" in run(job, status=1).stderr
    database.execute("ALTER TABLE o DROP CONSTRAINT o_k_key, ADD UNIQUE (k) DEFERRABLE")
    run(job)
    assert database.rows("o") == unordered([(1, 0, 2), (2, 0, 1)])


def test_row_level_security_is_named(database):
    database.execute("""
        DROP ROLE IF EXISTS limited; CREATE ROLE limited LOGIN PASSWORD 'test-only';
        CREATE TABLE o (id int PRIMARY KEY);
        GRANT ALL ON SCHEMA public TO limited; GRANT ALL ON o TO limited;
        ALTER TABLE o ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON o USING (id < 9)""")

    def write(columns, status):
        sink = database.table("o", columns, username="limited", password="test-only", on__error="reject")
        return run(f"{sink} INSERT INTO o VALUES (1), (10)", status=status).stderr

    assert "BYPASSRLS" in write("id INT", 2)
    assert "lets this role delete" in write("id INT, PRIMARY KEY (id) NOT ENFORCED", 0)
    assert database.rows("o") == unordered([(1,)])


def test_numbers_and_arrays_are_not_taken_for_text_in_silence(database):
    database.execute("CREATE TABLE t (n numeric, tags text[]); INSERT INTO t VALUES (9, '{{a},{b}}')")
    source = database.table("t", "")
    assert "ordered as text" in run(f"{source} SELECT max(n) FROM t").stderr
    assert "{{a},{b}}" in run(f"{source} SELECT tags FROM t", status=1).stderr
