//! Edited jobs that go on from the old job's checkpoint, against the same jobs run from the start.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fastrand::Rng;
use tempfile::TempDir;
use tidejoin_graph::Stats;
use tidejoin_jobs::{Destination, Format, inspect};
use tidejoin_operators::{ErrorKind, Result};
use tidejoin_runtime::{AtEnd, Run};

use crate::{plan, summed};

fn joined(kind: &str, [low, high]: [i32; 2], columns: &str) -> String {
    format!(
        "SELECT {columns} FROM a {kind} JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts + INTERVAL '{low}' SECOND AND a.ts + INTERVAL '{high}' SECOND"
    )
}

/// Queries of three numbers, of which any may take another's place.
fn queries() -> Vec<String> {
    let near = [-4, 9];
    let pairs = joined("LEFT", near, "a.k, a.ts, a.v, b.id AS y");
    let windows =
        |kind: &str, sizes: &str| format!("TABLE({kind}(TABLE a, DESCRIPTOR(ts), {sizes}))");
    vec![
        joined("LEFT", near, "a.id, b.id, a.k"),
        joined("LEFT", near, "a.id, b.id, a.k * 2"),
        joined("LEFT", near, "a.id, b.id, a.v + b.v"),
        joined("LEFT", near, "a.id, b.id, a.k") + " WHERE a.v > 3",
        joined("FULL", near, "a.id, b.id, b.v"),
        joined("INNER", near, "a.id, b.id, a.k"),
        joined("INNER", [0, 5], "a.id, b.id, a.k"),
        joined("INNER", [-12, 20], "a.id, b.id, a.k"),
        format!("SELECT count(*), count(y), k FROM ({pairs}) GROUP BY k, date_trunc('minute', ts)"),
        format!("SELECT p.y, b.id, p.v FROM ({pairs}) p LEFT JOIN b ON b.v = p.v AND b.ts BETWEEN p.ts - INTERVAL '7' SECOND AND p.ts"),
        "SELECT count(*), sum(v), k FROM (SELECT k, v, ts + INTERVAL '40' SECOND AS ts FROM a UNION ALL SELECT k, v, ts FROM b) GROUP BY k, TUMBLE(ts, INTERVAL '10' SECOND)".into(),
        format!("SELECT count(*), max(id), k FROM {} GROUP BY k, window_start, window_end", windows("HOP", "INTERVAL '5' SECOND, INTERVAL '30' SECOND")),
        format!("SELECT id, v, k FROM {} QUALIFY row_number() OVER (PARTITION BY window_start, window_end ORDER BY v, id) < 3", windows("TUMBLE", "INTERVAL '20' SECOND")),
        "SELECT count(*), min(id), k FROM a GROUP BY k, SESSION(ts, INTERVAL '3' SECOND)".into(),
        "SELECT id, sum(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '15' SECOND PRECEDING), k FROM a".into(),
        "SELECT id, lag(id) OVER (PARTITION BY k ORDER BY ts), k FROM a".into(),
        "SELECT a.id, b.id, a.k FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts >= b.ts".into(),
        "SELECT id, (SELECT sum(b.v) FROM b WHERE b.k = a.k AND b.ts BETWEEN a.ts - INTERVAL '11' SECOND AND a.ts + INTERVAL '2' SECOND), k FROM a".into(),
        "SELECT id, k, v FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '3' SECOND)".into(),
        "SELECT a.id, b.id, n FROM a JOIN (VALUES (1, 5), (2, 6)) t (k, n) ON a.k = t.k JOIN b ON b.k = a.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '6' SECOND".into(),
    ]
}

/// Two inputs with late rows, each in a file that grows and in files that are added.
struct Site {
    folder: TempDir,
    rng: Rng,
    written: usize,
    /// The watermark's delay, in seconds.
    delay: u32,
}

