//! `run --upgrade` and `inspect`, on clusters and on live input.

use crate::running::wait_until;
use crate::{Folder, sorted};

/// A left join of two tables with these options, which writes `columns` to standard output.
pub fn job(a: &str, b: &str, columns: &str) -> String {
    let table = |name: &str, options: &str| {
        format!(
            "CREATE TABLE {name} (k INT, v INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts) WITH ('format' = 'csv', {options});"
        )
    };
    format!(
        "{} {} {columns} FROM a LEFT JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND",
        table("a", a),
        table("b", b)
    )
}

/// A folder in which a job has stopped while the rows with the keys 2 and 3 wait.
fn suspended(flags: &str) -> Folder {
    let folder = Folder::with(&[
        ("a/0.csv", "k,v,s\n1,10,100\n2,20,200\n3,30,201\n"),
        ("b/0.csv", "k,v,s\n1,11,101\n9,0,202\n"),
    ]);
    folder.write("job.sql", job("'path' = 'a'", "'path' = 'b'", "SELECT a.k, b.v"));
    assert_eq!(
        folder.output(&format!("tidejoin run job.sql --state state --at-end suspend {flags}")),
        "k,v\n1,11\n"
    );
    folder.write("b/1.csv", "k,v,s\n2,21,205\n");
    folder.write("job.sql", job("'path' = 'a'", "'path' = 'b'", "SELECT a.k, a.v + b.v AS v"));
    folder
}

#[test]
fn a_cluster_is_upgraded_and_rescaled_at_once() {
    let folder = suspended("--processes 3 --workers 1");
    folder.assert_fails(
        "tidejoin run job.sql --state state",
        2,
        &["--upgrade", "rebuilt: the left join"],
    );
    let printed = folder.output(
        "tidejoin run job.sql --state state --upgrade --processes 2 --workers 2 --stats stats.json",
    );
    assert_eq!(sorted(&printed), ["k,v", "2,41", "3,"]);
    let stats: serde_json::Value = serde_json::from_str(&folder.read("stats.json")).unwrap();
    assert_eq!([&stats["sources"]["a"]["read"], &stats["sinks"]["stdout"]["written"]], [3, 3]);
}

#[test]
fn a_stop_as_the_rebuild_ends_reaches_every_host() {
    for stopped in 0..2 {
        let folder = suspended("");
        let watched = |path| format!("'path' = '{path}', 'source.monitor-interval' = '1s'");
        folder.write("job.sql", job(&watched("a"), &watched("b"), "SELECT a.k, a.v + b.v AS v"));
        folder.write_cluster(2);
        let run = "run job.sql --state state --upgrade --verbose";
        let mut members = [0, 1].map(|process| folder.member(run, process));
        members[0].wait_for_log("committed checkpoint");
        // The hosts are then apart for a fifth of a second.
        std::thread::sleep(std::time::Duration::from_millis(50));
        members[stopped].signal("TERM");
        members.iter_mut().for_each(|member| member.assert_exits(0, ""));
    }
}

#[test]
fn a_path_may_move_but_not_into_or_out_of_itself() {
    let folder = suspended("");
    let upgrade = "tidejoin run job.sql --state state --upgrade";
    let read_from = |path: &str| {
        let query = job(&format!("'path' = '{path}'"), "'path' = './b/*.csv'", "SELECT a.k, b.v");
        folder.write("job.sql", query);
    };
    for path in ["a/0.csv", "*/0.csv"] {
        read_from(path);
        folder.assert_fails(upgrade, 2, &["the path of a is now above or below"]);
    }
    folder.output("mv a archive");
    read_from("archive");
    assert_eq!(sorted(&folder.output(upgrade)), ["k,v", "2,21", "3,"]);
}

#[test]
fn a_waiting_row_is_not_lost_to_a_new_column_that_rejects_it() {
    let folder = Folder::with(&[
        ("a/0.csv", "k,v,s,w\n1,10,100,5\nbad,0,100,5\n2,20,101,x\n"),
        ("b/0.csv", "k,v,s\n9,0,100\n"),
    ]);
    let edit = |column: &str, query: &str| {
        let text = job("'path' = 'a', 'on-error' = 'reject'", "'path' = 'b'", query);
        folder.write("job.sql", text.replacen("v INT,", &format!("v INT, {column}"), 1));
    };
    edit("", "SELECT a.k");
    folder.output("tidejoin run job.sql --state state --at-end suspend");
    let upgrade = "tidejoin run job.sql --state state --upgrade --processes 2";
    edit("w INT,", "SELECT a.k, a.w");
    folder.assert_fails(upgrade, 2, &["1 of the rows that were read from a", "TRY_CAST"]);
    edit("w STRING,", "SELECT a.k, TRY_CAST(a.w AS INT) AS w");
    assert_eq!(sorted(&folder.output(upgrade)), ["k,w", "1,5", "2,"]);
}

