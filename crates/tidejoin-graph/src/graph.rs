//! A dataflow as plain data. Every worker builds its own copy of each operator from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tidejoin_operators::spill::{Memory, Spilling};
use tidejoin_operators::{Batch, Operator, Output, Result, Rows, Share, Stateless};

use crate::Outline;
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
    /// The index of the producer's output port.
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
    /// The worker that already has the row.
    Local,
    /// The worker that decoded the row, which has it in its cache. The stream must be a source's, and
    /// its batches lose their order.
    Decoder,
    /// The worker that owns the row's key group. The rows must be keyed.
    ByKey,
    /// Every worker.
    Broadcast,
    /// A worker in process 0.
    Central,
}

/// An input port of an operator.
#[derive(Clone, Copy, Debug)]
pub struct Input {
    /// Where the rows come from.
    pub stream: Stream,
    /// Which worker gets each row.
    pub route: Route,
    /// How far this input's watermark trails the stream's frontier, in nanoseconds. With `None` the
    /// input has no watermark, and the operator learns only when it ends.
    pub lag: Option<i64>,
}

impl Stream {
    /// Another output port of the same operator.
    #[must_use]
    pub fn sibling(self, port: usize) -> Stream {
        Stream { port, ..self }
    }

    /// Makes an input whose rows stay on their worker.
    pub fn local(self) -> Input {
        Input { stream: self, route: Route::Local, lag: Some(0) }
    }

    /// Makes an input that is exchanged by key, and whose watermark trails the frontier by `lag`.
    pub fn by_key(self, lag: Option<i64>) -> Input {
        Input { stream: self, route: Route::ByKey, lag }
    }
}

/// The three output streams of a source.
#[derive(Clone, Copy, Debug)]
pub struct SourceStreams {
    /// The valid rows that were not late.
    pub accepted: Stream,
    /// The rows behind their partition's watermark.
    pub late: Stream,
    /// The rows that could not be decoded.
    pub rejected: Stream,
}

/// Two sources whose rows go to one join and nowhere else, so that either may be read ahead.
#[derive(Clone, Copy, Debug)]
pub struct JoinedSources {
    /// The index of the join among the nodes.
    pub node: usize,
    /// The index of the source of each of its ports.
    pub sources: [usize; 2],
    /// How far each source's watermark must be ahead of the other's, in nanoseconds, for the join to store
    /// no row of the other. `None` if no lead is enough.
    pub leads: [Option<i64>; 2],
}

type Factory = Box<dyn Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync>;

/// What a node does.
pub enum Role {
    /// An operator. If its state is checkpointed, it has its index among such operators.
    Operator(Option<usize>, Factory),
    /// A sink, with its index among the sinks.
    Sink(usize, Arc<dyn Sink>),
}

/// An operator or a sink.
pub struct Node {
    /// The node's name in messages.
    pub name: String,
    /// The node's inputs, by port.
    pub inputs: Vec<Input>,
    /// Whether the node is an operator or a sink.
    pub role: Role,
    /// Whether its output frontier stays at the start of time until all its inputs have ended.
    pub holds_frontier: bool,
    /// How checkpoints identify the node's state, if not by `name` alone.
    state: Option<StateName>,
    /// Whether all the node's rows come from sources that are reloaded at each start.
    is_reloaded: bool,
}

impl Node {
    /// The name of its state, which is its own unless it has been given one.
    fn state_name(&self) -> StateName {
        self.state
            .clone()
            .unwrap_or_else(|| StateName { name: self.name.clone(), ..StateName::default() })
    }
}

/// Identifies an operator's state in a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateName {
    /// A name derived from what the operator does, so that it survives a rewording of the job.
    pub name: String,
    /// Everything that decides how the stored bytes are read: columns, types, keys and times.
    pub signature: Fingerprint,
}

