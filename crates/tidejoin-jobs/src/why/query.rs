//! The query that gives the reason for each row of one side of a join.

use arrow::datatypes::DataType;
use datafusion_expr::{Expr, ExprSchemable, in_list, lit};
use tidejoin_columnar::Diagnosis;
use tidejoin_columnar::why::{Reason, loose_hashes, loosened};
use tidejoin_operators::join::Kind;
use tidejoin_plan::kernel::Kernel;
use tidejoin_plan::{Column, Join, Node, Op, Table, column_at, schema_of, show};

use super::lineage::{column, no_text, of_late_rows, plain_table, unfiltered};
use super::sides::{JoinSide, moved};
use crate::values::first_of;

fn number(reason: Reason) -> Expr {
    lit(reason as i64)
}

fn loose_hash(keys: Vec<Expr>) -> Expr {
    let hash = Kernel::giving("loose_hash", DataType::Int64, |call| {
        loose_hashes(&(0..call.count()).map(|at| call.array(at)).collect::<Result<Vec<_>, _>>()?)
    });
    hash.call(keys)
}

fn diagnosed(own: Node, other: Node, join: Join) -> Node {
    let results =
        Diagnosis::RESULTS.map(|name| Column { name: name.into(), data_type: DataType::Int64 });
    let columns = [&own.columns[..], &other.columns, &results].concat();
    Node::new(
        Op::Diagnosis(Box::new(Join { kind: Kind::Left, is_one_to_one: false, ..join })),
        vec![own, other],
        columns,
    )
}

/// The inputs of a join, each with one more column, which is a row of its table as text, or else null.
pub(super) struct Traced {
    pub own: Node,
    pub other: Node,
    /// Whether only the rows of `own` that have that text are asked about.
    pub is_chosen: bool,
    /// If it is known, the hashes of the keys of those rows.
    pub hashes: Option<Vec<i64>>,
}

impl Traced {
    pub fn blank(node: &Node) -> Node {
        Node {
            label: node.label.clone(),
            ..node.clone().extended(vec![(no_text(), column(DataType::Utf8))])
        }
    }
}

/// A query's rows, and its conditions as text.
pub(super) struct Reasons {
    /// Its columns are the reason, the row's time, the gap to the nearest row, the index of the
    /// condition that failed, the row as text, and the nearest row as text. If a similar key is the
    /// reason, that row is the one with that key.
    pub node: Node,
    pub conditions: Vec<String>,
}

impl JoinSide {
    /// A join of its inputs, where the own one has this width now.
    fn placed(&self, join: &Join, own_width: usize) -> Join {
        let split = self.own.columns.len();
        moved(join, &|index| index.checked_sub(split).map_or(index, |other| own_width + other))
    }

    fn join_on(&self, own_width: usize) -> Join {
        self.placed(&self.join, own_width)
    }

    fn keys(join: &Join, side: usize) -> Vec<Expr> {
        join.strategy.keys.iter().map(|key| key.values[side].clone()).collect()
    }

    /// The hash of the key of each chosen row, unless the join has no key.
    pub fn hashes_of(&self, own: &Node) -> Option<Node> {
        let keys = Some(Self::keys(&self.join, 0)).filter(|keys| !keys.is_empty())?;
        let chosen = own.clone().filter(column_at(self.own.columns.len()).is_not_null());
        Some(chosen.project(vec![(loose_hash(keys), column(DataType::Int64))]))
    }

    /// The own rows, with two more columns: whether a one-to-one join has paired each, and with what.
    fn with_partners(&self, own: Node, other: &Node) -> Node {
        let (width, added) = (own.columns.len(), [DataType::Boolean, DataType::Utf8].map(column));
        if !self.join.is_one_to_one {
            return own.extended([lit(false), no_text()].into_iter().zip(added).collect());
        }
        let other = other.clone().extended(vec![(lit(true), column(DataType::Boolean))]);
        let (last, kept) = (width + other.columns.len() - 1, own.columns.clone());
        let pairs = Node::join([own, other], Kind::Left, self.join_on(width).conditions, None)
            .one_to_one(true);
        let values =
            (0..width).map(column_at).chain([column_at(last).is_not_null(), column_at(last - 1)]);
        pairs.project(values.zip(kept.into_iter().chain(added)).collect())
    }

    /// All rows of the other side that could bear on the answer, with a last column that says which are
    /// late. Also returns its filters, each of which has become a column after the text.
    fn candidates(&self, traced: &Traced, tables: &[Table]) -> (Node, Vec<String>) {
        let (mut node, filters) = unfiltered(&traced.other);
        if let Some(hashes) = &traced.hashes {
            let split = self.own.columns.len();
            let keys = Self::keys(&moved(&self.join, &|index| index.saturating_sub(split)), 1);
            let listed =
                in_list(loose_hash(keys), hashes.iter().copied().map(lit).collect(), false);
            node = node.filter(if hashes.is_empty() { lit(false) } else { listed });
        }
        let flagged = |node: Node, is_late: bool| {
            node.extended(vec![(lit(is_late), column(DataType::Boolean))])
        };
        let has_late = plain_table(&node).is_some_and(|table| tables[table].watermark.is_some());
        let late = has_late.then(|| flagged(of_late_rows(&node), true));
        let accepted = flagged(node, false);
        let Some(late) = late else { return (accepted, filters) };
        let columns = accepted.columns.clone();
        (Node::new(Op::Union, vec![accepted, late], columns), filters)
    }