#[test]
fn inspect_needs_only_the_checkpoint() {
    let folder = suspended("");
    let seen: serde_json::Value =
        serde_json::from_str(&folder.output("rm -r a b job.sql; tidejoin inspect state --json"))
            .unwrap();
    assert_eq!(
        seen["sources"]["a"]["partitions"],
        serde_json::json!([{"id": "0.csv", "offset": 5, "watermark": "1970-01-01T00:03:21Z"}])
    );
    let held = &seen["state"][0];
    assert_eq!(
        (held["rows"].as_u64(), held["oldest"].as_str()),
        (Some(2), Some("1970-01-01T00:03:20Z"))
    );
    let rows = folder.output(&format!("tidejoin inspect state --rows {}", held["name"]));
    assert_eq!(sorted(&rows), ["k,ts", "2,1970-01-01T00:03:20Z", "3,1970-01-01T00:03:21Z"]);
    folder.assert_fails("tidejoin inspect state --rows left", 2, &["no state named", "input 2"]);
    folder.assert_fails("tidejoin inspect nowhere", 2, &["no checkpoint in nowhere"]);
    assert!(!folder.path().join("nowhere").exists());
}

#[test]
fn a_row_that_was_late_after_an_idle_time_is_late_in_the_replay() {
    let folder = Folder::with(&[
        ("a/0.csv", "k,v,s\n1,10,100\n"),
        ("a/1.csv", "k,v,s\n2,20,205\n"),
        ("b/0.csv", "k,v,s\n9,0,100\n"),
    ]);
    let followed =
        "'path' = 'a', 'source.follow' = 'true', 'scan.watermark.idle-timeout' = '100ms'";
    let write = |columns| {
        folder.write("job.sql", job(followed, "'path' = 'b', 'source.follow' = 'true'", columns))
    };
    let has = |words: &str| folder.shell("tidejoin inspect state").stdout.contains(words);
    write("SELECT a.k, b.v");
    let mut running = folder.start("run job.sql --state state --checkpoint-interval 50ms");
    wait_until("the idle time", || has("2 read, 0 late, 0 rejected, watermark 1970-01-01T00:03:2"));
    folder.output("echo 3,30,204 >> a/0.csv");
    wait_until("the late row", || has("3 read, 1 late"));
    running.signal("INT");
    running.assert_exits(0, "");
    write("SELECT a.k, a.v");
    let mut running =
        folder.start("run job.sql --state state --upgrade --checkpoint-interval 50ms");
    wait_until("the upgrade", || has("select a . k , a . v"));
    running.signal("INT");
    running.assert_exits(0, "");
    let rows = folder.output(
        "tidejoin inspect state --rows 'left join of a and b by a.k, b.k, input 1' | cut -d, -f1,2",
    );
    assert_eq!(sorted(&rows), ["k,v", "1,10", "2,20"]);
}

#[test]
fn a_table_that_has_ended_can_be_removed_and_a_static_one_added() {
    let folder = Folder::with(&[
        ("old.csv", "k,s\n1,5\n"),
        ("new/0.csv", "k,s\n1,100\n1,112\n"),
        ("names.csv", "k,name\n1,x\n"),
    ]);
    let tables = "CREATE TABLE old (k INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts) WITH ('path' = 'old.csv');
                  CREATE TABLE new WITH ('path' = 'new', 'format' = 'csv') LIKE old; CREATE TABLE names WITH ('path' = 'names.csv');";
    let counted = |key: &str, rows: &str| {
        format!(
            "{tables} SELECT {key}, count(*) AS n FROM {rows} GROUP BY {key}, TUMBLE(ts, INTERVAL '10' SECOND)"
        )
    };
    folder.write("job.sql", counted("k", "(FROM old UNION ALL FROM new)"));
    folder.output("tidejoin run job.sql --state state --at-end suspend; rm old.csv");
    folder.write("job.sql", counted("name", "new JOIN names USING (k)"));
    folder.write("new/1.csv", "k,s\n1,113\n");
    assert_eq!(folder.output("tidejoin run job.sql --state state --upgrade"), "name,n\nx,2\n");
}

