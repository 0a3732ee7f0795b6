//! Where a message proposes SQL or a flag, that is applied, and must make the message go away.

use crate::{Folder, table};

fn folder() -> Folder {
    let folder = Folder::with(&[
        ("plain.csv", "k,ts\n1,2026-03-04 10:00\n"),
        ("slashes.csv", "k,ts\n1,04/03/2026 10:00\n"),
        ("millis.csv", "k,ts\n1,1772618400000\n"),
        ("short.csv", "k,ts\n1,2026-03-04 10:00 CST\n"),
        ("paris.csv", "k,ts\n1,2026-03-04 10:00+01:00\n"),
        ("twice.csv", "k,ts\n1,2026-11-01 01:30\n"),
        ("gap.csv", "k,ts\n1,\n"),
        ("r.csv", "k,ts\nNA,NA\n"),
        ("mysql.csv", "k,ts\n1,\\N\n"),
        ("late.csv", "k,ts\n1,2026-03-04 10:00\n2,2026-03-04 09:00\n"),
    ]);
    folder.write("latin.csv", b"k,ts\nZo\xeb,2026-03-04 10:00\n");
    folder
}

#[test]
fn those_of_join() {
    let cases = [
        ("slashes.csv slashes.csv", "--time-format '%m/%d/%Y %H:%M'", "'%m/%d/%Y %H:%M'"),
        ("millis.csv millis.csv", "--time-unit ms", "--time-unit s, ms"),
        ("short.csv short.csv", "--time-zone America/Chicago", ""),
        ("plain.csv paris.csv --before 1h", "--time-zone Europe/Paris", ""),
        ("plain.csv paris.csv --before 1h", "--time-zone UTC", ""),
        ("twice.csv twice.csv --time-zone America/New_York", "--ambiguous later", ""),
        ("gap.csv plain.csv", "--null-time unmatched", ""),
        ("latin.csv plain.csv", "--encoding windows-1252=utf-8", ""),
        ("plain.csv plain.csv --mode nearest", "--before 1h", ""),
    ];
    let folder = folder();
    for (arguments, remedy, words) in cases {
        let line = format!("tidejoin join {arguments} --time ts");
        let said = folder.shell(&line).stderr;
        assert!(said.contains(if words.is_empty() { remedy } else { words }), "{line}: {said}");
        let outcome = folder.shell(&format!("{line} {remedy}"));
        assert_eq!((outcome.status, &*outcome.stderr), (0, ""), "{line} {remedy}");
    }
}

