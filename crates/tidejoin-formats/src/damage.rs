//! The error for a binary file that cannot be read.

use tidejoin_columnar::in_sql_terms;
use tidejoin_graph::contain_panic;
use tidejoin_operators::{Error, Result};

use crate::Format;

/// Calls a reader, which may panic on a damaged file, and turns any failure into an error.
pub fn unless_damaged<T, E: ToString>(
    format: Format,
    read: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    let damaged = |how: String| {
        let (name, how) = (format.name(), in_sql_terms(how));
        let remedy = match how.contains("not supported") {
            true => "If another program reads it, save it again without what is not supported",
            false => "Get a new copy of it",
        };
        Error::failed(format!("it is damaged, or is not plain {name} ({how}). {remedy}"))
    };
    contain_panic(read).map_err(damaged)?.map_err(|how| damaged(how.to_string()))
}
