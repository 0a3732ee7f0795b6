//! The plan of `tidejoin join`, made of the same nodes as that of a job file.

mod aggregates;
mod call;
mod caller;
mod inputs;
mod job_text;
mod keys;
mod matching;
mod query;
mod shape;
mod times;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_expr::{Expr, lit};
use datafusion_sql::sqlparser::tokenizer::Span;
use inputs::Input;
use tidejoin_columnar::{Zone, nanos_per};
use tidejoin_connectors::{Destination, Endpoints, TableOptions};
use tidejoin_formats::{Ambiguous, Format, find_name};
use tidejoin_graph::{Fingerprint, format_duration};
use tidejoin_operators::interval::Mode;
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Range, Result};
use tidejoin_plan::{
    Column, Diff, Fate, Node, Plan, Settings, SinkInput, SinkPlan, Table, column_at,
    is_of_first_release,
};

use crate::values::PlanValues;
pub use call::{JoinCall, Purpose};
pub use caller::Caller;
pub use shape::{Closed, Direction, Shape};

/// What `tidejoin join` gives for each left row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinMode {
    /// What an SQL join does.
    Sql(Kind),
    /// What a mode of the interval machine does.
    Interval(Mode),
    /// As [`Mode::Final`], with no limit on how old a match is unless one is given.
    Asof,
}

/// The arguments of `tidejoin join`. Lengths of time are in nanoseconds.
#[derive(Clone, Debug)]
pub struct JoinCommand {
    /// The left input, then the right ones.
    pub inputs: Vec<PathBuf>,
    /// The time column on the left and on the right.
    pub time: [String; 2],
    /// The key columns, each on the left and on the right.
    pub on: Vec<[String; 2]>,
    /// How long before a left row a right row can be.
    pub before: Option<i64>,
    /// How long after it.
    pub after: i64,
    /// What to give for each left row.
    pub mode: JoinMode,
    /// Aggregates of each left row's matches, in SQL. If there are any, they take the place of `mode`.
    pub aggregates: Vec<String>,
    /// What a match must also pass, in SQL, on the columns as the result names them.
    pub condition: Option<String>,
    /// Plans those two.
    pub plan_values: PlanValues,
    /// Whether each row is in at most one pair.
    pub is_one_to_one: bool,
    /// The watermarks' delay. Without one it is measured.
    pub delay: Option<i64>,
    /// The unit of times that are numbers, on the left and on the right: `s`, `ms`, `us` or `ns`.
    pub time_unit: Option<[String; 2]>,
    /// The zone of times that have none, on the left and on the right.
    pub time_zone: Option<[String; 2]>,
    /// What to do with those that the clocks showed twice.
    pub ambiguous: Ambiguous,
    /// Whether a row with no time is kept, as one that matches nothing.
    pub takes_null_times: bool,
    /// The encoding of text, on the left and on the right.
    pub encoding: Option<[String; 2]>,
    /// The strftime pattern of the times.
    pub time_format: Option<String>,
    /// Where the result goes, if not to standard output.
    pub output: Option<PathBuf>,
    /// Where the late rows go.
    pub late: Option<PathBuf>,
    /// Where the right rows go that matched no left row.
    pub unpaired: Option<PathBuf>,
    /// Whether several processes are to run it.
    pub is_clustered: bool,
    /// Set if a Python function asks for it.
    pub caller: Option<Caller>,
}

/// A name for a type that does not depend on how Arrow prints it.
fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(unit, zone) => {
            format!("time({}ns{})", nanos_per(*unit), if zone.is_some() { ",zoned" } else { "" })
        }
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Utf8 => "text".into(),
        whole if whole.is_integer() => {
            format!("integer({})", whole.primitive_width().unwrap_or_default())
        }
        other => format!("other({})", other.primitive_width().unwrap_or_default()),
    }
}

/// The names in a list of `name:type`, with spaces between those and perhaps in the names.
fn names_in_header(header: &str) -> Vec<String> {
    let has_type = |word: &&str| {
        let kinds = ["text", "time", "decimal", "integer", "other"];
        word.rsplit_once(':')
            .is_some_and(|(_, own)| kinds.contains(&own.split('(').next().unwrap_or(own)))
    };
    let words = Vec::from_iter(header.split(' '));
    let names = words
        .split_inclusive(has_type)
        .filter_map(|column| Some(column.join(" ").rsplit_once(':')?.0.to_owned()));
    names.collect()
}

/// The part of the fingerprint that lists an input's columns.
fn header_subject(table: &str) -> String {
    format!("the inferred header of {table}")
}

/// Columns of output, each with its value.
type Outputs = Vec<(Expr, Field)>;

