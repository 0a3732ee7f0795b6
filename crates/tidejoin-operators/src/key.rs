//! Keys, their hashes, and which worker has them.
//!
//! Stored state is laid out by these functions, so none of them may ever change its results.

use xxhash_rust::xxh3::xxh3_64;

use crate::Lists;

/// Up to this many workers, each has whole *key groups*, of which there are as many.
const KEY_GROUPS: usize = 1_024;

/// How many of the last bits of a [`key_rank`] have no say in which of `workers` has the key.
#[inline]
fn ignored_bits(workers: usize) -> u32 {
    if workers <= KEY_GROUPS { 32 - KEY_GROUPS.ilog2() } else { 0 }
}

/// Which of `workers` has the key with this hash. Hash tables use the bits on either side of its group.
#[inline]
pub(crate) fn worker_of(hash: u64, workers: usize) -> usize {
    let bits = ignored_bits(workers);
    (((key_rank(hash) >> bits << bits) * workers as u64) >> 32) as usize
}

/// Where a key comes among all keys: its group, and then 22 more bits of its hash.
#[inline]
pub(crate) fn key_rank(hash: u64) -> u64 {
    u64::from((hash >> 18) as u32)
}

/// The keys of one worker, or a part of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// This worker's index.
    pub worker: usize,
    /// The number of workers.
    pub workers: usize,
    /// The first [`key_rank`] that it has, and the one after the last.
    ranks: (u64, u64),
}

impl Share {
    /// All the keys of one of `workers`.
    pub fn new(worker: usize, workers: usize) -> Self {
        let bits = ignored_bits(workers);
        let start =
            |worker: usize| ((worker as u64) << (32 - bits)).div_ceil(workers as u64) << bits;
        Self { worker, workers, ranks: (start(worker), start(worker + 1)) }
    }

    /// Whether it has the key with this hash.
    #[inline]
    pub fn has(self, hash: u64) -> bool {
        (self.ranks.0..self.ranks.1).contains(&key_rank(hash))
    }

    pub(crate) fn ranks(self) -> (u64, u64) {
        self.ranks
    }

    /// Its keys from the rank `start` up to `end`, if there are any.
    pub(crate) fn within(self, (start, end): (u64, u64)) -> Option<Self> {
        let ranks = (start.max(self.ranks.0), end.min(self.ranks.1));
        (ranks.0 < ranks.1).then_some(Self { ranks, ..self })
    }

    /// Up to `count` parts of about the same size, in order.
    pub(crate) fn divide(self, count: usize) -> impl Iterator<Item = Self> {
        let (start, width) = (self.ranks.0, self.ranks.1 - self.ranks.0);
        let edge = move |part: usize| start + width * part as u64 / count as u64;
        (0..count).filter_map(move |part| self.within((edge(part), edge(part + 1))))
    }
}

/// The finaliser of SplitMix64. No two words give the same hash.
#[inline]
pub(crate) fn mix(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// A 1, and then the bytes of a key that has fewer than 8.
#[inline]
fn short_word(key: &[u8]) -> u64 {
    key.iter().fold(1, |word, byte| word << 8 | u64::from(*byte))
}

/// The bytes of a key that has fewer than 8, which only its hash keeps.
pub fn short_key(hash: u64) -> impl Iterator<Item = u8> {
    // Undoes the steps of `mix`, from the last to the first.
    let word = (hash ^ (hash >> 31) ^ (hash >> 62)).wrapping_mul(0x3196_42b2_d24d_8ec3);
    let word = (word ^ (word >> 27) ^ (word >> 54)).wrapping_mul(0x96de_1b17_3f11_9089);
    let word = word ^ (word >> 30) ^ (word >> 60);
    word.to_be_bytes().into_iter().skip_while(|byte| *byte == 0).skip(1)
}

/// Whether the kept bytes of two keys with one hash are equal.
#[inline]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    // Mostly both are empty, and `memcmp` is very slow on a pointer to nothing.
    a.len() == b.len() && (a.is_empty() || a == b)
}

/// The key of each row in a batch. Two keys are equal if both their hashes and their bytes are.
///
/// A key that fits in a word is told from all others by its hash, so its bytes are not kept.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    pub(crate) hashes: Vec<u64>,
    pub(crate) bytes: Lists<u8>,
}