#[test]
fn those_of_jobs() {
    let timed = "k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts";
    let all = |columns: &str, path: &str| table("t", columns, path, "") + " SELECT * FROM t";
    let query = |query: &str| all(timed, "plain.csv").replace("SELECT * FROM t", query);
    let in_new_york = "SET 'table.local-time-zone' = 'America/New_York'; ";
    let asof =
        "SELECT a.k FROM t a ASOF JOIN t b ON b.ts >= a.ts - INTERVAL '1' HOUR AND a.ts >= b.ts";
    // Each job, the remedy in its message, and an edit in which `{}` stands for that.
    let cases = [
        (all("k INT", "r.csv"), "'csv.null-literal' = 'NA'", "'path'", "{}, 'path'"),
        (all("ts TIMESTAMP", "mysql.csv"), "'csv.null-literal' = '\\N'", "'path'", "{}, 'path'"),
        (
            all("ts BIGINT, WATERMARK FOR ts AS ts", "millis.csv"),
            "ts_time AS TO_TIMESTAMP_LTZ(ts, 3)",
            "WATERMARK FOR ts AS ts",
            "{}, WATERMARK FOR ts_time AS ts_time",
        ),
        (
            all("ts STRING, WATERMARK FOR ts AS ts", "plain.csv"),
            "ts_time AS CAST(ts AS TIMESTAMP(3))",
            "WATERMARK FOR ts AS ts",
            "{}, WATERMARK FOR ts_time AS ts_time",
        ),
        (
            all("ts TIMESTAMP", "slashes.csv"),
            "'dd/MM/yyyy HH:mm'",
            "CREATE TABLE t (ts TIMESTAMP",
            "SET 'sql.dialect' = 'standard'; CREATE TABLE t (ts STRING, at AS TO_TIMESTAMP(ts, {})",
        ),
        (
            all("ts TIMESTAMP", "short.csv"),
            "SET 'table.local-time-zone' = 'America/Chicago'",
            "CREATE",
            "{}; CREATE",
        ),
        (
            in_new_york.to_owned() + &all("ts TIMESTAMP_LTZ", "twice.csv"),
            "SET 'table.ambiguous-time' = 'earlier'",
            "CREATE",
            "{}; CREATE",
        ),
        (all("k STRING", "latin.csv"), "'encoding' = 'windows-1252'", "'path'", "{}, 'path'"),
        (all(timed, "late.csv"), "'scan.watermark.measure' = 'true'", "'path'", "{}, 'path'"),
        (query("SELECT log(k) FROM t"), "SET 'sql.dialect' = 'flink'", "CREATE", "{}; CREATE"),
        (query("SELECT CAST(k || 'x' AS DATE) FROM t"), "TRY_CAST", "CAST", "{}"),
        (query("SELECT uper('a')"), "upper", "uper", "{}"),
        (query("SELECT ts AT TIME ZONE 'New York' FROM t"), "America/New_York", "New York", "{}"),
        (
            query("SELECT ts < ts AT TIME ZONE 'Asia/Tokyo' FROM t"),
            "ts AT TIME ZONE 'Asia/Tokyo'",
            "ts <",
            "{} <",
        ),
        (
            query(asof),
            "MATCH_CONDITION",
            "ON b.ts >= a.ts - INTERVAL '1' HOUR AND a.ts >= b.ts",
            "{} (a.ts >= b.ts) ON b.ts >= a.ts - INTERVAL '1' HOUR",
        ),
        (
            query("SELECT a.k FROM t a JOIN t b ON b.ts >= a.ts"),
            "b.ts <= a.ts + INTERVAL '1' HOUR",
            "ON",
            "ON {} AND",
        ),
    ];
    let folder = folder();
    for (job, remedy, old, new) in cases {
        folder.write("job.sql", &job);
        let said = folder.shell("tidejoin run job.sql").stderr;
        assert!(said.contains(remedy), "{job}: {said}");
        let mended = job.replacen(old, &new.replace("{}", remedy), 1);
        assert_eq!(folder.job(&mended).stderr, "", "{mended}");
    }
}

#[test]
fn json_may_have_pythons_numbers_and_a_member_that_it_lacks_is_named() {
    let folder = Folder::with(&[("t.jsonl", "{\"price\": NaN}\n{\"price\": -Infinity}\n")]);
    let job =
        |name: &str| table("t", &format!("{name} DOUBLE"), "t.jsonl", "") + " SELECT * FROM t";
    assert_eq!(folder.job(&job("price")).stdout, "price\nNaN\n-inf\n");
    assert!(folder.job(&job("prize")).stderr.contains("Did you mean 'price'?"));
}

