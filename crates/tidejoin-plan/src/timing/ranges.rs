//! Lets a join with a static table look up a range of any numbers, such as a band of prices, or a range
//! with a null for an open end.
//!
//! A join can search by times and by columns of [whole numbers](super::whole_numbers). So each compared value gets
//! a *rank*, which is one of those and never falls as the value rises. The ranks only find candidates: the conditions
//! that were written stay.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{Case, Expr, lit};
use tidejoin_columnar::ranks_of_numbers;
use tidejoin_operators::Side;

use super::comparison::{Comparison, uncast};
use super::whole_numbers::{compares_times, is_whole, needs_no_times};
use crate::expr::side_of;
use crate::kernel::Kernel;
use crate::{
    Checked, Column, Join, Node, Op, Plan, column_at, column_index, show, substituted, type_of,
};

/// A value to search by.
#[derive(Clone, PartialEq)]
struct Bound<'a> {
    value: &'a Expr,
    data_type: DataType,
    /// Whether a null has the greatest rank or the least, if a row that has one can match.
    is_null_greatest: Option<bool>,
}

impl Bound<'_> {
    /// Its rank, and the type of that. A time or a whole number is its own.
    fn rank(&self) -> (Expr, DataType) {
        let (mut rank, mut data_type) = (self.value.clone(), self.data_type.clone());
        if data_type.is_numeric() && !is_whole(&data_type) {
            data_type = DataType::Int64;
            let kernel = Kernel::giving("ranks", DataType::Int64, |call| {
                Ok(Arc::new(ranks_of_numbers(&call.array(0)?)?))
            });
            rank = kernel.call(vec![rank]);
        }
        let extreme =
            |is_greatest| if is_greatest { ScalarValue::max } else { ScalarValue::min }(&data_type);
        if let Some(extreme) = self.is_null_greatest.and_then(extreme) {
            rank = case(self.value.clone().is_not_null(), rank, Some(lit(extreme)));
        }
        (rank, data_type)
    }

    fn needs_column(&self) -> bool {
        let is_rank = column_index(self.value).is_some() && self.is_null_greatest.is_none();
        self.data_type.is_numeric() && !(is_rank && is_whole(&self.data_type))
    }
}

fn case(condition: Expr, value: Expr, otherwise: Option<Expr>) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), value.into())], otherwise.map(Box::new)))
}

/// A value where each of `filters` holds in turn, and else null. They may be there to keep it from failing.
fn guarded(value: Expr, filters: &[Expr]) -> Expr {
    filters.iter().rev().fold(value, |value, filter| case(filter.clone(), value, None))
}

/// Whether the join may test far more pairs than it gives, and needs no times to drop its rows.
fn may_search(node: &Node, join: &Join) -> bool {
    let is_narrow =
        join.strategy.sides[Side::Left].time.is_some() && join.strategy.range.width().is_some();
    needs_no_times(node) && join.asof.is_none() && !join.is_one_to_one && !is_narrow
}