impl Keys {
    /// Keys of one word each. They are comparable only with others made this way.
    pub fn of_words(words: impl Iterator<Item = u64>) -> Self {
        let hashes: Vec<_> = words.map(mix).collect();
        Self { bytes: Lists::empty(hashes.len()), hashes }
    }

    /// No keys yet, and room for `count` with `bytes` in all.
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self { hashes: Vec::with_capacity(count), bytes: Lists::even(0, Vec::with_capacity(bytes)) }
    }

    /// Adds a key that belongs to `share`, and that is comparable with no other.
    pub fn push_for(&mut self, share: Share) {
        self.hashes.push(share.ranks.0 << 18);
        self.bytes.push(&[]);
    }

    /// The keys that [`push`](Self::push) would give for the pieces of `bytes` between these `ends`.
    pub fn of_slices(bytes: &[u8], ends: &[i32]) -> Self {
        let slices = || {
            ends.array_windows()
                .map(|[start, end]| (*start as u32 as usize, (end - start) as usize))
        };
        let are_short =
            ends.array_windows().fold(true, |all, [start, end]| all & (end - start < 8));
        let span = ends
            .first()
            .zip(ends.last())
            .map_or(0..0, |(first, last)| *first as usize..*last as usize);
        let word = |(start, length): (usize, usize)| match bytes
            .get(start..start + 8)
            .and_then(<[u8]>::first_chunk)
        {
            // Reads past the key, and shifts that out again.
            Some(chunk) => (1 << 63 | u64::from_be_bytes(*chunk) >> 1) >> (63 - 8 * length),
            None => short_word(&bytes[start..start + length]),
        };
        if are_short {
            return Self::of_words(slices().map(word));
        } else if slices().all(|(_, length)| length >= 8) {
            let hashes = slices().map(|(start, length)| xxh3_64(&bytes[start..start + length]));
            let bounds = ends.iter().map(|end| (*end as usize - span.start) as u32).collect();
            return Self {
                hashes: hashes.collect(),
                bytes: Lists::cut(bounds, bytes[span].to_vec()),
            };
        }
        let mut keys = Self::with_capacity(ends.len(), span.len());
        slices().for_each(|(start, length)| keys.push(&bytes[start..start + length]));
        keys
    }

    /// Adds a key, given in an encoding in which equal keys have equal bytes.
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        if key.len() < 8 {
            self.hashes.push(mix(short_word(key)));
            self.bytes.push(&[]);
        } else {
            self.hashes.push(xxh3_64(key));
            self.bytes.push(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_the_same_made_at_once_or_one_by_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for lengths in [0..8, 8..20, 0..20] {
            let (mut bytes, mut ends, mut singly) = (vec![7], vec![1], Keys::default());
            for _ in 0..200 {
                let key = Vec::from_iter((0..rng.usize(lengths.clone())).map(|_| rng.u8(..)));
                singly.push(&key);
                bytes.extend(key);
                ends.push(bytes.len() as i32);
            }
            let keys = Keys::of_slices(&bytes, &ends);
            assert_eq!(keys.hashes, singly.hashes);
            assert!((0..200).all(|row| keys.bytes.get(row) == singly.bytes.get(row)));
        }
    }

    #[test]
    fn a_key_is_in_its_workers_share_and_in_one_part_of_that() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let (hash, workers) =
                (rng.u64(..), [rng.usize(1..40), rng.usize(1_000..5_000)][rng.usize(..2)]);
            let owners = (0..workers).filter(|worker| Share::new(*worker, workers).has(hash));
            let owner = worker_of(hash, workers);
            assert_eq!(Vec::from_iter(owners), [owner]);
            let parts = Share::new(owner, workers).divide(rng.usize(1..70));
            assert_eq!(parts.filter(|part| part.has(hash)).count(), 1);
        }
    }

    #[test]
    fn hashes_and_groups_are_pinned() {
        let mut keys = Keys::of_words([7].into_iter());
        keys.push(b"JFK");
        keys.push(b"a longer key");
        let groups: Vec<_> = keys.hashes.iter().map(|hash| worker_of(*hash, KEY_GROUPS)).collect();
        assert_eq!(keys.hashes, [1346066267577507604, 4363642951368805784, 5489247971807720547]);
        assert_eq!(groups, [560, 710, 441]);
    }
}
