//! Drops, as a batch arrives, the right rows that no left row of an ASOF join can choose.
//!
//! A row is *superseded* if a later one has its key, and no left row with that key ends between the two. That
//! holds whatever other batches bring. Dropping it is only a saving, so any row may be kept.

use std::hint::select_unpredictable;

use super::sequencer::Sequencer;
use crate::store::sort_by_time;
use crate::{EventTime, Keyed, Result, Rows, same_bytes};

/// A smaller batch has too few rows with the same key.
const LEAST_ROWS: usize = if cfg!(test) { 2 } else { 256 };
/// Keys beyond about this many push each other out of the table.
const SLOTS: usize = if cfg!(test) { 4 } else { 4_096 };

/// The rows that are not superseded, given the `left` rows that wait. None that is yet to come ends before `known`.
pub(super) fn without_superseded<R: Rows>(
    rows: Keyed<R>,
    left: &Sequencer<R>,
    known: EventTime,
) -> Result<Keyed<R>> {
    if rows.count() < LEAST_ROWS || rows.times.iter().all(|time| *time > known) {
        return Ok(rows);
    }
    let mut order = Vec::from_iter(rows.times.iter().copied().zip(0..));
    sort_by_time(&mut order);
    order.truncate(order.partition_point(|(time, _)| *time <= known));
    let times = order[0].0..order[order.len() - 1].0;
    let Some(mut ends) = left.waiting_within(times, rows.count()) else { return Ok(rows) };

    // Going back in time, a slot has the last row that was kept, unless a left row has ended since.
    let (mut later, mut is_kept) = ([u32::MAX; SLOTS], vec![true; rows.count()]);
    let has_bytes = !rows.body.key_bytes.is_blank();
    for &(time, row) in order.iter().rev() {
        while let Some((_, id)) = ends.pop_if(|(end, _)| *end >= time) {
            later[left.log.entry(id).hash as usize % SLOTS] = u32::MAX;
        }
        let (row, hash) = (row as usize, rows.hashes[row as usize]);
        let slot = &mut later[hash as usize % SLOTS];
        // An empty slot stands for the row itself, which is not later.
        let next = select_unpredictable(*slot == u32::MAX, row, *slot as usize);
        let is_superseded = (rows.hashes[next] == hash)
            & (rows.times[next] > time)
            & (!has_bytes || same_bytes(rows.key(next).1, rows.key(row).1));
        *slot = select_unpredictable(is_superseded, next, row) as u32;
        is_kept[row] = !is_superseded;
    }
    let (mut kept, mut count) = (vec![0; rows.count()], 0);
    for (row, is_kept) in (0..).zip(is_kept) {
        kept[count] = row;
        count += usize::from(is_kept);
    }
    rows.select(&kept[..count])
}
