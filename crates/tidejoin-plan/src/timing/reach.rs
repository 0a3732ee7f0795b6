//! How much history a step's state is made from.
//!
//! A time column has the *depth* `d` if a row with the value `t` in it follows from the rows of the
//! sources whose event time is at least `t - d`. A step keeps rows from some way behind its watermark,
//! and that way and the depth of its time make its *reach*. `None` stands for no limit.

use datafusion_expr::Expr;
use tidejoin_operators::join::Kind;
use tidejoin_operators::sequence::{Edge, hull};
use tidejoin_operators::window::Windowing;
use tidejoin_operators::{Range, Side};

use super::projection::{base_of, choices};
use super::scope::Scope;
use crate::{Fate, Node, Op, Sequencing, Strategy, Table, column_index, columns_in};

type Depth = Option<i64>;

/// More than any change of the clocks makes a window longer.
const CLOCK_CHANGE: i64 = 25 * 3_600_000_000_000;

fn sum(a: Depth, b: Depth) -> Depth {
    a?.checked_add(b?)
}

fn deepest(all: impl IntoIterator<Item = Depth>) -> Depth {
    all.into_iter().try_fold(i64::MIN, |most, depth| Some(most.max(depth?)))
}

/// A node, and the depths of the columns of all its inputs.
struct Step<'a> {
    node: &'a Node,
    given: Vec<Depth>,
}

impl<'a> Step<'a> {
    fn new(node: &'a Node, tables: &[Table]) -> Self {
        let given = node.inputs.iter().flat_map(|input| Step::new(input, tables).depths(tables));
        Self { node, given: given.collect() }
    }

    fn base_of(&self, value: &Expr) -> Option<(usize, Range)> {
        base_of(&mut Scope::naming(&self.node.inputs, &columns_in([value])), value)
    }

    fn depth_of(&self, value: &Expr) -> Depth {
        match value {
            _ if let Some(index) = column_index(value) => self.given[index],
            _ if columns_in([value]).iter().all(|index| self.given[*index].is_none()) => None,
            _ if let Some(choices) = choices(value) => {
                deepest(choices.into_iter().map(|choice| self.depth_of(choice)))
            }
            _ => self.base_of(value).and_then(|(base, offsets)| sum(self.given[base], offsets.max)),
        }
    }

    /// How far after a time of the input `port` its column at `index` can be.
    fn lead(&self, port: usize, time: &Expr, index: usize) -> Depth {
        let first = if port == 0 { 0 } else { self.node.inputs[0].columns.len() };
        let (base, offsets) = self.base_of(time)?;
        let apart = self.node.inputs[port].timing.between(base - first, index - first)?;
        apart.max?.checked_sub(offsets.min?)
    }

    /// The strategy of a join or of subqueries, and the range of a side's matches from its own time.
    fn matches_of(&self, side: Side) -> Option<(&'a Strategy, Range)> {
        let joins = self.node.joins();
        let range = hull(&Vec::from_iter(joins.iter().map(|(join, _)| join.strategy.range)));
        // A choice of partners changes all the later ones.
        let (join, _) = joins.first().filter(|(join, _)| !join.is_one_to_one)?;
        Some((&join.strategy, if side == Side::Left { range } else { range.reversed() }))
    }

    /// The depth, from a side's time, of the other side's rows that can match.
    fn depth_of_matches(&self, side: Side) -> Depth {
        let (strategy, range) = self.matches_of(side)?;
        self.depth_of(&strategy.sides[side.other()].time.as_ref()?.value)?.checked_sub(range.min?)
    }

    fn joined_depth(&self, index: usize) -> Depth {
        let side = Side::BOTH[usize::from(index >= self.node.inputs[0].columns.len())];
        let (strategy, _) = self.matches_of(side)?;
        if side == Side::Right && matches!(self.node.op, Op::Lateral(_)) {
            return None;
        } else if self.node.inputs[side.other() as usize].timing.is_static {
            return self.given[index];
        }
        let lead = self.given[index].and_then(|_| {
            self.lead(side as usize, &strategy.sides[side].time.as_ref()?.value, index)
        });
        deepest([self.given[index], sum(lead, self.depth_of_matches(side))])
    }

