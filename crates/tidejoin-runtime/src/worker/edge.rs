//! The channel from one output port to one input port.
//!
//! timely's channels have no back-pressure, so each edge has a second channel, on which a receiver
//! returns a credit for each batch that it takes. A sender that is out of credit waits.
//!
//! An exchange cuts a batch into a share for each worker, so a chain of them would send ever smaller
//! batches. A sender therefore merges the small batches of one turn, and holds its frontier meanwhile.

use std::collections::VecDeque;
use std::io::Write;
use std::rc::Rc;

use tidejoin_graph::{Input, Route};
use tidejoin_operators::{Batch, EventTime, Result, Share};
use timely::bytes::arc::Bytes;
use timely::communication::{Pull, Push};
use timely::dataflow::channels::pact::{DistributorPact, ParallelizationContract, Pipeline};
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{Scope, Stream};
use timely::{Accountable, Bincode};

use super::timestamp::{LowerBound, Timestamp};
use crate::cluster::Shape;
use crate::job::Job;

/// How many batches may be in flight to one worker.
const CREDITS: usize = 4;
/// How many may be on two kinds of edge, where a sender would otherwise wait while workers are idle. Batches that go
/// back to their decoder are in memory already, and come in runs. And a credit from another process is slow to
/// return, since it and its batch each pass through two network threads.
const MORE_CREDITS: usize = 8;
/// Batches are merged until each worker's share has this many rows, or all have this many bytes.
const MERGED: (usize, usize) = (512, 4 << 20);
const HEADER_BYTES: usize = 32;

/// A batch with its sender and its receiver.
#[derive(Clone, Default)]
pub(crate) struct Envelope {
    from: usize,
    to: usize,
    count: usize,
    /// When the source rows behind this batch were read. `None` if a watermark released the batch.
    arrival: Option<EventTime>,
    /// The batch, when it is sent between threads.
    batch: Option<Batch>,
    /// The encoded batch, when it is sent between processes.
    bytes: Vec<u8>,
}

impl Accountable for Envelope {
    fn record_count(&self) -> i64 {
        self.count as i64
    }
}

impl ContainerBytes for Envelope {
    fn from_bytes(bytes: Bytes) -> Self {
        let (words, _) = bytes.as_chunks::<8>();
        let [from, count, length, arrival] = [0, 1, 2, 3].map(|i| u64::from_le_bytes(words[i]));
        let arrival = (arrival > 0).then_some(EventTime(arrival as i64));
        // A copy, because a slice would keep timely's whole receive buffer alive.
        let bytes = bytes[HEADER_BYTES..][..length as usize].to_vec();
        Self { from: from as usize, to: 0, count: count as usize, arrival, batch: None, bytes }
    }

    fn length_in_bytes(&self) -> usize {
        HEADER_BYTES + self.bytes.len().next_multiple_of(8)
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        let arrival = self.arrival.map_or(0, |arrival| arrival.0 as u64);
        let header = [self.from as u64, self.count as u64, self.bytes.len() as u64, arrival]
            .map(u64::to_le_bytes);
        let padding = &[0; 8][..self.length_in_bytes() - HEADER_BYTES - self.bytes.len()];
        for bytes in [header.as_flattened(), &self.bytes, padding] {
            writer.write_all(bytes).expect("timely reserves the length that it asked for");
        }
    }
}

struct ByAddress;

impl Distributor<Envelope> for ByAddress {
    fn partition<T: Clone, P: Push<Message<T, Envelope>>>(
        &mut self,
        envelope: &mut Envelope,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let pusher = &mut pushers[envelope.to];
        Message::push_at(envelope, stamp.clone(), pusher);
    }

