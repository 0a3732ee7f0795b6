//! Rows whose type only their producer and their consumer know.
//!
//! The runtime moves these, so it is compiled once, for Arrow and for every user's type alike.

use std::any::{Any, type_name};
use std::sync::{Arc, Mutex};

use crate::wire;
use crate::{Error, Keyed, Result, Rows, Share};

const KEYLESS: &str = "internal error: rows without keys cannot be exchanged by key";

trait Contents: Any + Send {
    fn duplicate(&self) -> Box<dyn Contents>;
    fn encode(&self, out: &mut Vec<u8>) -> Result<()>;
    fn exchange(self: Box<Self>, _from: Share) -> Result<Vec<(usize, Batch)>> {
        Err(Error::failed(KEYLESS))
    }
    fn bytes_to_exchange(&self) -> Option<usize> {
        None
    }
    fn followed_by(self: Box<Self>, _others: Vec<Batch>) -> Result<Batch> {
        Err(Error::failed(KEYLESS))
    }
}

impl<R: Rows> Contents for R {
    fn duplicate(&self) -> Box<dyn Contents> {
        Box::new(self.clone())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        Rows::encode(self, out)
    }
}

impl<R: Rows> Contents for Keyed<R> {
    fn duplicate(&self) -> Box<dyn Contents> {
        Box::new(self.clone())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        Keyed::encode(self, out)
    }

    fn exchange(self: Box<Self>, from: Share) -> Result<Vec<(usize, Batch)>> {
        let shares = Keyed::exchange(*self, from)?.into_iter();
        Ok(shares.map(|(worker, rows)| (worker, Batch::keyed(rows))).collect())
    }

    fn bytes_to_exchange(&self) -> Option<usize> {
        self.matchable.then(|| self.bytes())
    }

    fn followed_by(self: Box<Self>, others: Vec<Batch>) -> Result<Batch> {
        let parts = [Ok(*self)].into_iter().chain(others.into_iter().map(Batch::into_keyed));
        Keyed::concat(parts.collect::<Result<_>>()?).map(Batch::keyed)
    }
}

#[derive(Clone)]
struct Encoded {
    bytes: Vec<u8>,
    /// If it is from another process, about how large it was there.
    sent_size: Option<usize>,
}

impl Contents for Encoded {
    fn duplicate(&self) -> Box<dyn Contents> {
        Box::new(self.clone())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.bytes);
        Ok(())
    }
}

/// Fetches bytes from a checkpoint or from the spill file.
pub type Fetch = Arc<dyn Fn() -> Result<Vec<u8>> + Send + Sync>;

/// Bytes that are read only when they are unwrapped.
#[derive(Clone)]
struct Stored {
    length: usize,
    fetch: Fetch,
}

impl Contents for Stored {
    fn duplicate(&self) -> Box<dyn Contents> {
        Box::new(self.clone())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        (self.fetch)().map(|bytes| if out.is_empty() { *out = bytes } else { out.extend(bytes) })
    }
}

/// A batch of which several owners each want a few rows.
#[derive(Clone)]
struct Shared(Arc<Mutex<Batch>>);

impl Shared {
    fn with<T>(&self, read: impl FnOnce(&Batch) -> T) -> T {
        read(&self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }
}

impl Contents for Shared {
    fn duplicate(&self) -> Box<dyn Contents> {
        Box::new(self.clone())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        self.with(|batch| batch.contents.encode(out))
    }
}

/// Some [`Rows`] or [`Keyed`] rows, or the bytes of either.
pub struct Batch {
    count: usize,
    contents: Box<dyn Contents>,
}

impl Batch {
    /// Wraps plain rows.
    pub fn new(rows: impl Rows) -> Self {
        Self { count: rows.count(), contents: Box::new(rows) }
    }

    /// Wraps keyed rows.
    pub fn keyed(rows: Keyed<impl Rows>) -> Self {
        Self { count: rows.count(), contents: Box::new(rows) }
    }

    /// Wraps what [`encode`](Self::encode) gave. It is decoded when it is unwrapped.
    pub fn encoded(count: usize, bytes: Vec<u8>) -> Self {
        Self { count, contents: Box::new(Encoded { bytes, sent_size: None }) }
    }

