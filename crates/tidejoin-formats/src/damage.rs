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
        Error::failed(format!(
            "it is damaged, or is not plain {name} ({how}). Get a new copy of it"
        ))
    };
    contain_panic(read).map_err(damaged)?.map_err(|how| damaged(how.to_string()))
}
