//! Each side of each join of a plan, seen from that side, whatever kind of join it is.

use std::collections::HashSet;

use datafusion_expr::{Expr, Operator, binary_expr};
use tidejoin_columnar::tick_of;
use tidejoin_operators::Side;
use tidejoin_operators::join::Kind;
use tidejoin_plan::expr::Key;
use tidejoin_plan::{
    Column, Join, Modes, Node, Op, Plan, Strategy, TimeValue, column_at, column_index, substituted,
};

/// Its expressions are on the columns of `own`, and then those of `other`.
pub(super) struct JoinSide {
    /// The name of the join.
    pub name: String,
    pub own: Node,
    pub other: Node,
    /// With `own` as its left side. The strategy's residual has all but the keys and the interval.
    pub join: Join,
    /// Whether `own` is the right side in the job.
    pub is_right: bool,
    /// Whether the join may pass over a right row for a better one.
    pub chooses: bool,
    /// The keys that have become the last conditions of the residual.
    pub equalities: Vec<Key>,
}

impl JoinSide {
    pub fn is_chosen_from(&self) -> bool {
        self.chooses && self.is_right
    }

    /// Makes conditions of all keys but the first few. An equality in `--where` is run as a key, but
    /// its user does not think of it as one.
    pub fn keep_keys(&mut self, count: usize) {
        let Strategy { keys, residual, .. } = &mut self.join.strategy;
        self.equalities = keys.split_off(count.min(keys.len()));
        let conditions = self.equalities.iter().cloned().map(|Key { mut values, is_null_safe }| {
            values.rotate_left(self.is_right.into());
            let [left, right] = values;
            binary_expr(
                left,
                if is_null_safe { Operator::IsNotDistinctFrom } else { Operator::Eq },
                right,
            )
        });
        residual.extend(conditions);
    }
}

/// The same join on other indices.
pub(super) fn moved(join: &Join, index: &dyn Fn(usize) -> usize) -> Join {
    let mut join = join.clone();
    let Join {
        conditions, asof, demands, strategy: Strategy { keys, residual, sides, .. }, ..
    } = &mut join;
    demands.clear();
    let mut values = Vec::<&mut Expr>::from_iter(conditions.iter_mut().chain(residual));
    values.extend(keys.iter_mut().flat_map(|key| &mut key.values));
    for side in sides {
        side.limits.clear();
        values
            .extend(side.filters.iter_mut().chain(side.time.as_mut().map(|time| &mut time.value)));
    }
    if let Some(asof) = asof {
        values.push(&mut asof.order);
        asof.primary_key.iter_mut().for_each(|key| *key = index(*key));
    }
    values.into_iter().for_each(|value| *value = substituted(value, |old| column_at(index(old))));
    join
}

/// The join of the left input and one right input of `modes`, on the columns of just those two.
fn pair_of(modes: &Modes, inputs: &[Node], right: usize) -> Join {
    let columns = Vec::from_iter(inputs.iter().flat_map(|input| &input.columns));
    let mut join = Join::new(Kind::Left, Vec::new(), None);
    let keys = modes.keys[0].iter().zip(&modes.keys[right]);
    join.strategy.keys = keys
        .map(|(own, other)| Key { values: [*own, *other].map(column_at), is_null_safe: false })
        .collect();
    join.strategy.range = modes.range;
    for condition in modes.conditions[0].iter().chain(&modes.conditions[right]) {
        match Key::of(condition, inputs[0].columns.len()) {
            Some(key) => join.strategy.keys.push(key),
            None => join.strategy.residual.push(condition.clone()),
        }
    }
    for (side, time) in join.strategy.sides.iter_mut().zip([modes.times[0], modes.times[right]]) {
        side.time =
            Some(TimeValue { value: column_at(time), scale: tick_of(&columns[time].data_type) });
    }
    let between: usize = inputs[1..right].iter().map(|input| input.columns.len()).sum();
    moved(&join, &|index| if index < inputs[0].columns.len() { index } else { index - between })
}

/// Makes the times of a join nanoseconds. A subquery with no watermark counts them in their own unit.
fn in_nanoseconds(strategy: &mut Strategy, columns: &[Column]) {
    let unit = |time: &TimeValue| {
        Some(tick_of(&columns[column_index(&time.value)?].data_type) / time.scale)
    };
    let unit = strategy.sides.iter().filter_map(|side| unit(side.time.as_ref()?)).fold(1, Ord::max);
    strategy.sides.iter_mut().flat_map(|side| &mut side.time).for_each(|time| time.scale *= unit);
    for end in [&mut strategy.range.min, &mut strategy.range.max].into_iter().flatten() {
        *end = end.saturating_mul(unit);
    }
}

fn both_sides(join: &Join, kind: &str, [left, right]: [&Node; 2], chooses: bool) -> [JoinSide; 2] {
    let has_limits = join.strategy.sides.iter().any(|side| !side.limits.is_empty());
    let mut join = moved(join, &|index| index);
    let strategy = &mut join.strategy;
    for side in &mut strategy.sides {
        side.time = side.named_time.take().or(side.time.take());
    }
    in_nanoseconds(strategy, &[&left.columns[..], &right.columns].concat());
    let filters = strategy.sides.iter_mut().flat_map(|side| std::mem::take(&mut side.filters));
    strategy.residual =
        Vec::from_iter(filters).into_iter().chain(std::mem::take(&mut strategy.residual)).collect();
    // A subquery leaves to its limits the bounds that come from the row, and those are gone now.
    for condition in join.conditions.iter().filter(|_| chooses && has_limits) {
        if !strategy.residual.contains(condition) {
            strategy.residual.push(condition.clone());
        }
    }
    strategy.sides.iter_mut().for_each(|side| side.lag = None);
    join.asof.take_if(|asof| asof.primary_key.is_empty());

    let (split, width) = (left.columns.len(), right.columns.len());
    let mut flipped = moved(&join, &|index| index.checked_sub(split).unwrap_or(index + width));
    flipped.asof = None;
    flipped.strategy.sides.reverse();
    flipped.strategy.keys.iter_mut().for_each(|key| key.values.reverse());
    flipped.strategy.range = flipped.strategy.range.reversed();
    [(Side::Left, join, left, right), (Side::Right, flipped, right, left)].map(
        |(side, join, own, other)| JoinSide {
            name: format!("{kind} join of {} and {}", left.label, right.label),
            own: own.clone(),
            other: other.clone(),
            join,
            is_right: side == Side::Right,
            chooses,
            equalities: Vec::new(),
        },
    )
}

/// The two sides of each join, after those of the joins that it reads.
pub(super) fn of(plan: &Plan) -> Vec<[JoinSide; 2]> {
    let (mut sides, mut seen) = (Vec::new(), HashSet::new());
    for query in plan.queries() {
        query.node.walk(&mut |node| {
            if matches!(node.op, Op::Project(_)) || !seen.insert(node.identity.rows) {
                return;
            }
            for (join, kind) in node.joins() {
                let chooses = join.asof.is_some() || matches!(node.op, Op::Lateral(_));
                sides.push(both_sides(join, kind, [&node.inputs[0], &node.inputs[1]], chooses));
            }
            if let Op::Modes(modes) = &node.op {
                let kind = format!("{:?}", modes.mode).to_lowercase();
                sides.extend(node.inputs.iter().enumerate().skip(1).map(|(right, input)| {
                    both_sides(
                        &pair_of(modes, &node.inputs, right),
                        &kind,
                        [&node.inputs[0], input],
                        true,
                    )
                }));
            }
        });
    }
    sides
}
