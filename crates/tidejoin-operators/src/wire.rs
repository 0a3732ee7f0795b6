//! Attachments: raw bytes that travel beside a batch on its way to another process of this run.
//!
//! A codec puts only an attachment's number in the serialised rows. So whatever bytes are later
//! deserialised, they can name an attachment that this program made, but never stand for one. serde
//! has no way to pass the attachments along, so they belong to the thread.

use std::cell::RefCell;

use crate::{Result, decode, encode};

/// Each attachment's kind and where it ends, and then the bytes of all.
type Attachments = (Vec<(u64, usize)>, Vec<u8>);

thread_local! {
    static CURRENT: RefCell<Option<Attachments>> = const { RefCell::new(None) };
}

/// Adds the attachment that `write` appends, and returns its number. It is `None` unless a batch is
/// being encoded for another process.
pub fn attach(kind: u64, write: impl FnOnce(&mut Vec<u8>)) -> Option<usize> {
    CURRENT.with_borrow_mut(|current| {
        let (ends, bytes) = current.as_mut()?;
        write(bytes);
        ends.push((kind, bytes.len()));
        Some(ends.len() - 1)
    })
}

/// Reads an attachment of the batch that is being decoded, if it has one of this number and kind.
pub fn read_attachment<T>(number: usize, kind: u64, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
    CURRENT.with_borrow(|current| {
        let (ends, bytes) = current.as_ref()?;
        let (_, end) = ends.get(number).filter(|(own, _)| *own == kind)?;
        bytes.get(number.checked_sub(1).map_or(0, |before| ends[before].1)..*end).map(read)
    })
}

/// Whether the bytes now being written or read pass between two processes of one run.
pub fn is_on_wire() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

/// Takes the attachments away from the thread, even if a codec panics.
struct Scope;

impl Scope {
    fn enter(attachments: Attachments) -> Self {
        CURRENT.set(Some(attachments));
        Self
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        CURRENT.take();
    }
}

/// The rows that `write` gives, then the attachments, then the length of the rows.
pub(crate) fn send(write: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let _scope = Scope::enter(Attachments::default());
    let mut message = write()?;
    let (length, (ends, bytes)) = (message.len() as u64, CURRENT.take().unwrap_or_default());
    encode(&ends, &mut message)?;
    message.extend(bytes);
    message.extend(length.to_le_bytes());
    Ok(message)
}

pub(crate) fn receive<T>(message: Vec<u8>, read: fn(&mut &[u8]) -> Result<T>) -> Result<T> {
    let (message, length) = message.split_last_chunk().unwrap_or((&[], &[0; 8]));
    let (mut rows, mut rest) =
        message.split_at(message.len().min(u64::from_le_bytes(*length) as usize));
    let _scope = Scope::enter((decode(&mut rest)?, rest.to_vec()));
    read(&mut rows)
}
