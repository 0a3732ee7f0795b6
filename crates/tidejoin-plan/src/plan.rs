//! The plan of a job, the same for SQL and for `tidejoin join`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_expr::Expr;
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_formats::{DIFF, OnError};
use tidejoin_graph::Fingerprint;
use tidejoin_operators::Range;

use crate::Node;
use crate::table::Table;

#[derive(Clone)]
pub struct Plan {
    pub tables: Vec<Table>,
    pub operators: Vec<OperatorPlan>,
    pub sinks: Vec<SinkPlan>,
    pub fingerprint: Fingerprint,
    pub settings: Settings,
    /// The ways in which its result may not be what was meant.
    pub warnings: Vec<String>,
    /// The name and the text of the file that its spans point into.
    pub origin: (String, String),
}

/// What a job says of how it runs.
#[derive(Clone)]
pub struct Settings {
    /// How long a Python operator may be silent.
    pub python_timeout: Duration,
    pub allows_unbounded_state: bool,
    pub max_state_bytes: Option<usize>,
    /// Whether to plan as the first release did, where that decides what a checkpoint holds.
    pub is_as_first_released: bool,
}

impl Settings {
    /// Those of a job that sets nothing.
    pub fn new(is_as_first_released: bool) -> Self {
        let python_timeout = Duration::from_secs(60);
        Self {
            python_timeout,
            allows_unbounded_state: false,
            max_state_bytes: None,
            is_as_first_released,
        }
    }
}

impl Plan {
    /// Whether any row may wait in it for later ones.
    pub fn keeps_state(&self) -> bool {
        let mut found = !self.operators.is_empty();
        for query in self.queries() {
            query.node.walk(&mut |node| found |= node.keeps_state());
        }
        found
    }

    /// Every query whose rows go to an operator or a sink.
    pub fn queries(&self) -> impl Iterator<Item = &SinkInput> {
        let inputs =
            self.operators.iter().flat_map(|operator| &operator.inputs).map(|input| &input.rows);
        inputs.chain(self.sinks.iter().flat_map(|sink| &sink.inputs))
    }
}

#[derive(Clone)]
pub struct OperatorPlan {
    pub name: String,
    pub file: PathBuf,
    pub class: String,
    pub parameters: Vec<(String, String)>,
    /// For interval logic, the right time less the left time.
    pub range: Range,
    pub inputs: Vec<OperatorInput>,
    /// The indices of its output tables.
    pub outputs: std::ops::Range<usize>,
    pub span: Span,
}

#[derive(Clone)]
pub struct OperatorInput {
    pub name: String,
    pub rows: SinkInput,
    pub keys: Vec<Expr>,
    pub is_broadcast: bool,
}

#[derive(Clone)]
pub struct SinkPlan {
    pub name: String,
    pub diff: Diff,
    /// What a row that it refuses does.
    pub on_error: OnError,
    pub inputs: Vec<SinkInput>,
}

/// How a sink takes the signs of a result that changes.
#[derive(Clone)]
pub enum Diff {
    /// In a column after its own.
    Added,
    /// In its last column, which the queries do not give.
    Declared(Field),
    /// As the latest row of each key, or its deletion. These are the indices of the key.
    Upserts(Vec<usize>),
    /// Not at all, for this reason.
    Impossible(&'static str),
}

impl SinkPlan {
    /// The column for the signs, if it gets one.
    pub fn diff_column(&self) -> Option<Field> {
        match &self.diff {
            Diff::Declared(field) => Some(field.clone()),
            _ => self
                .inputs
                .iter()
                .any(|input| input.node.timing.changes)
                .then(|| Field::new(DIFF, DataType::Int64, true)),
        }
    }

    /// The columns that an input is written with.
    pub fn schema(&self, input: &SinkInput) -> SchemaRef {
        Schema::new(
            input
                .schema
                .fields()
                .iter()
                .cloned()
                .chain(self.diff_column().map(Into::into))
                .collect::<Vec<_>>(),
        )
        .into()
    }
}

#[derive(Clone)]
pub struct SinkInput {
    pub node: Node,
    /// The names and the types that the node's columns are written with.
    pub schema: SchemaRef,
    /// The statement that it comes from.
    pub span: Span,
}

impl OperatorInput {
    /// Its columns as the operator sees them.
    pub fn schema(&self) -> Arc<Schema> {
        let sign = self
            .rows
            .node
            .timing
            .changes
            .then(|| Field::new(tidejoin_formats::DIFF, DataType::Int64, true).into());
        Arc::new(Schema::new(
            self.rows.schema.fields().iter().cloned().chain(sign).collect::<Vec<_>>(),
        ))
    }
}
