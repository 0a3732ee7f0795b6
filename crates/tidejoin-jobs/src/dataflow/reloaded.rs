//! Which static tables each start reloads, so that checkpoints need not hold them.
//!
//! They are those that streams only look rows up in, or that are broadcast to an operator beside a
//! stream. If a table's own rows can come out, reading it again would repeat them, so it is
//! read once and checkpointed like a stream.

use std::collections::BTreeSet;

use tidejoin_operators::Side;
use tidejoin_operators::join::Kind;
use tidejoin_plan::{Node, Op, Plan};

/// Each largest static part of a query: its tables, and whether it is only looked up in.
fn collect(node: &Node, is_looked_up: bool, parts: &mut Vec<(BTreeSet<usize>, bool)>) {
    if node.timing.is_static {
        return parts.push((node.tables(), is_looked_up));
    }
    for (index, input) in node.inputs.iter().enumerate() {
        let is_looked_up = match &node.op {
            Op::Join(join) if join.is_one_to_one => false,
            Op::Join(join) if Side::BOTH[index] == Side::Left => {
                matches!(join.kind, Kind::Inner | Kind::Right) && join.asof.is_none()
            }
            Op::Join(join) => !join.kind.preserves(Side::Right),
            Op::Lateral(_) => index == 1,
            _ => false,
        };
        collect(input, is_looked_up, parts);
    }
}

/// The static tables that are joined to rows that can be taken back.
pub(super) fn beside_changes(plan: &Plan) -> BTreeSet<usize> {
    let mut tables = BTreeSet::new();
    for query in plan.queries() {
        query.node.walk(&mut |node| {
            if !node.joins().is_empty() && node.inputs.iter().any(|input| input.timing.changes) {
                let lookups = node.inputs.iter().filter(|input| input.timing.is_static);
                tables.extend(lookups.flat_map(Node::tables));
            }
        });
    }
    tables
}

pub(super) fn tables(plan: &Plan) -> BTreeSet<usize> {
    let mut parts = Vec::new();
    for operator in &plan.operators {
        let has_stream = operator.inputs.iter().any(|input| !input.rows.node.timing.is_static);
        for input in &operator.inputs {
            collect(&input.rows.node, input.is_broadcast && has_stream, &mut parts);
        }
    }
    let written = plan.sinks.iter().flat_map(|sink| &sink.inputs);
    written.for_each(|input| collect(&input.node, false, &mut parts));
    let mut reloaded: BTreeSet<_> = (0..plan.tables.len())
        .filter(|table| {
            plan.tables[*table].producer.is_none()
                && plan.tables[*table].watermark.is_none()
                && !plan.tables[*table].pace.is_endless
        })
        .collect();
    // A part is reloaded as a whole, or not at all.
    while let Some((tables, _)) = parts.iter().find(|(tables, is_looked_up)| {
        !(tables.is_disjoint(&reloaded) || *is_looked_up && tables.is_subset(&reloaded))
    }) {
        reloaded.retain(|table| !tables.contains(table));
    }
    reloaded
}
