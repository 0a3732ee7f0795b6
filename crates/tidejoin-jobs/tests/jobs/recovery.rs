//! Jobs that crash, stop and resume, against a nested loop.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;
use tidejoin_graph::Stats;
use tidejoin_jobs::{Destination, Format};
use tidejoin_operators::{ErrorKind, Result};
use tidejoin_runtime::{AtEnd, Run};

use crate::plan;

const JOB: &str = "
    CREATE TABLE a (id INT, k INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND)
    WITH ('connector' = 'filesystem', 'path' = 'a', 'format' = 'csv', 'on-error' = 'reject');
    CREATE TABLE b (id INT, k INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts - INTERVAL '9' SECOND)
    WITH ('connector' = 'filesystem', 'path' = 'b', 'format' = 'csv');
    CREATE TABLE pairs (a INT, b INT) WITH ('connector' = 'filesystem', 'path' = 'pairs', 'format' = 'csv');
    CREATE TABLE left_out (id INT) WITH ('connector' = 'filesystem', 'path' = 'left_out', 'format' = 'csv');
    INSERT INTO pairs SELECT a.id, b.id FROM a FULL JOIN b
    ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '20' SECOND;
    INSERT INTO left_out SELECT id FROM late(a);
    INSERT INTO left_out SELECT -1 FROM rejected(a);";

/// An id, a key and a time in seconds.
type Row = (usize, usize, i64);

struct Site {
    folder: TempDir,
    sql: String,
    inputs: [Vec<Row>; 2],
    left_out: Vec<String>,
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() {
            files(&path)
        } else {
            [(path.clone(), std::fs::read(path).unwrap())].into()
        }
    };
    paths.flat_map(read).collect()
}

