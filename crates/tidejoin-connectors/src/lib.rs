//! Bytes to Arrow batches and back: formats, files, pipes and Kafka.
//!
//! Every record that a source reads is delivered, either as a row or as a bad record with its
//! place and its fault. This crate is internal to tidejoin and has no stable API.

// Without Kafka, the parts of the formats that only messages need are left unused.
#![cfg_attr(not(feature = "kafka"), allow(dead_code, unused_imports))]

mod convert;
mod format;
mod handle;
mod infer;
mod kafka;
mod marks;
mod misfit;
mod names;
mod parquet_schema;
mod paths;
mod sink;
mod source;
mod text;
mod time;

pub use convert::OnMisfit;
pub use encoding_rs::Encoding;
pub use format::{Format, find_encoding};
pub use infer::{Inference, Inferred, InferredColumn};
pub use kafka::{Kafka, KeyFormat, Metadata, Position, Properties};
pub use marks::is_uuid;
pub use misfit::Remedies;
pub use names::{find_name, nearest, suggestion};
pub use paths::{is_endless, list_files};
pub use sink::{Destination, STDOUT_ASIDE, Written, describe_row, make_sink};
pub use source::{
    Changelog, Decoder, Derive, Files, Layout, OnError, Pipe, SourceColumn, Watermark,
};
pub use text::debezium::DIFF;
pub use time::{Ambiguous, Clock, Form, Pattern, TimeSpelling, find_zone};
