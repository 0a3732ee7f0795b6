//! Times as `join` reads them, and what it says when they cannot be what was meant.

use crate::{Folder, sorted};

fn times(values: &[&str]) -> String {
    let rows = values.iter().enumerate().map(|(id, time)| format!("{id},\"{time}\"\n"));
    format!("id,ts\n{}", rows.collect::<String>())
}

/// The ids of the pairs that a join of these times gives, and what it says.
fn pairs(left: &[&str], right: &[&str], flags: &str) -> (String, String) {
    let folder = Folder::with(&[("l.csv", &times(left)), ("r.csv", &times(right))]);
    let line = format!("tidejoin join l.csv r.csv --time ts {flags} | tail -n +2 | cut -d, -f1,3");
    let outcome = folder.shell(&format!("{line} | sort | xargs"));
    (outcome.stdout.trim().into(), outcome.stderr)
}

#[test]
fn each_spelling_meets_its_instant() {
    let cases = [
        (
            "03/02/2026 10:00:00.250",
            "--time-format '%m/%d/%Y %H:%M:%S.%f'",
            "2026-03-02T10:00:00.25Z",
        ),
        ("03/02/2026 05:00 EST", "--time-format '%m/%d/%Y %H:%M %Z'", "2026-03-02T10:00Z"),
        ("2026-03", "--time-format %Y-%m", "2026-03-01"),
        ("2026030210", "--time-format %Y%m%d%H", "2026-03-02 10:00"),
        ("1772900012.75", "--time-unit s=ms", "1772900012750"),
        ("2026-11-01 02:30", "--time-zone America/New_York", "2026-11-01T07:30Z"),
        ("2026-11-01 00:30", "--time-zone america/new_york=Europe/Berlin", "2026-11-01 05:30"),
        (
            "2026-11-01 01:30",
            "--time-zone America/New_York --ambiguous earlier",
            "2026-11-01T05:30Z",
        ),
        ("2026-11-01 01:30", "--time-zone America/New_York --ambiguous later", "2026-11-01T06:30Z"),
        ("2026-03-02 05:00", "--time-zone -05:00=UTC", "2026-03-02 10:00"),
        ("09:30:00.008", "", "0 days 09:30:00.008000"),
    ];
    for (left, flags, right) in cases {
        assert_eq!(
            pairs(&[left], &[right], flags),
            ("0,0".into(), String::new()),
            "{left} {flags}"
        );
    }
}

#[test]
fn a_time_that_the_clocks_skipped_is_bad() {
    let (_, said) =
        pairs(&["2026-03-08 02:30"], &[], "--time-zone America/New_York --ambiguous later");
    assert!(
        said.contains("l.csv, line 2") && said.contains("never came in America/New_York"),
        "{said}"
    );
}

#[test]
fn a_join_that_is_probably_not_what_was_meant_says_so() {
    let cases = [
        ("1772900012", "1772900012000", "--time-unit ms", "never overlap"),
        ("1772900012", "1772900012000", "--time-unit ms --processes 2", "never overlap"),
        ("2026-03-02 10:00", "2026-03-02 11:00+01:00", "", "--time-zone"),
        ("2026-03-02 10:00", "2026-03-02 10:00", "--mode final", "--before 1h"),
        ("2026-03-02 10:00", "2026-03-02 10:00", "--mode first", "--after 1h"),
    ];
    for (left, right, flags, words) in cases {
        let (_, said) = pairs(&[left], &[right], flags);
        assert!(said.contains(words) && said.lines().count() == 1, "{flags}: {said}");
    }
    assert_eq!(pairs(&["2026-03-02 10:00"], &["2026-03-02 09:00"], "--before 1h").1, "");
}

#[test]
fn a_row_with_no_time_matches_nothing_and_makes_no_other_late() {
    let rows = times(&["2026-01-01", "", "2026-01-02"]);
    let folder = Folder::with(&[("a.csv", &rows)]);
    let flags = "--time ts --null-time unmatched";
    folder.output(&format!("tidejoin join a.csv a.csv {flags} --mode left -o b.parquet"));
    for (input, mode) in
        [("a.csv", "full"), ("b.parquet", "full"), ("b.parquet", "nearest --after 1s")]
    {
        let line = format!("tidejoin join {input} a.csv {flags} --mode {mode} --format json");
        let outcome = folder.shell(&format!("{line} | grep -c '\"ts\":null'"));
        let expected = if mode == "full" { "2\n" } else { "1\n" };
        assert_eq!((&*outcome.stdout, &*outcome.stderr), (expected, ""), "{line}");
    }
}

