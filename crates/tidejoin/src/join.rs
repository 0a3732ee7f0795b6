//! Joins of two keyed streams that give pairs.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidejoin_operators::interval::Mode;
use tidejoin_operators::join::{Join, Kind, Pausable};
use tidejoin_operators::{Batch, Combine, Picks, Range, lag_after_waiting, prefetch};

use crate::clock::nanos;
use crate::flow::Lazy;
use crate::item::{Element, Item, keyed};
use crate::{Data, Side, Stream};

/// How many pairs ahead of the one being cloned are fetched into the cache.
const AHEAD: usize = 12;

/// A value from the left or from the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Either<L, R> {
    /// From the left.
    Left(L),
    /// From the right.
    Right(R),
}

impl<L, R> Either<L, R> {
    /// The left value, if this is one.
    pub fn left(self) -> Option<L> {
        if let Self::Left(left) = self { Some(left) } else { None }
    }

    /// The right value, if this is one.
    pub fn right(self) -> Option<R> {
        if let Self::Right(right) = self { Some(right) } else { None }
    }
}

/// The interval around a left item in which right items match it. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gaps {
    pub(crate) before: i64,
    pub(crate) after: i64,
}

impl Gaps {
    /// From `gap_before` before the left item's time to `gap_after` after it.
    pub fn new(gap_before: Duration, gap_after: Duration) -> Self {
        Self::from_nanos(nanos(gap_before), nanos(gap_after))
    }

    /// The same in nanoseconds. With a negative gap the interval lies wholly to one side.
    pub fn from_nanos(gap_before: i64, gap_after: i64) -> Self {
        Self { before: gap_before, after: gap_after }
    }

    pub(crate) fn range(self) -> Range {
        Range::new(self.before.saturating_neg(), self.after)
    }
}

/// Which right item an ASOF join takes. Of several at one time, it is the last in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asof {
    is_forward: bool,
    is_strict: bool,
    tolerance: Option<i64>,
}

impl Asof {
    /// The latest at or before the left item. Without a tolerance, one item of each key is kept for
    /// good.
    pub fn backward() -> Self {
        Self { is_forward: false, is_strict: false, tolerance: None }
    }

    /// The earliest at or after the left item. Without a tolerance, a left item is kept until one
    /// comes, and the result has no watermark.
    pub fn forward() -> Self {
        Self { is_forward: true, ..Self::backward() }
    }

    /// Not one at the left item's own time.
    #[must_use]
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// None that is further away than `tolerance`.
    #[must_use]
    pub fn within(self, tolerance: Duration) -> Self {
        Self { tolerance: Some(nanos(tolerance)), ..self }
    }
}

/// The rows of both sides of a typed join.
pub(crate) type JoinRows<K, L, R> = Vec<Item<(K, Either<L, R>)>>;

/// The picked item at `index`, unless it is a null.
pub(crate) fn picked<'a, T>(picks: &Picks<'a, Vec<T>>, index: usize) -> Option<&'a T> {
    picks.get(index).map(|(rows, row)| &rows[row])
}

/// The join of keyed rows in which `make` gives each output item of a left and a right value.
pub(crate) fn join_rows<K: Data, L: Data, R: Data, O: Data>(
    like: &Stream<(K, L)>,
    sides: [(Lazy, i64); 2],
    kind: Kind,
    range: Range,
    make: impl Fn([Option<Either<L, R>>; 2]) -> Option<O> + Copy + Send + Sync + 'static,
) -> Lazy {
    let lags = [sides[0].1, sides[1].1];
    like.builder.lazy(sides.map(|(rows, _)| rows).into(), move |graph, inputs| {
        let counters = graph.join_counters(format!("{kind:?} join").to_lowercase());
        graph.keyed_operator::<JoinRows<K, L, R>>(
            format!("{kind:?} join over {}", describe(range)).to_lowercase(),
            inputs.iter().zip(lags).map(|(input, lag)| input.by_key(Some(lag))).collect(),
            move |_| {
                let counters = Arc::clone(&counters);
                let assemble: Combine<JoinRows<K, L, R>, Batch> = Box::new(move |sides| {
                    let (count, padded) =
                        (sides[0].rows.len(), sides[0].count_nulls() + sides[1].count_nulls());
                    counters.add(count - padded, padded);
                    let mut elements = Vec::with_capacity(count);
                    elements.extend((0..count).filter_map(|index| {
                        if index + AHEAD < count {
                            sides
                                .iter()
                                .filter_map(|side| picked(side, index + AHEAD))
                                .for_each(prefetch);
                        }
                        let items = [0, 1].map(|side| picked(&sides[side], index));
                        let (stamp, (key, _)) = items[0].or(items[1])?;
                        let value =
                            make(items.map(|item| item.map(|(_, (_, value))| value.clone())))?;
                        Some(Element::Item(
                            items[1].map_or(*stamp, |right| stamp.with(right.0)),
                            (key.clone(), value),
                        ))
                    }));
                    Ok(Batch::new(elements))
                });
                Ok(Box::new(Pausable::new(Join::new(kind, range, None, assemble))))
            },
        )
    })
}

impl<K: Data, V: Data> Stream<(K, V)> {
    /// Its items as keyed rows, with `wrap` applied to their values.
    pub(crate) fn keyed<W: Data>(
        &self,
        is_ordered: bool,
        wrap: impl Fn(V) -> W + Send + Sync + 'static,
    ) -> Lazy {
        self.stateless(&Rc::clone(&self.rows), move |batch, out| {
            keyed::<K, V, W>(batch, is_ordered, &wrap).map(|rows| out.emit(0, rows))
        })
    }