    /// As [`encoded`](Self::encoded), with `length` bytes that are fetched when they are needed.
    pub fn stored(count: usize, length: usize, fetch: Fetch) -> Self {
        Self { count, contents: Box::new(Stored { length, fetch }) }
    }

    /// The number of its bytes, if it has not been decoded.
    pub(crate) fn encoded_length(&self) -> Option<usize> {
        let encoded = self.peek::<Encoded>().map(|encoded| encoded.bytes.len());
        encoded.or(self.peek::<Stored>().map(|stored| stored.length))
    }

    /// The same rows, but cheap to clone.
    pub(crate) fn shared(self) -> Self {
        Self { count: self.count, contents: Box::new(Shared(Arc::new(Mutex::new(self)))) }
    }

    /// Looks at the rows, if they are [`shared`](Self::shared) and of this type.
    pub(crate) fn with_shared<R: 'static, T>(&self, read: impl FnOnce(&R) -> T) -> Option<T> {
        self.peek::<Shared>()?.with(|batch| batch.peek().map(read))
    }

    fn peek<T: 'static>(&self) -> Option<&T> {
        (&*self.contents as &dyn Any).downcast_ref()
    }

    /// Wraps what [`to_wire`](Self::to_wire) gave in another process of this run.
    pub fn from_wire(count: usize, mut bytes: Vec<u8>) -> Self {
        let size = bytes.last_chunk().map_or(0, |size| u64::from_le_bytes(*size) as usize);
        bytes.truncate(bytes.len().saturating_sub(size_of::<u64>()));
        Self { count, contents: Box::new(Encoded { bytes, sent_size: Some(size) }) }
    }

    /// The bytes for another process of this run. They end in the batch's size here, which may be more than theirs.
    pub fn to_wire(&self) -> Result<Vec<u8>> {
        let mut bytes = wire::send(|| self.encode())?;
        bytes.extend((self.keyed_bytes().unwrap_or_default() as u64).to_le_bytes());
        Ok(bytes)
    }

    /// The number of rows.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The bytes to store.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.contents.encode(&mut bytes)?;
        Ok(bytes)
    }

    /// Splits keyed rows among the workers.
    pub fn exchange(self, from: Share) -> Result<Vec<(usize, Batch)>> {
        self.contents.exchange(from)
    }

    /// About how large it is, if it has keyed rows that an exchange would divide.
    pub fn bytes_to_exchange(&self) -> Option<usize> {
        self.contents.bytes_to_exchange()
    }

    /// About how large it is, if it has keyed rows that can match. That is the same in every process.
    pub fn keyed_bytes(&self) -> Option<usize> {
        self.peek::<Encoded>().and_then(|own| own.sent_size).or_else(|| self.bytes_to_exchange())
    }

    /// Makes one batch of several that have [`bytes_to_exchange`](Self::bytes_to_exchange).
    pub fn followed_by(self, others: Vec<Self>) -> Result<Self> {
        if others.is_empty() { Ok(self) } else { self.contents.followed_by(others) }
    }

    /// Unwraps plain rows.
    pub fn into_rows<R: Rows>(self) -> Result<R> {
        self.unwrap(R::decode)
    }

    /// Unwraps keyed rows.
    pub fn into_keyed<R: Rows>(self) -> Result<Keyed<R>> {
        self.unwrap(Keyed::decode)
    }

    fn unwrap<T: 'static>(self, decode: fn(&mut &[u8]) -> Result<T>) -> Result<T> {
        if let Some(shared) = self.peek::<Shared>() {
            return shared.with(Self::clone).unwrap(decode);
        }
        let contents: Box<dyn Any> = self.contents;
        match contents.downcast::<T>().map_err(|other| other.downcast::<Encoded>()) {
            Ok(rows) => Ok(*rows),
            Err(Ok(encoded)) if encoded.sent_size.is_some() => wire::receive(encoded.bytes, decode),
            Err(Ok(encoded)) => decode(&mut &encoded.bytes[..]),
            Err(Err(other)) => match other.downcast::<Stored>() {
                Ok(stored) => decode(&mut &(stored.fetch)()?[..]),
                Err(_) => Err(Error::failed(format!("internal error: not {}", type_name::<T>()))),
            },
        }
    }
}

impl Clone for Batch {
    fn clone(&self) -> Self {
        Self { count: self.count, contents: self.contents.duplicate() }
    }
}
