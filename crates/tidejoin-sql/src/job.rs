//! A planned job: it can be explained, or checked and run.

use std::collections::HashMap;
use std::path::Path;

use parking_lot::Mutex;
use tidejoin_connectors::{DIFF, Destination, Format};
use tidejoin_operators::{Error, Result, Side};
use tidejoin_runtime::{Fingerprint, Options, Run, Stats};

use crate::parse::{self, Checked, Mistake};
use crate::plan::{Diff, Join, Node, Op, Plan, SinkInput, SinkPlan, span_of};
use crate::timing::{self, Keep};
use crate::{JoinCommand, dataflow, frontend};

/// Planning recurses on the depth of a query, in code that is built without optimisation.
const PLANNING_STACK_BYTES: usize = 128 << 20;

fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(PLANNING_STACK_BYTES).spawn_scoped(scope, work);
        thread
            .map_err(Error::failed)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The part of a fingerprint that the checkpoints of the first release lack. A job that resumes from
/// one of those is planned as it was then, wherever that decides the types and times of stored rows.
const PLANNER: &str = "the planner";

/// Plans a job, as the first release did if it is told to.
type Planning = Box<dyn Fn(bool) -> Result<Plan> + Send + Sync>;

/// A job, planned. No data has been read for a job file.
pub struct Job {
    plan: Plan,
    planning: Planning,
    /// The name and the text of its file, for messages.
    file: (String, String),
}

fn resumes_first_release(options: &Options) -> Result<bool> {
    Ok(Fingerprint::saved(options)?.is_some_and(|saved| saved.text_of(PLANNER).is_none()))
}

impl Job {
    fn new(plan: Plan, planning: Planning, file: (String, String)) -> Self {
        plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Self { plan, planning, file }
    }

    /// Plans the text of the job file at `path`, where its relative paths start. `variables` gives
    /// the value of each `${NAME}`.
    pub fn from_sql(
        path: &Path,
        text: &str,
        variables: &(dyn Fn(&str) -> Option<String> + Sync),
    ) -> Result<Self> {
        let file = (path.display().to_string(), text.trim_start_matches('\u{feff}').to_owned());
        let (own, base) = (file.clone(), path.parent().unwrap_or(Path::new("")).to_owned());
        let plan = move |variables: &(dyn Fn(&str) -> Option<String> + Sync),
                         is_as_first_released| {
            let plan = || {
                analysed(frontend::plan(
                    parse::parse(&own.1, variables)?,
                    &base,
                    is_as_first_released,
                )?)
            };
            on_deep_stack(|| plan().map_err(|mistake| mistake.render(&own.0, &own.1)))
        };
        let used = Mutex::new(HashMap::new());
        let noted = |name: &str| {
            variables(name)
                .inspect(|value| drop(used.lock().insert(name.to_owned(), value.clone())))
        };
        let (first, used) = (plan(&noted, false)?, used.into_inner());
        let again =
            move |is_as_first_released| plan(&|name| used.get(name).cloned(), is_as_first_released);
        Ok(Self::new(first, Box::new(again), file))
    }

    /// Plans `tidejoin join`, to be run with `options`. This reads the inputs, to infer their columns
    /// and their disorder.
    pub fn from_command(command: JoinCommand, options: &Options) -> Result<Self> {
        let planning = move |is_as_first_released| {
            analysed(command.plan(is_as_first_released)?)
                .map_err(|mistake| Error::invalid(mistake.message))
        };
        let plan = planning(resumes_first_release(options)?)?;
        Ok(Self::new(plan, Box::new(planning), ("join".into(), String::new())))
    }

    /// The plan, with how long each side of each join keeps its rows.
    pub fn explain(&self) -> String {
        self.plan.explain()
    }

    /// How long each side of each join keeps its rows, as JSON.
    pub fn explain_json(&self) -> String {
        self.plan.explain_json()
    }

