//! Turns the graph into one worker's timely operators: one for all sources, and one for each node.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tidejoin_graph::{Node, Producer, Role};
use tidejoin_operators::{Error, EventTime, Progress, Result};
use timely::dataflow::Scope;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use super::driver::{Driver, Machine};
use super::edge::{Inlet, Outlet, PendingEdge};
use super::source::{Scheduler, Table};
use super::timestamp::{Epoch, Timestamp};
use crate::worker::Local;

/// A node's operator or sink writer, and its input watermarks.
type Restored = (Machine, Vec<EventTime>);

/// Builds each node and restores it from the checkpoint. This can fail, so it happens before the
/// dataflow is built: timely panics if one worker builds less of a dataflow than another.
pub(crate) fn restore(local: &Local) -> Result<Vec<Restored>> {
    local
        .shared
        .job
        .graph
        .nodes
        .iter()
        .enumerate()
        .map(|(index, node)| machine(local, index, node))
        .collect()
}

fn machine(local: &Local, index: usize, node: &Node) -> Result<Restored> {
    let (shared, share) = (&local.shared, local.share);
    let mut watermarks = vec![EventTime::START; node.inputs.len()];
    let machine = match &node.role {
        _ if shared.replay.as_ref().is_some_and(|replay| !replay.nodes.contains(&index)) => {
            Machine::Sink(None)
        }
        Role::Sink(_, sink) if !shared.job.has(&**sink) => Machine::Sink(None),
        Role::Sink(_, sink) => Machine::Sink(Some(Arc::clone(sink).writer(share.worker)?)),
        Role::Operator(number, build) => {
            let (mut operator, manifest) = (build(share)?, &shared.manifest);
            let stored = number.and_then(|number| manifest.snapshot.operators.get(number));
            if let Some((stored, store)) = stored.zip(shared.job.store.as_ref()) {
                watermarks.clone_from(&stored.watermarks);
                let parts = stored.read(store, manifest.workers, share)?;
                let restored = operator.restore(
                    stored.sifted_by.as_ref().unwrap_or(&watermarks),
                    parts,
                    share,
                );
                restored.map_err(|error| {
                    error.at(format_args!("cannot restore the {} from the checkpoint", node.name))
                })?;
                if stored.sifted_by.is_some() {
                    operator.advance(&watermarks);
                }
                for (watermark, input) in watermarks.iter_mut().zip(&node.inputs) {
                    if shared.job.graph.is_reloaded(input) {
                        *watermark = EventTime::START;
                    }
                }
            }
            Machine::Operator(operator)
        }
    };
    Ok((machine, watermarks))
}

/// Builds the dataflow.
pub(crate) fn assemble(
    scope: Scope<'_, Timestamp>,
    local: &Rc<Local>,
    machines: Vec<Restored>,
) -> Result<()> {
    let mut assembly = Assembly { scope, local, loose: HashMap::new() };
    assembly.sources();
    let mut nodes = local.shared.job.graph.nodes.iter().zip(machines).enumerate();
    nodes.try_for_each(|(index, (node, machine))| assembly.node(index, node, machine))
}

struct Assembly<'a, 'scope> {
    scope: Scope<'scope, Timestamp>,
    local: &'a Rc<Local>,
    /// The edges whose receiver is not built yet, by the receiver's node index and port.
    loose: HashMap<(usize, usize), PendingEdge<'scope>>,
}

