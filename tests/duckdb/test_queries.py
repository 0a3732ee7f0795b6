"""Gives the same text to `tidejoin sql` and to DuckDB, on random files in no order with null times."""

import os
import subprocess
from pathlib import Path
from random import Random

import duckdb
import pytest
from reference import Result, differences

SEEDS = int(os.environ.get("TIDEJOIN_TEST_SEEDS", "3"))
NEAR = "a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL 3 HOUR AND a.ts + INTERVAL 9 HOUR"
COUNTS = "a.k = b.k AND b.n BETWEEN a.n - 2 AND a.n + 3"

QUERIES = [
    "FROM {a}",
    "SELECT * EXCLUDE (ts) FROM {a}",
    f"SELECT a.id, b.id FROM {{a}} a FULL JOIN {{b}} b ON {NEAR}",
    f"SELECT id FROM {{a}} a WHERE NOT EXISTS (SELECT 1 FROM {{b}} b WHERE {NEAR})",
    f"SELECT a.k, count(b.id), sum(b.x) FROM {{a}} a LEFT JOIN {{b}} b ON {NEAR} GROUP BY ALL",
    f"SELECT a.ts, count(*) FROM {{a}} a JOIN {{b}} b ON {NEAR} GROUP BY ALL ORDER BY 1 LIMIT 9",
    f"SELECT id, (SELECT sum(x) FROM {{b}} b WHERE {NEAR}) FROM {{a}} a",
    f"SELECT a.id, b.id FROM {{a}} a JOIN {{b}} b ON {NEAR} "
    "QUALIFY row_number() OVER (PARTITION BY a.k ORDER BY b.id DESC, a.id) <= 2",
    f"SELECT a.id, b.id, c.id FROM {{a}} a JOIN {{b}} b ON {NEAR} "
    "JOIN {a} c ON c.day = b.day AND c.k = a.k",
    "SELECT a.id, k, ts, b.ts FROM {a} a ASOF LEFT JOIN {b} b USING (k, ts)",
    "SELECT * EXCLUDE (x, n, day, id, ts) FROM {a} a JOIN {b} b USING (k, id)",
    "SELECT a.id, b.id FROM {a} a FULL JOIN {b} b ON a.k = b.k "
    "AND a.ts < b.ts + b.n * INTERVAL 1 HOUR AND b.ts <= a.ts + a.n * INTERVAL 1 HOUR",
    "SELECT a.id, b.id FROM {a} a LEFT JOIN {b} b ON a.n <= b.id AND b.n < a.id",
    "SELECT a.id, b.id FROM {a} a FULL JOIN {b} b ON b.x BETWEEN a.x - 2 AND a.x + 0.5",
    "SELECT * FROM {a} a LEFT JOIN {b} b ON a.n / 4.0 > b.n - b.x / 50 AND b.n + 0.25 >= a.n / 4.0",
    "SELECT a.id, b.id FROM {a} a RIGHT JOIN {b} b ON a.id BETWEEN b.id AND b.id + b.n % 3 AND a.k <> b.k",
    "SELECT id FROM {a} a WHERE NOT EXISTS (FROM {b} b WHERE a.x >= b.x AND a.x < b.x + 1)",
    "SELECT a.id, b.id, c.id FROM {a} a JOIN {b} b "
    "ON CAST(a.n AS DECIMAL(30, 2)) BETWEEN b.n - 0.5 AND b.n + 0.5 "
    "JOIN {a} c ON c.x BETWEEN b.x AND b.x + a.id % 5",
    "WITH v(x) AS (SELECT CAST(t AS DOUBLE) "
    "FROM (VALUES ('NaN'), ('inf'), ('-inf'), ('-0.0'), ('0'), ('-1e-300')) u(t)) "
    "SELECT count(*), count(*) FILTER (WHERE a.x < 0) FROM v a JOIN v b ON a.x >= b.x AND a.x <= -b.x * -1",
    "WITH p AS (SELECT *, lead(ts) OVER (PARTITION BY k ORDER BY ts, id) AS stop FROM {b}) "
    "SELECT a.id, p.id FROM {a} a FULL JOIN p ON a.k = p.k AND a.ts >= p.ts "
    "AND (a.ts < stop OR stop IS NULL)",
    "WITH p AS (SELECT id, k, day, CASE WHEN n > 0 THEN day + 1 END AS stop FROM {b}) "
    "SELECT a.id, p.id FROM {a} a LEFT JOIN p ON a.k = p.k AND a.ts BETWEEN p.day AND coalesce(stop, a.ts)",
    "WITH p AS (SELECT id, ts, CASE WHEN n > 0 THEN day + 1 END AS stop FROM {b}) SELECT a.id, p.id "
    "FROM p RIGHT JOIN {a} a ON (p.ts IS NULL OR p.ts <= a.ts) AND (stop IS NULL OR a.day < stop)",
    "SELECT a.id, b.id FROM {a} a JOIN {b} b ON a.k = b.k AND (a.n >= b.n OR b.n IS NULL) "
    "AND (a.n < b.n + b.id % 7 OR b.n + b.id % 7 IS NULL)",
    "SELECT a.id, b.id FROM {a} a LEFT JOIN {b} b ON a.n / 4.0 >= b.x - 60 "
    "AND (a.n / 4.0 < b.n OR b.n IS NULL)",
    "SELECT a.id, b.id FROM {a} a JOIN {b} b ON (a.n <= b.n OR a.n IS NULL) "
    "AND a.n >= coalesce(b.n - 1, a.id)",
    "SELECT id FROM {a} a WHERE EXISTS (FROM {b} b WHERE a.id = b.id AND (a.ts > b.ts OR a.n IS NULL))",
    "SELECT a.id, c.*, b.x FROM {a} a, {a} c, {b} d, {b} b "
    "WHERE a.id = b.n AND b.id = c.n AND d.id = c.id AND a.k <> d.k AND c.x > 9",
    "SELECT a.id, b.id, c.id FROM {a} a, {a} c, {b} b WHERE a.id = b.id AND c.id < 2",
    f"SELECT a.id, c.ts, b.id FROM {{a}} a, {{b}} c, {{b}} b WHERE {NEAR} AND c.ts = b.ts",
    "SELECT a.id, b.id FROM {a} a FULL JOIN {b} b ON a.n = b.n OR (b.n IS NULL AND a.n IS NULL)",
    "SELECT a.id, b.id FROM {a} a JOIN {b} b ON a.n = b.n OR (a.k IS NULL AND b.n IS NULL)",
    "SELECT a.id, b.id, bit_xor(a.id * b.n) OVER (PARTITION BY a.k), sum(DISTINCT b.x + a.id) "
    "OVER (PARTITION BY a.k ORDER BY a.id RANGE 9 PRECEDING) FROM {a} a, {b} b",
    "SELECT a.id, b.id FROM {a} a JOIN {b} b ON b.day >= a.day "
    "AND a.ts >= b.day - INTERVAL 1 DAY AND a.day <= b.ts",
    "SELECT a.id, b.day FROM {a} a ASOF JOIN {b} b USING (day)",
    "SELECT a.id, b.ts FROM {a} a ASOF LEFT JOIN {a} b ON a.k = b.k AND a.ts < b.ts",
    "WITH g AS (SELECT k, ts, sum(x) AS x FROM {b} GROUP BY ALL) "
    "SELECT a.id, g.x FROM {a} a ASOF LEFT JOIN g USING (k, ts)",
    "SELECT a.id, b.n FROM {a} a ASOF LEFT JOIN {b} b USING (k, n)",
    "SELECT a.id, b.n FROM {a} a ASOF JOIN {b} b ON a.n < b.n",
    f"SELECT a.id, b.id FROM {{a}} a FULL JOIN {{b}} b ON {COUNTS}",
    "SELECT a.id, b.id FROM {a} a JOIN {b} b ON a.k = b.k AND a.n / 2 > b.n * 3 AND a.id < b.id",
    "SELECT a.id, b.id FROM {a} a JOIN {b} b ON a.n = b.n AND a.n >= b.id",
    f"SELECT id, (SELECT count(*) FROM {{b}} b WHERE {COUNTS}) FROM {{a}} a",
    "SELECT id, (SELECT sum(x) FROM {b} b WHERE b.n < a.n), "
    "(SELECT max(x) FROM {b} b WHERE b.id > a.n) FROM {a} a",
    "SELECT id, time_bucket(INTERVAL '7 hours', ts), time_bucket(INTERVAL '1 week', ts), "
    "time_bucket(INTERVAL '2 months', ts) FROM {a}",
    "SELECT id, strptime(strftime(ts, '%d.%m.%Y %H:%M:%S,%g'), '%d.%m.%Y %H:%M:%S,%g'), "
    "strftime(ts, '%j %f') FROM {a}",
    "SELECT k, sum(n) AS n FROM {a} GROUP BY k ORDER BY sum(n), k LIMIT 2",
    "SELECT k, min(a.id) AS x FROM {a} a JOIN (SELECT id FROM {b}) b ON a.n = b.id "
    "GROUP BY k ORDER BY max(x) DESC, k LIMIT 2",
    "WITH t AS (FROM {a}) SELECT day, sum(id) AS id FROM t GROUP BY day ORDER BY max(id) LIMIT 2",
    "SELECT id FROM (SELECT id, CASE WHEN n > 0 THEN INTERVAL 1 MONTH ELSE INTERVAL 1 YEAR END AS m "
    "FROM {a}) WHERE m = INTERVAL 1 MONTH",
    "SELECT k, k AS again, count(*), max(x) FROM {a} a GROUP BY 1, 2, a.k HAVING count(*) > 1",
    "SELECT k, 1 AS one, -2 AS other, sum(n) FROM {a} GROUP BY k, one, other",
    "SELECT 'all' AS k, count(*) FROM {a} WHERE n > 99 GROUP BY ALL",
    "SELECT k, sum(DISTINCT n), count(a.*) FROM {a} a GROUP BY k",
    "SELECT CAST(ts AS DATE), CAST(ts AS TIMESTAMP), count(*) FROM {a} GROUP BY 1, 2",
    "SELECT CAST(m AS DATE), m, count(*) FROM (SELECT ts AS m FROM {a}) GROUP BY ALL",
    "SELECT (n + id) * 2, n + id * 2, count(*) FROM {a} GROUP BY n + id * 2, ((n + id) * 2)",
    f"SELECT a.k, sum(a.n - (b.n - 1)), sum(CAST(a.n - b.n - 1 AS DOUBLE)) FROM {{a}} a "
    f"JOIN {{b}} b ON {NEAR} GROUP BY a.k HAVING sum(a.n - b.n - 1) <> 0",
    "SELECT id, sum((n + 1) * id) OVER w, sum(n + 1 * id) OVER w FROM {a} "
    "WINDOW w AS (PARTITION BY k ORDER BY id)",
    "SELECT id, string_agg(k, '') OVER w, (array_agg(x) OVER w)[1] FROM {a} "
    "WINDOW w AS (PARTITION BY n > 0 ORDER BY day DESC, id ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING)",
    "SELECT s[1][1] * 1e20 FROM (SELECT [[x / 1e20]] AS s FROM {a} UNION ALL SELECT [[0.0]])",
    "SELECT bool_or(NOT (n > 0 AND id < 0)), bool_or(NOT n > 0 AND id < 0) FROM {a}",
    "FROM (SELECT k, count(*) FROM {a} GROUP BY k UNION ALL SELECT 'all', count(*) FROM {a}) WHERE k = 'p'",
    "SELECT id, c FROM {a} LEFT JOIN (SELECT count(*) AS c, 5 AS five FROM {b}) ON five = 6",
    "SELECT id, (SELECT max(n) FROM {b} b JOIN {b} c USING (n)) FROM {a}",
    "SELECT id FROM {a} WHERE n IN (SELECT n FROM {b} b LEFT JOIN {b} c USING (n) WHERE b.id < 9)",
    "SELECT id, m FROM {a}, LATERAL (SELECT max(n) AS m FROM {b} b JOIN {b} c USING (n))",
    "SELECT a.id FROM {a} a ASOF LEFT JOIN {b} b USING (k, ts) WHERE k = 'p' AND ts > DATE '2026-03-01'",
    "SELECT id, (SELECT count(*) FROM {b} b ASOF JOIN {a} c USING (k, ts) WHERE k = a.k) FROM {a} a",
    "SELECT id, (SELECT b.id FROM {b} b JOIN {a} c USING (n) WHERE b.k = a.k "
    "ORDER BY n DESC, b.id LIMIT 1) FROM {a} a",
    "SELECT id, (SELECT n FROM {b} b JOIN {a} c USING (n) WHERE b.k = a.k ORDER BY n LIMIT 1) FROM {a} a",
    "SELECT id, (SELECT max(b.id) + a.n FROM {b} b JOIN {a} c ON b.n = c.n WHERE b.n < a.n) FROM {a} a",
    "SELECT a.id, b.id FROM {a} a FULL JOIN {b} b USING (n) ORDER BY n, a.id, b.id LIMIT 20",
    "SELECT id, (SELECT count(*) FROM {b} b WHERE b.k = a.k AND b.n IN (SELECT n FROM {a})) FROM {a} a",
    "SELECT id, (SELECT b.id FROM {b} b WHERE b.ts < a.ts AND NOT EXISTS (FROM {a} c WHERE c.n = b.n) "
    "ORDER BY b.ts DESC, b.id LIMIT 1) FROM {a} a",
    "SELECT a.id, b.id FROM {a} a FULL JOIN {b} b ON a.n = b.n AND (a.ts >= b.ts OR a.ts < b.ts)",
    "SELECT id, (SELECT sum(x) FROM {b} b WHERE b.k = a.k AND (b.n > a.n OR b.n <= a.n)) FROM {a} a",
    "SELECT id FROM (SELECT id, [n] AS n FROM {a}) a "
    "WHERE EXISTS (FROM {b} b JOIN {b} c ON b.id = c.id WHERE c.n = a.n[1])",
    "SELECT id FROM {a} a WHERE EXISTS (FROM (SELECT id FROM {b}) a JOIN {b} b ON a.id = b.id "
    "JOIN {b} c ON b.id = c.id WHERE b.n = a.n)",
    "SELECT id FROM {a} WHERE (n, k, id) <= (3, 'q', 30)",
    "SELECT id FROM {a} WHERE (ts - TIMESTAMP '2026-01-01') > INTERVAL 2 MONTH "
    "AND n * INTERVAL 1 MONTH < INTERVAL 100 DAY",
]


