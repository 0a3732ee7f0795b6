//! The command line.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tidejoin_graph::parse_duration;
use tidejoin_jobs::{Ambiguous, Format, JoinCommand, JoinMode};
use tidejoin_operators::interval;
use tidejoin_operators::join::Kind;
use tidejoin_runtime::Options;

/// Joins event streams by time, with the batch answer and bounded state
#[derive(Parser)]
#[command(name = "tidejoin", version, after_help = "Start with: tidejoin example flights")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Log each step of planning to standard error
    #[arg(long, short, global = true)]
    pub verbose: bool,
    /// The format of the log on standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Join files on equal keys and nearby times
    #[command(
        after_help = "Example:\n  tidejoin join orders.csv payments.csv --on order_id --time ts --after 15m --mode left"
    )]
    Join {
        #[command(flatten)]
        join: Box<JoinFlags>,
        #[command(flatten)]
        running: Running,
    },
    /// Run one query on files, with nothing declared
    #[command(
        mut_arg("state", |flag| flag.hide(true)),
        mut_arg("checkpoint_interval", |flag| flag.hide(true)),
        mut_arg("at_end", |flag| flag.hide(true)),
        after_help = "Example:\n  tidejoin sql \"SELECT t.*, q.bid FROM 'trades.parquet' t ASOF JOIN 'quotes/*.csv' q USING (sym, ts)\""
    )]
    Sql {
        /// The query, in which a quoted path is a table
        #[arg(allow_hyphen_values = true)]
        query: String,
        /// Write the result to this file, in the format of its extension
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        running: Running,
    },
    /// Run a job written in SQL
    #[command(after_help = "Example:\n  tidejoin run job.sql --var DAY=2026-03-04 --workers 2")]
    Run {
        #[command(flatten)]
        job: JobFile,
        /// Go on from the checkpoint in --state although the job has been edited
        #[arg(long, requires = "state")]
        upgrade: bool,
        #[command(flatten)]
        running: Running,
    },
    /// Show a job's plan and how long each join keeps its rows, without running it
    #[command(after_help = "Example:\n  tidejoin explain job.sql --json")]
    Explain {
        #[command(flatten)]
        job: JobFile,
        /// Print the state of each join as JSON
        #[arg(long)]
        json: bool,
        /// Also say what --upgrade would do with the checkpoint here; nothing is changed
        #[arg(long, value_name = "DIR|URL")]
        state: Option<String>,
    },
    /// Show what a job's latest checkpoint holds, or copy it; the job may be running
    #[command(after_help = "Example:\n  tidejoin inspect state --json")]
    Inspect {
        /// What the job has as its --state
        #[arg(value_name = "DIR|URL")]
        state: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Print the waiting rows of the state with this name
        #[arg(long, value_name = "NAME")]
        rows: Option<String>,
        /// Copy the checkpoint to this directory or s3:// URL
        #[arg(long, value_name = "DEST", conflicts_with_all = ["json", "rows"])]
        copy: Option<String>,
    },
    /// List the examples that this program carries, or run one
    #[command(after_help = "Example:\n  tidejoin example flights")]
    Example {
        /// The example to run
        name: Option<String>,
        #[command(flatten)]
        running: Running,
    },
    /// Print the script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(tidejoin completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct JobFile {
    /// The job file
    #[arg(value_name = "JOB.sql")]
    pub path: PathBuf,
    /// The value of ${NAME} in the job; without it the environment is asked
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    pub variables: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct Running {
    /// The format of standard output [default: table on a terminal, csv in a pipe]
    #[arg(long)]
    format: Option<Printed>,
    /// Serve a status page, /metrics and /healthz: on this port of loopback, or on HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = crate::watch::http::address)]
    pub http: Option<SocketAddr>,
    /// Write nothing, but say why rows did not match: those that meet a condition, or with no value all of them in sum
    #[arg(long, value_name = "TABLE: CONDITION", num_args = 0..=1, default_missing_value = "")]
    pub why: Option<String>,
    /// It is a flag of `run` alone.
    #[arg(skip)]
    pub may_upgrade: bool,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Printed {
    Csv,
    Json,
    Arrow,
    Table,
}

impl Running {
    pub fn format(&self) -> Format {
        match self.format {
            None if std::io::stdout().is_terminal() => Format::Table,
            None | Some(Printed::Csv) => Format::CSV,
            Some(Printed::Json) => Format::Json,
            Some(Printed::Arrow) => Format::Arrow,
            Some(Printed::Table) => Format::Table,
        }
    }
}

#[derive(Args)]
pub struct JoinFlags {
    /// The left input: a file of CSV, JSON, Parquet, Avro or Arrow, a directory of them, an s3:// URL, or - for standard input
    left: PathBuf,
    /// The right inputs
    #[arg(required = true)]
    right: Vec<PathBuf>,
    /// The column with each row's time, or a field of one, such as meta.ts
    #[arg(long, value_name = "COL[=RIGHT_COL]", value_parser = pair)]
    time: [String; 2],
    /// The columns that must be equal
    #[arg(long, value_name = "COL[=RIGHT_COL],...", value_delimiter = ',', value_parser = pair)]
    on: Vec<[String; 2]>,
    /// How long before a left row a right row can be, such as 90s or 1h30m [default: 0s, or no limit for --mode asof]
    #[arg(long, value_name = "D", allow_hyphen_values = true, value_parser = parse_duration)]
    before: Option<i64>,
    /// How long after a left row a right row can be
    #[arg(long, value_name = "D", default_value = "0s", allow_hyphen_values = true, value_parser = parse_duration)]
    after: i64,
    /// What comes out for each left row
    #[arg(long, default_value = "inner", ignore_case = true)]
    mode: Mode,
    /// Give each left row once, with this aggregate of its matches, such as 'avg(bid) AS bid'
    #[arg(long = "agg", value_name = "SQL", conflicts_with = "mode", allow_hyphen_values = true)]
    aggregates: Vec<String>,
    /// A condition in SQL that a match must also meet, on the columns as the result names them
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Use each row at most once: in time order, each left row takes the earliest match that is still free
    #[arg(long)]
    one_to_one: bool,
    /// How far out of order a row can be without being late [default: measured, so that none is]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    delay: Option<i64>,
    /// The unit of times that are numbers since 1970: s, ms, us or ns
    #[arg(long, value_name = "UNIT[=RIGHT_UNIT]", value_parser = unit_pair)]
    time_unit: Option<[String; 2]>,
    /// The strftime pattern of the times; ISO 8601 is always understood too
    #[arg(long, value_name = "F")]
    time_format: Option<String>,
    /// The zone of times that have no offset, such as America/New_York [default: UTC]
    #[arg(long, value_name = "ZONE[=RIGHT_ZONE]", allow_hyphen_values = true, value_parser = pair)]
    time_zone: Option<[String; 2]>,
    /// Which instant a time means if it came twice, because the clocks went back
    #[arg(long, value_name = "WHICH", ignore_case = true)]
    ambiguous: Option<Which>,
    /// What a row with no time does
    #[arg(long, value_name = "WHAT", default_value = "fail", ignore_case = true)]
    null_time: NullTime,
    /// The encoding of text files that are not Unicode, such as windows-1252
    #[arg(long, value_name = "NAME[=RIGHT_NAME]", value_parser = pair)]
    encoding: Option<[String; 2]>,
    /// Write the result to this file, in the format of its extension
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the late rows of every input to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    late: Option<PathBuf>,
    /// Write the right rows that matched no left row to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    unpaired: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    Earlier,
    Later,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum NullTime {
    /// It stops the join
    Fail,
    /// It matches nothing, as a row with no key does
    Unmatched,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Each matching pair
    Inner,
    /// Each pair, and the left rows with no match
    Left,
    /// Each pair, and the right rows with no match
    Right,
    /// Each pair, and the rows of either side with no match
    Full,
    /// The left rows with a match
    Semi,
    /// The left rows with no match
    Anti,
    /// One row, with the first match of each right input
    First,
    /// One row, with the last match of each right input
    Final,
    /// As final, however old that match is, unless --before gives a limit
    Asof,
    /// One row, with the nearest match of each right input
    Nearest,
    /// Every combination of the right inputs' matches
    Product,
    /// The left row, then a row for each match, with each input's latest so far
    Running,
    /// A row each time that every right input has had a new match
    Complete,
}

impl From<Box<JoinFlags>> for JoinCommand {
    fn from(join: Box<JoinFlags>) -> Self {
        let mode = match join.mode {
            Mode::Inner => JoinMode::Sql(Kind::Inner),
            Mode::Left => JoinMode::Sql(Kind::Left),
            Mode::Right => JoinMode::Sql(Kind::Right),
            Mode::Full => JoinMode::Sql(Kind::Full),
            Mode::Semi => JoinMode::Sql(Kind::Semi),
            Mode::Anti => JoinMode::Sql(Kind::Anti),
            Mode::First => JoinMode::Interval(interval::Mode::First),
            Mode::Final => JoinMode::Interval(interval::Mode::Final),
            Mode::Asof => JoinMode::Asof,
            Mode::Nearest => JoinMode::Interval(interval::Mode::Nearest),
            Mode::Product => JoinMode::Interval(interval::Mode::Product),
            Mode::Running => JoinMode::Interval(interval::Mode::Running),
            Mode::Complete => JoinMode::Interval(interval::Mode::Complete),
        };
        Self {
            inputs: [vec![join.left], join.right].concat(),
            time: join.time,
            on: join.on,
            before: join.before,
            after: join.after,
            mode,
            aggregates: join.aggregates,
            caller: None,
            condition: join.condition,
            plan_values: tidejoin_sql::plan_values,
            is_one_to_one: join.one_to_one,
            delay: join.delay,
            time_unit: join.time_unit,
            time_format: join.time_format,
            time_zone: join.time_zone,
            ambiguous: match join.ambiguous {
                None => Ambiguous::Refuse,
                Some(Which::Earlier) => Ambiguous::Earlier,
                Some(Which::Later) => Ambiguous::Later,
            },
            takes_null_times: join.null_time == NullTime::Unmatched,
            encoding: join.encoding,
            output: join.output,
            late: join.late,
            unpaired: join.unpaired,
            is_clustered: false,
        }
    }
}

/// Reads `BOTH` or `LEFT=RIGHT`.
fn pair(text: &str) -> Result<[String; 2], &'static str> {
    let (left, right) = text.split_once('=').unwrap_or((text, text));
    let names = [left, right].map(|name| name.trim().to_owned());
    if names.contains(&String::new()) { Err("a name is missing") } else { Ok(names) }
}

fn unit_pair(text: &str) -> Result<[String; 2], &'static str> {
    let are_known =
        |units: &[String; 2]| units.iter().all(|unit| ["s", "ms", "us", "ns"].contains(&&**unit));
    pair(text).ok().filter(are_known).ok_or("a unit is s, ms, us or ns")
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
