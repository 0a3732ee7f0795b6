//! Processes that are killed, frozen and stopped, alone and in clusters.

use std::io::Write;
use std::net::TcpListener;

use crate::Folder;
use crate::running::{Running, signal, wait_until};

const ROWS: usize = 600;
const RUN: &str = "run job.sql --state state --checkpoint-interval 50ms";

/// A job of three seconds. Row `i` of `a` matches row `i + 2` of `b`, unless `i` is a multiple of 3.
pub fn paced() -> (Folder, Vec<String>) {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (id INT, k INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'filesystem', 'path' = '{name}.csv', 'scan.rows-per-second' = '200');"
        )
    };
    let job = table("a") + &table("b")
        + "CREATE TABLE pairs (a INT, b INT) WITH ('connector' = 'filesystem', 'path' = 'pairs', 'format' = 'csv');
           INSERT INTO pairs SELECT a.id, b.id FROM a LEFT JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '40' SECOND";
    let file = |key: fn(usize) -> usize| {
        (0..ROWS).fold("id,k\n".into(), |text: String, id| text + &format!("{id},{}\n", key(id)))
    };
    let (a, b) = (file(|id| if id % 3 == 0 { ROWS } else { id + 2 }), file(|id| id));
    let mut rows: Vec<_> = (0..ROWS)
        .map(|id| {
            if id % 3 == 0 || id + 2 >= ROWS {
                format!("{id},")
            } else {
                format!("{id},{}", id + 2)
            }
        })
        .collect();
    rows.sort();
    (Folder::with(&[("job.sql", &job), ("a.csv", &a), ("b.csv", &b)]), rows)
}

impl Folder {
    pub fn wait_for_more_rows(&self) {
        let before = self.committed("pairs").len();
        wait_until("more rows", || self.committed("pairs").len() > before);
    }

    pub fn write_cluster(&self, processes: usize) {
        let listeners: Vec<_> =
            (0..processes).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let hosts: Vec<_> =
            listeners.iter().map(|listener| listener.local_addr().unwrap().to_string()).collect();
        self.write("cluster.toml", format!("hosts = {hosts:?}\nworkers = 2\ntls = true\n"));
    }

    pub fn member(&self, run: &str, process: usize) -> Running {
        self.start(&format!(
            "TIDEJOIN_SECRET=test-only {run} --cluster cluster.toml --process {process}"
        ))
    }
}

