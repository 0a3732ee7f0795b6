//! Attachments: raw bytes that travel beside a batch on its way to another process of this run.
//!
//! A codec puts only an attachment's number in the serialised rows. So whatever bytes are later
//! deserialised, they can name an attachment that this program made, but never stand for one. serde
//! has no way to pass the attachments along, so they belong to the thread.

use std::cell::RefCell;

use crate::{Result, decode, encode};

/// The attachments of one kind, which all have one size.
struct Attachments {
    kind: u64,
    size: usize,
    bytes: Vec<u8>,
}

thread_local! {
    static CURRENT: RefCell<Option<Vec<Attachments>>> = const { RefCell::new(None) };
}

/// Adds the attachment that `write` appends, and returns its number among those of its kind. It is `None` unless
/// a batch is being encoded for another process, and the attachment has the `size` that all of its kind have.
pub fn attach(kind: u64, size: usize, write: impl FnOnce(&mut Vec<u8>)) -> Option<usize> {
    CURRENT.with_borrow_mut(|current| {
        let all = current.as_mut()?;
        let own = match all.iter().position(|own| own.kind == kind) {
            Some(index) => &mut all[index],
            None => all.push_mut(Attachments { kind, size, bytes: Vec::new() }),
        };
        let start = own.bytes.len();
        write(&mut own.bytes);
        if (own.size, own.bytes.len()) != (size, start + size) {
            own.bytes.truncate(start);
            return None;
        }
        start.checked_div(size)
    })
}

/// Reads an attachment of the batch that is being decoded, if it has one of this number and kind.
pub fn read_attachment<T>(number: usize, kind: u64, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
    CURRENT.with_borrow(|current| {
        let own = current.as_ref()?.iter().find(|own| own.kind == kind && own.size > 0)?;
        own.bytes.chunks_exact(own.size).nth(number).map(read)
    })
}

/// Whether the bytes now being written or read pass between two processes of one run.
pub fn is_on_wire() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

/// Takes the attachments away from the thread, even if a codec panics.
struct Scope;

impl Scope {
    fn enter(attachments: Vec<Attachments>) -> Self {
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
    let _scope = Scope::enter(Vec::new());
    let mut message = write()?;
    let (length, all) = (message.len() as u64, CURRENT.take().unwrap_or_default());
    encode(
        &Vec::from_iter(all.iter().map(|own| (own.kind, own.size, own.bytes.len()))),
        &mut message,
    )?;
    all.iter().for_each(|own| message.extend(&own.bytes));
    message.extend(length.to_le_bytes());
    Ok(message)
}

pub(crate) fn receive<T>(message: Vec<u8>, read: fn(&mut &[u8]) -> Result<T>) -> Result<T> {
    let (message, length) = message.split_last_chunk().unwrap_or((&[], &[0; 8]));
    let (mut rows, mut rest) =
        message.split_at(message.len().min(u64::from_le_bytes(*length) as usize));
    let kinds: Vec<(u64, usize, usize)> = decode(&mut rest)?;
    let all = kinds.into_iter().map(|(kind, size, length)| Attachments {
        kind,
        size,
        bytes: rest.split_off(..length).unwrap_or_default().to_vec(),
    });
    let _scope = Scope::enter(all.collect());
    read(&mut rows)
}
