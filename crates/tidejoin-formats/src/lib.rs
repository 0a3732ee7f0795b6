//! Converts between bytes and Arrow batches, for CSV, JSON, Parquet, Avro, Protobuf and Arrow IPC.
//! All parsing of times and all conversion between types is here too.
//!
//! Nothing here knows where the bytes live. Every record is delivered, either as a row or as a bad
//! record with its line and its fault. This crate is internal to tidejoin and has no stable API.

#![expect(missing_docs, reason = "the steps of reading are public only for the connectors")]

pub mod avro;
pub mod convert;
mod damage;
mod data_frame;
mod decode;
mod doubt;
mod format;
mod layout;
pub mod marks;
mod misfit;
pub mod names;
mod numbers;
pub mod parquet_schema;
pub mod protobuf;
pub mod text;
pub mod time;
pub mod typed;
pub mod write;

pub use convert::OnMisfit;
pub use damage::unless_damaged;
pub use data_frame::DataFrame;
pub use decode::{Decoded, Decoder, Deferred, Derive, Piece, Watermark};
pub use doubt::{Doubt, Warned};
pub use encoding_rs::Encoding;
pub use format::{Format, find_encoding};
pub use layout::{Changelog, EventFact, Layout, OnError, Quoting, SourceColumn, dotted_name};
pub use marks::is_uuid;
pub use misfit::{Remedies, is_null_word};
pub use names::{
    column_suggestion, excerpt, find_name, is_any, nearest, numbered_name, suggestion,
};
pub use text::debezium::DIFF;
pub use time::{Ambiguous, Clock, Form, Pattern, TimeSpelling, find_zone};
pub use write::describe_row;
