//! Checkpoints that earlier releases wrote resume, whole, in this one.
//!
//! Each archive in `tests/released` has jobs that a release's binary left half done, and its answers
//! to the same jobs without a stop. `scripts/record-checkpoints` makes one. If a job here fails, so
//! will a user's upgrade: mend the code, and leave the archive as it is.
//!
//! `TIDEJOIN_TEST_JOBS=asof` runs only the jobs with `asof` in their names.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use tempfile::TempDir;

use crate::BINARY;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    /// Empty for JSON.
    header: String,
    line: String,
}

/// What a sink has written, and how often.
type Rows = BTreeMap<Row, i64>;

fn paths_in(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<_> = entries.collect::<Outcome<_>>()?;
    paths.sort();
    Ok(paths)
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn read_json(path: &Path) -> Outcome<Value> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// The standard output and the standard error of a command that must succeed.
fn output(command: &mut Command) -> Outcome<(Vec<u8>, String)> {
    let output = command.output()?;
    let log = String::from_utf8(output.stderr)?;
    if !output.status.success() {
        return Err(format!("{}: {}", output.status, log.trim_end()).into());
    }
    Ok((output.stdout, log))
}

/// The committed rows in a directory. A row is taken back only by exactly the same text.
fn committed(directory: &Path) -> Outcome<Rows> {
    let mut rows = Rows::new();
    for part in paths_in(directory)?.iter().filter(|path| name_of(path).starts_with("part-")) {
        let text = fs::read_to_string(part)?;
        let mut lines = text.lines();
        let header = if text.starts_with('{') { "" } else { lines.next().unwrap_or_default() };
        for line in lines {
            let (row, diff) = match line.rsplit_once(',') {
                Some((row, diff)) if header.ends_with(",_diff") => (row, diff.parse()?),
                _ => (line, 1),
            };
            *rows.entry(Row { header: header.into(), line: row.into() }).or_default() += diff;
        }
    }
    rows.retain(|_, count| *count != 0);
    Ok(rows)
}

/// Sums of floats depend on the order of their terms, so the last of many digits may differ.
fn is_same_value(found: &str, expected: &str) -> bool {
    let is_rounded = [found, expected].iter().any(|text| text.contains('.') && text.len() > 15);
    match (found.parse::<f64>(), expected.parse::<f64>()) {
        (Ok(a), Ok(b)) if is_rounded => (a - b).abs() <= 1e-11 * b.abs().max(1.0),
        _ => found == expected,
    }
}

fn is_same_row(found: &Row, expected: &Row) -> bool {
    let mut values = found.line.split(',').zip(expected.line.split(','));
    found == expected
        || (found.header == expected.header
            && found.line.matches(',').count() == expected.line.matches(',').count()
            && values.all(|(found, expected)| is_same_value(found, expected)))
}

fn compare(found: &Rows, expected: &Rows) -> Result<(), String> {
    let mut pairs = found.iter().zip(expected);
    if found.len() == expected.len() && pairs.all(|((a, m), (b, n))| m == n && is_same_row(a, b)) {
        return Ok(());
    }
    let only_in = |own: &Rows, other: &Rows| {
        let rows: Vec<_> = own.iter().filter(|(row, n)| other.get(*row) != Some(*n)).collect();
        format!("{} rows, such as {:?}", rows.len(), &rows[..rows.len().min(2)])
    };
    Err(format!("lacks {}; has instead {}", only_in(expected, found), only_in(found, expected)))
}

/// Finishes a copy of the job, in one run for each of `workers`, and checks all that it has written.
fn resume(job: &Path, description: &Value, workers: &[u64]) -> Outcome<()> {
    // Beside the job, whose paths lead to `../inputs`.
    let copy = TempDir::new_in(job.join(".."))?;
    let folder = copy.path();
    output(Command::new("cp").arg("-R").args([&job.join("."), folder]))?;

    let arguments = description["arguments"].as_array().ok_or("job.json has no arguments")?;
    for (run, count) in (1..).zip(workers) {
        let (printed, log) = output(
            Command::new(BINARY)
                .args(arguments.iter().filter_map(Value::as_str))
                .args(["--state", "state", "--stats", "stats.json"])
                .args(["--workers", &count.to_string()])
                .args(["--at-end", if run < workers.len() { "suspend" } else { "flush" }])
                .current_dir(folder),
        )?;
        if !log.contains("resuming from checkpoint") {
            return Err(format!("it started again: {log}").into());
        }
        fs::write(folder.join(format!("out-printed/part-{run}.csv")), printed)?;
    }

    let expected = job.join("expected");
    for sink in paths_in(&expected)?.iter().filter(|path| path.is_dir()) {
        let name = name_of(sink);
        compare(&committed(&folder.join(name))?, &committed(sink)?)
            .map_err(|difference| format!("{name} {difference}"))?;
    }
    let found = read_json(&folder.join("stats.json"))?;
    let expected = read_json(&expected.join("stats.json"))?;
    for (name, counts) in expected["sources"].as_object().ok_or("stats.json has no sources")? {
        let own = &found["sources"][name];
        if ["read", "late", "rejected"].iter().any(|count| own[count] != counts[count]) {
            return Err(format!("the counts of {name} are {own}, not {counts}").into());
        }
    }
    Ok(())
}

/// Resumes the job as it was run, and then on other workers with one more stop, which shows that the
/// old state also survives being saved again.
fn check(job: &Path) -> Outcome<()> {
    let description = read_json(&job.join("job.json"))?;
    let recorded = description["workers"].as_u64().ok_or("job.json has no workers")?;
    let others = match recorded {
        _ if description["keeps_workers"] == true => [recorded; 2],
        1 => [3, 2],
        _ => [recorded + 1, 1],
    };
    [&[recorded][..], &others].into_iter().try_for_each(|workers| {
        resume(job, &description, workers)
            .map_err(|error| format!("on {workers:?} workers: {error}").into())
    })
}

/// The folders of the jobs of every archive.
fn unpack(into: &Path) -> Outcome<Vec<PathBuf>> {
    let mut jobs = Vec::new();
    for archive in paths_in(Path::new(FIXTURES))? {
        if let Some(release) = name_of(&archive).strip_suffix(".tar.xz") {
            let folder = into.join(release);
            fs::create_dir(&folder)?;
            output(Command::new("tar").arg("-xJf").arg(&archive).current_dir(&folder))?;
            jobs.extend(paths_in(&folder)?.into_iter().filter(|job| job.join("job.json").exists()));
        }
    }
    Ok(jobs)
}

#[test]
fn the_checkpoints_of_every_release_resume() -> Outcome<()> {
    let unpacked = TempDir::new()?;
    let mut jobs = unpack(unpacked.path())?;
    let listed = fs::read_to_string(Path::new(FIXTURES).join("jobs.toml"))?;
    for name in listed.lines().filter_map(|line| line.strip_prefix('[')?.strip_suffix(']')) {
        assert!(jobs.iter().any(|job| name_of(job) == name), "no archive has the job {name}");
    }
    let wanted = std::env::var("TIDEJOIN_TEST_JOBS").unwrap_or_default();
    jobs.retain(|job| name_of(job).contains(&wanted));
    assert!(!jobs.is_empty(), "no job has '{wanted}' in its name");

    let next = AtomicUsize::new(0);
    let work = || {
        let own = std::iter::from_fn(|| jobs.get(next.fetch_add(1, Ordering::Relaxed)));
        let failure = |job: &PathBuf| {
            let name = job.strip_prefix(unpacked.path()).unwrap_or(job).display();
            check(job).err().map(|error| format!("{name} {error}"))
        };
        Vec::from_iter(own.filter_map(failure))
    };
    let threads = std::thread::available_parallelism()?.get() + 1;
    let failures: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a check panicked")).collect()
    });
    assert!(failures.is_empty(), "{} jobs failed:\n{}", failures.len(), failures.join("\n"));
    Ok(())
}
