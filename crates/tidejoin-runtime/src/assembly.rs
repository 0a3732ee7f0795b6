//! Turns the graph into one worker's timely operators: one for all sources, and one for each node.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tidejoin_operators::{Error, Operator, Progress, Result, Share};
use timely::dataflow::Scope;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use crate::driver::Driver;
use crate::edge::{Inlet, Loose, Outlet};
use crate::execute::Shared;
use crate::graph::{Producer, Role};
use crate::sink::Writing;
use crate::source::{Reading, Table};
use crate::timestamp::Timestamp;

/// Builds the dataflow. Every turn of an operator sets `was_called`.
pub(crate) fn assemble(
    scope: Scope<'_, Timestamp>,
    shared: &Arc<Shared>,
    was_called: &Rc<Cell<bool>>,
) -> Result<()> {
    let mut assembly = Assembly { scope, shared, was_called, loose: HashMap::new() };
    assembly.sources()?;
    (0..shared.nodes.len()).try_for_each(|index| assembly.node(index))
}

struct Assembly<'a, 'scope> {
    scope: Scope<'scope, Timestamp>,
    shared: &'a Arc<Shared>,
    was_called: &'a Rc<Cell<bool>>,
    /// The edges that have a sender, by the node and the port of their receiver.
    loose: HashMap<(usize, usize), Loose<'scope>>,
}

impl<'scope> Assembly<'_, 'scope> {
    fn outlets(
        &mut self,
        builder: &mut OperatorBuilder<'scope, Timestamp>,
        producer: Producer,
    ) -> Vec<Outlet> {
        let mut outlets = Vec::new();
        for (consumer, (node, _)) in self.shared.nodes.iter().enumerate() {
            let inputs = node.inputs.iter().enumerate();
            for (port, input) in inputs.filter(|(_, input)| input.stream.producer == producer) {
                let serialize = self.shared.run.serialize;
                let (outlet, loose) =
                    Outlet::new(self.scope, builder, input.stream.port, input.route, serialize);
                self.loose.insert((consumer, port), loose);
                outlets.push(outlet);
            }
        }
        outlets
    }

    /// What ends each turn of the operator at `address`: another turn, a rest, or the job.
    fn after_turn(&self, address: Rc<[usize]>) -> impl Fn(Result<Progress>) + use<> {
        let (shared, was_called) = (Arc::clone(self.shared), Rc::clone(self.was_called));
        let activator = self.scope.activator_for(address);
        move |outcome| {
            was_called.set(true);
            match outcome {
                Ok(Progress::Busy) => activator.activate(),
                Ok(Progress::Idle) => {}
                Err(error) => shared.fail(error),
            }
        }
    }

    fn sources(&mut self) -> Result<()> {
        let mut builder = OperatorBuilder::new("sources".into(), self.scope);
        let (worker, address) = (self.scope.worker(), builder.operator_info().address);
        let sources = 0..self.shared.sources.len();
        let outlets: Vec<_> =
            sources.map(|index| self.outlets(&mut builder, Producer::Source(index))).collect();
        let channel = worker.broadcast(worker.new_identifier(), Rc::clone(&address));
        let wake = worker.sync_activator_for(address.to_vec());
        let (after_turn, shared, index) =
            (self.after_turn(address), Arc::clone(self.shared), worker.index());
        let mut outcome = Ok(());
        builder.build_reschedule(|capabilities| {
            let mut capabilities = capabilities.into_iter();
            let tables = outlets.into_iter().enumerate().map(|(source, outlets)| {
                let partitions =
                    std::mem::take(&mut shared.sources[source].partitions.lock()[index]);
                Table::new(source, equip(outlets, &mut capabilities), partitions, &wake)
            });
            let tables = tables.collect::<Result<_>>().map_err(|error| outcome = Err(error));
            let mut reading =
                Reading::new(Arc::clone(&shared), tables.unwrap_or_default(), channel, index);
            move |_| {
                after_turn(reading.turn());
                !reading.is_over()
            }
        });
        outcome
    }

    fn node(&mut self, index: usize) -> Result<()> {
        let (shared, share) = (
            Arc::clone(self.shared),
            Share { worker: self.scope.index(), workers: self.scope.peers() },
        );
        let (node, _) = &self.shared.nodes[index];
        let mut builder = OperatorBuilder::new(node.name.clone(), self.scope);
        let mut inlets = Vec::new();
        for (port, input) in node.inputs.iter().enumerate() {
            let edge = self.loose.remove(&(index, port));
            let edge =
                edge.ok_or_else(|| Error::invalid("a stream is used outside its own dataflow"))?;
            inlets.push((Inlet::new(&mut builder, edge), input.lag));
            builder.set_notify_for(port, FrontierInterest::Always);
        }
        let outlets = self.outlets(&mut builder, Producer::Node(index));
        let restores = shared.run.restore_every.is_some() && matches!(node.role, Role::Operator(_));
        let build = move || -> Result<Box<dyn Operator>> {
            let (node, written) = &shared.nodes[index];
            match &node.role {
                Role::Operator(build) => build(share),
                Role::Sink(sink) => {
                    let writer = Arc::clone(sink).writer(share.worker)?;
                    Ok(Box::new(Writing::new(writer, Arc::clone(written))))
                }
            }
        };
        let (operator, after_turn) = (build()?, self.after_turn(builder.operator_info().address));
        builder.build_reschedule(|capabilities| {
            let outlets = equip(outlets, &mut capabilities.into_iter());
            let rebuild = restores.then(|| Box::new(build) as _);
            let mut driver = Driver::new(operator, rebuild, share, inlets, outlets);
            move |frontiers| {
                after_turn(driver.turn(frontiers));
                !driver.is_over()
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
