//! Jobs that do not fit in their memory, and files in no order.

use serde_json::Value;

use crate::running::wait_until;
use crate::{Folder, sorted, table};

const ROWS: u64 = 30_000;
const COLUMNS: &str = "id BIGINT, k BIGINT, note STRING, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts";
const MEASURED: &str = ", 'scan.watermark.measure' = 'true'";
const LEFT_JOIN: &str = "SELECT a.id, b.id FROM a LEFT JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '2' HOUR";

/// Rows in time order, or in none. Three have each time.
fn file(seed: u64, is_shuffled: bool) -> String {
    let row = |line: u64| {
        let id = if is_shuffled { line * 7_919 % ROWS } else { line };
        format!("{id},{},note {},{}\n", (id * id + seed * id) % 10_007, id % 97, id / 3)
    };
    ["id,k,note,s\n".into()].into_iter().chain((0..ROWS).map(row)).collect()
}

fn inputs(is_shuffled: bool) -> (Folder, String) {
    let folder =
        Folder::with(&[("a.csv", &file(1, is_shuffled)), ("b.csv", &file(2, is_shuffled))]);
    (folder, table("a", COLUMNS, "a.csv", MEASURED) + &table("b", COLUMNS, "b.csv", MEASURED))
}

impl Folder {
    fn spilled_bytes(&self) -> u64 {
        serde_json::from_str::<Value>(&self.read("stats.json")).unwrap()["spilled_bytes"]
            .as_u64()
            .unwrap()
    }

    /// Runs a command with plenty of memory, and with too little. Returns its rows.
    fn same_in_little_memory(&self, command: &str) -> String {
        let expected = self.output(&format!("{command} --stats stats.json"));
        assert_eq!(self.spilled_bytes(), 0);
        let found =
            self.output(&format!("{command} --stats stats.json --memory 1MB --spill spill"));
        assert!(sorted(&found) == sorted(&expected), "{command}: {}", self.read("job.sql"));
        assert!(self.spilled_bytes() > 0, "{command}: {}", self.read("job.sql"));
        assert_eq!(self.output("ls -A spill"), "");
        expected
    }
}

#[test]
fn every_kind_of_state_spills() {
    let (folder, tables) = inputs(false);
    let fixed = table("fixed", "k BIGINT, note STRING", "b.csv", "");
    for query in [
        LEFT_JOIN,
        "SELECT a.id, b.id FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts >= b.ts",
        "SELECT a.id, b.id FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts < b.ts",
        "SELECT id, (SELECT sum(b.id) FROM b WHERE a.k = b.k AND b.ts <= a.ts) AS total FROM a",
        "SELECT id, lead(note) OVER (PARTITION BY k ORDER BY ts) AS next FROM a",
        "SELECT k, count(DISTINCT note), max(id) FROM a GROUP BY k",
        "SELECT k, count(*) FROM a GROUP BY k, SESSION(ts, INTERVAL '1' HOUR)",
        "SELECT a.id, fixed.note FROM a JOIN fixed ON a.k = fixed.k",
    ] {
        folder.write("job.sql", format!("{tables}{fixed}{query}"));
        folder.same_in_little_memory("tidejoin run job.sql --workers 2");
    }
    folder.write("job.sql", format!("{tables}SELECT id, note FROM a ORDER BY note DESC, k"));
    let ordered = folder.output("tidejoin run job.sql --memory 1MB");
    assert!(ordered == folder.same_in_little_memory("tidejoin run job.sql"));
    folder.write("job.sql", tables + LEFT_JOIN);
    folder.same_in_little_memory("tidejoin run job.sql --processes 2 --workers 2");
}

#[test]
fn sorting_keeps_ties_offsets_and_bad_rows() {
    let (folder, _) = inputs(true);
    folder.write("a.csv", file(1, true).replace(",note 5,", ",note 5,x"));
    let tables = table("a", COLUMNS, "a.csv", &format!("{MEASURED}, 'on-error' = 'reject'"));
    let query = "SELECT id, lag(id) OVER (PARTITION BY note ORDER BY ts), row_number() OVER (PARTITION BY s ORDER BY ts)
                 FROM a UNION ALL SELECT _offset, NULL, NULL FROM rejected(a)";
    folder.write("job.sql", tables + query);
    let rows = folder.same_in_little_memory("tidejoin run job.sql");
    assert_eq!(rows.lines().count() as u64, 1 + ROWS);
    folder.write("a.csv", file(1, true));
    let join = "tidejoin join a.csv b.csv --on note,k --time s --time-unit s --mode asof --unpaired u.jsonl";
    folder.same_in_little_memory(join);
    let (unpaired, b) = (folder.read("u.jsonl"), folder.read("b.csv"));
    let lines = Vec::from_iter(b.lines());
    assert!(unpaired.lines().count() > 1_000);
    for row in unpaired.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let line = lines[row["_offset"].as_u64().unwrap() as usize - 1];
        assert!(line.starts_with(&format!("{},", row["id"])), "{row}");
    }
}

