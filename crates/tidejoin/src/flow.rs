//! A dataflow under construction, and its sources.

use std::cell::{Cell, LazyCell, RefCell};
use std::rc::Rc;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};

use tidejoin_runtime::{self as runtime, Graph, Partition, Run, Source};

use crate::item::BATCH_ITEMS;
use crate::source::{Batching, IterReader, MAX_PARTITIONS};
use crate::{ChannelReader, Clock, Data, Error, EventTime, Options, Reader, Result, Stats, Stream};

/// A stream of the runtime that is added to the graph only if something comes to read it.
pub(crate) type Lazy = Rc<LazyCell<runtime::Stream, Box<dyn FnOnce() -> runtime::Stream>>>;

#[derive(Default)]
pub(crate) struct Builder {
    pub graph: RefCell<Graph>,
    /// The first thing that was wrong with the flow.
    mistake: RefCell<Option<Error>>,
    /// The names of the sources and of the sinks.
    names: RefCell<Vec<(&'static str, String)>>,
    partitions: Cell<usize>,
    pub side_inputs: Cell<usize>,
    batch_items: Arc<OnceLock<usize>>,
}

impl Builder {
    /// Keeps a mistake for [`Flow::run`] to report.
    pub fn check(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.mistake.borrow_mut().get_or_insert(error);
        }
    }

    pub fn claim_name(&self, kind: &'static str, name: &str) {
        let mut names = self.names.borrow_mut();
        if name.is_empty() || names.contains(&(kind, name.into())) {
            self.check(Err(Error::invalid(format!(
                "each {kind} needs a name of its own, and '{name}' is not one"
            ))));
        }
        names.push((kind, name.into()));
    }

    /// A stream that `build` adds, given `inputs`, when it is first needed.
    pub fn lazy(
        self: &Rc<Self>,
        inputs: Vec<Lazy>,
        build: impl FnOnce(&mut Graph, Vec<runtime::Stream>) -> runtime::Stream + 'static,
    ) -> Lazy {
        let builder = Rc::clone(self);
        Rc::new(LazyCell::new(Box::new(move || {
            let inputs = inputs.iter().map(|input| ***input).collect();
            build(&mut builder.graph.borrow_mut(), inputs)
        })))
    }
}

type Open<R> = Box<dyn FnOnce() -> Result<R> + Send>;

/// Sources, the streams made from them, and sinks. Nothing happens until it is [run](Self::run).
///
/// A stream is computed only if it leads to a sink, an [`inspect`](Stream::inspect), an
/// [`interval`](Stream::interval) or an [`Operator`](crate::Operator).
#[derive(Default)]
pub struct Flow(pub(crate) Rc<Builder>);

impl Flow {
    /// An empty flow.
    pub fn new() -> Self {
        Self::default()
    }

    /// A source of one partition. The iterator runs on a worker, so it should not wait for anything;
    /// for an input that does, use a [`channel`](Self::channel).
    pub fn iter<T: Data>(
        &self,
        name: &str,
        items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
        clock: Clock<T>,
    ) -> Stream<T> {
        let reader =
            IterReader { items: items.into_iter(), offset: 0, is_timed: clock.time_of.is_none() };
        self.source(name, vec![Box::new(|| Ok(reader))], false, clock)
    }

    /// A source of one partition, which ends when all the channel's senders are dropped.
    pub fn channel<T: Data>(
        &self,
        name: &str,
        receiver: Receiver<T>,
        clock: Clock<T>,
    ) -> Stream<T> {
        self.source(name, vec![Box::new(|| Ok(ChannelReader::new(receiver)))], true, clock)
    }

    /// A source of several partitions, each with its own watermark. `open` is given a partition's
    /// number and the [offset](Reader::offset) to start at, which is 0 in a new run.
    pub fn read<R: Reader>(
        &self,
        name: &str,
        partitions: usize,
        open: impl Fn(usize, u64) -> Result<R> + Send + Sync + 'static,
        clock: Clock<R::Item>,
    ) -> Stream<R::Item> {
        let open = Arc::new(open);
        let opener = |partition| -> Open<R> {
            let open = Arc::clone(&open);
            Box::new(move || open(partition, 0))
        };
        self.source(
            name,
            (0..partitions.min(MAX_PARTITIONS + 1)).map(opener).collect(),
            true,
            clock,
        )
    }

    fn source<R: Reader>(
        &self,
        name: &str,
        openers: Vec<Open<R>>,
        is_live: bool,
        clock: Clock<R::Item>,
    ) -> Stream<R::Item> {
        self.0.claim_name("source", name);
        let (count, first) =
            (openers.len(), self.0.partitions.replace(self.0.partitions.get() + openers.len()));
        if first + count > MAX_PARTITIONS {
            self.0.check(Err(Error::invalid(format!(
                "a flow can have {MAX_PARTITIONS} partitions at most"
            ))));
        }
        let partitions = openers.into_iter().enumerate().map(|(index, open)| {
            let name: Arc<str> =
                if count == 1 { name.into() } else { format!("{name}, partition {index}").into() };
            let (clock, delay, batch_items) =
                (clock.clone(), Some(clock.delay), Arc::clone(&self.0.batch_items));
            let open = move || {
                let (reader, number) =
                    (Some(open().map_err(|error| error.at(&name))?), (first + index) as u64);
                let batch_items = batch_items.get().copied().unwrap_or(BATCH_ITEMS);
                Ok(Box::new(Batching {
                    reader,
                    clock,
                    name,
                    number,
                    batch_items,
                    floor: EventTime::START,
                }) as _)
            };
            Partition { delay, first_time: None, is_live, open: Box::new(open) }
        });
        let source =
            Source { name: name.into(), partitions: partitions.collect(), max_late_fraction: None };
        let streams = self.0.graph.borrow_mut().source(source);
        let [accepted, late] = [streams.accepted, streams.late]
            .map(|stream| self.0.lazy(Vec::new(), move |_, _| stream));
        Stream::new(&self.0, accepted, Some(0)).with_late(vec![late])
    }

    /// Runs until every source has ended, and returns the counts.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if the flow makes no sense, before anything is read.
    /// Otherwise the first error of a reader or an operator; a panic in your code is one too.
    pub fn run(self, options: &Options) -> Result<Stats> {
        self.run_as(&Run::new(options.clone()))
    }

    pub(crate) fn run_as(self, run: &Run) -> Result<Stats> {
        self.0.mistake.take().map_or(Ok(()), Err)?;
        self.0.batch_items.get_or_init(|| run.batch_size.unwrap_or(BATCH_ITEMS));
        self.0.graph.take().run(run)
    }
}
