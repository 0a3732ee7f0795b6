//! Rewrites of a join's input that keep its columns where they are, and add more after them.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, lit};
use tidejoin_plan::{Column, Fate, Gives, Node, Op, column_at, column_index, show, substituted};

use super::sides::moved;

pub(super) fn column(data_type: DataType) -> Column {
    Column { name: "why".into(), data_type }
}

pub(super) fn no_text() -> Expr {
    lit(ScalarValue::Utf8(None))
}

/// A node like `node`, on other inputs and with other columns.
fn rebuilt(node: &Node, op: Op, inputs: Vec<Node>, columns: Vec<Column>) -> Node {
    Node { label: node.label.clone(), ..Node::new(op, inputs, columns) }
}

/// A projection on an input that has gained columns, which it passes on.
fn passing(node: &Node, values: &[Expr], input: Node) -> Node {
    let width = node.inputs[0].columns.len();
    let values =
        values.iter().cloned().chain((width..input.columns.len()).map(column_at)).collect();
    let columns = [&node.columns[..], &input.columns[width..]].concat();
    rebuilt(node, Op::Project(values), vec![input], columns)
}

/// The step of `node` on its inputs with one replaced, which has gained a last column. That comes out last.
fn around(node: &Node, replaced: usize, input: Node) -> Node {
    let at = node.inputs[..=replaced].iter().map(|input| input.columns.len()).sum::<usize>();
    let index = |index: usize| index + usize::from(index >= at);
    let value = |value: &Expr| substituted(value, |old| column_at(index(old)));
    let (mut op, mut inputs, mut columns) =
        (node.op.clone(), node.inputs.clone(), node.columns.clone());
    match &mut op {
        Op::Join(join) => **join = moved(join, &index),
        Op::Lateral(subqueries) => {
            for subquery in subqueries {
                subquery.join = moved(&subquery.join, &index);
                match &mut subquery.gives {
                    Gives::Rows { order, .. } => {
                        order.iter_mut().for_each(|(key, _)| *key = value(key))
                    }
                    Gives::Aggregates(calls) => {
                        for call in calls {
                            if let Expr::AggregateFunction(new) =
                                value(&Expr::AggregateFunction(call.clone()))
                            {
                                *call = new;
                            }
                        }
                    }
                }
            }
        }
        _ => {}
    }
    inputs[replaced] = input;
    columns.insert(at, column(DataType::Utf8));
    let order = (0..columns.len()).filter(|index| *index != at).chain([at]);
    let order = order.map(|index| (column_at(index), columns[index].clone())).collect();
    rebuilt(node, op, inputs, columns.clone()).project(order)
}

/// The node with a last column of text, from the first scan for which `mark` gives a value. It is `None`
/// if no such scan's rows reach the output as they are.
pub(super) fn traced(node: &Node, mark: &dyn Fn(usize, &Node) -> Option<Expr>) -> Option<Node> {
    let gives_rows_of = |input: usize| match &node.op {
        Op::Aggregate(_) | Op::Modes(_) => false,
        Op::Join(join) => input == 0 || join.kind.gives_pairs(),
        Op::Lateral(subqueries) => input == 0 || matches!(subqueries[0].gives, Gives::Rows { .. }),
        _ => true,
    };
    let traced = match &node.op {
        Op::Scan { table, fate: Fate::Accepted } => {
            node.clone().extended(vec![(mark(*table, node)?, column(DataType::Utf8))])
        }
        Op::Project(values) => passing(node, values, traced(&node.inputs[0], mark)?),
        Op::Union => {
            let found = Vec::from_iter(node.inputs.iter().map(|input| traced(input, mark)));
            found.iter().flatten().next()?;
            let blank =
                |input: &Node| input.clone().extended(vec![(no_text(), column(DataType::Utf8))]);
            let inputs = found
                .into_iter()
                .zip(&node.inputs)
                .map(|(found, input)| found.unwrap_or_else(|| blank(input)));
            rebuilt(
                node,
                Op::Union,
                inputs.collect(),
                [&node.columns[..], &[column(DataType::Utf8)]].concat(),
            )
        }
        _ => {
            let mut inputs = node.inputs.iter().enumerate().filter(|(at, _)| gives_rows_of(*at));
            let (at, input) = inputs.find_map(|(at, input)| Some((at, traced(input, mark)?)))?;
            match &node.op {
                Op::Filter(predicate) => input.filter(predicate.clone()),
                _ => around(node, at, input),
            }
        }
    };
    Some(Node { label: node.label.clone(), ..traced })
}

/// The node without the filters that come last in it, but with a column for whether a row passes each.
/// Also returns those filters as text.
pub(super) fn unfiltered(node: &Node) -> (Node, Vec<String>) {
    let cannot_fail = |value: &Expr| column_index(value).is_some() || value.as_literal().is_some();
    match &node.op {
        Op::Filter(predicate) => {
            let (input, mut texts) = unfiltered(&node.inputs[0]);
            texts.push(show(predicate, &node.inputs[0].columns));
            (input.extended(vec![(predicate.clone(), column(DataType::Boolean))]), texts)
        }
        Op::Project(values) if values.iter().all(cannot_fail) => {
            let (input, texts) = unfiltered(&node.inputs[0]);
            (passing(node, values, input), texts)
        }
        _ => (node.clone(), Vec::new()),
    }
}

/// The one table that the node reads, if it only filters that and computes columns.
pub(super) fn plain_table(node: &Node) -> Option<usize> {
    match node.op {
        Op::Scan { table, fate: Fate::Accepted } => Some(table),
        Op::Filter(_) | Op::Project(_) => plain_table(&node.inputs[0]),
        _ => None,
    }
}

/// The same steps on the late rows of a [`plain_table`].
pub(super) fn of_late_rows(node: &Node) -> Node {
    let op = match node.op {
        Op::Scan { table, .. } => Op::Scan { table, fate: Fate::Late },
        ref other => other.clone(),
    };
    rebuilt(node, op, node.inputs.iter().map(of_late_rows).collect(), node.columns.clone())
}

/// The steps in a node that can drop a row of `table`, as text.
pub(super) fn sieves(node: &Node, table: usize) -> Vec<String> {
    let Some((at, input)) =
        node.inputs.iter().enumerate().find(|(_, input)| input.tables().contains(&table))
    else {
        return Vec::new();
    };
    let own = match &node.op {
        Op::Filter(predicate) => Some(format!("the filter {}", show(predicate, &input.columns))),
        Op::Join(join)
            if !join.kind.gives_pairs()
                || !join.kind.preserves(tidejoin_operators::Side::BOTH[at]) =>
        {
            Some(format!(
                "the {} join of {} and {}",
                join.kind_name(),
                node.inputs[0].label,
                node.inputs[1].label
            ))
        }
        Op::Sort(_) => Some("a LIMIT".into()),
        _ => None,
    };
    sieves(input, table).into_iter().chain(own).collect()
}
