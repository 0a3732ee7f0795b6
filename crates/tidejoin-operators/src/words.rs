//! Numbers in bulk, as little-endian bytes: several times as fast as MessagePack.

use crate::{Error, Result};

/// A number of a fixed width.
pub trait Word: Copy + Default + Send + 'static {
    /// Writes its bytes over as many.
    fn put(self, out: &mut [u8]);

    /// The number with these bytes, which are as many as its size.
    fn from_bytes(bytes: &[u8]) -> Self;

    /// Appends the bytes of all these.
    fn put_all(words: &[Self], out: &mut Vec<u8>);
}

macro_rules! words {
    ($($number:ty),*) => {$(
        impl Word for $number {
            #[inline]
            fn put(self, out: &mut [u8]) {
                out.copy_from_slice(&self.to_le_bytes());
            }

            #[inline]
            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().unwrap_or_default())
            }

            fn put_all(words: &[Self], out: &mut Vec<u8>) {
                out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            }
        }
    )*};
}

words!(u8, u32, u64, i64);

/// The numbers of 8 bytes that some strings of bytes all have at the same offsets.
#[derive(Clone, Copy)]
pub struct PackedWords<'a> {
    pub(crate) bytes: &'a [u8],
    /// Where each string starts. If that is empty, they all have the `width`.
    pub(crate) starts: &'a [u32],
    pub(crate) width: usize,
    pub(crate) offsets: &'a [usize],
}

impl PackedWords<'_> {
    /// Those of the first string alone.
    pub(crate) fn first(self) -> Self {
        Self { starts: &[0], ..self }
    }

    /// What `map` makes of the number that each string has at this offset.
    #[inline(never)]
    pub(crate) fn map(self, at: usize, map: impl Fn(u64) -> u64) -> Vec<u64> {
        let word = |bytes: &[u8]| map(u64::from_ne_bytes(bytes.try_into().unwrap_or_default()));
        if self.starts.is_empty() {
            return self
                .bytes
                .chunks_exact(self.width.max(1))
                .map(|own| word(&own[at..at + 8]))
                .collect();
        }
        let places = self.starts.iter().map(|start| *start as usize + at);
        places.map(|at| word(&self.bytes[at..at + 8])).collect()
    }
}

pub(crate) fn put_words<W: Word>(words: impl ExactSizeIterator<Item = W>, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + words.len() * size_of::<W>(), 0);
    out[start..].chunks_exact_mut(size_of::<W>()).zip(words).for_each(|(out, word)| word.put(out));
}

/// Reads `count` numbers, and moves `bytes` past them.
pub(crate) fn take_words<W: Word>(bytes: &mut &[u8], count: usize) -> Result<Vec<W>> {
    let taken = bytes.split_off(..count.saturating_mul(size_of::<W>()));
    let taken = taken.ok_or_else(|| Error::failed("encoded rows end too soon"))?;
    Ok(taken.chunks_exact(size_of::<W>()).map(W::from_bytes).collect())
}
