//! Makes one input's rows ready for a join: key, time, reach and position are worked out once, and
//! only the columns that the join still needs go with them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Int64Type, UInt64Type};
use tidejoin_graph::{JoinCounters, StepCounters};
use tidejoin_operators::join::change_of;
use tidejoin_operators::{Batch, Error, EventTime, Keyed, Lists, Output, Range, Result, Rows};

use crate::keys::{identities, keys};
use crate::packed::Packed;
use crate::{Columns, Expression, Order, TimeExpression, event_times, unnamed};

/// What to work out of each row of one input. A row with a null in any of it matches nothing.
pub struct Keying {
    /// Each key, and whether a null is a key like any other.
    pub keys: Vec<(Expression, bool)>,
    /// A row that fails one of these matches nothing.
    pub filters: Vec<Expression>,
    /// With none, all rows count as simultaneous.
    pub time: Option<TimeExpression>,
    /// Other values of the row that the other side's time must be within a range of.
    pub limits: Vec<(TimeExpression, Range)>,
    /// The columns that give the position, if ties in time matter.
    pub positions: std::ops::Range<usize>,
    /// What comes before the position. If there is no `time`, it gives one.
    pub order: Option<Order>,
    /// The columns that go into the join.
    pub carried: Vec<usize>,
    /// Whether rows that can match nothing still give output.
    pub is_preserved: bool,
    /// For a join of changes, whether the last column has each row's sign. If not, all are inserted.
    pub has_signs: Option<bool>,
    /// Whether the rows go to a machine of an [`Assembly`](crate::Assembly), which takes them packed.
    pub is_packed: bool,
    /// The counters of the join that is told of the rows' times, and which of its inputs this is.
    pub watched: Option<(Arc<JoinCounters>, usize)>,
    /// Where its rows and its keys are counted.
    pub counters: Option<Arc<StepCounters>>,
}

impl Keying {
    /// For rows that all go on, by these keys and at this time.
    pub fn new(
        keys: Vec<(Expression, bool)>,
        time: Option<TimeExpression>,
        carried: Vec<usize>,
    ) -> Self {
        Self {
            keys,
            filters: Vec::new(),
            time,
            limits: Vec::new(),
            positions: 0..0,
            order: None,
            carried,
            is_preserved: false,
            has_signs: None,
            is_packed: false,
            watched: None,
            counters: None,
        }
    }

    /// Tells the join of changes which rows are deleted, and which are the same.
    fn mark(&self, keyed: Keyed<Columns>, rows: &RecordBatch) -> Result<Keyed<Columns>> {
        let Some(has_signs) = self.has_signs else {
            return Ok(keyed);
        };
        let values = &rows.columns()[..rows.num_columns() - usize::from(has_signs)];
        let signs = rows.columns().get(values.len()).map(|signs| signs.as_primitive::<Int64Type>());
        let mut changes = Lists::empty(0);
        for (row, identity) in identities(values, rows.num_rows())?.enumerate() {
            changes.push(&change_of(signs.is_none_or(|signs| signs.value(row) > 0), identity));
        }
        Ok(keyed.with_positions(changes))
    }

    fn carry(&self, rows: &RecordBatch) -> Result<Columns> {
        rows.project(&self.carried).map(Columns).map_err(Error::failed)
    }

    /// Emits the rows outside `matchable`, if they are wanted, and returns the indices of the others.
    fn set_aside(
        &self,
        rows: &RecordBatch,
        matchable: &BooleanBuffer,
        out: &mut Output,
    ) -> Result<Vec<u32>> {
        if self.is_preserved {
            let others: Vec<_> = (!matchable).set_indices_u32().collect();
            let others = Columns(rows.clone()).take(&others)?.0;
            self.emit(self.mark(Keyed::unmatchable(self.carry(&others)?), &others)?, out)?;
        }
        Ok(matchable.set_indices_u32().collect())
    }

