//! Changes for a sink with a primary key. Those of one key must come from one worker, and in order.
//! Otherwise the deletion of its old row could overtake its new one.

use arrow::datatypes::DataType;
use datafusion_expr::type_coercion::binary::type_union_resolution;
use datafusion_expr::{lit, try_cast, when};
use tidejoin_operators::sequence::{Edge, Frame, Prefix};

use crate::functions::checked_cast;
use crate::{Column, FrameCall, Node, Op, Over, SinkInput, Table, column_at, column_index};

/// The one input to put in the place of a sink's `inputs` that change, unless those are like that already.
pub(crate) fn made_unique(
    inputs: &[&SinkInput],
    key: &[usize],
    tables: &[Table],
) -> Option<SinkInput> {
    let first = *inputs.first()?;
    let mut node = if inputs.len() == 1 { first.node.clone() } else { united(inputs) };
    let (shown, mut written_key) = (node.columns.clone(), Vec::new());
    // Two keys may become one when the sink converts them.
    for &index in key {
        let (own, wanted) = (&shown[index], first.schema.field(index).data_type());
        if own.data_type == *wanted || (own.data_type.is_integer() && wanted.is_integer()) {
            written_key.push(index);
            continue;
        }
        let converted = try_cast(column_at(index), wanted.clone());
        // Those that do not fit stay apart, for the sink to refuse each.
        let misfit = when(converted.clone().is_null(), column_at(index)).end().ok()?;
        written_key.extend([0, 1].map(|at| node.columns.len() + at));
        let column = Column { data_type: wanted.clone(), ..own.clone() };
        node = node.extended(vec![(converted, column), (misfit, own.clone())]);
    }
    (!is_unique(&node, &written_key, tables))
        .then(|| SinkInput { node: one_of_each_key(node, &written_key, shown), ..first.clone() })
}

/// The rows of all the inputs. A column on whose type they disagree gets the sink's, unless it has exact numbers.
/// Those get a type that holds them all, so that it is still the sink that refuses one.
fn united(inputs: &[&SinkInput]) -> Node {
    let mut columns = inputs[0].node.columns.clone();
    for (index, column) in columns.iter_mut().enumerate() {
        let types =
            Vec::from_iter(inputs.iter().map(|input| input.node.columns[index].data_type.clone()));
        if types.iter().any(|own| *own != column.data_type) {
            let are_exact = types.iter().all(|own| own.is_integer() || own.is_decimal());
            let wider = type_union_resolution(&types).filter(|_| are_exact);
            column.data_type =
                wider.unwrap_or_else(|| inputs[0].schema.field(index).data_type().clone());
        }
    }
    let fitted = inputs.iter().map(|SinkInput { node, .. }| {
        let values = columns.iter().zip(&node.columns).enumerate().map(|(index, (wanted, own))| {
            let value = match own.data_type == wanted.data_type {
                true => column_at(index),
                false => checked_cast(column_at(index), &wanted.data_type),
            };
            (value, wanted.clone())
        });
        node.clone().project(values.collect())
    });
    Node::new(Op::Union, fitted.collect(), columns)
}

/// Whether the changes of a node are like that already, for a key of these columns.
fn is_unique(node: &Node, key: &[usize], tables: &[Table]) -> bool {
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

/// The first columns, which are `shown`, of one of the rows that each key has at any time.
fn one_of_each_key(node: Node, key: &[usize], shown: Vec<Column>) -> Node {
    let (given, rank) =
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
    let ranked = Node::new(Op::Over(over), vec![node], [&given[..], &[rank]].concat());
    ranked
        .filter(column_at(given.len()).eq(lit(1i64)))
        .project((0..).map(column_at).zip(shown).collect())
}
