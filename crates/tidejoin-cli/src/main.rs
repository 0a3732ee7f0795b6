//! The `tidejoin` command: flags in, library call out.
//!
//! Results go to standard output and everything else to standard error. The exit status is 0 when
//! the job is done or was stopped by a signal, 1 when it failed, and 2 when the command or the job file is wrong.

mod arguments;
mod examples;
mod logging;
mod summary;

use std::io::{IsTerminal, Read, Write};
use std::process::ExitCode;

use arguments::{Arguments, Command, JobFile, Running};
use clap::{CommandFactory, Parser};
use tidejoin_operators::{Error, ErrorKind, Result};
use tidejoin_runtime::{Run, is_child};
use tidejoin_sql::{Destination, Job, JoinCommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    logging::start(arguments.verbose, arguments.log_format);
    match execute(arguments.command) {
        Err(error) if error.kind() != ErrorKind::Closed => {
            tracing::error!("{error}");
            ExitCode::from(if error.kind() == ErrorKind::Invalid { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

fn execute(command: Command) -> Result<()> {
    let is_watched = std::io::stderr().is_terminal();
    match command {
        Command::Join { join, running } => {
            let is_clustered =
                running.options.cluster.is_some() || running.options.processes > Some(1);
            run(
                &Job::from_command(&JoinCommand { is_clustered, ..join.into() })?,
                &running,
                is_watched,
            )
        }
        Command::Run { job, running } => run(&plan(&job)?, &running, is_watched),
        Command::Explain { job, json: false } => print(&plan(&job)?.explain()),
        Command::Explain { job, json: true } => print(&plan(&job)?.explain_json()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tidejoin", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Example { name: None, .. } => print(&examples::list()),
        Command::Example { name: Some(name), running } => {
            let folder = examples::unpack(&name)?;
            run(
                &plan(&JobFile { path: folder.path().join("job.sql"), variables: Vec::new() })?,
                &running,
                true,
            )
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
    let variable = |name: &str| {
        let given = job.variables.iter().rfind(|(given, _)| given == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok())
    };
    Job::from_sql(&job.path, &text, &variable)
}

fn run(job: &Job, running: &Running, with_summary: bool) -> Result<()> {
    let run = Run { takes_signals: true, ..Run::new(running.options.clone()) };
    let stats = job.run(&run, &(Destination::Stdout, running.format()))?;
    if running.options.process > Some(0) || is_child() {
        // Process 0 speaks for all.
        return Ok(());
    }
    if with_summary {
        summary::print(&stats);
    }
    summary::warn(&stats);
    Ok(())
}

fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::failed(error)),
        _ => Ok(()),
    }
}
