//! Tells which right rows some left row can still want, once all the left rows are known.
//!
//! The ends of a key's reaches cut its times into gaps. A right row is wanted if it is no earlier than the
//! *floor* of its gap, which is the earliest start of the reaches that end with that gap or after it. If only the
//! last row of a reach counts, a right row also raises the floor to its own time.

use std::hint::select_unpredictable;

use crate::{Error, EventTime, Keyed, Lists, Range, Result, Rows, prefetch, same_bytes};

/// How many rows before its turn a row's memory is asked for.
const AHEAD: usize = 16;
/// Left rows are dealt into buckets of about this many, and each is then sorted within the cache.
const BUCKET_ROWS: usize = if cfg!(test) { 8 } else { 32 };

/// Which of the right rows in a left row's reach can decide its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deciding {
    /// Any.
    All,
    /// Only those with the latest time.
    Latest,
    /// Only those with the earliest time.
    Earliest,
}

impl Deciding {
    /// Turns time around if the earliest row decides, so that the latest always does.
    #[inline]
    fn orient(self, time: EventTime) -> i64 {
        if self == Self::Earliest { !time.0 } else { time.0 }
    }
}

#[derive(Clone, Copy, Default)]
struct Gap {
    end: i64,
    floor: i64,
}

/// A key's hash, and where its gaps start and end. A free slot has no gaps.
#[derive(Clone, Copy, Default)]
struct Slot(u64, u32, u32);

pub(super) struct Filter {
    deciding: Deciding,
    /// Open addressing, at most half full.
    slots: Vec<Slot>,
    /// By key, and then in the order of their ends.
    gaps: Vec<Gap>,
    /// For each gap.
    key_bytes: Lists<u8>,
}

/// Spreads hashes over `count` buckets, in which the keys of a partition lie together. Bits 40 to 49 are left
/// out, since they choose the worker.
#[inline]
fn bucket_of(hash: u64, count: usize) -> usize {
    let spread = hash >> 50 << 50 | hash << 24 >> 14;
    ((u128::from(spread) * count as u128) >> 64) as usize
}

/// A left row's hash, its reach, and its batch and its index there.
type LeftRow = (u64, Gap, [u32; 2]);

/// The left rows with those of a bucket together, and where each bucket ends.
fn by_bucket<R: Rows>(
    left: &[&Keyed<R>],
    range: Range,
    deciding: Deciding,
) -> (Vec<LeftRow>, Vec<usize>) {
    let count: usize = left.iter().map(|rows| rows.count()).sum();
    let mut ends = vec![0; count / BUCKET_ROWS + 1];
    let (buckets, mut total) = (ends.len(), 0);
    left.iter().flat_map(|rows| &rows.hashes).for_each(|hash| ends[bucket_of(*hash, buckets)] += 1);
    ends.iter_mut().for_each(|end| total += std::mem::replace(end, total));
    let mut found = vec![Default::default(); count];
    for (part, rows) in (0..).zip(left) {
        for (row, (&hash, &time)) in (0..).zip(rows.hashes.iter().zip(&rows.times)) {
            let (first, last) = rows.body.reach(row as usize, time, range);
            let (floor, end) =
                if deciding == Deciding::Earliest { (last, first) } else { (first, last) };
            let gap = Gap { end: deciding.orient(end), floor: deciding.orient(floor) };
            let next = &mut ends[bucket_of(hash, buckets)];
            found[*next] = (hash, gap, [part, row]);
            *next += 1;
        }
    }
    (found, ends)
}

