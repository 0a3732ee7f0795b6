//! Runs a Python class as an operator.
//!
//! Each worker's instance is a child process, which gets one request at a time over a socket of its
//! own. The worker waits for the answer, so a slow operator slows the sources. The other half of
//! the protocol is `python/tidejoin/_server.py`. This crate is internal to tidejoin and has no
//! stable API.

mod child;
mod host;
mod interval;
mod markers;
mod outputs;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use child::Child;
pub use markers::address_marker;
pub use outputs::{Kind, OutputTable, port_of};
use tidejoin_operators::{Operator, Range, Result, Share};

/// An input port.
pub struct InputTable {
    /// The port's name.
    pub name: String,
    /// The names and the types of the port's columns.
    pub schema: SchemaRef,
    /// Whether the port's batches are keyed.
    pub is_keyed: bool,
    /// Whether all the port's rows must be delivered before those of any stream.
    pub is_static: bool,
    /// Whether the port's rows are all read again at each start.
    pub is_reloaded: bool,
}

/// A `CREATE OPERATOR`.
pub struct Python {
    /// The operator's name.
    pub name: String,
    /// The interpreter.
    pub interpreter: PathBuf,
    /// How long the child may be silent while it owes an answer.
    pub timeout: Duration,
    /// The file with the class.
    pub file: PathBuf,
    /// The name of the class.
    pub class: String,
    /// The parameters passed to the class's constructor.
    pub parameters: BTreeMap<String, String>,
    /// The input ports.
    pub inputs: Vec<InputTable>,
    /// The output ports.
    pub outputs: Vec<OutputTable>,
}

impl Python {
    /// Loads the class in a temporary child process, and returns whether it is an `IntervalLogic`.
    pub fn is_interval_logic(self: &Arc<Self>) -> Result<bool> {
        Child::load(Arc::clone(self)).map(|(_, is_interval)| is_interval)
    }

    /// One worker's instance of an `Operator`.
    pub fn operator(self: &Arc<Self>, share: Share) -> Result<Box<dyn Operator>> {
        Ok(Box::new(outputs::Judged::new(
            Arc::clone(self),
            host::Host::new(Arc::clone(self), share),
        )))
    }

    /// One worker's interval operator, with an `IntervalLogic` for each row of input 0.
    pub fn intervals(self: &Arc<Self>, range: Range, share: Share) -> Result<Box<dyn Operator>> {
        Ok(Box::new(outputs::Judged::new(Arc::clone(self), interval::machine(self, range, share)?)))
    }
}