    /// Runs until the input ends or the job is stopped. Rows for standard output go to `printed`.
    pub fn run(&self, run: &Run, printed: &(Destination, Format)) -> Result<Stats> {
        let is_as_first_released = resumes_first_release(&run.options)?;
        let is_other = is_as_first_released != self.plan.settings.is_as_first_released;
        let other = is_other.then(|| (self.planning)(is_as_first_released)).transpose()?;
        let plan = other.as_ref().unwrap_or(&self.plan);
        let mut graph = on_deep_stack(|| {
            plan.check().map_err(|mistake| mistake.render(&self.file.0, &self.file.1))?;
            dataflow::build(plan, printed, run)
        })?;
        graph.max_state_bytes = plan.settings.max_state_bytes;
        graph.run(run)
    }
}

impl Plan {
    /// Refuses what can be explained but not run.
    fn check(&self) -> Checked<()> {
        let mut nodes = Vec::new();
        for input in self.queries() {
            input.node.walk(&mut |node| nodes.push((node, input.span)));
        }
        Mistake::all(nodes.into_iter().map(|(node, span)| {
            let Op::Join(join) = &node.op else {
                return Ok(());
            };
            let refusal =
                |problem| Mistake::new(span_of(join.all_conditions()), problem).or_at(span);
            self.check_state(node, join).map_err(refusal)
        }))
    }

    fn check_state(&self, node: &Node, join: &Join) -> Result<(), String> {
        for side in Side::BOTH {
            let [own, other] = [side, side.other()].map(|side| &node.inputs[side as usize]);
            let name = &own.label;
            match (&join.strategy.sides[side].keep, &node.timing.endless) {
                (Keep::Whole, _) if let Some(table) = &own.timing.endless => {
                    return Err(format!(
                        "{table} may never end, so it cannot be loaded as a static table. Give it a WATERMARK"
                    ));
                }
                (Keep::Whole, Some(table)) if join.kind.preserves(side) => {
                    return Err(format!(
                        "the unmatched rows of the static {name} could come out only when {table} ends, and it may never. \
                         Use an inner join, or one that preserves only {}",
                        other.label
                    ));
                }
                (Keep::Unbounded { why, mend, has_lost_watermark }, endless) => {
                    let problem = format!("the join's state for {name} has no bound: {why}");
                    let ending = endless
                        .as_ref()
                        .map(|table| format!(", and {table} may never end"))
                        .unwrap_or_default();
                    if !self.settings.allows_unbounded_state
                        && (*has_lost_watermark || endless.is_some())
                    {
                        return Err(format!(
                            "{problem}{ending}. {mend}, or SET 'state.unbounded' = 'allow'"
                        ));
                    }
                    tracing::warn!(
                        "{problem}, so all its rows stay in memory until {} ends. {mend}",
                        other.label
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn analysed(mut plan: Plan) -> Checked<Plan> {
    if !plan.settings.is_as_first_released {
        plan.fingerprint.add(PLANNER, "2");
    }
    for operator in &mut plan.operators {
        timing::analyse_operator(operator, &mut plan.tables)
            .map_err(|mistake| mistake.or_at(operator.span))?;
    }
    let checks = plan.sinks.iter_mut().flat_map(|SinkPlan { name, diff, inputs, .. }| {
        inputs.iter_mut().map(|input| {
            timing::analyse(&mut input.node, &plan.tables)
                .map_err(|mistake| mistake.or_at(input.span))?;
            check_diff(name, diff, input)
        })
    });
    Mistake::all(checks)?;
    Ok(plan)
}

/// Refuses a result that can change if its sink has no place for the signs.
fn check_diff(sink: &str, diff: &Diff, input: &SinkInput) -> Checked<()> {
    let has_own = input.schema.fields().iter().any(|field| field.name().eq_ignore_ascii_case(DIFF));
    let reason = match diff {
        _ if !input.node.timing.changes => return Ok(()),
        _ if has_own => "it has another column of that name",
        Diff::Impossible(reason) => reason,
        _ => return Ok(()),
    };
    Err(Mistake::new(
        input.span,
        format!(
            "this result can change, and {sink} cannot take its {DIFF}: {reason}. Declare {DIFF} BIGINT as the table's last column, or group by a window"
        ),
    ))
}
