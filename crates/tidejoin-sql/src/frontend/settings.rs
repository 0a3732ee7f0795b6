//! What `SET` says. A setting holds for the whole job, wherever it stands.

use std::time::Duration;

use arrow::datatypes::{DataType, Field};
use tidejoin_columnar::map_leaves;
use tidejoin_formats::{Ambiguous, Clock, find_zone, suggestion};
use tidejoin_graph::Fingerprint;
use tidejoin_plan::{Checked, Mistake};

use crate::parse::Setting;

/// The first three change what a query means.
const KEYS: [&str; 6] = [
    "table.local-time-zone",
    "table.ambiguous-time",
    "sql.dialect",
    "state.unbounded",
    "state.max-bytes",
    "python.timeout",
];

/// Whose meaning a function has, if it has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Standard,
    Flink,
}

#[derive(Clone)]
pub(crate) struct Settings {
    /// Those that the plan keeps.
    pub job: tidejoin_plan::Settings,
    /// That of the local time zone.
    pub clock: Clock,
    pub dialect: Option<Dialect>,
}

impl Settings {
    pub fn new(given: &[&Setting], is_as_first_released: bool) -> Checked<Self> {
        let job = tidejoin_plan::Settings::new(is_as_first_released);
        let mut settings = Self { job, clock: Clock::default(), dialect: None };
        for (index, setting) in given.iter().enumerate() {
            let differs =
                |earlier: &&Setting| earlier.key == setting.key && earlier.value != setting.value;
            if KEYS[..3].contains(&setting.key.as_str()) && given[..index].iter().any(differs) {
                return Err(
                    setting.wrong("it holds for the whole job, and is set already. Keep one SET")
                );
            }
            settings.apply(setting)?;
        }
        Ok(settings)
    }

    fn apply(&mut self, setting: &Setting) -> Checked<()> {
        match setting.key.as_str() {
            "table.local-time-zone" => {
                self.clock.zone = find_zone(&setting.value).map_err(|error| setting.wrong(error))?
            }
            "table.ambiguous-time" => {
                self.clock.ambiguous =
                    [Ambiguous::Earlier, Ambiguous::Later][setting.choice(&["earlier", "later"])?]
            }
            "sql.dialect" => {
                self.dialect = Some(
                    [Dialect::Standard, Dialect::Flink][setting.choice(&["standard", "flink"])?],
                )
            }
            "state.unbounded" => {
                self.job.allows_unbounded_state = setting.choice(&["refuse", "allow"])? == 1
            }
            "python.timeout" => {
                self.job.python_timeout = setting.period()?.max(Duration::from_millis(1))
            }
            "state.max-bytes" => self.job.max_state_bytes = Some(setting.bytes()?),
            key => {
                let problem = format!("there is no setting '{key}'. {}", suggestion(key, &KEYS));
                return Err(Mistake::new(setting.key_span, problem));
            }
        }
        Ok(())
    }

    pub fn is_flink(&self) -> bool {
        self.dialect == Some(Dialect::Flink)
    }

    /// Adds those that decide the result. A choice for ambiguous times only lets in more rows.
    pub fn describe(&self, fingerprint: &mut Fingerprint) {
        if !self.clock.zone.is_utc() {
            fingerprint.add("the local time zone", &*self.clock.zone.name());
        }
        if self.is_flink() {
            fingerprint.add("the dialect", "flink");
        }
    }

    /// A declared type, with each `TIMESTAMP_LTZ` in it in the local zone.
    pub fn localized(&self, data_type: &DataType) -> DataType {
        let field = map_leaves(&Field::new("", data_type.clone(), true), &mut |leaf| match leaf
            .data_type()
        {
            DataType::Timestamp(unit, Some(_)) => leaf
                .clone()
                .with_data_type(DataType::Timestamp(*unit, Some(self.clock.zone.name()))),
            _ => leaf.clone(),
        });
        field.data_type().clone()
    }
}
