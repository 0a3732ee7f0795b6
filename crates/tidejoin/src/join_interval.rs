//! The stock logics of the interval machine, over one or several right streams.

use std::sync::Arc;

use tidejoin_operators::interval::{Mode, Modes};
use tidejoin_operators::{Batch, Combine, Range};

use crate::item::batch_of;
use crate::join::{JoinRows, picked};
use crate::{Data, Either, Gaps, IntervalOut, Stream};

/// What [`Stream::join_interval`] gives for each left item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinMode {
    /// Matches fill a slot for each right stream, in time order. Whenever all are full, an item
    /// comes out and they are emptied.
    Complete,
    /// One item, when the interval closes, with the last match of each right stream.
    #[default]
    Final,
    /// The left item alone, then an item for each match in time order, with each right stream's
    /// latest so far.
    Running,
    /// When the interval closes, every combination of matches. A stream with none counts as one
    /// `None`.
    Product,
}

mod sealed {
    pub trait Sealed {}
}

/// The right streams of [`Stream::join_interval`].
///
/// | given | `Matches` | `Item` |
/// |---|---|---|
/// | `&a` | `Option<A>` | `A` |
/// | `(&a, &b)` | `(Option<A>, Option<B>)` | `Either<A, B>` |
/// | `(&a, &b, &c)` | `(Option<A>, Option<B>, Option<C>)` | `Either<A, Either<B, C>>` |
/// | a slice of streams of one type | `Vec<Option<A>>` | `A` |
pub trait Rights<K>: sealed::Sealed {
    /// A match, or none, from each stream.
    type Matches: Data;
    /// A value from any one of the streams.
    type Item: Data;

    #[doc(hidden)]
    fn streams(self) -> Vec<Stream<(K, Self::Item)>>;

    #[doc(hidden)]
    fn matches(items: impl Iterator<Item = Option<Self::Item>>) -> Self::Matches;
}

fn wrapped<K: Data, V: Data, W: Data>(stream: &Stream<(K, V)>, wrap: fn(V) -> W) -> Stream<(K, W)> {
    stream.map(move |(key, value)| (key, wrap(value)))
}

impl<T> sealed::Sealed for &Stream<T> {}

impl<K: Data, A: Data> Rights<K> for &Stream<(K, A)> {
    type Matches = Option<A>;
    type Item = A;

    fn streams(self) -> Vec<Stream<(K, A)>> {
        vec![self.clone()]
    }

    fn matches(mut items: impl Iterator<Item = Option<A>>) -> Option<A> {
        items.next().flatten()
    }
}

impl<T> sealed::Sealed for &[Stream<T>] {}

impl<K: Data, A: Data> Rights<K> for &[Stream<(K, A)>] {
    type Matches = Vec<Option<A>>;
    type Item = A;

    fn streams(self) -> Vec<Stream<(K, A)>> {
        self.to_vec()
    }

    fn matches(items: impl Iterator<Item = Option<A>>) -> Self::Matches {
        items.collect()
    }
}

impl<A, B> sealed::Sealed for (&Stream<A>, &Stream<B>) {}

impl<K: Data, A: Data, B: Data> Rights<K> for (&Stream<(K, A)>, &Stream<(K, B)>) {
    type Matches = (Option<A>, Option<B>);
    type Item = Either<A, B>;

    fn streams(self) -> Vec<Stream<(K, Self::Item)>> {
        vec![wrapped(self.0, Either::Left), wrapped(self.1, Either::Right)]
    }

    fn matches(mut items: impl Iterator<Item = Option<Self::Item>>) -> Self::Matches {
        (
            items.next().flatten().and_then(Either::left),
            items.next().flatten().and_then(Either::right),
        )
    }
}

impl<A, B, C> sealed::Sealed for (&Stream<A>, &Stream<B>, &Stream<C>) {}

