//! The plan of a job, the same for SQL and for `tidejoin join`.
//!
//! Expressions are DataFusion's, with their types settled. They name a column by its place among
//! the columns of their node's inputs, left to right.

use std::collections::BTreeSet;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{BinaryExpr, Expr, Operator, ident};
use datafusion_sql::sqlparser::tokenizer::{Location, Span};
use tidejoin_columnar::Zone;
use tidejoin_connectors::{DIFF, Destination, Format, Kafka, OnError};
use tidejoin_operators::interval::Mode;
use tidejoin_operators::join::Kind;
use tidejoin_operators::window::Windowing;
use tidejoin_operators::{Range, Side};
use tidejoin_runtime::Fingerprint;

use crate::frontend::Settings;
use crate::table::{Fate, Table};
use crate::timing::{Fact, Strategy, Timing};

pub(crate) struct Plan {
    pub tables: Vec<Table>,
    pub operators: Vec<OperatorPlan>,
    pub sinks: Vec<SinkPlan>,
    pub fingerprint: Fingerprint,
    pub settings: Settings,
    /// The ways in which its result may not be what was meant.
    pub warnings: Vec<String>,
}

impl Plan {
    /// Whether any row may wait in it for later ones.
    pub fn keeps_state(&self) -> bool {
        let mut found = !self.operators.is_empty();
        for query in self.queries() {
            query.node.walk(&mut |node| {
                found |= matches!(node.op, Op::Join(_) | Op::Windows(_) | Op::Aggregate(_))
            });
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

pub(crate) struct OperatorPlan {
    pub name: String,
    pub file: PathBuf,
    pub class: String,
    pub parameters: Vec<(String, String)>,
    /// For interval logic, the right time less the left time.
    pub range: Range,
    pub inputs: Vec<OperatorInput>,
    /// The places of its output tables.
    pub outputs: std::ops::Range<usize>,
    pub span: Span,
}

pub(crate) struct OperatorInput {
    pub name: String,
    pub rows: SinkInput,
    pub keys: Vec<Expr>,
    pub is_broadcast: bool,
}

pub(crate) struct SinkPlan {
    pub name: String,
    pub destination: Destination,
    /// `None` for the format of standard output.
    pub format: Option<Format>,
    /// If set, the rows go there instead.
    pub kafka: Option<Kafka>,
    pub diff: Diff,
    /// What a row that it refuses does.
    pub on_error: OnError,
    pub inputs: Vec<SinkInput>,
}

/// How a sink takes the signs of a result that changes.
pub(crate) enum Diff {
    /// In a column after its own.
    Added,
    /// In its last column, which the queries do not give.
    Declared(Field),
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

pub(crate) struct SinkInput {
    pub node: Node,
    /// The names and the types that the node's columns are written with.
    pub schema: SchemaRef,
    /// The statement that it comes from.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    /// Its name for people, such as `o.ts`.
    pub name: String,
    pub data_type: DataType,
}

impl From<&Field> for Column {
    fn from(field: &Field) -> Self {
        Self { name: field.name().clone(), data_type: field.data_type().clone() }
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Node>,
    pub columns: Vec<Column>,
    /// What people call its rows: a table, an alias, or a join of such.
    pub label: String,
    /// Filled in by `timing::analyse`.
    pub timing: Timing,
}

#[derive(Clone)]
pub(crate) enum Op {
    Scan { table: usize, fate: Fate },
    Values(RecordBatch),
    Filter(Expr),
    Project(Vec<Expr>),
    Union,
    Join(Box<Join>),
    Modes(Modes),
    Windows(Windows),
    Aggregate(Aggregate),
}

/// Adds the start, the end and the last tick of each window that a row is in.
#[derive(Clone)]
pub(crate) struct Windows {
    pub windowing: Windowing,
    /// The zone whose clocks regular windows follow.
    pub zone: Zone,
    /// Whether rows that are exactly the gap apart share a session.
    pub is_inclusive: bool,
    /// The place of the time.
    pub time: usize,
    /// The nanoseconds in a unit of the added columns.
    pub tick: i64,
    /// Of sessions.
    pub keys: Vec<Expr>,
    /// That of the time. Filled in by `timing::analyse`.
    pub lag: Option<i64>,
}

/// Its columns are the keys, and then the aggregates.
#[derive(Clone)]
pub(crate) struct Aggregate {
    /// The places of the keys.
    pub keys: Vec<usize>,
    pub calls: Vec<AggregateFunction>,
    /// The key whose watermark ends a group, and its lag. Filled in by `timing::analyse`, as is the next.
    pub closing: Option<(usize, i64)>,
    /// Whether it has no window, so that its rows have a sign.
    pub is_updating: bool,
    pub emits: Emits,
}

/// When the groups of an aggregate come out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Emits {
    /// Each when it is final.
    Once,
    /// Likewise, in a run that keeps no checkpoints. One that does may have more input later.
    OnceWithoutState,
    /// Each time that they change.
    Changes,
}

/// One interval for each row of the first input, over all the others. Each input is a scan.
#[derive(Clone)]
pub(crate) struct Modes {
    pub mode: Mode,
    pub range: Range,
    /// For each input, the places of its keys and of its time.
    pub keys: Vec<Vec<usize>>,
    pub times: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Join {
    pub kind: Kind,
    /// The conditions, all of which must hold.
    pub conditions: Vec<Expr>,
    pub asof: Option<Asof>,
    /// What later joins and filters demand of this one's output.
    pub demands: Vec<Fact>,
    /// Filled in by `timing::analyse`.
    pub strategy: Strategy,
}

/// Makes a join keep only the nearest match of each left row.
#[derive(Clone)]
pub(crate) struct Asof {
    /// The comparison of times that says which match is the nearest.
    pub order: Expr,
    /// For `FOR SYSTEM_TIME AS OF`, the key of the right table's versions. Other conditions then
    /// test the version that was found, and play no part in finding it.
    pub primary_key: Vec<usize>,
}

impl Join {
    /// All of its conditions.
    pub fn all_conditions(&self) -> impl Iterator<Item = &Expr> {
        self.asof.iter().map(|asof| &asof.order).chain(&self.conditions)
    }

    pub fn kind_name(&self) -> &'static str {
        match (self.kind, self.asof.as_ref().map(|asof| asof.primary_key.is_empty())) {
            (Kind::Inner, Some(true)) => "asof",
            (_, Some(true)) => "asof left",
            (Kind::Inner, Some(false)) => "temporal",
            (_, Some(false)) => "temporal left",
            (Kind::Inner, None) => "inner",
            (Kind::Left, None) => "left",
            (Kind::Right, None) => "right",
            (Kind::Full, None) => "full",
            (Kind::Semi, None) => "semi",
            (Kind::Anti, None) => "anti",
        }
    }
}

impl Node {
    pub fn new(op: Op, inputs: Vec<Node>, columns: Vec<Column>) -> Self {
        let separator = if matches!(op, Op::Union) { " union " } else { " join " };
        let label =
            inputs.iter().map(|input| input.label.as_str()).collect::<Vec<_>>().join(separator);
        let label = if inputs.len() > 1 { format!("({label})") } else { label };
        Self { op, inputs, columns, label, timing: Timing::default() }
    }

    pub fn scan(tables: &[Table], table: usize, fate: Fate) -> Self {
        let name = &tables[table].name;
        let column = |field: Field| Column {
            name: format!("{name}.{}", field.name()),
            data_type: field.data_type().clone(),
        };
        let columns = tables[table].fields(fate).into_iter().map(column).collect();
        let label = match fate {
            Fate::Accepted => name.clone(),
            Fate::Late => format!("late({name})"),
            Fate::Rejected => format!("rejected({name})"),
        };
        Self { label, ..Self::new(Op::Scan { table, fate }, Vec::new(), columns) }
    }

    pub fn project(self, columns: Vec<(Expr, Column)>) -> Self {
        let (values, columns) = columns.into_iter().unzip();
        Self::new(Op::Project(values), vec![self], columns)
    }

    pub fn join(sides: [Node; 2], kind: Kind, conditions: Vec<Expr>, asof: Option<Asof>) -> Self {
        let given = if kind.gives_pairs() { &sides[..] } else { &sides[..1] };
        let columns = given.iter().flat_map(|side| side.columns.clone()).collect();
        let join =
            Join { kind, conditions, asof, demands: Vec::new(), strategy: Strategy::default() };
        Self::new(Op::Join(Box::new(join)), sides.into(), columns)
    }

    /// The columns that its expressions can name.
    pub fn input_columns(&self) -> Vec<Column> {
        self.inputs.iter().flat_map(|input| input.columns.clone()).collect()
    }

    /// The tables that it reads.
    pub fn tables(&self) -> BTreeSet<usize> {
        let mut tables = BTreeSet::new();
        self.walk(&mut |node| {
            if let Op::Scan { table, .. } = node.op {
                tables.insert(table);
            }
        });
        tables
    }

    /// Calls `visit` with every node, each after its inputs.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        self.inputs.iter().for_each(|input| input.walk(visit));
        visit(self);
    }
}

/// The expression for the column at `place`.
pub(crate) fn column_at(place: usize) -> Expr {
    ident(place.to_string())
}

/// The place of the column, if the expression is just a column.
pub(crate) fn place_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.parse().ok()
}

pub(crate) fn places_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    columns.filter_map(|column| column.name.parse().ok()).collect()
}

/// A span of DataFusion's as one of the parser's.
pub(crate) fn place_in_text(span: datafusion_common::Span) -> Span {
    let [start, end] = [span.start, span.end].map(|at| Location::new(at.line, at.column));
    Span::new(start, end)
}

/// From the first column that the expressions name to the last, in the job's text.
pub(crate) fn span_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Span {
    let mut spans = Vec::new();
    for expr in exprs {
        let _ = expr.apply(|part| {
            spans.extend(
                part.try_as_col().and_then(|column| column.spans.first()).map(place_in_text),
            );
            Ok(TreeNodeRecursion::Continue)
        });
    }
    Span::union_iter(spans)
}

/// A schema in which expressions find the columns at these places.
pub(crate) fn schema_of(columns: &[Column], places: impl IntoIterator<Item = usize>) -> DFSchema {
    let field =
        |place: usize| Field::new(place.to_string(), columns[place].data_type.clone(), true);
    let schema = Schema::new(places.into_iter().map(field).collect::<Vec<_>>());
    DFSchema::try_from(schema).expect("a plain schema is always taken")
}

/// The one side whose columns the expression names, where the right side's start at `split`.
pub(crate) fn side_of(expr: &Expr, split: usize) -> Option<Side> {
    let places = places_in([expr]);
    match (*places.first()? < split, *places.last()? < split) {
        (true, true) => Some(Side::Left),
        (false, false) => Some(Side::Right),
        _ => None,
    }
}

/// Two values that must be equal, the left side's first.
#[derive(Clone)]
pub(crate) struct Key {
    pub values: [Expr; 2],
    /// Whether a null equals a null.
    pub is_null_safe: bool,
}

impl Key {
    pub fn of(condition: &Expr, split: usize) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
            right,
        }) = condition
        else {
            return None;
        };
        let values = match (side_of(left, split)?, side_of(right, split)?) {
            (Side::Left, Side::Right) => [left, right],
            (Side::Right, Side::Left) => [right, left],
            _ => return None,
        };
        Some(Self {
            values: values.map(|value| Expr::clone(value)),
            is_null_safe: *op != Operator::Eq,
        })
    }
}
