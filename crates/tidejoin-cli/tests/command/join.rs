//! The modes and the flags of `tidejoin join`.

use crate::{Folder, sorted};

const JOIN: &str = "tidejoin join l.csv r.csv --on k --time t --time-unit s --before 2s --after 5s";

fn inputs() -> Folder {
    Folder::with(&[
        ("l.csv", "id,k,t\n1,a,10\n2,b,20\n3,,20\n"),
        ("r.csv", "id,k,t\n11,a,8\n12,a,12\n13,a,15\n14,a,16\n15,c,9\n"),
        ("s.jsonl", "{\"id\": 21, \"k\": \"a\", \"t\": 12}\n"),
    ])
}

#[test]
fn each_mode_gives_its_rows() {
    let cases = [
        ("inner", "1,a,11 1,a,12 1,a,13"),
        ("left", "1,a,11 1,a,12 1,a,13 2,b, 3,,"),
        ("right", ",a,14 ,c,15 1,a,11 1,a,12 1,a,13"),
        ("full", ",a,14 ,c,15 1,a,11 1,a,12 1,a,13 2,b, 3,,"),
        ("semi", "1,a"),
        ("anti", "2,b 3,"),
        ("first s.jsonl", "1,a,11,21 2,b,, 3,,,"),
        ("final", "1,a,13 2,b, 3,,"),
        ("nearest", "1,a,11 2,b, 3,,"),
        ("product s.jsonl", "1,a,11,21 1,a,12,21 1,a,13,21 2,b,, 3,,,"),
        ("running s.jsonl", "1,a,, 1,a,11, 1,a,12, 1,a,12,21 1,a,13,21 2,b,, 3,,,"),
        ("complete s.jsonl", "1,a,12,21"),
    ];
    for (mode, expected) in cases {
        let printed =
            inputs().output(&format!("{JOIN} --workers 3 --mode {mode} | cut -d, -f1,2,4,6"));
        assert_eq!(sorted(&printed)[1..].join(" "), expected, "{mode}");
    }
    let header = inputs().output(&format!("{JOIN} --mode final s.jsonl"));
    assert_eq!(sorted(&header)[0], "id,k,t,id_right,t_right,id_right2,t_right2");
}

#[test]
fn every_row_is_accounted_for() {
    let folder = inputs();
    let outcome = folder.shell(&format!(
        "{JOIN} --delay 1s --late late.jsonl --unpaired unpaired.csv --stats stats.json"
    ));
    assert!(
        ["r.csv, line 5", "A delay of 7s"].iter().all(|words| outcome.stderr.contains(words)),
        "{}",
        outcome.stderr
    );
    let late = r#"{"id":15,"k":"c","t":9,"_source":"right","_partition":"r.csv","_offset":6}"#;
    assert_eq!(folder.read("late.jsonl").trim_end(), late);
    assert_eq!(
        folder.read("unpaired.csv"),
        "id,k,t,_source,_partition,_offset\n14,a,16,right,r.csv,5\n"
    );
    let stats: serde_json::Value = serde_json::from_str(&folder.read("stats.json")).unwrap();
    assert_eq!(stats["sources"]["right"], serde_json::json!({"read": 5, "late": 1, "rejected": 0}));
    assert_eq!(stats["sinks"]["output"]["written"], 3);
}

#[test]
fn mistakes_say_how_to_mend_them() {
    let folder = inputs();
    folder.assert_fails("tidejoin join l.csv r.csv --time tt", 2, &["l.csv", "Did you mean 't'"]);
    folder.assert_fails(
        "tidejoin join l.csv r.csv --time t",
        1,
        &["l.csv, line 2", "'10'", "--time-unit"],
    );
    folder.assert_fails("tidejoin join l.csv none.csv --time t --time-unit s", 2, &["none.csv"]);
    folder.assert_fails(
        "tidejoin join l.csv r.csv --time t --time-unit s --on id=k",
        2,
        &["--on", "whole numbers", "text"],
    );
    folder.assert_fails(&format!("{JOIN} s.jsonl"), 2, &["--mode"]);
    folder.assert_fails(&format!("{JOIN} --delay 5"), 2, &["500ms"]);
    folder.assert_fails(&format!("{JOIN} --output ./r.csv"), 2, &["also an input"]);
}

#[test]
fn a_closed_pipe_ends_the_job_quietly() {
    let folder = Folder::with(&[("many.csv", &format!("t\n{}", "2026-01-01\n".repeat(3_000)))]);
    let outcome = folder.shell("tidejoin join many.csv many.csv --time t | head -1");
    assert_eq!((outcome.status, &*outcome.stdout, &*outcome.stderr), (0, "t,t_right\n", ""));
}

#[test]
fn a_table_shows_control_characters_and_obeys_none() {
    let folder = Folder::with(&[("a.csv", "t,note\n2026-01-01,\u{1b}[2Jgone\n")]);
    let table = folder.output("tidejoin join a.csv a.csv --time t --mode semi --format table");
    assert!(table.contains("| \\u{1b}[2Jgone |"), "{table}");
}

