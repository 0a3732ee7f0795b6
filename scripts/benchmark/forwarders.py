"""Python operators that pass on what they get. tidejoin loads this file; the benchmark does not."""

from typing import Any

import pyarrow as pa
from tidejoin import streams


class Tuples(streams.Operator):
    def processTuple(self, stream_tuple: dict[str, Any], port: int) -> None:
        self.submitTuple(stream_tuple)


class Batches(streams.Operator):
    def processBatch(self, batch: pa.RecordBatch, port: int) -> None:
        self.submitBatch(batch)
