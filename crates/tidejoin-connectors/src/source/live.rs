//! Reads text while it is being written: a pipe, or a file that grows.
//!
//! A record is returned once its line has ended. A followed file that is truncated is read again
//! from its start, and one that is replaced under its name is read to its end before the new one. One that is
//! deleted ends, if its directory is searched for new files.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidejoin_formats::text::blocks::{BLOCK_BYTES, Blocks, FilePosition};
use tidejoin_formats::text::header::find_header;
use tidejoin_formats::text::splitter::Splitter;
use tidejoin_formats::{Format, Piece};
use tidejoin_graph::{Cursor, Next, PartitionReader};
use tidejoin_operators::{Error, EventTime, Result};

use super::Pipe;
use super::columns::for_header;
use super::file::{changed, csv_splitter, json_splitter};
use super::pipe::without_bom;
use super::records::PartitionInfo;
use crate::open::{bytes_from, raw_blocks};

/// How often a followed file is checked for new text.
const GLANCE: Duration = Duration::from_millis(10);
/// How long to keep reading a replaced file, since its writer may not have moved on yet.
const GRACE: Duration = Duration::from_millis(500);
/// How many of the last bytes read are compared to detect that a file was truncated.
const ECHO_BYTES: usize = 64;

enum Input {
    Pipe(Arc<Pipe>),
    Followed(Followed),
}

struct Followed {
    path: PathBuf,
    file: File,
    position: u64,
    /// The bytes just before `position`.
    echo: Vec<u8>,
    /// The files that have had its name since, in order.
    successors: VecDeque<File>,
    /// Whether another file of its name would be found, so that it need not wait for one.
    is_monitored: bool,
    /// Since when it has been both replaced and still.
    replaced_at: Option<Instant>,
}

impl Followed {
    fn open(path: PathBuf, position: u64, is_monitored: bool) -> io::Result<Self> {
        let (file, mut echo) = (File::open(&path)?, vec![0; ECHO_BYTES.min(position as usize)]);
        let before = position - echo.len() as u64;
        file.read_exact_at(&mut echo, before)?;
        let successors = VecDeque::new();
        Ok(Self { path, file, position, echo, successors, is_monitored, replaced_at: None })
    }

    /// Whether it has been deleted, and nothing is to be read after it.
    fn is_gone(&self) -> bool {
        self.is_monitored
            && self.successors.is_empty()
            && self.file.metadata().is_ok_and(|own| own.nlink() == 0)
    }

    /// Opens the file that has the name now, if that is a new one, before it can be replaced in turn.
    fn look_for_successor(&mut self) -> io::Result<()> {
        let Ok(named) = self.path.metadata() else { return Ok(()) };
        let has_name = |file: &File| {
            file.metadata().map(|own| (own.dev(), own.ino()) == (named.dev(), named.ino()))
        };
        if has_name(&self.file)? {
            self.successors.clear();
        } else if !self.successors.back().map_or(Ok(false), has_name)? {
            self.successors.extend(File::open(&self.path).ok());
        }
        Ok(())
    }

    /// The start of the next file, or of this one if it has no successor.
    fn start_over(&mut self) -> io::Result<Self> {
        let mut successors = std::mem::take(&mut self.successors);
        let file = successors.pop_front().map_or_else(|| self.file.try_clone(), Ok)?;
        Ok(Self {
            path: self.path.clone(),
            file,
            position: 0,
            echo: Vec::new(),
            successors,
            is_monitored: self.is_monitored,
            replaced_at: None,
        })
    }

