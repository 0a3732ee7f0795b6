//! Makes one input's rows ready for a join: key, time, reach and position are worked out once, and
//! only the columns that the join still needs go with them.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::UInt64Type;
use datafusion_expr::Expr;
use tidejoin_connectors::{Columns, event_times};
use tidejoin_operators::{Batch, Error, EventTime, Keyed, Output, Ragged, Range, Result, Rows};

use super::Compiled;
use super::keys::keys;
use crate::plan::Column;
use crate::timing::TimeValue;

/// What to work out of each row. Expressions are on the columns of all the join's inputs.
pub(super) struct Recipe<'a> {
    /// Each key, and whether a null is a key like any other.
    pub keys: Vec<(&'a Expr, bool)>,
    pub filters: &'a [Expr],
    pub time: Option<&'a TimeValue>,
    pub limits: &'a [(TimeValue, Range)],
    /// Whether ties in time matter.
    pub is_ordered: bool,
    /// Whether rows that can match nothing still give output.
    pub is_preserved: bool,
}

impl Recipe<'_> {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let times = self.time.into_iter().chain(self.limits.iter().map(|(limit, _)| limit));
        self.keys
            .iter()
            .map(|(key, _)| *key)
            .chain(self.filters)
            .chain(times.map(|time| &time.value))
    }
}

pub(super) struct Keying {
    keys: Vec<(Compiled, bool)>,
    filters: Vec<Compiled>,
    time: Option<(Compiled, i64)>,
    limits: Vec<(Compiled, i64, Range)>,
    /// The columns of a batch that give the position, if ties matter.
    positions: std::ops::Range<usize>,
    carried: Vec<usize>,
    is_preserved: bool,
}

impl Keying {
    /// For batches of the `columns` at `places` and `positions` more, of which those at `carried`
    /// go into the join.
    pub fn new(
        recipe: &Recipe<'_>,
        columns: &[Column],
        places: &[usize],
        positions: usize,
        carried: Vec<usize>,
    ) -> Result<Self> {
        let compile = |expr: &Expr| Compiled::new(expr, columns, places);
        let limit =
            |(limit, range): &(TimeValue, Range)| Ok((compile(&limit.value)?, limit.scale, *range));
        Ok(Self {
            keys: recipe
                .keys
                .iter()
                .map(|(key, is_null_safe)| Ok((compile(key)?, *is_null_safe)))
                .collect::<Result<_>>()?,
            filters: recipe.filters.iter().map(compile).collect::<Result<_>>()?,
            time: recipe
                .time
                .map(|time| compile(&time.value).map(|value| (value, time.scale)))
                .transpose()?,
            limits: recipe.limits.iter().map(limit).collect::<Result<_>>()?,
            positions: places.len()..places.len() + if recipe.is_ordered { positions } else { 0 },
            carried,
            is_preserved: recipe.is_preserved,
        })
    }

    fn carry(&self, rows: &RecordBatch) -> Result<Columns> {
        rows.project(&self.carried).map(Columns).map_err(Error::failed)
    }

    /// Emits the rows outside `matchable`, if they are wanted, and returns the places of the others.
    fn set_aside(
        &self,
        rows: &RecordBatch,
        matchable: &BooleanBuffer,
        out: &mut Output,
    ) -> Result<Vec<u32>> {
        if self.is_preserved {
            let others: Vec<_> = (!matchable).set_indices_u32().collect();
            out.emit(0, Batch::keyed(Keyed::unmatchable(self.carry(rows)?.take(&others)?)));
        }
        Ok(matchable.set_indices_u32().collect())
    }

    pub fn apply(&self, mut rows: RecordBatch, out: &mut Output) -> Result<()> {
        for filter in &self.filters {
            let kept = self.set_aside(&rows, filter.test(&rows)?.values(), out)?;
            rows = Columns(rows).take(&kept)?.0;
        }
        let count = rows.num_rows();
        let mut matchable = BooleanBuffer::new_set(count);
        let mut evaluate = |value: &Compiled, may_be_null: bool| -> Result<ArrayRef> {
            let array = value.evaluate(&rows)?;
            if let Some(nulls) = array.logical_nulls().filter(|_| !may_be_null) {
                matchable = &matchable & nulls.inner();
            }
            Ok(array)
        };
        let key_columns: Vec<_> = self
            .keys
            .iter()
            .map(|(key, is_null_safe)| evaluate(key, *is_null_safe))
            .collect::<Result<_>>()?;
        let times = match &self.time {
            Some((time, scale)) => event_times(&evaluate(time, false)?, *scale)?,
            None => vec![EventTime(0); count],
        };
        let mut reaches = vec![
            (EventTime::START, EventTime::END);
            if self.limits.is_empty() { 0 } else { count }
        ];
        for (limit, scale, range) in &self.limits {
            for (reach, limit) in
                reaches.iter_mut().zip(event_times(&evaluate(limit, false)?, *scale)?)
            {
                let (earliest, latest) = range.around(limit);
                *reach = (reach.0.max(earliest), reach.1.min(latest));
            }
        }
        let keys =
            keys(&key_columns, count, self.keys.iter().any(|(_, is_null_safe)| *is_null_safe))?;
        let mut keyed = Keyed::new(self.carry(&rows)?, keys, times);
        if !self.limits.is_empty() {
            keyed = keyed.with_limits(&reaches);
        }
        if !self.positions.is_empty() {
            keyed = keyed.with_positions(positions(&rows.columns()[self.positions.clone()], count));
        }
        if matchable.count_set_bits() < count {
            keyed = keyed.select(&self.set_aside(&rows, &matchable, out)?)?;
        }
        out.emit(0, Batch::keyed(keyed));
        Ok(())
    }
}

/// A null, for a side of a join that had no match, comes first.
fn positions(columns: &[ArrayRef], rows: usize) -> Ragged<u64> {
    use arrow::array::Array;
    let columns: Vec<_> =
        columns.iter().map(|column| column.as_primitive::<UInt64Type>()).collect();
    let (mut positions, mut position) = (Ragged::empty(0), vec![0; columns.len()]);
    for row in 0..rows {
        for (part, column) in position.iter_mut().zip(&columns) {
            *part = if column.is_valid(row) { column.value(row) } else { 0 };
        }
        positions.push(&position);
    }
    positions
}
