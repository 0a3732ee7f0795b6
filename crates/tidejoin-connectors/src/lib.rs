//! Bytes to Arrow batches and back: formats, files and standard output.
//!
//! Every record that a source reads is delivered, either as a row or as a bad record with its
//! place and its fault. This crate is internal to tidejoin and has no stable API.

mod format;
mod infer;
mod names;
mod paths;
mod sink;
mod source;
mod text;

pub use format::Format;
pub use infer::{Inferred, InferredColumn, infer};
pub use names::{find_name, suggestion};
pub use paths::{is_endless, list_files};
pub use sink::{Destination, open_sink};
pub use source::{Derive, FileSource, Layout, OnError, SourceColumn, Watermark};
pub use text::time::TimeSpelling;
