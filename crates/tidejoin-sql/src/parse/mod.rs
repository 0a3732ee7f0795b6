//! The text of a job file, as statements. Queries stay in sqlparser's syntax tree.
//!
//! Every name is put in lower case, which is how names come to match in any case.

mod constructors;
mod dialect;
mod like;
mod meaning;
mod statements;
mod tokens;
pub(crate) mod types;

use std::collections::HashMap;

use datafusion_sql::sqlparser::ast::Ident;
use datafusion_sql::sqlparser::tokenizer::Location;
pub(crate) use dialect::JobDialect;
pub(crate) use statements::{
    ColumnKind, CreateOperator, CreateTable, Parsed, Routing, Setting, Statement, parse,
    select_list,
};
pub(crate) use tokens::{ASOF_MARKER, ONE_TO_ONE_MARKER};

/// How the names in a job were written.
#[derive(Default)]
pub(crate) struct Spellings(HashMap<Location, String>);

impl Spellings {
    /// Whether the job has this name anywhere, in any case.
    pub fn has(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.0.values().any(|own| own.to_lowercase() == name)
    }

    pub fn has_exactly(&self, name: &str) -> bool {
        self.0.values().any(|own| own == name)
    }

    pub fn of(&self, name: &Ident) -> String {
        self.0.get(&name.span.start).unwrap_or(&name.value).clone()
    }
}
