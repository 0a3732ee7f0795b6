//! Reads one file. Its pieces are cut in order, decoded by whichever worker is free, and delivered
//! in order. Cutting a piece of Parquet is most of the work, so its row groups are cut side by side.

use std::collections::VecDeque;

use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, LazyLock, Weak};
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tidejoin_formats::Format;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_graph::{Cursor, Next, PartitionReader, ReadAhead};
use tidejoin_operators::{Error, Result};

use super::file::Contents;
use super::records::{PartitionInfo, Rowset};
use crate::paths::stat;

/// How many pieces may be decoded before they are needed.
const AHEAD: usize = 8;
/// How much each core may decode further ahead, while others cut the row groups before.
const BYTES_PER_CORE: usize = 8 << 20;

pub(super) static CORES: LazyLock<usize> =
    LazyLock::new(|| available_parallelism().map_or(1, usize::from));

/// A piece's records, or `None` at the end of its segment, and the cursor after them.
type Outcome = Result<(Option<Rowset>, FilePosition)>;

/// A part of the file that must be cut in order.
struct Segment {
    /// `None` once it has ended or failed.
    contents: Mutex<Option<Contents>>,
    queue: Mutex<VecDeque<Receiver<Outcome>>>,
}

/// The segments that have been begun and not yet delivered, and the rest of the file.
struct Segments(VecDeque<Arc<Segment>>, Option<Contents>);

struct Pipeline {
    info: Arc<PartitionInfo>,
    segments: Mutex<Segments>,
    /// How many pieces may wait when segments are cut side by side.
    most_pieces: usize,
}

impl Pipeline {
    fn segment(&self, index: usize) -> Option<Arc<Segment>> {
        let Segments(begun, rest) = &mut *self.segments.lock();
        if begun.len() == index {
            let mut contents = rest.take()?;
            *rest = contents.split_off();
            begun.push_back(Arc::new(Segment {
                contents: Some(contents).into(),
                queue: Mutex::default(),
            }));
        }
        begun.get(index).cloned()
    }

    /// Cuts the next piece of a segment, if there is one, and decodes it.
    fn advance(
        &self,
        segment: &Segment,
        mut guard: MutexGuard<'_, Option<Contents>>,
        helper: Option<usize>,
    ) {
        let Some(contents) = guard.as_mut() else { return };
        let (sender, receiver) = sync_channel(1);
        segment.queue.lock().push_back(receiver);
        let piece = contents.next().map_err(|error| error.at(&self.info.name));
        let after = contents.position();
        guard.take_if(|_| !matches!(piece, Ok(Some(_))));
        drop(guard);
        let decode = |piece| self.info.records(piece).map(|records| records.decoded_on(helper));
        // The receiver is gone only if the job has stopped.
        let _ = sender.send(piece.and_then(|piece| Ok((piece.map(decode).transpose()?, after))));
    }

    /// Decodes a piece of the first segment that nobody is cutting, if there is room for it.
    fn work_ahead(&self, helper: Option<usize>) -> bool {
        let (mut waiting, mut most) = (0, AHEAD);
        for segment in (0..).map_while(|index| self.segment(index)) {
            waiting += segment.queue.lock().len();
            if waiting >= most {
                break;
            }
            match segment.contents.try_lock() {
                Some(contents) if contents.is_some() => {
                    self.advance(&segment, contents, helper);
                    return true;
                }
                Some(_) => {}
                None => most = self.most_pieces,
            }
        }
        false
    }

    /// The next outcome of the first segment.
    fn take(&self, segment: &Segment) -> Option<Outcome> {
        if segment.queue.lock().is_empty() {
            self.advance(segment, segment.contents.lock(), None);
        }
        let next = segment.queue.lock().pop_front()?;
        loop {
            // While another worker has the piece, this one decodes those after it.
            match next.try_recv() {
                Ok(outcome) => return Some(outcome),
                Err(_) if self.work_ahead(None) => {}
                Err(_) => {
                    let failed = |_| Err(Error::failed("its decoder failed").at(&self.info.name));
                    return Some(next.recv().unwrap_or_else(failed));
                }
            }
        }
    }
}

impl ReadAhead for Pipeline {
    fn read_ahead(&self, worker: usize) -> bool {
        self.work_ahead(Some(worker))
    }
}

pub(super) struct FileReader {
    pipeline: Arc<Pipeline>,
    cursor: FilePosition,
    /// The file's stamp. It goes into the final cursor, so that a restart need not open an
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

impl FileReader {
    pub fn open(info: Arc<PartitionInfo>, path: &Path, from: Option<FilePosition>) -> Result<Self> {
        let (stamp, bytes) = match info.decoder.layout.data_frame {
            // Any stamp will do for rows that cannot change.
            Some(_) => (1, 0),
            None => {
                let found = stat(path).and_then(|found| {
                    found.ok_or_else(|| Error::failed("there is no such file any more"))
                });
                found
                    .map(|found| (found.stamp, found.length))
                    .map_err(|error| error.at(&info.name))?
            }
        };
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
            Some(Contents::Text(..)) if !Format::is_compressed(path) => Extent::Bytes(bytes),
            Some(Contents::Batches(batches)) => {
                batches.all_rows.map_or(Extent::Unknown, Extent::Rows)
            }
            Some(Contents::Parquet(groups)) => Extent::Rows(groups.all_rows()),
            _ => Extent::Unknown,
        };
        let most_pieces = match &contents {
            Some(Contents::Parquet(groups)) => {
                AHEAD.max(*CORES * BYTES_PER_CORE / groups.piece_bytes())
            }
            _ => AHEAD,
        };
        let pipeline =
            Pipeline { info, segments: Segments(VecDeque::new(), contents).into(), most_pieces };
        Ok(Self { pipeline: Arc::new(pipeline), cursor, stamp, extent })
    }

    pub fn position(&self) -> FilePosition {
        self.cursor
    }

    pub fn next(&mut self) -> Result<Option<Rowset>> {
        self.pipeline.info.decoder.layout.cancel.check()?;
        while let Some(segment) = self.pipeline.segment(0) {
            if let Some((records, cursor)) = self.pipeline.take(&segment).transpose()? {
                self.cursor = cursor;
                if records.is_some() {
                    return Ok(records);
                }
            }
            self.pipeline.segments.lock().0.pop_front();
        }
        self.cursor.stamp = self.stamp;
        Ok(None)
    }
}

impl PartitionReader for FileReader {
    fn cursor(&self) -> Cursor {
        Cursor::new(self.cursor)
    }

    fn next_with_timeout(&mut self, _start: Instant, _timeout: Duration) -> Result<Next> {
        Ok(self.next()?.map_or(Next::Finished, |records| Next::Records(Box::new(records))))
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