def write(database: duckdb.DuckDBPyConnection, random: Random, path: Path) -> None:
    def maybe(value: object) -> object:
        return None if random.random() < 0.1 else value

    rows = [
        (id, maybe(random.choice("pqr")), maybe(random.randrange(-20, 20)), random.randrange(999) / 8)
        for id in range(60)
    ]
    rows = [(*row, maybe(random.randrange(-40, 40))) for row in rows]
    database.execute("CREATE OR REPLACE TABLE t (id INT, k TEXT, n BIGINT, x DOUBLE, hour INT)")
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    time = "TIMESTAMP '2026-03-01 00:00:00.25' + to_hours(hour)"
    database.execute(f"COPY (SELECT id, k, n, x, {time} AS ts, ({time})::DATE AS day FROM t) TO '{path}'")


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("number", range(len(QUERIES)))
def test_duckdb_gives_the_same_rows(number: int, seed: int, tmp_path: Path) -> None:
    random, formats = Random(f"{number} {seed}"), ["csv", "parquet", "json"]
    paths = {name: tmp_path / f"{name}.{formats[(seed + at) % 3]}" for at, name in enumerate("ab")}
    query = QUERIES[number].format(**{name: f"'{path}'" for name, path in paths.items()})
    with duckdb.connect(config={"autoinstall_known_extensions": False, "integer_division": True}) as database:
        for path in paths.values():
            write(database, random, path)
        relation = database.sql(query)
        values = ", ".join(f"CAST(#{n + 1} AS VARCHAR)" for n in range(len(relation.types)))
        expected = Result([each.id for each in relation.types], relation.select(values).fetchall())
    command = [os.environ["TIDEJOIN"], "sql", query, "--workers", str(1 + seed % 3)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (0, ""), query
    assert expected.rows and "_diff" not in process.stdout
    assert not differences(expected, process.stdout), query