#[test]
fn parquet_times_keep_their_zone_and_their_bounds() {
    let folder = Folder::with(&[("utc.csv", "ts\n2026-03-02T10:00:00Z\n")]);
    folder.python(
        r#"
at = datetime(2026, 3, 2, 10)
for name, zone in enumerate(["America/New_York", "Etc/UTC", "+01:00"]):
    pq.write_table(pa.table({"ts": pa.array([at], pa.timestamp("us", zone))}), f"{name}.parquet")
pq.write_table(pa.table({"ts": ["2026-03-02T10:00:00Z"]}), "3.parquet")
pq.write_table(pa.table({"ts": [time(9, 30), time(9, 31)]}), "clock.parquet")
pq.write_table(pa.table({"ts": [timedelta(hours=9.5, seconds=1)]}), "duration.parquet")"#,
    );
    let shown = ["05:00:00-05:00", "10:00:00Z", "11:00:00+01:00", "10:00:00Z"];
    for (name, time) in shown.into_iter().enumerate() {
        let outcome =
            folder.shell(&format!("tidejoin join {name}.parquet utc.csv --time ts --mode semi"));
        assert_eq!(
            (outcome.stdout, outcome.stderr),
            (format!("ts\n2026-03-02T{time}\n"), String::new())
        );
    }
    let printed = folder
        .output("tidejoin join clock.parquet duration.parquet --time ts --after 2s --mode left");
    assert_eq!(sorted(&printed), ["ts,ts_right", "09:30:00,PT34201S", "09:31:00,"]);
}

