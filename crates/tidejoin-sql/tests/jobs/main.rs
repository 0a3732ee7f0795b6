//! Jobs, from their text to their rows.
#![allow(clippy::unwrap_used)]

mod cases;
mod random;

use std::path::Path;

use tidejoin_operators::Result;
use tidejoin_runtime::Run;
use tidejoin_sql::{Destination, Format, Job};

fn plan(folder: &Path, sql: &str) -> Result<Job> {
    let variables = |name: &str| {
        [("LIMIT", "5"), ("NAME", "O'Hara")].iter().find(|v| v.0 == name).map(|v| v.1.into())
    };
    Job::from_sql(&folder.join("job.sql"), sql, &variables)
}

/// The header of a job's printed rows, and then the rows, sorted.
fn rows(folder: &Path, job: &Job, options: &Run) -> Result<String> {
    let path = folder.join("printed.csv");
    job.run(options, &(Destination::File(path.clone()), Format::CSV))?;
    let printed = std::fs::read_to_string(path).expect("the job printed");
    let mut lines: Vec<_> = printed.lines().collect();
    lines[1..].sort_unstable();
    Ok(lines.join("\n"))
}

/// The ways in which a job must give the same rows.
fn configurations() -> [Run; 3] {
    [
        Run::on(1),
        Run { batch_size: Some(1), restore_every: Some(2), ..Run::on(2) },
        Run { batch_size: Some(100), serialize: true, ..Run::on(3) },
    ]
}
