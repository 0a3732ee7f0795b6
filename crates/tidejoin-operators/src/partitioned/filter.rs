//! Tells which right rows some left row can still want, once all the left rows are known.
//!
//! The ends of a key's reaches cut its times into gaps. A right row is wanted if it is no earlier than the
//! *floor* of its gap, which is the earliest start of the reaches that end with that gap or after it. If only the
//! last row of a reach counts, a right row also raises the floor to its own time.

use std::hint::{black_box, select_unpredictable};

use super::PARTITION_BITS;
use crate::{Error, EventTime, Keyed, Lists, Range, Result, Rows, same_bytes};

/// About how many gaps a bucket has.
const BUCKET_ROWS: usize = 2;
/// A search takes at least this many steps, so that most take the same number and no branch is mispredicted.
const LEAST_STEPS: u32 = if cfg!(test) { 1 } else { 4 };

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

#[derive(Clone, Copy)]
struct Gap {
    hash: u64,
    end: i64,
    floor: i64,
}

impl Gap {
    /// Stands before the first gap and after the last, and wants no row.
    const NONE: Self = Self { hash: 0, end: i64::MIN, floor: i64::MAX };
}

/// Orders by hash and then by time, in one comparison.
#[inline]
fn rank(hash: u64, time: i64) -> i128 {
    (i128::from(hash as i64) << 64) + i128::from(time as u64 ^ 1 << 63)
}

pub(super) struct Filter {
    deciding: Deciding,
    /// Where the gaps of each bucket start, and where the last ones end.
    bounds: Vec<u32>,
    /// By bucket and by [`rank`]. Keys that have the same hash share their gaps.
    gaps: Vec<Gap>,
    /// For each gap, those of the one key whose rows can raise its floor, or be dropped for being below it.
    key_bytes: Lists<u8>,
}

/// Spreads hashes over `count` buckets, in which the keys of a partition lie together. Bits 40 to 49 are left
/// out, since they choose the worker.
#[inline]
fn bucket_of(hash: u64, count: usize) -> usize {
    let spread = hash >> 50 << 50 | hash << 24 >> 14;
    ((u128::from(spread) * count as u128) >> 64) as usize
}

/// The reach of each left row, with its batch and its index there.
fn reaches<R: Rows>(
    left: &[&Keyed<R>],
    range: Range,
    deciding: Deciding,
) -> impl Iterator<Item = (Gap, (usize, usize))> {
    left.iter().enumerate().flat_map(move |(part, rows)| {
        rows.hashes.iter().zip(&rows.times).enumerate().map(move |(row, (&hash, &time))| {
            let (first, last) = rows.body.reach(row, time, range);
            let (floor, end) =
                if deciding == Deciding::Earliest { (last, first) } else { (first, last) };
            (Gap { hash, end: deciding.orient(end), floor: deciding.orient(floor) }, (part, row))
        })
    })
}