/// The last of `names`, with a number appended if the same name occurs earlier.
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
    /// The fingerprint of the job's text.
    pub fingerprint: Fingerprint,
    /// The fingerprint of what the job computes, however it is written. Empty if that is unknown.
    pub meaning: Fingerprint,
    /// Which columns of each table are read, and how. The processes of one run must agree on that.
    pub readings: Vec<String>,
    /// What an upgrade must know of the job. Only a planned job with checkpoints has one.
    pub outline: Option<Outline>,
    /// The total size of state above which the inputs that are ahead in event time are paused.
    pub max_state_bytes: Option<usize>,
    /// What operators and sources draw on. The runtime gives it its limit.
    pub memory: Arc<Memory>,
    /// What the sources size their batches by.
    pub fanout: crate::Fanout,
    /// Set by an operator once no more input can add to the job's output, as after a `LIMIT`.
    pub is_complete: Arc<AtomicBool>,
    /// The sources, in the order in which they were added.
    pub sources: Vec<Source>,
    /// The operators and the sinks, in the order in which they were added.
    pub nodes: Vec<Node>,
    /// The joins of two sources of which one may be read ahead.
    pub joined_sources: Vec<JoinedSources>,
    /// The name and the counters of each join.
    pub joins: Vec<(String, Arc<JoinCounters>)>,
    /// The counters that the status page shows.
    pub steps: Vec<Arc<StepCounters>>,
    /// The counters of each sink.
    pub sink_counters: Vec<Arc<SinkCounters>>,
}

impl Graph {
    /// Whether output must not wait for long in an operator that defers its work. That is so if anybody
    /// may be waiting for it, or if the size of the state must be known.
    pub fn is_prompt(&self) -> bool {
        let is_live = |source: &Source| source.is_endless || source.rows_per_second.is_some();
        self.sources.iter().any(is_live) || self.max_state_bytes.is_some()
    }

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

    /// A placeholder to use until [`connect`](Self::connect), for a caller that must plan a
    /// source's consumers before it knows what to read.
    pub fn unconnected() -> Arc<dyn Connector> {
        Arc::new(Constant(None.into()))
    }

    /// The source that gave these streams.
    pub fn source_mut(&mut self, streams: SourceStreams) -> &mut Source {
        let Producer::Source(index) = streams.accepted.producer else {
            unreachable!("the streams of an operator's table are never connected")
        };
        &mut self.sources[index]
    }

    /// Gives a source its connector.
    pub fn connect(&mut self, source: SourceStreams, connector: Arc<dyn Connector>) {
        self.source_mut(source).connector = connector;
    }

    /// Registers counters for a source whose rows are produced by an operator.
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

    /// Like [`Graph::join_counters`], but registers counters that the join's inputs already hold.
    pub fn count_join(&mut self, name: &str, counters: Arc<JoinCounters>) {
        self.joins.push((name.into(), counters));
    }

    /// Adds a step to those that the status page shows.
    pub fn step_counters(&mut self, name: String) -> Arc<StepCounters> {
        let peers = self
            .steps
            .iter()
            .filter(|step| step.name == name || step.name.starts_with(&format!("{name} (")))
            .count();
        let name = if peers == 0 { name } else { format!("{name} ({})", peers + 1) };
        Arc::clone(self.steps.push_mut(Arc::new(StepCounters::new(name))))
    }

