//! Tables that change, from the events of the real Debezium and from inputs that have not ended.

use crate::{Folder, ROOT, sorted};

const ACCOUNTS: &str = "id BIGINT, owner STRING NOT NULL, balance DECIMAL(12, 2), ratio DECIMAL(38, 9), opened DATE, seen TIMESTAMP(6),
    seen_ms TIMESTAMP(3), paid TIMESTAMP_LTZ(6), wakes TIME, active BOOLEAN, notes STRING";

fn recorded(name: &str) -> String {
    format!("{ROOT}/crates/tidejoin-cli/tests/debezium/{name}")
}

#[test]
fn debeziums_events_give_the_rows_that_postgresql_has() {
    let (folder, path) = (Folder::with(&[]), recorded("accounts"));
    let tables = format!(
        "CREATE TABLE events ({ACCOUNTS}, PRIMARY KEY (id) NOT ENFORCED) WITH ('path' = '{path}.jsonl', 'format' = 'debezium-json');
         CREATE TABLE copied ({ACCOUNTS}) WITH ('path' = '{path}.csv');"
    );
    let [found, expected] = ["events", "copied"]
        .map(|name| folder.job(&format!("{tables} SELECT * FROM {name} ORDER BY id")).stdout);
    assert_eq!(sorted(&found.replace(",1\n", "\n").replace(",_diff", "")), sorted(&expected));
    assert_eq!(expected.lines().count(), 5);
}

#[test]
fn a_value_that_debezium_left_out_is_never_taken_for_text() {
    let folder = Folder::with(&[]);
    let table = format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, title STRING, body STRING) WITH ('path' = '{}', 'format' = 'debezium-json');",
        recorded("documents.jsonl")
    );
    assert_eq!(
        folder.job(&format!("{table} SELECT id, title FROM t")).stdout,
        "id,title,_diff\n1,Final,1\n"
    );
    folder.write("job.sql", format!("{table} SELECT * FROM t"));
    folder.assert_fails("tidejoin run job.sql", 1, &["line 2", "column body", "REPLICA IDENTITY"]);
}

impl Folder {
    /// Sends each line to standard input only once the job has printed this many for those before it.
    fn step_by_step(&self, job: &str, steps: &[(&str, usize)]) -> String {
        self.write("job.sql", job);
        let send = |(line, count): &(&str, usize)| {
            format!(
                "echo '{line}'; timeout 60 bash -c 'until [ $(wc -l < out) -gt {count} ]; do sleep 0.02; done'; "
            )
        };
        self.output(&format!(
            "touch out; ({}) | tidejoin run job.sql --workers 1 > out; cat out",
            String::from_iter(steps.iter().map(send))
        ))
    }
}

#[test]
fn results_come_before_the_input_ends_and_are_taken_back() {
    let table = "CREATE TABLE t (id INT PRIMARY KEY, boss INT) WITH ('path' = '-', 'format' = 'debezium-json');";
    let [first, second, deletion] = [
        r#"{"op": "c", "after": {"id": 1, "boss": 2}}"#,
        r#"{"op": "c", "after": {"id": 2, "boss": null}}"#,
        r#"{"op": "d", "before": {"id": 2}}"#,
    ];
    let run = |query: &str, counts: [usize; 3]| {
        Folder::with(&[]).step_by_step(
            &format!("{table} {query}"),
            &[(first, counts[0]), (second, counts[1]), (deletion, counts[2])],
        )
    };
    let top = run("SELECT id FROM t QUALIFY row_number() OVER (ORDER BY id DESC) = 1", [1, 3, 5]);
    assert_eq!(top, "id,_diff\n1,1\n1,-1\n2,1\n2,-1\n1,1\n");
    let joined = run(
        "SELECT a.id, b.id AS boss FROM t a LEFT JOIN t b ON a.boss = b.id WHERE a.id = 1",
        [1, 3, 5],
    );
    assert_eq!(sorted(&joined), ["id,boss,_diff", "1,,-1", "1,,1", "1,,1", "1,2,-1", "1,2,1"]);
}

