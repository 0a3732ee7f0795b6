"""The sections on binary formats, S3 and PostgreSQL. The servers share the cores with tidejoin."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from unittest import mock

from benchmark.datasets import Format, generate, generate_file, sql_literal
from benchmark.measure import WORKERS, Measurement, Runner, check_rows
from benchmark.proxy import Proxy
from benchmark.report import Report, per_second
from benchmark.sections.context import Context
from benchmark.servers import call, serving
from benchmark.statements import into_blackhole, into_sink, tidejoin_table
from benchmark.workloads import ADS, IMPRESSION_COLUMNS, IMPRESSIONS, INNER, SPEED_ROWS, Query

STORE_ROWS = 3_000_000
DELAY_SECONDS = 0.03
EVERY_ROW = Query("scan", IMPRESSION_COLUMNS, "SELECT * FROM impressions")
PROTO = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
message Impression {
  int64 ad_id = 1; google.protobuf.Timestamp ts = 2; string campaign = 3; double cost = 4;
}"""


def at(path: Path | str) -> str:
    return f"'path' = {sql_literal(path)}"


def copy(runner: Runner, source: str, target: str) -> Measurement:
    return runner.run_job(tidejoin_table(IMPRESSIONS, source) + into_sink(EVERY_ROW, target), *WORKERS)


def rates(title: str, results: Mapping[str, Measurement]) -> Report:
    """Each rate beside the first."""
    peer, first = next(iter(results.items()))
    for name, result in results.items():
        check_rows(name, result, first.rows)
    lines = [
        {
            "": name,
            "s": f"{result.seconds:.2f}",
            "rows out/s": per_second(result.rows / result.seconds),
            f"speed / {peer}": f"{first.seconds / result.seconds:.2f}",
            "peak MiB": f"{result.peak_mib:,.0f}",
        }
        for name, result in results.items()
    ]
    return Report(title, lines)


def formats(context: Context) -> Iterator[Report]:
    """Decoding Avro and Protobuf beside JSON, from files and from Kafka."""
    runner, rows = context.runner, context.rows or STORE_ROWS
    source = at(generate_file(IMPRESSIONS, rows, Format.PARQUET, context.cache))

    def race(title: str, tables: Mapping[str, str]) -> Report:
        for options in tables.values():
            copy(runner, source, options)
        # With a watermark, the rows that two workers have mixed would be late.
        declared = f"CREATE TABLE impressions ({IMPRESSION_COLUMNS}) WITH ({{}});{into_blackhole(EVERY_ROW)}"
        runs = {name: partial(runner.run_job, declared.format(own), *WORKERS) for name, own in tables.items()}
        return rates(f"Reading {rows:,} rows from {title}", runner.take_turns(runs))

    yield race(
        "a file", {name: at(runner.scratch / f"t.{name.lower()}") for name in ("JSON", "Avro", "Arrow")}
    )
    (runner.scratch / "t.proto").write_text(PROTO)
    with serving("kafka", runner.scratch) as (home, broker), serving("registry", runner.scratch) as (_, url):
        named = {
            "JSON": "'json'",
            "Avro": f"'avro-confluent', 'avro-confluent.url' = '{url}'",
            "Protobuf": "'protobuf', 'protobuf.file' = 't.proto', 'protobuf.message' = 'Impression'",
        }
        for name in named:
            call("kafka", "topic", home, name, "4")
        usual = f"'properties.bootstrap.servers' = '{broker}', 'scan.bounded.mode' = 'latest-offset'"
        yield race(
            "Kafka", {name: f"{usual}, 'topic' = '{name}', 'format' = {own}" for name, own in named.items()}
        )


def s3(context: Context) -> Iterator[Report]:
    """The inner join from S3, with 30 ms added to each request, beside that from local files."""
    runner, rows = context.runner, context.rows or SPEED_ROWS
    with serving("s3", runner.scratch) as (_, endpoint), Proxy(endpoint, DELAY_SECONDS) as proxy:

        def delayed(job: str, delay: float) -> Measurement:
            proxy.delay = delay
            return runner.run_job(job, *WORKERS)

        settings = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        settings |= {"AWS_ACCESS_KEY_ID": "tidejoin", "AWS_SECRET_ACCESS_KEY": "test-only-secret"}
        settings |= {"AWS_REGION": "us-east-1", "AWS_ENDPOINT": proxy.url, "AWS_ALLOW_HTTP": "true"}
        with mock.patch.dict(os.environ, settings, clear=True):
            for file_format in (Format.PARQUET, Format.CSV):
                files, jobs = generate(ADS, rows, file_format, context.cache).files, {}
                for place, root in {"local files": str(runner.scratch), "S3": "s3://checkpoints"}.items():
                    jobs[place] = into_blackhole(INNER)
                    for table, path in files.items():
                        copied, columns = at(f"{root}/{path.name}"), f"SELECT * FROM {table.name}"
                        sink = f"CREATE TABLE sink WITH ({copied}) AS {columns}"
                        runner.run_job(tidejoin_table(table, at(path)) + sink, "--workers", "1")
                        jobs[place] = tidejoin_table(table, copied) + jobs[place]
                runs = {"local files": partial(delayed, jobs["local files"], 0)}
                runs |= {
                    f"S3, {delay * 1e3:.0f} ms": partial(delayed, jobs["S3"], delay)
                    for delay in (0, DELAY_SECONDS)
                }
                yield rates(
                    f"The inner join of {rows:,} rows a side in {file_format.label}", runner.take_turns(runs)
                )


def postgres(context: Context) -> Iterator[Report]:
    """Appending to PostgreSQL beside psql's \\copy of the same CSV file."""
    runner, rows = context.runner, context.rows or STORE_ROWS
    file = generate_file(IMPRESSIONS, rows, Format.CSV, context.cache)
    with serving("postgres", runner.scratch) as (_, url):

        def empty() -> None:
            create = "CREATE TABLE t (ad_id bigint, ts timestamp(3), campaign text, cost float8)"
            psql = ["psql", "-Xq", url, "-c", f"DROP TABLE IF EXISTS t; {create}", "-c", "CHECKPOINT"]
            subprocess.run(psql, check=True, capture_output=True)

        def theirs() -> Measurement:
            empty()
            done = runner.run_process(
                "psql", ["psql", "-X", url, "-c", f"\\copy t FROM {sql_literal(file)} CSV HEADER"]
            )
            return Measurement(int(done.output.split()[1]), done.seconds, done.peak_mib)

        def ours(is_durable: bool) -> Measurement:
            empty()
            job = tidejoin_table(IMPRESSIONS, at(file)) + into_sink(
                EVERY_ROW, f"'url' = '{url}', 'table-name' = 't'"
            )
            return runner.run_job(
                job, *WORKERS, *(["--state", str(runner.empty_state())] if is_durable else [])
            )

        runs: dict[str, Callable[[], Measurement]] = {
            "psql": theirs,
            "tidejoin": partial(ours, False),
            "with --state": partial(ours, True),
        }
        yield rates(f"Appending {rows:,} rows", runner.take_turns(runs))
