//! Standard input and named pipes. No call waits longer than it is told to.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use tidejoin_formats::Format;
use tidejoin_formats::text::document::is_document;
use tidejoin_graph::contain_panic;
use tidejoin_operators::{Error, Result};

/// How much of a pipe is read to infer its columns. After the first row, a pause of `SAMPLE_PAUSE`
/// ends the sample early.
const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLE_PAUSE: Duration = Duration::from_millis(100);

/// An open pipe.
#[derive(Debug)]
pub struct Pipe {
    file: File,
    /// The bytes that have already been read, for inference.
    pub(crate) sample: Vec<u8>,
    /// Whether the pipe ended within the sample.
    pub(crate) has_ended: bool,
}

impl Pipe {
    /// Opens a named pipe without waiting for a writer, or standard input for `-`.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let opened = match path == Path::new("-") {
            true => io::stdin().as_fd().try_clone_to_owned(),
            false => rustix::fs::open(
                path,
                OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .map_err(io::Error::from),
        };
        let file = opened.map_err(|error| Error::failed(error).at(path.display()))?.into();
        Ok(Self { file, sample: Vec::new(), has_ended: false })
    }

    /// Opens a pipe, and reads a sample of its first rows.
    pub fn sampled(path: &Path) -> Result<Self> {
        let (mut pipe, mut buffer) = (Self::open(path)?, vec![0; 64 << 10]);
        while !pipe.has_ended && pipe.sample.len() < SAMPLE_BYTES {
            match pipe
                .read(&mut buffer, SAMPLE_PAUSE)
                .map_err(|error| Error::failed(error).at(path.display()))?
            {
                None if pipe.has_row() => break,
                None => {}
                Some(count) => {
                    pipe.sample.extend_from_slice(&buffer[..count]);
                    pipe.has_ended = count == 0;
                }
            }
        }
        if is_document(without_bom(&pipe.sample)) {
            let problem = "JSON in a pipe must be one object a line. Save it as a file, or pass it through jq -c";
            return Err(Error::invalid(problem).at(path.display()));
        }
        Ok(pipe)
    }

    /// The format that the sample starts like.
    pub fn format(&self) -> Format {
        match without_bom(&self.sample).trim_ascii_start() {
            [b'{', ..] => Format::Json,
            [0xff, 0xff, 0xff, 0xff, ..] => Format::Arrow,
            [b'O', b'b', b'j', 1, ..] => Format::Avro,
            _ => Format::CSV,
        }
    }

    /// The whole batches in a sample of Arrow IPC, if its schema has come.
    pub(crate) fn batches(&self) -> Option<(SchemaRef, Vec<RecordBatch>)> {
        let read = || {
            let batches = StreamReader::try_new(&self.sample[..], None).ok()?;
            Some((batches.schema(), batches.map_while(Result::ok).collect()))
        };
        contain_panic(read).ok().flatten()
    }

    /// Whether the sample is enough to infer the columns from.
    fn has_row(&self) -> bool {
        let lines =
            self.sample.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        match self.format() {
            Format::Arrow => self.batches().is_some(),
            format => lines
                .filter(|line| !line.trim_ascii().is_empty())
                .nth(usize::from(format != Format::Json))
                .is_some(),
        }
    }

    /// Returns the number of bytes read, which is 0 at the end, or `None` if none came in time.
    pub(crate) fn read(&self, buffer: &mut [u8], timeout: Duration) -> io::Result<Option<usize>> {
        let timeout = timeout.try_into().map_err(io::Error::other)?;
        let read = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&timeout))
            .map_err(io::Error::from)
            .and_then(|ready| (ready > 0).then(|| (&self.file).read(buffer)).transpose());
        match read {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
                ) =>
            {
                Ok(None)
            }
            read => read,
        }
    }
}

pub(crate) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
