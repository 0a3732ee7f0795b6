//! A planned job: it can be explained, or checked and run.

use tidejoin_connectors::{Destination, Endpoints};
use tidejoin_formats::Format;
use tidejoin_graph::{Graph, Stats};
use tidejoin_operators::{Error, ErrorKind, Result};
use tidejoin_plan::{PLANNER, Plan, analysed, on_deep_stack};
use tidejoin_runtime::{Checkpoint, Options, Run, execute, saved_fingerprint};

use crate::{JoinCommand, Why, dataflow, inspect};

type Planned = (Plan, Endpoints);

/// A job, planned.
pub struct Job {
    planned: Planned,
    /// For `tidejoin join`, how many keys `--on` has.
    declared_keys: Option<usize>,
    /// Plans it anew, as the first release did if it is told to.
    planner: Box<dyn Fn(bool) -> Result<Planned> + Send + Sync>,
}

fn resumes_first_release(options: &Options) -> Result<bool> {
    Ok(saved_fingerprint(options)?.is_some_and(|saved| saved.text_of(PLANNER).is_none()))
}

impl Job {
    /// Plans a job. `planner` is told whether to plan as the first release did, and is called again
    /// if a run finds a checkpoint of that release.
    pub fn new(planner: impl Fn(bool) -> Result<Planned> + Send + Sync + 'static) -> Result<Self> {
        Self::planned_as(false, planner)
    }

    fn planned_as(
        is_as_first_released: bool,
        planner: impl Fn(bool) -> Result<Planned> + Send + Sync + 'static,
    ) -> Result<Self> {
        let planned = planner(is_as_first_released)?;
        planned.0.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Self { planned, declared_keys: None, planner: Box::new(planner) })
    }

    /// Plans `tidejoin join`, to be run with `options`. This reads the inputs, to infer their columns
    /// and their disorder.
    pub fn from_command(command: JoinCommand, options: &Options) -> Result<Self> {
        let (saved, declared_keys) = (saved_fingerprint(options)?, Some(command.on.len()));
        let job = Self::planned_as(resumes_first_release(options)?, move |is_as_first_released| {
            let (plan, endpoints) = command.plan(is_as_first_released, saved.as_ref())?;
            Ok((analysed(plan).map_err(|mistake| Error::invalid(mistake.message))?, endpoints))
        });
        Ok(Self { declared_keys, ..job? })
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
        let is_as_first_released = resumes_first_release(&run.options)?;
        let is_other = is_as_first_released != self.planned.0.settings.is_as_first_released;
        let other = is_other.then(|| (self.planner)(is_as_first_released)).transpose()?;
        let (plan, endpoints) = other.as_ref().unwrap_or(&self.planned);
        let graph = on_deep_stack(|| {
            plan.check()?;
            dataflow::build(plan, endpoints, printed, run)
        })?;
        then(plan, graph)
    }
}