fn sink_input(node: Node, outputs: Outputs) -> SinkInput {
    let schema =
        Arc::new(Schema::new(outputs.iter().map(|(_, field)| field.clone()).collect::<Vec<_>>()));
    let node = node.project(
        outputs.iter().map(|(value, field)| (value.clone(), Column::from(field))).collect(),
    );
    SinkInput { node, schema, span: Span::empty() }
}

/// The name, with `suffix` on it as often as that is taken.
fn free_name(name: &str, suffix: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut name = name.to_owned();
    while is_taken(&name) {
        name.push_str(suffix);
    }
    name
}

/// Adds a column under a name that no other has in any letter case.
fn add(outputs: &mut Outputs, value: Expr, field: &Field, suffix: &str) {
    let names = Vec::from_iter(outputs.iter().map(|(_, field)| field.name()));
    let name = free_name(field.name(), suffix, |name| find_name(&names, name).is_some());
    outputs.push((value, field.clone().with_name(name)));
}

impl JoinCommand {
    fn terms(&self) -> &'static caller::Terms {
        if self.caller.is_some() { &caller::ARGUMENTS } else { &caller::FLAGS }
    }

    /// Adds a column that comes from the right input with this name.
    fn add(&self, outputs: &mut Outputs, value: Expr, field: &Field, input: &str) {
        match &self.caller {
            None => add(outputs, value, field, &format!("_{input}")),
            Some(caller) => {
                let name = free_name(field.name(), &caller.suffix, |name| {
                    outputs.iter().any(|(_, own)| own.name() == name)
                });
                outputs.push((value, field.clone().with_name(name)));
            }
        }
    }

    /// The right time less the left time, in a match.
    fn range(&self) -> Range {
        let before = self.before.or((self.mode != JoinMode::Asof).then_some(0));
        Range { min: before.map(i64::saturating_neg), max: Some(self.after) }
    }

    /// `saved` is the fingerprint of the checkpoint that it resumes from.
    pub(crate) fn plan(&self, saved: Option<&Fingerprint>) -> Result<(Plan, Endpoints)> {
        self.check()?;
        let mut outputs = vec![TableOptions::output(self.output.as_deref())?];
        let inputs = self.read_inputs(saved)?;
        let tables: Vec<_> = inputs.iter().map(|input| input.table.clone()).collect();
        let mut sinks = vec![SinkPlan {
            name: "output".into(),
            on_error: tidejoin_formats::OnError::Fail,
            diff: Diff::Added,
            inputs: vec![match self.aggregates[..] {
                [] => self.result(&inputs, &tables)?,
                _ => self.summaries(&inputs, &tables)?,
            }],
        }];
        if let Some(path) = &self.late {
            let rows = (0..inputs.len())
                .map(|table| (&inputs[table], Node::scan(&tables, table, Fate::Late)));
            sinks.push(set_aside("late", path, rows, &mut outputs)?);
        }
        if let Some(path) = &self.unpaired {
            let rows = (1..inputs.len()).map(|right| {
                Ok((
                    &inputs[right],
                    self.pairs(&inputs, &tables, [right, 0], Kind::Anti, self.interval())?,
                ))
            });
            let rows = rows.collect::<Result<Vec<_>>>()?.into_iter();
            sinks.push(set_aside("unpaired", path, rows, &mut outputs)?);
        }
        let plan = Plan {
            fingerprint: self.fingerprint(&tables),
            tables,
            operators: Vec::new(),
            sinks,
            settings: Settings::new(is_of_first_release(saved)),
            warnings: self.warnings(&inputs),
            origin: ("join".into(), String::new()),
        };
        let tables = inputs.into_iter().map(|input| input.options).collect();
        Ok((plan, Endpoints { tables, sinks: outputs }))
    }

    fn fingerprint(&self, tables: &[Table]) -> Fingerprint {
        let mut fingerprint = Fingerprint::default();
        let paths = |paths: &[PathBuf]| {
            paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" ")
        };
        let pair = |[left, right]: &[String; 2]| {
            if left == right { left.clone() } else { format!("{left}={right}") }
        };
        let parts = [
            ("the list of inputs", paths(&self.inputs)),
            ("--time", self.time.join("=")),
            ("--on", self.on.iter().map(|names| names.join("=")).collect::<Vec<_>>().join(" ")),
            (
                "--before",
                self.range().min.map(|min| format_duration(-i128::from(min))).unwrap_or_default(),
            ),
            ("--after", format_duration(self.after.into())),
            ("--mode", format!("{:?}", self.mode)),
            ("--time-unit", self.time_unit.as_ref().map(pair).unwrap_or_default()),
            ("--time-format", self.time_format.clone().unwrap_or_default()),
            ("--output", paths(self.output.as_slice())),
            ("--late", paths(self.late.as_slice())),
            ("--unpaired", paths(self.unpaired.as_slice())),
        ];
        parts.into_iter().for_each(|(subject, text)| fingerprint.add(subject, text));
        if !self.aggregates.is_empty() {
            fingerprint.add("--agg", self.aggregates.join(", "));
        }
        self.condition.iter().for_each(|condition| fingerprint.add("--where", condition));
        if self.is_one_to_one {
            fingerprint.add("--one-to-one", "given");
        }
        self.time_zone.iter().for_each(|zones| fingerprint.add("--time-zone", pair(zones)));
        for table in tables {
            let columns = table.columns.iter().map(|column| {
                format!("{}:{}", column.field.name(), type_name(column.field.data_type()))
            });
            fingerprint.add(header_subject(&table.name), columns.collect::<Vec<_>>().join(" "));
        }
        fingerprint
    }

    fn check(&self) -> Result<()> {
        if !self.aggregates.is_empty() && self.inputs.len() > 2 {
            return Err(Error::invalid(
                "--agg takes one right input. For more, write a job with a subquery for each",
            ));
        }
        if matches!(self.mode, JoinMode::Sql(_)) && self.inputs.len() > 2 {
            return Err(Error::invalid(
                "this mode takes one right input. With more, use --mode first, final, nearest, product, running or complete",
            ));
        }
        if self.is_one_to_one
            && !(matches!(self.mode, JoinMode::Sql(_)) && self.aggregates.is_empty())
        {
            return Err(Error::invalid(
                "--one-to-one chooses each row's match itself. Give it --mode inner, left, right, full, semi or anti, and no --agg",
            ));
        }
        if self.delay.is_some_and(|delay| delay < 0) {
            return Err(Error::invalid("--delay cannot be negative"));
        }
        Ok(())
    }

    /// The ways in which the result is probably not what was meant.
    fn warnings(&self, inputs: &[Input]) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(start) = self.range().min.filter(|start| self.after < *start) {
            let [start, end] = [start, self.after].map(i128::from).map(format_duration);
            warnings.push(format!(
                "no row can match: --before starts the interval at {start}, after its end at {end}"
            ));
        }
        if let JoinMode::Interval(mode @ (Mode::First | Mode::Final | Mode::Nearest)) = self.mode
            && self.range() == Range::new(0, 0)
        {
            let (mode, flag) = (
                format!("{mode:?}").to_lowercase(),
                if mode == Mode::First { "--after" } else { "--before" },
            );
            warnings.push(format!(
                "the interval is zero, so --mode {mode} takes only rows at the very same time. Say how far to look, as in {flag} 1h"
            ));
        }
        let path = |has: fn(&Input) -> bool| {
            inputs.iter().position(has).map(|at| (at, self.inputs[at].display()))
        };
        if self.time_zone.is_none()
            && let Some((_, wall)) = path(|input| input.has_wall_times)
            && let Some((at, local)) = path(|input| input.has_local_times)
        {
            let zone = Zone::of(inputs[at].table.columns[inputs[at].time].field.data_type());
            let example = if zone.is_utc() { "Europe/Paris".into() } else { zone.name() };
            warnings.push(format!(
                "{wall} has times with no zone, and {local} has times in a zone other than UTC. The former are taken to be \
                 in UTC. Name their zone, as in --time-zone {example} or --time-zone UTC"
            ));
        }
        warnings
    }
}

