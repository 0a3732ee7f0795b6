//! Which tables are read before the others.
//!
//! A join with no bound keeps each row until the other input has ended. Read in step, two files are
//! therefore both kept whole. If the smaller is read first, no row of the larger is kept at all. A join with
//! a bound needs only a lead, and the runtime chooses who gets it.

use std::collections::BTreeSet;

use tidejoin_connectors::TableOptions;
use tidejoin_plan::{Keep, Node, Op, Plan, Strategy};

/// The table whose rows a node gives, one by one.
pub(super) fn table_of(node: &Node) -> Option<usize> {
    match node.op {
        Op::Scan { table, .. } => Some(table),
        Op::Filter(_) | Op::Project(_) => table_of(&node.inputs[0]),
        _ => None,
    }
}

/// How often each table is scanned.
pub(super) struct Scans(Vec<usize>);

impl Scans {
    pub fn of(plan: &Plan) -> Self {
        let mut scans = vec![0; plan.tables.len()];
        for query in plan.queries() {
            query.node.walk(&mut |node| {
                if let Op::Scan { table, .. } = node.op {
                    scans[table] += 1;
                }
            });
        }
        Self(scans)
    }

    /// The table whose rows a node gives, one by one, if nothing else reads it. Any other use of a table
    /// would have to keep what is read ahead.
    pub fn lone_table(&self, node: &Node) -> Option<usize> {
        table_of(node).filter(|table| self.0[*table] == 1)
    }
}

/// For each side of a join, how far the other side's frontier must pass a row's before the row is dropped.
pub(super) fn reach(Strategy { range, sides, .. }: &Strategy) -> [Option<i64>; 2] {
    [(range.max, 0, 1), (range.reversed().max, 1, 0)].map(|(most, own, other)| {
        most?.checked_add(sides[other].lag?)?.checked_sub(sides[own].lag?)
    })
}

/// The tables that are read to their end first.
pub(super) fn tables(plan: &Plan, options: &[TableOptions], scans: &Scans) -> BTreeSet<usize> {
    let mut pairs = Vec::new();
    for query in plan.queries() {
        query.node.walk(&mut |node| {
            if let Some(join) = node.plain_join()
                && join
                    .strategy
                    .sides
                    .iter()
                    .all(|side| matches!(side.keep, Keep::Unbounded { .. }))
            {
                pairs.extend(
                    scans.lone_table(&node.inputs[0]).zip(scans.lone_table(&node.inputs[1])),
                );
            }
        });
    }
    let size =
        |table: usize| options[table].length().filter(|_| options[table].rows_per_second.is_none());
    let smaller = pairs
        .into_iter()
        .filter_map(|(left, right)| Some(if size(left)? < size(right)? { left } else { right }));
    smaller.collect()
}