const SUSPEND: &str = "tidejoin run job.sql --state state --at-end suspend";

/// A folder in which these statements have run on a stream `a`, and a static table `s`.
fn suspended_beside_static(statements: &str) -> Folder {
    let folder = Folder::with(&[
        ("a/0.csv", "k,v,t\n1,10,100\n"),
        ("s/0.csv", "k,rate,ts\n1,1,2026-01-01\n"),
    ]);
    let tables = "CREATE TABLE a (k INT, v INT, t BIGINT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts) WITH ('path' = 'a', 'format' = 'csv');
        CREATE TABLE s (k INT, rate INT, ts DATE) WITH ('path' = 's', 'format' = 'csv');
        CREATE TABLE kept WITH ('connector' = 'blackhole') AS SELECT v FROM a;";
    folder.write("job.sql", format!("{tables} {statements}"));
    folder.output(SUSPEND);
    folder
}

fn edit(folder: &Folder, old: &str, new: &str) {
    folder.write("job.sql", folder.read("job.sql").replace(old, new));
}

#[test]
fn a_table_that_has_ended_is_not_read_into_state_again() {
    let folder = suspended_beside_static(
        "CREATE TABLE o WITH ('path' = 'o', 'format' = 'csv') AS SELECT sum(rate) AS n FROM s",
    );
    assert!(!folder.output(&format!("{SUSPEND} 2>&1")).contains("left out"));
    folder.write("s/1.csv", "k,rate,ts\n1,100,2026-01-02\n");
    assert!(folder.output(&format!("{SUSPEND} --processes 2 2>&1")).contains("left out"));
    assert_eq!(folder.output("cat o/part-*"), "n,_diff\n1,1\n");
    edit(&folder, "'path' = 'o'", "'path' = 'p'");
    assert_eq!(folder.output(&format!("{SUSPEND} --upgrade && cat p/part-*")), "n,_diff\n1,1\n");
    edit(&folder, "'path' = 's'", "'path' = 's', 'source.monitor-interval' = '1s'");
    folder.assert_fails(
        &format!("{SUSPEND} --upgrade"),
        2,
        &["cannot be followed", "another name"],
    );
    edit(&folder, ", 'source.monitor-interval' = '1s'", "");
    for (old, new) in [("TABLE s", "TABLE s2"), ("FROM s", "FROM s2"), ("'p'", "'q'")] {
        edit(&folder, old, new);
    }
    assert_eq!(
        folder.output(&format!(
            "{SUSPEND} --upgrade && tidejoin sql \"SELECT sum(n * _diff) AS n FROM 'q'\""
        )),
        "n\n101\n"
    );
}

#[test]
fn edits_that_forget_or_end_a_table_are_warned_of() {
    let folder = suspended_beside_static("SELECT k FROM s");
    edit(&folder, "ts DATE", "ts DATE, WATERMARK FOR ts AS ts");
    assert!(folder.output(&format!("{SUSPEND} --upgrade 2>&1")).contains("will be late"));
    edit(&folder, "SELECT k FROM s", "");
    assert!(folder.output(&format!("{SUSPEND} --upgrade 2>&1")).contains("no query reads s"));
}

#[test]
fn a_result_that_changes_is_not_written_twice_to_one_place() {
    for (old, new) in [("'o'", "'o/'"), ("'o'", "'./o'"), ("TABLE o", "TABLE p")] {
        let folder = suspended_beside_static(
            "CREATE TABLE o WITH ('path' = 'o', 'format' = 'csv') AS SELECT sum(v) AS n FROM a",
        );
        edit(&folder, old, new);
        folder.assert_fails(&format!("{SUSPEND} --upgrade"), 2, &["the same place"]);
    }
}

#[test]
fn a_result_that_changes_does_not_go_back_to_a_place_that_it_has_left() {
    let folder = suspended_beside_static(
        "CREATE TABLE o WITH ('path' = 'o', 'format' = 'csv') AS SELECT sum(v) AS n FROM a",
    );
    edit(&folder, "'o'", "'p'");
    folder.output(&format!("{SUSPEND} --upgrade && {SUSPEND}"));
    edit(&folder, "'p'", "'o'");
    folder.assert_fails(&format!("{SUSPEND} --upgrade"), 2, &["before an earlier upgrade"]);
}

