//! No changed job or damaged file causes a panic. The jobs are those of the cases, changed at random.
//!
//! `TIDEJOIN_FUZZ=N` tries N of them.

use std::path::Path;

use fastrand::Rng;
use tidejoin_jobs::{Destination, Format};
use tidejoin_runtime::Run;

use crate::plan;

const ODD_WORDS: [&str; 24] = [
    "(",
    ")",
    ",",
    ";",
    "'",
    "''",
    "\"",
    "`",
    "-",
    ".",
    "<",
    ">",
    "é",
    "${",
    "${LIMIT}",
    "NULL",
    "0",
    "-1",
    "1e999",
    "9223372036854775807",
    "99999999999999999999",
    "'9223372036854775807'",
    "'-1'",
    "*",
];

/// Each job after the tables that it starts with.
fn corpus() -> Vec<[String; 2]> {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jobs/cases");
    let mut paths = Vec::from_iter(cases.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let mut jobs = Vec::new();
    for text in paths.iter().map(|path| std::fs::read_to_string(path).unwrap()) {
        let mut tables = "";
        for (title, body) in text.split("\n== ").filter_map(|section| section.split_once('\n')) {
            match body.split_once("\n--\n") {
                _ if title.ends_with("tables") && !title.contains("run") => tables = body,
                Some((sql, _)) => jobs.push([tables.into(), sql.into()]),
                None => {}
            }
        }
    }
    jobs
}

fn words(text: &str) -> Vec<&str> {
    text.split_inclusive([' ', '(', ')', ',', '\'', '\n']).collect()
}

fn mutate(text: &str, other: &str, rng: &mut Rng) -> String {
    let (mut own, other) = (words(text), words(other));
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..=own.len());
        let removed = at..own.len().min(at + rng.usize(..3));
        let inserted = match rng.u8(..4) {
            0 => Vec::new(),
            1 => vec![ODD_WORDS[rng.usize(..ODD_WORDS.len())], ["", " ", "'"][rng.usize(..3)]],
            _ => other[rng.usize(..=other.len())..].iter().copied().take(rng.usize(1..5)).collect(),
        };
        own.splice(removed, inserted);
    }
    let is_number = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
    let extreme = |word: &str, rng: &mut Rng| match is_number(word) && rng.u8(..12) == 0 {
        true => {
            ODD_WORDS[rng.usize(16..21)].to_owned()
                + word.trim_start_matches(|c: char| c.is_ascii_digit())
        }
        false => word.to_owned(),
    };
    own.into_iter().map(|word| extreme(word, rng)).collect()
}

#[test]
fn changed_jobs_are_planned_or_refused() {
    let rounds = std::env::var("TIDEJOIN_FUZZ").map_or(1_000, |rounds| rounds.parse().unwrap());
    let (corpus, mut planned, mut panicked) = (corpus(), 0, Vec::new());
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        let [mut job, other] = [(); 2].map(|()| corpus[rng.usize(..corpus.len())].clone());
        let part = usize::from(rng.u8(..3) > 0);
        job[part] = mutate(&job[part], &other[part], &mut rng);
        let sql = job.join("\n");
        match std::panic::catch_unwind(|| plan(Path::new("."), &sql).map(|job| job.explain())) {
            Ok(outcome) => planned += u64::from(outcome.is_ok()),
            Err(_) => panicked.push(format!("seed {seed}: {}", job[part])),
        }
    }
    assert!(panicked.is_empty(), "{}", panicked.join("\n"));
    assert!(planned > rounds / 50, "only {planned} were planned");
}

#[test]
fn a_damaged_parquet_file_is_read_or_named() {
    let folder = tempfile::tempdir().unwrap();
    let table = "CREATE TABLE t (k BIGINT, s STRING) WITH ('connector' = 'filesystem', 'path' = 't.parquet');";
    let run = |sql: &str| {
        let job = plan(folder.path(), &format!("{table} {sql}")).unwrap();
        job.run(&Run::on(1), &(Destination::Blackhole, Format::CSV))
    };
    run("INSERT INTO t VALUES (1, 'a'), (2, NULL), (1, 'bcd')").unwrap();
    let (path, mut refused) = (folder.path().join("t.parquet"), 0);
    let whole = std::fs::read(&path).unwrap();
    for (at, bit) in (0..whole.len().min(300)).flat_map(|at| [(at, 1), (at, 4)]) {
        let mut damaged = whole.clone();
        damaged[at] ^= bit;
        std::fs::write(&path, damaged).unwrap();
        if let Err(error) = run("SELECT * FROM t").map_err(|error| error.to_string()) {
            assert!(error.contains("t.parquet") && !error.contains("panicked"), "{at}: {error}");
            refused += 1;
        }
    }
    assert!(refused > 100, "{refused}");
}