    /// Whether all rows of an input come from sources that are reloaded at each start.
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
            // Epochs reach a node only through its inputs, so every node needs one.
            inputs.push(self.constant(None, false).local());
        }
        let is_reloaded = inputs.iter().all(|input| self.is_reloaded(input));
        self.nodes.push(Node {
            name,
            inputs,
            role,
            holds_frontier: false,
            state: None,
            is_reloaded,
        });
        Stream { producer: Producer::Node(self.nodes.len() - 1), port: 0 }
    }

    /// Adds an operator and returns its output port 0. Its output frontier is the minimum of its
    /// input frontiers. An operator with a reloaded input is left out of checkpoints.
    pub fn operator(
        &mut self,
        name: impl Into<String>,
        inputs: Vec<Input>,
        build: impl Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Stream {
        if inputs.iter().any(|input| self.is_reloaded(input)) {
            self.unstored_operator(name, inputs, build)
        } else {
            self.stored_operator(name, inputs, build)
        }
    }

    /// Adds an operator that is left out of checkpoints.
    pub fn unstored_operator(
        &mut self,
        name: impl Into<String>,
        inputs: Vec<Input>,
        build: impl Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Stream {
        self.add(name.into(), inputs, Role::Operator(None, Box::new(build)))
    }

    /// Adds an operator whose state goes to disk when it outgrows memory. All its inputs must be keyed
    /// rows of type `R`, and all its state must be redistributed by key.
    pub fn keyed_operator<R: Rows>(
        &mut self,
        name: impl Into<String>,
        inputs: Vec<Input>,
        build: impl Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Stream {
        let (ports, memory, build) = (inputs.len(), Arc::clone(&self.memory), Arc::new(build));
        self.operator(name, inputs, move |share| {
            let (build, memory) = (Arc::clone(&build), Arc::clone(&memory));
            Ok(Box::new(Spilling::<R, _>::new(move || build(share), ports, share, memory)?))
        })
    }

    /// Adds an operator that is checkpointed even if it has a reloaded input. The watermark of such
    /// an input starts over at each restore.
    pub fn stored_operator(
        &mut self,
        name: impl Into<String>,
        inputs: Vec<Input>,
        build: impl Fn(Share) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Stream {
        let number = self.stored().count();
        self.add(name.into(), inputs, Role::Operator(Some(number), Box::new(build)))
    }

    /// The checkpointed operators in their order, each with its index among all nodes.
    pub fn stored(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| matches!(node.role, Role::Operator(Some(_), _)))
    }

    /// The indices of the nodes and of the sources whose rows reach a node, which is itself among them.
    pub fn upstream(&self, node: usize) -> (BTreeSet<usize>, BTreeSet<usize>) {
        let (mut nodes, mut sources, mut open) =
            (BTreeSet::from([node]), BTreeSet::new(), vec![node]);
        while let Some(next) = open.pop() {
            for input in &self.nodes[next].inputs {
                match input.stream.producer {
                    Producer::Source(source) => sources.extend([source]),
                    Producer::Node(node) => open.extend(nodes.insert(node).then_some(node)),
                }
            }
        }
        (nodes, sources)
    }

    /// Whether the rows of a source reach a checkpointed operator.
    pub fn feeds_state(&self, source: usize) -> bool {
        self.stored().any(|(node, _)| self.upstream(node).1.contains(&source))
    }

    /// Names the state of the operator that emits `stream`.
    pub fn name_state(&mut self, stream: Stream, state: StateName) {
        if let Producer::Node(index) = stream.producer {
            self.nodes[index].state = Some(state);
        }
    }

    /// Makes the operator that emits `stream` hold its output frontier until its inputs end. Rows
    /// that it gives out of time order are then still not behind it.
    pub fn hold_frontier(&mut self, stream: Stream) {
        if let Producer::Node(index) = stream.producer {
            self.nodes[index].holds_frontier = true;
        }
    }

    /// The state names of the checkpointed operators, in order. Duplicates are numbered, so that
    /// each name is unique.
    pub fn state_names(&self) -> Vec<StateName> {
        let stored = self.stored().map(|(_, node)| node);
        let states = Vec::from_iter(stored.map(Node::state_name));
        let names = Vec::from_iter(states.iter().map(|state| state.name.as_str()));
        let numbered = |(at, state): (usize, &StateName)| StateName {
            name: last_name(&names[..=at]),
            signature: state.signature.clone(),
        };
        states.iter().enumerate().map(numbered).collect()
    }

    /// Adds an operator that calls `apply` on each batch of `streams`, without exchanging rows.
    pub fn stateless(
        &mut self,
        name: impl Into<String>,
        streams: &[Stream],
        apply: impl Fn(Batch, &mut Output) -> Result<()> + Send + Sync + 'static,
    ) -> Stream {
        let (inputs, apply) =
            (streams.iter().map(|stream| stream.local()).collect(), Arc::new(apply));
        self.unstored_operator(name, inputs, move |_| {
            let apply = Arc::clone(&apply);
            Ok(Box::new(Stateless(move |batch, out: &mut Output| apply(batch, out))))
        })
    }

    /// Spreads the work of the stateless operator that emits `stream` over the workers, where it reads
    /// a source that ends. The order of its batches must not matter.
    pub fn spread(&mut self, stream: Stream) {
        let Producer::Node(node) = stream.producer else { return };
        for input in &mut self.nodes[node].inputs {
            if matches!(input.stream.producer, Producer::Source(index) if !self.sources[index].is_endless)
            {
                input.route = Route::Decoder;
            }
        }
    }

    /// Lets one of the sources of the join that emits `stream` be read ahead, if both end and have a watermark.
    /// A row is stored until the other source's watermark has passed its time by its side's `reach`. A job with a limit
    /// on its state is read in step, since a wrong guess of the sparser source could fail it.
    pub fn allow_lead(&mut self, stream: Stream, sources: [Stream; 2], reach: [Option<i64>; 2]) {
        let (Producer::Node(node), [Producer::Source(left), Producer::Source(right)]) =
            (stream.producer, sources.map(|source| source.producer))
        else {
            return;
        };
        let delays = [left, right].map(|index| {
            let source = &self.sources[index];
            source.delay.filter(|_| !source.is_endless && source.rows_per_second.is_none())
        });
        if let [Some(left_delay), Some(right_delay)] = delays
            && self.max_state_bytes.is_none()
        {
            let leads = [(reach[1], right_delay), (reach[0], left_delay)]
                .map(|(reach, delay)| Some(reach?.checked_add(delay)?.max(0)));
            self.joined_sources.push(JoinedSources { node, sources: [left, right], leads });
        }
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

    /// Like [`Graph::sink`], for a sink that can refuse rows and reports them to `counters`.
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

    /// Adds a part to the signature of a node's state.
    fn sign_node(&mut self, node: usize, subject: &str, text: String) {
        let mut state = self.nodes[node].state_name();
        state.signature.add(subject, text);
        self.nodes[node].state = Some(state);
    }

    /// Adds a part to the signature of the state of the operator that emits `stream`, and returns that.
    pub fn signed(&mut self, stream: Stream, subject: &str, text: impl ToString) -> Stream {
        if let Producer::Node(node) = stream.producer {
            self.sign_node(node, subject, text.to_string());
        }
        stream
    }

    /// Makes the fingerprint from the names of the sources, the operators with state and the sinks. Each
    /// state is signed with the sources of its inputs.
    pub fn describe_by_names(&mut self) {
        for node in Vec::from_iter(self.stored().map(|(node, _)| node)) {
            for (number, input) in (1..).zip(self.nodes[node].inputs.clone()) {
                let sources = match input.stream.producer {
                    Producer::Source(source) => BTreeSet::from([source]),
                    Producer::Node(producer) => self.upstream(producer).1,
                };
                let names =
                    Vec::from_iter(sources.into_iter().map(|source| &*self.sources[source].name));
                self.sign_node(node, &format!("input {number}"), names.join(" and "));
            }
        }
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

    /// Turns `counts` into [`Stats`] by adding the names of the sources, joins and sinks.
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
                    let left_rows = self.joins[at].1.left_rows.load(Ordering::Relaxed);
                    JoinStats { name, matched, unmatched, left_rows, apart }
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
            spilled_bytes: counts.spilled_bytes,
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