#[test]
fn the_log_can_be_json() {
    let outcome = Folder::with(&[]).shell("tidejoin run missing.sql --log-format json");
    let line: serde_json::Value = serde_json::from_str(&outcome.stderr).unwrap();
    assert_eq!((outcome.status, line["level"].as_str()), (2, Some("ERROR")));
    assert!(line["message"].as_str().unwrap().starts_with("cannot read missing.sql"));
}

#[test]
fn completions_know_the_flags() {
    assert!(
        Folder::with(&[]).output("tidejoin completions bash").contains("--checkpoint-interval")
    );
}

#[test]
fn a_condition_reads_times_in_the_zone_of_their_side() {
    let right = "t,expiry\n2026-03-04 10:00:00,2026-03-04 11:00:00\n";
    let folder = Folder::with(&[("l.csv", "t\n2026-03-04T15:00:07Z\n"), ("r.csv", right)]);
    let count = |zones: &str, condition: &str| {
        let flags = format!("--time t --before 1m --time-zone {zones} --where \"{condition}\"");
        folder.output(&format!("tidejoin join l.csv r.csv {flags}")).lines().count() - 1
    };
    for zones in ["America/New_York", "Asia/Tokyo=America/New_York"] {
        assert_eq!(count(zones, "t_right < expiry AND t < expiry"), 1, "{zones}");
        assert_eq!(count(zones, "t + INTERVAL '1' HOUR < expiry"), 0, "{zones}");
    }
    assert_eq!(count("America/New_York", "t BETWEEN '2026-03-04 10:00' AND '2026-03-04 10:01'"), 1);
}

#[test]
fn doubtful_flags_get_a_warning_and_a_folder_gets_parts() {
    let folder = Folder::with(&[("a.csv", "id,t\n1,2026-03-04 10:00:00\n")]);
    let warnings = |line: &str| folder.shell(line).stderr;
    let join = "tidejoin join a.csv a.csv --time t";
    assert!(warnings(&format!("{join} --before 3M")).contains("'3M' is taken as minutes"));
    let logged = warnings(&format!("{join} --before 3M --log-format json"));
    assert!(logged.starts_with('{') && logged.contains("as minutes"), "{logged}");
    assert_eq!(warnings(&format!("{join} --before 3MS --after 3m --output out/")), "");
    assert_eq!(folder.output("tidejoin sql \"SELECT id FROM 'out'\""), "id\n1\n");
    folder.output(&format!("{join} --state joined"));
    let refusal = warnings(&format!("{join} --state joined --after 1s"));
    assert!(refusal.contains("--after") && !refusal.contains("--upgrade"), "{refusal}");

    folder.write("job.sql", "CREATE TABLE a (id INT) WITH ('path' = 'a.csv'); SELECT * FROM a");
    assert!(warnings("tidejoin run job.sql --state s --at-end suspend").contains("WATERMARK"));
    let topic = "'connector' = 'kafka', 'topic' = 't', 'format' = 'json', 'scan.startup.timestamp-millis' = '5'";
    folder.write("job.sql", format!("CREATE TABLE a (id INT) WITH ({topic}); SELECT * FROM a"));
    assert!(warnings("tidejoin explain job.sql").contains("'scan.startup.mode' = 'timestamp'"));
}

#[test]
fn keys_and_amounts_that_may_match_the_wrong_rows_get_a_warning() {
    let join = |left: &str, right: &str, flags: &str| {
        let rows = |keys: &str| format!("ts,id\n1,{}\n", keys.replace(' ', "\n1,"));
        let folder = Folder::with(&[("l.csv", &rows(left)), ("r.csv", &rows(right))]);
        folder.shell(&format!(
            "tidejoin join l.csv r.csv --on id --time ts --time-unit s --mode semi {flags}"
        ))
    };
    for (left, right, words) in [
        ("1 NULL", "1 NULL", "\"id\" <> 'NULL'"),
        ("a \\N", "b \\N", "'\\N' among the keys"),
        ("1.0 Total", "1 Total", "compared as text"),
        ("4.11111E+15", "4111111111111111", "Export the column again"),
    ] {
        assert!(join(left, right, "").stderr.contains(words), "{left}");
    }
    assert_eq!(join("a NA", "a b", "").stderr, "");
    assert_eq!(join("1 NULL", "1 NULL", "--where \"id <> 'NULL'\"").stdout, "ts,id\n1,1\n");
    assert!(join("0.3", "0.3", "--where 'id - 0.1 = 0.2'").stderr.contains("round(a - b, 2)"));
}

#[test]
fn a_key_that_is_a_json_object_gets_a_warning_whose_remedy_matches_it() {
    let folder = Folder::with(&[
        ("l.jsonl", r#"{"ts":1,"user":{"id":7,"land":"PE"}}"#),
        ("r.jsonl", r#"{"ts": 1, "user": {"land": "PE", "id": 7}}"#),
    ]);
    let join = |key: &str| {
        folder.shell(&format!("tidejoin join l.jsonl r.jsonl --time ts --time-unit s --on {key}"))
    };
    let (whole, member) = (join("user"), join("user.id"));
    assert!(whole.stderr.contains("name it in --on, as in user.id"), "{}", whole.stderr);
    assert_eq!((member.stdout.lines().count(), &*member.stderr), (2, ""));
}
