//! The arguments that Python passes, as dictionaries, and what they are to the engine.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use tidejoin_graph::{Cancel, parse_size};
use tidejoin_jobs::{Caller, Closed, DataFrame, Direction, JoinCall, Shape, Source};
use tidejoin_operators::join::Kind;
use tidejoin_runtime::{Options, Run};

use crate::raised;

#[derive(FromPyObject)]
pub enum Table {
    Path(PathBuf),
    InMemory(PyArrowType<arrow_pyarrow::Table>),
}

impl Table {
    pub fn into_source(self, name: String) -> Source {
        match self {
            Self::Path(path) => Source::Path(path),
            Self::InMemory(PyArrowType(table)) => {
                let (batches, schema) = table.into_inner();
                Source::InMemory(Arc::new(DataFrame { name, schema, batches }))
            }
        }
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Running {
    workers: Option<usize>,
    memory: Option<String>,
    /// Whether anybody looks at the progress.
    is_watched: bool,
}

impl Running {
    pub fn into_run(self) -> PyResult<Run> {
        let memory = self.memory.as_deref().map(parse_size).transpose();
        let mut options = Options::default();
        (options.workers, options.memory) =
            (self.workers, memory.map_err(|error| raised(error.at("memory")))?);
        if options.memory.is_some_and(|bytes| bytes < 1 << 20) {
            return Err(raised(
                "memory must be at least 1MB. Give its unit, as in '500MB' or '2GB'",
            ));
        }
        Ok(Run { status_view: self.is_watched.then(Arc::default), ..Run::new(options) })
    }
}

#[derive(FromPyObject)]
enum Function {
    #[pyo3(from_item_all)]
    Asof {
        direction: String,
        tolerance: Option<i64>,
        allow_exact_matches: bool,
        offsets: Vec<(String, i64)>,
        columns: Option<Vec<String>>,
    },
    #[pyo3(from_item_all)]
    Window {
        befores: Vec<(String, Option<i64>)>,
        after: Option<i64>,
        closed: (bool, bool),
        aggregates: Vec<(String, String)>,
    },
    #[pyo3(from_item_all)]
    Pairs {
        before: Option<i64>,
        after: Option<i64>,
        closed: (bool, bool),
        how: String,
        is_one_to_one: bool,
    },
}

/// The value of a word among several.
fn chosen<T: Copy>(argument: &str, word: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|(own, _)| *own == word).map(|(_, value)| *value).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|(own, _)| format!("'{own}'")));
        raised(format!("{argument} cannot be '{word}'. Give one of {}", words.join(", ")))
    })
}

impl Function {
    fn into_shape(self) -> PyResult<Shape> {
        use Direction::{Backward, Forward, Nearest};
        use Kind::{Anti, Full, Inner, Left, Right, Semi};
        Ok(match self {
            Self::Asof { direction, tolerance, allow_exact_matches, offsets, columns } => {
                let directions =
                    [("backward", Backward), ("forward", Forward), ("nearest", Nearest)];
                Shape::Asof {
                    direction: chosen("direction", &direction, &directions)?,
                    tolerance,
                    allow_exact_matches,
                    offsets,
                    columns,
                }
            }
            Self::Window { befores, after, closed, aggregates } => {
                Shape::Window { befores, after, closed: Closed(closed.0, closed.1), aggregates }
            }
            Self::Pairs { before, after, closed, how, is_one_to_one } => {
                let kinds = [
                    ("inner", Inner),
                    ("left", Left),
                    ("right", Right),
                    ("full", Full),
                    ("outer", Full),
                    ("semi", Semi),
                    ("anti", Anti),
                ];
                Shape::Pairs {
                    before,
                    after,
                    closed: Closed(closed.0, closed.1),
                    kind: chosen("how", &how, &kinds)?,
                    is_one_to_one,
                }
            }
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Call {
    left: Table,
    right: Table,
    time: [String; 2],
    ends: [Option<String>; 2],
    keys: Vec<[String; 2]>,
    function: Function,
    has_counts: Option<bool>,
    condition: Option<String>,
    suffix: String,
    zone: Option<String>,
}

impl Call {
    pub fn into_join(self, cancel: Cancel) -> PyResult<JoinCall> {
        let Self { left, right, time, ends, keys, function, has_counts, condition, suffix, zone } =
            self;
        let sources = [left.into_source("left".into()), right.into_source("right".into())];
        let (caller, plan_values) =
            (Caller { sources, ends, suffix, cancel }, tidejoin_sql::plan_values);
        Ok(JoinCall {
            caller,
            time,
            keys,
            shape: function.into_shape()?,
            has_counts,
            condition,
            plan_values,
            zone,
        })
    }
}
