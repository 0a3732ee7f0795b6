//! What `tidejoin sql` computes, and what it refuses.

use crate::{Folder, sorted};

#[test]
fn a_comparison_or_a_cast_that_other_engines_read_otherwise_gets_a_warning() {
    let folder = Folder::with(&[("t.csv", "day,x\n2026-03-02,12.75\n")]);
    for (value, shown, words) in [
        ("day > 2027-06-01", "true", "DATE '2026-03-04'"),
        ("day IN (20260302)", "false", "DATE '2026-03-04'"),
        ("x::NUMERIC", "13", "DECIMAL(18, 3)"),
        ("x::NUMERIC(18, 3)", "12.750", ""),
        ("to_date(1)", "1970-01-02", "days since 1970"),
        ("ARRAY[x][0]", "", "write [1]"),
        ("concat_ws('-', ARRAY[7])", "[7]", "array_to_string"),
        ("coalesce(CAST(x AS STRING), x)", "12.75", "'007' becomes 7"),
        ("coalesce(x, '0')", "12.75", ""),
        ("ifnull(x, '0')", "12.75", "Leave out the quotes"),
        ("IF(x > 0, x, 'n/a')", "12.75", ""),
        ("DATE '2026-01-01' <> ''", "", "Write IS NULL"),
        ("x - 0.05 = 12.7", "true", "round(a - b, 2)"),
        ("to_date(1, 'yyyy-MM-dd')", "1970-01-02", "CAST it to STRING"),
        (
            "to_timestamp(0) AT TIME ZONE 'Asia/Tokyo'",
            "1970-01-01T00:00:00+09:00",
            "TO_TIMESTAMP_LTZ(n, 0)",
        ),
        ("date_format(day, 'yyyy-mm')", "2026-00", "The month is MM"),
        ("concat(day, ' 10:00:00') > day", "false", "CAST it to TIMESTAMP"),
        ("strptime(93000123, '%H%M%S%g')", "1900-01-01T09:30:00.123", ""),
        ("strptime(20260302101500123, '%Y%m%d%H%M%S%g')", "2026-03-02T10:15:00.123", ""),
        ("strptime(TO_TIMESTAMP_LTZ(0, 0), '%Y-%m-%dT%H:%M:%S%z')", "1970-01-01T00:00:00Z", ""),
        (
            "TIMESTAMP '2026-03-01 21:00:00' AT TIME ZONE 'America/Lima' < day",
            "false",
            "SET 'table.local-time-zone' = 'America/Lima'",
        ),
        (
            "TIMESTAMP '2026-03-01 21:00:00' AT TIME ZONE 'America/Lima' < '2026-03-02'",
            "false",
            "America/Lima",
        ),
        (
            "TIMESTAMP '2026-03-01 21:00:00' AT TIME ZONE 'America/Lima' < '2026-03-02T03:00Z'",
            "true",
            "",
        ),
        ("day + 1 > day", "true", ""),
        ("(NULL, 1) < (7, 2)", "", ""),
        ("ROW(1, NULL) <= ROW(1, 2)", "", ""),
        ("(1, x) <= (1, 12.75) AND (1, NULL) < (2, 2)", "true", ""),
        ("INTERVAL 1 MONTH > INTERVAL 40 DAY", "false", ""),
        ("INTERVAL 400 YEAR > INTERVAL 300 YEAR", "true", ""),
    ] {
        let run =
            folder.shell(&format!("tidejoin sql \"SELECT {value} AS v, 0 AS w FROM 't.csv'\""));
        assert_eq!(run.stdout, format!("v,w\n{shown},0\n"), "{value}");
        assert!(run.stderr.contains(words) && run.stderr.is_empty() == words.is_empty(), "{value}");
    }
}

