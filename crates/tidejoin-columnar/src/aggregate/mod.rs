//! `GROUP BY`: folds rows into their groups as they come, a column at a time.
//!
//! A group is dropped when the watermark is past its time, since no row can reach it any more. It
//! either comes out then, once, or has come out anew with each batch that changed it.

mod checkpoint;
mod combiner;
mod groups;
mod journal;
mod least;
mod numbers;
mod precise;
mod rank;
mod summary;
mod totals;
mod values;
mod words;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, make_comparator};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
pub use combiner::Combiner;
use groups::{GroupId, Groups};
use journal::Journal;
pub(crate) use numbers::exact_results;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use summary::Summary;
pub use summary::{Evaluate, Function, Measure};
use tidejoin_operators::{
    Batch, Deferred, Error, EventTime, Keyed, Operator, Output, Part, Progress, Result, Saved,
    Share, Size, rows_in_batch,
};
pub(crate) use values::Codec;
pub use values::{with_one_nan, with_one_zero};

use crate::columns::unnamed;
use crate::keys::keys;
use crate::{Columns, batch_of};

/// What to compute. Input rows have the keys first and, if they `can_be_deleted`, their sign last.
pub struct Grouping {
    /// The types of the keys.
    pub keys: Vec<DataType>,
    /// The aggregates.
    pub measures: Vec<Measure>,
    /// Whether the input can take rows back.
    pub can_be_deleted: bool,
    /// Whether the last column has the weights that a [`Combiner`] gives.
    pub is_weighted: bool,
    /// Whether doubles are summed with no rounding on the way.
    pub is_precise: bool,
    /// Whether each change comes out. Otherwise a group comes out when it is final.
    pub is_updating: bool,
    /// Whether it holds its output's watermark back until its input ends. Groups that come out
    /// once can then be read as if they had come out with their first row.
    pub holds_watermark: bool,
    /// Whether its state goes into checkpoints.
    pub is_checkpointed: bool,
    /// The keys, the aggregates, and perhaps a sign.
    pub schema: SchemaRef,
}

impl Grouping {
    /// The machine for one worker.
    pub fn operator(self: Arc<Self>, share: Share) -> Result<Box<dyn Operator>> {
        let summary = |measure: &Measure| measure.summary(self.can_be_deleted, self.is_precise);
        let summaries = self.measures.iter().map(summary).collect::<Result<_>>()?;
        let whole =
            Keyed::new(Columns(unnamed(Vec::new(), 1)?), keys(&[], 1, true)?, vec![EventTime(0)]);
        let whole = Some(whole).filter(|whole| self.keys.is_empty() && share.has(whole.key(0).0));
        Ok(Box::new(Locked(Arc::new(Mutex::new(Aggregate {
            journal: self.is_checkpointed.then(Journal::default),
            copied: Vec::new(),
            groups: Groups::new(&self.keys)?,
            grouping: self,
            summaries,
            watermark: EventTime::START,
            due: VecDeque::new(),
            whole,
        })))))
    }
}

struct Aggregate {
    grouping: Arc<Grouping>,
    groups: Groups,
    summaries: Vec<Box<dyn Summary>>,
    watermark: EventTime,
    /// The groups that the watermark is past, and that are still to be closed.
    due: VecDeque<GroupId>,
    /// Without keys there is one group even if there are no rows. Its worker opens it at the start.
    whole: Option<Keyed<Columns>>,
    journal: Option<Journal>,
    /// The pages that have been copied for the last snapshot, and not yet handed over.
    copied: Vec<Saved>,
}

impl Aggregate {
    /// Whether the group has a row in the result.
    fn is_present(&self, id: GroupId) -> bool {
        self.groups.rows[id] > 0 || self.grouping.keys.is_empty()
    }

    fn size(&self) -> Size {
        self.groups.size() + self.summaries.iter().map(|summary| summary.size()).sum()
    }

    /// How many groups may go into one batch.
    fn batch_groups(&self) -> usize {
        // The summaries keep their room for the ids of closed groups.
        let (keys, ids) = (self.groups.size(), self.groups.rows.len());
        rows_in_batch(keys.bytes / keys.rows.max(1) + (self.size().bytes - keys.bytes) / ids.max(1))
    }

    /// The group of each row, which is about to change.
    fn find(&mut self, rows: &Keyed<Columns>) -> Result<Vec<GroupId>> {
        let ids = self.groups.find(rows)?;
        self.summaries.iter_mut().for_each(|summary| summary.grow(self.groups.rows.len()));
        self.journal.iter_mut().for_each(|journal| journal.grow(self.groups.rows.len()));
        self.copy_pending(&ids)?;
        self.journal.iter_mut().for_each(|journal| journal.change(&ids));
        Ok(ids)
    }

    fn results(&self, ids: &[GroupId], sign: i64) -> Result<RecordBatch> {
        let mut columns = self.groups.keys(ids)?;
        for (summary, measure) in self.summaries.iter().zip(&self.grouping.measures) {
            columns.push(
                summary
                    .evaluate(ids)
                    .map_err(|error| error.at(format_args!("cannot compute {}", measure.name)))?,
            );
        }
        columns.push(Arc::new(Int64Array::from_value(sign, ids.len())));
        let columns = columns
            .iter()
            .zip(self.grouping.schema.fields())
            .map(|(column, field)| crate::conform(column, field.data_type()));
        batch_of(&self.grouping.schema, columns.collect::<Result<_>>()?, ids.len())
    }