fn children(parent: &Running) -> Vec<u32> {
    let listed = std::process::Command::new("pgrep")
        .args(["-P", &parent.child.id().to_string()])
        .output()
        .unwrap();
    String::from_utf8(listed.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_job_outlives_kills_stops_and_a_second_run() {
    let (folder, rows) = paced();
    for (workers, name) in [(1, "KILL"), (3, "TERM"), (2, "INT")] {
        let mut running = folder.start(&format!("{RUN} --workers {workers}"));
        folder.wait_for_more_rows();
        folder.start(RUN).assert_exits(1, "another run is using");
        running.signal(name);
        if name != "KILL" {
            running.assert_exits(0, "");
        }
    }
    folder.start(&format!("{RUN} --processes 2 --stats stats.json")).assert_exits(0, "resuming");
    folder.start(RUN).assert_exits(0, "finished already");
    assert_eq!(folder.committed("pairs"), rows);
    assert!(folder.read("stats.json").contains(&format!("\"written\": {ROWS}")));
}

#[test]
fn a_stop_without_state_leaves_no_file() {
    let (folder, _) = paced();
    let mut running = folder.start("run job.sql");
    wait_until("a hidden part", || {
        folder.path().join("pairs").read_dir().is_ok_and(|mut files| files.next().is_some())
    });
    running.signal("INT");
    running.assert_exits(0, "no file is written");
    assert_eq!(folder.output("ls -A pairs"), "");
}

#[test]
fn a_checkpoint_that_cannot_be_written_costs_nothing() {
    let (folder, rows) = paced();
    // Writes past the first kilobyte of a file fail, as they would on a full disk.
    folder.assert_fails(
        &format!("trap '' XFSZ; ulimit -f 1; tidejoin {RUN}"),
        1,
        &["cannot write a checkpoint in state"],
    );
    folder.output(&format!("tidejoin {RUN}"));
    assert_eq!(folder.committed("pairs"), rows);
}

#[test]
fn a_cluster_waits_for_a_dead_or_frozen_process_and_turns_strangers_away() {
    let (folder, rows) = paced();
    folder.write_cluster(3);
    let mut members = vec![folder.member(RUN, 0), folder.member(RUN, 1)];
    folder.write("other.sql", folder.read("job.sql").replace("'40'", "'41'"));
    for (run, reason) in [
        ("run other.sql --state state", "another job"),
        ("run job.sql --state state --workers 3", "of 3 workers"),
    ] {
        let _stranger = folder.member(run, 2);
        members[0].wait_for_log(reason);
    }
    members.push(folder.member(RUN, 2));
    folder.wait_for_more_rows();
    members[0].signal("KILL");
    members[1].wait_for_log("will resume");
    members[0] = folder.member(RUN, 0);
    folder.wait_for_more_rows();
    members[2].signal("STOP");
    wait_until("a heartbeat to be missed", || {
        members.iter().any(|member| member.log().contains("has been silent for 10 s"))
    });
    members[2].signal("CONT");
    members.iter_mut().for_each(|member| member.assert_exits(0, ""));
    assert_eq!(folder.committed("pairs"), rows);
}

#[test]
fn a_cluster_does_not_start_over_if_its_state_is_lost_while_it_waits() {
    let (folder, _) = paced();
    folder.write_cluster(2);
    let mut members = [0, 1].map(|process| folder.member(RUN, process));
    folder.wait_for_more_rows();
    members[1].signal("KILL");
    members[0].wait_for_log("will resume");
    folder.output("sleep 1; rm -r state/*");
    members[1] = folder.member(RUN, 1);
    members[0].assert_exits(1, "state has lost checkpoint");
}

#[test]
fn processes_that_would_read_a_file_differently_do_not_form_a_cluster() {
    let job = "CREATE TABLE t WITH ('path' = 't', 'format' = 'csv', 'encoding' = '${E}'); SELECT * FROM t";
    let rows = "id,n\n1,2\n";
    let folder = Folder::with(&[
        ("one/job.sql", job),
        ("one/t/b.csv", rows),
        ("other/job.sql", job),
        ("other/t/a.csv", "n,id\n3,4\n"),
        ("other/t/b.csv", rows),
    ]);
    folder.write("wider/job.sql", job.replace('*', "id"));
    folder.write("narrow/job.sql", job.replace('*', "id"));
    folder.output("cp -r other/t wider; cp -r one/t narrow");
    folder.write_cluster(2);
    let alike = [("narrow", 0), ("wider", 1)];
    for mut member in
        alike.map(|(name, at)| folder.member(&format!("E=utf-8 run {name}/job.sql"), at))
    {
        member.assert_exits(0, "");
    }
    for other in [
        "E=utf-8 run other/job.sql",
        "E=latin1 run one/job.sql",
        "E=utf-8 run one/job.sql --spreadsheet",
    ] {
        folder.write_cluster(2);
        let (first, _second) =
            (folder.member("E=utf-8 run one/job.sql", 0), folder.member(other, 1));
        first.wait_for_log("has inferred other columns");
    }
}

#[test]
fn a_pipe_is_read_on_from_where_it_was_when_another_process_died() {
    let job = "CREATE TABLE t (id INT, n INT) WITH ('path' = '-', 'format' = 'csv');
               CREATE TABLE pairs WITH ('path' = 'pairs', 'format' = 'csv') AS SELECT * FROM t";
    let folder = Folder::with(&[("job.sql", job)]);
    folder.write_cluster(2);
    let (mut first, second) = (folder.member(RUN, 0), folder.member(RUN, 1));
    let mut pipe = first.child.stdin.take().unwrap();
    pipe.write_all(b"id,n\n1,10\n2").unwrap();
    wait_until("a row", || folder.committed("pairs").len() == 1);
    drop(second);
    first.wait_for_log("will resume");
    let _second = folder.member(RUN, 1);
    first.wait_for_log("resuming from");
    pipe.write_all(b"2,20\n").unwrap();
    drop(pipe);
    first.assert_exits(0, "");
    assert_eq!(folder.committed("pairs"), ["1,10", "22,20"]);
}

#[test]
fn inferred_columns_keep_their_order_when_another_file_comes_first() {
    let job = "CREATE TABLE t (WATERMARK FOR ts AS ts) WITH ('path' = 't', 'format' = 'csv');
               CREATE TABLE pairs (price INT, n INT, ts TIMESTAMP) WITH ('path' = 'pairs', 'format' = 'csv');
               INSERT INTO pairs SELECT * FROM t";
    let folder =
        Folder::with(&[("job.sql", job), ("t/m.csv", "price,n,ts\n100,7,2026-01-01 00:00\n")]);
    let run = "tidejoin run job.sql --state state --at-end suspend";
    folder.output(run);
    folder.write("t/b.csv", "n,price,ts\n8,200,2026-01-02 00:00\n");
    folder.output(run);
    folder.write("all.sql", job.lines().next().unwrap().to_owned() + "SELECT * FROM t");
    let all = "tidejoin run all.sql --state all --at-end suspend";
    folder.output(all);
    for (name, added) in [("t/a2.csv", "x,y"), ("t/a1.csv", "y,x")] {
        folder.write(name, format!("{added},ts\n1,2,2026-01-03 00:00\n"));
        assert!(folder.output(all).starts_with("n,price,ts,x,y\n"), "{name}");
    }
    assert_eq!(
        folder.committed("pairs"),
        ["100,7,2026-01-01T00:00:00", "200,8,2026-01-02T00:00:00"]
    );
}

#[test]
fn without_state_a_lost_process_is_named_and_an_error_reaches_all() {
    let (folder, _) = paced();
    folder.write_cluster(2);
    let (mut first, second) = (folder.member("run job.sql", 0), folder.member("run job.sql", 1));
    wait_until("the start", || folder.path().join("pairs").exists());
    drop(second);
    first.assert_exits(1, "process 1 (127.0.0.1:");
    folder.write("b.csv", folder.read("b.csv").replace("\n30,", "\nx,"));
    for mut member in [0, 1].map(|process| folder.member("run job.sql", process)) {
        member.assert_exits(1, "b.csv, line 32");
    }
}

#[test]
fn local_processes_are_replaced_and_never_outlive_their_parent() {
    let (folder, rows) = paced();
    let parent = folder.start(&format!("{RUN} --processes 3 --workers 1"));
    folder.wait_for_more_rows();
    signal(children(&parent)[0], "KILL");
    parent.wait_for_log("resuming");
    folder.wait_for_more_rows();
    let orphans = children(&parent);
    assert_eq!(orphans.len(), 2);
    drop(parent);
    wait_until("the children to end", || !orphans.iter().any(|id| folder.is_running(*id)));
    folder.start(RUN).assert_exits(0, "");
    assert_eq!(folder.committed("pairs"), rows);
}

#[test]
fn many_processes_agree_that_the_job_has_ended() {
    let (folder, rows) = paced();
    folder.write("job.sql", folder.read("job.sql").replace("'200'", "'1000000'"));
    folder.start(&format!("{RUN} --processes 4 --workers 4")).assert_exits(0, "");
    assert_eq!(folder.committed("pairs"), rows);
}

#[test]
fn options_that_do_not_fit_together_are_refused() {
    let (folder, _) = paced();
    folder.write("open.toml", "hosts = [\"192.0.2.1:2101\"]");
    folder.write("typo.toml", "host = []");
    for (flags, words) in [
        ("--at-end suspend", "needs --state"),
        ("--process 1", "go together"),
        ("--processes 0", "a process or more"),
        ("--checkpoint-interval 0s", "above zero"),
        ("--state ftp://state", "give a directory"),
        ("--cluster open.toml --process 0", "TIDEJOIN_SECRET"),
        ("--cluster open.toml --process 1", "there is no process 1"),
        ("--cluster typo.toml --process 0", "unknown field `host`"),
    ] {
        folder.assert_fails(&format!("TIDEJOIN_SECRET= tidejoin run job.sql {flags}"), 2, &[words]);
    }
    folder.assert_fails(
        "tidejoin join a.csv b.csv --time id --time-unit s --state s -o out.csv",
        2,
        &["a directory"],
    );
}

#[test]
fn the_sample_cluster_file_runs() {
    let folder = Folder::with(&[]);
    let member = |process| {
        folder.start(&format!(
            "example unpaid-orders --cluster {}/configs/local-cluster.toml --process {process}",
            crate::ROOT
        ))
    };
    let (mut first, mut second) = (member(0), member(1));
    second.assert_exits(0, "");
    first.assert_exits(0, "rows written");
    assert!(first.line().starts_with("order_id"));
}

#[test]
fn a_damaged_checkpoint_is_an_error_on_any_number_of_workers() {
    let (folder, _) = paced();
    let mut running = folder.start(&format!("{RUN} --workers 4"));
    folder.wait_for_more_rows();
    running.signal("TERM");
    running.assert_exits(0, "");
    // Only some workers read the first bytes.
    folder.output("for file in state/data/*; do printf damage | dd of=$file conv=notrunc; done");
    for flags in ["--workers 4", "--workers 8", "--processes 2 --workers 2"] {
        folder.start(&format!("{RUN} {flags}")).assert_exits(1, "is damaged");
    }
}

#[test]
fn a_new_file_does_not_keep_a_run_from_the_new_rows_of_an_old_one() {
    let job =
        "CREATE TABLE t (id INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts)
               WITH ('path' = 't', 'format' = 'csv'); SELECT id FROM t";
    let folder = Folder::with(&[("job.sql", job), ("t/a.csv", "id,s\n1,1\n")]);
    folder.output("tidejoin run job.sql --state state --at-end suspend");
    folder.output("echo 2,2 >> t/a.csv; printf 'id,s\\n3,3\\n' > t/b.csv");
    assert_eq!(
        crate::sorted(&folder.output("tidejoin run job.sql --state state")),
        ["id", "2", "3"]
    );
}

#[test]
fn held_durations_are_not_read_in_another_unit() {
    let folder = Folder::with(&[("b.csv", "s\n1\n")]);
    let write = |unit: &str| {
        folder.python(&format!(
            "import os, pyarrow as pa, pyarrow.parquet as pq
os.makedirs('a', exist_ok=True)
pq.write_table(pa.table({{'s': [1], 'd': pa.array([5], pa.duration('{unit}'))}}), 'a/{unit}.parquet')"
        ))
    };
    let join =
        "tidejoin join a b.csv --time s --time-unit s --after 1m --state state --at-end suspend";
    write("us");
    folder.output(join);
    write("ns");
    folder.assert_fails(join, 2, &["write a job that declares them"]);
}