/// The sink of the flag `--name`, for rows of these inputs with where they came from.
fn set_aside<'a>(
    name: &str,
    path: &Path,
    rows: impl Iterator<Item = (&'a Input, Node)>,
    targets: &mut Vec<TableOptions>,
) -> Result<SinkPlan> {
    let inputs = rows.map(|(input, node)| {
        let mut outputs: Outputs =
            input.shown().map(|(index, field)| (column_at(index), field.clone())).collect();
        add(
            &mut outputs,
            lit(&input.table.name),
            &Field::new("_source", DataType::Utf8, true),
            "_",
        );
        for (index, field) in
            input.table.fields(Fate::Late).iter().enumerate().skip(input.table.columns.len())
        {
            add(&mut outputs, column_at(index), field, "_");
        }
        sink_input(node, outputs)
    });
    let (inputs, format): (Vec<_>, _) =
        (inputs.collect(), Format::of(path).unwrap_or(Format::Json));
    if format != Format::Json && inputs.len() > 1 {
        return Err(Error::invalid(format!(
            "--{name} takes the rows of several inputs, so it writes JSON lines. Name its file {name}.jsonl"
        )));
    }
    let destination = Destination::named(path).unwrap_or_else(|| Destination::File(path.into()));
    if destination == Destination::Stdout
        && targets.iter().any(|own| own.destination == destination)
    {
        return Err(Error::invalid(format!(
            "--{name} would share standard output with other rows. Give one of them a file"
        )));
    }
    targets.push(TableOptions::written(destination, Some(format)));
    Ok(SinkPlan {
        on_error: tidejoin_formats::OnError::Fail,
        diff: Diff::Added,
        name: name.into(),
        inputs,
    })
}