impl Site {
    fn new(seed: u64) -> Self {
        Self { folder: TempDir::new().unwrap(), rng: Rng::with_seed(seed), written: 0, delay: 3 }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn add(&mut self, file: &str, rows: usize) {
        // One input may be far ahead of the other, or fall back.
        for (table, shift) in [("a", 0), ("b", self.rng.i64(-2..3) * 15)] {
            let path = self.path(table).join(file);
            let mut text = std::fs::read_to_string(&path).unwrap_or("id,k,v,s".into());
            text.truncate(text.trim_end().len());
            for id in self.written..self.written + rows {
                let second = 1_000 + id as i64 / 2 - self.rng.i64(0..6) + shift;
                text += &format!("\n{id},{},{},{second}", self.rng.u8(..8), self.rng.u8(..9));
            }
            // Many files have no line break at their end.
            text += if self.rng.bool() { "\n" } else { "" };
            std::fs::create_dir_all(self.path(table)).unwrap();
            std::fs::write(path, text).unwrap();
        }
        self.written += rows;
    }

    fn job(&self, queries: &[(&str, &str)]) -> tidejoin_jobs::Job {
        let input = |name: &str| {
            format!(
                "CREATE TABLE {name} (id INT, k INT, v INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts - INTERVAL '{}' SECOND) WITH ('path' = '{name}', 'format' = 'csv');",
                self.delay
            )
        };
        let output = |(name, query): &(&str, &str)| {
            format!(
                "CREATE TABLE {name} (x BIGINT, y BIGINT, z BIGINT) WITH ('path' = '{name}', 'format' = 'csv'); INSERT INTO {name} {query};"
            )
        };
        // Both inputs are always read, so that neither is ever new.
        let drain = "CREATE TABLE drain (id INT) WITH ('connector' = 'blackhole'); INSERT INTO drain SELECT id FROM a UNION ALL SELECT id FROM b;";
        plan(
            self.folder.path(),
            &(input("a") + &input("b") + drain + &String::from_iter(queries.iter().map(output))),
        )
        .unwrap()
    }

    fn state(&self) -> String {
        self.path("state").display().to_string()
    }

    fn run(&self, queries: &[(&str, &str)], at_end: AtEnd, mut run: Run) -> Result<Stats> {
        (run.options.state, run.options.at_end) = (Some(self.state()), at_end);
        self.job(queries)
            .run(&Run { batch_size: Some(200), ..run }, &(Destination::Blackhole, Format::CSV))
    }

    fn suspend(&self, query: &str, run: Run) {
        self.run(&[("out", query)], AtEnd::Suspend, run).unwrap();
    }

    /// Takes away the rows that have been published in a folder.
    fn take(&self, name: &str) -> String {
        let parts = self.path(name).read_dir().unwrap().map(|entry| entry.unwrap());
        let parts = parts.filter(|entry| entry.file_name().to_string_lossy().starts_with("part-"));
        let tables = Vec::from_iter(parts.map(|entry| {
            let text = std::fs::read_to_string(entry.path()).unwrap();
            std::fs::remove_file(entry.path()).unwrap();
            text
        }));
        if tables.is_empty() { String::new() } else { summed(&tables) }
    }

    fn refusal(&self, queries: &[(&str, &str)]) -> String {
        let before = inspect::summary(&self.state(), true).unwrap();
        let error = self.run(queries, AtEnd::Flush, upgrading(2)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert_eq!(inspect::summary(&self.state(), true).unwrap(), before);
        error.to_string()
    }

    fn forecast(&self, query: &str) -> serde_json::Value {
        serde_json::from_str(
            &self.job(&[("out", query)]).explain_upgrade(&self.state(), true).unwrap(),
        )
        .unwrap()
    }
}

fn upgrading(workers: usize) -> Run {
    Run { upgrade: true, ..Run::on(workers) }
}

/// What `new` writes after a cut, before which the job was `old`.
fn after_the_cut(seed: u64, old: &str, new: &str) -> String {
    let (mut site, mut rng) = (Site::new(seed), Rng::with_seed(seed));
    for file in ["0.csv", "0.csv", "1.csv"] {
        site.add(file, rng.usize(1..250));
        site.delay = rng.u32(1..5);
        site.suspend(old, Run::on(rng.usize(1..4)));
    }
    site.take("out");
    site.add(["1.csv", "2.csv"][rng.usize(..2)], 200);
    site.delay = rng.u32(1..5);
    let mut run = Run { serialize: rng.bool(), ..upgrading(rng.usize(1..4)) };
    run.options.memory = (seed.is_multiple_of(5)).then_some(2_000);
    for crash_at in [Some(rng.u64(..12)), Some(rng.u64(..30)), None] {
        match site.run(&[("out", new)], AtEnd::Flush, Run { crash_at, ..run.clone() }) {
            Err(error) if error.to_string().contains("on purpose") => {}
            outcome => assert!(
                outcome.unwrap_or_else(|error| panic!("{error}\n{old}\n{new}")).has_finished
            ),
        }
    }
    site.take("out")
}

#[test]
fn an_edited_job_writes_what_it_would_have_written_all_along() {
    let (all, mut rng) = (queries(), Rng::with_seed(23));
    let rounds = std::env::var("UPGRADE_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    for (seed, new) in (0..).zip(all.iter().cycle().take(rounds * all.len())) {
        // The first queries are much alike, so that some state is kept.
        let old = &all[rng.usize(..if seed % 2 == 0 { 10 } else { all.len() })];
        let expected = after_the_cut(seed, new, new);
        assert!(expected.lines().count() > 3, "{new}");
        assert_eq!(after_the_cut(seed, old, new), expected, "seed {seed}\n{old}\n{new}");
    }
}

#[test]
fn under_another_interval_each_preserved_row_is_answered_once() {
    for (seed, near) in
        (0..).zip([[-4, 2], [-4, 30], [-25, 9], [3, 9], [-30, -5], [12, 40]].repeat(2))
    {
        let (mut site, kind) = (Site::new(seed), if seed < 6 { "LEFT" } else { "FULL" });
        site.add("0.csv", 300);
        site.suspend(&joined(kind, [-4, 9], "a.id, b.id, 0"), Run::on(2));
        site.add("0.csv", 300);
        let mut run = upgrading(3);
        run.options.memory = (seed % 6 == 0).then_some(2_000);
        let stats =
            site.run(&[("out", &joined(kind, near, "a.id, b.id, 0"))], AtEnd::Flush, run).unwrap();
        let text = site.take("out");
        let rows = Vec::from_iter(text.lines().skip(1).map(|line| Vec::from_iter(line.split(','))));
        assert_eq!(BTreeSet::from_iter(&rows).len(), rows.len());
        for side in 0..if kind == "LEFT" { 1 } else { 2 } {
            let ids = |is_alone: bool| {
                let own = rows
                    .iter()
                    .filter(|row| !row[side].is_empty() && row[1 - side].is_empty() == is_alone);
                BTreeSet::from_iter(own.map(|row| row[side]))
            };
            let accepted = 600 - stats.sources[side].1.late as usize;
            assert!(ids(true).is_disjoint(&ids(false)), "{kind} {near:?}");
            assert_eq!(ids(true).len() + ids(false).len(), accepted, "{kind} {near:?}");
        }
    }
}

#[test]
fn a_rebuild_reads_as_little_at_any_age_and_needs_no_older_file() {
    let mut site = Site::new(1);
    for (file, rows) in [("0.csv", 1_000), ("1.csv", 9_000)] {
        site.add(file, rows);
        site.suspend(&queries()[0], Run::on(2));
        let forecast = site.forecast(&queries()[2]);
        assert_eq!(forecast["joins"][0]["upgrade"], "rebuilt");
        // The reach, the delay and the inputs' distance are under a minute, which has 120 rows.
        assert!(
            (26..240).contains(&forecast["upgrade"]["read_again"]["a"].as_u64().unwrap()),
            "{forecast}"
        );
    }
    std::fs::remove_file(site.path("a/0.csv")).unwrap();
    site.suspend(&queries()[2], upgrading(1));
    assert_eq!(site.forecast(&queries()[2])["joins"][0]["upgrade"], "kept");
    assert!(
        site.refusal(&[("out", &queries()[15])]).contains("0.csv was gone at an earlier start")
    );
    std::fs::write(site.path("a/1.csv"), "id,k,v,s\n").unwrap();
    assert!(
        site.refusal(&[("out", &queries()[0])]).contains("1.csv has been truncated or replaced")
    );
}

#[test]
fn a_result_that_changes_is_written_whole_to_a_new_place_or_not_at_all() {
    let total = |value: &str| format!("SELECT k, sum({value}), count(*) FROM a GROUP BY k");
    let (mut site, mut fresh) = (Site::new(2), Site::new(2));
    site.add("0.csv", 200);
    site.suspend(&total("v"), Run::on(2));
    site.add("0.csv", 200);
    assert!(site.refusal(&[("out", &total("id"))]).contains("never written"));
    let both = [("out", &*total("v")), ("second", &*total("id"))];
    site.run(&both, AtEnd::Flush, upgrading(3)).unwrap();
    (0..2).for_each(|_| fresh.add("0.csv", 200));
    fresh.run(&both, AtEnd::Flush, Run::on(1)).unwrap();
    for name in ["out", "second"] {
        assert_eq!(site.take(name), fresh.take(name));
    }
}

#[test]
fn an_edit_that_would_answer_a_row_twice_is_refused_with_a_way_that_works() {
    let mut site = Site::new(3);
    site.add("0.csv", 100);
    site.suspend(&queries()[0], Run::on(2));
    let both = joined("LEFT", [-4, 30], "a.id, b.id, a.v");
    assert!(site.refusal(&[("out", &both)]).contains("in an upgrade of its own"));
    site.suspend(&joined("LEFT", [-4, 30], "a.id, b.id, a.k"), upgrading(2));
    site.suspend(&both, upgrading(2));
    let error = site
        .run(&[("out", "SELECT id, k, v FROM a")], AtEnd::Flush, Run::on(1))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("--upgrade") && error.contains("dropped: the left join of a and b"),
        "{error}"
    );
}

#[test]
fn a_copy_goes_on_as_the_original_does() {
    let (mut site, mut other, query) = (Site::new(4), Site::new(4), &queries()[8]);
    [&mut site, &mut other].into_iter().for_each(|own| own.add("0.csv", 300));
    site.suspend(query, Run::on(2));
    site.take("out");
    inspect::copy(&site.state(), &other.state()).unwrap();
    assert!(
        inspect::copy(&site.state(), &other.state()).unwrap_err().to_string().contains("already")
    );
    for own in [&mut site, &mut other] {
        own.add("1.csv", 100);
        own.run(&[("out", query)], AtEnd::Flush, Run::on(3)).unwrap();
    }
    assert_eq!(site.take("out"), other.take("out"));
}
