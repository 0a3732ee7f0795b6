//! What a typed stream is made of.

use serde::{Deserialize, Serialize};
use tidejoin_operators::{Batch, Keyed, Keys, Lists, Output, encode};

use crate::{Data, EventTime, Result};

/// The most items that one batch is given.
pub(crate) const BATCH_ITEMS: usize = 4_096;

/// An item's time, and its position, which settles ties in time. The first number of the position
/// is that of a record in the sources; the second orders the items made from one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp(pub EventTime, pub [u64; 2]);

impl Stamp {
    /// The stamp of the `index`th item made from this one.
    pub fn child(self, index: u64) -> Self {
        Self(self.0, [self.1[0], (self.1[1] << 20).wrapping_add(index)])
    }

    /// The stamp of an item made from this one and `right`.
    pub fn with(self, right: Self) -> Self {
        Self(self.0, [self.1[0], right.1[0]])
    }
}

pub(crate) type Item<T> = (Stamp, T);

/// The batches of a stream hold these.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Element<T> {
    #[serde(rename = "i")]
    Item(Stamp, T),
    /// An operator's window marker.
    #[serde(rename = "w")]
    Window,
}

pub(crate) fn elements<T: Data>(batch: Batch) -> Result<Vec<Element<T>>> {
    batch.into_rows()
}

/// The items of a batch, without its window markers.
pub(crate) fn items<T: Data>(batch: Batch) -> Result<impl Iterator<Item = Item<T>>> {
    let items = elements(batch)?.into_iter();
    Ok(items.filter_map(|element| {
        if let Element::Item(stamp, value) = element { Some((stamp, value)) } else { None }
    }))
}

pub(crate) fn batch_of<T: Data>(items: impl IntoIterator<Item = Item<T>>) -> Batch {
    Batch::new(
        items.into_iter().map(|(stamp, value)| Element::Item(stamp, value)).collect::<Vec<_>>(),
    )
}

/// Emits any number of elements, in batches of a usual size.
pub(crate) fn emit<T: Data>(out: &mut Output, port: usize, elements: Vec<Element<T>>) {
    if elements.len() <= 2 * BATCH_ITEMS {
        return out.emit(port, Batch::new(elements));
    }
    let mut rest = elements.into_iter();
    while rest.len() > 0 {
        out.emit(port, Batch::new(rest.by_ref().take(BATCH_ITEMS).collect::<Vec<_>>()));
    }
}

/// Adds a key. Two are equal if they serialise alike.
pub(crate) fn push_key(keys: &mut Keys, key: &impl Serialize, scratch: &mut Vec<u8>) -> Result<()> {
    scratch.clear();
    encode(key, scratch).map(|()| keys.push(scratch))
}

/// The items of a batch of pairs as keyed rows, with `wrap` applied to their values.
pub(crate) fn keyed<K: Data, V: Data, W: Data>(
    batch: Batch,
    is_ordered: bool,
    wrap: impl Fn(V) -> W,
) -> Result<Batch> {
    let mut rows = Vec::with_capacity(batch.count());
    rows.extend(items::<(K, V)>(batch)?.map(|(stamp, (key, value))| (stamp, (key, wrap(value)))));
    let (mut keys, mut scratch, mut positions) = (Keys::default(), Vec::new(), Lists::empty(0));
    for (stamp, (key, _)) in &rows {
        push_key(&mut keys, key, &mut scratch)?;
        positions.push(if is_ordered { &stamp.1 } else { &[] });
    }
    let times = rows.iter().map(|(stamp, _)| stamp.0).collect();
    Ok(Batch::keyed(Keyed::new(rows, keys, times).with_positions(positions)))
}
