//! The aggregates, and what each remembers of a group.
//!
//! The common ones keep a few numbers. Any other keeps the group's distinct arguments, each with
//! its count, and is computed from those. So all can take a row back, none depends on the order of
//! arrival, and what a checkpoint stores is of our own making.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use tidejoin_operators::{Result, Size};

use super::groups::GroupId;
use super::{Grouping, numbers, values};

/// Computes an aggregate of one group's arguments, as an array of one value.
pub type Evaluate = Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

/// An aggregate function. All but the last two pass over a row with a null argument.
#[derive(Clone)]
pub enum Function {
    /// The number of rows.
    Count,
    /// Of whole numbers, decimals or doubles.
    Sum,
    /// Of whole numbers, decimals or doubles.
    Average {
        /// Whether the digits that its type has no room for are rounded, and not dropped.
        is_rounded: bool,
    },
    /// Of doubles.
    Spread {
        /// Whether the rows are a sample, and not the whole population.
        is_sample: bool,
        /// Whether it is the standard deviation, and not the variance.
        is_root: bool,
    },
    /// The number of different arguments.
    CountDistinct,
    /// The value at a fraction of the way through the first arguments, in order.
    Quantile {
        /// From 0 to 1.
        fraction: f64,
        /// Whether it counts from the greatest.
        is_descending: bool,
        /// Gives it from the one or two nearest values. Without this, they are doubles to interpolate.
        between: Option<Evaluate>,
        /// Whether equal arguments count once.
        is_distinct: bool,
    },
    /// The last argument of the row that comes first when the arguments are sorted in these ways.
    First {
        /// For each argument.
        order: Vec<SortOptions>,
        /// Whether a null can be the result.
        takes_nulls: bool,
    },
    /// Any other.
    Other {
        /// How to compute it.
        evaluate: Evaluate,
        /// Whether equal arguments count once.
        is_distinct: bool,
    },
}

impl Function {
    /// Whether its state for a group grows with the different values in it.
    pub fn keeps_values(&self, can_be_deleted: bool) -> bool {
        match self {
            Self::Count | Self::Sum | Self::Average { .. } | Self::Spread { .. } => false,
            Self::First { .. } => can_be_deleted,
            Self::CountDistinct | Self::Quantile { .. } | Self::Other { .. } => true,
        }
    }
}

/// An aggregate on the columns of the input.
pub struct Measure {
    /// How it was written.
    pub name: String,
    /// What it computes.
    pub function: Function,
    /// The index and the type of each argument.
    pub arguments: Vec<(usize, DataType)>,
    /// The index of a column that is true in the rows that count.
    pub filter: Option<usize>,
    /// The type of the result.
    pub data_type: DataType,
}

/// One aggregate's state for all groups.
pub(super) trait Summary: Send {
    /// Makes room for the groups with ids below `groups`.
    fn grow(&mut self, groups: usize);

    /// Adds each row of the arguments to its group, as often as its weight says, which may be 0 or less.
    fn add(&mut self, arguments: &[ArrayRef], ids: &[GroupId], weights: &[i64]) -> Result<()>;

    fn evaluate(&self, ids: &[GroupId]) -> Result<ArrayRef>;

    /// Whether all that was added to the group has been taken back.
    fn is_blank(&self, id: GroupId) -> bool;

    fn clear(&mut self, id: GroupId);

    /// The state of these groups as rows, and whose each is.
    fn save(&self, ids: &[GroupId]) -> Result<(Vec<GroupId>, Vec<ArrayRef>)>;

    fn load(&mut self, owners: &[GroupId], columns: &[ArrayRef]) -> Result<()>;

    fn size(&self) -> Size;
}

impl Measure {
    pub(super) fn summary(&self, grouping: &Grouping) -> Result<Box<dyn Summary>> {
        match self.function {
            Function::Count
            | Function::Sum
            | Function::Average { .. }
            | Function::Spread { .. } => Ok(numbers::summary(self, grouping.is_precise)),
            _ => values::summary(self, self.function.keeps_values(grouping.can_be_deleted)),
        }
    }

    pub(super) fn add(
        &self,
        summary: &mut dyn Summary,
        rows: &RecordBatch,
        ids: &[GroupId],
        signs: &[i64],
    ) -> Result<()> {
        let arguments: Vec<_> =
            self.arguments.iter().map(|(index, _)| Arc::clone(rows.column(*index))).collect();
        let checked = match self.function {
            Function::Other { .. } | Function::First { takes_nulls: true, .. } => &[][..],
            Function::First { .. } => &arguments[arguments.len() - 1..],
            Function::Quantile { .. } => &arguments[..1],
            _ => &arguments,
        };
        let filter = self.filter.map(|index| rows.column(index));
        let valid = checked
            .iter()
            .chain(filter)
            .filter_map(|column| column.logical_nulls())
            .map(|nulls| nulls.into_inner());
        let counts = valid
            .chain(filter.map(|filter| filter.as_boolean().values().clone()))
            .reduce(|a, b| &a & &b);
        match counts {
            Some(counts) => summary.add(
                &arguments,
                ids,
                &Vec::from_iter(
                    signs.iter().zip(&counts).map(|(sign, counts)| sign * i64::from(counts)),
                ),
            ),
            None => summary.add(&arguments, ids, signs),
        }
    }
}