    fn join<R: Data, O: Data>(
        &self,
        right: &Stream<(K, R)>,
        gaps: Gaps,
        kind: Kind,
        make: impl Fn([Option<Either<V, R>>; 2]) -> Option<O> + Copy + Send + Sync + 'static,
    ) -> Stream<(K, O)> {
        let lags = [
            self.required_lag(&self.builder, "a join"),
            right.required_lag(&self.builder, "a join"),
        ];
        let sides = [
            (self.keyed(false, Either::<V, R>::Left), lags[0]),
            (right.keyed(false, Either::<V, R>::Right), lags[1]),
        ];
        let right_lag =
            kind.preserves(Side::Right).then(|| lag_after_waiting(lags[1], lags[0], gaps.before));
        let lag =
            lag_after_waiting(lags[0], lags[1], gaps.after).max(right_lag.unwrap_or_default());
        Stream::new(&self.builder, join_rows(self, sides, kind, gaps.range(), make), Some(lag))
    }

    /// Each pair of items with one key whose times are within `gaps`, as soon as both have come. A
    /// pair has the time of its left item.
    pub fn inner_join<R: Data>(&self, right: &Stream<(K, R)>, gaps: Gaps) -> Stream<(K, (V, R))> {
        self.join(right, gaps, Kind::Inner, |[left, right]| Some((left?.left()?, right?.right()?)))
    }

    /// The pairs of [`inner_join`](Self::inner_join), and each left item without a match, once the
    /// right watermark proves that it has none.
    pub fn left_join<R: Data>(
        &self,
        right: &Stream<(K, R)>,
        gaps: Gaps,
    ) -> Stream<(K, (V, Option<R>))> {
        self.join(right, gaps, Kind::Left, |[left, right]| {
            Some((left?.left()?, right.and_then(Either::right)))
        })
    }

    /// The pairs, and each right item without a match, which has its own time.
    pub fn right_join<R: Data>(
        &self,
        right: &Stream<(K, R)>,
        gaps: Gaps,
    ) -> Stream<(K, (Option<V>, R))> {
        self.join(right, gaps, Kind::Right, |[left, right]| {
            Some((left.and_then(Either::left), right?.right()?))
        })
    }

    /// The pairs, and the items of either side without a match.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tidejoin::{Clock, EventTime, Flow, Gaps, Options};
    /// let flow = Flow::new();
    /// let clock = Clock::event(|(_, seconds): &(char, i64)| EventTime::from_secs(*seconds), Duration::ZERO);
    /// let left = flow.iter("left", [('a', 0), ('b', 1)], clock.clone());
    /// let right = flow.iter("right", [('a', 5), ('a', 6)], clock);
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// left.full_join(&right, Gaps::new(Duration::ZERO, Duration::from_secs(5))).send_to("pairs", sender);
    /// flow.run(&Options::default())?;
    ///
    /// let mut pairs = Vec::from_iter(receiver);
    /// pairs.sort();
    /// assert_eq!(pairs, [('a', (None, Some(6))), ('a', (Some(0), Some(5))), ('b', (Some(1), None))]);
    /// # Ok::<(), tidejoin::Error>(())
    /// ```
    #[allow(clippy::type_complexity)]
    pub fn full_join<R: Data>(
        &self,
        right: &Stream<(K, R)>,
        gaps: Gaps,
    ) -> Stream<(K, (Option<V>, Option<R>))> {
        self.join(right, gaps, Kind::Full, |[left, right]| {
            Some((left.and_then(Either::left), right.and_then(Either::right)))
        })
    }

    /// Each left item with the nearest right item of its key, if there is one, as soon as the right
    /// watermark proves which that is.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tidejoin::{Asof, Clock, EventTime, Flow, Options};
    /// let flow = Flow::new();
    /// let clock = Clock::event(|(_, seconds): &(char, i64)| EventTime::from_secs(*seconds), Duration::ZERO);
    /// let trades = flow.iter("trades", [('a', 10)], clock.clone());
    /// let quotes = flow.iter("quotes", [('a', 3), ('a', 8), ('a', 11)], clock);
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// trades.asof_join(&quotes, Asof::backward().within(Duration::from_secs(5))).send_to("priced", sender);
    /// flow.run(&Options::default())?;
    /// assert_eq!(Vec::from_iter(receiver), [('a', (10, Some(8)))]);
    /// # Ok::<(), tidejoin::Error>(())
    /// ```
    pub fn asof_join<R: Data>(
        &self,
        right: &Stream<(K, R)>,
        asof: Asof,
    ) -> Stream<(K, (V, Option<R>))> {
        let forward = Range { min: Some(asof.is_strict.into()), max: asof.tolerance };
        let (mode, range) =
            if asof.is_forward { (Mode::Next, forward) } else { (Mode::Final, forward.reversed()) };
        self.in_mode(right, mode, range).down
    }
}

/// A range as it stands in a step's name, and so in a flow's fingerprint.
pub(crate) fn describe(range: Range) -> String {
    let [min, max] = [range.min, range.max]
        .map(|end| end.map_or("any".into(), |nanos| tidejoin_graph::format_duration(nanos.into())));
    format!("{min} to {max}")
}