    fn depths(&self, tables: &[Table]) -> Vec<Depth> {
        let (node, given) = (self.node, |index: usize| self.given.get(index).copied().flatten());
        let own = |index: usize| match &node.op {
            _ if node.timing.holds_frontier => None,
            Op::Scan { table, fate: Fate::Accepted } if tables[*table].producer.is_none() => {
                tables[*table].watermark.filter(|(time, _)| *time == index).map(|_| 0)
            }
            Op::Filter(_) => given(index),
            Op::Unnest { column, .. } => given(index).filter(|_| index != *column),
            Op::Project(values) => {
                node.timing.times[index].as_ref().and_then(|_| self.depth_of(&values[index]))
            }
            Op::Union => {
                deepest(self.given.iter().copied().skip(index).step_by(node.columns.len()))
            }
            Op::Join(_) | Op::Lateral(_) if index < self.given.len() => self.joined_depth(index),
            Op::Windows(windows) if let Windowing::Regular { size, .. } = windows.windowing => {
                let length =
                    sum(Some(size), Some(if windows.zone.is_utc() { 0 } else { CLOCK_CHANGE }));
                match index.checked_sub(self.given.len()) {
                    None => given(index),
                    Some(0) => given(windows.time),
                    Some(_) => sum(given(windows.time), length),
                }
            }
            Op::Aggregate(aggregate) => given(*aggregate.keys.get(index)?),
            Op::Over(over) if over.keys.contains(&index) => given(index),
            Op::Over(over) if given(index).is_some() => {
                let time = &over.sequencing.time.as_ref()?.value;
                sum(self.lead(0, time, index), sum(self.depth_of(time), width(&over.sequencing)))
            }
            _ => None,
        };
        let known = Vec::from_iter((0..node.columns.len()).map(own));
        // A column that stays near one with a depth has one too.
        let is_sure = |from: &usize| {
            known[*from].is_some()
                && node.timing.times[*from].as_ref().is_some_and(|time| time.never_null)
        };
        let sure = Vec::from_iter((0..known.len()).filter(is_sure));
        let near = |to: usize| {
            sure.iter()
                .filter_map(|from| sum(known[*from], node.timing.between(*from, to)?.max))
                .min()
        };
        (0..known.len()).map(|index| known[index].or_else(|| near(index))).collect()
    }

    /// How far back the rows of one side of a join go, with those that decide their answers.
    fn reach_of_side(&self, side: Side) -> Depth {
        let (strategy, range) = self.matches_of(side)?;
        let (own, other) = (&strategy.sides[side], &strategy.sides[side.other()]);
        let is_answered = self.node.is_answered(side);
        let depth = own.time.as_ref().and_then(|time| self.depth_of(&time.value));
        match [side, side.other()].map(|side| self.node.inputs[side as usize].timing.is_static) {
            [true, _] => (!is_answered).then_some(0),
            [_, true] => own.lag.map_or(Some(0), |lag| sum(Some(lag), depth)),
            _ => {
                let depth = deepest(
                    [depth].into_iter().chain(is_answered.then(|| self.depth_of_matches(side))),
                );
                sum(deepest([own.lag, sum(other.lag, range.max)]), depth)
            }
        }
    }
}

/// How far apart the times of rows can be that bear on each other in an `OVER`.
fn width(sequencing: &Sequencing) -> Depth {
    let offset = |edge: Edge| match edge {
        Edge::BeforeTime(offset) | Edge::AfterTime(offset) => offset.checked_abs(),
        Edge::BeforePeers | Edge::AfterPeers => Some(0),
        Edge::First | Edge::Last | Edge::BeforeRow(_) => None,
    };
    if !sequencing.is_by_time {
        return Some(0);
    }
    let widest = deepest(
        sequencing
            .frames
            .iter()
            .flat_map(|frame| [frame.start, frame.end])
            .map(offset)
            .chain([Some(0)]),
    );
    sequencing.span.or(sum(widest, widest))
}

impl Node {
    /// Whether each row of this side of a join waits for an answer that all its matches decide.
    pub fn is_answered(&self, side: Side) -> bool {
        match &self.op {
            Op::Join(join)
                if side == Side::Left && (join.asof.is_some() || join.kind == Kind::Semi) =>
            {
                true
            }
            Op::Join(join) => join.kind.preserves(side),
            _ => side == Side::Left,
        }
    }

    /// How far behind the least watermark of its sources the rows lie that its state is made from.
    pub fn reach(&self, tables: &[Table]) -> Option<i64> {
        let step = Step::new(self, tables);
        let ordered = |sequencing: &Sequencing| {
            sum(sequencing.lag, step.depth_of(&sequencing.time.as_ref()?.value))
        };
        let reach = match &self.op {
            _ if self.timing.holds_frontier => None,
            Op::Scan { table, .. } => tables[*table].watermark.map(|_| 0),
            Op::Join(_) | Op::Lateral(_) => {
                deepest(Side::BOTH.map(|side| step.reach_of_side(side)))
            }
            Op::Aggregate(aggregate) => {
                let (key, lag) = aggregate.closing?;
                let is_sure = self.timing.times[key].as_ref().is_some_and(|time| time.never_null);
                sum(Some(lag), step.given[aggregate.keys[key]]).filter(|_| is_sure)
            }
            Op::Over(over) => sum(ordered(&over.sequencing), width(&over.sequencing)),
            Op::Sort(sort) if sort.wanted == (0..u64::MAX) => ordered(&sort.sequencing),
            _ => None,
        };
        reach.map(|reach| reach.max(0))
    }
}
