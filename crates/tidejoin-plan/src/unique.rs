//! Changes for a sink with a primary key. Those of one key must come from one worker, and in order.
//! Otherwise the deletion of its old row could overtake its new one.

use arrow::datatypes::DataType;
use datafusion_expr::lit;
use tidejoin_operators::sequence::{Edge, Frame, Prefix};

use crate::{Column, FrameCall, Node, Op, Over, Table, column_at, column_index};

/// Whether the changes of a node are like that already, for a key of these columns.
pub(crate) fn is_unique(node: &Node, key: &[usize], tables: &[Table]) -> bool {
    match &node.op {
        Op::Project(values) => {
            let below =
                Vec::from_iter(key.iter().filter_map(|index| column_index(&values[*index])));
            is_unique(&node.inputs[0], &below, tables)
        }
        Op::Filter(_) => is_unique(&node.inputs[0], key, tables),
        Op::Aggregate(aggregate) => (0..aggregate.keys.len()).all(|index| key.contains(&index)),
        Op::Scan { table, .. } => {
            node.timing.is_upserted
                && tables[*table].primary_key.iter().all(|index| key.contains(index))
        }
        _ => false,
    }
}

/// One of the rows that each key has at any time.
pub(crate) fn one_of_each_key(node: Node, key: &[usize]) -> Node {
    let (shown, rank) =
        (node.columns.clone(), Column { name: "row_number()".into(), data_type: DataType::Int64 });
    let over = Over {
        keys: key.into(),
        order: Vec::new(),
        is_latest_first: false,
        calls: vec![(Frame { start: Edge::First, end: Edge::BeforeRow(1) }, FrameCall::Count)],
        is_top_n: true,
        prefix: Prefix::Rows(1),
        revises: false,
        sequencing: Default::default(),
    };
    let ranked = Node::new(Op::Over(over), vec![node], [&shown[..], &[rank]].concat());
    ranked
        .filter(column_at(shown.len()).eq(lit(1i64)))
        .project((0..).map(column_at).zip(shown).collect())
}