    fn flush<T: Clone, P: Push<Message<T, Envelope>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

type Credit = Bincode<usize>;

/// The batches that wait to be merged.
#[derive(Default)]
struct Pending {
    batches: Vec<Batch>,
    rows: usize,
    bytes: usize,
    /// That of the first batch that has one.
    arrival: Option<EventTime>,
    /// Where the frontier may go once they are sent.
    bound: Option<LowerBound>,
}

/// The sending end of an edge.
pub(crate) struct Outlet {
    pub port: usize,
    /// The worker that decoded the batch that is sent next.
    pub decoder: Option<usize>,
    route: Route,
    share: Share,
    shape: Shape,
    /// Whether rows go as bytes even to the threads of this process.
    serialize: bool,
    output: Output<Timestamp, Envelope>,
    /// Set once the operator is built.
    pub capability: Option<Capability<Timestamp>>,
    pending: Pending,
    in_flight: Vec<usize>,
    credits: Box<dyn Pull<Credit>>,
}

/// An edge whose receiver is still to be built.
pub(crate) struct PendingEdge<'scope> {
    route: Route,
    stream: Stream<'scope, Timestamp, Envelope>,
    credits: Vec<Box<dyn Push<Credit>>>,
}

impl Outlet {
    pub fn new<'scope>(
        scope: Scope<'scope, Timestamp>,
        builder: &mut OperatorBuilder<'scope, Timestamp>,
        input: &Input,
        job: &Job,
    ) -> (Self, PendingEdge<'scope>) {
        let (port, shape) = (input.stream.port, job.shape);
        let route = if input.route == Route::Central && shape.processes == 1 {
            Route::Local
        } else {
            input.route
        };
        let (output, stream) = builder.new_output();
        let (worker, address) = (scope.worker(), Rc::clone(&builder.operator_info().address));
        let (senders, credits) = worker.allocate(worker.new_identifier(), address);
        let share = Share::new(scope.index(), scope.peers());
        let (serialize, in_flight) =
            (job.run.serialize && route != Route::Local, vec![0; share.workers]);
        let outlet = Self {
            port,
            decoder: None,
            route,
            share,
            shape,
            serialize,
            output,
            capability: None,
            pending: Pending::default(),
            in_flight,
            credits,
        };
        (outlet, PendingEdge { route, stream, credits: senders })
    }

    pub fn has_credit(&mut self) -> bool {
        while let Some(credit) = self.credits.recv() {
            self.in_flight[credit.payload] -= 1;
        }
        self.in_flight.iter().enumerate().all(|(to, batches)| {
            let is_slow = self.route == Route::Decoder || !self.shape.has(to);
            *batches < if is_slow { MORE_CREDITS } else { CREDITS }
        })
    }

    fn give(&mut self, batch: Batch, arrival: Option<EventTime>) -> Result<()> {
        let (workers, enough) = (self.share.workers, MERGED.0 * self.share.workers);
        let is_small = self.route == Route::ByKey && workers > 2 && batch.count() < enough;
        let Some(bytes) = is_small.then(|| batch.bytes_to_exchange()).flatten() else {
            return self.flush().and_then(|()| self.send(batch, arrival));
        };
        let pending = &mut self.pending;
        (pending.rows, pending.bytes) = (pending.rows + batch.count(), pending.bytes + bytes);
        pending.arrival = pending.arrival.or(arrival);
        pending.batches.push(batch);
        if pending.rows >= enough || pending.bytes >= MERGED.1 { self.flush() } else { Ok(()) }
    }

    /// Sends the batches that wait to be merged. Every turn must end with this.
    pub fn flush(&mut self) -> Result<()> {
        let Pending { batches, arrival, bound, .. } = std::mem::take(&mut self.pending);
        let mut batches = batches.into_iter();
        if let Some(first) = batches.next() {
            self.send(first.followed_by(batches.collect())?, arrival)?;
        }
        bound.into_iter().for_each(|bound| self.advance(bound));
        Ok(())
    }

    fn send(&mut self, batch: Batch, arrival: Option<EventTime>) -> Result<()> {
        let Some(capability) = &self.capability else {
            return Ok(());
        };
        let shares = match self.route {
            Route::Local => vec![(self.share.worker, batch)],
            Route::Decoder => vec![(self.decoder.unwrap_or(self.share.worker), batch)],
            Route::Central => vec![(self.share.worker % self.shape.threads, batch)],
            Route::ByKey => batch.exchange(self.share)?,
            Route::Broadcast => {
                std::iter::repeat_n(batch, self.share.workers).enumerate().collect()
            }
        };
        let mut session = self.output.activate();
        for (to, batch) in shares {
            let (from, count) = (self.share.worker, batch.count());
            let (bytes, batch) = if self.serialize || !self.shape.has(to) {
                (batch.to_wire()?, None)
            } else {
                (Vec::new(), Some(batch))
            };
            session.give(capability, &mut Envelope { from, to, count, arrival, batch, bytes });
            self.in_flight[to] += 1;
        }
        Ok(())
    }

    /// Promises that nothing more will be sent below `bound`.
    pub fn advance(&mut self, bound: LowerBound) {
        if !self.pending.batches.is_empty() {
            self.pending.bound = Some(bound);
        } else if let Some(capability) = &mut self.capability {
            let time = bound.time.max(EventTime(capability.time().inner));
            capability.downgrade(&LowerBound { time, ..bound }.timestamp());
        }
    }
}

