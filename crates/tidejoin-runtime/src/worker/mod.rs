//! Starts this process's workers, and ends them all at the last epoch or the first error.

mod assembly;
mod driver;
mod edge;
mod local;
mod shared;
mod source;
mod sweeps;
mod timestamp;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use assembly::{assemble, restore};
pub(crate) use local::Local;
pub(crate) use shared::{Request, Shared};
pub(crate) use source::{Assignment, check_late};
use tidejoin_graph::catch_panic;
use tidejoin_operators::{Error, Result};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks, WorkerGuards};
use timely::worker::Worker;
use timely::{CommunicationConfig, WorkerConfig};

use crate::cluster::DataStream;

/// The running workers. Dropping this joins their threads and the network threads.
pub(crate) type Workers = WorkerGuards<()>;

/// Starts the workers. `streams` holds the connection to each other process.
pub(crate) fn start(shared: &Arc<Shared>, streams: Vec<Option<DataStream>>) -> Result<Workers> {
    let (shape, hooks) = (shared.job.shape, Hooks::default());
    let (allocators, network): (_, Box<dyn Any + Send>) = if shape.processes > 1 {
        let threads = ProcessBuilder::new_typed_vector(shape.threads, hooks.refill.clone(), None);
        let (builders, network) = initialize_networking_from_sockets(
            threads,
            streams,
            shape.process,
            shape.threads,
            hooks,
        )
        .map_err(Error::failed)?;
        (builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(network))
    } else if shared.job.run.serialize {
        CommunicationConfig::ProcessBinary(shape.threads).try_build().map_err(Error::failed)?
    } else {
        CommunicationConfig::Process(shape.threads).try_build().map_err(Error::failed)?
    };
    let shared = Arc::clone(shared);
    let workers = timely::execute::execute_from(
        allocators,
        network,
        WorkerConfig::default(),
        move |worker| {
            let outcome = catch_panic(AssertUnwindSafe(|| work(worker, &shared)));
            outcome.unwrap_or_else(|error| shared.fail(error));
            worker.installed_dataflows().into_iter().for_each(|id| worker.drop_dataflow(id));
        },
    );
    workers.map_err(|error| Error::failed(error).at("cannot start a worker; lower --workers"))
}

fn work(worker: &mut Worker, shared: &Arc<Shared>) -> Result<()> {
    let local = Local::new(Arc::clone(shared), worker.index());
    let machines = restore(&local)?;
    worker.dataflow::<u64, _, _>(|epochs| {
        epochs.iterative::<i64, _, _>(|scope| assemble(scope, &local, machines))
    })?;
    while worker.step() && !local.is_over.get() && !shared.is_halted() {
        if !local.was_called.take() && !shared.help(worker.index()) {
            worker.step_or_park(None);
        }
    }
    Ok(())
}
