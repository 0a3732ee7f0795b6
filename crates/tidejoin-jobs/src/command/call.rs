//! The plan of `asof`, `window`, `join` and `match` in Python.
//!
//! A result that is collected has only the row numbers of an input in memory. The caller then copies
//! those rows in their own library, and so keeps their types.

use std::path::PathBuf;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, cast, lit};
use tidejoin_connectors::Source;
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{
    Asof, Column, Fate, Gives, Join, Node, Op, SinkInput, Sort, Subquery, Table, column_at,
    on_deep_stack,
};

use super::inputs::Input;
use super::matching::{Interval, Matching};
use super::query::either;
use super::shape::{Origin, Step};
use super::times::TimeKind;
use super::{Caller, JoinCommand, JoinMode, Outputs, Shape, free_name, sink_input};
use crate::prepared::{Prepared, ResultColumn, ResultLayout};
use crate::values::{PlanValues, first_of, typed};
use crate::why::leftovers;

/// The arguments of a Python function.
#[derive(Clone, Debug)]
pub struct JoinCall {
    /// The inputs, and how to read them.
    pub caller: Caller,
    /// The time column on the left and on the right.
    pub time: [String; 2],
    /// The key columns, each on the left and on the right.
    pub keys: Vec<[String; 2]>,
    /// What to give for each left row.
    pub shape: Shape,
    /// Whether the lengths in `shape` were given as numbers, and not as durations, unless all are zero.
    pub has_counts: Option<bool>,
    /// What a match must also pass, in SQL.
    pub condition: Option<String>,
    /// Plans that, and any aggregates.
    pub plan_values: PlanValues,
    /// The zone of times that have none.
    pub zone: Option<String>,
}

/// What is to become of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is put together in memory, in the order of the inputs.
    Collect,
    /// It is handed on as it is made.
    Stream,
}

/// A column of a result.
struct Shown {
    value: Expr,
    field: Field,
    /// If it is copied from an input: which, its index there, and the number of the row.
    source: Option<(usize, usize, Expr)>,
}

/// For the index of a column of an input, its value in a result.
type Pick = Box<dyn Fn(usize) -> Expr>;

fn from(first: usize) -> Pick {
    Box::new(move |index| column_at(first + index))
}

fn copied(inputs: &[Input], input: usize, column: usize, pick: &Pick) -> Shown {
    let columns = &inputs[input].table.columns;
    let (value, field) = typed(pick(column), &columns[column].field);
    Shown { value, field, source: Some((input, column, pick(columns.len() + 1))) }
}

/// What puts rows in the order of an input: the name of the file, if there may be several, and the offset.
fn positions(input: &Input, pick: &Pick) -> Outputs {
    let has_several = input.options.has_several_files();
    let fields = input.table.fields(Fate::Accepted).into_iter().enumerate();
    let own = fields.skip(input.table.columns.len() + usize::from(!has_several));
    own.map(|(index, field)| (pick(index), field)).collect()
}

/// Puts each row of `outer` beside the last right row of an interval.
fn last(outer: Node, tables: &[Table], matching: &Matching<'_>, interval: Interval) -> Node {
    let asof =
        interval.upper.map(|bound| Asof { order: matching.upper(bound), primary_key: Vec::new() });
    let conditions = matching.conditions_with(interval.lower.map(|bound| matching.lower(bound)));
    Node::join([outer, Node::scan(tables, 1, Fate::Accepted)], Kind::Left, conditions, asof)
}

/// Puts it beside the first. An ASOF join would take the last of the rows at that time.
fn first(outer: Node, tables: &[Table], matching: &Matching<'_>, interval: Interval) -> Node {
    let order =
        vec![(column_at(matching.firsts[1] + matching.inputs[1].time), SortOptions::default())];
    let gives = Gives::Rows { order, wanted: 0..1, is_single: false };
    let subquery =
        Subquery { join: Join::new(Kind::Left, matching.conditions(interval), None), gives };
    let sides = vec![outer, Node::scan(tables, 1, Fate::Accepted)];
    let columns = sides.iter().flat_map(|side| side.columns.clone()).collect();
    Node::new(Op::Lateral(vec![subquery]), sides, columns)
}

/// Picks from whichever of two right rows is nearer to the left time plus `offset`.
fn nearer(earlier: &Matching<'_>, later: &Matching<'_>, offset: i64) -> Pick {
    // The distance between two times may not fit in 64 bits.
    let wide = |time: Expr| cast(cast(time, DataType::Int64), DataType::Decimal128(20, 0));
    let own = wide(earlier.time(0)) + lit(ScalarValue::Decimal128(Some(offset.into()), 20, 0));
    let is_earlier = later
        .time(1)
        .is_null()
        .or((own.clone() - wide(earlier.time(1))).lt_eq(wide(later.time(1)) - own));
    let [earlier, later] = [earlier, later].map(|matching| from(matching.firsts[1]));
    Box::new(move |index| first_of(vec![(is_earlier.clone(), earlier(index))], Some(later(index))))
}

