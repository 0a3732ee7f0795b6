//! Side inputs: a window of one stream, read whole while mapping the items of another.

mod consumer;
mod pages;
mod publisher;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use consumer::Consumer;
use publisher::Publisher;
use tidejoin_graph::{Input, Route};
use tidejoin_operators::window::Windowing;
use tidejoin_runtime::SharedWindows;

use crate::clock::nanos;
use crate::{Data, Error, Result, Stream, Window, Windows};

/// Says which window of a [`SideInput`] a main window reads.
pub trait WindowMappingFn: Send + Sync + 'static {
    /// One of the side input's windows.
    fn side_input_window(&self, main: Window) -> Window;

    /// How long before a main window's end its side window can end. Side windows are kept that much
    /// longer, and a mapping that reaches further back fails the run.
    fn maximum_lookback(&self) -> Duration {
        Duration::ZERO
    }
}

/// The stock mapping: the earliest window that holds the main window's last instant.
impl WindowMappingFn for Windows {
    fn side_input_window(&self, main: Window) -> Window {
        self.containing(main.last()).next().unwrap_or(main)
    }
}

/// Makes the view of a window's values, which are in time order.
type MakeView<T, V> = Arc<dyn Fn(Vec<T>) -> Result<V> + Send + Sync>;

/// A stream's windows, each as a value of type `V` that every worker can read.
///
/// Each worker holds one copy, however many steps read it. A window is dropped once the watermark of
/// each of those is past its end, plus that step's [lookback](WindowMappingFn::maximum_lookback).
///
/// ```
/// use std::time::Duration;
/// use tidejoin::{Clock, EventTime, Flow, Options, Windows};
///
/// let flow = Flow::new();
/// let clock = Clock::event(|(seconds, _): &(i64, u32)| EventTime::from_secs(*seconds), Duration::ZERO);
/// let minutes = Windows::fixed(Duration::from_secs(60));
/// let rates = flow.iter("rates", [(59, 3)], clock.clone()).map(|(_, rate)| rate).as_singleton(minutes, 1);
///
/// let orders = flow.iter("orders", [(5, 100), (65, 200)], clock);
/// let (sender, receiver) = std::sync::mpsc::channel();
/// orders.map_with_side(minutes, &rates, |(_, amount), _window, rate| amount * rate).send_to("priced", sender);
/// flow.run(&Options::default())?;
/// assert_eq!(Vec::from_iter(receiver), [300, 200]);
/// # Ok::<(), tidejoin::Error>(())
/// ```
pub struct SideInput<V> {
    /// It has no items. Its watermark says which windows are published.
    published: Stream<()>,
    id: usize,
    consumers: Arc<AtomicUsize>,
    windows: Windows,
    mapping: Option<Arc<dyn WindowMappingFn>>,
    empty: Arc<dyn Fn() -> Result<V> + Send + Sync>,
}

impl<V> SideInput<V> {
    /// The same side input, read through `mapping` in place of its windows' stock one.
    #[must_use]
    pub fn mapped_by(&self, mapping: impl WindowMappingFn) -> Self {
        let (published, consumers, empty) =
            (self.published.clone(), Arc::clone(&self.consumers), Arc::clone(&self.empty));
        Self { published, consumers, empty, mapping: Some(Arc::new(mapping)), ..*self }
    }
}

