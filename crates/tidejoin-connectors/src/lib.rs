//! Where bytes live: files, pipes and Kafka, as sources and sinks.
//!
//! How the bytes are encoded is left to `tidejoin-formats`. This crate is internal to tidejoin and
//! has no stable API.

mod handle;
mod infer;
mod kafka;
mod open;
mod options;
mod paths;
mod sink;
mod source;

pub use infer::{Inference, Inferred, InferredColumn};
pub use kafka::{Kafka, KeyFormat, Metadata, Position, Properties};
pub use options::{Endpoints, Source, TableOptions};
pub use paths::{is_endless, list_files};
pub use sink::{Destination, Receiver, STDOUT_ASIDE, Written, make_sink};
pub use source::{Files, Pipe};
