//! Sorts rows by time. The times of a batch are spread about evenly, so dealing them into buckets
//! nearly sorts them, several times as fast as comparing would.

use super::queue::Timed;
use crate::EventTime;

/// Up to this many rows are sorted by comparison.
const FEW: usize = if cfg!(test) { 3 } else { 32 };
/// More rows than this are first dealt into only a few buckets, so that each fits in the cache.
const MANY: usize = 1 << 16;
const FEW_BUCKETS: usize = 1 << 10;

/// Writes `items` to the start of `sorted`, stably, in the order of their buckets. Returns where each bucket
/// starts, and where the last one ends.
#[inline]
pub(crate) fn counting_sort<T>(
    items: impl Iterator<Item = T> + Clone,
    bucket: impl Fn(&T) -> usize,
    buckets: usize,
    sorted: &mut [T],
) -> Vec<usize> {
    let (mut bounds, mut total) = (vec![0; buckets + 1], 0);
    let ends = &mut bounds[1..];
    items.clone().for_each(|item| ends[bucket(&item)] += 1);
    ends.iter_mut().for_each(|end| total += std::mem::replace(end, total));
    items.for_each(|item| {
        let end = &mut ends[bucket(&item)];
        sorted[*end] = item;
        *end += 1;
    });
    bounds
}

/// A stable sort of numbers by the time beside each.
pub fn sort_by_time(rows: &mut [(EventTime, u64)]) {
    if rows.len() <= FEW {
        return rows.sort_by_key(|(time, _)| *time);
    } else if rows.is_sorted_by_key(|(time, _)| *time) {
        return;
    }
    let widen = |(least, most): (i64, i64), row: &Timed| (least.min(row.0.0), most.max(row.0.0));
    let (least, most) = rows.iter().fold((i64::MAX, i64::MIN), widen);
    let buckets = if rows.len() > MANY { FEW_BUCKETS } else { rows.len().next_power_of_two() };
    let shift = (most.abs_diff(least).ilog2() + 1).saturating_sub(buckets.ilog2());
    let bucket = |row: &Timed| (row.0.0.wrapping_sub(least) as u64 >> shift) as usize;
    let bounds = counting_sort(Vec::from(&*rows).iter().copied(), bucket, buckets, rows);
    let large = bounds.array_windows().filter(|[start, end]| end - start > FEW);
    large.for_each(|[start, end]| sort_by_time(&mut rows[*start..*end]));
    // An insertion sort, since no row is now more than `FEW` from its place.
    for next in 1..rows.len() {
        let (row, mut at) = (rows[next], next);
        while at > 0 && rows[at - 1].0 > row.0 {
            rows[at] = rows[at - 1];
            at -= 1;
        }
        rows[at] = row;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_the_stable_sort_of_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in (0..400).chain([MANY + 5]) {
            let bits = rng.u32(..64);
            let mut time = || match rng.u8(..40) {
                0 => [i64::MIN, i64::MAX][rng.usize(..2)],
                _ => rng.i64(..) >> bits,
            };
            let mut rows = Vec::from_iter((0..count as u64).map(|id| (EventTime(time()), id)));
            let mut expected = rows.clone();
            expected.sort_by_key(|(time, _)| *time);
            sort_by_time(&mut rows);
            assert_eq!(rows, expected);
        }
    }
}
