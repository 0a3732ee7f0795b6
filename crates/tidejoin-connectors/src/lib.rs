//! Where bytes live: files, S3, pipes, Kafka and PostgreSQL, as sources and sinks.
//!
//! How the bytes are encoded is left to `tidejoin-formats`. This crate is internal to tidejoin and
//! has no stable API.

mod handle;
mod infer;
mod kafka;
mod open;
mod options;
mod paths;
mod postgres;
mod secret;
mod sink;
mod source;

pub use infer::{Inference, Inferred, InferredColumn, WhyText};
pub use kafka::{Kafka, MessageFormat, Metadata, Position, Properties, Registry};
pub use options::{Endpoints, Source, TableOptions};
pub use paths::{identity, is_directory, is_endless, list_files, would_read};
pub use postgres::Postgres;
pub use secret::Secret;
pub use sink::{Destination, Receiver, STDOUT_ASIDE, Written, make_sink, sift};
pub use source::{Files, FolderFilter, FolderTest, Pipe};
pub use tidejoin_s3::is_on_s3;
