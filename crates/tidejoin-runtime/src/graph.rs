//! A dataflow as plain data. Every worker builds its own copy of each operator from it.

use std::sync::Arc;

use tidejoin_operators::{Batch, Operator, Output, Result, Share, Stateless};

use crate::{JoinCounters, Partition, Sink, Source};

/// An output port of a source or an operator. Any number of inputs may read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    pub(crate) producer: Producer,
    pub(crate) port: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Producer {
    Source(usize),
    Node(usize),
}

/// Which worker gets a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The one that has it.
    Local,
    /// The one that has its key group. The rows must be keyed.
    ByKey,
    /// All of them.
    Broadcast,
}

/// An input port of an operator.
#[derive(Clone, Copy, Debug)]
pub struct Input {
    /// Where the rows come from.
    pub stream: Stream,
    /// How they get here.
    pub route: Route,
    /// How far the time that the operator looks at trails the stream's frontier. With `None` it has
    /// no watermark, and the operator learns only of the end.
    pub lag: Option<i64>,
}

impl Stream {
    /// Another output port of the same operator.
    #[must_use]
    pub fn sibling(self, port: usize) -> Stream {
        Stream { port, ..self }
    }

    /// As an input on the same worker.
    pub fn local(self) -> Input {
        Input { stream: self, route: Route::Local, lag: Some(0) }
    }

    /// As an input exchanged by key, whose time trails the frontier by `lag`.
    pub fn by_key(self, lag: Option<i64>) -> Input {
        Input { stream: self, route: Route::ByKey, lag }
    }
}

/// What becomes of the rows that a source reads.
#[derive(Clone, Copy, Debug)]
pub struct SourceStreams {
    /// The good rows that came in time.
    pub accepted: Stream,
    /// The rows behind their partition's watermark.
    pub late: Stream,
    /// The bad rows.
    pub rejected: Stream,
}

type Factory = Box<dyn Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync>;

pub(crate) enum Role {
    Operator(Factory),
    Sink(Arc<dyn Sink>),
}

pub(crate) struct Node {
    pub name: String,
    pub inputs: Vec<Input>,
    pub role: Role,
}

/// Sources, operators and sinks, each added after those that it reads.
#[derive(Default)]
pub struct Graph {
    pub(crate) sources: Vec<Source>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) joins: Vec<(String, Arc<JoinCounters>)>,
}

impl Graph {
    /// Adds a source.
    pub fn source(&mut self, source: Source) -> SourceStreams {
        let accepted = Stream { producer: Producer::Source(self.sources.len()), port: 0 };
        self.sources.push(source);
        SourceStreams { accepted, late: accepted.sibling(1), rejected: accepted.sibling(2) }
    }

    /// Adds a static source of one batch, which is left out of the counts.
    pub fn constant(&mut self, batch: Batch) -> Stream {
        let partitions = vec![crate::source::constant(batch)];
        self.source(Source { name: String::new(), partitions, max_late_fraction: None }).accepted
    }

    /// Gives a source its partitions, for a caller that learns only from the consumers how to read.
    pub fn set_partitions(&mut self, source: SourceStreams, partitions: Vec<Partition>) {
        if let Producer::Source(index) = source.accepted.producer {
            self.sources[index].partitions = partitions;
        }
    }

    /// Adds the counters of a join to the job's counts.
    pub fn join_counters(&mut self, name: impl Into<String>) -> Arc<JoinCounters> {
        let counters = Arc::default();
        self.joins.push((name.into(), Arc::clone(&counters)));
        counters
    }

    /// Adds an operator and returns its output port 0. The frontier of its outputs is the least of
    /// its inputs'.
    pub fn operator(
        &mut self,
        name: impl Into<String>,
        inputs: Vec<Input>,
        build: impl Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Stream {
        let role = Role::Operator(Box::new(build));
        self.nodes.push(Node { name: name.into(), inputs, role });
        Stream { producer: Producer::Node(self.nodes.len() - 1), port: 0 }
    }

    /// Adds an operator that is a function of each batch of `streams`, on the worker that has it.
    pub fn stateless(
        &mut self,
        name: impl Into<String>,
        streams: &[Stream],
        apply: impl Fn(Batch, &mut Output) -> Result<()> + Send + Sync + 'static,
    ) -> Stream {
        let (inputs, apply) =
            (streams.iter().map(|stream| stream.local()).collect(), Arc::new(apply));
        self.operator(name, inputs, move |_| {
            let apply = Arc::clone(&apply);
            Ok(Box::new(Stateless(move |batch, out: &mut Output| apply(batch, out))))
        })
    }

    /// Adds an operator that passes on the batches of all of `streams`.
    pub fn union(&mut self, streams: &[Stream]) -> Stream {
        self.stateless("union", streams, |batch, out| {
            out.emit(0, batch);
            Ok(())
        })
    }

    /// Adds a sink that takes the rows of all of `streams`.
    pub fn sink(&mut self, name: impl Into<String>, streams: &[Stream], sink: Arc<dyn Sink>) {
        let inputs = streams.iter().map(|stream| stream.local()).collect();
        self.nodes.push(Node { name: name.into(), inputs, role: Role::Sink(sink) });
    }
}
