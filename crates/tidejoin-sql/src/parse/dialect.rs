//! The syntax of queries: standard SQL with what Flink and DuckDB users add to it.

use std::any::TypeId;

use datafusion_sql::sqlparser::dialect::{Dialect, GenericDialect};

#[derive(Debug)]
pub(crate) struct JobDialect;

macro_rules! enable {
    ($($feature:ident),*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for JobDialect {
    /// The parser keys some syntax on the dialect's type, not on a feature.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    enable!(
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_parens_around_table_factor,
        supports_projection_trailing_commas,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_table_versioning,
        supports_window_function_null_treatment_arg
    );
}
