//! An opt-in wire codec that sends a value as its own memory.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;

use abomonation::Abomonation;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidejoin_operators::is_on_wire;

/// A value of fixed size that passes between processes as its bytes in memory. Anywhere else, as in
/// a snapshot, it is serialised as usual. It needs the `abomonation` feature.
///
/// ```
/// // SAFETY: an array of `u64` has no padding and no pointer, and any bytes are a valid one.
/// let reading = unsafe { tidejoin::Abomonated::new([1u64, 2, 3]) };
/// assert_eq!(reading[1], 2);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abomonated<T>(T);

impl<T: Abomonation + Copy> Abomonated<T> {
    /// Wraps a value.
    ///
    /// # Safety
    ///
    /// `T` must have no padding and hold no pointer or reference, and every process of the run must
    /// be the same binary. Nothing that is received is checked but its length. abomonation is unsound
    /// beyond these conditions (RUSTSEC-2021-0120).
    pub unsafe fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Abomonated<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Abomonation + Copy + Serialize> Serialize for Abomonated<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !is_on_wire() {
            return self.0.serialize(serializer);
        }
        let mut bytes = Vec::with_capacity(size_of::<T>());
        // SAFETY: whoever wrapped the value promised that it has no padding.
        unsafe { abomonation::encode(&self.0, &mut bytes) }.map_err(serde::ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }
}

struct Memory<T>(PhantomData<T>);

impl<T: Abomonation + Copy> Visitor<'_> for Memory<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", size_of::<T>())
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        if bytes.len() != size_of::<T>() {
            return Err(E::invalid_length(bytes.len(), &self));
        }
        // abomonation reads in place whatever the alignment, so the bytes get a place that suits `T`.
        let mut place = MaybeUninit::<T>::zeroed();
        // SAFETY: the place has this size, all its bytes are set, and nothing else refers to it.
        let aligned =
            unsafe { std::slice::from_raw_parts_mut(place.as_mut_ptr().cast::<u8>(), bytes.len()) };
        aligned.copy_from_slice(bytes);
        // SAFETY: bytes on the wire were written from a `T` by this same binary.
        let decoded = unsafe { abomonation::decode::<T>(aligned) };
        decoded.map(|(value, _)| *value).ok_or_else(|| E::invalid_length(bytes.len(), &self))
    }
}

impl<'de, T: Abomonation + Copy + Deserialize<'de>> Deserialize<'de> for Abomonated<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if is_on_wire() {
            deserializer.deserialize_bytes(Memory(PhantomData))
        } else {
            T::deserialize(deserializer)
        }
        .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use tidejoin_operators::Batch;

    use super::*;

    #[test]
    fn only_the_wire_gets_memory() {
        let plain = vec![(1u8, [7u64, u64::MAX]), (2, [0, 1 << 40])];
        // SAFETY: an array of `u64` has no padding and no pointer.
        let wrapped: Vec<_> =
            plain.iter().map(|(odd, pair)| (*odd, unsafe { Abomonated::new(*pair) })).collect();
        let (batch, stored) = (Batch::new(wrapped.clone()), Batch::new(plain).encode().unwrap());
        assert_eq!(batch.encode().unwrap(), stored);
        let wire = batch.to_wire().unwrap();
        assert_ne!(wire, stored);
        let received = |batch: Batch| batch.into_rows::<Vec<(u8, Abomonated<[u64; 2]>)>>();
        assert_eq!(received(Batch::from_wire(2, wire.clone())).unwrap(), wrapped);
        assert_eq!(received(Batch::encoded(2, stored)).unwrap(), wrapped);
        assert_ne!(received(Batch::encoded(2, wire)).ok(), Some(wrapped));
    }
}