/// Sends a batch down every edge that starts at `port`.
pub(crate) fn send(
    outlets: &mut [Outlet],
    port: usize,
    batch: Batch,
    arrival: Option<EventTime>,
) -> Result<()> {
    let edges = outlets.iter().filter(|outlet| outlet.port == port && batch.count() > 0).count();
    let outlets = outlets.iter_mut().filter(|outlet| outlet.port == port);
    outlets
        .zip(std::iter::repeat_n(batch, edges))
        .try_for_each(|(outlet, batch)| outlet.give(batch, arrival))
}

type Queue = VecDeque<(LowerBound, Envelope)>;

/// The receiving end of an edge.
pub(crate) struct Inlet {
    worker: usize,
    receive: Box<dyn FnMut(&mut Queue)>,
    queue: Queue,
    credits: Vec<Box<dyn Push<Credit>>>,
}

impl Inlet {
    pub fn new<'scope>(
        builder: &mut OperatorBuilder<'scope, Timestamp>,
        edge: PendingEdge<'scope>,
    ) -> Self {
        fn receiver<'scope>(
            builder: &mut OperatorBuilder<'scope, Timestamp>,
            stream: Stream<'scope, Timestamp, Envelope>,
            pact: impl ParallelizationContract<Timestamp, Envelope> + 'static,
        ) -> Box<dyn FnMut(&mut Queue)> {
            let mut input = builder.new_input(stream, pact);
            Box::new(move |queue| {
                input.for_each(|at, envelope| {
                    queue.push_back((LowerBound::of(at.stamp()), std::mem::take(envelope)))
                });
            })
        }
        let worker = edge.stream.scope().index();
        let receive = match edge.route {
            Route::Local => receiver(builder, edge.stream, Pipeline),
            _ => receiver(builder, edge.stream, DistributorPact(|_| ByAddress)),
        };
        Self { worker, receive, queue: VecDeque::new(), credits: edge.credits }
    }

    pub fn receive(&mut self) {
        (self.receive)(&mut self.queue);
    }

    /// The lower bound of the timestamps of the queued batches.
    pub fn waiting(&self) -> Option<LowerBound> {
        self.queue.iter().map(|(bound, _)| *bound).reduce(LowerBound::meet)
    }

    /// Takes the next batch, with the time at which its source rows were read.
    pub fn take(&mut self) -> Option<(Batch, Option<EventTime>)> {
        let (_, Envelope { from, count, arrival, batch, bytes, .. }) = self.queue.pop_front()?;
        self.credits[from].send(self.worker.into());
        self.credits[from].done();
        Some((batch.unwrap_or_else(|| Batch::from_wire(count, bytes)), arrival))
    }
}
