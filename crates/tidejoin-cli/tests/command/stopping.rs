//! Whatever a job is doing, it stops at a signal, and its checkpoints keep coming.

use crate::running::wait_until;
use crate::{Folder, table};

const ROWS: usize = 1_800;

/// All the rows of two files have one key and one time, and their pairs are counted.
fn fan_out() -> Folder {
    let rows = format!("id,t\n{}", String::from_iter((0..ROWS).map(|id| format!("{id},0\n"))));
    let columns = "id INT, t INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts";
    let job = table("a", columns, "t.csv", "")
        + &table("b", columns, "t.csv", "")
        + &table("totals", "n BIGINT, total BIGINT", "totals", ", 'format' = 'csv'")
        + "INSERT INTO totals SELECT count(*), sum(CAST(a.id AS BIGINT) * b.id) FROM a FULL JOIN b ON a.ts = b.ts
           WHERE coalesce(reverse(CAST(a.id + b.id AS STRING)), '') <> 'x' GROUP BY TUMBLE(coalesce(a.ts, b.ts), INTERVAL '1' DAY)";
    Folder::with(&[("t.csv", &rows), ("job.sql", &job)])
}

#[test]
fn a_fan_out_is_checkpointed_midway_and_resumed_exactly() {
    let (folder, run) =
        (fan_out(), "run job.sql --state state --checkpoint-interval 50ms --stats stats.json -v");
    for (flags, signal) in
        [("--workers 1", "TERM"), ("--workers 3", "KILL"), ("--processes 2", "INT")]
    {
        let mut running = folder.start(&format!("{run} {flags}"));
        running.wait_for_log("committed checkpoint");
        running.signal(signal);
        if signal != "KILL" {
            running.assert_exits(0, "");
            assert!(folder.read("stats.json").contains("\"finished\": false"), "{flags}");
        }
    }
    folder.start(run).assert_exits(0, "resuming");
    let sum = ROWS * (ROWS - 1) / 2;
    assert_eq!(folder.committed("totals"), [format!("{},{}", ROWS * ROWS, sum * sum)]);
}

#[test]
fn a_fan_out_without_state_stops_too() {
    let folder = fan_out();
    let mut running = folder.start("run job.sql");
    wait_until("the start", || folder.path().join("totals").exists());
    std::thread::sleep(std::time::Duration::from_millis(500));
    running.signal("INT");
    running.assert_exits(0, "no file is written");
}

/// A job that takes minutes over one batch.
fn every_pair() -> Folder {
    let rows = format!("id,t\n{}", String::from_iter((0..60_000).map(|id| format!("{id},0\n"))));
    let columns = "id INT, t INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts";
    let job = table("a", columns, "t.csv", "")
        + &table("b", columns, "t.csv", "")
        + &table("totals", "n BIGINT", "totals", ", 'format' = 'csv'")
        + "INSERT INTO totals SELECT (SELECT count(*) FROM b WHERE a.ts = b.ts AND (a.id + b.id) % 7 = 0) FROM a";
    Folder::with(&[("t.csv", &rows), ("job.sql", &job)])
}

#[test]
fn a_signal_to_any_host_abandons_a_cluster() {
    let folder = every_pair();
    folder.write_cluster(2);
    let mut members = [0, 1].map(|process| folder.member("run job.sql", process));
    wait_until("the start", || folder.path().join("totals").exists());
    std::thread::sleep(std::time::Duration::from_millis(1_500));
    members[1].signal("TERM");
    members[0].assert_exits(0, "no file is written");
    members[1].assert_exits(0, "");
    assert!(folder.committed("totals").is_empty());
}

#[test]
fn a_subquery_that_tests_every_pair_is_abandoned() {
    for flags in ["--workers 2", "--processes 2"] {
        let folder = every_pair();
        let mut running = folder.start(&format!("run job.sql {flags} --stats stats.json"));
        wait_until("the start", || folder.path().join("totals").exists());
        std::thread::sleep(std::time::Duration::from_millis(1_500));
        running.signal("TERM");
        running.assert_exits(0, "no file is written");
        assert!(folder.committed("totals").is_empty());
        assert!(!folder.read("stats.json").contains("\"read\": 0"), "{flags}");
    }
}

#[test]
fn the_measuring_of_disorder_stops() {
    let folder = Folder::with(&[("t/0.csv", &format!("t\n{}", "1\n".repeat(1 << 20)))]);
    folder.output("for n in $(seq 3000); do ln t/0.csv t/$n.csv; done");
    let columns = "t INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts";
    folder.write(
        "job.sql",
        table("t", columns, "t", ", 'format' = 'csv', 'scan.watermark.measure' = 'true'")
            + "SELECT t FROM t",
    );
    let mut running = folder.start("run job.sql --state state");
    wait_until("the start", || folder.path().join("state/manifests").exists());
    running.signal("INT");
    running.assert_exits(0, "");
}
