//! A dataflow as plain data. Every worker builds its own copy of each operator from it.

use std::sync::Arc;

use tidejoin_operators::{Batch, Operator, Output, Result, Share, Stateless};

use crate::constant::Constant;
use crate::{
    Connector, Counts, Fingerprint, JoinCounters, JoinStats, Sink, SinkCounters, SinkStats, Source,
    SourceCounters, Stats, StepCounters,
};

/// An output port of a source or an operator. Any number of inputs may read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    /// The source or the node that it comes from.
    pub producer: Producer,
    /// Which of its outputs it is.
    pub port: usize,
}

/// What emits a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    /// The source with this index.
    Source(usize),
    /// The node with this index.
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
    /// One in process 0.
    Central,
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

/// What a node does.
pub enum Role {
    /// With its number among those whose state goes into checkpoints.
    Operator(Option<usize>, Factory),
    /// With its number among the sinks.
    Sink(usize, Arc<dyn Sink>),
}

/// An operator or a sink.
pub struct Node {
    /// Its name in messages.
    pub name: String,
    /// What it reads, by input port.
    pub inputs: Vec<Input>,
    /// What it does.
    pub role: Role,
    /// What checkpoints know its state by, if not by `name` alone.
    state: Option<StateName>,
    /// Whether all its rows come from sources that each start reloads.
    is_reloaded: bool,
}

/// What a checkpoint knows an operator's state by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateName {
    /// It follows from what the operator does, and not from how the job spells that.
    pub name: String,
    /// All that decides how the stored bytes are read: columns, types, keys and times.
    pub signature: Fingerprint,
}

/// The last of `names`, with a number if it is not the first of its spelling.
pub fn last_name(names: &[&str]) -> String {
    let last = names.last().copied().unwrap_or_default();
    match names.iter().filter(|name| **name == last).count() {
        1 => last.into(),
        number => format!("{last} ({number})"),
    }
}

/// Sources, operators and sinks, each added after those that it reads.
#[derive(Default)]
pub struct Graph {
    /// The job as it is written.
    pub fingerprint: Fingerprint,
    /// What the job computes, however it is spelled. It is empty if that is not known.
    pub meaning: Fingerprint,
    /// The size of all state at which the inputs that lead are paused.
    pub max_state_bytes: Option<usize>,
    /// The sources, in the order in which they were added.
    pub sources: Vec<Source>,
    /// The operators and the sinks, in the order in which they were added.
    pub nodes: Vec<Node>,
    /// The name and the counters of each join.
    pub joins: Vec<(String, Arc<JoinCounters>)>,
    /// The counters that the status page shows.
    pub steps: Vec<Arc<StepCounters>>,
    /// The counters of each sink.
    pub sink_counters: Vec<Arc<SinkCounters>>,
}

impl Graph {
    /// Adds a source.
    pub fn source(&mut self, source: Source) -> SourceStreams {
        let accepted = Stream { producer: Producer::Source(self.sources.len()), port: 0 };
        self.sources.push(source);
        SourceStreams { accepted, late: accepted.sibling(1), rejected: accepted.sibling(2) }
    }

    /// Adds a static source of one batch or none, which is left out of the counts.
    pub fn constant(&mut self, batch: Option<Batch>, is_reloaded: bool) -> Stream {
        let source = Source::new("", Arc::new(Constant(batch.into())), None);
        self.source(Source { is_reloaded, ..source }).accepted
    }

    /// Stands in until [`connect`](Self::connect), for a caller that learns only from the consumers
    /// what to read.
    pub fn unconnected() -> Arc<dyn Connector> {
        Arc::new(Constant(None.into()))
    }

    /// Gives a source its connector.
    pub fn connect(&mut self, source: SourceStreams, connector: Arc<dyn Connector>) {
        if let Producer::Source(index) = source.accepted.producer {
            self.sources[index].connector = connector;
        }
    }

    /// Adds to the job's counts a source whose rows an operator makes.
    pub fn source_counters(&mut self, name: &str) -> Arc<SourceCounters> {
        let source = Source::new(name, Self::unconnected(), None);
        let counters = Arc::clone(&source.counters);
        self.source(source);
        counters
    }

    /// Adds the counters of a join to the job's counts.
    pub fn join_counters(&mut self, name: impl Into<String>) -> Arc<JoinCounters> {
        let counters = Arc::default();
        self.joins.push((name.into(), Arc::clone(&counters)));
        counters
    }

    /// As [`Graph::join_counters`], for counters that the join's inputs have already.
    pub fn count_join(&mut self, name: &str, counters: Arc<JoinCounters>) {
        self.joins.push((name.into(), counters));
    }

    /// Adds a step to those that the status page shows.
    pub fn step_counters(&mut self, name: String) -> Arc<StepCounters> {
        let peers = self.steps.iter().filter(|step| step.name.starts_with(&name)).count();
        let name = if peers == 0 { name } else { format!("{name} ({})", peers + 1) };
        Arc::clone(self.steps.push_mut(Arc::new(StepCounters::new(name))))
    }

    /// Whether all rows of an input come from sources that each start reloads.
    pub fn is_reloaded(&self, input: &Input) -> bool {
        match input.stream.producer {
            Producer::Source(index) => {
                self.sources.get(index).is_some_and(|source| source.is_reloaded)
            }
            Producer::Node(index) => self.nodes.get(index).is_some_and(|node| node.is_reloaded),
        }
    }

