//! Users' own operators, with ports and a lifecycle.

mod context;
mod host;

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

pub use context::Context;
use host::Host;
use tidejoin_graph::{Input, Route};
use tidejoin_operators::{Batch, Keyed, Keys, Output, Share, Stateless};

use crate::item::{Element, elements, push_key};
use crate::{Data, EventTime, Flow, Result, Stream};

/// A mark between the tuples of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Punctuation {
    /// No tuple still to come on the port is earlier than this. It moves on by itself.
    Watermark(EventTime),
    /// A marker that an operator upstream submitted, in order with the tuples of its worker. It goes
    /// further only if it is submitted again.
    Window,
    /// The port has ended. Each gets this once, last. It moves on by itself, after
    /// [`shutdown`](Operator::shutdown) has returned.
    Final,
}

/// An operator with any number of ports. Each worker has an instance.
///
/// The calls come in this order: `new`, `restore` if there is a snapshot, `all_ports_ready`, tuples
/// and punctuations, a final marker for each port, `shutdown`. An error from any fails the run.
///
/// ```
/// use tidejoin::{Clock, Context, Flow, Operator, Options, Punctuation, Result};
///
/// /// Passes on what is small, and at the end says how much was large.
/// struct Sieve {
///     context: Context<u32>,
///     limit: u32,
///     large: u32,
/// }
///
/// impl Operator for Sieve {
///     type Input = u32;
///     type Output = u32;
///     type Parameters = u32;
///     type Snapshot = u32;
///
///     fn new(context: Context<u32>, limit: &u32) -> Result<Self> {
///         Ok(Self { context, limit: *limit, large: 0 })
///     }
///
///     fn process_tuple(&mut self, tuple: u32, _port: usize) -> Result<()> {
///         if tuple <= self.limit {
///             return self.context.submit_tuple(tuple, 0);
///         }
///         self.large += 1;
///         Ok(())
///     }
///
///     fn process_punctuation(&mut self, punctuation: Punctuation, _port: usize) -> Result<()> {
///         if punctuation == Punctuation::Final { self.context.submit_tuple(self.large, 1) } else { Ok(()) }
///     }
///
///     fn snapshot(&self) -> u32 {
///         self.large
///     }
///
///     fn restore(&mut self, large: u32) {
///         self.large = large;
///     }
/// }
///
/// let flow = Flow::new();
/// let numbers = flow.iter("numbers", 0..10, Clock::system());
/// let outputs = flow.operator::<Sieve>("sieve", 6, vec![numbers.port_by(|n| *n)], 2);
/// let (sender, receiver) = std::sync::mpsc::channel();
/// outputs[1].send_to("large", sender);
/// flow.run(&Options::default())?;
/// assert_eq!(receiver.iter().sum::<u32>(), 3);
/// # Ok::<(), tidejoin::Error>(())
/// ```
pub trait Operator: Sized + 'static {
    /// The tuples of all its input ports. For ports of different types, use an enum.
    type Input: Data;
    /// The tuples of all its output ports.
    type Output: Data;
    /// What it is built from.
    type Parameters: Send + Sync + 'static;
    /// All that one worker's instance needs to go on after a restore.
    type Snapshot: Data;

    /// Builds an instance. Keep the context, to submit with it later.
    fn new(context: Context<Self::Output>, parameters: &Self::Parameters) -> Result<Self>;

    /// From now on it may submit.
    fn all_ports_ready(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes a tuple.
    fn process_tuple(&mut self, tuple: Self::Input, port: usize) -> Result<()>;

    /// Takes a punctuation.
    fn process_punctuation(&mut self, _punctuation: Punctuation, _port: usize) -> Result<()> {
        Ok(())
    }

    /// Is called once all its input ports have ended, and may still submit. If the run fails, the
    /// instance is dropped without this.
    fn shutdown(&mut self) -> Result<()> {
        Ok(())
    }

    /// Its state.
    fn snapshot(&self) -> Self::Snapshot;

    /// Takes back the state of the instance that was on this worker.
    fn restore(&mut self, snapshot: Self::Snapshot);
}

