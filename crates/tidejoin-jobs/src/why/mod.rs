//! `--why`: says why rows did not match.
//!
//! It runs another plan on the job's tables. For each side of each join, that plan puts the rows that
//! reach the join beside all the rows of the other side, late ones too. Its results go to this process,
//! and no sink or checkpoint of the job is touched.

mod chosen;
mod lineage;
mod query;
mod sentences;
mod sides;
mod summary;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use datafusion_expr::Expr;
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_connectors::{Destination, Endpoints, Receiver, TableOptions};
use tidejoin_formats::{Format, OnError};
use tidejoin_graph::Stats;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{
    Diff, Node, Pace, Plan, Settings, SinkInput, SinkPlan, Table, analysed, on_deep_stack,
};
use tidejoin_runtime::{Options, Run, execute};

use crate::dataflow;
use crate::values::PlanValues;

/// The memory that it takes unless it is given another limit. It holds whole inputs, and so spills.
const MEMORY: usize = 512 << 20;

/// What is asked.
pub struct Why<'a> {
    /// `TABLE: CONDITION`, or nothing for a summary of all rows.
    pub rows: &'a str,
    /// Plans that condition.
    pub plan_values: PlanValues,
    /// Whether to answer in JSON, and not in sentences.
    pub is_json: bool,
}

/// A job whose rows are to be explained.
struct Inquiry<'a> {
    why: &'a Why<'a>,
    plan: &'a Plan,
    endpoints: &'a Endpoints,
    run: Run,
    /// Whether remedies are flags of `join`, and not SQL.
    has_flags: bool,
}

/// A query, and what takes its rows.
type Query = (Node, Receiver);

fn receiver(take: impl Fn(RecordBatch) -> Result<()> + Send + Sync + 'static) -> Receiver {
    Receiver(Arc::new(take))
}

/// For each side of the one join of a plan, which has this many keys: its rows that have no match, with
/// more columns after theirs, and the name of the reason.
pub(crate) fn leftovers(plan: &Plan, keys: usize) -> Vec<(Node, Expr)> {
    let mut sides = Vec::from_iter(sides::of(plan).into_iter().flatten());
    sides.iter_mut().for_each(|side| side.keep_keys(keys));
    sides.iter().map(|side| side.unmatched(&plan.tables)).collect()
}

impl Why<'_> {
    /// `declared_keys` is how many keys `--on` has, if the job is `tidejoin join`.
    pub(crate) fn answer(
        &self,
        plan: &Plan,
        endpoints: &Endpoints,
        declared_keys: Option<usize>,
        run: &Run,
    ) -> Result<String> {
        let (given, mut options) = (&run.options, Options::default());
        (options.workers, options.memory) = (given.workers, given.memory.or(Some(MEMORY)));
        (options.spill, options.python) = (given.spill.clone(), given.python.clone());
        let inquiry = Inquiry {
            why: self,
            plan,
            endpoints,
            has_flags: declared_keys.is_some(),
            run: Run { options, ..run.clone() },
        };
        on_deep_stack(|| {
            let mut sides = sides::of(plan);
            if let Some(count @ 1..) = declared_keys {
                sides.iter_mut().flatten().for_each(|side| side.keep_keys(count));
            }
            let is_empty = |side: &&sides::JoinSide| {
                let range = side.join.strategy.range;
                range.min.zip(range.max).is_some_and(|(min, max)| min > max)
            };
            if let Some(side) = sides.iter().flatten().find(is_empty) {
                return Err(Error::invalid(format!(
                    "no row can match in the {}, since its interval ends before it starts. Mend the bounds first",
                    side.name
                )));
            }
            match self.rows.trim() {
                _ if sides.is_empty() => {
                    Err(Error::invalid("--why explains joins, and this job has none"))
                }
                "" => inquiry.summary(sides),
                rows => inquiry.chosen(rows, sides),
            }
        })
    }
}

impl Inquiry<'_> {
    /// Runs some queries together, on the tables as they are now.
    fn run(&self, queries: Vec<Query>) -> Result<Stats> {
        let (mut sinks, mut targets) = (Vec::new(), Vec::new());
        let mut is_produced = false;
        for (node, receiver) in queries {
            is_produced |=
                node.tables().iter().any(|table| self.plan.tables[*table].producer.is_some());
            let fields =
                node.columns.iter().map(|column| Field::new("", column.data_type.clone(), true));
            let (schema, span) = (Schema::new(Vec::from_iter(fields)).into(), Span::empty());
            let inputs = vec![SinkInput { node, schema, span }];
            sinks.push(SinkPlan {
                name: "why".into(),
                diff: Diff::Added,
                on_error: OnError::Fail,
                inputs,
            });
            targets.push(TableOptions {
                receiver: Some(receiver),
                ..TableOptions::written(Destination::Blackhole, None)
            });
        }
        let finite = |table: &Table| Table {
            pace: Pace { is_endless: false, is_throttled: false, ..table.pace },
            ..table.clone()
        };
        let plan = Plan {
            tables: self.plan.tables.iter().map(finite).collect(),
            operators: if is_produced { self.plan.operators.clone() } else { Vec::new() },
            sinks,
            fingerprint: Default::default(),
            settings: Settings {
                allows_unbounded_state: true,
                max_state_bytes: None,
                ..self.plan.settings.clone()
            },
            warnings: Vec::new(),
            origin: self.plan.origin.clone(),
        };
        let plan = analysed(plan).map_err(|mistake| Error::invalid(mistake.message))?;
        let tables = self.endpoints.tables.iter().map(TableOptions::as_it_stands).collect();
        let (endpoints, printed) =
            (Endpoints { tables, sinks: targets }, (Destination::Blackhole, Format::CSV));
        let stats = execute(dataflow::build(&plan, &endpoints, &printed, &self.run)?, &self.run)?;
        match stats.has_finished {
            true => Ok(stats),
            false => Err(Error::failed(
                "--why was stopped before the end of its input, so it has no answer",
            )),
        }
    }
}
