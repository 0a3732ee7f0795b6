//! A planned job: it can be explained, or checked and run.

use tidejoin_connectors::{Destination, Endpoints};
use tidejoin_formats::Format;
use tidejoin_graph::{Fingerprint, Graph, Stats};
use tidejoin_operators::{Error, ErrorKind, Result};
use tidejoin_plan::{Plan, analysed, is_of_first_release, on_deep_stack};
use tidejoin_runtime::{Checkpoint, Options, Run, execute, saved_fingerprint};

use crate::{JoinCommand, Why, dataflow, inspect};

type Planned = (Plan, Endpoints);
/// Plans a job, given the fingerprint of the checkpoint that it resumes from.
type Planner = dyn Fn(Option<&Fingerprint>) -> Result<Planned> + Send + Sync;

/// A job, planned.
pub struct Job {
    planned: Planned,
    /// For `tidejoin join`, how many keys `--on` has.
    declared_keys: Option<usize>,
    planner: Box<Planner>,
}

/// Whether a plan must be made again to resume from a checkpoint.
fn is_stale(plan: &Plan, saved: Option<&Fingerprint>) -> bool {
    is_of_first_release(saved) != plan.settings.is_as_first_released
        || saved.is_some_and(|saved| plan.fingerprint.has_other_notes(saved))
}

impl Job {
    /// Plans a job. `planner` is called again, with a checkpoint's fingerprint, if a run finds one that
    /// bears on the plan.
    pub fn new(
        planner: impl Fn(Option<&Fingerprint>) -> Result<Planned> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::planned_for(None, Box::new(planner))
    }

    fn planned_for(saved: Option<&Fingerprint>, planner: Box<Planner>) -> Result<Self> {
        let planned = planner(saved)?;
        planned.0.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Self { planned, declared_keys: None, planner })
    }

    /// Plans `tidejoin join`, to be run with `options`. This reads the inputs, to infer their columns
    /// and their disorder.
    pub fn from_command(command: JoinCommand, options: &Options) -> Result<Self> {
        let (saved, declared_keys) = (saved_fingerprint(options)?, Some(command.on.len()));
        let planner = move |saved: Option<&Fingerprint>| {
            let (plan, endpoints) = command.plan(saved)?;
            Ok((analysed(plan).map_err(|mistake| Error::invalid(mistake.message))?, endpoints))
        };
        Ok(Self { declared_keys, ..Self::planned_for(saved.as_ref(), Box::new(planner))? })
    }

    /// The plan, with how long each side of each join keeps its rows.
    pub fn explain(&self) -> String {
        self.planned.0.explain()
    }

    /// How long each side of each join keeps its rows, as JSON.
    pub fn explain_json(&self) -> String {
        format!("{:#}\n", self.planned.0.explain_json(&|_| None))
    }

    /// The plan, and what an upgrade of the checkpoint in `state` would do. This changes nothing.
    pub fn explain_upgrade(&self, state: &str, is_json: bool) -> Result<String> {
        let run = Run::new(Options::default().with_state(state));
        Checkpoint::with(state, |checkpoint| {
            self.with_graph(&run, &(Destination::Stdout, Format::CSV), |plan, graph| {
                let forecast = checkpoint.forecast(&graph)?;
                on_deep_stack(|| Ok(inspect::forecast(plan, &forecast, is_json)))
            })
        })
    }

    /// Reads the input, writes nothing, and says why rows did not match.
    pub fn why(&self, why: &Why<'_>, run: &Run) -> Result<String> {
        why.answer(&self.planned.0, &self.planned.1, self.declared_keys, run)
    }

    /// Runs until the input ends or the job is stopped. Rows for standard output go to `printed`.
    pub fn run(&self, run: &Run, printed: &(Destination, Format)) -> Result<Stats> {
        let outcome = self.with_graph(run, printed, |_, graph| execute(graph, run));
        if self.planned.0.sinks.len() > 1
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed)
        {
            tracing::warn!(
                "the reader of one output has gone, so the job has stopped, and its other outputs are missing or incomplete"
            );
        }
        outcome
    }

    fn with_graph<T>(
        &self,
        run: &Run,
        printed: &(Destination, Format),
        then: impl FnOnce(&Plan, Graph) -> Result<T>,
    ) -> Result<T> {
        let saved = saved_fingerprint(&run.options)?;
        let is_other = is_stale(&self.planned.0, saved.as_ref());
        let other = is_other.then(|| (self.planner)(saved.as_ref())).transpose()?;
        let (plan, endpoints) = other.as_ref().unwrap_or(&self.planned);
        let graph = on_deep_stack(|| {
            plan.check()?;
            dataflow::build(plan, endpoints, printed, run)
        })?;
        then(plan, graph)
    }
}
