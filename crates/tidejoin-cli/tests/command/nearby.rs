//! ASOF joins, totals and orders, from the command line.

use crate::{Folder, sorted, table};

fn markets() -> Folder {
    Folder::with(&[
        ("trades.csv", "id,k,ts\n1,x,10:00:05\n2,y,10:00:06\n3,,10:00:07\n4,x,11:00:00\n"),
        ("quotes.csv", "k,the bid,ts\nx,1,10:00:00\nx,2,10:00:05\nx,4,10:00:05\ny,8,10:00:07\n"),
    ])
}

const JOIN: &str = "tidejoin join trades.csv quotes.csv --on k --time ts";

#[test]
fn asof_has_no_limit_unless_it_is_given_one() {
    let bids = |flags| markets().output(&format!("{JOIN} --mode asof {flags} | cut -d, -f1,4"));
    assert_eq!(sorted(&bids("")), ["id,the bid", "1,4", "2,", "3,", "4,4"]);
    assert_eq!(sorted(&bids("--before 1m")), ["id,the bid", "1,4", "2,", "3,", "4,"]);
}

#[test]
fn agg_gives_each_left_row_once() {
    let totals = "--before 5s --after 1s --agg 'count(*) AS n' --agg 'sum(\"the bid\") AS total'";
    for flags in ["--workers 1", "--processes 2"] {
        let rows = markets().output(&format!("{JOIN} {totals} {flags} | cut -d, -f1,4-"));
        assert_eq!(sorted(&rows), ["id,n,total", "1,3,7", "2,1,8", "3,0,", "4,0,"]);
    }
    markets().assert_fails(&format!("{JOIN} --agg 'sum(ask)'"), 2, &["--agg", "ask"]);
}

#[test]
fn sql_in_flags_sees_decimals_as_numbers() {
    let folder = Folder::with(&[
        ("a.csv", "x,ts\n9.50,10:00:00\n"),
        ("b.csv", "x,ts\n10.25,10:00:00\n2.5,10:00:00\n"),
    ]);
    let join = |flags| {
        folder.output(&format!("tidejoin join a.csv b.csv --time ts {flags} | cut -d, -f3"))
    };
    assert_eq!(join("--agg 'max(x) AS most'"), "most\n10.25\n");
    assert_eq!(join("--where 'x_right > x'"), "x_right\n10.25\n");
}

#[test]
fn where_applies_before_any_mode_chooses() {
    let folder = markets();
    folder.write("passing.csv", "k,the bid,ts\nx,2,10:00:05\nx,4,10:00:05\n");
    let condition = "--where '\"the bid\" > id AND \"the bid\" < 8'";
    for mode in [
        "inner", "left", "semi", "anti", "first", "final", "asof", "nearest", "product", "running",
        "complete",
    ] {
        let flags = format!("--on k --time ts --before 5s --after 1s --mode {mode}");
        let found =
            folder.output(&format!("tidejoin join trades.csv quotes.csv {flags} {condition}"));
        let expected = folder.output(&format!("tidejoin join trades.csv passing.csv {flags}"));
        assert_eq!(sorted(&found), sorted(&expected), "{mode}");
    }
    let three =
        "tidejoin join trades.csv quotes.csv quotes.csv --on k --time ts --before 5s --mode final";
    let rows =
        folder.output(&format!("{three} --where '\"the bid_right2\" < id + 2' | cut -d, -f1,4,6"));
    assert_eq!(sorted(&rows)[1], "1,4,2");
    folder.assert_fails(
        &format!("{three} --where 'ts_right < ts_right2'"),
        2,
        &["two right inputs"],
    );
    folder.assert_fails(&format!("{JOIN} --where id"), 2, &["one condition"]);
}

/// Pages of rows expire between one frame of a key and its next.
#[test]
fn a_long_frame_moves_on_from_rows_that_have_expired() {
    // Key 1 has rows only at the start of each 10,000 seconds.
    let is_rare = |second: &u32| second % 10_000 < 100;
    let row = |second: u32| format!("{},{second}\n", u8::from(is_rare(&second)));
    let rows = String::from_iter((0..150_000).map(row));
    let folder = Folder::with(&[("a.csv", &format!("k,s\n{rows}"))]);
    let columns = "k INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts";
    let rare = Vec::from_iter((0..150_000).filter(is_rare));
    let expected = rare.iter().map(|second| {
        let frame = rare.iter().filter(|own| *own <= second && *own + 65_000 >= *second);
        format!("{second},{}\n", frame.count())
    });
    let (expected, back) = (String::from_iter(expected), "INTERVAL '65000' SECOND");
    for count in [
        format!(
            "(SELECT count(DISTINCT b.s) FROM a b WHERE b.k = a.k AND b.ts BETWEEN a.ts - {back} AND a.ts)"
        ),
        format!("count(DISTINCT s) OVER (PARTITION BY k ORDER BY ts RANGE {back} PRECEDING)"),
    ] {
        let query =
            format!("SELECT s, n FROM (SELECT s, {count} AS n FROM a) WHERE s % 10000 < 100");
        folder.write("job.sql", table("a", columns, "a.csv", "") + &query);
        let found = folder.output("tidejoin run job.sql --workers 1");
        assert!(sorted(&found) == sorted(&format!("s,n\n{expected}")), "{count}");
    }
}

/// Rows are folded only if no condition is left to test on each pair.
#[test]
fn a_subquery_on_a_computed_time_needs_no_pairs() {
    let explained = |columns: &str| {
        let query = "SELECT (SELECT sum(b.s) FROM a b WHERE b.ts <= a.ts) AS total FROM a";
        let job = table("a", &format!("s BIGINT, {columns}, WATERMARK FOR ts AS ts"), "a.csv", "");
        let folder = Folder::with(&[("a.csv", "s\n1\n"), ("job.sql", &(job + query))]);
        folder.output("tidejoin explain job.sql | grep '[*] b:'").replace(".s", ".ts")
    };
    assert_eq!(explained("ts AS TO_TIMESTAMP_LTZ(s, 3)"), explained("ts TIMESTAMP(3)"));
}

