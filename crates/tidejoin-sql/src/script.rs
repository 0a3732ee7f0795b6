//! A job file, ready to be planned.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tidejoin_connectors::Endpoints;
use tidejoin_graph::Fingerprint;
use tidejoin_operators::Result;
use tidejoin_plan::{Checked, Plan, analysed, is_of_first_release, on_deep_stack};

use crate::Given;
use crate::frontend::{self, EventTimes, Planning, Surveys};
use crate::parse;

type Variables = dyn Fn(&str) -> Option<String> + Send + Sync;

/// The text of a job file, and the values of its variables.
pub struct Script {
    path: PathBuf,
    text: String,
    variables: Box<Variables>,
    surveys: Surveys,
    pub(crate) given: Given,
}

impl Script {
    /// The job's relative paths start at `path`. `variables` gives the value of each `${NAME}`.
    pub fn new(
        path: &Path,
        text: &str,
        variables: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let text = text.trim_start_matches('\u{feff}').into();
        Self {
            path: path.into(),
            text,
            variables: Box::new(variables),
            surveys: Surveys::default(),
            given: Given::default(),
        }
    }

    /// Plans the job, to resume from a checkpoint with the `saved` fingerprint if there is one. The only data
    /// that is read is that of tables whose columns are not declared.
    pub fn plan(&self, saved: Option<&Fingerprint>) -> Result<(Plan, Endpoints)> {
        self.plan_with(saved, None)
    }

    pub(crate) fn plan_with(
        &self,
        saved: Option<&Fingerprint>,
        event_times: Option<EventTimes>,
    ) -> Result<(Plan, Endpoints)> {
        let (name, base) =
            (self.path.display().to_string(), self.path.parent().unwrap_or(Path::new("")));
        let planning =
            Planning { base, saved, surveys: &self.surveys, given: &self.given, event_times };
        let plan = |shared_views: &mut BTreeSet<String>| -> Checked<_> {
            let parsed = parse::parse(&self.text, &self.variables)?;
            let (plan, endpoints) = frontend::plan(parsed, &planning, shared_views)?;
            Ok((analysed(Plan { origin: (name.clone(), self.text.clone()), ..plan })?, endpoints))
        };
        on_deep_stack(|| {
            let mut views = BTreeSet::new();
            let first = plan(&mut views).map_err(|mistake| mistake.render(&name, &self.text))?;
            // A reader's filter may be what bounds a view's state. The view then runs for each reader.
            let shared =
                (!views.is_empty() && !is_of_first_release(saved)).then(|| plan(&mut views).ok());
            let is_as_good = |(plan, _): &(Plan, _)| {
                plan.retention() <= first.0.retention() && plan.is_runnable()
            };
            Ok(shared.flatten().filter(is_as_good).unwrap_or(first))
        })
    }
}
