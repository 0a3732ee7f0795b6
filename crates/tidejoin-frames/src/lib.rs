//! `tidejoin._native`: the engine as a Python module.
//!
//! All work runs on threads that never take the GIL, and Python polls for it, so Python's own signal
//! handling stays as it is. The package's functions check their arguments before they come here.

mod arguments;
mod collect;
mod take;
mod task;
mod warnings;

use std::ffi::OsString;
use std::path::PathBuf;

use arguments::{Call, Running, Table};
use pyo3::prelude::*;
use task::{Event, Task};
use tidejoin_jobs::{Prepared, Purpose, TableOptions};
use tidejoin_sql::{Given, plan_query};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::import_exception!(tidejoin, Error);

fn raised(error: impl ToString) -> PyErr {
    Error::new_err(error.to_string())
}

/// Starts a call of `asof`, `window`, `join` or `match`. `action` is a method of a plan.
#[pyfunction]
fn start_join(
    call: Call,
    running: Running,
    action: String,
    path: Option<PathBuf>,
) -> PyResult<Task> {
    let run = running.into_run()?;
    let call = call.into_join(run.cancel.clone())?;
    Task::start(call.caller.sources.to_vec(), run, move |run, events| {
        let target = match &*action {
            "collect" => {
                return collect::results(call.prepare(Purpose::Collect)?, run).map(Event::Results);
            }
            "explain" => return Ok(Event::Text(call.prepare(Purpose::Stream)?.explain())),
            "to_job" => return call.job_text().map(Event::Text),
            "write" => TableOptions::output(path.as_deref())?,
            _ => TableOptions::received(move |rows| events.send(Event::Batch(rows))),
        };
        call.prepare(Purpose::Stream)?.run(vec![target], run).map(|_| Event::Results(Vec::new()))
    })
}

/// Starts a query on tables with these names.
#[pyfunction]
fn start_query(text: String, tables: Vec<(String, Table)>, running: Running) -> PyResult<Task> {
    let run = running.into_run()?;
    let tables = Vec::from_iter(
        tables.into_iter().map(|(name, table)| (name.clone(), table.into_source(name))),
    );
    let sources = tables.iter().map(|(_, source)| source.clone()).collect();
    Task::start(sources, run, move |run, _| {
        let given = Given { tables, cancel: run.cancel.clone() };
        collect::results(Prepared::of_query(plan_query(&text, None, given)?)?, run)
            .map(Event::Results)
    })
}

/// The nanoseconds in a text such as `1h30m`.
#[pyfunction]
fn parse_duration(text: &str) -> PyResult<i64> {
    tidejoin_graph::parse_duration(text).map_err(raised)
}

#[pyfunction]
fn format_duration(nanos: i64) -> String {
    tidejoin_graph::format_duration(nanos.into())
}

/// Runs the `tidejoin` command, and returns its exit status.
#[pyfunction]
fn command(python: Python<'_>, arguments: Vec<OsString>) -> u8 {
    python.detach(|| tidejoin_cli::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Task, command, format_duration, parse_duration, start_join, start_query, take::take,
        warnings::take_warnings,
    };
}