impl JoinCall {
    pub(super) fn command(&self) -> JoinCommand {
        let path = |source: &Source| match source {
            Source::Path(path) => path.clone(),
            Source::InMemory(rows) => PathBuf::from(&rows.name),
        };
        let aggregates =
            if let Shape::Window { aggregates, .. } = &self.shape { &aggregates[..] } else { &[] };
        JoinCommand {
            inputs: self.caller.sources.iter().map(path).collect(),
            time: self.time.clone(),
            on: self.keys.clone(),
            before: None,
            after: 0,
            mode: JoinMode::Sql(Kind::Inner),
            aggregates: aggregates.iter().map(|(_, text)| text.clone()).collect(),
            condition: self.condition.clone(),
            plan_values: self.plan_values,
            is_one_to_one: matches!(self.shape, Shape::Pairs { is_one_to_one: true, .. }),
            delay: None,
            time_unit: None,
            time_zone: self.zone.clone().map(|zone| [zone.clone(), zone]),
            ambiguous: Default::default(),
            takes_null_times: true,
            encoding: None,
            time_format: None,
            output: None,
            late: None,
            unpaired: None,
            is_clustered: false,
            caller: Some(self.caller.clone()),
        }
    }

    /// Reads the inputs for their columns, and checks that their times can be compared.
    pub(super) fn inputs(&self) -> Result<Vec<Input>> {
        if self.caller.suffix.is_empty() {
            return Err(Error::invalid("suffix cannot be empty. Give one such as '_right'"));
        }
        let inputs = self.command().read_inputs(None)?;
        let kinds = inputs
            .iter()
            .flat_map(|input| input.time_kinds.iter().map(|kind| (&input.table.name, *kind)));
        let zoned = |kind| {
            if kind == TimeKind::Wall && self.zone.is_some() { TimeKind::Instant } else { kind }
        };
        let Some((name, kind)) = kinds.clone().next() else { return Ok(inputs) };
        if let Some((other_name, other)) =
            kinds.clone().find(|(_, other)| zoned(*other) != zoned(kind))
        {
            let remedy = match [kind, other]
                .iter()
                .all(|kind| matches!(kind, TimeKind::Wall | TimeKind::Instant))
            {
                true => {
                    "Name the zone of those that have none, as in tz='Europe/Paris' or tz='UTC'"
                }
                false => "Convert one to the other's type",
            };
            return Err(Error::invalid(format!(
                "the {name} input has {}, and the {other_name} has {}. {remedy}",
                kind.name(),
                other.name()
            )));
        }
        match (self.has_counts, kind == TimeKind::Count) {
            (Some(true), false) => Err(Error::invalid(
                "a length of time needs its unit. Give it as text such as '5s', or as a timedelta",
            )),
            (Some(false), true) => Err(Error::invalid(
                "the times are whole numbers, so their unit is not known. Give each length as a whole number too",
            )),
            _ => Ok(inputs),
        }
    }

    /// The rows of the result, its columns, and what gives its order.
    fn query(&self, inputs: &[Input], tables: &[Table]) -> Result<(Node, Vec<Shown>, Outputs)> {
        let (command, mut node) = (self.command(), Node::scan(tables, 0, Fate::Accepted));
        let (mut picks, mut aggregates, mut order) =
            (Vec::new(), Vec::new(), positions(&inputs[0], &from(0)));
        for step in self.shape.steps(inputs) {
            let matching =
                |outer: &Node| command.matching(inputs, tables, 1, [0, outer.columns.len()]);
            let mut pick = from(node.columns.len());
            match step {
                Step::Choice { backward, forward, offset } => {
                    let earlier = matching(&node)?;
                    if let Some(interval) = backward {
                        node = last(node, tables, &earlier, interval);
                    }
                    if let Some(interval) = forward {
                        let later = matching(&node)?;
                        node = first(node, tables, &later, interval);
                        if backward.is_some() {
                            pick = nearer(&earlier, &later, offset);
                        }
                    }
                }
                Step::Aggregates(interval) => {
                    let results;
                    (node, results) = command.aggregated(inputs, tables, node, interval)?;
                    aggregates.push(results);
                }
                Step::Pairs(interval, kind) => {
                    node = command.pairs(inputs, tables, [0, 1], kind, interval)?;
                    order.extend(
                        positions(&inputs[1], &pick).into_iter().filter(|_| kind.gives_pairs()),
                    );
                }
            }
            picks.push(pick);
        }
        let shown =
            self.shape.columns(inputs, &self.caller.suffix)?.into_iter().map(|(name, origin)| {
                let computed = |(value, field)| Shown { value, field, source: None };
                let own = match origin {
                    Origin::Left(column) => copied(inputs, 0, column, &from(0)),
                    Origin::Right { step, column } => copied(inputs, 1, column, &picks[step]),
                    Origin::Key { left, right } => {
                        let field = &tables[0].columns[left].field;
                        computed(typed(either(column_at(left), picks[0](right), field), field))
                    }
                    Origin::Aggregate { step, index } => computed(aggregates[step][index].clone()),
                };
                Shown { field: own.field.with_name(name), ..own }
            });
        let shown = shown.collect();
        Ok((node, shown, order))
    }

