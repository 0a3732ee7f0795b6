"""Turn Arrow batches into dicts and back with no engine, and print the row count and time as JSON.

Usage: python -I plain_loop_child.py FILE.parquet

Only the loop is timed: not the reading of the file, nor the check that each batch came back the same.
"""

import json
import sys
import time
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

BATCH_ROWS = 8_192


def main() -> None:
    (path,) = sys.argv[1:]
    rows, seconds = 0, 0.0
    for batch in pq.ParquetFile(path).iter_batches(BATCH_ROWS, use_threads=False):
        start = time.perf_counter()
        forwarded = forward(batch)
        seconds += time.perf_counter() - start

        if not forwarded.equals(batch):
            sys.exit(f"the batch from row {rows:,} came back changed")
        rows += forwarded.num_rows
    json.dump({"rows": rows, "seconds": seconds}, sys.stdout)


def forward(batch: pa.RecordBatch) -> pa.RecordBatch:
    submitted: list[dict[str, Any]] = []
    for row in batch.to_pylist():
        submitted.append(row)
    return pa.RecordBatch.from_pylist(submitted, schema=batch.schema)


if __name__ == "__main__":
    main()
