"""Rewrites the syntax that DuckDB lacks. Standard SQL passes through as it is."""

import re

from sql_text import FLAGS, replace_calls, split, top_level, up_to_bracket
from tables import Table

# Functions that DuckDB has under another name.
MACROS = """
CREATE MACRO date_bin(size, ts) AS time_bucket(size, ts + INTERVAL 0 SECOND, TIMESTAMP '1970-01-01'),
    (size, ts, origin) AS time_bucket(size, ts, origin);
CREATE MACRO tumble_start(ts, size) AS date_bin(size, ts);
CREATE MACRO tumble_end(ts, size) AS date_bin(size, ts) + size;
CREATE MACRO timestampdiff(unit, since, until) AS date_sub(unit, since, until);
CREATE MACRO timestampadd(unit, n, ts) AS ts + n * CAST('1 ' || unit AS INTERVAL);
"""

SPELLINGS = {
    r"\bLEFT (SEMI|ANTI) JOIN": r"\1 JOIN",
    r"\bLEFT ASOF JOIN": "ASOF LEFT JOIN",
    r"\bTIMESTAMP_LTZ(\(\d\))?": "TIMESTAMPTZ",
    r"\b(TIMESTAMPADD|TIMESTAMPDIFF)\((\w+),": r"\1('\2',",
    r"\bINTERVAL (\d+ [a-z]+s \d+ [a-z]+s)\b": r"INTERVAL '\1'",
    r"\b(first|last)_value(\([^()]* ORDER BY [^()]*\))(?!\s*OVER)": r"\1\2",
    # Without an order, tidejoin sorts by value.
    r"\blistagg\(([\w.]+)\)(?!\s*OVER)": r"listagg(\1 ORDER BY \1)",
    # DuckDB takes this word as a name only in quotes.
    r"\bat\b(?! TIME ZONE)": '"at"',
}

# The words that can follow the right side of a join, or its condition.
NEXT_CLAUSE = (
    r"\b(?:WHERE|GROUP|HAVING|QUALIFY|WINDOW|UNION|JOIN|ASOF|INNER|CROSS|FULL|(?:LEFT|RIGHT)(?!\())\b"
)
ALIAS = rf"(?:\s+(?:AS\s+)?(?!ON\b|MATCH_CONDITION\b|{NEXT_CLAUSE})(?P<alias>\w+))?"


def translate(sql: str, tables: dict[str, Table]) -> str:
    for ours, theirs in SPELLINGS.items():
        sql = re.sub(ours, theirs, sql, flags=FLAGS)
    sql = replace_calls(sql, "named_struct", struct)
    sql = replace_calls(sql, "FLOOR", lambda arguments: rounded(arguments[0], up=False))
    sql = replace_calls(sql, "CEIL", lambda arguments: rounded(arguments[0], up=True))
    return asof_joins(temporal_joins(windows(sql), tables), tables)


def struct(arguments: list[str]) -> str:
    fields = zip(arguments[::2], arguments[1::2], strict=True)
    return "{" + ", ".join(f"{name}: {value}" for name, value in fields) + "}"


def rounded(argument: str, up: bool) -> str | None:
    """FLOOR(ts TO unit) or CEIL(ts TO unit)."""
    time, *unit = split(argument, r"\bTO\b")
    if not unit:
        return None
    floor = f"date_trunc('{unit[0]}', {time})"
    return f"if({floor} = {time}, {floor}, {floor} + INTERVAL 1 {unit[0]})" if up else floor


def windows(sql: str) -> str:
    sql = replace_calls(sql, "TABLE", lambda arguments: f"({', '.join(arguments)})")
    for name, window in [("TUMBLE", tumble), ("HOP", hop), ("SESSION", session)]:
        sql = replace_calls(sql, name, window)
    return sql


def window_arguments(arguments: list[str]) -> list[str]:
    """A window's table, time and lengths. Named arguments must be in their usual order."""
    return [re.sub(r"^(\S+\s*=>\s*)?(TABLE\b|DESCRIPTOR)?", "", each, flags=FLAGS) for each in arguments]


def with_window_time(query: str) -> str:
    """The last tick of a window is taken to be that of a TIMESTAMP(3)."""
    return f"(SELECT *, window_end - INTERVAL 1 MILLISECOND AS window_time FROM ({query}))"


def tumble(arguments: list[str]) -> str:
    if len(arguments) == 2:
        # This is the spelling in GROUP BY.
        return "tumble_start({0}, {1}), tumble_end({0}, {1})".format(*arguments)
    table, time, size, *offset = arguments
    return hop([table, time, size, size, *offset])