impl<K: Data, A: Data, B: Data, C: Data> Rights<K>
    for (&Stream<(K, A)>, &Stream<(K, B)>, &Stream<(K, C)>)
{
    type Matches = (Option<A>, Option<B>, Option<C>);
    type Item = Either<A, Either<B, C>>;

    fn streams(self) -> Vec<Stream<(K, Self::Item)>> {
        let rest = (self.1, self.2).streams();
        [wrapped(self.0, Either::Left)]
            .into_iter()
            .chain(rest.iter().map(|stream| wrapped(stream, Either::Right)))
            .collect()
    }

    fn matches(mut items: impl Iterator<Item = Option<Self::Item>>) -> Self::Matches {
        let first = items.next().flatten().and_then(Either::left);
        let (second, third) =
            <(&Stream<(K, B)>, &Stream<(K, C)>)>::matches(items.map(|item| item?.right()));
        (first, second, third)
    }
}

impl<K: Data, V: Data> Stream<(K, V)> {
    /// Each left item with its matches in one or several right streams, as `mode` combines them.
    /// Results have the time of their left item. Between right streams, a tie goes by their order.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tidejoin::{Clock, EventTime, Flow, Gaps, JoinMode, Options};
    /// let flow = Flow::new();
    /// let clock = Clock::event(|(_, seconds): &(u8, i64)| EventTime::from_secs(*seconds), Duration::ZERO);
    /// let orders = flow.iter("orders", [(1, 0)], clock.clone());
    /// let payments = flow.iter("payments", [(1, 2), (1, 4)], clock.clone());
    /// let parcels = flow.iter("parcels", [(1, 99)], clock).map(|(order, at)| (order, format!("sent at {at}")));
    ///
    /// let gaps = Gaps::new(Duration::ZERO, Duration::from_secs(10));
    /// let joined = orders.join_interval((&payments, &parcels), gaps, JoinMode::Final);
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// joined.down.send_to("states", sender);
    /// flow.run(&Options::default())?;
    /// assert_eq!(Vec::from_iter(receiver), [(1, (0, (Some(4), None)))]);
    /// # Ok::<(), tidejoin::Error>(())
    /// ```
    pub fn join_interval<S: Rights<K>>(
        &self,
        rights: S,
        gaps: Gaps,
        mode: JoinMode,
    ) -> IntervalOut<K, (V, S::Matches), V, S::Item> {
        let mode = match mode {
            JoinMode::Complete => Mode::Complete,
            JoinMode::Final => Mode::Final,
            JoinMode::Running => Mode::Running,
            JoinMode::Product => Mode::Product,
        };
        self.in_mode(rights, mode, gaps.range())
    }

    pub(crate) fn in_mode<S: Rights<K>>(
        &self,
        rights: S,
        mode: Mode,
        range: Range,
    ) -> IntervalOut<K, (V, S::Matches), V, S::Item> {
        let rights = rights.streams();
        let count = rights.len();
        let matches: fn(Vec<Option<S::Item>>) -> S::Matches = |items| S::matches(items.into_iter());
        self.on_machine(&rights, range, format!("{mode:?}"), move |graph| {
            let counters = graph.join_counters(format!("{mode:?} join").to_lowercase());
            move || Modes::new(mode, count, assemble::<K, V, _, _>(matches, Arc::clone(&counters)))
        })
    }
}

fn assemble<K: Data, L: Data, R: Data, M: Data>(
    matches: fn(Vec<Option<R>>) -> M,
    counters: Arc<tidejoin_graph::JoinCounters>,
) -> Combine<JoinRows<K, L, R>, Batch> {
    Box::new(move |inputs| {
        let (count, mut matched) = (inputs[0].rows.len(), 0);
        let batch = batch_of((0..count).filter_map(|index| {
            let (stamp, (key, left)) = picked(&inputs[0], index)?.clone();
            let rights = inputs[1..].iter().map(|picks| picked(picks, index));
            let latest = rights.clone().flatten().map(|(stamp, _)| *stamp).max();
            matched += usize::from(latest.is_some());
            let values =
                rights.map(|item| item.and_then(|(_, (_, value))| value.clone().right())).collect();
            Some((
                latest.map_or(stamp, |right| stamp.with(right)),
                (key, (left.left()?, matches(values))),
            ))
        }));
        counters.add(matched, count - matched);
        Ok(batch)
    })
}