#[test]
fn keys_and_times_can_be_fields_of_nested_values() {
    let row = |user: u8| {
        format!(r#"{{"user":{{"id":{user}}},"meta":{{"at":{{"ts":"2026-01-01 00:00:0{user}"}}}}}}"#)
    };
    let folder = Folder::with(&[("a.json", &[row(1), row(2)].join("\n"))]);
    folder.python(
        r#"
meta = {"at": {"ts": datetime(2026, 1, 1, 0, 0, 2)}}
pq.write_table(pa.table({"user": [{"id": 2}, None], "meta": [meta, meta]}), "b.parquet")"#,
    );
    let line =
        "tidejoin join a.json b.parquet --on user.id --time meta.at.ts --mode semi --format json";
    assert_eq!(folder.output(line).trim(), row(2));
    folder.assert_fails(&line.replace("user.id", "user.name"), 2, &["user", "'name'"]);
}

#[test]
fn a_number_that_may_be_a_date_is_not_only_asked_for_its_unit() {
    assert!(pairs(&["46083.5"], &["46120"], "").1.contains("count of days"));
    assert!(pairs(&["20260302"], &["20260330"], "").1.contains("%Y%m%d"));
    assert!(!pairs(&["1772445600"], &["1772445600"], "").1.contains("If it is"));
    assert_eq!(pairs(&["20260302"], &["20260330", "20260302"], "--time-format %Y%m%d").0, "0,1");
}

#[test]
fn the_dates_and_hours_in_flags_follow_the_zone_that_is_given() {
    let folder = Folder::with(&[
        ("l.csv", "ts\n2026-06-03T23:30:00-04:00\n"),
        ("r.csv", "ts\n2026-06-03T23:00:00Z\n"),
    ]);
    let join = "tidejoin join l.csv r.csv --time ts --before 5h --time-zone America/New_York";
    let same_day = "--where 'CAST(ts AS DATE) = CAST(ts_right AS DATE)' --agg 'max(hour(ts)) AS h'";
    assert_eq!(folder.output(&format!("{join} {same_day}")), "ts,h\n2026-06-04T03:30:00Z,19\n");
}

/// The rows of a join of two files with these columns, without the header, and what it says.
fn joined(columns: &str, [left, right]: [&str; 2], flags: &str) -> (String, String) {
    let [left, right] = [left, right].map(|rows| format!("{columns}\n{rows}\n"));
    let folder = Folder::with(&[("l.csv", &left), ("r.csv", &right)]);
    let outcome = folder.shell(&format!("tidejoin join l.csv r.csv {flags} | tail -n +2 | sort"));
    (outcome.stdout.trim().into(), outcome.stderr)
}

#[test]
fn dates_among_times_are_ordered_and_matched_as_times() {
    let left = "1,5,2026-03-01 13:00\n2,5,2026-03-02\n3,5,2026-03-01";
    let right =
        "1,5,2026-03-01T12:30:00\n2,5,2026-03-01 9:00\n3,5,2026-03-01 00:00:00\n4,5,2026-03-01";
    for (flags, expected) in [
        ("--on id --where 'd_right < d' --mode semi", "1,5,2026-03-01 13:00\n2,5,2026-03-02"),
        ("--on d --mode semi", "3,5,2026-03-01"),
        (
            "--where 'id = 3' --agg 'max(d)'",
            "1,5,2026-03-01 13:00,\n2,5,2026-03-02,\n3,5,2026-03-01,2026-03-01T12:30:00",
        ),
    ] {
        let flags = format!("--time ts --time-unit s {flags}");
        assert_eq!(joined("id,ts,d", [left, right], &flags), (expected.into(), String::new()));
    }
}

#[test]
fn a_date_in_a_condition_is_a_date_in_the_left_zone() {
    let rows = ["2026-03-01 12:00,2026-03-02", "2026-03-02T02:00Z,2026-03-02"];
    for condition in
        ["ts_right < d", "d = d_right", "ts_right > d - INTERVAL 1 DAY", "d > '2026-03-01'"]
    {
        let flags = "--time ts --after 2d --time-zone America/New_York=UTC --mode anti";
        let found = joined("ts,d", rows, &format!("{flags} --where \"{condition}\""));
        assert_eq!(found, Default::default(), "{condition}");
    }
}

#[test]
fn a_key_that_is_the_time_is_read_and_written_as_that() {
    for (rows, flags, expected) in [
        (
            ["2026-03-02 10:00,l", "2026-03-02 15:00,r\n2026-03-02 16:00,r"],
            "--time-zone America/New_York=UTC",
            "2026-03-02T10:00:00-05:00,l,r\n2026-03-02T11:00:00-05:00,,r",
        ),
        (["02/03/2026,l", "2026-03-02,r"], "--time-format %d/%m/%Y", "2026-03-02T00:00:00,l,r"),
        (
            ["1,l", "1000,r\n2500,r"],
            "--time-unit s=ms",
            "1970-01-01T00:00:01,l,r\n1970-01-01T00:00:02.500,,r",
        ),
        (["1,l", "1,r\n2,r"], "--time-unit s", "1,l,r\n2,,r"),
    ] {
        let flags = format!("--on ts --time ts --mode full {flags}");
        assert_eq!(joined("ts,side", rows, &flags), (expected.into(), String::new()));
    }
}

#[test]
fn a_right_key_is_shown_on_the_left_clocks() {
    let flags = "--on k --time ts --time-unit s --time-zone America/New_York --mode right";
    let (rows, _) = joined("k,ts", ["2026-03-02 10:00,1", "2026-03-02T16:00Z,1"], flags);
    assert_eq!(rows, "2026-03-02T11:00:00,,1");
}

#[test]
fn text_that_cannot_be_compared_or_added_is_named() {
    for (flags, words) in [
        ("--on day", "dates that are not ISO 8601"),
        ("--agg 'sum(a)'", "'NA' among its numbers"),
        ("--where 'abs(a - a_right) < 1'", "'NA' among its numbers"),
    ] {
        let rows = ["2 Mar 2026,9:30,1", "2026-03-02,9:30,1\n2026-03-02,9:30,NA"];
        let (_, said) = joined("day,ts,a", rows, &format!("--time ts {flags}"));
        assert!(said.contains(words), "{flags}: {said}");
    }
}
