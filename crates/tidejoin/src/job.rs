//! Jobs written in SQL.

use std::path::Path;

use tidejoin_jobs::{Destination, Format};
use tidejoin_runtime::Run;

use crate::flow::unless_child;
use crate::{Options, Result, Stats};

/// A job file, planned. It needs the `sql` feature, which is on by default.
///
/// ```
/// use tidejoin::{Job, Options};
///
/// let job = Job::new("job.sql", "SELECT '${WHO}' AS who", &[("WHO", "Ana")])?;
/// assert!(job.explain().starts_with("write who"));
/// assert_eq!(job.run(&Options::default())?.sinks[0].1.written, 1);
/// # Ok::<(), tidejoin::Error>(())
/// ```
pub struct Job(tidejoin_jobs::Job);

impl Job {
    /// Plans `text`, as if it were the file at `path`, where its relative paths start. Each `${NAME}`
    /// comes from `variables`. Data is read only to infer columns that are not declared.
    pub fn new(path: impl AsRef<Path>, text: &str, variables: &[(&str, &str)]) -> Result<Self> {
        let values = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let values = std::collections::HashMap::<_, _>::from_iter(values);
        let script =
            tidejoin_sql::Script::new(path.as_ref(), text, move |name| values.get(name).cloned());
        tidejoin_jobs::Job::new(move |saved| script.plan(saved)).map(Self)
    }

    /// The plan, for people, with how long each side of each join keeps its rows.
    pub fn explain(&self) -> String {
        self.0.explain()
    }

    /// Runs to the end of the input. A bare `SELECT` prints CSV.
    pub fn run(&self, options: &Options) -> Result<Stats> {
        unless_child(self.0.run(&Run::new(options.clone()), &(Destination::Stdout, Format::CSV)))
    }
}