#[test]
fn no_row_is_late_for_a_disorder_of_centuries() {
    let folder = Folder::with(&[("t.csv", "ts\n2026-01-01T00:00:00\n1700-01-01T00:00:00\n")]);
    let joined = folder.shell("tidejoin join t.csv t.csv --time ts --mode semi");
    assert_eq!((joined.stdout.lines().count(), &*joined.stderr), (3, ""));
    let query = "SELECT count(*) AS n FROM 't.csv' a ASOF JOIN 't.csv' b USING (ts)";
    assert_eq!(folder.sql(query, ""), "n\n2\n");
}

#[test]
fn a_glob_reads_the_same_with_a_leading_dot() {
    let folder = Folder::with(&[("a/m=1/0.csv", "id\n7\n")]);
    for (glob, rows) in [("a/m=1/*.csv", "id\n7\n"), ("a/*/*.csv", "id,m\n7,1\n")] {
        for start in ["", "./"] {
            assert_eq!(
                folder.output(&format!("tidejoin sql \"SELECT * FROM '{start}{glob}'\"")),
                rows
            );
        }
    }
}

#[test]
fn times_past_the_range_of_event_times_still_join() {
    let folder = Folder::with(&[("a.csv", "ts\n2026-03-02 10:00:00\n")]);
    folder.python("pq.write_table(pa.table({'ts': [datetime(9999, 12, 31)]}), 'b.parquet')");
    let query = "SELECT b.ts FROM 'a.csv' a JOIN 'b.parquet' b ON b.ts > a.ts";
    assert_eq!(folder.sql(query, ""), "ts\n9999-12-31T00:00:00\n");

    folder.write(
        "far.csv",
        "id,ts\n4,9999-12-31 00:00\n3,2500-01-01 00:00\n2,1600-01-01 00:00\n1,0001-01-01 00:00\n",
    );
    folder.write("span.csv", "start,stop\n2020-01-01 00:00,9999-12-31 00:00\n");
    let within = "a.ts >= start AND a.ts < stop";
    for (query, rows) in [
        (
            "SELECT b.id FROM 'far.csv' a ASOF JOIN 'far.csv' b ON a.ts > b.ts ORDER BY a.id"
                .into(),
            "1\n2\n3",
        ),
        (format!("SELECT id FROM 'far.csv' a JOIN 'span.csv' ON {within}"), "3"),
        (
            format!(
                "SELECT id FROM 'far.csv' a WHERE (SELECT count(*) FROM 'span.csv' WHERE {within}) = 1"
            ),
            "3",
        ),
    ] {
        assert_eq!(folder.sql(&query, ""), format!("id\n{rows}\n"), "{query}");
    }
}

#[test]
fn no_sum_wraps_around_and_no_frame_ends_at_zero() {
    let folder = Folder::with(&[]);
    folder.python(
        "pq.write_table(pa.table({'n': pa.array([0, 1, 2], pa.uint64()), 'u': pa.array([2**63] * 3, pa.uint64()),\
         'i': [2**62, 2**62 + 1, 2**62 + 2], 'd': pa.array([2**62] * 3, pa.duration('ns'))}), 't.parquet')",
    );
    for total in ["sum(u)", "sum(DISTINCT i)", "sum(d)", "sum(u) OVER (ORDER BY n)"] {
        let line = format!("tidejoin sql \"SELECT {total} FROM 't.parquet'\"");
        folder.assert_fails(&line, 1, &["overflows"]);
    }
    let query = "SELECT sum(n) AS n, avg(d) = max(d) AS d FROM 't.parquet'";
    assert_eq!(folder.sql(query, ""), "n,d\n3,true\n");
    let query = "SELECT count(*) OVER (ORDER BY n RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS c \
                 FROM 't.parquet' ORDER BY n";
    assert_eq!(folder.sql(query, ""), "c\n2\n3\n2\n");
}