#[test]
fn kills_lose_nothing_that_is_sorted_or_spilled() {
    let (folder, tables) = inputs(true);
    folder.write("job.sql", format!("{tables}{LEFT_JOIN}"));
    let expected = folder.output("tidejoin run job.sql");
    let paced = tables.replace(MEASURED, &format!("{MEASURED}, 'scan.rows-per-second' = '6000'"));
    let sink = table("pairs", "a BIGINT, b BIGINT", "pairs", ", 'format' = 'csv'");
    folder.write("job.sql", format!("{paced}{sink}INSERT INTO pairs {LEFT_JOIN}"));
    let run = "run job.sql --state state --checkpoint-interval 50ms";
    for flags in [
        "--workers 2 --memory 1MB",
        "--workers 3 --memory 2MB",
        "--workers 2",
        "--workers 1 --memory 1MB",
    ] {
        let (before, job) =
            (folder.committed("pairs").len(), folder.start(&format!("{run} {flags}")));
        wait_until("more rows", || {
            let rows = folder.committed("pairs").len();
            rows > before + 1_000 || rows + 1 == expected.lines().count()
        });
        job.signal("KILL");
    }
    folder.output(&format!("tidejoin {run} --memory 1MB"));
    assert!(folder.committed("pairs") == sorted(&expected)[1..]);
}

#[test]
fn a_live_job_that_has_spilled_gives_its_rows() {
    let (folder, tables) = inputs(false);
    let query =
        "SELECT a.id, b.id FROM a ASOF JOIN b ON a.k = b.k AND a.ts >= b.ts WHERE a.s < 9999";
    folder.write("job.sql", format!("{tables}{query}"));
    let expected = folder.output("tidejoin run job.sql");
    let live = tables.replace(MEASURED, ", 'source.follow' = 'true'");
    let sink = table("pairs", "a BIGINT, b BIGINT", "pairs", ", 'format' = 'csv'");
    folder.write("job.sql", format!("{live}{sink}INSERT INTO pairs {query}"));
    let mut job =
        folder.start("run job.sql --checkpoint-interval 50ms --memory 1MB --stats stats.json");
    wait_until("all rows", || folder.committed("pairs") == sorted(&expected)[1..]);
    job.signal("TERM");
    job.assert_exits(0, "");
    assert!(folder.spilled_bytes() > 0);
}

#[test]
fn a_disk_that_takes_nothing_is_named() {
    let (folder, tables) = inputs(false);
    folder.write("job.sql", tables + LEFT_JOIN);
    folder.assert_fails(
        "tidejoin run job.sql --spill a.csv/spill",
        2,
        &["cannot spill to a.csv/spill"],
    );
    folder.assert_fails("tidejoin run job.sql --memory 512", 2, &["500MB"]);
    let limited =
        "trap '' XFSZ; ulimit -f 100; tidejoin run job.sql --memory 1MB --spill spill | wc -l";
    folder.assert_fails(limited, 1, &["cannot spill to spill", "--memory"]);
}

/// With checkpoints the files are sorted, and without them their rows are partitioned by key.
#[test]
fn large_files_in_no_order_give_the_same_rows_sorted_and_partitioned() {
    let file = |rows: u64, step: u64| -> String {
        let row = |line: u64| {
            let (id, key) = (line * 7_919 % rows, (line * line + step * line) % 2_003);
            let key = if key == 7 { String::new() } else { format!("a long key {key}") };
            format!("{id},{key},{}\n", id * step / 3 + 1)
        };
        ["id,k,s\n".into()].into_iter().chain((0..rows).map(row)).collect()
    };
    let folder = Folder::with(&[("a.csv", &file(3_000, 30)), ("b.csv", &file(90_000, 1))]);
    let columns =
        "id BIGINT, k STRING, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts";
    let tables =
        ["a", "b"].map(|name| table(name, columns, &format!("{name}.csv"), MEASURED)).concat();
    let near = "a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '1' HOUR AND a.ts";
    let jobs = [
        "SELECT a.id, b.id FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts >= b.ts",
        "SELECT a.id, b.id FROM a ASOF JOIN b ON a.k = b.k AND a.ts < b.ts AND a.id < b.id",
        &format!(
            "SELECT id, (SELECT sum(b.id) FROM b WHERE {near} AND b.id % 3 > 0) AS total FROM a"
        ),
        &format!("SELECT id, (SELECT avg(b.id * 1e-3) FROM b WHERE {near}) AS mean FROM a"),
        &format!("SELECT id, (SELECT last(b.id) FROM b WHERE {near}) AS latest FROM a"),
    ];
    let jobs = jobs.iter().enumerate().map(|(number, query)| {
        folder.write(&format!("{number}.sql"), format!("{tables}{query}"));
        format!("run {number}.sql")
    });
    let fixed =
        ["a", "b"].map(|name| table(name, "id INT, k STRING, s INT", &format!("{name}.csv"), ""));
    let query = "SELECT a.id, b.id FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.s <= b.s";
    folder.write("static.sql", fixed.concat() + query);
    let others = [
        "run static.sql",
        "join a.csv b.csv --on k --time s --time-unit s --after 10m --mode first",
    ];
    for (number, command) in jobs.chain(others.map(String::from)).enumerate() {
        let expected = folder.output(&format!("tidejoin {command} --state state{number}"));
        let found = folder.shell(&format!("tidejoin {command} --workers 3 --verbose"));
        assert!(found.stderr.contains("partitioned by key"), "{command}: {}", found.stderr);
        assert!(sorted(&found.stdout) == sorted(&expected), "{command}");
        assert!(expected.lines().count() > 1_000);
    }
    // One key, a left side that is the larger, and too little memory.
    for flags in ["a.csv b.csv", "b.csv a.csv --on k", "a.csv b.csv --on k --memory 8MB"] {
        let said =
            folder.shell(&format!("tidejoin join {flags} --time s --time-unit s --mode asof -v"));
        assert!(
            said.stdout.lines().count() > 3_000 && !said.stderr.contains("partitioned"),
            "{flags}"
        );
    }
}
