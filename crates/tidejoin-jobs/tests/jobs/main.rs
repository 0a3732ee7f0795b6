//! Jobs, from their text to their rows.
#![allow(clippy::unwrap_used)]

mod cases;
mod changes;
mod fuzz;
mod keyed;
mod random;
mod recovery;
mod upgrade;

use std::collections::BTreeMap;
use std::path::Path;

use tidejoin_jobs::{Destination, Format, Job};
use tidejoin_operators::Result;
use tidejoin_runtime::Run;

fn plan(folder: &Path, sql: &str) -> Result<Job> {
    let variables = |name: &str| {
        [("LIMIT", "5"), ("NAME", "O'Hara")].iter().find(|v| v.0 == name).map(|v| v.1.into())
    };
    let script = tidejoin_sql::Script::new(&folder.join("job.sql"), sql, variables);
    Job::new(move |saved| script.plan(saved))
}

/// The header of some printed tables, and then their rows, sorted. Rows with a `_diff` are summed.
fn summed(tables: &[String]) -> String {
    let (header, mut counts) =
        (tables[0].lines().next().unwrap_or_default(), BTreeMap::<_, i64>::new());
    for line in tables.iter().flat_map(|table| table.lines().skip(1)) {
        let (row, sign) =
            line.rsplit_once(',').filter(|_| header.ends_with(",_diff")).unwrap_or((line, "1"));
        assert!(matches!(sign, "1" | "-1"), "{line}");
        *counts.entry(row).or_default() += sign.parse::<i64>().unwrap();
    }
    let rows = counts.into_iter().flat_map(|(row, count)| {
        vec![
            if count < 0 { format!("less {row}") } else { row.into() };
            count.unsigned_abs() as usize
        ]
    });
    [header.into()].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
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
fn configurations() -> [Run; 4] {
    let mut spilling = Run { batch_size: Some(1), stop_after: Some(5), ..Run::on(2) };
    spilling.options.memory = Some(200);
    [
        Run::on(1),
        Run { batch_size: Some(1), stop_after: Some(3), ..Run::on(2) },
        Run { batch_size: Some(100), serialize: true, ..Run::on(3) },
        spilling,
    ]
}