#[test]
fn a_window_of_the_time_of_reading_closes_while_the_input_is_quiet() {
    let job = "CREATE TABLE t (n INT, seen AS PROCTIME()) WITH ('path' = '-', 'format' = 'json');
               SELECT sum(n) AS n FROM t GROUP BY TUMBLE(seen, INTERVAL '0.1' SECOND)";
    assert_eq!(
        Folder::with(&[]).step_by_step(job, &[(r#"{"n": 1}"#, 1), (r#"{"n": 2}"#, 2)]),
        "n\n1\n2\n"
    );
}

#[test]
fn a_change_to_a_forgotten_row_is_warned_of() {
    let events = |last: &str| {
        let first = r#"{"op": "c", "after": {"id": 1, "ts": "2026-01-01 00:00:00"}}
                       {"op": "c", "after": {"id": 2, "ts": "2026-01-01 01:00:00"}}"#;
        let job = "CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP(0), WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE)
                   WITH ('path' = 't.jsonl', 'format' = 'debezium-json'); SELECT * FROM t";
        Folder::with(&[("t.jsonl", &format!("{first}\n{last}"))])
            .job(job)
            .stderr
            .contains("found no row with its key")
    };
    assert!(events(r#"{"op": "u", "after": {"id": 1, "ts": "2026-01-01 01:00:01"}}"#));
    assert!(events(r#"{"op": "d", "before": {"id": 1}}"#));
    assert!(!events(r#"{"op": "u", "after": {"id": 2, "ts": "2026-01-01 01:00:01"}}"#));
}

#[test]
fn a_null_key_is_warned_of_and_a_time_of_writing_may_be_in_quotes() {
    let folder = Folder::with(&[
        ("in/a.json", r#"{"op":"u","ts_ms":"2000","after":{"id":1,"v":2}}"#),
        ("in/b.json", r#"{"op":"c","ts_ms":1000,"after":{"id":1,"v":1}}"#),
        ("in/c.json", r#"{"op":"d","ts_ms":3000,"before":{"v":2}}"#),
    ]);
    let table =
        crate::table("t", "id INT PRIMARY KEY, v INT", "in", ", 'format' = 'debezium-json'");
    let outcome = folder.job(&(table + "SELECT sum(v) AS v FROM t"));
    assert!(outcome.stdout.ends_with("2,1\n"), "{}", outcome.stdout);
    assert!(outcome.stderr.contains("null in their PRIMARY KEY"), "{}", outcome.stderr);
}

#[test]
fn a_temporal_join_warns_if_it_has_no_versions_or_merges_their_keys() {
    let event = r#"{"op": "c", "after": {"k": 1.5, "ts": "2026-01-01"}}"#;
    let folder = Folder::with(&[("a.csv", "k,ts\n1,2026-01-02\n"), ("z.json", event)]);
    for (watermark, key, warning) in [
        ("", "z.k", "z has no WATERMARK"),
        (", WATERMARK FOR ts AS ts", "CAST(z.k AS INT)", "cast to a coarser type"),
        (", WATERMARK FOR ts AS ts", "z.k", ""),
    ] {
        let log = folder.job(&format!(
            "CREATE TABLE a (k INT, ts TIMESTAMP(0), WATERMARK FOR ts AS ts) WITH ('path' = 'a.csv');
             CREATE TABLE z (k DECIMAL(2, 1) PRIMARY KEY, ts TIMESTAMP(0){watermark}) WITH ('path' = 'z.json', 'format' = 'debezium-json');
             SELECT z.k FROM a JOIN z FOR SYSTEM_TIME AS OF a.ts ON a.k = {key}"
        )).stderr;
        assert!(log.contains(warning) && log.contains("warning") != warning.is_empty(), "{log}");
    }
}

#[test]
fn an_upgrade_cannot_give_some_steps_the_rows_that_others_never_had() {
    let folder = Folder::with(&[("t.csv", "v,w,ts\n1,1,2026-01-01\n20,bad,2026-01-02\n")]);
    let run = |column: &str, more: &str| {
        let job = format!(
            "CREATE TABLE t (v INT, {column} ts TIMESTAMP(0), WATERMARK FOR ts AS ts) WITH ('path' = 't.csv', 'on-error' = 'reject');
             CREATE TABLE o WITH ('path' = 'o', 'format' = 'csv') AS SELECT sum(v) AS v FROM t; {more}"
        );
        folder.write("job.sql", job);
        folder.shell("tidejoin run job.sql --state state --at-end suspend --upgrade")
    };
    let more = "SELECT v, count(*) AS n FROM t GROUP BY v";
    assert_eq!(run("w INT,", "").status, 0);
    let refused = run("", more);
    assert!(
        refused.status == 2 && refused.stderr.contains("would now be good"),
        "{}",
        refused.stderr
    );
    assert_eq!(run("w INT,", more).stdout, "v,n,_diff\n1,1,1\n");
}
