//! Users' own logic on the interval machine.

use std::sync::Arc;

use tidejoin_graph::Graph;
use tidejoin_operators::interval::{Inputs, Interval, Logic, Step, Trigger, Visit};
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Output, Range, decode, encode, lag_after_waiting};

use crate::item::{Element, emit};
use crate::join::{JoinRows, join_rows};
use crate::{Data, Either, Error, Gaps, Result, Side, Stream};

/// What [`Stream::interval`] does with one left item and the right items in its interval.
///
/// ```
/// use std::time::Duration;
/// use tidejoin::{Clock, Either, EventTime, Flow, Gaps, IntervalLogic, Options, Side};
///
/// /// Says what is still owed on an order, if anything is when its time is up.
/// struct Owed(i64);
///
/// impl IntervalLogic for Owed {
///     type Left = i64;
///     type Right = i64;
///     type Output = i64;
///     type Snapshot = i64;
///
///     fn on_value(&mut self, _: Side, value: Either<i64, i64>) -> Vec<i64> {
///         match value {
///             Either::Left(price) => self.0 = price,
///             Either::Right(paid) => self.0 -= paid,
///         }
///         Vec::new()
///     }
///
///     fn on_close(&mut self) -> Vec<i64> {
///         Vec::from_iter((self.0 > 0).then_some(self.0))
///     }
///
///     fn snapshot(&self) -> i64 {
///         self.0
///     }
/// }
///
/// let flow = Flow::new();
/// let clock = Clock::event(|event: &(u8, i64, i64)| EventTime::from_secs(event.2), Duration::ZERO);
/// let amounts = |name, events: Vec<_>| flow.iter(name, events, clock.clone()).map(|event| (event.0, event.1));
/// let orders = amounts("orders", vec![(1, 100, 0)]);
/// let payments = amounts("payments", vec![(1, 30, 5), (1, 50, 60), (1, 20, 61)]);
///
/// let gaps = Gaps::new(Duration::ZERO, Duration::from_secs(60));
/// let out = orders.interval(&payments, gaps, |snapshot| Owed(snapshot.unwrap_or(0)));
/// let (sender, receiver) = std::sync::mpsc::channel();
/// out.down.send_to("owed", sender);
/// out.unpaired.for_each("too late", |(order, amount)| assert_eq!((order, amount), (1, 20)));
/// flow.run(&Options::default())?;
/// assert_eq!(Vec::from_iter(receiver), [(1, 20)]);
/// # Ok::<(), tidejoin::Error>(())
/// ```
pub trait IntervalLogic: 'static {
    /// The values of the left stream.
    type Left: Data;
    /// The values of the right stream.
    type Right: Data;
    /// What it emits.
    type Output: Data;
    /// All that it needs to go on after a restore.
    type Snapshot: Data;

    /// Takes the left item first. Then takes each right item in the interval, in time order, once
    /// the right watermark is past it. Returns what to emit.
    fn on_value(&mut self, side: Side, value: Either<Self::Left, Self::Right>)
    -> Vec<Self::Output>;

    /// Is called last, once the right watermark is past the interval's end. Returns what to emit.
    fn on_close(&mut self) -> Vec<Self::Output>;

    /// Its state, from which the builder can make it again.
    fn snapshot(&self) -> Self::Snapshot;
}

/// The streams that come of an interval operator. `late` and `unpaired` cost nothing unless they are
/// read.
#[non_exhaustive]
pub struct IntervalOut<K, O, L, R> {
    /// What the logic emitted, with the key and the time of its left item.
    pub down: Stream<(K, O)>,
    /// The [late](Stream::late) items of all the inputs.
    pub late: Stream<(K, Either<L, R>)>,
    /// The right items that fell in no left item's interval.
    pub unpaired: Stream<(K, R)>,
}

impl<K: Data, V: Data> Stream<(K, V)> {
    /// Runs an instance of an [`IntervalLogic`] for each item of this stream, over the items of
    /// `right` that have its key and are within `gaps`. `build` makes one: from `None` for a new
    /// item, or from its snapshot after a restore.
    pub fn interval<T: IntervalLogic<Left = V>>(
        &self,
        right: &Stream<(K, T::Right)>,
        gaps: Gaps,
        build: impl Fn(Option<T::Snapshot>) -> T + Send + Sync + 'static,
    ) -> IntervalOut<K, T::Output, V, T::Right> {
        let build: Build<T> = Arc::new(build);
        let logic = move || Users::<K, T> { build: Arc::clone(&build), waiting: Vec::new() };
        let out =
            self.on_machine(std::slice::from_ref(right), gaps.range(), "own logic".into(), |_| {
                logic
            });
        IntervalOut { down: out.down.computed(), ..out }
    }