#[test]
fn a_new_sink_gets_changes_that_add_up_after_a_lookup_has_changed() {
    let folder = suspended_beside_static(
        "CREATE TABLE o WITH ('path' = 'o', 'format' = 'csv') AS SELECT sum(v * rate) AS n FROM a JOIN s USING (k)",
    );
    folder.write("s/0.csv", "k,rate,ts\n1,2,2026-01-01\n");
    folder.write("a/1.csv", "k,v,t\n1,5,101\n");
    edit(&folder, "'path' = 'o'", "'path' = 'p'");
    let net =
        "tidejoin sql \"SELECT n, sum(_diff) AS d FROM 'p' GROUP BY n HAVING sum(_diff) <> 0\"";
    assert_eq!(folder.output(&format!("{SUSPEND} --upgrade && {net}")), "n,d\n30,1\n");
}

#[test]
fn state_is_not_rebuilt_from_a_file_that_was_replaced_as_the_job_ran() {
    for option in ["'source.follow' = 'true'", "'source.monitor-interval' = '50ms'"] {
        let folder = Folder::with(&[("a/0.csv", "v\n1\n")]);
        let table =
            format!("CREATE TABLE a (v INT) WITH ('path' = 'a', 'format' = 'csv', {option});");
        folder.write("job.sql", format!("{table} SELECT v FROM a"));
        let mut running = folder.start("run job.sql --state state");
        running.expect(&["v", "1"]);
        folder.output("printf 'v\\n2\\n3\\n' > a/.new; mv a/.new a/0.csv");
        running.expect(&["2", "3"]);
        running.signal("TERM");
        running.assert_exits(0, "");
        folder.write("job.sql", format!("{table} CREATE TABLE o WITH ('path' = 'o', 'format' = 'csv') AS SELECT sum(v) AS v FROM a"));
        folder.assert_fails(
            "tidejoin explain job.sql --state state",
            2,
            &["0.csv has been truncated or replaced"],
        );
    }
}

#[test]
fn an_edit_that_changes_what_rows_wait_for_is_warned_of() {
    const OVER: &str = "SELECT k, sum(v) OVER (ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '10' MINUTE FOLLOWING) AS n FROM a";
    const LEAD: &str = "SELECT k, lead(v) OVER (PARTITION BY k ORDER BY ts) AS n FROM a";
    const GROUPS: &str = "SELECT k, sum(v) AS n FROM a GROUP BY k, TUMBLE(ts, INTERVAL '5' MINUTE)";
    const JOIN: &str = "SELECT a.k, b.v FROM a LEFT JOIN a b ON a.k = b.k AND b.ts > a.ts AND b.ts < a.ts + INTERVAL '1' HOUR";
    const IN_WINDOWS: &str = "SELECT k, sum(v) OVER (PARTITION BY window_start, window_end) AS n
        FROM TABLE(TUMBLE(TABLE a, DESCRIPTOR(ts), INTERVAL '60' MINUTE))";
    let both = &*format!("{JOIN} UNION ALL {GROUPS}");
    let sessions = &*GROUPS.replace("TUMBLE", "SESSION");
    let in_paris = "SET 'table.local-time-zone' = 'Europe/Paris'; CREATE TABLE a";
    for (query, old, new, is_warned_of) in [
        (OVER, "'10' MINUTE", "'30' SECOND", true),
        (OVER, "sum(v)", "max(v)", false),
        (LEAD, "lead(", "lag(", true),
        (LEAD, "n FROM a", "n FROM a WHERE v > 0", true),
        (GROUPS, "'5' MINUTE", "'1' MINUTE", true),
        (GROUPS, "sum(v) AS n FROM a", "max(v) AS n FROM a WHERE v > 0", false),
        (GROUPS, "CREATE TABLE a", in_paris, true),
        (IN_WINDOWS, "'60' MINUTE", "'1' MINUTE", true),
        (IN_WINDOWS, "sum(v)", "max(v)", false),
        (both, "'1' HOUR", "'2' HOUR", false),
        (both, "'5' MINUTE", "'1' MINUTE", true),
        (both, both, &both.replace("'1' HOUR", "'2' HOUR").replace("'5'", "'1'"), true),
        (sessions, "'5' MINUTE", "'30' SECOND", true),
        (sessions, "sum(v)", "max(v)", false),
        (JOIN, "a.k = b.k", "a.v = b.v", true),
        (JOIN, "(t, 0)", "(t - 3600, 0)", true),
        (JOIN, JOIN, "SELECT k, v FROM a", true),
        (JOIN, "'1' HOUR", "'2' HOUR", false),
        (JOIN, "a.k, b.v", "a.k, b.t", false),
        (JOIN, "'1' HOUR", "'1' HOUR WHERE a.v > 0", false),
        ("SELECT k FROM a", "(t, 0)", "(t - 3600, 0)", false),
    ] {
        let folder = suspended_beside_static(query);
        edit(&folder, old, new);
        let log = folder.output(&format!("{SUSPEND} --upgrade 2>&1"));
        assert_eq!(log.contains("twice or not at all"), is_warned_of, "{query}: {new}: {log}");
    }
}