    /// Emits the rows, keyed.
    pub fn apply(&self, mut rows: RecordBatch, out: &mut Output) -> Result<()> {
        let given = rows.num_rows();
        for filter in &self.filters {
            let kept = self.set_aside(&rows, filter.test(&rows)?.values(), out)?;
            rows = Columns(rows).take(&kept)?.0;
        }
        let count = rows.num_rows();
        let mut matchable = BooleanBuffer::new_set(count);
        let mut evaluate = |value: &Expression, may_be_null: bool| -> Result<ArrayRef> {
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
        let positions = positions(&rows.columns()[self.positions.clone()], count);
        let (positions, times) = match &self.order {
            Some(order) => {
                order.encode(&rows, &positions).map(|(words, times)| (words, Some(times)))?
            }
            None => (positions, None),
        };
        let times = match &self.time {
            Some(time) => event_times(&evaluate(&time.value, false)?, time.scale)?,
            None => times.unwrap_or_else(|| vec![EventTime(0); count]),
        };
        let mut reaches = vec![
            (EventTime::START, EventTime::END);
            if self.limits.is_empty() { 0 } else { count }
        ];
        for (limit, range) in &self.limits {
            for (reach, limit) in
                reaches.iter_mut().zip(event_times(&evaluate(&limit.value, false)?, limit.scale)?)
            {
                let (earliest, latest) = range.exactly_around(limit);
                *reach = (reach.0.max(earliest), reach.1.min(latest));
            }
        }
        let keys =
            keys(&key_columns, count, self.keys.iter().any(|(_, is_null_safe)| *is_null_safe))?;
        let keyed = Keyed::new(self.carry(&rows)?, keys, times).with_positions(positions);
        let mut keyed = self.mark(keyed, &rows)?;
        if let Some(counters) = &self.counters {
            counters.add(given, matchable.count_set_bits());
            let sampled = if key_columns.is_empty() { 0 } else { count };
            counters.see_keys(sampled, |row| keyed.key(row).0, |row| describe(&key_columns, row));
        }
        if !self.limits.is_empty() {
            keyed = keyed.with_limits(&reaches);
        }
        if matchable.count_set_bits() < count {
            keyed = keyed.select(&self.set_aside(&rows, &matchable, out)?)?;
        }
        if let Some((counters, input)) = &self.watched {
            counters.see(*input, keyed.times());
        }
        self.emit(keyed, out)
    }

    fn emit(&self, keyed: Keyed<Columns>, out: &mut Output) -> Result<()> {
        if self.is_packed {
            let packed = Packed::of(&keyed.rows().0)?;
            out.emit(0, Batch::keyed(keyed.map_rows(|_| packed)));
        } else {
            out.emit(0, Batch::keyed(keyed));
        }
        Ok(())
    }
}

/// The start of a row's key.
fn describe(columns: &[ArrayRef], row: usize) -> String {
    let value = |column: &ArrayRef| match column.is_null(row) {
        true => "null".into(),
        false => arrow::util::display::array_value_to_string(column, row).unwrap_or_default(),
    };
    let whole = Vec::from_iter(columns.iter().map(value)).join(", ");
    let start = format!("{whole:.80}");
    if start == whole { start } else { start + "..." }
}

/// A null, for a side of a join that had no match, comes first.
fn positions(columns: &[ArrayRef], rows: usize) -> Lists<u64> {
    if let [only] = columns
        && only.null_count() == 0
    {
        return Lists::even(rows, only.as_primitive::<UInt64Type>().values().to_vec());
    } else if let [first, second] = columns
        && first.null_count() + second.null_count() == 0
    {
        let [first, second] =
            [first, second].map(|column| column.as_primitive::<UInt64Type>().values());
        let pairs = first.iter().zip(second).map(|(first, second)| [*first, *second]);
        return Lists::even(rows, Vec::from_iter(pairs).into_flattened());
    }
    let mut positions = vec![0; rows * columns.len()];
    for (at, column) in columns.iter().enumerate() {
        let parts = positions.iter_mut().skip(at).step_by(columns.len());
        for (part, value) in parts.zip(column.as_primitive::<UInt64Type>()) {
            *part = value.unwrap_or(0);
        }
    }
    Lists::even(rows, positions)
}

/// Adds a position to rows that come from no one place in the input: a hash of their first columns.
pub fn with_position_by(rows: RecordBatch, columns: usize) -> Result<RecordBatch> {
    let positions =
        identities(&rows.columns()[..columns], rows.num_rows())?.map(|identity| identity as u64);
    unnamed(
        [rows.columns(), &[Arc::new(UInt64Array::from_iter_values(positions))]].concat(),
        rows.num_rows(),
    )
}
