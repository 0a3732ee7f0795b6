//! The steps of a query.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use datafusion_expr::Expr;
use datafusion_expr::expr::AggregateFunction;
use tidejoin_columnar::Zone;
use tidejoin_operators::Range;
use tidejoin_operators::interval::Mode;
use tidejoin_operators::join::Kind;
use tidejoin_operators::window::Windowing;

use crate::identity::Identity;
use crate::times::{Fact, Strategy, Timing};
use crate::{Column, Fate, Table};

#[derive(Clone)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Node>,
    pub columns: Vec<Column>,
    /// What people call its rows: a table, an alias, or a join of such.
    pub label: String,
    /// Filled in by `timing::analyse`.
    pub timing: Timing,
    /// Filled in after the timing.
    pub identity: Identity,
}

#[derive(Clone)]
pub enum Op {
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
pub struct Windows {
    pub windowing: Windowing,
    /// The zone whose clocks regular windows follow.
    pub zone: Zone,
    /// Whether rows that are exactly the gap apart share a session.
    pub is_inclusive: bool,
    /// The index of the time.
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
pub struct Aggregate {
    /// The indices of the keys.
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
pub enum Emits {
    /// Each when it is final.
    Once,
    /// Likewise, in a run that keeps no checkpoints. One that does may have more input later.
    OnceWithoutState,
    /// Each time that they change.
    Changes,
}

/// One interval for each row of the first input, over all the others. Each input is a scan.
#[derive(Clone)]
pub struct Modes {
    pub mode: Mode,
    pub range: Range,
    /// For each input, the indices of its keys and of its time.
    pub keys: Vec<Vec<usize>>,
    pub times: Vec<usize>,
}

#[derive(Clone)]
pub struct Join {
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
pub struct Asof {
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
        Self {
            op,
            inputs,
            columns,
            label,
            timing: Timing::default(),
            identity: Identity::default(),
        }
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
