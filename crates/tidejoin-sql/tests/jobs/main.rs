//! Jobs, from their text to their rows.
#![allow(clippy::unwrap_used)]

mod cases;
mod random;

use std::path::Path;

use tidejoin_operators::Result;
use tidejoin_runtime::Options;
use tidejoin_sql::{Destination, Format, Job};

fn plan(folder: &Path, sql: &str) -> Result<Job> {
    let variables = |name: &str| {
        [("LIMIT", "5"), ("NAME", "O'Hara")].iter().find(|v| v.0 == name).map(|v| v.1.into())
    };
    Job::from_sql(&folder.join("job.sql"), sql, &variables)
}

/// The header of a job's printed rows, and then the rows, sorted.
fn rows(folder: &Path, job: &Job, options: &Options) -> Result<String> {
    let path = folder.join("printed.csv");
    job.run(options, &(Destination::File(path.clone()), Format::CSV))?;
    let printed = std::fs::read_to_string(path).expect("the job printed");
    let mut lines: Vec<_> = printed.lines().collect();
    lines[1..].sort_unstable();
    Ok(lines.join("\n"))
}

/// The ways in which a job must give the same rows.
fn configurations() -> [Options; 3] {
    [
        Options::new(Some(1)),
        Options { block_bytes: Some(1), restore_every: Some(2), ..Options::new(Some(2)) },
        Options { block_bytes: Some(100), serialize: true, ..Options::new(Some(3)) },
    ]
}