/// A join that gains by ranks, and the lesser and the greater bound of each of its comparisons.
fn searches(node: &Node) -> Option<(&Join, Vec<[Bound<'_>; 2]>)> {
    let join = match &node.op {
        Op::Join(join) if may_search(node, join) => join,
        _ => return None,
    };
    let (columns, split) = (node.input_columns(), node.inputs[0].columns.len());
    let comparisons =
        Vec::from_iter(join.conditions.iter().filter_map(|own| Comparison::of(own, split)));
    let may_be_null = |value: &Expr| {
        let mut times = node.inputs.iter().flat_map(|input| &input.timing.times);
        let time = column_index(uncast(value)).and_then(|index| times.nth(index)?.as_ref());
        !time.is_some_and(|time| time.never_null)
            && !comparisons.iter().any(|own| own.open_end.is_none() && own.values.contains(&value))
    };
    let by_times = compares_times(node, &join.conditions);
    let bounds = |&Comparison { values, open_end }| {
        let data_type = type_of(values[0], &columns).ok().filter(|own| match own {
            DataType::Timestamp(..) | DataType::Date32 => open_end.is_some(),
            other => other.is_numeric() && !by_times,
        })?;
        Some([0, 1].map(|index| {
            let (value, is_open) = (values[index], open_end == Some(index));
            // Any rank will do for a null that only an open end matches.
            let is_null_greatest = (is_open || may_be_null(value)).then_some(is_open && index == 1);
            Bound { value, data_type: data_type.clone(), is_null_greatest }
        }))
    };
    let pairs = Vec::from_iter(comparisons.iter().filter_map(bounds));
    let gains = |own: &Bound| {
        own.is_null_greatest.is_some() || (own.needs_column() && join.strategy.keys.is_empty())
    };
    pairs.iter().flatten().any(gains).then_some((join, pairs))
}

fn by_ranks(node: &Node) -> Option<Node> {
    let (join, pairs) = searches(node)?;
    let (columns, split) = (node.input_columns(), node.inputs[0].columns.len());
    // For each side, the bounds that get a column.
    let mut added = [Vec::new(), Vec::new()];
    for bound in pairs.iter().flatten().filter(|bound| bound.needs_column()) {
        let own = &mut added[usize::from(side_of(bound.value, split) == Some(Side::Right))];
        own.extend((!own.contains(&bound)).then_some(bound));
    }
    let moved =
        |index: usize| column_at(if index < split { index } else { index + added[0].len() });
    let ranked = |bound: &Bound| {
        let mut firsts = added.iter().zip([split, columns.len() + added[0].len()]);
        let index =
            firsts.find_map(|(own, first)| Some(first + own.iter().position(|own| *own == bound)?));
        index.map_or_else(|| substituted(&bound.rank().0, moved), column_at)
    };
    let written = join.conditions.iter().map(|condition| substituted(condition, moved));
    let searched = pairs.iter().map(|[lesser, greater]| ranked(lesser).lt_eq(ranked(greater)));
    let sides = [0, 1].map(|side| {
        let ranks = added[side].iter().map(|bound| {
            let (own, data_type) = bound.rank();
            let own = guarded(own, &join.strategy.sides[side].filters);
            let own = substituted(&own, |index| column_at(index - side * split));
            (own, Column { name: show(bound.value, &columns), data_type })
        });
        node.inputs[side].clone().extended(ranks.collect())
    });
    let wider = Node::join(sides, join.kind, written.chain(searched).collect(), None);
    Some(wider.project((0..).map(moved).zip(node.columns.clone()).collect()))
}

/// Rewrites each such join in a tree whose timing is known, and says whether there was one.
fn rewrite(node: &mut Node) -> bool {
    let has_changed = node.inputs.iter_mut().map(rewrite).fold(false, |any, own| any | own);
    let Some(ranked) = by_ranks(node) else { return has_changed };
    *node = Node { label: node.label.clone(), timing: node.timing.clone(), ..ranked };
    true
}

impl Plan {
    /// The plan to run, if it differs. What is explained to people has no ranks.
    pub fn with_ranks(&self) -> Checked<Option<Self>> {
        let mut is_needed = false;
        for query in self.queries() {
            query.node.walk(&mut |node| is_needed |= searches(node).is_some());
        }
        let Some(mut plan) = is_needed.then(|| self.clone()) else { return Ok(None) };
        let of_operators = plan.operators.iter_mut().flat_map(|own| &mut own.inputs);
        let of_sinks = plan.sinks.iter_mut().flat_map(|sink| &mut sink.inputs);
        for query in of_operators.map(|input| &mut input.rows).chain(of_sinks) {
            if rewrite(&mut query.node) {
                super::analyse(&mut query.node, &plan.tables)?;
            }
        }
        Ok(Some(plan))
    }
}