impl Filter {
    pub fn new<R: Rows>(left: &[&Keyed<R>], range: Range, deciding: Deciding) -> Result<Self> {
        let count: usize = left.iter().map(|rows| rows.count()).sum();
        u32::try_from(count + 2)
            .map_err(|_| Error::failed("a worker has too many left rows. Raise --workers"))?;
        let (buckets, mut total) = (count / BUCKET_ROWS + 1, 1);
        let (mut bounds, mut gaps) = (vec![0; buckets + 1], vec![Gap::NONE; count + 2]);
        bounds[0] = total;
        let (ends, hashes) = (&mut bounds[1..], left.iter().flat_map(|rows| &rows.hashes));
        hashes.for_each(|hash| ends[bucket_of(*hash, buckets)] += 1);
        ends.iter_mut().for_each(|end| total += std::mem::replace(end, total));
        reaches(left, range, deciding).for_each(|(gap, _)| {
            let next = &mut ends[bucket_of(gap.hash, buckets)];
            gaps[*next as usize] = gap;
            *next += 1;
        });
        for [start, end] in bounds.array_windows() {
            let (own, mut later) = (&mut gaps[*start as usize..*end as usize], Gap::NONE);
            own.sort_unstable_by_key(|gap| rank(gap.hash, gap.end));
            for gap in own.iter_mut().rev() {
                gap.floor =
                    if gap.hash == later.hash { gap.floor.min(later.floor) } else { gap.floor };
                later = *gap;
            }
        }

        let mut filter = Self { deciding, bounds, key_bytes: Lists::empty(gaps.len()), gaps };
        let bytes = Vec::from_iter(left.iter().map(|rows| &rows.body.key_bytes));
        let any_row = reaches(left, range, deciding).next().filter(|_| filter.raises_floors());
        if let Some((_, any)) = any_row.filter(|_| bytes.iter().any(|own| !own.is_blank())) {
            let mut owners = vec![any; filter.gaps.len()];
            for (Gap { hash, end, .. }, owner) in reaches(left, range, deciding) {
                owners[filter.search(filter.bucket(hash), hash, end)] = owner;
            }
            filter.key_bytes = Lists::gather(&bytes, &owners)?;
        }
        Ok(filter)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.bounds[..]) + size_of_val(&self.gaps[..]) + self.key_bytes.bytes()
    }

    /// Whether a row that it has kept can be superseded later.
    pub fn raises_floors(&self) -> bool {
        self.deciding != Deciding::All
    }

    /// Where the gaps of a hash's bucket start and end.
    #[inline]
    fn bucket(&self, hash: u64) -> [u32; 2] {
        let at = bucket_of(hash, self.bounds.len() - 1);
        [self.bounds[at], self.bounds[at + 1]]
    }

    /// The first gap of a bucket that is not before this hash and time, or else the one after its last.
    #[inline]
    fn search(&self, [start, end]: [u32; 2], hash: u64, time: i64) -> usize {
        let (mut at, mut choices) = (start as usize, (end - start) as usize + 1);
        let mut step = || {
            let half = choices / 2;
            let gap = &self.gaps[at + half - 1];
            at = select_unpredictable(rank(gap.hash, gap.end) < rank(hash, time), at + half, at);
            choices -= half;
            choices
        };
        (1..LEAST_STEPS).for_each(|_| _ = step());
        while step() > 1 {}
        at
    }

    /// Reads a partition's gaps in order, which is several times as quick as to fetch each when it is needed.
    fn warm(&self, partition: usize) {
        let first = (partition as u64) << (u64::BITS - PARTITION_BITS);
        let [first, last] = [first, first | u64::MAX >> PARTITION_BITS]
            .map(|hash| bucket_of(hash, self.bounds.len() - 1));
        let bounds = &self.bounds[first..=last + 1];
        let gaps = &self.gaps[self.bounds[first] as usize..self.bounds[last + 1] as usize];
        let bounds = bounds.iter().step_by(16).map(|bound| u64::from(*bound));
        black_box(bounds.chain(gaps.iter().step_by(2).map(|gap| gap.hash)).fold(0, u64::max));
    }

    /// Keeps those of a partition's right rows that are wanted. Each is given by its batch and its index there.
    pub fn retain<R: Rows>(
        &mut self,
        partition: usize,
        batches: &[Keyed<R>],
        picks: &mut Vec<(usize, usize)>,
    ) {
        self.warm(partition);
        // In three short loops, the processor can overlap more rows than in one long one.
        let probes = Vec::from_iter(picks.iter().map(|&(part, row)| {
            let (hash, time) = (batches[part].hashes[row], batches[part].times[row]);
            (self.bucket(hash), hash, self.deciding.orient(time))
        }));
        let found = probes.iter().map(|&(bucket, hash, time)| self.search(bucket, hash, time));
        let (found, raises, mut count) = (Vec::from_iter(found), self.raises_floors(), 0);
        let mut bytes = batches.iter().map(|rows| &rows.body.key_bytes).chain([&self.key_bytes]);
        let has_bytes = raises && bytes.any(|bytes| !bytes.is_blank());
        for (index, ((_, hash, time), at)) in probes.into_iter().zip(found).enumerate() {
            let (gap, (part, row)) = (&mut self.gaps[at], picks[index]);
            // Neither outcome is the usual one, so there is no branch on it.
            let is_within = (gap.hash == hash) & (time <= gap.end);
            let mut is_wanted = is_within & (gap.floor <= time);
            if has_bytes && !same_bytes(self.key_bytes.get(at), batches[part].key(row).1) {
                is_wanted = is_within;
            } else if raises {
                gap.floor = select_unpredictable(is_wanted, time, gap.floor);
            }
            picks[count] = (part, row);
            count += usize::from(is_wanted);
        }
        picks.truncate(count);
    }
}
