//! Finds the value of a given rank among a group's values, starting from where it last found one.
//! After a few changes that is only a few steps away.

use std::collections::BTreeMap;
use std::ops::Bound;

/// Values with their counts. One whose count is below zero is not there yet.
pub(super) type Counts = BTreeMap<Box<[u8]>, i64>;

pub(super) struct Finger {
    /// A value, which need not be there any more, and how many are below it.
    value: Vec<u8>,
    below: i64,
    pub total: i64,
    /// The most times that a value counts.
    most: i64,
}

impl Finger {
    pub fn new(is_distinct: bool) -> Self {
        Self { value: Vec::new(), below: 0, total: 0, most: if is_distinct { 1 } else { i64::MAX } }
    }

    pub fn clear(&mut self) {
        (self.value, self.below, self.total) = Default::default();
    }

    /// Takes note that the count of a value has changed.
    pub fn change(&mut self, value: &[u8], before: i64, after: i64) {
        let more = after.clamp(0, self.most) - before.clamp(0, self.most);
        self.total += more;
        self.below += if *value < *self.value { more } else { 0 };
    }

    /// The value that has `rank` others before it.
    pub fn seek<'a>(&mut self, counts: &'a Counts, rank: i64) -> Option<&'a [u8]> {
        let (own, mut below) = (&self.value[..], self.below);
        let (value, _) = if rank < below {
            counts.range::<[u8], _>((Bound::Unbounded, Bound::Excluded(own))).rfind(|(_, count)| {
                below -= (**count).clamp(0, self.most);
                below <= rank
            })
        } else {
            counts.range::<[u8], _>((Bound::Included(own), Bound::Unbounded)).find(|(_, count)| {
                let is_found = rank < below + self.most.min(**count);
                below += if is_found { 0 } else { (**count).clamp(0, self.most) };
                is_found
            })
        }?;
        (self.value, self.below) = (value.to_vec(), below);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_sorting_does_through_insertions_and_deletions() {
        let (mut rng, mut finger, mut counts) =
            (fastrand::Rng::with_seed(1), Finger::new(false), Counts::new());
        for _ in 0..5_000 {
            let (value, weight) = ([rng.u8(..20)], rng.i64(-2..3));
            let count = counts.entry(value.into()).or_default();
            let after = (*count + weight).clamp(-2, 4);
            finger.change(&value, std::mem::replace(count, after), after);
            counts.retain(|_, count| *count != 0);
            let sorted = counts.iter().flat_map(|(value, count)| (0..*count).map(|_| &**value));
            let (sorted, rank) = (Vec::from_iter(sorted), rng.i64(0..=finger.total));
            assert_eq!(finger.seek(&counts, rank), sorted.get(rank as usize).copied());
        }
    }
}