impl Site {
    fn new(rows: usize, per_second: usize) -> Self {
        let mut site = Self {
            folder: TempDir::new().unwrap(),
            sql: JOB.into(),
            inputs: Default::default(),
            left_out: Vec::new(),
        };
        site.add_files("0.csv", 0..rows, per_second);
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn add_files(&mut self, name: &str, ids: std::ops::Range<usize>, per_second: usize) {
        let mut rng = Rng::with_seed(ids.start as u64);
        for (side, table) in ["a", "b"].into_iter().enumerate() {
            let (mut text, mut newest) = (String::from("id,k,s\n"), i64::MIN + 9);
            for id in ids.clone() {
                let lag = if id < ids.start + 9 * per_second { 0 } else { rng.i64(0..6) };
                let row = (id, rng.usize(..20 * per_second), (id / per_second) as i64 - lag);
                text += &format!("{id},{},{}\n", row.1, row.2);
                newest = newest.max(row.2);
                if side == 0 && row.2 < newest - 3 {
                    self.left_out.push(id.to_string())
                } else {
                    self.inputs[side].push(row)
                }
                if side == 0 && id % 50 == 7 {
                    text += "1,2,soon\n";
                    self.left_out.push("-1".into());
                }
            }
            std::fs::create_dir_all(self.path(table)).unwrap();
            std::fs::write(self.path(table).join(name), text).unwrap();
        }
    }

    fn run(&self, mut run: Run) -> Result<Stats> {
        run.options.state = Some(self.path("state").display().to_string());
        run.batch_size.get_or_insert(200);
        let mut committed = files(&self.path("pairs"));
        committed.retain(|path, _| !path.to_string_lossy().contains("/.part"));
        let outcome =
            plan(self.folder.path(), &self.sql)?.run(&run, &(Destination::Blackhole, Format::CSV));
        let now = files(&self.path("pairs"));
        assert!(
            committed.iter().all(|(path, bytes)| now.get(path) == Some(bytes)),
            "committed output has gone or changed"
        );
        outcome
    }

    fn committed(&self, sink: &str) -> Vec<String> {
        let parts = files(&self.path(sink))
            .into_iter()
            .filter(|(path, _)| path.file_name().unwrap().as_encoded_bytes()[0] != b'.');
        let texts: Vec<_> = parts.map(|(_, bytes)| String::from_utf8(bytes).unwrap()).collect();
        let mut rows: Vec<_> =
            texts.iter().flat_map(|text| text.lines().skip(1).map(String::from)).collect();
        rows.sort();
        rows
    }

    /// Runs to the end, and checks the output, the counts and that no litter is left.
    fn finish(&mut self, run: Run) {
        let stats = self.run(run).unwrap();
        let ([a, b], mut pairs) = (&self.inputs, Vec::new());
        let mut is_matched = vec![false; b.len()];
        for (id, key, time) in a {
            let before = pairs.len();
            for (at, other) in b
                .iter()
                .enumerate()
                .filter(|(_, other)| other.1 == *key && (*time..=time + 20).contains(&other.2))
            {
                pairs.push(format!("{id},{}", other.0));
                is_matched[at] = true;
            }
            pairs.extend((pairs.len() == before).then(|| format!("{id},")));
        }
        pairs.extend(
            b.iter()
                .zip(is_matched)
                .filter(|(_, is_matched)| !is_matched)
                .map(|(row, _)| format!(",{}", row.0)),
        );
        pairs.sort();
        self.left_out.sort();
        assert!(
            self.committed("pairs") == pairs,
            "{} rows for {}",
            self.committed("pairs").len(),
            pairs.len()
        );
        assert_eq!(self.committed("left_out"), self.left_out);
        assert_eq!(stats.sources[0].1.read as usize, a.len() + self.left_out.len());
        let written = stats.sinks.iter().find(|(name, _)| name == "pairs").unwrap().1.written;
        assert_eq!((stats.has_finished, written as usize), (true, pairs.len()));
        assert!(
            files(&self.path("pairs"))
                .keys()
                .all(|path| !path.to_string_lossy().contains("/.part"))
        );
    }

    fn assert_refused(&self, kind: ErrorKind, words: &str) {
        let before = self.committed("pairs");
        let error = self.run(Run::on(2)).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
        assert_eq!(self.committed("pairs"), before);
    }
}

fn stopping(workers: usize, reads: u64) -> Run {
    Run { stop_after: Some(reads), ..Run::on(workers) }
}

#[test]
fn a_crash_at_any_step_of_a_commit_or_of_the_recovery_loses_and_repeats_nothing() {
    let mut step = 0;
    loop {
        let mut site = Site::new(150, 1);
        site.run(stopping(2, 4)).unwrap();
        let has_crashed = site.run(Run { crash_at: Some(step), ..stopping(3, 4) }).is_err();
        // Each recovery gets one step further than the one before.
        let recoveries = (0..).take_while(|step| {
            site.run(Run { crash_at: Some(*step), ..stopping(1, 0) }).is_err() && *step < 7
        });
        assert!(recoveries.count() > 3);
        // The last commit is the one that flushes.
        let _ = site.run(Run { crash_at: Some(step), ..Run::on(2) });
        site.finish(Run::on(1));
        step += 1;
        if !has_crashed {
            break;
        }
    }
    assert!(step > 12, "only {step} steps were tried");
}

#[test]
fn a_page_is_stored_once_and_deleted_when_it_has_expired() {
    let mut site = Site::new(24_000, 400);
    site.sql = site.sql.replace("'path' = 'b'", "'path' = 'b', 'scan.rows-per-second' = '30000'");
    let mut run = Run { batch_size: Some(4_000), ..stopping(1, 130) };
    run.options.checkpoint_interval = Some(Duration::from_millis(1));
    let stats = site.run(run).unwrap();
    let data = files(&site.path("state/data"));
    let names: Vec<_> =
        data.keys().map(|path| path.file_name().unwrap().to_str().unwrap()).collect();
    let is_older = |name: &&&str| !name.contains(&format!("-c{}-", stats.checkpoints.taken));
    assert!(!stats.has_finished && names.iter().filter(is_older).count() > 0, "{names:?}");
    assert_eq!(names.iter().filter(|name| name.contains("once")).count(), 1, "{names:?}");
    site.finish(Run { batch_size: Some(50_000), ..Run::on(3) });
    assert_eq!(files(&site.path("state/manifests")).len(), 1);
    assert!(files(&site.path("state/data")).len() <= 1);
    site.finish(Run::on(2));
}

#[test]
fn a_suspended_job_takes_new_files_and_those_that_have_grown() {
    let (mut site, mut suspend) = (Site::new(100, 1), Run::on(3));
    suspend.options.at_end = AtEnd::Suspend;
    assert!(!site.run(suspend.clone()).unwrap().has_finished);
    std::fs::remove_file(site.path("a/0.csv")).unwrap();
    site.add_files("1.csv", 100..200, 1);
    site.run(suspend).unwrap();
    let grown = std::fs::read_to_string(site.path("b/1.csv")).unwrap() + "777,3,205\n";
    std::fs::write(site.path("b/1.csv"), grown).unwrap();
    site.inputs[1].push((777, 3, 205));
    site.finish(Run::on(2));
}

#[test]
fn only_a_change_of_meaning_is_refused_and_it_leaves_the_state_alone() {
    let mut site = Site::new(150, 1);
    site.run(stopping(2, 4)).unwrap();
    let before = files(&site.path("state"));
    for (was, is, words) in [
        ("'20' SECOND", "'21' SECOND", "query 1 had `. ts + interval '20' second`"),
        ("FULL JOIN", "LEFT JOIN", "now has"),
        ("a (id INT", "a (id BIGINT", "table a had"),
        ("'path' = 'b'", "'path' = 'a'", "the option 'path' of table b"),
        ("INSERT INTO left_out SELECT -1 FROM rejected(a);", "", "query 3 is gone"),
    ] {
        site.sql = JOB.replace(was, is);
        site.assert_refused(ErrorKind::Invalid, words);
    }
    assert!(files(&site.path("state")) == before);
    site.sql = JOB
        .replace("FULL JOIN", "full /* new */\n join")
        .replace("'9' SECOND", "'1' HOUR")
        .replace("'path' = 'b'", "'scan.late.max-fraction' = '0.5', 'path' = 'b'");
    site.finish(Run::on(1));
}

#[test]
fn another_spelling_is_the_same_job() {
    let mut site = Site::new(400, 1);
    site.run(stopping(2, 2)).unwrap();
    let unused = "CREATE VIEW unused AS SELECT a.id FROM a JOIN b ON a.k = b.k; INSERT INTO pairs";
    let spellings: [&[(&str, &str)]; 6] = [
        &[("FULL JOIN", "FULL OUTER JOIN"), ("a (id INT", "a (id INTEGER")],
        &[("a.", "x."), ("FROM a FULL", "FROM a AS x FULL")],
        &[("'20' SECOND", "'20000' MILLISECOND"), ("a.k = b.k", "b.k = a.k")],
        &[("b.ts BETWEEN a.ts AND", "a.ts <= b.ts AND b.ts <=")],
        &[("INSERT INTO pairs", unused)],
        &[("FULL JOIN b", "FULL JOIN (SELECT * FROM b) b")],
    ];
    for changes in spellings {
        site.sql = changes.iter().fold(JOB.into(), |sql: String, (was, is)| sql.replace(was, is));
        assert!(!site.run(stopping(2, 2)).unwrap().has_finished, "{changes:?}");
    }
    site.finish(Run::on(3));
}

#[test]
fn state_that_would_be_misread_is_refused() {
    let mut site = Site::new(150, 1);
    site.run(stopping(2, 4)).unwrap();
    let (path, bytes) = files(&site.path("state/manifests")).pop_last().unwrap();
    let json = str::from_utf8(&bytes).unwrap().split_once('\n').unwrap().1;
    // As if another planner had stored another column, or built another operator.
    for (was, is, words) in [
        ("\"a.id#", "\"a.s#", "the row of input 1 had `a.s#"),
        (
            "full join of a and b",
            "left join of a and b",
            "no state for the full join of a and b by a.k, b.k",
        ),
    ] {
        let json = json.replace(was, is);
        let checksum = xxhash_rust::xxh3::xxh3_64(json.as_bytes());
        std::fs::write(&path, format!("tidejoin checkpoint 2 {checksum:016x}\n{json}")).unwrap();
        site.assert_refused(ErrorKind::Invalid, words);
    }
    std::fs::write(path, bytes).unwrap();
    site.finish(Run::on(1));
}

#[test]
fn a_view_that_is_used_twice_runs_once() {
    let mut site = Site::new(300, 1);
    site.sql = JOB.replace(
        "INSERT INTO pairs SELECT a.id, b.id",
        "CREATE VIEW v AS SELECT a.id AS x, b.id AS y, b.s",
    ) + "INSERT INTO pairs SELECT x, y FROM v WHERE s IS NOT NULL;
           INSERT INTO pairs SELECT x, NULL FROM v WHERE y IS NULL;";
    assert_eq!(site.run(stopping(2, 6)).unwrap().joins.len(), 1);
    site.finish(Run::on(3));
}

/// Checkpoints come while groups change, are copied, go sparse and are deleted.
#[test]
fn groups_are_stored_only_when_they_change() {
    let mut site = Site::new(0, 1);
    site.sql = format!(
        "{}; CREATE TABLE pairs (k INT, n BIGINT, ids BIGINT) WITH ('connector' = 'filesystem', 'path' = 'pairs', 'format' = 'csv');
         INSERT INTO pairs SELECT k, count(*), count(DISTINCT id % 3) FROM b GROUP BY k",
        JOB.split(';').nth(1).unwrap().replace("'path' = 'b'", "'path' = 'b', 'scan.rows-per-second' = '40000'")
    );
    let (mut rng, mut ids) = (Rng::with_seed(1), BTreeMap::<_, Vec<_>>::new());
    let mut text = String::from("id,k,s\n");
    for id in 0..70_000 {
        let key = match id {
            ..30_000 => id,
            30_000..45_000 => rng.usize(..16_000),
            _ => rng.usize(..200),
        };
        text += &format!("{id},{key},{id}\n");
        ids.entry(key).or_default().push(id % 3);
    }
    std::fs::write(site.path("b/0.csv"), text).unwrap();
    for (workers, reads) in [(1, 125), (2, 30), (3, 1_000)] {
        let mut run = Run { batch_size: Some(20_000), ..stopping(workers, reads) };
        run.options.checkpoint_interval =
            Some(Duration::from_millis(if workers == 1 { 400 } else { 5 }));
        let last = format!("-c{}-", site.run(run).unwrap().checkpoints.taken);
        let data = files(&site.path("state/data"));
        let has_older = data.keys().any(|path| !path.to_str().unwrap().contains(&last));
        assert!(has_older || workers == 3, "every group was stored again");
    }
    let expected = ids.into_iter().map(|(key, mut ids)| {
        let count = ids.len();
        ids.sort_unstable();
        ids.dedup();
        format!("\n{key},{count},{},1", ids.len())
    });
    let sum = |rows: String| crate::summed(&[format!("k,n,ids,_diff{rows}")]);
    let found = site.committed("pairs").into_iter().map(|row| format!("\n{row}"));
    assert!(sum(found.collect()) == sum(expected.collect()));
}

#[test]
fn a_changed_input_or_a_damaged_checkpoint_is_named_and_costs_nothing() {
    let mut site = Site::new(3_000, 1);
    site.run(Run { batch_size: Some(4_000), ..stopping(2, 12) }).unwrap();
    let input = std::fs::read(site.path("b/0.csv")).unwrap();
    let swapped = String::from_utf8(input.clone()).unwrap().replace(",1", ",2").into_bytes();
    for changed in [&input[..5_000], &swapped, b"id,k,s\n"] {
        std::fs::write(site.path("b/0.csv"), changed).unwrap();
        site.assert_refused(ErrorKind::Failed, "0.csv: it has been truncated or replaced");
    }
    std::fs::remove_file(site.path("b/0.csv")).unwrap();
    site.assert_refused(ErrorKind::Failed, "has gone since the checkpoint");
    std::fs::write(site.path("b/0.csv"), input).unwrap();
    for folder in ["state/data", "state/manifests"] {
        for damage in [
            |bytes: &[u8]| Some(bytes[..bytes.len() / 9].to_vec()),
            |bytes: &[u8]| Some(bytes.to_ascii_uppercase()),
            |_: &[u8]| None,
        ] {
            let (path, bytes) = files(&site.path(folder)).pop_last().unwrap();
            damage(&bytes)
                .map_or_else(|| std::fs::remove_file(&path), |bytes| std::fs::write(&path, bytes))
                .unwrap();
            site.assert_refused(ErrorKind::Failed, "is damaged");
            std::fs::write(path, bytes).unwrap();
        }
    }
    site.finish(Run { batch_size: Some(9_000), ..Run::on(1) });
}

#[test]
fn a_static_table_is_reloaded_unless_its_own_rows_come_out() {
    for (kind, names) in [("LEFT", ["new", "old"].as_slice()), ("RIGHT", &["old"])] {
        let mut site = Site::new(100, 1);
        site.sql = format!(
            "{}; CREATE TABLE names (k INT, name STRING) WITH ('connector' = 'filesystem', 'path' = 'names.csv');
             CREATE TABLE pairs (name STRING, id INT) WITH ('connector' = 'filesystem', 'path' = 'pairs', 'format' = 'csv');
             INSERT INTO pairs SELECT name, id FROM b {kind} JOIN names ON b.k = names.k",
            JOB.split(';').nth(1).unwrap()
        );
        let write = |name: &str| {
            std::fs::write(
                site.path("names.csv"),
                (0..20).fold("k,name\n".into(), |text: String, k| text + &format!("{k},{name}\n")),
            )
        };
        write("old").unwrap();
        site.run(stopping(2, 3)).unwrap();
        write(names[0]).unwrap();
        site.run(Run::on(3)).unwrap();
        let rows = site.committed("pairs");
        let mut found: Vec<_> = rows.iter().map(|row| &row[..3]).collect();
        found.dedup();
        assert_eq!(
            (&found[..], rows.iter().filter(|row| !row.ends_with(',')).count()),
            (names, 100)
        );
    }
}

/// Each folder in `checkpoints/` is a job that a release left half done, with the rows still to come.
/// With `MAKE_FIXTURE=NAME`, that one is made first, from its job and its inputs.
#[test]
fn the_checkpoints_of_every_release_resume() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jobs/checkpoints");
    for fixture in fixtures.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let site = Site {
            folder: TempDir::new().unwrap(),
            sql: std::fs::read_to_string(fixture.join("job.sql")).unwrap(),
            inputs: Default::default(),
            left_out: Vec::new(),
        };
        let copy = |from: &Path, to: &Path| {
            for (path, bytes) in files(from) {
                let path = to.join(path.strip_prefix(from).unwrap());
                std::fs::create_dir_all(path.parent().unwrap())
                    .and_then(|()| std::fs::write(path, bytes))
                    .unwrap();
            }
        };
        copy(&fixture, site.folder.path());
        let whole = crate::rows(
            site.folder.path(),
            &plan(site.folder.path(), &site.sql).unwrap(),
            &Run::on(1),
        )
        .unwrap();
        let printed = |mut run: Run, name| {
            run.options.state = Some(site.path("state").display().to_string());
            plan(site.folder.path(), &site.sql)
                .unwrap()
                .run(&run, &(Destination::File(site.path(name)), Format::CSV))
                .unwrap();
        };
        if std::env::var_os("MAKE_FIXTURE").is_some_and(|name| fixture.ends_with(name)) {
            printed(Run { batch_size: Some(100), ..stopping(2, 12) }, "before.csv");
            std::fs::remove_file(site.path("state/lock"))
                .and_then(|()| std::fs::remove_file(site.path("printed.csv")))
                .unwrap();
            copy(site.folder.path(), &fixture);
        }
        printed(Run::on(3), "after.csv");
        let [before, after] = ["before.csv", "after.csv"]
            .map(|name| std::fs::read_to_string(site.path(name)).unwrap());
        assert!(before.lines().count() > 5 && after.lines().count() > 5);
        assert_eq!(crate::summed(&[before, after]), whole, "{}", fixture.display());
    }
}