#[test]
fn a_time_within_an_object_is_named_as_its_member() {
    let folder = Folder::with(&[("t.jsonl", r#"{"ts": {"$date": "2026-01-01T00:00:00Z"}}"#)]);
    let join = |time: &str| format!("tidejoin join t.jsonl t.jsonl --after 1s --time '{time}'");
    folder.assert_fails(&join("ts"), 1, &["column.member"]);
    assert_eq!(folder.output(&join("ts.$date")).lines().count(), 2);
}

#[test]
fn only_a_near_name_is_proposed() {
    let folder = Folder::with(&[("job.sql", "SELECT mad(7, 2)")]);
    let said = folder.shell("tidejoin run job.sql").stderr;
    assert!(said.contains("no function 'mad'") && !said.contains("Did you mean"), "{said}");
}

#[test]
fn a_resumed_join_tells_of_a_line_that_went_on_and_of_rows_that_a_measured_delay_left_late() {
    let folder = Folder::with(&[("a.csv", "ts,k\n2026-03-04 10:00,1")]);
    let join = "tidejoin join a.csv a.csv --time ts --state state --at-end suspend";
    folder.output(join);
    folder.write("a.csv", "ts,k\n2026-03-04 10:00,1\n2026-03-04 09:00,1");
    let said = folder.shell(join).stderr;
    assert!(said.contains("give --delay from the first") && !said.contains("writer"), "{said}");
    folder.write("a.csv", "ts,k\n2026-03-04 10:00,1\n2026-03-04 09:00,1,\n");
    assert!(folder.shell(join).stderr.contains("a.csv, line 3: it was read before its writer"));
}

#[test]
fn a_file_that_was_a_header_with_no_line_break_may_grow() {
    for line_break in ["\n", "\r\n"] {
        let folder = Folder::with(&[("t.csv", "k,ts")]);
        let columns = "k INT, ts TIMESTAMP(0), WATERMARK FOR ts AS ts";
        folder.write("job.sql", &(table("t", columns, "t.csv", "") + " SELECT k FROM t"));
        let run = "tidejoin run job.sql --state state --at-end suspend";
        assert_eq!(folder.output(run), "k\n");
        folder.write("t.csv", ["ts,k", "2026-03-04 10:00,1"].join(line_break));
        folder.assert_fails(run, 1, &["truncated or replaced"]);
        folder.write("t.csv", ["k,ts", "1,2026-03-04 10:00"].join(line_break));
        assert_eq!(folder.output(run), "k\n1\n");
    }
}

#[test]
fn a_new_encoding_is_not_taken_for_a_new_file() {
    let rows = "k,ts\né,2026-03-04 10:00\n";
    let folder = Folder::with(&[("t/a.csv", rows)]);
    let write = |options: &str| {
        let columns = "k STRING, ts TIMESTAMP(0), WATERMARK FOR ts AS ts";
        folder.write("job.sql", table("t", columns, "t", options) + " SELECT k FROM t");
    };
    let run = "tidejoin run job.sql --state state --at-end suspend";
    write("");
    folder.output(run);
    folder.write("t/a.csv", format!("{rows}b,2026-03-04 10:01\n"));
    for watching in ["", ", 'source.monitor-interval' = '1s'"] {
        write(&format!(", 'encoding' = 'windows-1252'{watching}"));
        folder.assert_fails(run, 1, &["was read as UTF-8"]);
    }
    write("");
    assert_eq!(folder.output(run), "k\nb\n");
}

#[test]
fn bytes_name_no_folder() {
    let job = "CREATE TABLE o (k BYTES, n INT) PARTITIONED BY (k) WITH ('path' = 'o', 'format' = 'csv'); \
               INSERT INTO o SELECT CAST('a' AS BYTES), 1";
    Folder::with(&[("job.sql", job)]).assert_fails("tidejoin run job.sql", 2, &["by a STRING"]);
}

#[test]
fn amounts_and_times_of_day_that_are_text_are_warned_of_with_a_cast_that_reads_them() {
    let folder = Folder::with(&[("t.csv", "paid,ts\n$9.00,9:30 AM\n\"$1,000.50\",1:00 PM\n")]);
    for (column, most) in [("paid", "1000.5"), ("ts", "13:00:00")] {
        let line = |value: &str| {
            folder.write("agg", format!("max({value}) AS most"));
            folder.shell("tidejoin join t.csv t.csv --time ts --after 9h --agg \"$(cat agg)\"")
        };
        let said = line(column).stderr;
        let cast = &said[said.find("TRY_CAST").unwrap()..said.find(" gives").unwrap()];
        assert!(line(cast).stdout.contains(&format!("9:30 AM,{most}\n")), "{said}");
    }
}

#[test]
fn what_is_proposed_for_a_function_of_another_engine_gives_its_answer() {
    let folder =
        Folder::with(&[("t.csv", "ts,n,s\n2026-01-31 10:00:00.123,2,\"{\"\"name\"\":7}\"\n")]);
    for (function, answer) in [
        ("date", "2026-01-31"),
        ("date_add", "2026-02-02T10:00:00.123"),
        ("date_sub", "2026-01-29T10:00:00.123"),
        ("add_months", "2026-03-31T10:00:00.123"),
        ("last_day", "2026-01-31"),
        ("weekofyear", "5"),
        ("from_utc_timestamp", "2026-01-31T11:00:00.123"),
        ("to_utc_timestamp", "2026-01-31T09:00:00.123"),
        ("unix_millis", "1769853600123"),
        ("array", "\"[2,3]\""),
        ("collect_set", "[2]"),
        ("count_if", "1"),
        ("percentile_approx", "2.0"),
        ("get_json_object", "7"),
    ] {
        let said = folder.shell(&format!("tidejoin sql 'SELECT {function}(1)'")).stderr;
        let (_, proposed) = said.lines().next().unwrap().split_once("Write ").expect(function);
        let rows = folder.sql(&format!("SELECT {proposed} AS v FROM 't.csv'"), "");
        assert_eq!(rows, format!("v\n{answer}\n"), "{proposed}");
    }
}
