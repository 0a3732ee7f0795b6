//! The `tidejoin` command: flags in, library call out.
//!
//! Results go to standard output and everything else to standard error. The exit status is 0 when
//! the job is done or was stopped by a signal, 1 when it failed, and 2 when the command or the job file is wrong.
//!
//! It is a library so that the Python package can hold the command too. It has no stable API.

mod allocator;
mod arguments;
mod examples;
mod logging;
mod summary;
mod watch;

use std::ffi::OsString;
use std::io::{IsTerminal, Read, Write};
use std::sync::Arc;

use arguments::{Arguments, Command, JobFile, LogFormat, Running};
use clap::{CommandFactory, Parser};
use tidejoin_formats::names::printable;
use tidejoin_jobs::{Destination, Format, Job, JoinCommand, STDOUT_ASIDE, Why, inspect};
use tidejoin_operators::{Error, ErrorKind, Result};
use tidejoin_runtime::{Phase, Run, StatusView, is_child};
use tracing_subscriber::util::SubscriberInitExt;
use watch::progress::{self, Progress};
use watch::{Watched, http};

/// Runs the command with these arguments, of which the first is its name, and gives its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    let Arguments { verbose, log_format, .. } = Arguments::parse_from(&arguments);
    logging::subscriber(verbose, log_format).init();
    // They are parsed again now that there is a log, since a flag's value may get a warning.
    match execute(Arguments::parse_from(&arguments).command, log_format) {
        Err(error) if error.kind() != ErrorKind::Closed => {
            tracing::error!("{error}");
            if error.kind() == ErrorKind::Invalid { 2 } else { 1 }
        }
        _ => 0,
    }
}

fn execute(command: Command, log_format: LogFormat) -> Result<()> {
    let shown = Shown {
        progress: log_format == LogFormat::Text && progress::has_room(),
        summary: std::io::stderr().is_terminal(),
        is_join: false,
        is_delay_measured: false,
    };
    match command {
        Command::Join { join, running } => {
            let is_clustered =
                running.options.cluster.is_some() || running.options.processes > Some(1);
            let command = JoinCommand { is_clustered, ..join.into() };
            let shown =
                Shown { is_join: true, is_delay_measured: command.delay.is_none(), ..shown };
            run("join", || Job::from_command(command, &running.options), &running, shown)
        }
        Command::Sql { running, .. } if running.options.state.is_some() => Err(Error::invalid(
            "tidejoin sql runs from start to end, and keeps no --state. For checkpoints, write a job for tidejoin run",
        )),
        Command::Sql { query, output, running } => {
            let plan =
                move || tidejoin_sql::plan_query(&query, output.as_deref(), Default::default());
            run("sql", || Job::new(move |_| plan()), &running, shown)
        }
        Command::Run { job, upgrade, mut running } => {
            running.may_upgrade = upgrade;
            run(&job.path.display().to_string(), || plan(&job), &running, shown)
        }
        Command::Inspect { state, copy: Some(to), .. } => inspect::copy(&state, &to),
        Command::Inspect { state, rows: Some(name), json, .. } => {
            print(&inspect::rows(&state, &name, json)?)
        }
        Command::Inspect { state, json, .. } => say(&inspect::summary(&state, json)?, json),
        Command::Explain { job, json, state: Some(state) } => {
            say(&plan(&job)?.explain_upgrade(&state, json)?, json)
        }
        Command::Explain { job, json: false, .. } => say(&plan(&job)?.explain(), false),
        Command::Explain { job, json: true, .. } => print(&plan(&job)?.explain_json()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tidejoin", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Example { name: None, .. } => print(&examples::list()),
        Command::Example { name: Some(name), running } => {
            let folder = examples::unpack(&name)?;
            let job = JobFile { path: folder.path().join("job.sql"), variables: Vec::new() };
            run(&name, || plan(&job), &running, Shown { summary: true, ..shown })
        }
    }
}

fn plan(job: &JobFile) -> Result<Job> {
    // Well past the planner's own limit, so that a data file given by mistake is not read whole.
    const MOST_BYTES: u64 = 4 << 20;
    let mut text = String::new();
    let read = std::fs::File::open(&job.path)
        .and_then(|file| file.take(MOST_BYTES).read_to_string(&mut text));
    read.map_err(|error| {
        Error::invalid(error).at(format_args!("cannot read {}", job.path.display()))
    })?;
    let variables = job.variables.clone();
    let variable = move |name: &str| {
        let given = variables.iter().rfind(|(given, _)| given == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok())
    };
    let script = tidejoin_sql::Script::new(&job.path, &text, variable);
    Job::new(move |saved| script.plan(saved))
}

/// What a run shows on standard error, beside its warnings.
struct Shown {
    progress: bool,
    summary: bool,
    /// Whether remedies are flags of `join`, and not SQL.
    is_join: bool,
    /// Whether it is a `join` with no `--delay`.
    is_delay_measured: bool,
}

fn run(
    name: &str,
    plan: impl FnOnce() -> Result<Job>,
    running: &Running,
    shown: Shown,
) -> Result<()> {
    if running.options.memory.is_none() {
        allocator::keep_freed_memory_longer();
    }
    let status_view = Arc::<StatusView>::default();
    let (address, has_bar) = (running.http.filter(|_| !is_child()), shown.progress && !is_child());
    if has_bar && std::io::stdout().is_terminal() {
        STDOUT_ASIDE.get_or_init(|| progress::aside);
    }
    // Planning a `join` reads its files, which can take a while.
    let bar = has_bar.then(|| Progress::show(Arc::clone(&status_view))).transpose()?;
    status_view.set_phase(if shown.is_join { Phase::Measuring } else { Phase::Starting });
    let job = plan()?;
    if let Some(address) = address {
        http::serve(
            address,
            Watched {
                name: name.into(),
                plan: job.explain(),
                status_view: Arc::clone(&status_view),
            },
        )?;
    }
    let status_view = (has_bar || address.is_some()).then_some(status_view);
    let run = Run {
        owns_process: true,
        status_view,
        upgrade: running.may_upgrade,
        is_join: shown.is_join,
        ..Run::new(running.options.clone())
    };
    if let Some(rows) = &running.why {
        let is_json = running.format() == Format::Json;
        let why = Why { rows, plan_values: tidejoin_sql::plan_values, is_json };
        let answer = job.why(&why, &run)?;
        drop(bar);
        return say(&answer, is_json);
    }
    let stats = job.run(&run, &(Destination::Stdout, running.format()))?;
    drop(bar);
    if running.options.process > Some(0) || is_child() {
        // Process 0 speaks for all.
        return Ok(());
    }
    if shown.summary {
        summary::print(&stats);
    }
    summary::warn(&stats, &shown);
    Ok(())
}

/// Prints an answer. One for people may have users' names and values, which a terminal must not obey.
fn say(answer: &str, is_json: bool) -> Result<()> {
    match is_json {
        true => print(answer),
        false => print(&String::from_iter(answer.lines().map(|line| printable(line) + "\n"))),
    }
}

fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::failed(error)),
        _ => Ok(()),
    }
}