    /// Forgets groups that have been taken.
    fn close(&mut self, ids: &[GroupId]) -> Result<()> {
        self.copy_pending(ids)?;
        self.journal.iter_mut().for_each(|journal| journal.remove(ids));
        self.summaries.iter_mut().for_each(|summary| ids.iter().for_each(|id| summary.clear(*id)));
        self.groups.free(ids);
        Ok(())
    }

    fn add(&mut self, rows: &RecordBatch, ids: &[GroupId]) -> Result<()> {
        let signs = rows
            .columns()
            .last()
            .filter(|_| self.grouping.can_be_deleted || self.grouping.is_weighted)
            .map(|signs| &signs.as_primitive::<Int64Type>().values()[..]);
        let ones = vec![1; if signs.is_some() { 0 } else { ids.len() }];
        let signs = signs.unwrap_or(&ones);
        ids.iter().zip(signs).for_each(|(id, sign)| self.groups.rows[*id] += sign);
        let mut summaries = self.summaries.iter_mut().zip(&self.grouping.measures);
        summaries.try_for_each(|(summary, measure)| measure.add(&mut **summary, rows, ids, signs))
    }

    /// Adds the rows, and emits how the result has changed.
    fn update(
        &mut self,
        rows: &RecordBatch,
        ids: &[GroupId],
        touched: &[GroupId],
        out: &mut Output,
    ) -> Result<()> {
        let presence = |own: &Self| Vec::from_iter(touched.iter().map(|id| own.is_present(*id)));
        let (before, was_present) = (self.results(touched, -1)?, presence(self));
        self.add(rows, ids)?;
        let (after, is_present) = (self.results(touched, 1)?, presence(self));
        let values = self.grouping.keys.len()..after.num_columns() - 1;
        let orders = values
            .map(|at| make_comparator(before.column(at), after.column(at), Default::default()));
        let orders: Vec<_> = orders.collect::<Result<_, _>>().map_err(Error::failed)?;
        let differs = |row: usize| {
            was_present[row] != is_present[row]
                || orders.iter().any(|order| order(row, row).is_ne())
        };
        let changed = |rows, presence: &[bool]| {
            filter_record_batch(
                rows,
                &BooleanArray::from_iter(
                    (0..touched.len()).map(|row| Some(presence[row] && differs(row))),
                ),
            )
        };
        let changes = changed(&before, &was_present).and_then(|old| {
            concat_batches(before.schema_ref(), [&old, &changed(&after, &is_present)?])
        });
        out.emit(0, Batch::new(Columns(changes.map_err(Error::failed)?)));
        Ok(())
    }

    fn push(&mut self, batch: Batch, out: &mut Output) -> Result<()> {
        let rows = batch.into_keyed::<Columns>()?;
        let (ids, rows) = (self.find(&rows)?, rows.into_rows().0);
        if !self.grouping.is_updating && !self.grouping.can_be_deleted {
            return self.add(&rows, &ids);
        }
        let mut touched = ids.clone();
        touched.sort_unstable();
        touched.dedup();
        if self.grouping.is_updating {
            self.update(&rows, &ids, &touched, out)?
        } else {
            self.add(&rows, &ids)?
        }
        touched.retain(|id| {
            !self.is_present(*id)
                && self.groups.rows[*id] == 0
                && self.summaries.iter().all(|summary| summary.is_blank(*id))
        });
        self.groups.take(&touched);
        self.close(&touched)
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if let Some(whole) = self.whole.take() {
            let ids = self.find(&whole)?;
            if self.grouping.is_updating {
                out.emit(0, Batch::new(Columns(self.results(&ids, 1)?)));
            }
        }
        let most = self.batch_groups();
        if self.due.is_empty() {
            self.due = self.groups.take_due(self.watermark, most).into();
        }
        let due = Vec::from_iter(self.due.drain(..self.due.len().min(most)));
        let present: Vec<_> = due
            .iter()
            .copied()
            .filter(|id| !self.grouping.is_updating && self.is_present(*id))
            .collect();
        if !present.is_empty() {
            out.emit(0, Batch::new(Columns(self.results(&present, 1)?)));
        }
        self.close(&due)?;
        Ok(if due.is_empty() { Progress::Idle } else { Progress::Busy })
    }
}

/// The state is behind a lock, so that the thread that stores a checkpoint can copy groups out.
struct Locked(Arc<Mutex<Aggregate>>);

impl Operator for Locked {
    fn push(&mut self, _port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        self.0.lock().push(batch, out)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.0.lock().watermark = watermarks[0];
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        self.0.lock().work(out)
    }

    fn hold(&self) -> EventTime {
        let own = self.0.lock();
        let is_holding = own.grouping.holds_watermark && own.watermark != EventTime::END;
        if is_holding { EventTime::START } else { EventTime::END }
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        self.0.lock().known_pages()
    }

    fn deferred_snapshot(&mut self) -> Deferred {
        let state = Arc::clone(&self.0);
        Box::new(std::iter::from_fn(move || {
            let mut own = state.lock();
            let pages = own.new_pages().transpose();
            MutexGuard::unlock_fair(own);
            pages
        }))
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.0.lock().all_pages()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        self.0.lock().restore(parts, share)
    }

    fn size(&self, _port: usize) -> Size {
        self.0.lock().size()
    }

    fn is_waiting(&self) -> bool {
        let own = self.0.lock();
        !own.grouping.is_updating && own.groups.size().rows > 0
    }
}