    /// Runs the interval machine. `prepare` gives the maker of each worker's logic, and `mode` names that.
    pub(crate) fn on_machine<
        R: Data,
        O,
        L: Logic<JoinRows<K, V, R>> + 'static,
        F: Fn() -> L + Send + Sync + 'static,
    >(
        &self,
        rights: &[Stream<(K, R)>],
        range: Range,
        mode: String,
        prepare: impl FnOnce(&mut Graph) -> F + 'static,
    ) -> IntervalOut<K, O, V, R> {
        let builder = &self.builder;
        builder.check(
            rights
                .first()
                .map(drop)
                .ok_or_else(|| Error::invalid("join_interval needs a right stream")),
        );
        let left =
            (self.keyed(false, Either::<V, R>::Left), self.required_lag(builder, "an interval"));
        let keyed = |right: &Stream<(K, R)>| {
            (right.keyed(true, Either::<V, R>::Right), right.required_lag(builder, "an interval"))
        };
        let keyed: Vec<_> = rights.iter().map(keyed).collect();
        let right_lag = keyed.iter().map(|(_, lag)| *lag).max().unwrap_or_default();

        let (inputs, lags): (_, Vec<_>) = [left.clone()].into_iter().chain(keyed.clone()).unzip();
        let down = builder.lazy(inputs, move |graph, inputs| {
            let (logic, count) = (prepare(graph), inputs.len() - 1);
            let inputs =
                inputs.iter().zip(lags).map(|(input, lag)| input.by_key(Some(lag))).collect();
            let stream = graph.keyed_operator::<JoinRows<K, V, R>>(
                format!("intervals over {}", crate::join::describe(range)),
                inputs,
                move |_| Ok(Box::new(Interval::new(range, count, logic()))),
            );
            graph.signed(stream, "the mode", mode)
        });

        let unpaired = keyed.into_iter().map(|right| {
            join_rows(
                self,
                [right, left.clone()],
                Kind::Anti,
                range.reversed(),
                |[right, _]: [Option<Either<V, R>>; 2]| right?.right(),
            )
        });
        let unpaired = builder.lazy(unpaired.collect(), |graph, inputs| graph.union(&inputs));
        let late =
            rights.iter().map(|right| right.late().map(|(key, value)| (key, Either::Right(value))));
        IntervalOut {
            down: Stream::new(
                builder,
                down,
                range.max.map(|wait| lag_after_waiting(left.1, right_lag, wait)),
            ),
            late: late
                .fold(self.late().map(|(key, value)| (key, Either::Left(value))), |all, more| {
                    all.merge(&more)
                }),
            unpaired: Stream::new(
                builder,
                unpaired,
                range.reversed().max.map(|wait| lag_after_waiting(right_lag, left.1, wait)),
            ),
        }
    }
}

type Build<T> = Arc<dyn Fn(Option<<T as IntervalLogic>::Snapshot>) -> T + Send + Sync>;
type Rows<K, T> = JoinRows<K, <T as IntervalLogic>::Left, <T as IntervalLogic>::Right>;

/// The machine's logic, made of the user's. Its state is the user's, with a count of its output.
struct Users<K, T: IntervalLogic> {
    build: Build<T>,
    waiting: Vec<Element<(K, T::Output)>>,
}

impl<K: Data, T: IntervalLogic> Users<K, T> {
    fn take(&mut self, visit: &Visit<'_, Rows<K, T>>, emitted: &mut u64, values: Vec<T::Output>) {
        let (rows, row) = visit.left_row();
        let (stamp, (key, _)) = &rows[row];
        for value in values {
            self.waiting.push(Element::Item(stamp.child(*emitted), (key.clone(), value)));
            *emitted += 1;
        }
    }
}

impl<K: Data, T: IntervalLogic> Logic<Rows<K, T>> for Users<K, T> {
    type State = (T, u64);

    fn trigger(&self) -> Trigger {
        Trigger::EachOnce
    }

    fn open(&mut self, visit: &Visit<'_, Rows<K, T>>) -> Result<Self::State> {
        let (mut logic, mut emitted, (rows, row)) = ((self.build)(None), 0, visit.left_row());
        self.take(visit, &mut emitted, logic.on_value(Side::Left, rows[row].1.1.clone()));
        Ok((logic, emitted))
    }

    fn step(
        &mut self,
        (logic, emitted): &mut Self::State,
        visit: &mut Visit<'_, Rows<K, T>>,
    ) -> Result<Step> {
        for _ in 0..visit.limit {
            let Some((input, found)) = visit.next_match() else {
                if !visit.is_closing {
                    return Ok(Step::Wait);
                }
                self.take(visit, emitted, logic.on_close());
                return Ok(Step::Done);
            };
            let (rows, row) = visit.right_row(input, found);
            self.take(visit, emitted, logic.on_value(Side::Right, rows[row].1.1.clone()));
        }
        Ok(Step::Pause)
    }

    fn waiting(&self) -> usize {
        self.waiting.len()
    }

    fn flush(&mut self, _inputs: &Inputs<'_, Rows<K, T>>, out: &mut Output) -> Result<()> {
        emit(out, 0, std::mem::take(&mut self.waiting));
        Ok(())
    }

    fn save(&self, (logic, emitted): &Self::State) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        encode(&(logic.snapshot(), emitted), &mut bytes).map(|()| bytes)
    }

    fn load(&mut self, mut bytes: &[u8]) -> Result<Self::State> {
        decode(&mut bytes).map(|(snapshot, emitted)| ((self.build)(Some(snapshot)), emitted))
    }
}