    /// Plans the call. This reads the inputs, to infer their columns and their disorder.
    pub fn prepare(&self, purpose: Purpose) -> Result<Prepared> {
        let inputs = self.inputs()?;
        on_deep_stack(|| self.prepare_on(&inputs, purpose))
    }

    pub(super) fn prepare_on(&self, inputs: &[Input], purpose: Purpose) -> Result<Prepared> {
        let tables = Vec::from_iter(inputs.iter().map(|input| input.table.clone()));
        let options = Vec::from_iter(inputs.iter().map(|input| input.options.clone()));
        let (node, shown, mut order) = self.query(inputs, &tables)?;
        let (is_collected, keeps_left_rows) =
            (purpose == Purpose::Collect, self.shape.keeps_left_rows());
        let is_lent = [0, 1].map(|input| is_collected && options[input].data_frame.is_some());
        if !is_collected && !keeps_left_rows {
            order.clear();
        }
        let results = vec![arranged(node, shown, order, is_lent, keeps_left_rows && is_lent[0])];
        let prepared = Prepared::new(tables.clone(), options.clone(), results.clone())?;
        if !(is_collected && matches!(self.shape, Shape::Pairs { is_one_to_one: true, .. })) {
            return Ok(prepared);
        }
        let unmatched = leftovers(&prepared.plan, self.keys.len()).into_iter().enumerate().map(
            |(side, (node, reason))| {
                let input = &inputs[side];
                let mut shown = Vec::from_iter(
                    (0..input.width).map(|column| copied(inputs, side, column, &from(0))),
                );
                let name = free_name("reason", &self.caller.suffix, |name| {
                    shown.iter().any(|own| own.field.name() == name)
                });
                shown.push(Shown {
                    value: reason,
                    field: Field::new(name, DataType::Utf8, true),
                    source: None,
                });
                arranged(node, shown, positions(input, &from(0)), is_lent, false)
            },
        );
        Prepared::new(tables, options, results.into_iter().chain(unmatched).collect())
    }
}

/// The query for a result. Of an input that `is_lent` it gives row numbers. If it `is_scattered`, its
/// rows come in any order, with their places first.
fn arranged(
    node: Node,
    shown: Vec<Shown>,
    order: Outputs,
    is_lent: [bool; 2],
    is_scattered: bool,
) -> (SinkInput, ResultLayout) {
    let mut outputs = if is_scattered { order.clone() } else { Outputs::new() };
    let columns = shown.into_iter().map(|Shown { value, field, source }| {
        let name = field.name().clone();
        let Some((input, column, row)) = source.filter(|(input, ..)| is_lent[*input]) else {
            outputs.push((value, field));
            return ResultColumn { name, index: outputs.len() - 1, source: None };
        };
        let index = outputs.iter().position(|(own, _)| *own == row).unwrap_or_else(|| {
            outputs.push((row, Field::new("row", DataType::Int64, true)));
            outputs.len() - 1
        });
        ResultColumn { name, index, source: Some((input, column)) }
    });
    let layout = ResultLayout { columns: columns.collect(), is_scattered };
    if is_scattered || order.is_empty() {
        return (sink_input(node, outputs), layout);
    }
    let all =
        outputs.iter().chain(&order).map(|(value, field)| (value.clone(), Column::from(field)));
    let unsorted = node.project(all.collect());
    let nulls_last = SortOptions { descending: false, nulls_first: false };
    let order = (outputs.len()..unsorted.columns.len()).map(|index| (index, nulls_last)).collect();
    let (sort, columns) = (
        Sort { order, wanted: 0..u64::MAX, sequencing: Default::default() },
        unsorted.columns.clone(),
    );
    let outputs =
        outputs.into_iter().enumerate().map(|(index, (_, field))| (column_at(index), field));
    (sink_input(Node::new(Op::Sort(sort), vec![unsorted], columns), outputs.collect()), layout)
}
