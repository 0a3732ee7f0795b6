//! Rows whose type only their producer and their consumer know.
//!
//! The runtime moves these, so it is compiled once, for Arrow and for every user's type alike.

use std::any::{Any, type_name};
use std::sync::Arc;

use crate::wire;
use crate::{Error, Keyed, Result, Rows, Share};

trait Contents: Any + Send {
    fn duplicate(&self) -> Box<dyn Contents>;
    fn encode(&self, out: &mut Vec<u8>) -> Result<()>;
    fn exchange(self: Box<Self>, _from: Share) -> Result<Vec<(usize, Batch)>> {
        Err(Error::failed("internal error: rows without keys cannot be exchanged by key"))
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
}

#[derive(Clone)]
struct Encoded {
    bytes: Vec<u8>,
    is_from_wire: bool,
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

/// Bytes in a checkpoint, which are read only when they are unwrapped.
#[derive(Clone)]
struct Stored(Arc<dyn Fn() -> Result<Vec<u8>> + Send + Sync>);

impl Contents for Stored {
    fn duplicate(&self) -> Box<dyn Contents> {
        Box::new(self.clone())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        (self.0)().map(|bytes| out.extend(bytes))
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
        Self { count, contents: Box::new(Encoded { bytes, is_from_wire: false }) }
    }

    /// As [`encoded`](Self::encoded), with the bytes fetched by `read` when they are needed.
    pub fn stored(
        count: usize,
        read: impl Fn() -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self { count, contents: Box::new(Stored(Arc::new(read))) }
    }

    /// Wraps what [`to_wire`](Self::to_wire) gave in another process of this run.
    pub fn from_wire(count: usize, bytes: Vec<u8>) -> Self {
        Self { count, contents: Box::new(Encoded { bytes, is_from_wire: true }) }
    }

    /// The bytes for another process of this run.
    pub fn to_wire(&self) -> Result<Vec<u8>> {
        wire::send(|| self.encode())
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

    /// Unwraps plain rows.
    pub fn into_rows<R: Rows>(self) -> Result<R> {
        self.unwrap(R::decode)
    }

    /// Unwraps keyed rows.
    pub fn into_keyed<R: Rows>(self) -> Result<Keyed<R>> {
        self.unwrap(Keyed::decode)
    }

    fn unwrap<T: 'static>(self, decode: fn(&mut &[u8]) -> Result<T>) -> Result<T> {
        let contents: Box<dyn Any> = self.contents;
        match contents.downcast::<T>().map_err(|other| other.downcast::<Encoded>()) {
            Ok(rows) => Ok(*rows),
            Err(Ok(encoded)) if encoded.is_from_wire => wire::receive(encoded.bytes, decode),
            Err(Ok(encoded)) => decode(&mut &encoded.bytes[..]),
            Err(Err(other)) => match other.downcast::<Stored>() {
                Ok(stored) => decode(&mut &(stored.0)()?[..]),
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