def hop(arguments: list[str]) -> str | None:
    if "DESCRIPTOR" not in arguments[1].upper():
        return None
    table, time, slide, size, *offset = window_arguments(arguments)
    shift = offset[0] if offset else "INTERVAL 0 SECOND"
    return with_window_time(
        f"""SELECT _rows.*, date_bin({slide}, {time} - {shift}) + {shift} - _back * {slide} AS window_start,
            window_start + {size} AS window_end
        FROM {table} _rows, range(CAST(ceil(epoch({size}) / epoch({slide})) AS BIGINT)) _steps(_back)
        WHERE {time} < window_end"""
    )


def session(arguments: list[str]) -> str | None:
    if len(arguments) == 2:
        return None
    source, time, gap = window_arguments(arguments)
    table, *key = split(source, r"\bPARTITION BY\b")
    keys = f"PARTITION BY {key[0] if key else 'true'}"
    in_order = f"OVER ({keys} ORDER BY {time})"
    starts = f"SELECT *, coalesce({time} >= lag({time}) {in_order} + {gap}, true) AS _starts FROM {table}"
    return with_window_time(
        f"""SELECT * EXCLUDE (_starts, _session), min({time}) OVER ({keys}, _session) AS window_start,
            max({time}) OVER ({keys}, _session) + {gap} AS window_end
        FROM (SELECT *, count_if(_starts) {in_order} AS _session FROM ({starts}))"""
    )


def temporal_joins(sql: str, tables: dict[str, Table]) -> str:
    """A version holds from its own time until that of the next row with its key."""

    def versions(match: re.Match[str]) -> str:
        table, alias, time = tables[match["table"].lower()], match["alias"] or match["table"], match["time"]
        if not table.time:
            return f"{table.name} {alias} ON"
        by_key = f"OVER (PARTITION BY {table.key} ORDER BY {table.time}, rowid)"
        return f"""(SELECT *, lead({table.time}, 1, 'infinity') {by_key} AS _until FROM {table.name}) {alias}
            ON {alias}.{table.time} <= {time} AND {time} < {alias}._until AND"""

    pattern = rf"(?P<table>\w+)\s+FOR SYSTEM_TIME AS OF (?P<time>[\w.]+){ALIAS}\s+ON\b"
    return re.sub(pattern, versions, sql, flags=FLAGS)


def asof_joins(sql: str, tables: dict[str, Table]) -> str:
    """DuckDB's ASOF join has no rule for ties, so one with a table becomes a search for the nearest row.

    A view or a subquery has no `rowid` to settle ties with, and is left to DuckDB's own ASOF join.
    """
    pattern = rf"\bASOF (?P<kind>LEFT )?JOIN\s+(?P<table>\w+){ALIAS}\s+"
    for match in reversed(list(re.finditer(pattern, sql, FLAGS))):
        if match["table"].lower() not in tables:
            continue
        conditions, rest = join_conditions(sql[match.end() :])
        alias = match["alias"] or match["table"]
        nearest = f"""SELECT * FROM {match["table"]} {alias} WHERE {" AND ".join(conditions)}
            ORDER BY {distance(conditions)}, {alias}.rowid DESC LIMIT 1"""
        sql = f"{sql[: match.start()]}{match['kind'] or ''}JOIN LATERAL ({nearest}) {alias} ON true {rest}"
    return sql


def join_conditions(sql: str) -> tuple[list[str], str]:
    """The MATCH_CONDITION and the ON that the text starts with, and the text after them."""
    conditions = []
    if start := re.match(r"MATCH_CONDITION\s*\(", sql, FLAGS):
        condition, sql = up_to_bracket(sql[start.end() :])
        conditions.append(condition)
    if start := re.match(r"\s*ON\b", sql, FLAGS):
        end = re.search(rf"{NEXT_CLAUSE}|,|\Z", top_level(sql), FLAGS).start()
        conditions.append(sql[start.end() : end])
        sql = sql[end:]
    return conditions, sql


def distance(conditions: list[str]) -> str:
    """How far apart the two columns of the first comparison without an offset are."""
    column = r"(\w+\.\w+)"
    text = " AND ".join(conditions)
    text = re.sub(rf"{column} BETWEEN (.*?) AND ", r"\1 >= \2 AND \1 <= ", text, flags=FLAGS)
    for condition in split(text, r"\bAND\b"):
        if match := re.fullmatch(rf"{column}\s*[<>]=?\s*{column}", condition):
            return f"abs(epoch_us({match[1]} - {match[2]}))"
    raise NotImplementedError(f"no plain comparison of two times in {text}")