/// A stream as an input port of an [`Operator`], with the way that its tuples reach the workers.
pub struct Port<T> {
    stream: Stream<()>,
    route: Route,
    tuple: PhantomData<fn() -> T>,
}

impl<T: Data> Stream<T> {
    fn as_port(&self, rows: crate::flow::Lazy, route: Route) -> Port<T> {
        Port { stream: Stream::new(&self.builder, rows, self.lag), route, tuple: PhantomData }
    }

    /// As a port whose tuples stay on the worker that has them.
    pub fn port(&self) -> Port<T> {
        self.as_port(Rc::clone(&self.rows), Route::Local)
    }

    /// As a port on which every worker gets every tuple.
    pub fn broadcast_port(&self) -> Port<T> {
        self.as_port(Rc::clone(&self.rows), Route::Broadcast)
    }

    /// As a port on which tuples with equal keys reach the same worker. Window markers reach all.
    pub fn port_by<K: Data>(&self, key_of: impl Fn(&T) -> K + Send + Sync + 'static) -> Port<T> {
        let key_of = Arc::new(key_of);
        let rows = self.builder.lazy(vec![Rc::clone(&self.rows)], |graph, inputs| {
            graph.operator("keys", vec![inputs[0].local()], move |share| {
                let key_of = Arc::clone(&key_of);
                let address = move |batch, out: &mut Output| {
                    address(batch, &*key_of, share.workers).map(|rows| out.emit(0, rows))
                };
                Ok(Box::new(Stateless(address)))
            })
        });
        self.as_port(rows, Route::ByKey)
    }
}

fn address<T: Data, K: Data>(
    batch: Batch,
    key_of: impl Fn(&T) -> K,
    workers: usize,
) -> Result<Batch> {
    let (mut rows, mut keys, mut scratch) =
        (Vec::with_capacity(batch.count()), Keys::default(), Vec::new());
    for element in elements::<T>(batch)? {
        if let Element::Item(_, tuple) = &element {
            push_key(&mut keys, &key_of(tuple), &mut scratch)?;
            rows.push(element);
        } else {
            (0..workers).for_each(|worker| keys.push_for(Share::new(worker, workers)));
            rows.resize(rows.len() + workers, element);
        }
    }
    let times = vec![EventTime::START; rows.len()];
    Ok(Batch::keyed(Keyed::new(rows, keys, times)))
}

impl Flow {
    /// Adds an [`Operator`] with these input ports, and returns its `outputs` output ports. Ports
    /// count from 0. The watermark of the outputs is the least of the inputs'.
    pub fn operator<O: Operator>(
        &self,
        name: &str,
        parameters: O::Parameters,
        inputs: Vec<Port<O::Input>>,
        outputs: usize,
    ) -> Vec<Stream<O::Output>> {
        inputs.iter().for_each(|port| port.stream.check_flow(&self.0));
        let lag = inputs.iter().try_fold(0, |lag, port| Some(port.stream.lag?.max(lag)));
        let inputs: Vec<_> = inputs
            .iter()
            .map(|port| Input {
                stream: **port.stream.rows,
                route: port.route,
                lag: port.stream.lag,
            })
            .collect();
        let (routes, own_name): (Vec<_>, Arc<str>) =
            (inputs.iter().map(|input| input.route).collect(), name.into());
        let first = self.0.graph.borrow_mut().operator(name, inputs, move |share| {
            let context = Context::new(Arc::clone(&own_name), share, routes.len(), outputs);
            Ok(Box::new(Host::<O>::new(context, &parameters, routes.clone())?))
        });
        let output = |port| {
            Stream::new(&self.0, self.0.lazy(Vec::new(), move |_, _| first.sibling(port)), lag)
        };
        (0..outputs).map(output).collect()
    }
}