    /// Like [`Pipe::read`]. It reports the end when the file has been truncated, replaced or deleted.
    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> io::Result<Option<usize>> {
        let (deadline, known) = (Instant::now() + timeout, self.echo.len());
        loop {
            self.look_for_successor()?;
            let count = self.file.read_at(buffer, self.position - known as u64)?;
            if !buffer[..count].starts_with(&self.echo) {
                tracing::warn!(
                    "{} was truncated, and is read again from its start",
                    self.path.display()
                );
                return Ok(Some(0));
            } else if count > known {
                self.echo = buffer[count.saturating_sub(ECHO_BYTES)..count].to_vec();
                buffer.copy_within(known..count, 0);
                (self.position, self.replaced_at) = (self.position + (count - known) as u64, None);
                return Ok(Some(count - known));
            }
            if (!self.successors.is_empty() || self.is_gone())
                && self.replaced_at.get_or_insert_with(Instant::now).elapsed() >= GRACE
            {
                return Ok(Some(0));
            } else if Instant::now() >= deadline {
                return Ok(None);
            }
            std::thread::sleep(GLANCE.min(timeout));
        }
    }
}

pub(super) struct LiveReader {
    info: Arc<PartitionInfo>,
    input: Input,
    blocks: Blocks,
    /// `None` until the header has come.
    splitter: Option<Arc<Splitter>>,
    buffer: Vec<u8>,
    /// Whether the last read was short, which suggests that nothing more is available now.
    is_drained: bool,
    /// Whether it has said that the header is missing.
    has_warned: bool,
    /// Whether the file was deleted. The cursor is then at the start, for the next file of its name.
    is_gone: bool,
}

impl LiveReader {
    fn new(info: Arc<PartitionInfo>, input: Input) -> Self {
        let blocks = Blocks::fed(&info.decoder.layout);
        Self {
            info,
            input,
            blocks,
            splitter: None,
            buffer: vec![0; BLOCK_BYTES],
            is_drained: false,
            has_warned: false,
            is_gone: false,
        }
    }

    pub fn of_pipe(info: Arc<PartitionInfo>, pipe: Arc<Pipe>) -> Self {
        let mut reader = Self::new(info, Input::Pipe(Arc::clone(&pipe)));
        (reader.blocks.pending, reader.blocks.has_ended) = (pipe.sample.clone(), pipe.has_ended);
        reader
    }

    pub fn following(
        info: Arc<PartitionInfo>,
        path: PathBuf,
        cursor: Option<FilePosition>,
        is_monitored: bool,
    ) -> Result<Self> {
        let (name, rotations) = (info.name.clone(), cursor.map_or(0, |cursor| cursor.rotations));
        let info = Arc::new(PartitionInfo { rotations, ..PartitionInfo::clone(&info) });
        let open = |position| {
            Followed::open(path.clone(), position, is_monitored)
                .map(Input::Followed)
                .map_err(Error::failed)
        };
        let resume = || {
            let mut reader = Self::new(info, open(0)?);
            if let Some(cursor) = cursor.filter(|cursor| cursor.bytes > 0) {
                while !reader.read_header()? && reader.feed(Duration::ZERO)? {}
                let mut blocks = raw_blocks(&path, &reader.info.decoder.layout)?;
                if !blocks.resume(cursor, |offset| bytes_from(&path, offset))? {
                    return Err(changed());
                }
                (blocks.dialect, blocks.pending, blocks.has_ended) =
                    (reader.blocks.dialect, Vec::new(), false);
                (reader.input, reader.blocks) = (open(blocks.consumed)?, blocks);
            }
            Ok(reader)
        };
        resume().map_err(|error| error.at(name))
    }

    /// Waits for more text or for its end, and says whether either came.
    fn feed(&mut self, timeout: Duration) -> Result<bool> {
        let read = match &mut self.input {
            Input::Pipe(pipe) => pipe.read(&mut self.buffer, timeout),
            Input::Followed(file) => file.read(&mut self.buffer, timeout),
        };
        let Some(count) = read.map_err(Error::failed)? else {
            return Ok(false);
        };
        if count == 0
            && matches!(self.input, Input::Followed(_))
            && self.blocks.pending.last().is_some_and(|last| *last != b'\n')
        {
            tracing::warn!(
                "{}: the file ended in the middle of a line, so its last row may be wrong. Have its writer finish the line before it is rotated",
                self.info.name
            );
        }
        self.blocks.pending.extend_from_slice(&self.buffer[..count]);
        self.blocks.has_ended = count == 0;
        // A pipe hands over a page or more when its writer is ahead of us.
        self.is_drained = count < 2_048;
        Ok(true)
    }

