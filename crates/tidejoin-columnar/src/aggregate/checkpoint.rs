//! Groups as the pages of a checkpoint, and back.
//!
//! Each page is one piece for each slot. Slot 0 has a row for each group, with its number of rows,
//! and its marks flag the groups that a later page supersedes. Slot `n` has the state of the `n`th
//! aggregate.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use tidejoin_operators::{
    Batch, Contents, Flags, Keyed, Part, Redistribution, Result, Saved, Share, decode,
};

use super::Aggregate;
use super::groups::GroupId;
use super::journal::PAGE_GROUPS;
use crate::keys::keys;
use crate::{Columns, unnamed};

fn piece(slot: usize, contents: Contents, marks: Vec<u8>) -> Saved {
    Saved { slot, redistribution: Redistribution::ByKey, contents, marks }
}

impl Aggregate {
    /// State as rows that start with their group's keys.
    fn keyed(&self, owners: &[GroupId], more: Vec<ArrayRef>) -> Result<Batch> {
        let key_columns = self.groups.keys(owners)?;
        let keys = keys(&key_columns, owners.len(), true)?;
        let rows = Columns(unnamed([key_columns, more].concat(), owners.len())?);
        Ok(Batch::keyed(Keyed::new(
            rows,
            keys,
            owners.iter().map(|id| self.groups.time(*id)).collect(),
        )))
    }

    /// Copies the groups among `ids` that the last snapshot still needs.
    pub(super) fn copy_pending(&mut self, ids: &[GroupId]) -> Result<()> {
        if self.journal.as_ref().is_some_and(|journal| journal.has_pending()) {
            ids.chunks(PAGE_GROUPS).try_for_each(|ids| self.copy_page(ids))?;
        }
        Ok(())
    }

    fn copy_page(&mut self, ids: &[GroupId]) -> Result<()> {
        let Some((page, ids)) = self.journal.as_mut().and_then(|journal| journal.page_of(ids))
        else {
            return Ok(());
        };
        let pieces = self.page(page, &ids)?;
        self.copied.extend(pieces);
        Ok(())
    }

    fn page(&self, number: u64, ids: &[GroupId]) -> Result<Vec<Saved>> {
        let counts = Int64Array::from_iter_values(ids.iter().map(|id| self.groups.rows[*id]));
        let mut slots = vec![self.keyed(ids, vec![Arc::new(counts)])?];
        for summary in &self.summaries {
            let (owners, columns) = summary.save(ids)?;
            slots.push(self.keyed(&owners, columns)?);
        }
        let pieces = slots.into_iter().enumerate();
        Ok(pieces
            .map(|(slot, rows)| piece(slot, Contents::Page(number, rows), Vec::new()))
            .collect())
    }

    /// Gives up every group, a page at a time. The last snapshot still gets those that it has yet to copy.
    pub(super) fn all_pages(&mut self) -> Result<Vec<Saved>> {
        let ids = Vec::from_iter(self.due.iter().copied().chain(self.groups.ids()));
        let mut pieces = Vec::new();
        for (number, ids) in (0..).zip(ids.chunks(self.batch_groups())) {
            pieces.extend(self.page(number, ids)?);
            self.close(ids)?;
        }
        Ok(pieces)
    }

    /// Ends the epoch, and returns the pages of earlier checkpoints that this one still needs.
    pub(super) fn known_pages(&mut self) -> Result<Vec<Saved>> {
        let pages = self.journal.as_mut().map_or(Ok(Vec::new()), |journal| journal.snapshot())?;
        let slots = 0..=self.summaries.len();
        let pieces = pages.into_iter().flat_map(|(page, mut marks)| {
            slots
                .clone()
                .map(move |slot| piece(slot, Contents::Known(page), std::mem::take(&mut marks)))
        });
        Ok(pieces.collect())
    }

    /// The next of the pages that are new in the last snapshot, until there are no more.
    pub(super) fn new_pages(&mut self) -> Result<Option<Vec<Saved>>> {
        if self.copied.is_empty()
            && let Some(journal) = &mut self.journal
        {
            let ids = journal.take_pending();
            self.copy_page(&ids)?;
        }
        Ok(Some(std::mem::take(&mut self.copied)).filter(|pieces| !pieces.is_empty()))
    }

    pub(super) fn restore(&mut self, parts: Vec<Part>, share: Share) -> Result<()> {
        self.whole = None;
        let key = |rows: &Keyed<Columns>, row| (rows.key(row).0, rows.key(row).1.to_vec());
        // The keys that are superseded in the page that is being read.
        let mut superseded = HashSet::new();
        for Part { slot, mut rows, marks } in parts {
            if slot == 0 && marks.is_empty() {
                superseded.clear();
            } else if slot == 0 {
                let (all, flags) =
                    (rows.into_keyed::<Columns>()?, decode::<Flags>(&mut &marks[..])?);
                let flagged = (0..all.times().len()).filter(|row| flags.get(*row));
                superseded = flagged.map(|row| key(&all, row)).collect();
                rows = Batch::keyed(all);
            }
            let (rows, _) = Keyed::<Columns>::restored(rows, share, |rows, row| {
                superseded.is_empty() || !superseded.contains(&key(rows, row))
            })?;
            let (ids, columns) =
                (self.find(&rows)?, &rows.rows().0.columns()[self.grouping.keys.len()..]);
            match slot.checked_sub(1) {
                Some(measure) => self.summaries[measure].load(&ids, columns)?,
                None => {
                    let counts = ids.iter().zip(columns[0].as_primitive::<Int64Type>().values());
                    counts.for_each(|(id, count)| self.groups.rows[*id] = *count);
                }
            }
        }
        Ok(())
    }
}
