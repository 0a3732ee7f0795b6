//! Reads one file. Its pieces are cut in order, decoded by whichever worker is free, and delivered
//! in order.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tidejoin_formats::Format;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_graph::{Cursor, Next, PartitionReader, ReadAhead};
use tidejoin_operators::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::file::Contents;
use super::records::{PartitionInfo, Rowset};

/// How many pieces may be decoded before they are needed.
const AHEAD: usize = 8;

/// A piece's records, or `None` at the end of the file, and the cursor after them.
type Outcome = Result<(Option<Rowset>, FilePosition)>;

struct Pipeline {
    info: Arc<PartitionInfo>,
    /// `None` once the file has ended or failed.
    contents: Mutex<Option<Contents>>,
    queue: Mutex<VecDeque<Receiver<Outcome>>>,
}

impl Pipeline {
    /// Cuts the next piece and decodes it, if there is one and there is room.
    fn advance(&self, mut guard: MutexGuard<'_, Option<Contents>>) -> bool {
        let Some(contents) = guard.as_mut().filter(|_| self.queue.lock().len() < AHEAD) else {
            return false;
        };
        let (sender, receiver) = sync_channel(1);
        self.queue.lock().push_back(receiver);
        let piece = contents.next().map_err(|error| error.at(&self.info.name));
        let after = contents.position();
        guard.take_if(|_| !matches!(piece, Ok(Some(_))));
        drop(guard);
        let decode = |piece| self.info.records(piece);
        // The receiver is gone only if the job has stopped.
        let _ = sender.send(piece.and_then(|piece| Ok((piece.map(decode).transpose()?, after))));
        true
    }
}

impl ReadAhead for Pipeline {
    fn read_ahead(&self) -> bool {
        self.contents.try_lock().is_some_and(|contents| self.advance(contents))
    }
}

pub(super) struct FileReader {
    pipeline: Arc<Pipeline>,
    cursor: FilePosition,
    /// The file's `stamp_of`. It goes into the final cursor, so that a restart need not open an
    /// unchanged file.
    stamp: u64,
    extent: Extent,
}

/// The length of the file, in the unit that its cursor counts.
enum Extent {
    Bytes(u64),
    Rows(u64),
    Unknown,
}

/// A hash of a file's length and of when it was written.
pub(super) fn stamp_of(file: &std::fs::Metadata) -> u64 {
    xxh3_64(
        [file.len() as i64, file.mtime(), file.mtime_nsec()].map(i64::to_le_bytes).as_flattened(),
    )
}

impl FileReader {
    pub fn open(info: Arc<PartitionInfo>, path: &Path, from: Option<FilePosition>) -> Result<Self> {
        let found = path.metadata().map_err(|error| Error::failed(error).at(&info.name))?;
        let stamp = stamp_of(&found);
        let (contents, cursor) = match from.filter(|cursor| cursor.stamp == stamp) {
            Some(cursor) => (None, cursor),
            None => {
                let contents =
                    Contents::open(path, &info.decoder.layout, info.decoder.names(), from)
                        .map_err(|error| error.at(&info.name))?;
                let cursor = contents.position();
                (Some(contents), cursor)
            }
        };
        let extent = match &contents {
            Some(Contents::Text(..)) if !Format::is_compressed(path) => Extent::Bytes(found.len()),
            Some(Contents::Parquet { all_rows, .. }) => Extent::Rows(*all_rows),
            _ => Extent::Unknown,
        };
        let pipeline = Pipeline { info, contents: Mutex::new(contents), queue: Mutex::default() };
        Ok(Self { pipeline: Arc::new(pipeline), cursor, stamp, extent })
    }
}

impl PartitionReader for FileReader {
    fn cursor(&self) -> Cursor {
        Cursor::new(self.cursor)
    }

    fn next_with_timeout(&mut self, _start: Instant, _timeout: Duration) -> Result<Next> {
        let pipeline = &self.pipeline;
        if pipeline.queue.lock().is_empty() {
            pipeline.advance(pipeline.contents.lock());
        }
        let Some(next) = pipeline.queue.lock().pop_front() else {
            return Ok(Next::Finished);
        };
        let outcome = loop {
            // While another worker has the piece, this one decodes those after it.
            match next.try_recv() {
                Ok(outcome) => break outcome,
                Err(_) if pipeline.read_ahead() => {}
                Err(_) => {
                    break next.recv().map_err(|_| {
                        Error::failed("its decoder failed").at(&pipeline.info.name)
                    })?;
                }
            }
        };
        let (records, cursor) = outcome?;
        self.cursor = cursor;
        if records.is_none() {
            self.cursor.stamp = self.stamp;
        }
        Ok(records.map_or(Next::Finished, |records| Next::Records(Box::new(records))))
    }

    fn share_read(&self) -> f64 {
        match self.extent {
            Extent::Bytes(all) => self.cursor.bytes as f64 / all.max(1) as f64,
            Extent::Rows(all) => self.cursor.record as f64 / all.max(1) as f64,
            Extent::Unknown => 0.0,
        }
    }

    fn read_ahead(&self) -> Option<Weak<dyn ReadAhead>> {
        Some(Arc::downgrade(&self.pipeline) as _)
    }
}
