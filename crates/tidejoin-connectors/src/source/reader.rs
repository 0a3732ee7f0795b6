//! Reads one file. Its pieces are cut in order, decoded by whichever worker is free, and delivered
//! in order.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tidejoin_operators::{Error, Result};
use tidejoin_runtime::{Next, Offset, PartitionReader, ReadAhead};

use super::FileSource;
use super::file::Contents;
use super::records::{FileRecords, Place};

/// How many pieces may be decoded before they are needed.
const AHEAD: usize = 8;

/// A piece's records, or `None` at the end of the file, and the offset after them.
type Outcome = Result<(Option<FileRecords>, Offset)>;

struct Pipeline {
    place: Arc<Place>,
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
        let piece = contents.next().map_err(|error| error.at(&self.place.name));
        let after = Offset(contents.position());
        guard.take_if(|_| !matches!(piece, Ok(Some(_))));
        drop(guard);
        let decode = |piece| {
            let decoded =
                self.place.source.decode(piece).map_err(|error| error.at(&self.place.name))?;
            FileRecords::new(Arc::clone(&self.place), decoded)
        };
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
    offset: Offset,
}

impl FileReader {
    pub fn open(source: Arc<FileSource>, path: &Path, rank: u32) -> Result<Self> {
        let name = path.display().to_string();
        let names = source.columns.iter().map(|column| column.field.name().clone()).collect();
        let contents =
            Contents::open(path, &source.layout, names).map_err(|error| error.at(&name))?;
        let (offset, place) = (Offset(contents.position()), Arc::new(Place { source, name, rank }));
        let pipeline =
            Pipeline { place, contents: Mutex::new(Some(contents)), queue: Mutex::default() };
        Ok(Self { pipeline: Arc::new(pipeline), offset })
    }
}

impl PartitionReader for FileReader {
    fn offset(&self) -> Offset {
        self.offset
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
                        Error::failed("its decoder failed").at(&pipeline.place.name)
                    })?;
                }
            }
        };
        let (records, offset) = outcome?;
        self.offset = offset;
        Ok(records.map_or(Next::Finished, |records| Next::Records(Box::new(records))))
    }

    fn read_ahead(&self) -> Option<Weak<dyn ReadAhead>> {
        Some(Arc::downgrade(&self.pipeline) as _)
    }
}
