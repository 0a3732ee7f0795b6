//! Reads local files and objects on S3, without exceeding the usual limit on open files.
//!
//! Files whose event times overlap are all read at once. The first few stay open, and each of the
//! others is reopened for each read.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Buf, Bytes};
use parquet::file::reader::{ChunkReader, Length};
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};
use tidejoin_operators::Error;
use tidejoin_s3::{Download, Location, is_on_s3};
use xxhash_rust::xxh3::xxh3_64;

const MOST_KEPT_OPEN: usize = 128;

/// How much of an object's end is fetched in the hope that it holds the whole footer.
const FOOTER_BYTES: u64 = 64 << 10;

static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

/// A file that counts toward [`MOST_KEPT_OPEN`].
struct Kept(File);

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Clone)]
enum Place {
    Local { path: Arc<Path>, kept: Option<Arc<Kept>>, inode: u64 },
    S3(Arc<Download>),
}

/// Its clones can read on several threads at once.
#[derive(Clone)]
pub(crate) struct Handle {
    place: Place,
    length: u64,
    /// Where the next `read` starts.
    position: u64,
    /// Of an object, the bytes from `position` on that have been fetched.
    fetched: Bytes,
}

impl Handle {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (length, place) = if is_on_s3(path) {
            let download = Location::of(path).and_then(Download::open).map_err(io::Error::other)?;
            (download.length(), Place::S3(download.into()))
        } else {
            let file = File::open(path)?;
            let found = file.metadata()?;
            let count = |open| (open < MOST_KEPT_OPEN).then_some(open + 1);
            let has_room =
                KEPT_OPEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).is_ok();
            let kept = has_room.then(|| Arc::new(Kept(file)));
            (found.len(), Place::Local { path: path.into(), kept, inode: found.ino() })
        };
        Ok(Self { place, length, position: 0, fetched: Bytes::new() })
    }

    /// The same file, to be read from an offset on.
    pub fn at(&self, position: u64) -> Self {
        Self { position, fetched: Bytes::new(), ..self.clone() }
    }

    /// The same file, of which only these ranges are likely to be read, each in its round.
    pub fn expecting(&self, ranges: impl FnOnce() -> Vec<(usize, Range<u64>)>) -> Self {
        match &self.place {
            Place::S3(download) => {
                Self { place: Place::S3(download.expecting(ranges()).into()), ..self.at(0) }
            }
            Place::Local { .. } => self.at(0),
        }
    }

    /// The same file, of which only the end is likely to be read.
    pub fn for_footer(&self) -> Self {
        self.expecting(|| vec![(0, self.length.saturating_sub(FOOTER_BYTES)..self.length)])
    }

    /// Starts to fetch about this many bytes, if the file is remote.
    pub fn prefetch(&self, bytes: u64) {
        if let Place::S3(download) = &self.place {
            download.prefetch(bytes);
        }
    }

    /// A binary file's length, and a hash of its end. That is a footer which describes the rest, or has
    /// Avro's random marker.
    pub fn identity(&self) -> tidejoin_operators::Result<[u64; 2]> {
        let length = self.length.min(16 << 10);
        let end = self
            .for_footer()
            .read_range(self.length - length, length as usize)
            .map_err(Error::failed)?;
        Ok([self.length, xxh3_64(&end)])
    }

    fn with_file<T>(&self, read: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        match &self.place {
            Place::Local { kept: Some(kept), .. } => read(&kept.0),
            Place::Local { path, inode, .. } => {
                let file = File::open(path)?;
                if file.metadata()?.ino() != *inode {
                    return Err(io::Error::other(
                        "it was replaced while it was being read. Run the job again",
                    ));
                }
                read(&file)
            }
            Place::S3(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn read_range(&self, start: u64, length: usize) -> io::Result<Bytes> {
        if start.saturating_add(length as u64) > self.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let Place::S3(download) = &self.place else {
            // Pages are large, so it pays not to fill the buffer with zeros first.
            let mut bytes = Vec::with_capacity(length);
            while bytes.len() < length {
                let offset = start + bytes.len() as u64;
                if self.with_file(|file| {
                    Ok(retry_on_intr(|| pread(file, spare_capacity(&mut bytes), offset))?)
                })? == 0
                {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            return Ok(Bytes::from(bytes).slice(..length));
        };
        let mut bytes = Vec::new();
        while let wanted @ 1.. = length - bytes.len() {
            let piece = download
                .read(start + bytes.len() as u64, wanted as u64)
                .map_err(io::Error::other)?;
            if piece.len() >= length && bytes.is_empty() {
                return Ok(piece.slice(..length));
            }
            bytes.extend_from_slice(&piece[..wanted.min(piece.len())]);
        }
        Ok(bytes.into())
    }
}

impl Read for Handle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.place {
            Place::Local { .. } => self.with_file(|file| file.read_at(buffer, self.position))?,
            Place::S3(download) => {
                if self.fetched.is_empty() && self.position < self.length {
                    self.fetched =
                        download.read(self.position, FOOTER_BYTES).map_err(io::Error::other)?;
                }
                Buf::reader(&mut self.fetched).read(buffer)?
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Handle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        *self = self.at(position.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(self.position)
    }
}

impl Length for Handle {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Handle {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read_range(start, length)?)
    }
}
