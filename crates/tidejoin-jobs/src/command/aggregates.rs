//! `tidejoin join --agg`: each left row once, with aggregates of its matches.

use datafusion_expr::Expr;
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{Gives, Node, Op, SinkInput, Subquery, Table, column_at, substituted};

use super::inputs::Input;
use super::{JoinCommand, Outputs, add, sink_input};
use crate::values::{inlined, typed};

impl JoinCommand {
    pub(super) fn summaries(&self, inputs: &[Input], tables: &[Table]) -> Result<SinkInput> {
        let width = tables[0].fields(tidejoin_plan::Fate::Accepted).len();
        let (matches, fields): (Vec<_>, Vec<_>) =
            inputs[1].shown().map(|(at, field)| typed(column_at(width + at), field)).unzip();
        let SinkInput { node: query, schema, .. } =
            (self.plan_values)("--agg", &self.aggregates, &fields)?;
        let Node { op: Op::Join(join), inputs: sides, .. } =
            self.pairs(inputs, tables, [0, 1], Kind::Left)?
        else {
            return Err(Error::failed("internal error: pairs are not a join"));
        };
        let (
            Op::Project(values),
            [Node { op: Op::Aggregate(aggregate), columns, inputs: read, .. }],
        ) = (&query.op, &query.inputs[..])
        else {
            return Err(not_aggregates());
        };
        let read = inlined(&read[0], &matches).ok_or_else(not_aggregates)?;
        let calls = aggregate.calls.iter().filter_map(|call| {
            match substituted(&Expr::AggregateFunction(call.clone()), |index| read[index].clone()) {
                Expr::AggregateFunction(call) => Some(call),
                _ => None,
            }
        });
        let subquery = Subquery { join: *join, gives: Gives::Aggregates(calls.collect()) };
        let columns = [&sides[0].columns[..], columns].concat();
        let mut outputs: Outputs =
            inputs[0].shown().map(|(at, field)| (column_at(at), field.clone())).collect();
        for (value, field) in values.iter().zip(schema.fields()) {
            add(
                &mut outputs,
                substituted(value, |index| column_at(width + index)),
                field,
                "_right",
            );
        }
        Ok(sink_input(Node::new(Op::Lateral(vec![subquery]), sides, columns), outputs))
    }
}

fn not_aggregates() -> Error {
    Error::invalid(
        "--agg takes aggregates of the right input's columns, as in --agg 'avg(bid) AS bid'",
    )
}
