//! The subqueries of a plan: aggregates of each outer row's matches, or the best few of them.

use std::collections::BTreeSet;

use datafusion_expr::Expr;
use datafusion_expr::utils::conjunction;
use tidejoin_columnar::{Choice, Direction, Summaries};
use tidejoin_operators::join::Kind;
use tidejoin_operators::sequence::{Lookback, hull};
use tidejoin_operators::{Result, Side};
use tidejoin_plan::{Gives, Join, Node, Subquery, columns_in, listed};

use super::join::{Inputs, Recipe};
use super::measures::{Answers, is_on_pairs, measure};
use super::{Builder, Pipe, Tail, Wanted, schema};

const KIND: &str = "lateral";

impl Builder<'_> {
    /// Builds the inputs, to store the columns at `stored` and the positions of the first `positioned`.
    /// `is_ordered` says whether the order of inner rows with equal times matters.
    fn subquery_inputs(
        &mut self,
        node: &Node,
        join: &Join,
        stored: &BTreeSet<usize>,
        positioned: usize,
        is_ordered: bool,
    ) -> Result<Inputs> {
        let stored = stored | &columns_in(&join.strategy.residual);
        let positioned = if node.timing.changes { 1 } else { positioned };
        // Deletions find their rows by position, and an upgrade can add an aggregate that needs the order.
        let recipes =
            Recipe::of(join, is_ordered || node.inputs[1].timing.changes || self.has_state);
        let mut inputs = self.inputs(node, KIND, &recipes, &stored, positioned)?;
        let inner = if node.inputs[1].timing.changes { "changes" } else { "rows" };
        inputs.naming = inputs.naming.with("the inner input", inner);
        Ok(inputs)
    }

    pub(super) fn lateral(
        &mut self,
        node: &Node,
        subqueries: &[Subquery],
        wanted: &Wanted,
    ) -> Result<Pipe> {
        let Subquery { join, gives: Gives::Rows { order, wanted: ranks, is_single } } =
            &subqueries[0]
        else {
            return self.summaries(node, subqueries, wanted);
        };
        let (strategy, have_signs) = (&join.strategy, node.inputs[1].timing.changes);
        let time = strategy.sides[Side::Right].time.as_ref().map(|time| &time.value);
        let (direction, order) = match order.split_first() {
            Some(((first, options), rest)) if Some(first) == time => (
                Some(if options.descending { Direction::Backward } else { Direction::Forward }),
                rest,
            ),
            Some(_) => (None, &order[..]),
            None => (Some(Direction::Forward), &order[..]),
        };
        let (values, options): (Vec<_>, Vec<_>) = order.iter().cloned().unzip();
        let positioned = if wanted.positions { 2 - usize::from(have_signs) } else { 0 };
        let mut inputs = self.subquery_inputs(
            node,
            join,
            &(&wanted.indices | &columns_in(&values)),
            positioned,
            true,
        )?;
        let choice = Choice {
            assembly: inputs.assembly(&wanted.columns()),
            condition: conjunction(strategy.residual.clone())
                .map(|all| inputs.test(all))
                .transpose()?,
            direction,
            order: Some((inputs.computed(&values, true)?, options)).filter(|_| !values.is_empty()),
            latest_wins: false,
            wanted: ranks.clone(),
            is_single: *is_single,
            is_outer: join.kind == Kind::Left,
        };
        let (range, lookback) = (strategy.range, strategy.lookback);
        let kept =
            if let Lookback::Latest(rows) = lookback { rows.to_string() } else { "all".into() };
        inputs.naming = inputs.naming.with("the rows kept", kept);
        let build = move || Ok(choice.clone().lateral(range, lookback, have_signs));
        Ok(self.machine(node, KIND, range, inputs, wanted, build))
    }

    fn summaries(&mut self, node: &Node, subqueries: &[Subquery], wanted: &Wanted) -> Result<Pipe> {
        let (width, join) = (node.inputs[0].columns.len(), &subqueries[0].join);
        let calls =
            subqueries.iter().enumerate().flat_map(|(frame, subquery)| match &subquery.gives {
                Gives::Aggregates(calls) => Vec::from_iter(calls.iter().map(|call| (frame, call))),
                Gives::Rows { .. } => Vec::new(),
            });
        let calls =
            Vec::from_iter(calls.zip(width..).filter(|(_, index)| wanted.indices.contains(index)));
        let read = Vec::from_iter(
            calls.iter().map(|((_, call), _)| Expr::AggregateFunction((*call).clone())),
        );
        let own = Vec::from_iter(wanted.indices.range(..width).copied());
        let stored = own.iter().copied().chain(columns_in(&read)).collect();
        let has_condition = !join.strategy.residual.is_empty();
        let (columns, mut is_ordered) = (node.input_columns(), false);
        for (((_, call), index), whole) in calls.iter().zip(&read) {
            let measure = measure(call, &node.columns[*index], &columns, &mut Vec::new())?;
            is_ordered |= measure.heeds_order_in_frame(is_on_pairs(whole, width, has_condition));
        }
        let mut inputs =
            self.subquery_inputs(node, join, &stored, wanted.positions.into(), is_ordered)?;

        let condition =
            conjunction(join.strategy.residual.clone()).map(|all| inputs.test(all)).transpose()?;
        let mut answers = Answers {
            columns: &inputs.columns,
            ids: &node.input_ids(),
            compute: &|values, is_on_pairs| inputs.computed(values, is_on_pairs),
            first_inner: width,
            has_condition,
            aggregates: Vec::new(),
            described: Vec::new(),
        };
        let results = calls.iter().map(|((frame, call), index)| {
            Ok((*frame, answers.aggregate(call, &node.columns[*index])?))
        });
        let results = results.collect::<Result<_>>()?;
        let Answers { aggregates, described, .. } = answers;

        let strategies = || subqueries.iter().map(|subquery| &subquery.join.strategy);
        let (assembly, is_folded) =
            (inputs.assembly(&own), strategies().any(|own| own.lookback == Lookback::Folded));
        let tail = if node.timing.changes {
            Tail::Sign
        } else {
            Tail::Positions(assembly.gather.sources.len() - own.len())
        };
        let summaries = Summaries {
            own: assembly.gather,
            width: own.len(),
            aggregates,
            answers: results,
            condition,
            is_folded,
            schema: schema(&node.columns, &wanted.columns(), tail),
            counters: Some(assembly.counters),
        };
        let (ranges, have_signs) =
            (Vec::from_iter(strategies().map(|own| own.range)), node.inputs[1].timing.changes);
        inputs.naming = inputs
            .naming
            .with("the running totals", listed(described.iter().filter(|_| is_folded)));
        let range = hull(&ranges);
        let build = move || summaries.clone().lateral(ranges.clone(), have_signs);
        Ok(self.machine(node, KIND, range, inputs, wanted, build))
    }
}
