//! A table that a job reads or writes, whether it was declared or inferred.

use arrow::datatypes::{DataType, Field};
use datafusion_expr::Expr;
use tidejoin_formats::{Changelog, Remedies, SourceColumn};

/// What became of the rows that a scan gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Accepted,
    Late,
    Rejected,
}

#[derive(Clone, Debug)]
pub struct TableColumn {
    /// Its name as it was written, and its type.
    pub field: Field,
    /// Its value, from the table's stored columns.
    pub value: Expr,
    pub not_null: bool,
    /// Whether an insert gives its value.
    pub is_written: bool,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    /// The columns that its files have.
    pub stored: Vec<SourceColumn>,
    /// The names by which to know a CSV file's header.
    pub required: Vec<String>,
    pub columns: Vec<TableColumn>,
    /// The column with the event time, and its delay. Without one the table is static.
    pub watermark: Option<(usize, i64)>,
    pub primary_key: Vec<usize>,
    /// Set if its records are change events.
    pub changelog: Option<Changelog>,
    pub pace: Pace,
    /// Which columns are the metadata of a message, as text for the plan's meaning.
    pub metadata: String,
    pub remedies: &'static Remedies,
    /// Whether a row may have no event time.
    pub takes_null_times: bool,
    /// As in the job's settings.
    pub is_as_first_released: bool,
    /// If it is the output of an operator: which, and at which port.
    pub producer: Option<(usize, usize)>,
    /// What is known of that operator's inputs. Filled in by `timing::analyse_operator`.
    pub upstream: Upstream,
}

/// How a table's rows arrive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// Whether they may never end.
    pub is_endless: bool,
    /// Whether they come through a pipe.
    pub is_piped: bool,
    /// Whether they are read at a set rate.
    pub is_throttled: bool,
    /// Whether their event time is the time at which they were read.
    pub is_clocked: bool,
    /// Whether the delay of each file is measured before it is read.
    pub is_measured: bool,
}

/// The inputs of an operator, taken together.
#[derive(Clone, Debug, Default)]
pub struct Upstream {
    /// How far their watermark trails their frontier.
    pub lag: i64,
    pub has_stream: bool,
    pub endless: Option<String>,
    pub is_replayed: bool,
}

impl Table {
    /// The index of the column that says whether a row is inserted or deleted. Queries do not see it.
    pub fn sign(&self, fate: Fate) -> Option<usize> {
        self.changelog.filter(|_| fate != Fate::Rejected).map(|_| self.columns.len() - 1)
    }

    /// The columns of its rows with this fate. The last two say where each row came from.
    pub fn fields(&self, fate: Fate) -> Vec<Field> {
        let text = |name| Field::new(name, DataType::Utf8, true);
        let own = match fate {
            Fate::Rejected => vec![text("_raw"), text("_error")],
            _ => self.columns.iter().map(|column| column.field.clone()).collect(),
        };
        [own, vec![text("_partition"), Field::new("_offset", DataType::Int64, true)]].concat()
    }
}
