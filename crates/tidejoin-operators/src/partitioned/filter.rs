//! Tells which right rows some left row can still want, once all the left rows are known.
//!
//! The ends of a key's reaches cut its times into gaps. A right row is wanted if it is no earlier than the
//! *floor* of its gap, which is the earliest start of the reaches that end with that gap or after it. If only the
//! last row of a reach counts, a right row also raises the floor to its own time.

use std::hint::{black_box, select_unpredictable};

use super::PARTITION_BITS;
use crate::store::counting_sort;
use crate::{Error, EventTime, Keyed, Lists, Range, Result, Rows, same_bytes};

/// About how many gaps a bucket has.
const BUCKET_ROWS: usize = 2;
/// How many tags are compared at once.
const WINDOW: usize = if cfg!(test) { 4 } else { 16 };
/// How many bits of a tag come from the time. The others are the lowest of the hash.
const TIME_BITS: u32 = 20;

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
    /// Stands after the last gap, and wants no row.
    const NONE: Self = Self { hash: 0, end: i64::MIN, floor: i64::MAX };
}

/// Orders by hash, starting with the bits that a tag has, and then by time, in one comparison.
#[inline]
fn rank(hash: u64, time: i64) -> i128 {
    let hash = hash.rotate_right(i32::BITS - TIME_BITS);
    (i128::from(hash as i64) << 64) + i128::from(time as u64 ^ 1 << 63)
}

/// Fits times into the bits that a tag has for them.
struct Scale {
    first: i64,
    last: i64,
    shift: u32,
}

impl Scale {
    fn of(gaps: &[Gap]) -> Self {
        let ends = gaps.iter().map(|gap| gap.end);
        let (first, last) = (ends.clone().min().unwrap_or(0), ends.max().unwrap_or(0));
        let bits = u64::BITS - last.abs_diff(first).leading_zeros();
        Self { first, last, shift: bits.saturating_sub(TIME_BITS) }
    }

    /// A rough [`rank`]: of two times of one key, the later never has the lesser tag.
    #[inline]
    fn tag(&self, hash: u64, time: i64) -> i32 {
        let time = time.max(self.first).min(self.last).wrapping_sub(self.first) as u64;
        (hash << TIME_BITS | time >> self.shift) as i32
    }
}

pub(super) struct Filter {
    deciding: Deciding,
    /// Where the gaps of each bucket start, and where the last ones end.
    bounds: Vec<u32>,
    /// By bucket and by [`rank`]. Keys that have the same hash share their gaps.
    gaps: Vec<Gap>,
    /// For each gap, the greatest tag of its bucket up to there. A window's worth more follow the last.
    tags: Vec<i32>,
    scale: Scale,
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
) -> impl Iterator<Item = (Gap, (usize, usize))> + Clone {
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
        u32::try_from(count + 1)
            .map_err(|_| Error::failed("a worker has too many left rows. Raise --workers"))?;
        let (buckets, mut gaps) = (count / BUCKET_ROWS + 1, vec![Gap::NONE; count + 1]);
        let unsorted = reaches(left, range, deciding).map(|(gap, _)| gap);
        let bounds =
            counting_sort(unsorted, |gap| bucket_of(gap.hash, buckets), buckets, &mut gaps);
        let bounds = Vec::from_iter(bounds.iter().map(|bound| *bound as u32));
        let (scale, mut tags) = (Scale::of(&gaps[..count]), Vec::with_capacity(count + WINDOW));
        for [start, end] in bounds.array_windows() {
            let (own, mut later) = (&mut gaps[*start as usize..*end as usize], Gap::NONE);
            own.sort_unstable_by_key(|gap| rank(gap.hash, gap.end));
            for gap in own.iter_mut().rev() {
                gap.floor =
                    if gap.hash == later.hash { gap.floor.min(later.floor) } else { gap.floor };
                later = *gap;
            }
            let mut greatest = i32::MIN;
            tags.extend(own.iter().map(|gap| {
                greatest = greatest.max(scale.tag(gap.hash, gap.end));
                greatest
            }));
        }
        tags.extend([0; WINDOW]);

        let key_bytes = Lists::empty(gaps.len());
        let mut filter = Self { deciding, bounds, gaps, tags, scale, key_bytes };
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
        size_of_val(&self.bounds[..])
            + size_of_val(&self.gaps[..])
            + size_of_val(&self.tags[..])
            + self.key_bytes.bytes()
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

    /// The first of these gaps that is not before this hash and time, or else the one after the last.
    #[inline(never)]
    fn search(&self, [start, end]: [u32; 2], hash: u64, time: i64) -> usize {
        let gaps = &self.gaps[start as usize..end as usize];
        start as usize + gaps.partition_point(|gap| rank(gap.hash, gap.end) < rank(hash, time))
    }

    /// Skips those of the first gaps of a bucket whose tags show that a row is not in them. That is nearly
    /// always all that [`search`](Self::search) would skip, and takes a few vector instructions.
    #[inline(always)]
    fn skip(&self, [start, end]: [u32; 2], hash: u64, time: i64) -> [u32; 2] {
        let (tags, tag) = (&self.tags[start as usize..][..WINDOW], self.scale.tag(hash, time));
        let length = (end - start).min(WINDOW as u32) as i32;
        let is_before = |at: usize| u32::from((tags[at] < tag) & ((at as i32) < length));
        [start + (0..WINDOW).map(is_before).sum::<u32>(), end]
    }

    /// Reads a partition's gaps in order, which is several times as quick as to fetch each when it is needed.
    fn warm(&self, partition: usize) {
        let first = (partition as u64) << (u64::BITS - PARTITION_BITS);
        let [first, last] = [first, first | u64::MAX >> PARTITION_BITS]
            .map(|hash| bucket_of(hash, self.bounds.len() - 1));
        let bounds = &self.bounds[first..=last + 1];
        let own = self.bounds[first] as usize..self.bounds[last + 1] as usize;
        black_box(bounds.iter().step_by(16).max());
        black_box(self.tags[own.clone()].iter().step_by(16).max());
        black_box(self.gaps[own].iter().step_by(2).map(|gap| gap.hash).max());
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
        let found = probes.iter().map(|&(bucket, hash, time)| self.skip(bucket, hash, time));
        let (found, raises, mut count) = (Vec::from_iter(found), self.raises_floors(), 0);
        let mut bytes = batches.iter().map(|rows| &rows.body.key_bytes).chain([&self.key_bytes]);
        let has_bytes = raises && bytes.any(|bytes| !bytes.is_blank());
        for (index, ((_, hash, time), rest)) in probes.into_iter().zip(found).enumerate() {
            let (mut at, first) = (rest[0] as usize, &self.gaps[rest[0] as usize]);
            if (rest[0] < rest[1]) & (rank(first.hash, first.end) < rank(hash, time)) {
                at = self.search(rest, hash, time);
            }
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