#[test]
fn what_cannot_run_has_a_remedy() {
    let folder = Folder::with(&[("t.csv", "x\n1\n"), ("empty.csv", ""), ("t.dat", "x\n1\n")]);
    for (query, flags, words) in [
        ("FROM t.csv", "", "single quotes"),
        ("FROM 'u.csv'", "", "no such file"),
        ("FROM 'empty.csv'", "", "empty"),
        ("FROM 't.dat'", "", "read_csv('t.dat')"),
        ("FROM read_csv('t.csv', header = false)", "", "CREATE TABLE"),
        ("FROM '-'", "", "Declare"),
        ("SELECT count(b.*) FROM 't.csv' a LEFT JOIN 't.csv' b ON false", "", "Name a column"),
        ("SELECT count(DISTINCT *) OVER () FROM 't.csv'", "", "SELECT DISTINCT"),
        ("SELECT coalesce(sum(x), 0) FILTER (WHERE x > 1) FROM 't.csv'", "", "takes no FILTER"),
        ("SELECT mod(x, 2) OVER () FROM 't.csv'", "", "takes no OVER"),
        ("SELECT lag(x) FILTER (WHERE x > 1) OVER (ORDER BY x) FROM 't.csv'", "", "in a subquery"),
        ("SELECT x FROM 't.csv' START WITH x = 2 CONNECT BY PRIOR x = x", "", "CONNECT BY is not"),
        ("SELECT count(DISTINCT a.*) FROM 't.csv' a", "", "Name a column"),
        (
            "CREATE TABLE t (x INT) WITH ('path' = '-', 'format' = 'csv'); FROM t",
            "",
            "tidejoin run",
        ),
        ("FROM 't.csv'", "--state state", "tidejoin run"),
        ("FROM 't.csv'", "--output t.csv", "also an input"),
    ] {
        folder.assert_fails(&format!("tidejoin sql \"{query}\" {flags}"), 2, &[words]);
    }
    assert_eq!(folder.sql("SELECT x, '${X}' AS y FROM read_csv('t.dat')", ""), "x,y\n1,${X}\n");
}

#[test]
fn overlaps_has_each_start_and_no_end() {
    let spans = "name,s,e\nsame,10,20\nbefore,0,10\nafter,20,30\nstart,10,10\nend,20,20\nbackwards,15,5\nopen,12,\n";
    let folder = Folder::with(&[("a.csv", "s,e\n10,20\n"), ("b.csv", spans)]);
    let query =
        "SELECT name FROM 'a.csv' JOIN 'b.csv' ON (a.s, a.e) OVERLAPS (b.s, b.e) ORDER BY name";
    assert_eq!(folder.sql(query, ""), "name\nbackwards\nsame\nstart\n");
    let query = "SELECT (DATE '2026-01-01', INTERVAL '2' DAY) OVERLAPS (DATE '2026-01-02', DATE '2026-02-01') AS x";
    assert_eq!(folder.sql(query, ""), "x\ntrue\n");
}

/// With a test of every two rows, each of these would take hours.

#[test]
fn spans_are_searched_and_not_scanned() {
    let rows = (0..100_000)
        .map(|row| format!("{},{}\n", row * 7_919 % 100_000, row * 7_919 % 100_000 + 2));
    let folder = Folder::with(&[("t.csv", &format!("s,e\n{}", String::from_iter(rows)))]);
    for (condition, count) in [
        ("(a.s, a.e) OVERLAPS (b.s, b.e)", 299_998),
        ("b.e > a.s AND a.e > b.s", 299_998),
        ("a.s < b.e AND a.s >= b.s", 199_999),
    ] {
        let query = format!("SELECT count(*) AS n FROM 't.csv' a JOIN 't.csv' b ON {condition}");
        assert_eq!(folder.sql(&query, ""), format!("n\n{count}\n"));
    }
}

#[test]
fn a_number_that_is_cast_to_a_time_is_warned_of() {
    let folder = Folder::with(&[]);
    let said = |value: &str| folder.output(&format!("tidejoin sql 'SELECT {value} AS day' 2>&1"));
    assert!(said("CAST(20260304 AS DATE)").contains("days since 1970"));
    let united = "make_date(2026, 3, 4) UNION ALL SELECT CAST(20260304 AS INT)";
    assert!(said(united).contains("days since 1970"));
    assert!(said("CAST(to_timestamp(1) AS BIGINT)").contains("For seconds write epoch"));
    assert_eq!(said("CAST(CAST(20260304 AS STRING) AS DATE)"), "day\n2026-03-04\n");
}