impl Filter {
    pub fn new<R: Rows>(left: &[&Keyed<R>], range: Range, deciding: Deciding) -> Result<Self> {
        let (mut found, ends) = by_bucket(left, range, deciding);
        u32::try_from(found.len())
            .map_err(|_| Error::failed("a worker has too many left rows. Raise --workers"))?;
        let bytes = Vec::from_iter(left.iter().map(|rows| &rows.body.key_bytes));
        let has_bytes = bytes.iter().any(|bytes| !bytes.is_blank());
        let key = |&(hash, _, [part, row]): &LeftRow| {
            (hash, has_bytes.then(|| bytes[part as usize].get(row as usize)))
        };
        for (start, end) in std::iter::once(&0).chain(&ends).zip(&ends) {
            found[*start..*end].sort_unstable_by_key(|own| (key(own), own.1.end));
        }

        let (mut keys, mut gaps) = (Vec::new(), Vec::from_iter(found.iter().map(|own| own.1)));
        for same in found.chunk_by(|a, b| key(a) == key(b)) {
            let start = keys.last().map_or(0, |Slot(.., end)| *end);
            keys.push(Slot(same[0].0, start, start + same.len() as u32));
            let mut floor = i64::MAX;
            for gap in gaps[start as usize..][..same.len()].iter_mut().rev() {
                floor = floor.min(gap.floor);
                gap.floor = floor;
            }
        }
        let mut slots = vec![Slot::default(); 2 * keys.len() + 1];
        for key in keys {
            let mut at = bucket_of(key.0, slots.len());
            while slots[at].2 > 0 {
                at = (at + 1) % slots.len();
            }
            slots[at] = key;
        }
        let places = found.iter().map(|(.., [part, row])| (*part as usize, *row as usize));
        let key_bytes = match has_bytes {
            true => Lists::gather(&bytes, &Vec::from_iter(places))?,
            false => Lists::empty(gaps.len()),
        };
        Ok(Self { deciding, slots, gaps, key_bytes })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of_val(&self.gaps[..]) + self.key_bytes.bytes()
    }

    /// Where the gaps of the first key are that has this hash, and whose first gap passes `is_same`.
    #[inline]
    fn find(&self, hash: u64, is_same: impl Fn(usize) -> bool) -> std::ops::Range<usize> {
        let mut at = bucket_of(hash, self.slots.len());
        loop {
            let Slot(own, start, end) = self.slots[at];
            if end == 0 || (own == hash && is_same(start as usize)) {
                return start as usize..end as usize;
            }
            at = if at + 1 < self.slots.len() { at + 1 } else { 0 };
        }
    }

    /// Of rows that it has selected, those that no later one has superseded.
    pub fn reselect<R: Rows>(&mut self, batches: Vec<Keyed<R>>) -> Result<Vec<Keyed<R>>> {
        let mut picks = Vec::new();
        for (part, rows) in batches.iter().enumerate() {
            picks.extend(self.select(rows).into_iter().map(|row| (part, row as usize)));
        }
        picks
            .chunks(Keyed::batch_rows(&batches))
            .map(|picks| Keyed::gather(&batches, picks))
            .collect()
    }

    /// The indices of the rows that are wanted.
    pub fn select<R: Rows>(&mut self, right: &Keyed<R>) -> Vec<u32> {
        let has_bytes = !self.key_bytes.is_blank() || !right.body.key_bytes.is_blank();
        let spans = right.hashes.iter().enumerate().map(|(row, hash)| {
            if let Some(coming) = right.hashes.get(row + AHEAD) {
                prefetch(&self.slots[bucket_of(*coming, self.slots.len())]);
            }
            self.find(*hash, |gap| {
                !has_bytes || same_bytes(self.key_bytes.get(gap), right.key(row).1)
            })
        });
        let (spans, mut wanted, mut count) = (Vec::from_iter(spans), vec![0; right.count()], 0);
        let raises = self.deciding != Deciding::All;
        for (row, (span, time)) in spans.iter().zip(&right.times).enumerate() {
            if let Some(coming) = spans.get(row + AHEAD).filter(|coming| !coming.is_empty()) {
                for at in [coming.start, coming.start.midpoint(coming.end), coming.end - 1] {
                    prefetch(&self.gaps[at].end);
                }
            }
            let (gaps, time) = (&mut self.gaps[span.clone()], self.deciding.orient(*time));
            let at = gaps.partition_point(|gap| gap.end < time).min(gaps.len().saturating_sub(1));
            if let Some(gap) = gaps.get_mut(at) {
                // Neither outcome is the usual one, so there is no branch on it.
                let is_wanted = (gap.floor <= time) & (time <= gap.end);
                if raises {
                    gap.floor = select_unpredictable(is_wanted, time, gap.floor);
                }
                wanted[count] = row as u32;
                count += usize::from(is_wanted);
            }
        }
        wanted.truncate(count);
        wanted
    }
}
