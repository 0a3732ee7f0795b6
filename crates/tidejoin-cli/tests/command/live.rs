//! Inputs that stay open. Every kind of reader passes the same checks.

use std::fs::File;
use std::io::Write;

use crate::Folder;
use crate::running::{Running, wait_until};

const HEADER: &str = "id,k,s\n";

/// A table, as its options and a way to add lines of `id,k,s` to it.
pub type Feed<'a> = (String, Box<dyn FnMut(&str) + 'a>);

pub fn job(a: &str, b: &str, options: &str) -> String {
    let table = |name, own| {
        format!(
            "CREATE TABLE {name} (id INT, k INT, s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
             WITH ('format' = 'csv', 'on-error' = 'reject', {own}, {options});"
        )
    };
    table("a", a)
        + &table("b", b)
        + "SELECT a.id, b.id AS b_id FROM a LEFT JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '2' SECOND;"
}

fn started(folder: &Folder, sql: &str, flags: &str) -> Running {
    folder.write("job.sql", sql);
    let running = folder.start(&format!("run job.sql --stats stats.json {flags}"));
    assert_eq!(running.line(), "id,b_id");
    running
}

/// What every live reader must do. `feed` makes a new table of the given name.
pub fn conforms<'a>(folder: &Folder, mut feed: impl FnMut(&str) -> Feed<'a>) {
    let ((a, mut to_a), (b, mut to_b)) = (feed("a"), feed("b"));
    to_a("1,7,0\n2,8,0\n");
    let mut running = started(folder, &job(&a, &b, ""), "--workers 2");
    to_b("10,7,2\n");
    running.expect(&["1,10"]);
    // The watermark of b is 2, and a row at 2 could still match.
    to_b("11,9,3\nnot a row\n");
    running.expect_silence();
    to_b("12,9,4\n");
    running.expect(&["2,"]);
    to_a("3,5,4\n4,6,4\n");
    to_b("13,5,2\n14,5,4\n");
    running.expect(&["3,14"]);
    running.signal("TERM");
    running.assert_exits(0, "b: 1 of 6 rows came late");
    assert!(running.log().contains("b: 1 of 6 rows rejected"));
    running.expect_silence();

    let ((a, mut to_a), (b, _to_b)) = (feed("c"), feed("d"));
    let running =
        started(folder, &job(&a, &b, "'scan.watermark.idle-timeout' = '300ms'"), "--workers 3");
    to_a("1,7,0\n");
    running.expect(&["1,"]);
}

fn appending(folder: &Folder, name: &str, options: &str) -> Feed<'static> {
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(folder.path().join(name))
        .unwrap();
    file.write_all(HEADER.as_bytes()).unwrap();
    (
        format!("'connector' = 'filesystem', 'path' = '{name}' {options}"),
        Box::new(move |text| file.write_all(text.as_bytes()).unwrap()),
    )
}

fn pipe(folder: &Folder, name: &str) -> Feed<'static> {
    folder.output(&format!("mkfifo {name}"));
    appending(folder, name, "")
}

fn followed(folder: &Folder, name: &str) -> Feed<'static> {
    appending(folder, name, ", 'source.follow' = 'true'")
}

#[test]
fn named_pipes_conform() {
    let folder = Folder::with(&[]);
    conforms(&folder, |name| pipe(&folder, name));
}

#[test]
fn followed_files_conform() {
    let folder = Folder::with(&[]);
    conforms(&folder, |name| followed(&folder, name));
}

#[test]
fn monitored_directories_conform() {
    let folder = &Folder::with(&[]);
    conforms(folder, |name| {
        let (options, name, mut numbers) = (
            format!(
                "'connector' = 'filesystem', 'path' = '{name}', 'source.monitor-interval' = '20ms'"
            ),
            name.to_owned(),
            0..,
        );
        let add = move |text: &str| {
            folder.write(&format!("{name}/.new"), format!("{HEADER}{text}"));
            folder.output(&format!("mv {name}/.new {name}/{}.csv", numbers.next().unwrap()));
        };
        (options, Box::new(add))
    });
}

