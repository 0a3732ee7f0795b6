//! Puts off a table that has no condition with those before it, as in `FROM a, c, b WHERE a.k = b.k AND b.j = c.j`.
//!
//! Joined where it is written, it would pair every row with every row. All other tables keep their order.

use std::collections::BTreeSet;

use datafusion_expr::Expr;
use tidejoin_operators::join::Kind;
use tidejoin_plan::{Node, column_at, columns_in, substituted};

/// Inner joins of one table after another. The conditions are on the columns of all the tables.
#[derive(Default)]
struct Chain<'a> {
    tables: Vec<&'a Node>,
    conditions: Vec<&'a Expr>,
}

impl<'a> Chain<'a> {
    fn of(node: &'a Node) -> Self {
        match node.plain_join().filter(|join| join.kind == Kind::Inner) {
            Some(join) => {
                let mut chain = Self::of(&node.inputs[0]);
                chain.tables.push(&node.inputs[1]);
                chain.conditions.extend(&join.conditions);
                chain
            }
            None => Self { tables: vec![node], ..Self::default() },
        }
    }

    /// The same rows from joins in a better order, if there is one.
    fn reordered(&self) -> Option<Node> {
        let tables = self.tables.iter().enumerate();
        let table_of = Vec::from_iter(tables.flat_map(|(at, own)| vec![at; own.columns.len()]));
        let named =
            |own: &Expr| BTreeSet::from_iter(columns_in([own]).iter().map(|at| table_of[*at]));
        let mut waiting = Vec::from_iter(self.conditions.iter().map(|own| (*own, named(own))));
        let (mut order, mut rest) = (vec![0], Vec::from_iter(1..self.tables.len()));
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let is_ready = |named: &BTreeSet<usize>, next: usize| {
                named.iter().all(|table| *table == next || order.contains(table))
            };
            let is_linked = |next: &usize| {
                waiting.iter().any(|(_, named)| named.len() > 1 && is_ready(named, *next))
            };
            let next = rest.remove(rest.iter().position(is_linked).unwrap_or(0));
            let ready = waiting.extract_if(.., |(_, named)| is_ready(named, next));
            steps.push((next, Vec::from_iter(ready.map(|(condition, _)| condition))));
            order.push(next);
        }
        if order.is_sorted() {
            return None;
        }
        let mut indices = vec![0; table_of.len()];
        let of_table = |table| table_of.iter().enumerate().filter(move |(_, own)| *own == table);
        order.iter().flat_map(of_table).zip(0..).for_each(|((old, _), new)| indices[old] = new);
        let moved = |index: usize| column_at(indices[index]);
        let joined = steps.into_iter().fold(self.tables[0].clone(), |left, (next, conditions)| {
            let conditions = conditions.into_iter().map(|own| substituted(own, moved)).collect();
            Node::join([left, self.tables[next].clone()], Kind::Inner, conditions, None)
        });
        let columns = self.tables.iter().flat_map(|table| table.columns.clone());
        Some(joined.project((0..indices.len()).map(moved).zip(columns).collect()))
    }
}

/// Reorders each chain of inner joins in a tree that needs it.
pub(super) fn avoid_products(node: &mut Node) {
    let chain = Chain::of(node);
    if let Some(better) = (chain.tables.len() > 2).then(|| chain.reordered()).flatten() {
        *node = Node { label: node.label.clone(), columns: node.columns.clone(), ..better };
    }
    node.inputs.iter_mut().for_each(avoid_products);
}