impl<'scope> Assembly<'_, 'scope> {
    fn outlets(
        &mut self,
        builder: &mut OperatorBuilder<'scope, Timestamp>,
        producer: Producer,
    ) -> Vec<Outlet> {
        let (job, mut outlets) = (&self.local.shared.job, Vec::new());
        for (consumer, node) in job.graph.nodes.iter().enumerate() {
            let inputs = node.inputs.iter().enumerate();
            for (port, input) in inputs.filter(|(_, input)| input.stream.producer == producer) {
                let (outlet, loose) = Outlet::new(self.scope, builder, input, job);
                self.loose.insert((consumer, port), loose);
                outlets.push(outlet);
            }
        }
        outlets
    }

    /// Returns the function that ends each turn of the operator at `address`. It reschedules a busy
    /// operator, and fails the job on an error.
    fn after_turn(&self, address: Rc<[usize]>) -> impl Fn(Result<Progress>) + use<> {
        let (local, activator) = (Rc::clone(self.local), self.scope.activator_for(address));
        move |outcome| {
            local.was_called.set(true);
            match outcome {
                Ok(Progress::Busy) => activator.activate(),
                Ok(Progress::Idle) => {}
                Err(error) => local.shared.fail(error),
            }
        }
    }

    fn sources(&mut self) {
        let mut builder = OperatorBuilder::new("sources".into(), self.scope);
        let (worker, address, local) =
            (self.scope.worker(), builder.operator_info().address, self.local);
        let sources = 0..local.shared.job.graph.sources.len();
        let outlets: Vec<_> =
            sources.map(|index| self.outlets(&mut builder, Producer::Source(index))).collect();
        let channel = worker.broadcast(worker.new_identifier(), Rc::clone(&address));
        let wake = worker.sync_activator_for(address.to_vec());
        local.shared.add_reader(wake.clone());
        local.sources.get_or_init(|| self.scope.activator_for(Rc::clone(&address)));
        let after_turn = self.after_turn(address);
        builder.build_reschedule(|capabilities| {
            let mut capabilities = capabilities.into_iter();
            let tables = outlets.into_iter().enumerate().map(|(source, outlets)| {
                Table::new(Arc::clone(&local.shared), source, equip(outlets, &mut capabilities))
            });
            let mut reading = Scheduler::new(Rc::clone(local), tables.collect(), channel, wake);
            move |_| {
                after_turn(reading.turn());
                true
            }
        });
    }

    fn node(&mut self, index: usize, node: &Node, (machine, watermarks): Restored) -> Result<()> {
        let edges: Option<Vec<_>> =
            (0..node.inputs.len()).map(|port| self.loose.remove(&(index, port))).collect();
        let edges =
            edges.ok_or_else(|| Error::invalid("a stream is used outside its own dataflow"))?;
        let (mut builder, mut inlets) =
            (OperatorBuilder::new(node.name.clone(), self.scope), Vec::new());
        for (port, (input, edge)) in node.inputs.iter().zip(edges).enumerate() {
            inlets.push((Inlet::new(&mut builder, edge), input.lag));
            builder.set_notify_for(port, FrontierInterest::Always);
        }
        let outlets = self.outlets(&mut builder, Producer::Node(index));
        let activator = self.scope.activator_for(builder.operator_info().address);
        let (after_turn, local) =
            (self.after_turn(builder.operator_info().address), Rc::clone(self.local));
        builder.build_reschedule(|capabilities| {
            let outlets = equip(outlets, &mut capabilities.into_iter());
            let (epoch, progress) = (Epoch::default(), Progress::Busy);
            let joined_sources = &local.shared.job.graph.joined_sources;
            let mut driver = Driver {
                joined: joined_sources.iter().position(|join| join.node == index),
                local,
                node: index,
                machine,
                inlets,
                outlets,
                watermarks,
                epoch,
                progress,
                arrival: None,
                activator,
                is_paused: false,
                has_backlog: false,
                is_deferring: false,
                round: 0,
                frontier: EventTime::START,
            };
            move |frontiers| {
                // An operator that has failed must not be called again.
                if !driver.local.shared.is_halted() {
                    after_turn(driver.turn(frontiers));
                }
                true
            }
        });
        Ok(())
    }
}

fn equip(
    mut outlets: Vec<Outlet>,
    capabilities: &mut impl Iterator<Item = Capability<Timestamp>>,
) -> Vec<Outlet> {
    outlets.iter_mut().for_each(|outlet| outlet.capability = capabilities.next());
    outlets
}