#[test]
fn a_limit_ends_a_job_whose_input_does_not() {
    let folder = markets();
    let columns = "id INT, ts TIME, WATERMARK FOR ts AS ts";
    let trades = table("trades", columns, "trades.csv", ", 'source.follow' = 'true'");
    folder.write("job.sql", trades + "SELECT id FROM trades ORDER BY ts LIMIT 2");
    assert_eq!(folder.output("timeout 60 \"$TIDEJOIN\" run job.sql"), "id\n1\n2\n");
}

#[test]
fn a_join_that_resumes_keeps_its_columns() {
    let folder =
        Folder::with(&[("a/1.csv", "k,ts\nx,10:00:00\n"), ("b.csv", "k,ts\nx,10:00:00\n")]);
    let join = "tidejoin join a b.csv --on k --time ts --delay 1s --mode left --state state";
    folder.output(&format!("{join} --at-end suspend"));
    folder.write("a/2.csv", "k,ts,note\ny,10:00:01,new\n");
    let outcome = folder.shell(join);
    assert_eq!(outcome.stdout, "k,ts,ts_right\ny,10:00:01,\n");
    assert!(outcome.stderr.contains("the column note is new"), "{}", outcome.stderr);
}

#[test]
fn the_last_of_rows_with_one_time_is_kept_by_the_clock_and_in_flinks_dialect() {
    let folder = Folder::with(&[("t.csv", "id,ts\n1,2026-03-04\n2,2026-03-04\n3,2026-03-04\n")]);
    let (flink, timed) = ("SET 'sql.dialect' = 'flink';", "ts TIMESTAMP, WATERMARK FOR ts AS ts");
    for (setting, time, kept) in [("", "ts AS PROCTIME()", 3), (flink, timed, 3), ("", timed, 1)] {
        let job = format!(
            "{setting} CREATE TABLE t (id INT, {time}) WITH ('path' = 't.csv');
             SELECT id FROM t CROSS JOIN UNNEST(ARRAY[id]) AS u (n) QUALIFY row_number() OVER (ORDER BY ts DESC) = 1"
        );
        assert_eq!(folder.job(&job).stdout, format!("id,_diff\n{kept},1\n"), "{job}");
    }
}

#[test]
fn asof_looks_past_the_nearest_row_if_a_condition_can_fail_there_and_hold_before() {
    let folder = Folder::with(&[
        ("a.csv", "id,ts\n1,2026-02-28 12:00\n"),
        ("b.csv", "id,ts\n1,2026-01-30 23:00\n2,2026-01-31 01:00\n"),
    ]);
    let table = |name: &str| {
        format!(
            "CREATE TABLE {name} (id INT, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH ('path' = '{name}.csv');"
        )
    };
    let from = "FROM a ASOF LEFT JOIN b MATCH_CONDITION (a.ts >= b.ts) ON b.ts >= a.ts - INTERVAL '40' DAY";
    let rows = |query: String| folder.job(&(table("a") + &table("b") + &query)).stdout;
    for test in ["CAST(b.ts AS TIME) >= CAST(a.ts AS TIME)", "b.ts + INTERVAL '1' MONTH >= a.ts"] {
        assert_eq!(rows(format!("SELECT b.id {from} AND {test}")), "id\n1\n", "{test}");
    }
    let by_day = "WHERE b.ts IS NOT NULL GROUP BY date_trunc('day', b.ts)";
    assert_eq!(rows(format!("SELECT count(*) AS n {from} {by_day}")), "n\n1\n");
}

#[test]
fn the_least_and_the_greatest_bigint_are_near_only_their_neighbours() {
    let values = [i64::MIN, i64::MIN + 1, 0, i64::MAX - 1, i64::MAX].map(|value| value.to_string());
    let folder = Folder::with(&[("t.csv", &format!("k,v\n1,{}\n1,\n", values.join("\n1,")))]);
    let column = |query: &str| {
        let rows = folder.sql(&format!("{query} ORDER BY a.v"), "");
        Vec::from_iter(rows.lines().skip(1)).join(" ")
    };
    for (frame, counts) in [
        ("RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING", "2 2 1 2 2 1"),
        ("NULLS FIRST RANGE BETWEEN 5 PRECEDING AND 5 FOLLOWING", "2 2 1 2 2 1"),
        ("RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING", "0 1 2 3 4 6"),
        ("DESC RANGE BETWEEN 1 FOLLOWING AND 2 FOLLOWING", "0 1 0 0 1 1"),
    ] {
        let query = format!("SELECT count(*) OVER (ORDER BY v {frame}) FROM 't.csv' a");
        assert_eq!(column(&query), counts, "{frame}");
    }
    for (order, counts, found) in
        [("<", "0 1 2 3 4 0", "0 1 1 1 1 0"), (">", "4 3 2 1 0 0", "1 1 1 1 0 0")]
    {
        let on = format!("a.k = b.k AND b.v {order} a.v");
        let count = format!("SELECT (SELECT count(*) FROM 't.csv' b WHERE {on}) FROM 't.csv' a");
        assert_eq!(column(&count), counts, "{order}");
        let asof =
            format!("SELECT coalesce(b.k, 0) FROM 't.csv' a ASOF LEFT JOIN 't.csv' b ON {on}");
        assert_eq!(column(&asof), found, "{order}");
    }
}