#[test]
fn standard_input_is_joined_as_it_comes_and_says_that_it_cannot_replay() {
    let folder = Folder::with(&[("b.csv", "id,k,s\n10,7,2\n")]);
    let files = |path| format!("'connector' = 'filesystem', 'path' = '{path}'");
    let mut running =
        started(&folder, &job(&files("-"), &files("b.csv"), ""), "--state state --processes 2");
    let mut input = running.child.stdin.take().unwrap();
    write!(input, "\u{feff}Report\nS;K;ID\r\n1;7;1\r\n1;7;").unwrap();
    running.expect(&["1,10"]);
    write!(input, "2").unwrap();
    drop(input);
    running.expect(&["2,10"]);
    running.assert_exits(0, "a cannot be read again");
}

#[test]
fn join_infers_the_columns_of_a_pipe() {
    let folder = Folder::with(&[("b.csv", "k,s,name\n7,2,x\n")]);
    let join = "join - b.csv --on k --time s --time-unit s --after 5s";
    folder.assert_fails(&format!("tidejoin {join} < b.csv"), 2, &["Give --delay"]);
    let mut running = folder.start(&format!("{join} --delay 1s --format json"));
    let mut input = running.child.stdin.take().unwrap();
    for price in ["3", "3.5"] {
        writeln!(input, r#"{{"k":7,"s":1,"price":{price}}}"#).unwrap();
        assert_eq!(
            running.line(),
            format!(r#"{{"k":7,"s":1,"price":{price},"s_right":2,"name":"x"}}"#)
        );
    }
    drop(input);
    running.assert_exits(0, "");
    let table = folder.output(&format!(
        "(printf 'k,s\\n7,1\\n'; sleep .5; echo 7,2) | tidejoin {join} --delay 1s --format table"
    ));
    assert_eq!(
        table.lines().skip(3).collect::<Vec<_>>(),
        ["| 7 | 1 | 2       | x    |", "| 7 | 2 | 2       | x    |"]
    );
}

#[test]
fn a_followed_file_is_resumed_rotated_and_truncated() {
    let folder = Folder::with(&[("b.csv", "id,k,s\n10,7,2\n")]);
    let (a, mut append) = followed(&folder, "a.csv");
    let sql = job(&a, "'connector' = 'filesystem', 'path' = 'b.csv'", "");
    append(&("1,7,0\n".to_owned() + &"\n".repeat(5_000) + "2,7,"));
    let mut running = started(&folder, &sql, "--state state");
    running.expect(&["1,10"]);
    running.signal("TERM");
    running.assert_exits(0, "");
    let running = started(&folder, &sql, "--state state");
    append("0\n");
    running.expect(&["2,10"]);
    folder.output("mv a.csv a.csv.1; printf 'k,id,s\\n7,4,0\\n' > a.csv");
    append("3,7,0\n");
    running.expect(&["3,10", "4,10"]);
    folder.output("printf 'id,k,s\\n555,7,0\\n' > a.csv");
    running.expect(&["555,10"]);
    running.wait_for_log("was truncated");
    folder.output("for id in 6 7; do mv a.csv a.csv.$id; printf \"id,k,s\\n$id,7,0\\n\" > a.csv; sleep 0.4; done");
    running.expect(&["6,10", "7,10"]);
    folder.write("a.csv", "8,7,0\n");
    running.wait_for_log("no header");
}

#[test]
fn a_quiet_input_is_named_and_a_full_state_pauses_the_others() {
    let rows =
        (0..200_000).fold(HEADER.into(), |text: String, id| text + &format!("{id},{id},{id}\n"));
    let folder = Folder::with(&[("a.csv", &rows)]);
    let (b, mut to_b) = pipe(&folder, "b");
    let sql = job("'connector' = 'filesystem', 'path' = 'a.csv'", &b, "");
    let mut running =
        started(&folder, &format!("SET 'state.max-bytes' = '1MB'; {sql}"), "--workers 2");
    running.wait_for_log("the state is full, so reading is waiting for b of b");
    to_b("1,199999,199999\n");
    assert!((0..200_000).any(|_| running.line() == "199999,1"));
    running.signal("TERM");
    running.assert_exits(0, "'scan.watermark.idle-timeout'");
    folder.write(
        "job.sql",
        format!(
            "SET 'state.max-bytes' = '1MB'; {}",
            sql.replace("'b'", "'a.csv'").replace("'2' SECOND", "'9' DAY")
        ),
    );
    folder.assert_fails(
        "tidejoin run job.sql",
        1,
        &["past the 'state.max-bytes' of 1048576", "waits for a.csv"],
    );
}

#[test]
fn a_monitored_name_that_is_used_again_is_read_again() {
    let folder = Folder::with(&[("in/a.csv", "n\n1\n")]);
    let options = ", 'format' = 'csv', 'source.monitor-interval' = '20ms'";
    folder.write("job.sql", crate::table("t", "n INT", "in", options) + "SELECT n FROM t");
    let start = || folder.start("run job.sql --state state --checkpoint-interval 20ms");
    let deliver = |text: &str| folder.output(&format!("printf '{text}' > new; mv new in/a.csv"));
    let mut running = start();
    running.expect(&["n", "1"]);
    deliver(r"n\n2\n");
    running.expect(&["2"]);
    folder.output("rm in/a.csv; sleep 0.1");
    deliver(r"n\n3\n");
    running.expect(&["3"]);
    deliver(r"n\n3\n4\n");
    running.expect(&["4"]);
    running.signal("TERM");
    running.assert_exits(0, "");
    deliver(r"n\n5\n");
    let running = start();
    running.expect(&["n", "5"]);
    running.expect_silence();
}

/// A job that prints the seconds in the files of the directory `in`.
fn monitoring() -> Folder {
    let columns = "s INT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts";
    let options = ", 'format' = 'csv', 'source.monitor-interval' = '10ms'";
    let job = crate::table("t", columns, "in", options) + "SELECT s FROM t";
    Folder::with(&[("in/0.csv", "s\n0\n"), ("job.sql", &job)])
}

#[test]
fn files_that_come_in_order_are_not_late_whichever_process_opens_them_first() {
    const FILES: usize = 30;
    let folder = monitoring();
    let running = folder.start("run job.sql --processes 3 --workers 1");
    running.expect(&["s", "0"]);
    for burst in 0..10 {
        let seconds = Vec::from_iter((1..=FILES).map(|file| (burst * FILES + file).to_string()));
        seconds
            .iter()
            .for_each(|s| folder.write(&format!("next/{s:0>4}.csv"), format!("s\n{s}\n")));
        folder.output(&format!("mv next in/{burst}"));
        running.expect(&Vec::from_iter(seconds.iter().map(String::as_str)));
    }
}

#[test]
fn a_file_that_is_found_during_a_stop_costs_no_checkpoint() {
    let folder = monitoring();
    folder.write(
        "job.sql",
        folder.read("job.sql").replace(
            "SELECT",
            &(crate::table("o", "s INT", "out", ", 'format' = 'csv'") + "INSERT INTO o SELECT"),
        ),
    );
    folder.write_cluster(2);
    let run = "run job.sql --checkpoint-interval 1h --verbose";
    let mut members = [0, 1].map(|process| folder.member(run, process));
    wait_until("the first row", || folder.shell("ls -A out").stdout.contains("part"));
    members[1].signal("STOP");
    members[0].signal("TERM");
    folder.output("mkdir next; for s in 1 2 3 4; do printf \"s\\n$s\\n\" > next/$s.csv; done; mv next in; sleep 0.5");
    members[1].signal("CONT");
    members.iter_mut().for_each(|member| member.assert_exits(0, ""));
    assert!(folder.committed("out").contains(&"0".to_owned()));
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let folder = Folder::with(&[("t.csv", "n\n1\nNA\n")]);
    assert_eq!(
        folder.output("tidejoin sql \"SELECT min(n) AS n FROM 't.csv'\" 2>/dev/full"),
        "n\n1\n"
    );
}

#[test]
fn late_and_rejected_rows_are_logged_as_they_come_and_totals_need_no_watermark() {
    let folder = Folder::with(&[("t.csv", "t\n5\n1\nx\n2\n")]);
    let options = ", 'source.follow' = 'true', 'on-error' = 'reject'";
    let timed = crate::table(
        "t",
        "t INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts",
        "t.csv",
        options,
    );
    folder.write("job.sql", timed + "SELECT t FROM t");
    let running = folder.start("run job.sql");
    running.wait_for_log("t: 2 rows came late. The last, at t.csv, line 5, is 3s behind");
    running.wait_for_log("t: rejected 1 row, such as that at t.csv, line 4: column t: 'x'");
    folder.write(
        "job.sql",
        crate::table("t", "t INT", "t.csv", options) + "SELECT sum(t) AS total FROM t",
    );
    let running = folder.start("run job.sql");
    while running.line() != "8,1" {}
}

#[test]
fn a_row_that_a_sink_refuses_is_named_or_skipped() {
    let folder = Folder::with(&[("t.csv", "a,b\n1,1\n2,\n3,300\n4,4\n")]);
    let job = |options: &str| {
        crate::table("t", "a INT, b INT", "t.csv", "")
            + &crate::table("o", "a INT, b TINYINT NOT NULL", "o.csv", options)
            + "INSERT INTO o SELECT * FROM t"
    };
    folder.write("job.sql", job(""));
    folder.assert_fails("tidejoin run job.sql", 1, &["The row is '2,'", "'on-error' = 'reject'"]);
    assert!(folder.job(&job(", 'on-error' = 'reject'")).stderr.contains("o: 2 rows refused"));
    assert_eq!(folder.read("o.csv"), "a,b\n1,1\n4,4\n");
}

#[test]
fn numbers_that_a_pipe_keeps_as_text_are_warned_of() {
    let folder = Folder::with(&[("a.csv", "v,ts\n9,2026-03-04 10:00\n")]);
    let join = "tidejoin join a.csv - --time ts --delay 1s --agg 'max(v) AS most'";
    assert!(folder.shell(&format!("(cat a.csv; sleep 3) | {join}")).stderr.contains("TRY_CAST"));
}

#[test]
fn the_events_of_a_rotated_file_come_after_those_before_it() {
    let event = |value: i32| format!("{{\"op\":\"u\",\"after\":{{\"id\":1,\"v\":{value}}}}}\n");
    let folder = Folder::with(&[("in/a.json", &(event(1) + &event(1) + &event(1)))]);
    let options = ", 'format' = 'debezium-json', 'source.follow' = 'true'";
    let table = crate::table("t", "id INT PRIMARY KEY, v INT", "in/*.json", options);
    folder.write("job.sql", table + "SELECT v FROM t");
    let mut running = folder.start("run job.sql --state state");
    running.expect(&["v,_diff", "1,1"]);
    folder.output("mv in/a.json in/a.old");
    folder.write("in/a.json", event(2));
    running.expect(&["1,-1", "2,1"]);
    running.signal("TERM");
    running.assert_exits(0, "");
    let running = folder.start("run job.sql --state state");
    folder.output(&format!("printf '{}' >> in/a.json", event(3)));
    running.expect(&["v,_diff", "2,-1", "3,1"]);
}

#[test]
fn a_followed_file_that_is_deleted_ends_and_its_name_can_be_used_again() {
    let folder = Folder::with(&[("in/a.csv", "n\n1\n2")]);
    let options =
        ", 'format' = 'csv', 'source.follow' = 'true', 'source.monitor-interval' = '20ms'";
    folder.write("job.sql", crate::table("t", "n INT", "in", options) + "SELECT n FROM t");
    let mut running = folder.start("run job.sql --state state");
    running.expect(&["n", "1"]);
    folder.output("rm in/a.csv");
    running.expect(&["2"]);
    running.wait_for_log("in the middle of a line");
    folder.output(r"printf 'n\n1\n23\n4' > new; mv new in/a.csv");
    running.expect(&["1", "23"]);
    folder.output("rm in/a.csv");
    running.expect(&["4"]);
    folder.output(r"printf 'n\n5\n' > new; mv new in/b.csv");
    running.expect(&["5"]);
    running.signal("TERM");
    running.assert_exits(0, "");
    let running = folder.start("run job.sql --state state");
    folder.output("echo 6 >> in/b.csv");
    running.expect(&["n", "6"]);
}
