"""Random queries over the tables of random_tables.py.

To add a kind of query, write a function that gives its SQL and mark it with `@kind`.
"""

from collections.abc import Callable
from random import Random

from random_tables import STREAMS

Kind = Callable[[Random], str]
KINDS: list[Kind] = []
JOINS = ("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
PAIR = "l.id AS l_id, l.k, l.ts, r.id AS r_id, r.v"


def kind(function: Kind) -> Kind:
    KINDS.append(function)
    return function


def seconds(count: int) -> str:
    return f"INTERVAL '{count}' SECOND"


def shifted(time: str, count: int) -> str:
    return f"{time} {'-' if count < 0 else '+'} {seconds(abs(count))}" if count else time


def number(random: Random, table: str, depth: int = 2) -> str:
    """An integer expression of one table's columns, which can be null."""
    if depth == 0 or random.random() < 0.4:
        return random.choice([f"{table}.v", f"{table}.v", f"({table}.id % 5)"])
    x, y, n = number(random, table, depth - 1), number(random, table, depth - 1), random.randint(1, 3)
    return random.choice(
        [
            f"({x} {random.choice('+-*')} {y})",
            f"({x} {random.choice('+-*/%')} {n})",
            f"({x} / nullif({y}, 0))",
            f"abs({x})",
            f"coalesce({x}, {n})",
            f"{random.choice(['least', 'greatest'])}({x}, {y})",
            f"CASE WHEN {condition(random, table, 0)} THEN {x} ELSE {y} END",
            f"CASE {x} WHEN {n} THEN {y} END",
        ]
    )


def condition(random: Random, table: str, depth: int = 1) -> str:
    """A condition on one table's columns, which can be null."""
    if depth and random.random() < 0.4:
        x, y = condition(random, table, depth - 1), condition(random, table, depth - 1)
        return random.choice([f"({x} AND {y})", f"({x} OR {y})", f"(NOT ({x}))", f"(({x}) IS NOT TRUE)"])
    value, negation = number(random, table, depth), random.choice(["", "NOT "])
    return random.choice(
        [
            f"{value} {random.choice(['<', '<=', '<>', '>=', '>'])} {random.randint(1, 3)}",
            f"{value} {negation}BETWEEN 1 AND 4",
            f"{value} {negation}IN (0, 2, 3)",
            f"{value} IN (1, 2, 4, NULL)",
            f"{table}.{random.choice('kv')} IS {negation}NULL",
            f"{table}.k {negation}LIKE 'x%'",
            f"({table}.k IS DISTINCT FROM 'y')",
            f"{table}.ts {random.choice(['<', '<=', '>=', '>'])} TIMESTAMP '2026-01-01 00:00:00'",
        ]
    )


def where(random: Random, *tables: str) -> str:
    """A WHERE clause on one of the tables, or nothing."""
    return f" WHERE {condition(random, random.choice(tables))}" if random.random() < 0.4 else ""


def stream(random: Random) -> str:
    """A table or a subquery that has the columns id, k, v and ts."""
    one, other = random.choices(STREAMS, k=2)
    moved = shifted("t.ts", random.randint(-2, 2))
    subqueries = [
        f"(SELECT * FROM {one} t WHERE {condition(random, 't')})",
        f"(SELECT t.id, lower(t.k) AS k, {number(random, 't')} AS v, {moved} AS ts FROM {one} t)",
        f"(SELECT * FROM {one} UNION ALL SELECT * FROM {other} t{where(random, 't')})",
    ]
    return one if random.random() < 0.6 else random.choice(subqueries)


def keys(random: Random, left: str, right: str) -> list[str]:
    same = f"{left}.k = {right}.k"
    return random.choice(
        [
            [],
            [same],
            [same],
            [same, f"{left}.id % 2 = {right}.id % 2"],
            [f"lower({left}.k) = {right}.k"],
            [f"({left}.k IS NOT DISTINCT FROM {right}.k)"],
        ]
    )


def near(random: Random, left: str, right: str) -> str:
    """A join condition that bounds the times of both sides."""
    least = random.randint(-4, 2)
    most = least + random.randint(0, 5)
    ours, theirs = f"{left}.ts", f"{right}.ts"
    low, high = shifted(ours, least), shifted(ours, most)
    bound = random.choice(
        [
            f"{theirs} BETWEEN {low} AND {high}",
            f"{theirs} {random.choice(['>', '>='])} {low} AND {high} {random.choice(['>', '>='])} {theirs}",
            f"{theirs} - {ours} BETWEEN {seconds(least)} AND {seconds(most)}",
            f"abs(extract(epoch FROM {theirs} - {ours})) <= {most - least}",
            f"({theirs} = {low} OR {theirs} = {high})",
        ]
    )
    more = [condition(random, left), condition(random, right), f"{left}.v <= {right}.v"]
    return " AND ".join([*keys(random, left, right), bound, *(c for c in more if random.random() < 0.15)])


def nearest(random: Random, left: str, right: str) -> str:
    """The condition of an ASOF join, without a tolerance."""
    comparison = f"{left}.ts {random.choice(['<', '<=', '>=', '>'])} {right}.ts"
    return " AND ".join([*keys(random, left, right), comparison])


def aggregates(random: Random, table: str) -> str:
    value = number(random, table)
    choices = [
        *(f"{name}({value})" for name in ("count", "sum", "min", "max", "avg", "var_pop")),
        "count(*)",
        f"count(DISTINCT {table}.k)",
        f"sum(DISTINCT {value})",
        f"min({table}.k)",
        f"max({table}.ts)",
        f"bool_or({condition(random, table)})",
        f"sum({value}) FILTER (WHERE {condition(random, table)})",
    ]
    return ", ".join(f"{each} AS x{n}" for n, each in enumerate(random.sample(choices, 4)))


def having(random: Random) -> str:
    return random.choice(["", "", " HAVING count(*) > 1"])


@kind
def expressions(random: Random) -> str:
    return f"""SELECT t.id, {number(random, "t", 3)} AS n, {condition(random, "t", 2)} AS test,
        upper(t.k) || '!' AS text, t.v * 0.25 AS part FROM {stream(random)} t{where(random, "t")}"""


@kind
def interval_join(random: Random) -> str:
    return f"""SELECT {PAIR} FROM {stream(random)} l {random.choice(JOINS)} {stream(random)} r
        ON {near(random, "l", "r")}{where(random, "l", "r")}"""


@kind
def bound_in_the_row(random: Random) -> str:
    return f"""SELECT {PAIR} FROM {stream(random)} l {random.choice(JOINS)} {stream(random)} r
        ON l.k = r.k AND r.ts BETWEEN l.ts AND l.ts + {random.choice("lr")}.v * {seconds(1)}"""


@kind
def static_join(random: Random) -> str:
    return f"""SELECT {PAIR} FROM {stream(random)} l {random.choice(JOINS)} fixed r
        ON l.k = r.k AND {condition(random, random.choice("lr"))}{where(random, "l", "r")}"""


@kind
def exists(random: Random) -> str:
    tests = (
        random.choice(["", "NOT "])
        + f"EXISTS (SELECT 1 FROM {stream(random)} r WHERE {near(random, 'l', 'r')})"
        for _ in range(random.choice([1, 1, 2]))
    )
    return f"SELECT l.* FROM {stream(random)} l WHERE {' AND '.join(tests)}"


@kind
def asof_join(random: Random) -> str:
    """DuckDB's own ASOF join answers this, as the right side is a subquery."""
    return f"""SELECT {PAIR} FROM {stream(random)} l ASOF {random.choice(["", "LEFT "])}JOIN
        (SELECT * FROM untied t{where(random, "t")}) r ON {nearest(random, "l", "r")}{where(random, "r")}"""


@kind
def asof_join_with_ties(random: Random) -> str:
    on = nearest(random, "l", "r")
    limit = random.randint(1, 4)
    tolerance = f"r.ts >= {shifted('l.ts', -limit)}" if ">" in on else f"r.ts <= {shifted('l.ts', limit)}"
    more = [c for c in (tolerance, condition(random, "l"), condition(random, "r")) if random.random() < 0.3]
    return f"""SELECT {PAIR} FROM {stream(random)} l ASOF {random.choice(["", "LEFT "])}JOIN
        {random.choice(STREAMS)} r ON {" AND ".join([on, *more])}{where(random, "l", "r")}"""


@kind
def temporal_join(random: Random) -> str:
    more = random.choice(["", f" AND {condition(random, 'r')}"])
    return f"""SELECT {PAIR} FROM {stream(random)} l {random.choice(JOINS[:2])}
        {random.choice(STREAMS)} FOR SYSTEM_TIME AS OF l.ts AS r
        ON l.k = r.k{more}{where(random, "l", "r")}"""


@kind
def chain(random: Random) -> str:
    earlier = random.choice("lr")
    last = f"{random.choice(JOINS)} {stream(random)} s ON {near(random, earlier, 's')}"
    if random.random() < 0.25:
        last = f"ASOF LEFT JOIN {random.choice(STREAMS)} s ON {nearest(random, earlier, 's')}"
    return f"""SELECT {PAIR}, s.id AS s_id FROM {stream(random)} l {random.choice(JOINS)} {stream(random)} r
        ON {near(random, "l", "r")} {last}{where(random, "l", "r", "s")}"""


@kind
def union_all(random: Random) -> str:
    return " UNION ALL ".join(interval_join(random) for _ in range(random.randint(2, 3)))


@kind
def totals(random: Random) -> str:
    key = random.choice([None, "t.k", number(random, "t")])
    rows = f"{aggregates(random, 't')} FROM {stream(random)} t{where(random, 't')}"
    return f"SELECT {key} AS g, {rows} GROUP BY 1{having(random)}" if key else f"SELECT {rows}"


@kind
def windows(random: Random) -> str:
    size, key = random.randint(1, 7), random.choice(["", ", t.k"])
    rows = f"TABLE {stream(random)}"
    window = random.choice(
        [
            f"TUMBLE({rows}, DESCRIPTOR(ts), {seconds(size)})",
            f"TUMBLE({rows}, DESCRIPTOR(ts), {seconds(size + 1)}, {seconds(1)})",
            f"HOP({rows}, DESCRIPTOR(ts), {seconds(size)}, {seconds(size * random.randint(2, 3))})",
            f"SESSION({rows}{' PARTITION BY k' if key else ''}, DESCRIPTOR(ts), {seconds(size // 2 + 1)})",
        ]
    )
    return f"""SELECT window_start, window_end{key}, {aggregates(random, "t")} FROM TABLE({window}) t
        {where(random, "t")} GROUP BY window_start, window_end{key}{having(random)}"""


@kind
def totals_of_a_join(random: Random) -> str:
    join = random.choice(JOINS)
    time = {"LEFT JOIN": "l.ts", "FULL JOIN": "coalesce(l.ts, r.ts)"}.get(join, "r.ts")
    key = random.choice(["l.k", f"date_bin({seconds(random.randint(2, 6))}, {time})"])
    return f"""SELECT {key} AS g, {aggregates(random, random.choice("lr"))} FROM {stream(random)} l
        {join} {stream(random)} r ON {near(random, "l", "r")} GROUP BY 1{having(random)}"""


@kind
def view_used_twice(random: Random) -> str:
    """The filter of one use must not reach the other."""
    size = seconds(random.randint(1, 4))
    view = random.choice(
        [
            f"SELECT * FROM {stream(random)} t{where(random, 't')}",
            f"""SELECT l.id, l.k, r.v, l.ts FROM {stream(random)} l {random.choice(JOINS[:2])}
                {stream(random)} r ON {near(random, "l", "r")}""",
            f"""SELECT min(id) AS id, k, max(v) AS v, TUMBLE_START(ts, {size}) AS ts
                FROM {stream(random)} t GROUP BY k, TUMBLE(ts, {size})""",
        ]
    )
    one, other = (f"SELECT * FROM shared t WHERE {condition(random, 't')}" for _ in range(2))
    query = random.choice(
        [
            f"{one} UNION ALL {other}",
            f"SELECT {PAIR} FROM ({one}) l {random.choice(JOINS)} ({other}) r ON {near(random, 'l', 'r')}",
            f"SELECT {PAIR} FROM shared l JOIN shared r ON {near(random, 'l', 'r')}{where(random, 'l', 'r')}",
        ]
    )
    return random.choice([f"CREATE VIEW shared AS {view};\n{query}", f"WITH shared AS ({view})\n{query}"])
