//! The steps of a query.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::Field;
use datafusion_expr::Expr;
use datafusion_expr::expr::AggregateFunction;
use tidejoin_columnar::Zone;
use tidejoin_operators::Range;
use tidejoin_operators::interval::Mode;
use tidejoin_operators::join::Kind;
use tidejoin_operators::sequence::Frame;
use tidejoin_operators::sequence::Prefix;
use tidejoin_operators::window::Windowing;

use crate::identity::Identity;
use crate::times::{Fact, Sequencing, Strategy, Timing};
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
    Scan {
        table: usize,
        fate: Fate,
    },
    Values(RecordBatch),
    Filter(Expr),
    Project(Vec<Expr>),
    Union,
    Join(Box<Join>),
    Modes(Modes),
    Windows(Windows),
    /// Gives a row for each item of the list in a column, with the item in the list's place.
    Unnest {
        column: usize,
        /// Whether a row with no items comes out with a null.
        is_outer: bool,
    },
    Aggregate(Aggregate),
    /// Its inputs are the outer rows, and the rows that all the subqueries read.
    Lateral(Vec<Subquery>),
    Over(Over),
    Sort(Sort),
    /// Puts each left row beside the right row that best shows why it does or does not match, and adds
    /// the columns of a `Diagnosis`. Its strategy is given, and both inputs are read to their ends first.
    /// The last right column says whether a row was late. With an `asof`, only the latest row is tested.
    Diagnosis(Box<Join>),
}

/// A subquery that is answered for each outer row.
#[derive(Clone)]
pub struct Subquery {
    /// Which rows it reads. The kind is left if an outer row comes out even with none.
    pub join: Join,
    pub gives: Gives,
}

#[derive(Clone)]
pub enum Gives {
    /// One row with these aggregates. Only such subqueries share a node.
    Aggregates(Vec<AggregateFunction>),
    /// The rows with the `wanted` ranks, counted from 0. If it `is_single`, several are an error.
    Rows { order: Vec<SortKey>, wanted: std::ops::Range<usize>, is_single: bool },
}

pub type SortKey = (Expr, SortOptions);

/// Adds a column for each call.
#[derive(Clone)]
pub struct Over {
    /// The indices of the `PARTITION BY`.
    pub keys: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    /// Whether ties go by position backwards.
    pub is_latest_first: bool,
    /// The offsets in the frames are nanoseconds, or else whole numbers as the order is.
    pub calls: Vec<(Frame, FrameCall)>,
    /// Whether a filter keeps only the first ranks of each partition.
    pub is_top_n: bool,
    /// The rows of each partition that can pass that filter.
    pub prefix: Prefix,
    /// Whether each change to its result comes out. Filled in by `timing::analyse`, as is the next.
    pub revises: bool,
    pub sequencing: Sequencing,
}

/// What is computed of a frame.
#[derive(Clone)]
pub enum FrameCall {
    /// The number of its rows.
    Count,
    Aggregate(AggregateFunction),
    /// A value of the row with this index in it.
    Nth(usize, Expr),
    /// The number of different values of the order in it.
    Peers,
}

/// Gives the rows with the `wanted` ranks, counted from 0, in order.
#[derive(Clone)]
pub struct Sort {
    pub order: Vec<(usize, SortOptions)>,
    pub wanted: std::ops::Range<u64>,
    /// Filled in by `timing::analyse`.
    pub sequencing: Sequencing,
}

/// Adds the start, the end and the last tick of each window that a row is in.
#[derive(Clone)]
pub struct Windows {
    pub windowing: Windowing,
    /// For cumulative windows, how much longer each is than the one before.
    pub step: Option<i64>,
    /// Whether each row stands for a pane, and its time is the end of that.
    pub is_of_panes: bool,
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
    /// Whether only the final groups are wanted, with no sign. Its input must be one that ends.
    pub is_batch: bool,
    /// Whether it is a `DISTINCT`, whose rows have a sign only if its input's do.
    pub is_distinct: bool,
    /// Whether its reader cannot take a row back. Its rows then have no sign if each comes out once anyway.
    pub wants_no_sign: bool,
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
    /// For each input, what its rows must also pass. Those of a right input may name the left row too.
    pub conditions: Vec<Vec<Expr>>,
}

#[derive(Clone)]
pub struct Join {
    pub kind: Kind,
    /// The conditions, all of which must hold.
    pub conditions: Vec<Expr>,
    pub asof: Option<Asof>,
    /// Whether each row is in at most one pair.
    pub is_one_to_one: bool,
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
    pub fn new(kind: Kind, conditions: Vec<Expr>, asof: Option<Asof>) -> Self {
        Self {
            kind,
            conditions,
            asof,
            is_one_to_one: false,
            demands: Vec::new(),
            strategy: Strategy::default(),
        }
    }

    /// All of its conditions.
    pub fn all_conditions(&self) -> impl Iterator<Item = &Expr> {
        self.asof.iter().map(|asof| &asof.order).chain(&self.conditions)
    }

    pub fn kind_name(&self) -> &'static str {
        match (self.kind, self.asof.as_ref().map(|asof| asof.primary_key.is_empty())) {
            (Kind::Inner, _) if self.is_one_to_one => "one to one",
            (Kind::Left, _) if self.is_one_to_one => "one to one left",
            (Kind::Right, _) if self.is_one_to_one => "one to one right",
            (Kind::Full, _) if self.is_one_to_one => "one to one full",
            (Kind::Semi, _) if self.is_one_to_one => "one to one semi",
            (Kind::Anti, _) if self.is_one_to_one => "one to one anti",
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
        Self::new(Op::Join(Box::new(Join::new(kind, conditions, asof))), sides.into(), columns)
    }

    /// Makes a join use each row at most once, if it is to.
    #[must_use]
    pub fn one_to_one(mut self, is_one_to_one: bool) -> Self {
        if let Op::Join(join) = &mut self.op {
            join.is_one_to_one = is_one_to_one;
        }
        self
    }

    /// The same rows with more columns.
    #[must_use]
    pub fn extended(self, more: Vec<(Expr, Column)>) -> Self {
        let own = self.columns.iter().cloned().enumerate();
        let columns =
            own.map(|(index, column)| (crate::column_at(index), column)).chain(more).collect();
        self.project(columns)
    }

    #[must_use]
    pub fn filter(self, predicate: Expr) -> Self {
        let columns = self.columns.clone();
        Self::new(Op::Filter(predicate), vec![self], columns)
    }

    /// The join that it is, or those of its subqueries, each with the name of its kind.
    pub fn joins(&self) -> Vec<(&Join, &'static str)> {
        match &self.op {
            Op::Join(join) => vec![(join, join.kind_name())],
            Op::Lateral(all) => all.iter().map(|subquery| (&subquery.join, "lateral")).collect(),
            _ => Vec::new(),
        }
    }

    /// How it puts its rows in order, if it is an `OVER` or an `ORDER BY`.
    pub fn sequencing(&self) -> Option<&Sequencing> {
        match &self.op {
            Op::Over(Over { sequencing, .. }) | Op::Sort(Sort { sequencing, .. }) => {
                Some(sequencing)
            }
            _ => None,
        }
    }

    /// Whether rows may wait in it for later ones.
    pub fn keeps_state(&self) -> bool {
        matches!(
            self.op,
            Op::Join(_)
                | Op::Windows(_)
                | Op::Aggregate(_)
                | Op::Lateral(_)
                | Op::Over(_)
                | Op::Sort(_)
                | Op::Diagnosis(_)
        ) || self.timing.is_upserted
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
