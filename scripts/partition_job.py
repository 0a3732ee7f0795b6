"""The job that scripts/partition-test runs, and the check of its result against DuckDB's.

Usage: python partition_job.py write|check DIR

The job is a full outer join, so a row that is lost or read twice shows whether or not it has a match.
"""

import contextlib
import sys
from pathlib import Path

import duckdb

TABLES = ("orders", "payments")
# Enough for each host to read some. Each file covers the whole span of time, and lasts twenty seconds.
FILES_A_TABLE = 3
ROWS_A_FILE = 20_000
ROWS_PER_SECOND = 1_000

QUERY = """
SELECT o.id AS order_id, o.ts AS ordered, p.id AS payment_id, p.ts AS paid
FROM orders o FULL JOIN payments p
ON p.account = o.account AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '10' SECOND
"""


def write() -> None:
    job = ""
    for table in TABLES:
        Path(table).mkdir()
        for file in range(FILES_A_TABLE):
            # Up to two seconds out of order, which is within the delay: no row is late.
            duckdb.execute(f"""
                COPY (
                    SELECT n AS id, hash('{table} account ' || n) % 1000 AS account,
                        TIMESTAMP '2026-01-01'
                            + to_milliseconds(n * 10 - (hash('{table} lag ' || n) % 2000)::BIGINT) AS ts
                    FROM range({file}, {FILES_A_TABLE * ROWS_A_FILE}, {FILES_A_TABLE}) AS numbers(n)
                ) TO '{table}/{file}.csv'
            """)
        job += f"""
            CREATE TABLE {table} (
                id BIGINT, account BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
            ) WITH (
                'connector' = 'filesystem', 'path' = '{table}', 'format' = 'csv',
                'scan.rows-per-second' = '{ROWS_PER_SECOND}'
            );
        """
    job += f"""
        CREATE TABLE joined (order_id BIGINT, ordered TIMESTAMP(3), payment_id BIGINT, paid TIMESTAMP(3))
        WITH ('connector' = 'filesystem', 'path' = 'joined', 'format' = 'parquet');
        INSERT INTO joined {QUERY};
    """
    Path("job.sql").write_text(job, encoding="utf-8")


def check() -> None:
    for table in TABLES:
        duckdb.execute(f"CREATE TABLE {table} AS FROM read_csv('{table}/*.csv')")
    duckdb.execute(f"CREATE TABLE expected AS {QUERY}")
    duckdb.execute("CREATE TABLE committed AS FROM read_parquet('joined/part-*')")

    missing = count("FROM expected EXCEPT ALL FROM committed")
    surplus = count("FROM committed EXCEPT ALL FROM expected")
    total = count("FROM expected")
    if missing or surplus:
        sys.exit(f"error: of DuckDB's {total:,} rows, {missing:,} are missing; {surplus:,} more are wrong")
    padded = count("FROM expected WHERE order_id IS NULL OR payment_id IS NULL")
    print(f"ok: the committed rows are DuckDB's {total:,}, of which {padded:,} have no match")


def count(rows: str) -> int:
    return int(duckdb.execute(f"SELECT count(*) FROM ({rows})").fetchall()[0][0])


if __name__ == "__main__":
    action, directory = sys.argv[1:]
    with contextlib.chdir(directory):
        {"write": write, "check": check}[action]()
