//! Jobs, from their text to their rows.
#![allow(clippy::unwrap_used)]

mod cases;
mod random;
mod recovery;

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

/// The header of some printed tables, and then their rows, sorted.
fn summed(tables: &[String]) -> String {
    let mut lines: Vec<_> = tables.iter().flat_map(|table| table.lines().skip(1)).collect();
    lines.sort_unstable();
    tables[0].lines().take(1).chain(lines).collect::<Vec<_>>().join("\n")
}

/// A job's printed rows. One that is to stop does so three times, and each time resumes on another
/// number of workers.
fn rows(folder: &Path, job: &Job, options: &Run) -> Result<String> {
    let (path, state) = (folder.join("printed.csv"), tempfile::tempdir().unwrap());
    let (mut run, mut printed) = (options.clone(), Vec::new());
    run.options.state = run.stop_after.map(|_| state.path().display().to_string());
    for workers in [3, 1, 2, 0] {
        let stats = match job.run(&run, &(Destination::File(path.clone()), Format::CSV)) {
            Err(error) if error.to_string().contains("must go to a directory") => {
                return rows(folder, job, &Run::on(2));
            }
            outcome => outcome?,
        };
        printed.push(std::fs::read_to_string(&path).expect("the job printed"));
        if stats.has_finished {
            break;
        }
        run.options.workers = Some(workers);
        run.stop_after.take_if(|_| printed.len() == 3);
    }
    Ok(summed(&printed))
}

/// The ways in which a job must give the same rows.
fn configurations() -> [Run; 3] {
    [
        Run::on(1),
        Run { batch_size: Some(1), stop_after: Some(3), ..Run::on(2) },
        Run { batch_size: Some(100), serialize: true, ..Run::on(3) },
    ]
}
