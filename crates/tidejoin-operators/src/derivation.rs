//! Hashes and times that need not be sent to another process, because it can compute them from the rows.
//!
//! The sender finds the formula by trying, and checks it on every row. So nothing rests on how a batch was keyed.

use serde::{Deserialize, Serialize};

use crate::key::mix;
use crate::words::PackedWords;
use crate::{Error, Result, Rows};

/// A word is hashed, or multiplied by the nanoseconds in a unit of time.
const SCALES: [Option<u64>; 5] = [None, Some(1), Some(1_000), Some(1_000_000), Some(1_000_000_000)];

/// How a number follows from the word that each row has at one offset.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Derivation {
    at: usize,
    scale: Option<u64>,
}

impl Derivation {
    /// One that gives just these numbers.
    pub fn find(rows: &impl Rows, numbers: impl Iterator<Item = u64> + Clone) -> Option<Self> {
        let (words, first) = (rows.packed_words()?, numbers.clone().next()?);
        let all = words.offsets.iter().flat_map(|at| SCALES.map(|scale| Self { at: *at, scale }));
        let mut likely = all.filter(|own| own.of_each(words.first()) == [first]);
        likely.find(|own| {
            let pairs = own.of_each(words).into_iter().zip(numbers.clone());
            pairs.fold(0, |differences, (derived, given)| differences | (derived ^ given)) == 0
        })
    }

    /// The number of each row.
    pub fn apply(self, rows: &impl Rows) -> Result<Vec<u64>> {
        let words = rows.packed_words().filter(|words| words.offsets.contains(&self.at));
        let words = words.ok_or_else(|| Error::failed("encoded rows lack their keys or times"))?;
        Ok(self.of_each(words))
    }

    fn of_each(self, words: PackedWords<'_>) -> Vec<u64> {
        match self.scale {
            Some(scale) => words.map(self.at, |word| word.wrapping_mul(scale)),
            None => words.map(self.at, mix),
        }
    }
}