    fn add(&mut self, name: String, mut inputs: Vec<Input>, role: Role) -> Stream {
        if inputs.is_empty() {
            // Epochs reach a node through its inputs.
            inputs.push(self.constant(None, false).local());
        }
        let is_reloaded = inputs.iter().all(|input| self.is_reloaded(input));
        self.nodes.push(Node { name, inputs, role, state: None, is_reloaded });
        Stream { producer: Producer::Node(self.nodes.len() - 1), port: 0 }
    }

    /// Adds an operator and returns its output port 0. The frontier of its outputs is the least of
    /// its inputs'. One with an input that is reloaded is not in checkpoints.
    pub fn operator(
        &mut self,
        name: impl Into<String>,
        inputs: Vec<Input>,
        build: impl Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Stream {
        if inputs.iter().any(|input| self.is_reloaded(input)) {
            self.add(name.into(), inputs, Role::Operator(None, Box::new(build)))
        } else {
            self.stored_operator(name, inputs, build)
        }
    }

    /// Adds an operator that is in checkpoints whatever its inputs. The watermark of one that is read
    /// afresh starts over.
    pub fn stored_operator(
        &mut self,
        name: impl Into<String>,
        inputs: Vec<Input>,
        build: impl Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Stream {
        let number = self
            .nodes
            .iter()
            .filter(|node| matches!(node.role, Role::Operator(Some(_), _)))
            .count();
        self.add(name.into(), inputs, Role::Operator(Some(number), Box::new(build)))
    }

    /// Names the state of the operator that emits `stream`.
    pub fn name_state(&mut self, stream: Stream, state: StateName) {
        if let Producer::Node(index) = stream.producer {
            self.nodes[index].state = Some(state);
        }
    }

    /// The names of the operators that are in checkpoints, in their order. No two are the same.
    pub fn state_names(&self) -> Vec<StateName> {
        let stored =
            self.nodes.iter().filter(|node| matches!(node.role, Role::Operator(Some(_), _)));
        let plain = |node: &Node| StateName { name: node.name.clone(), ..StateName::default() };
        let states = Vec::from_iter(stored.map(|node| node.state.clone().unwrap_or(plain(node))));
        let names = Vec::from_iter(states.iter().map(|state| state.name.as_str()));
        let numbered = |(at, state): (usize, &StateName)| StateName {
            name: last_name(&names[..=at]),
            signature: state.signature.clone(),
        };
        states.iter().enumerate().map(numbered).collect()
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
        let build: Factory = Box::new(move |_| {
            let apply = Arc::clone(&apply);
            Ok(Box::new(Stateless(move |batch, out: &mut Output| apply(batch, out))))
        });
        self.add(name.into(), inputs, Role::Operator(None, build))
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
        self.counted_sink(name, streams, sink, Arc::default());
    }

    /// As [`Graph::sink`], for a sink that can refuse rows, and tells `counters` of them.
    pub fn counted_sink(
        &mut self,
        name: impl Into<String>,
        streams: &[Stream],
        sink: Arc<dyn Sink>,
        counters: Arc<SinkCounters>,
    ) {
        self.sink_counters.push(counters);
        let route = if sink.is_central() { Route::Central } else { Route::Local };
        let inputs = streams.iter().map(|stream| Input { route, ..stream.local() }).collect();
        self.add(name.into(), inputs, Role::Sink(self.sinks().count(), sink));
    }

    /// Makes the fingerprint from the names of the sources, the operators with state and the sinks.
    pub fn describe_by_names(&mut self) {
        for (number, source) in (1..).zip(&self.sources) {
            self.fingerprint.add(format!("source {number}"), &source.name);
        }
        for node in &self.nodes {
            match node.role {
                Role::Operator(Some(number), _) => {
                    self.fingerprint.add(format!("step {}", number + 1), &node.name)
                }
                Role::Sink(number, _) => {
                    self.fingerprint.add(format!("sink {}", number + 1), &node.name)
                }
                Role::Operator(None, _) => {}
            }
        }
    }

    /// Gives counts their names.
    pub fn stats(&self, counts: &Counts, has_finished: bool) -> Stats {
        let sources =
            self.sources.iter().zip(&counts.sources).filter(|(source, _)| !source.name.is_empty());
        let names = Vec::from_iter(self.joins.iter().map(|(name, _)| name.as_str()));
        let joins = (0..names.len()).map(|at| last_name(&names[..=at])).zip(&counts.joins);
        let sinks = self.sinks().zip(&counts.sinks);
        Stats {
            sources: sources
                .map(|(source, counts)| (source.name.clone(), counts.clone().into()))
                .collect(),
            joins: joins
                .enumerate()
                .map(|(at, (name, &[matched, unmatched]))| {
                    let apart =
                        counts.spans.get(at).and_then(|spans| self.joins[at].1.apart(spans));
                    JoinStats { name, matched, unmatched, apart }
                })
                .collect(),
            sinks: sinks
                .enumerate()
                .map(|(at, ((name, _), taken))| {
                    let rejected = counts.refused.get(at).copied().unwrap_or_default();
                    (name.into(), SinkStats { written: taken.saturating_sub(rejected), rejected })
                })
                .collect(),
            has_finished,
            checkpoints: counts.checkpoints.clone(),
        }
    }

    /// Each sink, with its name.
    pub fn sinks(&self) -> impl Iterator<Item = (&str, &dyn Sink)> {
        self.nodes.iter().filter_map(|node| match &node.role {
            Role::Sink(_, sink) => Some((node.name.as_str(), &**sink)),
            Role::Operator(..) => None,
        })
    }
}