impl<T: Data> Stream<T> {
    fn side_input<V: Data>(&self, windows: Windows, view: MakeView<T, V>) -> SideInput<V> {
        let (builder, lag) =
            (&self.builder, Some(self.required_lag(&self.builder, "a side input")));
        builder.check(match windows.0 {
            Windowing::Sessions { .. } => Err(Error::invalid(
                "sessions cannot be a side input. Use fixed, sliding or global windows",
            )),
            other => other.check(),
        });
        let (id, consumers) = (
            builder.side_inputs.replace(builder.side_inputs.get() + 1),
            Arc::new(AtomicUsize::new(0)),
        );
        let (count, make_view) = (Arc::clone(&consumers), Arc::clone(&view));
        let rows = builder.lazy(vec![Rc::clone(&self.rows)], move |graph, inputs| {
            let stream = graph.operator(
                "side input",
                vec![Input { stream: inputs[0], route: Route::Broadcast, lag }],
                move |_| {
                    let shared = SharedWindows::of_this_worker(id, count.load(Ordering::Relaxed));
                    Ok(Box::new(Publisher::new(windows, Arc::clone(&make_view), shared)))
                },
            );
            graph.signed(stream, "the windowing", windows.0)
        });
        let empty = Arc::new(move || view(Vec::new()));
        SideInput {
            published: Stream::new(builder, rows, lag),
            id,
            consumers,
            windows,
            mapping: None,
            empty,
        }
    }

    /// Each window as its one item, or as `default` if it has none. A second item fails the run.
    pub fn as_singleton(&self, windows: Windows, default: T) -> SideInput<T>
    where
        T: Sync,
    {
        self.side_input(
            windows,
            Arc::new(move |mut values| match values.len() {
                0 | 1 => Ok(values.pop().unwrap_or_else(|| default.clone())),
                count => Err(Error::failed(format!(
                    "a singleton has {count} items. Fold them first, or use as_list"
                ))),
            }),
        )
    }

    /// Each window as its items, in time order.
    pub fn as_list(&self, windows: Windows) -> SideInput<Vec<T>> {
        self.side_input(windows, Arc::new(Ok))
    }

    /// Calls `change` for each item, in each of its `windows`, with the view of the side window that
    /// this one maps to. An item waits until that window is final, whether it is empty or not.
    pub fn map_with_side<V: Data, U: Data>(
        &self,
        windows: Windows,
        side: &SideInput<V>,
        change: impl Fn(T, Window, &V) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        let step = "map_with_side";
        let lags = [
            self.required_lag(&self.builder, step),
            side.published.required_lag(&self.builder, step),
        ];
        self.builder.check(windows.0.check());
        if windows == Windows::global() && side.windows != windows && side.mapping.is_none() {
            self.builder.check(Err(Error::invalid("the global window maps to no fixed or sliding one. Give the main items windows too")));
        }
        let mapping = side.mapping.clone().unwrap_or_else(|| Arc::new(side.windows));
        let lookback = nanos(mapping.maximum_lookback());
        let plan = Arc::new(consumer::Plan {
            windows,
            side_windows: side.windows,
            mapping,
            lookback,
            lag: lags[0],
            empty: Arc::clone(&side.empty),
            change: Box::new(change),
        });
        let (id, consumers) = (side.id, Arc::clone(&side.consumers));
        let rows = self.builder.lazy(
            vec![Rc::clone(&self.rows), Rc::clone(&side.published.rows)],
            move |graph, inputs| {
                let number = consumers.fetch_add(1, Ordering::Relaxed);
                let inputs = inputs
                    .iter()
                    .zip(lags)
                    .map(|(input, lag)| Input { lag: Some(lag), ..input.local() })
                    .collect();
                let stream = graph.operator(step, inputs, move |_| {
                    let shared =
                        SharedWindows::of_this_worker(id, consumers.load(Ordering::Relaxed));
                    Ok(Box::new(Consumer::new(Arc::clone(&plan), shared, number)))
                });
                graph.signed(stream, "the windowing", windows.0)
            },
        );
        Stream::new(&self.builder, rows, Some(lags[0]))
    }
}

impl<K: Data + Ord, V: Data> Stream<(K, V)> {
    /// Each window as a map. A key that comes twice in a window fails the run.
    pub fn as_map(&self, windows: Windows) -> SideInput<BTreeMap<K, V>> {
        self.side_input(
            windows,
            Arc::new(|pairs| {
                let (count, map) = (pairs.len(), BTreeMap::from_iter(pairs));
                if map.len() == count {
                    Ok(map)
                } else {
                    Err(Error::failed(
                        "a map has a key twice. Fold its values first, or use as_list",
                    ))
                }
            }),
        )
    }
}
