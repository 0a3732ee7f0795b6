//! The conditions that a table's `name=value` folders may be enough to decide.

use datafusion_expr::Expr;
use datafusion_expr::utils::split_conjunction;
use tidejoin_connectors::{FolderFilter, FolderTest};
use tidejoin_operators::Result;
use tidejoin_plan::{Fate, Node, Op, Plan, column_index, columns_in, compile, substituted};

/// Each scan of a table below a node, with the conditions on its rows. `conditions` are those on the node's.
fn collect<'a>(
    node: &'a Node,
    mut conditions: Vec<Expr>,
    wanted: usize,
    scans: &mut Vec<(&'a Node, Vec<Expr>)>,
) {
    match &node.op {
        Op::Scan { table, fate } if *table == wanted => {
            conditions.retain(|_| *fate == Fate::Accepted);
            return scans.push((node, conditions));
        }
        Op::Filter(predicate) => {
            conditions.extend(split_conjunction(predicate).into_iter().cloned())
        }
        Op::Project(values) => conditions
            .iter_mut()
            .for_each(|own| *own = substituted(own, |index| values[index].clone())),
        _ => conditions.clear(),
    }
    node.inputs.iter().for_each(|input| collect(input, conditions.clone(), wanted, scans));
}

pub(super) fn filter_of(plan: &Plan, number: usize) -> Result<FolderFilter> {
    let (table, mut scans) = (&plan.tables[number], Vec::new());
    // A change that fails a condition may still replace a row that passes.
    if table.changelog.is_none() {
        plan.queries().for_each(|query| collect(&query.node, Vec::new(), number, &mut scans));
    }
    let uses = scans.into_iter().map(|(scan, conditions)| {
        let tests = conditions.iter().filter(|condition| !condition.is_volatile()).filter_map(
            |condition| {
                let indices = Vec::from_iter(columns_in([condition]));
                let stored = |index: &usize| {
                    Some(table.stored[column_index(&table.columns.get(*index)?.value)?].clone())
                };
                let columns = indices.iter().map(stored).collect::<Option<Vec<_>>>()?;
                let test = compile(condition, &scan.columns, &indices);
                Some(test.map(|test| FolderTest {
                    columns,
                    test: Box::new(move |rows| test.test(rows)),
                }))
            },
        );
        tests.collect()
    });
    uses.collect::<Result<_>>().map(FolderFilter)
}