#[test]
fn an_instant_stays_one_among_dates_and_as_a_neighbour() {
    let folder = Folder::with(&[]);
    let values = "VALUES (DATE '2026-01-01'), (CAST('2026-01-01 10:00+02:00' AS TIMESTAMP_LTZ))";
    assert_eq!(
        folder.sql(&format!("FROM ({values}) AS v (t) ORDER BY t"), ""),
        "t\n2026-01-01T00:00:00Z\n2026-01-01T08:00:00Z\n"
    );
    let wall = "TIMESTAMP '2026-01-01 00:00:00'";
    let query = format!(
        "SELECT lag(t, 1, {wall}) OVER (ORDER BY t) = {wall} AS same FROM (SELECT {wall} AT TIME ZONE 'Asia/Tokyo' AS t)"
    );
    assert_eq!(folder.sql(&query, ""), "same\ntrue\n");
}

#[test]
fn spans_choose_and_tie_alike_in_any_order_of_the_conditions() {
    let spans = |hours: &[[u8; 2]]| {
        let row =
            |(id, [s, e]): (u8, &[u8; 2])| format!("{id},2026-01-01 {s}:00,2026-01-01 {e}:00\n");
        format!("id,s,e\n{}", String::from_iter((1..).zip(hours).map(row)))
    };
    let folder = Folder::with(&[
        ("a.csv", &spans(&[[15, 12], [10, 18], [11, 13]])),
        ("b.csv", &spans(&[[12, 17], [12, 14]])),
    ]);
    let overlap = ["a.s < b.e", "b.s < a.e"];
    for [one, other] in [["b.s >= a.s", "b.s <= a.e"], overlap, ["b.e >= a.s", "b.s >= a.s"]] {
        for on in [format!("{one} AND {other}"), format!("{other} AND {one}")] {
            let pairs = format!("SELECT a.id, b.id FROM 'a.csv' ONE TO ONE JOIN 'b.csv' ON {on}");
            assert_eq!(sorted(&folder.sql(&pairs, ""))[1..], ["2,1", "3,2"], "{on}");
            let first = format!(
                "SELECT (SELECT b.id FROM 'b.csv' WHERE {on} ORDER BY b.s LIMIT 1) AS id FROM 'a.csv' WHERE id = 2"
            );
            assert_eq!(folder.sql(&first, ""), "id\n1\n", "{on}");
        }
    }
}

#[test]
fn a_one_to_one_join_goes_by_the_first_time_that_its_condition_names() {
    let folder = Folder::with(&[
        ("a.csv", "id,s,e\n1,2026-01-10,2026-01-20\n"),
        (
            "b.csv",
            "id,other,s,e\n1,2026-01-02,2026-01-11,2026-01-19\n2,2026-01-01,2026-01-12,2026-01-13\n",
        ),
    ]);
    let right = "(FROM 'b.csv' WHERE other BETWEEN s - INTERVAL 20 DAY AND s) b";
    for on in ["b.e <= a.e AND a.s <= b.s", "b.s BETWEEN a.s AND a.s + INTERVAL 5 DAY"] {
        let query = format!("SELECT b.id FROM 'a.csv' ONE TO ONE JOIN {right} ON {on}");
        assert_eq!(folder.sql(&query, ""), "id\n1\n", "{on}");
    }
}

#[test]
fn the_nan_of_a_division_is_above_all_numbers() {
    let folder = Folder::with(&[("t.csv", "a,b\n0.0,0.0\n1.5,1.0\n")]);
    let from = "FROM (SELECT a / b AS x FROM 't.csv')";
    let totals = "min(x), max(x), count(*) FILTER (WHERE x < 9), min(least(x, 9)), count(nullif(x, 0e0 / 0e0))";
    assert!(folder.sql(&format!("SELECT {totals} {from}"), "").ends_with("\n1.5,NaN,1,1.5,1\n"));
}

