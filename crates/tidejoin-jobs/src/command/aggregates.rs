//! `tidejoin join --agg`: each left row once, with aggregates of its matches.

use arrow::datatypes::Field;
use datafusion_expr::Expr;
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{
    Fate, Gives, Join, Node, Op, SinkInput, Subquery, Table, column_at, columns_in, substituted,
};

use super::inputs::Input;
use super::matching::Interval;
use super::{JoinCommand, Outputs, sink_input};
use crate::values::{computable, inlined, on_clock};

impl JoinCommand {
    /// Adds to `outer`, which starts with the left input's columns, the aggregates of the right rows in
    /// an interval. Also returns the value of each.
    pub(super) fn aggregated(
        &self,
        inputs: &[Input],
        tables: &[Table],
        outer: Node,
        interval: Interval,
    ) -> Result<(Node, Outputs)> {
        let (width, terms) = (outer.columns.len(), self.terms());
        let not_aggregates = || {
            Error::invalid(format!(
                "{} takes aggregates of the right input's columns, as in {}",
                terms.aggregates, terms.aggregate_example
            ))
        };
        let clock = self.clock(1)?;
        let shown = inputs[1].shown().map(|(at, _)| {
            let (value, field) = computable(column_at(width + at), &inputs[1].computed(at));
            on_clock(value, &field, clock.as_ref())
        });
        let (matches, fields): (Vec<_>, Vec<_>) = shown.unzip();
        let SinkInput { node: query, schema, .. } =
            (self.plan_values)(terms.aggregates, &self.aggregates, &fields, clock.as_ref())
                .inspect_err(|_| inputs[1].warn_of_text_in(&self.aggregates.join(",")))?;
        let conditions = self.matching(inputs, tables, 1, [0, width])?.conditions(interval);
        let (
            Op::Project(values),
            [Node { op: Op::Aggregate(aggregate), columns, inputs: read, .. }],
        ) = (&query.op, &query.inputs[..])
        else {
            return Err(not_aggregates());
        };
        if self.caller.is_some() && values.len() != self.aggregates.len() {
            return Err(not_aggregates());
        }
        let read = inlined(&read[0], &matches).ok_or_else(not_aggregates)?;
        let calls = aggregate.calls.iter().filter_map(|call| {
            match substituted(&Expr::AggregateFunction(call.clone()), |index| read[index].clone()) {
                Expr::AggregateFunction(call) => Some(call),
                _ => None,
            }
        });
        let calls = Vec::from_iter(calls);
        inputs[1].warn_of_text(width, columns_in(calls.iter().flat_map(|call| &call.params.args)));
        let subquery = Subquery {
            join: Join::new(Kind::Left, conditions, None),
            gives: Gives::Aggregates(calls),
        };
        let columns = [&outer.columns[..], columns].concat();
        let sides = vec![outer, Node::scan(tables, 1, Fate::Accepted)];
        let results = values.iter().zip(schema.fields()).map(|(value, field)| {
            (substituted(value, |index| column_at(width + index)), Field::clone(field))
        });
        Ok((Node::new(Op::Lateral(vec![subquery]), sides, columns), results.collect()))
    }

    pub(super) fn summaries(&self, inputs: &[Input], tables: &[Table]) -> Result<SinkInput> {
        let (node, results) = self.aggregated(
            inputs,
            tables,
            Node::scan(tables, 0, Fate::Accepted),
            self.interval(),
        )?;
        let mut outputs: Outputs =
            inputs[0].shown().map(|(at, field)| (column_at(at), field.clone())).collect();
        results
            .into_iter()
            .for_each(|(value, field)| self.add(&mut outputs, value, &field, "right"));
        Ok(sink_input(node, outputs))
    }
}
