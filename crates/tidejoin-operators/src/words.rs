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
