//! A dataflow under construction, and its sources.

use std::cell::{Cell, LazyCell, RefCell};
use std::rc::Rc;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};

use tidejoin_graph::{Graph, Source};
use tidejoin_runtime as runtime;
use tidejoin_runtime::Run;

use crate::item::BATCH_ITEMS;
use crate::source::{IterReader, MAX_PARTITIONS, Open, Readers};
use crate::{ChannelReader, Clock, Data, Error, Options, Reader, Result, Stats, Stream};

/// A stream of the runtime that is added to the graph only if something comes to read it.
pub(crate) type Lazy =
    Rc<LazyCell<tidejoin_graph::Stream, Box<dyn FnOnce() -> tidejoin_graph::Stream>>>;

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
        build: impl FnOnce(&mut Graph, Vec<tidejoin_graph::Stream>) -> tidejoin_graph::Stream + 'static,
    ) -> Lazy {
        let builder = Rc::clone(self);
        Rc::new(LazyCell::new(Box::new(move || {
            let inputs = inputs.iter().map(|input| ***input).collect();
            build(&mut builder.graph.borrow_mut(), inputs)
        })))
    }
}

/// What a source reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Feed {
    Iterator,
    Channel,
    Reader,
}

/// Gives a value the first time that it is called.
fn once<T: Send>(value: T) -> impl Fn() -> Result<T> + Send + Sync {
    let value = parking_lot::Mutex::new(Some(value));
    move || {
        value.lock().take().ok_or_else(|| Error::failed("it cannot go back to the checkpoint. Start this process again, or use Flow::replay or Flow::read"))
    }
}

/// Ends a process that was started for another's `processes`, so that it runs none of the caller's
/// code that follows.
pub(crate) fn unless_child(outcome: Result<Stats>) -> Result<Stats> {
    if runtime::is_child_done() {
        std::process::exit(outcome.is_err().into())
    }
    outcome
}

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
    ///
    /// A run that resumes skips the items that the checkpoint has read, so they must be the same. A
    /// process that outlives another of its cluster needs them once more: see [`replay`](Self::replay).
    pub fn iter<T: Data>(
        &self,
        name: &str,
        items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
        clock: Clock<T>,
    ) -> Stream<T> {
        let (items, is_timed) = (once(items.into_iter()), clock.time_of.is_none());
        self.source(
            name,
            1,
            Box::new(move |_, offset| Ok(IterReader::new(items()?, offset, is_timed))),
            Feed::Iterator,
            clock,
        )
    }

    /// As [`iter`](Self::iter), with a function that gives the same items whenever they are needed.
    pub fn replay<I>(
        &self,
        name: &str,
        items: impl Fn() -> I + Send + Sync + 'static,
        clock: Clock<I::Item>,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Data, IntoIter: Send + 'static>,
    {
        let is_timed = clock.time_of.is_none();
        self.source(
            name,
            1,
            Box::new(move |_, offset| Ok(IterReader::new(items().into_iter(), offset, is_timed))),
            Feed::Iterator,
            clock,
        )
    }

    /// A source of one partition, which ends when all the channel's senders are dropped. It cannot
    /// be read again after a crash, and in a cluster only that of process 0 is read.
    pub fn channel<T: Data>(
        &self,
        name: &str,
        receiver: Receiver<T>,
        clock: Clock<T>,
    ) -> Stream<T> {
        let receiver = once(receiver);
        self.source(
            name,
            1,
            Box::new(move |_, offset| Ok(ChannelReader::new(receiver()?).starting_at(offset))),
            Feed::Channel,
            clock,
        )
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
        self.source(name, partitions, Box::new(open), Feed::Reader, clock)
    }

    fn source<R: Reader>(
        &self,
        name: &str,
        count: usize,
        open: Open<R>,
        feed: Feed,
        clock: Clock<R::Item>,
    ) -> Stream<R::Item> {
        self.0.claim_name("source", name);
        let first = self.0.partitions.replace(self.0.partitions.get().saturating_add(count));
        if self.0.partitions.get() > MAX_PARTITIONS {
            self.0.check(Err(Error::invalid(format!(
                "a flow can have {MAX_PARTITIONS} partitions at most"
            ))));
        }
        let (delay, is_live, batch_items) =
            (Some(clock.delay), feed != Feed::Iterator, Arc::clone(&self.0.batch_items));
        let readers =
            Readers { name: name.into(), first, count, open, is_live, clock, batch_items };
        let source = Source {
            is_endless: is_live,
            can_replay: feed != Feed::Channel,
            is_central: feed == Feed::Channel,
            ..Source::new(name, Arc::new(readers), delay)
        };
        let streams = self.0.graph.borrow_mut().source(source);
        let [accepted, late] = [streams.accepted, streams.late]
            .map(|stream| self.0.lazy(Vec::new(), move |_, _| stream));
        Stream::new(&self.0, accepted, Some(0)).with_late(vec![late])
    }

    /// Runs until every source has ended, and returns the counts. With [`Options::state`] it resumes
    /// from the last checkpoint, and SIGINT or SIGTERM makes it take one and return. A
    /// [`StopHandle`](crate::StopHandle) stops it in the same way, with or without checkpoints.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) if the flow makes no sense, before anything is read.
    /// Otherwise the first error of a reader or an operator; a panic in your code is one too.
    pub fn run(self, options: &Options) -> Result<Stats> {
        unless_child(self.run_as(&Run::new(options.clone())))
    }

    pub(crate) fn run_as(self, run: &Run) -> Result<Stats> {
        self.0.mistake.take().map_or(Ok(()), Err)?;
        self.0.batch_items.get_or_init(|| run.batch_size.unwrap_or(BATCH_ITEMS));
        let mut graph = self.0.graph.take();
        graph.describe_by_names();
        runtime::execute(graph, run)
    }
}
