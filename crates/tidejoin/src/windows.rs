//! Windows, and folding a keyed stream over them.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tidejoin_operators::Batch;
use tidejoin_operators::window::{Fold, Windowed, Windowing};

use crate::clock::nanos;
use crate::item::{Item, Stamp, batch_of};
use crate::{Data, EventTime, Result, Stream, Window};

/// A way to divide event time into [`Window`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows(pub(crate) Windowing);

impl Windows {
    /// Windows of one size, end to end. One starts at the start of 1970.
    pub fn fixed(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of one size that start every `period`, which is at most the size.
    pub fn sliding(size: Duration, period: Duration) -> Self {
        Self(Windowing::Regular { size: nanos(size), period: nanos(period), offset: 0 })
    }

    /// Runs of a key's items that are less than `gap` apart. Each ends `gap` after its last item.
    pub fn sessions(gap: Duration) -> Self {
        Self(Windowing::Sessions { gap: nanos(gap) })
    }

    /// One window, which is final when the input ends.
    pub fn global() -> Self {
        Self(Windowing::Global)
    }

    /// The same fixed or sliding windows, starting later by `offset`. Others are not changed.
    #[must_use]
    pub fn with_offset(mut self, offset: Duration) -> Self {
        if let Windowing::Regular { offset: own, .. } = &mut self.0 {
            *own = nanos(offset);
        }
        self
    }

    /// The windows that hold `time`, the earliest first. For sessions, that of a lone item.
    pub fn containing(&self, time: EventTime) -> impl Iterator<Item = Window> + use<> {
        self.0.containing(time)
    }
}

struct Closures<K, V, A, S, F> {
    start: Arc<S>,
    add: Arc<F>,
    types: PhantomData<fn(K, V) -> A>,
}

impl<K: Data, V: Data, A: Data, S: Fn() -> A, F: Fn(&mut A, V)> Fold<Vec<Item<(K, V)>>>
    for Closures<K, V, A, S, F>
{
    /// The position of the first item, the key and the result so far.
    type State = ([u64; 2], K, A);

    fn open(&mut self, rows: &Vec<Item<(K, V)>>, row: usize) -> Self::State {
        let (stamp, (key, _)) = &rows[row];
        (stamp.1, key.clone(), (self.start)())
    }

    fn add(&mut self, state: &mut Self::State, rows: &Vec<Item<(K, V)>>, row: usize) {
        (self.add)(&mut state.2, rows[row].1.1.clone());
    }

    fn close(&mut self, windows: Vec<(Window, Self::State)>) -> Result<Batch> {
        let item = |(window, (position, key, result)): (Window, _)| {
            (Stamp(window.last(), position), (key, (window, result)))
        };
        Ok(batch_of::<(K, (Window, A))>(windows.into_iter().map(item)))
    }
}

impl<K: Data, V: Data> Stream<(K, V)> {
    /// Folds each key's items in each window, in time order. A result comes out once, when the
    /// watermark is past its window, and has the window's last instant as its time.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tidejoin::{Clock, EventTime, Flow, Options, Windows};
    /// let flow = Flow::new();
    /// let clock = Clock::event(|(_, seconds): &(char, i64)| EventTime::from_secs(*seconds), Duration::ZERO);
    /// let clicks = flow.iter("clicks", [('a', 0), ('a', 20), ('a', 100)], clock);
    /// let visits = clicks.fold_windows(Windows::sessions(Duration::from_secs(30)), || 0, |count, _| *count += 1);
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// visits.map(|(_, (window, count))| (window.end, count)).send_to("visits", sender);
    /// flow.run(&Options::default())?;
    /// assert_eq!(Vec::from_iter(receiver), [(EventTime::from_secs(50), 2), (EventTime::from_secs(130), 1)]);
    /// # Ok::<(), tidejoin::Error>(())
    /// ```
    pub fn fold_windows<A: Data>(
        &self,
        windows: Windows,
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Stream<(K, (Window, A))> {
        self.builder.check(windows.0.check());
        let (lag, start, add) =
            (Some(self.required_lag(&self.builder, "a window")), Arc::new(start), Arc::new(add));
        let rows =
            self.builder.lazy(vec![self.keyed(true, |value| value)], move |graph, inputs| {
                graph.keyed_operator::<Vec<Item<(K, V)>>>(
                    format!("windows, {}", windows.0),
                    vec![inputs[0].by_key(lag)],
                    move |_| {
                        let fold = Closures::<K, V, A, _, _> {
                            start: Arc::clone(&start),
                            add: Arc::clone(&add),
                            types: PhantomData,
                        };
                        Ok(Box::new(Windowed::new(windows.0, fold)))
                    },
                )
            });
        Stream::new(&self.builder, rows, lag)
    }
}