#[test]
fn a_table_that_is_renamed_is_said_to_be_read_again() {
    let folder = suspended_beside_static("");
    edit(&folder, "TABLE a", "TABLE b");
    edit(&folder, "FROM a", "FROM b");
    let log = folder.output(&format!("{SUSPEND} --upgrade 2>&1"));
    assert!(log.contains("b is a new table, so it reads again what a has read"), "{log}");
}

#[test]
fn a_lookup_that_has_changed_under_rows_that_change_is_warned_of() {
    let folder = suspended_beside_static(
        "CREATE TABLE o WITH ('path' = 'o', 'format' = 'csv') AS
         SELECT rate, n FROM (SELECT k, sum(v) AS n FROM a GROUP BY k) JOIN s USING (k)",
    );
    let is_warned_of =
        |flags| folder.output(&format!("{SUSPEND} {flags} 2>&1")).contains("s may have changed");
    assert!(!is_warned_of(""));
    folder.write("s/0.csv", "k,rate,ts\n1,2,2026-01-01\n");
    folder.write("a/1.csv", "k,v,t\n1,5,101\n");
    assert!(is_warned_of("--processes 2"));
    edit(&folder, "'path' = 'o'", "'path' = 'p'");
    assert!(!is_warned_of("--upgrade"));
    let net = "SELECT rate, n, sum(_diff) AS d FROM 'p' GROUP BY ALL HAVING sum(_diff) <> 0";
    assert_eq!(folder.sql(net, ""), "rate,n,d\n2,15,1\n");
}

#[test]
fn a_new_path_with_another_file_of_an_old_name_is_refused_in_time() {
    let folder = suspended("");
    let upgrade = "tidejoin run job.sql --state state --upgrade";
    folder.write("c/0.csv", "k,v,s\n4,40,300\n");
    folder.write("job.sql", job("'path' = 'c'", "'path' = 'b'", "SELECT a.k, b.v"));
    folder.assert_fails(upgrade, 2, &["c/0.csv", "as a new table"]);
    folder.output("mv c/0.csv c/1.csv");
    assert_eq!(sorted(&folder.output(upgrade)), ["k,v", "2,21", "3,", "4,"]);
}

#[test]
fn a_rebuild_with_a_lookup_table_warns() {
    let folder = suspended("");
    folder.write("known.csv", "k\n1\n2\n3\n");
    let run = |values: &str| {
        let job = job("'path' = 'a'", "'path' = 'b'", &format!("SELECT {values}"))
            .replace("FROM a", "FROM (SELECT a.* FROM a JOIN known ON a.k = known.k) a");
        folder.write(
            "job.sql",
            format!("CREATE TABLE known (k INT) WITH ('path' = 'known.csv'); {job}"),
        );
        folder.output("tidejoin run job.sql --state other --at-end suspend --upgrade 2>&1")
    };
    run("a.k");
    assert!(!run("a.k + 1").contains("warning"));
    assert!(run("a.k, a.v").contains("rebuilt with today's rows of known"));
}

#[test]
fn an_old_row_that_a_new_column_cannot_read_has_a_remedy() {
    let folder = Folder::with(&[("t.csv", "v,ts\n5x,2026-03-01 10:00\n")]);
    let write = |kind: &str, values: &str| {
        let job = format!(
            "CREATE TABLE t (v {kind}, ts TIMESTAMP(0), WATERMARK FOR ts AS ts) WITH ('path' = 't.csv');
             SELECT {values} FROM t GROUP BY date_trunc('day', ts)"
        );
        folder.write("job.sql", job);
    };
    write("INT", "count(*) AS n");
    folder.output("tidejoin run job.sql --state state --at-end suspend");
    let upgrade = "tidejoin run job.sql --state state --upgrade";
    write("INT", "count(*) AS n, sum(v) AS v");
    folder.assert_fails(upgrade, 1, &["line 2", "as STRING"]);
    write("STRING", "count(*) AS n, sum(TRY_CAST(v AS INT)) AS v");
    assert_eq!(folder.output(upgrade), "n,v\n1,\n");
}
