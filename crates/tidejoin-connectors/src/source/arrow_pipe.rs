//! Reads a stream of Arrow IPC while it is being written.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use tidejoin_formats::text::blocks::{BLOCK_BYTES, FilePosition};
use tidejoin_formats::{Format, Piece, unless_damaged};
use tidejoin_graph::{Cursor, Next, PartitionReader};
use tidejoin_operators::{Error, EventTime, Result};

use super::Pipe;
use super::batches::Slicer;
use super::coalesce::Coalescer;
use super::records::PartitionInfo;

pub(super) struct ArrowPipe {
    info: Arc<PartitionInfo>,
    pipe: Arc<Pipe>,
    decoder: StreamDecoder,
    /// What has been read and not yet decoded.
    pending: Buffer,
    has_ended: bool,
    coalescer: Coalescer,
    /// Made once the first batch has come.
    slicer: Option<Slicer>,
}

impl ArrowPipe {
    pub fn new(info: Arc<PartitionInfo>, pipe: Arc<Pipe>) -> Self {
        let (pending, has_ended) = (Buffer::from(&pipe.sample[..]), pipe.has_ended);
        let (decoder, coalescer) = Default::default();
        Self { info, pipe, decoder, pending, has_ended, coalescer, slicer: None }
    }

    fn next_piece(&mut self, deadline: Instant) -> Result<Result<Piece, Next>> {
        loop {
            if let Some(piece) = self.slicer.as_mut().map(Slicer::next).transpose()?.flatten() {
                return Ok(Ok(piece));
            }
            let decode =
                || unless_damaged(Format::Arrow, || self.decoder.decode(&mut self.pending));
            if let Some(batch) = self.coalescer.next(decode)? {
                let table = &self.info.decoder;
                let slicer = self.slicer.take().map_or_else(
                    || Slicer::new(Path::new(""), &table.layout, batch.schema_ref(), table.names()),
                    Ok,
                )?;
                self.slicer.insert(slicer).add(batch);
            } else if self.has_ended {
                return unless_damaged(Format::Arrow, || self.decoder.finish())
                    .map(|()| Err(Next::Finished));
            } else {
                let (mut bytes, timeout) =
                    (vec![0; BLOCK_BYTES], deadline.saturating_duration_since(Instant::now()));
                let Some(count) = self.pipe.read(&mut bytes, timeout).map_err(Error::failed)?
                else {
                    return Ok(Err(Next::Quiet(EventTime::START)));
                };
                (self.pending, self.has_ended) = (Buffer::from(&bytes[..count]), count == 0);
            }
        }
    }
}

impl PartitionReader for ArrowPipe {
    fn cursor(&self) -> Cursor {
        Cursor::new(FilePosition::default())
    }

    fn next_with_timeout(&mut self, start: Instant, timeout: Duration) -> Result<Next> {
        match self.next_piece(start + timeout).map_err(|error| error.at(&self.info.name))? {
            Ok(piece) => Ok(Next::Records(Box::new(self.info.records(piece)?))),
            Err(next) => Ok(next),
        }
    }
}