#[test]
fn a_span_may_last_for_a_computed_interval() {
    let test =
        "(DATE '2026-01-01', n * INTERVAL 1 DAY) OVERLAPS (DATE '2026-01-03', INTERVAL 1 DAY)";
    let query = format!("SELECT n FROM (VALUES (2), (3)) AS t (n) WHERE {test}");
    assert_eq!(Folder::with(&[]).sql(&query, ""), "n\n3\n");
}

#[test]
fn doubles_and_far_dates_keep_their_meaning_beside_constants() {
    let text = "x,since,until\n1e-20,2026-01-01,9999-12-31\n1e-20,2026-01-01,2026-01-02\n";
    let folder = Folder::with(&[("t.csv", text)]);
    for (value, expected) in [
        ("max(before)", "1e-20"),
        ("max(coalesce([x], [0.0])[1])", "1e-20"),
        ("max(([x] || [0.5])[1])", "1e-20"),
        ("max(coalesce([[x]], [[0.5]])[1][1])", "1e-20"),
        ("max(coalesce(named_struct('a', x), named_struct('a', 0.5))['a'])", "1e-20"),
        ("max((CASE WHEN x > 0 THEN MAP['a', x] ELSE MAP['a', 0.5] END)['a'])", "1e-20"),
        ("count(MAP[10, 'a'][10.4 + x]) * 10 + count(MAP[10, 'a'][10.0 + x])", "2"),
        ("count(nullif(-x * 0, 0))", "0"),
        ("count(CASE -x * 0 WHEN 0 THEN 1 END)", "2"),
        ("median(x / 0)", "inf"),
        ("max(date_trunc('quarter', CAST(until AS TIMESTAMP)))", "9999-10-01T00:00:00"),
        (
            "count(*) FILTER (WHERE CAST(until AS TIMESTAMP) - CAST(since AS TIMESTAMP) > INTERVAL 9 DAY)",
            "1",
        ),
    ] {
        let rows = "SELECT *, lag(x, 1, 0.0) OVER (ORDER BY until) AS before FROM 't.csv'";
        let query = format!("SELECT {value} AS v FROM ({rows})");
        assert_eq!(folder.sql(&query, ""), format!("v\n{expected}\n"), "{value}");
    }
}

#[test]
fn the_nth_value_of_a_group_follows_its_order() {
    let folder = Folder::with(&[("t.csv", "at,v\n3,a\n1,d\n,b\n2,e\n2,c\n")]);
    for (arguments, expected) in [
        ("1 ORDER BY at", "d"),
        ("2 ORDER BY at", "c"),
        ("2 ORDER BY at, v DESC", "e"),
        ("1 ORDER BY at DESC NULLS LAST", "a"),
        ("-1 ORDER BY at", "b"),
    ] {
        let query = format!("SELECT nth_value(v, {arguments}) AS v FROM 't.csv'");
        assert_eq!(folder.sql(&query, ""), format!("v\n{expected}\n"), "{arguments}");
    }
}

#[test]
fn text_that_is_made_of_a_date_can_be_sorted() {
    let folder = Folder::with(&[("t.csv", "day\n2026-03-08\n2026-01-01\n2026-03-09\n")]);
    let query = "SELECT left(day, 7) AS m, count(*) AS n FROM 't.csv' GROUP BY 1 ORDER BY 1 DESC";
    assert_eq!(folder.sql(query, ""), "m,n\n2026-03,2\n2026-01,1\n");
}

#[test]
fn a_row_with_no_time_is_not_left_out_of_sessions_in_silence() {
    let outcome = Folder::with(&[("t.csv", "id,ts\n1,2026-01-01 10:00\n2,\n")]).job(
        "CREATE TABLE t (id INT, ts TIMESTAMP(3)) WITH ('path' = 't.csv');
         SELECT count(*) AS n FROM t GROUP BY SESSION(ts, INTERVAL '3' SECOND)",
    );
    assert_eq!(outcome.stdout, "n\n1\n");
    assert!(outcome.stderr.contains("they are in no session"), "{}", outcome.stderr);
}
