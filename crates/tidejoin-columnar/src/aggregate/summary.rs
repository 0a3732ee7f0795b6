//! The aggregates, and what each remembers of a group.
//!
//! The common ones keep a few numbers. Any other keeps the group's distinct arguments, each with
//! its count, and is computed from those. So all can take a row back, none depends on the order of
//! arrival, and what a checkpoint stores is of our own making.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use tidejoin_operators::{Result, Size};

use super::groups::GroupId;
use super::{least, numbers, values};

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
        /// Whether a row counts only if its first argument is not null.
        needs_order: bool,
        /// If the order of the rows is to settle ties, whether the latest wins. See
        /// [`Measure::with_positions`].
        latest_wins: Option<bool>,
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

    /// Whether its results for two runs of rows give that for both. A frame then costs about the
    /// same however many rows it has, and old rows can be folded away.
    pub fn is_mergeable(&self) -> bool {
        !self.keeps_values(false)
    }

    /// Whether the order of the rows can decide its result.
    pub fn needs_positions(&self) -> bool {
        matches!(self, Self::First { latest_wins: Some(_), .. })
    }
}

/// An aggregate on the columns of the input.
#[derive(Clone)]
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
pub(crate) trait Summary: Send {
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
    /// Lets the columns at `indices`, which say where each row stands, settle ties if it wants that.
    #[must_use]
    pub fn with_positions(mut self, indices: std::ops::Range<usize>) -> Self {
        if let Function::First { order, latest_wins: Some(latest_wins), .. } = &mut self.function {
            let (at, option) = (order.len() - 1, SortOptions::new(*latest_wins, !*latest_wins));
            order.splice(at..at, indices.clone().map(|_| option));
            self.arguments.splice(at..at, indices.map(|index| (index, DataType::UInt64)));
        }
        self
    }

    /// Whether the order in which it gets its rows can change the rounding of its result.
    pub fn is_rounded(&self) -> bool {
        matches!(self.function, Function::Sum | Function::Average { .. } | Function::Spread { .. })
            && self.arguments.iter().any(|(_, data_type)| data_type.is_floating())
    }

    /// With `is_precise`, doubles are summed with no rounding on the way.
    pub(crate) fn summary(
        &self,
        can_be_deleted: bool,
        is_precise: bool,
    ) -> Result<Box<dyn Summary>> {
        match self.function {
            Function::Count
            | Function::Sum
            | Function::Average { .. }
            | Function::Spread { .. } => Ok(numbers::summary(self, is_precise)),
            _ if !can_be_deleted && let Some(summary) = super::words::summary(self) => Ok(summary),
            _ if self.function.keeps_values(can_be_deleted) => values::summary(self),
            _ => least::summary(self),
        }
    }

    /// Its arguments in `rows`, and which rows count, unless all do.
    pub(crate) fn read(&self, rows: &RecordBatch) -> (Vec<ArrayRef>, Option<BooleanBuffer>) {
        let arguments: Vec<_> =
            self.arguments.iter().map(|(index, _)| Arc::clone(rows.column(*index))).collect();
        let is_checked = |at: usize| match self.function {
            Function::Other { .. } => false,
            Function::First { takes_nulls, needs_order, .. } => {
                (at == 0 && needs_order) || (at == arguments.len() - 1 && !takes_nulls)
            }
            Function::Quantile { .. } => at == 0,
            _ => true,
        };
        let filter = self.filter.map(|index| rows.column(index));
        let checked = (0..arguments.len()).filter(|at| is_checked(*at)).map(|at| &arguments[at]);
        let valid = checked.chain(filter).filter_map(|column| column.logical_nulls());
        let counts = valid
            .map(|nulls| nulls.into_inner())
            .chain(filter.map(|filter| filter.as_boolean().values().clone()))
            .reduce(|a, b| &a & &b);
        (arguments, counts)
    }

    pub(crate) fn add(
        &self,
        summary: &mut dyn Summary,
        rows: &RecordBatch,
        ids: &[GroupId],
        signs: &[i64],
    ) -> Result<()> {
        match self.read(rows) {
            (arguments, Some(counts)) => {
                let weights =
                    signs.iter().zip(&counts).map(|(sign, counts)| sign * i64::from(counts));
                summary.add(&arguments, ids, &Vec::from_iter(weights))
            }
            (arguments, None) => summary.add(&arguments, ids, signs),
        }
    }
}
