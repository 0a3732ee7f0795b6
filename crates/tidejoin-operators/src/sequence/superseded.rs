//! Drops, as a batch arrives, the right rows that no left row of an ASOF join can choose.
//!
//! A row is *superseded* if a later one has its key, and no left row with that key ends between the two. That
//! holds whatever other batches bring. Dropping it is only a saving, so any row may be kept.

use super::sequencer::Sequencer;
use crate::store::{Timed, sort_by_time};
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
    let is_kept = if rows.times.is_sorted() {
        let count = rows.times.partition_point(|time| *time <= known);
        mark_kept(&rows, left, &rows.times[..count], |at| at)
    } else {
        let mut order = Vec::from_iter(rows.times.iter().copied().zip(0..));
        sort_by_time(&mut order);
        let times = order.iter().map(|(time, _)| *time).take_while(|time| *time <= known);
        mark_kept(&rows, left, &Vec::from_iter(times), |at| order[at].1 as usize)
    };
    let (mut kept, mut count) = (vec![0; rows.count()], 0);
    for (row, is_kept) in (0..).zip(is_kept) {
        kept[count] = row;
        count += usize::from(is_kept);
    }
    rows.select(&kept[..count])
}

/// Whether to keep each row. Only those with these ascending `times` are looked at, of which `row_of` gives the indices.
#[inline(never)]
fn mark_kept<R: Rows>(
    rows: &Keyed<R>,
    left: &Sequencer<R>,
    times: &[EventTime],
    row_of: impl Fn(usize) -> usize,
) -> Vec<bool> {
    let mut is_kept = vec![true; rows.count()];
    let Some(ends) = left.waiting_within(times[0]..times[times.len() - 1], rows.count()) else {
        return is_kept;
    };
    let with_hash = |(end, id): Timed| (end, left.log.entry(id).hash);
    let mut ends = Vec::from_iter(ends.into_iter().map(with_hash));
    let (hashes, has_bytes) = (&rows.hashes[..], !rows.body.key_bytes.is_blank());

    // Going back in time, a slot has a later row's hash, unless a left row has ended since. The slot itself
    // tells the last bit of a hash, so that bit can say that it is in use.
    let (mut later, mut later_rows) = ([0; SLOTS], vec![0; if has_bytes { SLOTS } else { 0 }]);
    let (slot_of, mut noted) = (|hash: u64| hash as usize % SLOTS, times.len());
    for (at, &time) in times.iter().enumerate().rev() {
        // Rows at one time do not supersede each other, since their positions decide among them.
        while times[noted - 1] > time {
            noted -= 1;
            let row = row_of(noted);
            later[slot_of(hashes[row])] = hashes[row] | 1;
            if has_bytes {
                later_rows[slot_of(hashes[row])] = row as u32;
            }
        }
        while let Some((_, hash)) = ends.pop_if(|(end, _)| *end >= time) {
            later[slot_of(hash)] = 0;
        }
        let (row, hash) = (row_of(at), hashes[row_of(at)]);
        let is_same =
            || same_bytes(rows.key(later_rows[slot_of(hash)] as usize).1, rows.key(row).1);
        is_kept[row] = !((later[slot_of(hash)] == hash | 1) & (!has_bytes || is_same()));
    }
    is_kept
}
