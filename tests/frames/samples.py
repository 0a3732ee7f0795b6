"""Seeded frames: unsorted, with many ties, and with a column of every type."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl

# How a count of seconds becomes a time, and how it becomes a length.
TIMES = {
    "naive": lambda n: pd.Timestamp("1969-12-31 23:59:30") + pd.to_timedelta(n, "s"),
    "zoned": lambda n: (
        pd.Timestamp("2026-11-01 05:59:30Z").tz_convert("America/New_York") + pd.to_timedelta(n, "s")
    ),
    "millis": lambda n: pd.to_datetime(n, unit="s").as_unit("ms"),
    "nanos": lambda n: pd.to_datetime(n, unit="s").as_unit("ns"),
    "duration": lambda n: pd.to_timedelta(n, "s"),
    "int64": lambda n: n - 30,
    "uint16": lambda n: n.astype("uint16"),
}
KEYS = {
    "int": lambda n: n,
    "text": lambda n: pd.array([f"k{own}" for own in n], "str"),
    "category": lambda n: pd.Categorical.from_codes(n, list("zyxw")),
    "bool": lambda n: n > 1,
    "time": lambda n: pd.to_datetime(n, unit="D"),
}


def length(kind, count):
    return count if "int" in kind else pd.Timedelta(count, "s")


def pandas_values(rng, rows):
    n = rng.integers(0, 100, rows)

    def some(values):
        return [None if own % 7 == 0 else value for own, value in zip(n, values, strict=True)]

    plain = {
        kind: n.astype(kind)
        for kind in ("int8", "uint32", "int64", "float32", "float64", "bool", "complex128")
    }
    return plain | {
        "Int16": pd.array(some(n), "Int16"),
        "boolean": pd.array(some(n > 50), "boolean"),
        "str": pd.array(some(map(str, n)), "str"),
        "arrow": pd.array(some(n), "int32[pyarrow]"),
        "ordered": pd.Categorical(n % 3, [2, 1, 0, 9], ordered=True),
        "objects": np.array([{own} if own % 2 else decimal.Decimal(int(own)) for own in n], object),
        "stamp": pd.to_datetime(n, unit="h", utc=True).tz_convert("Asia/Kolkata"),
        "gap": pd.to_timedelta(n, "ms"),
        "period": pd.PeriodIndex.from_ordinals(n, freq="M"),
        "span": pd.arrays.IntervalArray.from_arrays(n, n + 1.5),
    }


def pandas_frame(rng, rows, time, key, prefix):
    values = {prefix + name: column for name, column in pandas_values(rng, rows).items()}
    own = {"time": TIMES[time](rng.integers(0, 60, rows)), "key": KEYS[key](rng.integers(0, 4, rows))}
    return pd.DataFrame(own | values).set_axis(pd.Index(rng.integers(0, 9, rows), name="label"))


def polars_values(rng, rows):
    n = pl.Series(
        [None if own % 7 == 0 else own for own in rng.integers(0, 100, rows).tolist()], dtype=pl.Int64
    )
    kinds = [
        pl.Int8,
        pl.UInt64,
        pl.Float32,
        pl.Boolean,
        pl.String,
        pl.Date,
        pl.Time,
        pl.Duration("ms"),
        pl.Decimal(20, 2),
    ]
    kinds.append(pl.Datetime("ns", "Europe/Paris"))
    text = n.cast(pl.String)
    return {f"v{at}": n.cast(kind) for at, kind in enumerate(kinds)} | {
        "long": text + " is a text that a view does not hold",
        "bytes": text.cast(pl.Binary),
        "category": text.cast(pl.Categorical),
        "enum": text.cast(pl.Enum([str(own) for own in range(100)])),
        "list": pl.Series(
            [None if own is None else [str(own)] * (own % 3) for own in n], dtype=pl.List(pl.String)
        ),
        "array": pl.Series([[own, 1] for own in n], dtype=pl.Array(pl.Int64, 2)),
        "struct": pl.DataFrame({"A": n, "b c": text}).to_struct(),
        "null": pl.Series([None] * rows, dtype=pl.Null),
    }


def events(rng, rows, name):
    """Plain rows with a start, an end, a key and a value, any of which may be null."""
    start = datetime.datetime(2026, 3, 4)

    def maybe(value):
        return None if rng.random() < 0.06 else value

    def row(number):
        time, length = (datetime.timedelta(seconds=int(rng.integers(0, most))) for most in (40, 6))
        own = {
            "time": start + time,
            "until": start + time + length,
            "key": "abc"[rng.integers(3)],
            "v": int(rng.integers(9)),
        }
        return {name: number} | {column: maybe(value) for column, value in own.items()}

    kinds = {
        name: pl.Int64,
        "time": pl.Datetime("ms"),
        "until": pl.Datetime("us"),
        "key": pl.String,
        "v": pl.Int64,
    }
    return pl.DataFrame([row(number) for number in range(rows)], kinds)
