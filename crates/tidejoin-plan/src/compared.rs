//! Which columns of its tables a plan compares as times.

use std::collections::BTreeMap;

use tidejoin_operators::Side;

use crate::{Fate, Node, Op, Plan, columns_in};

/// The table and the column that the input column at `index` of `node` is computed from.
fn origin(node: &Node, mut index: usize) -> Option<(usize, usize)> {
    let input = node.inputs.iter().find(|input| {
        let is_own = index < input.columns.len();
        index -= if is_own { 0 } else { input.columns.len() };
        is_own
    })?;
    match &input.op {
        Op::Scan { table, fate: Fate::Accepted } => Some((*table, index)),
        Op::Project(values) => origin(input, *columns_in([&values[index]]).first()?),
        Op::Filter(_) | Op::Join(_) | Op::Unnest { .. } => origin(input, index),
        Op::Lateral(_) if index < input.inputs[0].columns.len() => origin(input, index),
        _ => None,
    }
}

impl Plan {
    /// For each table that is joined by time, the column that its first such join goes by.
    pub fn compared_columns(&self) -> BTreeMap<usize, usize> {
        let mut found = BTreeMap::new();
        for query in self.queries() {
            query.node.walk(&mut |node| {
                let joins = node.joins().into_iter();
                let times = joins
                    .flat_map(|(join, _)| Side::BOTH.map(|side| &join.strategy.sides[side].time));
                let columns =
                    times.flatten().filter_map(|time| columns_in([&time.value]).pop_first());
                for (table, column) in columns.filter_map(|index| origin(node, index)) {
                    found.entry(table).or_insert(column);
                }
            });
        }
        found
    }
}
