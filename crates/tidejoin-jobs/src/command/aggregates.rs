//! `tidejoin join --agg`: each left row once, with aggregates of its matches.

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::Expr;
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{Gives, Node, Op, SinkInput, Subquery, Table, column_at, column_index};

use super::inputs::Input;
use super::{JoinCommand, Outputs, add, sink_input};

/// The expression with each column `by` further on.
fn shifted(expr: &Expr, by: usize) -> Expr {
    let shift = |part: Expr| {
        Ok(column_index(&part)
            .map_or(Transformed::no(part), |index| Transformed::yes(column_at(index + by))))
    };
    expr.clone().transform_up(shift).map_or_else(|_| expr.clone(), |shifted| shifted.data)
}

impl JoinCommand {
    pub(super) fn summaries(&self, inputs: &[Input], tables: &[Table]) -> Result<SinkInput> {
        let fields = Vec::from_iter(inputs[1].shown().map(|(_, field)| field.clone()));
        let SinkInput { node: query, schema, .. } =
            (self.plan_aggregates)(&self.aggregates, &fields)?;
        let Node { op: Op::Join(join), inputs: sides, .. } =
            self.pairs(inputs, tables, [0, 1], Kind::Left)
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
        if !matches!(read[0].op, Op::Values(_)) {
            return Err(not_aggregates());
        }
        let width = sides[0].columns.len();
        let calls = aggregate.calls.iter().filter_map(|call| {
            match shifted(&Expr::AggregateFunction(call.clone()), width) {
                Expr::AggregateFunction(call) => Some(call),
                _ => None,
            }
        });
        let subquery = Subquery { join: *join, gives: Gives::Aggregates(calls.collect()) };
        let columns = [&sides[0].columns[..], columns].concat();
        let mut outputs: Outputs =
            inputs[0].shown().map(|(at, field)| (column_at(at), field.clone())).collect();
        for (value, field) in values.iter().zip(schema.fields()) {
            add(&mut outputs, shifted(value, width), field, "_right");
        }
        Ok(sink_input(Node::new(Op::Lateral(vec![subquery]), sides, columns), outputs))
    }
}

fn not_aggregates() -> Error {
    Error::invalid(
        "--agg takes aggregates of the right input's columns, as in --agg 'avg(bid) AS bid'",
    )
}
