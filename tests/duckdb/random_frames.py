"""Random queries on the rows near each row: subqueries, OVER and LIMIT."""

from random import Random

from random_queries import (
    PAIR,
    aggregates,
    condition,
    keys,
    kind,
    near,
    nearest,
    number,
    seconds,
    shifted,
    stream,
    where,
)
from random_tables import STREAMS


def rows(random: Random) -> str:
    """As `stream`, or rows that are static, or that can change."""
    totals = f"SELECT min(id) AS id, k, max(v) AS v, ts FROM {random.choice(STREAMS)} GROUP BY k, ts"
    return random.choice([stream(random)] * 5 + ["fixed", f"({totals})"])


def interval(random: Random) -> str:
    """Which rows of r a subquery reads for a row of l."""
    own_end = f"r.ts BETWEEN l.ts AND l.ts + l.v * {seconds(1)}"
    choices = [near(random, "l", "r"), near(random, "l", "r"), nearest(random, "l", "r")]
    return random.choice([*choices, " AND ".join([*keys(random, "l", "r"), own_end]), "l.k = r.k"])


def direction(random: Random) -> str:
    return random.choice(["", "", " DESC"]) + random.choice(["", "", " NULLS FIRST", " NULLS LAST"])


@kind
def lateral_aggregates(random: Random) -> str:
    join, on = random.choice([("LEFT JOIN", "TRUE"), ("JOIN", "TRUE"), ("JOIN", "t.n > l.v")])
    both = random.choice(["1", "sum(r.v * l.v)", "count(*) FILTER (WHERE r.v > l.v)", "median(r.v * 1.0)"])
    return f"""SELECT l.id, t.* FROM {rows(random)} l {join}
        LATERAL (SELECT count(*) AS n, {aggregates(random, "r")}, {both} AS y FROM {rows(random)} r
        WHERE {interval(random)}) t ON {on}{where(random, "l")}"""


@kind
def several_intervals(random: Random) -> str:
    inner, key = rows(random), random.choice(["l.k = r.k", "l.id % 2 = r.id % 2"])

    def value() -> str:
        end = f"r.ts <= {shifted('l.ts', random.randint(-1, 3))}"
        start = random.choice(["", f" AND r.ts > {shifted('l.ts', random.randint(-9, 0))}"])
        function = random.choice(["count(*)", "sum(r.v)", "max(r.k)", "stddev(r.v)", "min(r.v)"])
        return f"(SELECT {function} FROM {inner} r WHERE {key} AND {end}{start})"

    test = random.choice(["", f" WHERE l.id % 4 > 0 AND {value()} IS NOT NULL"])
    return f"SELECT l.id, {value()} AS x, {value()} AS y, {value()} AS z FROM {rows(random)} l{test}"


@kind
def lateral_rows(random: Random) -> str:
    first = random.choice(["r.ts", "r.ts", "r.v", "r.k", "abs(r.v - l.v)"]) + direction(random)
    limit = f"LIMIT {random.randint(1, 3)}{random.choice(['', '', ' OFFSET 1'])}"
    return f"""SELECT l.id, t.* FROM {rows(random)} l {random.choice(["", "LEFT "])}JOIN
        LATERAL (SELECT r.id AS r_id, coalesce(r.v, 7) AS w FROM {rows(random)} r WHERE {interval(random)}
        ORDER BY {first}, r.id{direction(random)} {limit}) t ON TRUE"""


@kind
def asof_join_with_a_condition(random: Random) -> str:
    test = random.choice(["l.v <= r.v", "l.k <> r.k", "(l.v = r.v OR r.k = 'y')"])
    return f"""SELECT {PAIR} FROM {stream(random)} l ASOF {random.choice(["", "LEFT "])}JOIN
        {random.choice(STREAMS)} r ON {nearest(random, "l", "r")} AND {test}"""


def partition(random: Random) -> str:
    window = f"date_bin({seconds(random.randint(2, 9))}, t.ts)"
    return random.choice(["", *(f"PARTITION BY {key} " for key in ["t.k", "t.k", window, f"t.k, {window}"])])


def frame(random: Random, unit: str) -> str:
    """A frame whose offsets are in rows, in seconds or in whole numbers."""

    def bound(offset: int) -> str:
        length = seconds(abs(offset)) if unit == "seconds" else abs(offset)
        return f"{length} {'PRECEDING' if offset < 0 else 'FOLLOWING'}" if offset else "CURRENT ROW"

    least = random.randint(-5, 1)
    start = random.choice(["UNBOUNDED PRECEDING", bound(least), bound(least)])
    end = random.choice(["UNBOUNDED FOLLOWING", *[bound(least + random.randint(0, 6))] * 5])
    return f"{'ROWS' if unit == 'rows' else 'RANGE'} BETWEEN {start} AND {end}"


@kind
def over_a_range(random: Random) -> str:
    order, unit = random.choice([("t.ts", "seconds")] * 3 + [("t.v", "numbers")])
    window = (
        f"{partition(random)}ORDER BY {order}{direction(random)} {random.choice(['', frame(random, unit)])}"
    )
    calls = aggregates(random, "t").replace(" AS x", " OVER w AS x")
    ranks = f"{random.choice(['rank', 'dense_rank', 'percent_rank', 'cume_dist'])}() OVER w AS r"
    return f"SELECT t.id, {calls}, {ranks} FROM {rows(random)} t{where(random, 't')} WINDOW w AS ({window})"


@kind
def over_rows(random: Random) -> str:
    def call() -> str:
        first = random.choice(["t.ts", "t.ts", "t.ts", "t.v", "t.k"]) + direction(random)
        value, count = number(random, "t", 1), random.randint(1, 3)
        framed = [f"{name}({value})" for name in ("sum", "min", "first_value", "last_value")]
        framed += [f"nth_value({value}, {count})", "last_value(t.k IGNORE NULLS)", "arg_min(t.v, t.id)"]
        plain = [f"lag({value})", f"lead(t.k, {count}, '-')", "row_number()", f"ntile({count})"]
        function = random.choice(framed + plain + ["lag(t.v IGNORE NULLS)"])
        extent = frame(random, "rows") if function in framed else ""
        return f"{function} OVER ({partition(random)}ORDER BY {first}, t.id {extent})"

    # Two copies of a row would tie, and each window could put them in another order.
    table = random.choice([*STREAMS, "fixed"])
    return f"SELECT t.id, {call()} AS x, {call()} AS y FROM {table} t{where(random, 't')}"


@kind
def first_rows_of_each(random: Random) -> str:
    order = random.choice(["t.ts", "t.ts", "t.v", "t.ts DESC"])
    rank = f"row_number() OVER ({partition(random)}ORDER BY {order}, t.id)"
    kept = f"SELECT * FROM {stream(random)} t QUALIFY {rank} <= {random.randint(1, 2)}"
    joined = f"SELECT {PAIR} FROM ({kept}) l LEFT JOIN {stream(random)} r ON {near(random, 'l', 'r')}"
    return random.choice([kept, joined])


@kind
def limit(random: Random) -> str:
    first = random.choice(["t.ts", "t.ts", "t.v", "t.k", condition(random, "t", 0)])
    return f"""SELECT * FROM {rows(random)} t{where(random, "t")} ORDER BY ({first}){direction(random)}, t.id
        LIMIT {random.randint(0, 9)}{random.choice(["", " OFFSET 2"])}"""
