//! An opt-in wire codec that sends a value as its own memory.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hasher};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::{any, fmt};

use abomonation::Abomonation;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tidejoin_operators::{attach, is_on_wire, read_attachment};

/// A value of fixed size that passes between processes as its bytes in memory. Anywhere else, as in
/// a snapshot, it is serialised as usual, and so is a value that was deserialised from there.
/// It needs the `abomonation` feature.
///
/// ```
/// // SAFETY: an array of `u64` has no padding and no pointer, and any bytes are a valid one.
/// let reading = unsafe { tidejoin::Abomonated::new([1u64, 2, 3]) };
/// assert_eq!(reading[1], 2);
/// ```
#[derive(Clone, Copy)]
pub struct Abomonated<T> {
    value: T,
    /// Whether it stems from [`Abomonated::new`], whose caller vouched for `T`.
    is_vouched_for: bool,
}

impl<T: Abomonation + Copy> Abomonated<T> {
    /// Wraps a value.
    ///
    /// # Safety
    ///
    /// `T` must have no padding and hold no pointer or reference, and every process of the run must
    /// be the same binary. Nothing that is received is checked but its length. abomonation is unsound
    /// beyond these conditions (RUSTSEC-2021-0120).
    pub unsafe fn new(value: T) -> Self {
        Self { value, is_vouched_for: true }
    }
}

impl<T> Deref for Abomonated<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Abomonated<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Abomonated").field(&self.value).finish()
    }
}

impl<T: PartialEq> PartialEq for Abomonated<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for Abomonated<T> {}

/// Tells the attachments of one type from those of another.
fn kind_of<T>() -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(any::type_name::<T>().as_bytes());
    hasher.finish()
}

/// On the wire it is the number of the attachment that has its memory, or else the value itself. An enum would
/// be written with the name of its variant, and `Option<T>` would lose a `T` that is written as null.
type OnWire<T> = (usize, Option<(T,)>);

impl<T: Abomonation + Copy + Serialize> Serialize for Abomonated<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !is_on_wire() {
            return self.value.serialize(serializer);
        }
        // SAFETY: whoever vouched for the type promised that it has no padding. A `Vec` takes any write.
        let write = |bytes: &mut Vec<u8>| drop(unsafe { abomonation::encode(&self.value, bytes) });
        let number =
            self.is_vouched_for.then(|| attach(kind_of::<T>(), size_of::<T>(), write)).flatten();
        number.map_or((0, Some((&self.value,))), |number| (number, None)).serialize(serializer)
    }
}

/// The value whose memory is in an attachment.
fn attached<T: Abomonation + Copy>(number: usize) -> Option<T> {
    read_attachment(number, kind_of::<T>(), |bytes| {
        // abomonation reads in place whatever the alignment, so the bytes are copied to suit `T`.
        let mut memory = MaybeUninit::<T>::zeroed();
        // SAFETY: the memory has this size, all its bytes are set, and nothing else refers to it.
        let aligned = unsafe {
            std::slice::from_raw_parts_mut(memory.as_mut_ptr().cast::<u8>(), size_of::<T>())
        };
        (bytes.len() == aligned.len()).then(|| aligned.copy_from_slice(bytes))?;
        // SAFETY: an attachment of this kind was written from a vouched-for `T` by this same binary.
        unsafe { abomonation::decode::<T>(aligned) }.map(|(value, _)| *value)
    })?
}

impl<'de, T: Abomonation + Copy + Deserialize<'de>> Deserialize<'de> for Abomonated<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = match is_on_wire() {
            true => OnWire::deserialize(deserializer)?,
            false => (0, Some((T::deserialize(deserializer)?,))),
        };
        match read {
            (number, None) => {
                attached(number).map(|value| Self { value, is_vouched_for: true }).ok_or_else(
                    || de::Error::custom("an Abomonated value did not come with its batch"),
                )
            }
            (_, Some((value,))) => Ok(Self { value, is_vouched_for: false }),
        }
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

    #[test]
    fn values_of_several_types_and_of_no_size_share_a_batch() {
        // SAFETY: none of these types has padding or a pointer.
        let row = |n: u8| unsafe {
            let wide = Abomonated::new([u64::from(n); 3]);
            (Abomonated::new(n), wide, Abomonated::new(()), Abomonated::new(n + 1))
        };
        let rows = Vec::from_iter((0..200).map(row));
        let wire = Batch::new(rows.clone()).to_wire().unwrap();
        assert_eq!(Batch::from_wire(200, wire).into_rows().ok(), Some(rows));
    }

    #[test]
    fn safe_code_cannot_make_memory_of_its_own_bytes() {
        // SAFETY: a `u8` has no padding and no pointer.
        let byte = Batch::new(vec![unsafe { Abomonated::new(7u8) }]).to_wire().unwrap();
        assert!(Batch::from_wire(1, byte).into_rows::<Vec<Abomonated<bool>>>().is_err());
        let forged = Batch::new(Vec::<OnWire<bool>>::from([(0, None)])).to_wire().unwrap();
        assert!(Batch::from_wire(1, forged).into_rows::<Vec<Abomonated<bool>>>().is_err());

        // Nobody vouched for this type, which has padding, so it goes by serde.
        let stored = Batch::new(vec![(1u8, 2u64)]).encode().unwrap();
        let padded: Vec<Abomonated<(u8, u64)>> = Batch::encoded(1, stored).into_rows().unwrap();
        let by_serde =
            Batch::new(Vec::<OnWire<_>>::from([(0, Some(((1u8, 2u64),)))])).to_wire().unwrap();
        assert_eq!(Batch::new(padded).to_wire().unwrap(), by_serde);
    }
}