    /// The own rows with more columns, and then the [results](Diagnosis::RESULTS) of each and its nearest row as text.
    fn findings(&self, own: Node, other: &Node, join: Join) -> (Node, [Expr; 5]) {
        let (width, first) = (own.columns.len(), other.columns.len());
        let results = |start: usize| {
            [first, first + 1, first + 2, first + 3, self.other.columns.len()]
                .map(|at| column_at(start + at))
        };
        if self.equalities.is_empty() {
            return (diagnosed(own, other.clone(), join), results(width));
        }
        // Matches are found by all the keys, as in the job. Without one, the nearest row shows what fails.
        let mut by_all = self.join.clone();
        by_all.strategy.keys.clone_from(&self.equalities);
        let mut by_all = self.placed(&by_all, width);
        by_all.strategy.keys.extend(join.strategy.keys.clone());
        by_all.strategy.residual.clone_from(&join.strategy.residual);
        let node = diagnosed(own, other.clone(), by_all);
        let start = node.columns.len();
        let mut rest =
            moved(&join, &|index| if index < width { index } else { index + start - width });
        rest.strategy.has_no_matches = true;
        let (matches, misses) = (results(width), results(start));
        let has_match = matches[0].clone().lt_eq(number(Reason::MatchWasLate));
        let either = |at: usize| {
            first_of(vec![(has_match.clone(), matches[at].clone())], Some(misses[at].clone()))
        };
        (diagnosed(node, other.clone(), rest), std::array::from_fn(either))
    }

    /// The own rows with more columns, the values that [`Reasons`] lists, and the conditions as text.
    fn explained(&self, traced: &Traced, tables: &[Table]) -> (Node, [Expr; 6], Vec<String>) {
        let text = self.own.columns.len();
        let mut own = self.with_partners(traced.own.clone(), &traced.other);
        if traced.is_chosen {
            own = own.filter(column_at(text).is_not_null());
        }
        let (other, mut conditions) = self.candidates(traced, tables);
        let (width, other_text) = (own.columns.len(), self.other.columns.len());
        let mut join = self.join_on(width);
        let filters = (1..=conditions.len()).map(|after| column_at(width + other_text + after));
        join.strategy.residual.splice(..0, filters);
        let names = [&self.own.columns[..], &self.other.columns].concat();
        conditions
            .extend(self.join.strategy.residual.iter().map(|condition| show(condition, &names)));

        let strict =
            join.strategy.keys.iter().filter(|key| !key.is_null_safe).map(|key| &key.values[0]);
        let needed = strict.chain(join.strategy.sides[0].time.as_ref().map(|time| &time.value));
        let has_null =
            needed.map(|value| value.clone().is_null()).reduce(Expr::or).unwrap_or(lit(false));
        let (mut node, [found, failed, time, gap, row]) = self.findings(own, &other, join);
        let (is_paired, partner) = (column_at(text + 1), column_at(text + 2));
        let mut reasons = vec![(has_null, number(Reason::NullKey))];
        let mut nearest = vec![(is_paired.clone(), partner)];
        if self.join.is_one_to_one {
            reasons.push((
                found.clone().eq(number(Reason::Matched)).and(!is_paired),
                number(Reason::Taken),
            ));
        }

        if let Some(loose) = self.loose_join(node.columns.len(), found.clone()) {
            let start = node.columns.len();
            let similar = column_at(start + other.columns.len());
            let is_similar = similar
                .lt_eq(number(Reason::MatchWasLate))
                .and(found.clone().gt(number(Reason::SimilarKey)));
            reasons.push((is_similar.clone(), number(Reason::SimilarKey)));
            nearest.push((is_similar, column_at(start + other_text)));
            node = diagnosed(node, other, loose);
        }
        let nearest = first_of(nearest, Some(row));
        (
            node,
            [first_of(reasons, Some(found)), time, gap, failed, column_at(text), nearest],
            conditions,
        )
    }

    pub fn reasons(&self, traced: &Traced, tables: &[Table]) -> Reasons {
        let (node, values, conditions) = self.explained(traced, tables);
        let types = [vec![DataType::Int64; 4], vec![DataType::Utf8; 2]].into_iter().flatten();
        Reasons {
            node: node.project(values.into_iter().zip(types.map(column)).collect()),
            conditions,
        }
    }

    /// The own rows that have no match, with more columns, and the name of the reason.
    pub fn unmatched(&self, tables: &[Table]) -> (Node, Expr) {
        let [own, other] = [&self.own, &self.other].map(Traced::blank);
        let (node, [reason, ..], _) =
            self.explained(&Traced { own, other, is_chosen: false, hashes: None }, tables);
        let last = column_at(node.columns.len());
        let node = node.extended(vec![(reason, column(DataType::Int64))]);
        let names = Reason::ALL.map(|(reason, name)| (last.clone().eq(number(reason)), lit(name)));
        (node.filter(last.not_eq(number(Reason::Matched))), first_of(names.into(), None))
    }

    /// The join on keys that need only be similar, if any is text. It takes the rows for which nothing
    /// has been `found` in the interval.
    fn loose_join(&self, own_width: usize, found: Expr) -> Option<Join> {
        let (mut join, mut has_text) = (self.join_on(own_width), false);
        let schema = schema_of(&self.own.columns, 0..self.own.columns.len());
        for key in &mut join.strategy.keys {
            if key.values[0].get_type(&schema).is_ok_and(|of| of == DataType::Utf8) {
                let loosen = Kernel::giving("loosened", DataType::Utf8, |call| {
                    Ok(loosened(&call.array(0)?))
                });
                key.values = key.values.clone().map(|value| loosen.clone().call(vec![value]));
                has_text = true;
            }
        }
        (join.asof, join.strategy.residual) = (None, Vec::new());
        join.strategy.sides[0].filters.push(found.gt(number(Reason::SimilarKey)));
        has_text.then_some(join)
    }
}