    /// Takes the header if it has come, and says whether records can be read.
    fn read_header(&mut self) -> Result<bool> {
        let (decoder, blocks) = (&self.info.decoder, &mut self.blocks);
        if self.splitter.is_none() && (blocks.has_ended || blocks.pending.contains(&b'\n')) {
            if blocks.consumed == 0 {
                blocks.cut(blocks.pending.len() - without_bom(&blocks.pending).len());
            }
            let path =
                if let Input::Followed(file) = &self.input { &file.path } else { Path::new("") };
            let splitter = match decoder.layout.format {
                Format::Csv(_) => {
                    match find_header(blocks, &for_header(&decoder.layout, path), true)? {
                        Some(header) => {
                            csv_splitter(path, blocks, &header, &decoder.layout, &decoder.names())?
                        }
                        None => None,
                    }
                }
                _ => Some(json_splitter(path, &decoder.layout, decoder.names())),
            };
            self.splitter = splitter.map(Arc::new);
        }
        Ok(self.splitter.is_some())
    }

    fn warn_of_missing_header(&mut self) {
        if self.splitter.is_none()
            && !self.has_warned
            && self.blocks.pending.trim_ascii_start().contains(&b'\n')
        {
            self.has_warned = true;
            tracing::warn!(
                "{} has no header with the table's columns so far, so none of its lines is read. A CSV file starts with a row \
                 of column names, even after it is truncated",
                self.info.name
            );
        }
    }

    fn next_piece(&mut self, deadline: Instant) -> Result<Result<Piece, Next>> {
        if self.is_gone {
            return Ok(Err(Next::Finished));
        }
        // A long record is searched for its end only once a line break has come.
        let mut may_be_whole = true;
        loop {
            if may_be_whole
                && self.read_header()?
                && let Some((block, splitter)) = self.blocks.next_fed().zip(self.splitter.clone())
            {
                return Ok(Ok(Piece::Text(block, splitter)));
            } else if self.blocks.has_ended {
                let Input::Followed(old) = &mut self.input else {
                    return Ok(Err(Next::Finished));
                };
                let (is_gone, next) = (old.is_gone(), old.start_over().map_err(Error::failed)?);
                let rotations = self.info.rotations + 1;
                let info = PartitionInfo { rotations, ..PartitionInfo::clone(&self.info) };
                *self = Self::new(Arc::new(info), Input::Followed(next));
                self.is_gone = is_gone;
                // The job must see the cursor go back.
                return Ok(Err(Next::Unknown));
            }
            let known = self.blocks.pending.len();
            if !self.feed(deadline.saturating_duration_since(Instant::now()))? {
                self.warn_of_missing_header();
                let is_rotating =
                    matches!(&self.input, Input::Followed(file) if file.replaced_at.is_some());
                return Ok(Err(if is_rotating {
                    Next::Unknown
                } else {
                    Next::Quiet(EventTime::START)
                }));
            }
            self.blocks.check_length()?;
            may_be_whole = self.blocks.has_ended
                || memchr::memchr(b'\n', &self.blocks.pending[known..]).is_some();
        }
    }
}

impl PartitionReader for LiveReader {
    fn cursor(&self) -> Cursor {
        let position = self.splitter.as_ref().map(|_| self.blocks.position()).unwrap_or_default();
        Cursor::new(FilePosition { rotations: self.info.rotations, ..position })
    }

    fn next_with_timeout(&mut self, start: Instant, timeout: Duration) -> Result<Next> {
        match self.next_piece(start + timeout).map_err(|error| error.at(&self.info.name))? {
            Ok(piece) => Ok(Next::Records(Box::new(self.info.records(piece)?))),
            Err(next) => Ok(next),
        }
    }

    fn is_at_end(&self) -> bool {
        self.is_drained && self.blocks.pending.is_empty() && !self.blocks.has_ended
    }
}
