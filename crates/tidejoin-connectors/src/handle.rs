//! Reads files without exceeding the usual limit on open files.
//!
//! Files whose event times overlap are all read at once. The first few stay open, and each of the
//! others is reopened for each read.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parquet::file::reader::{ChunkReader, Length};

const MOST_KEPT_OPEN: usize = 128;

static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

/// A file that counts toward [`MOST_KEPT_OPEN`].
struct Kept(File);

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Its clones can read on several threads at once.
#[derive(Clone)]
pub(crate) struct Handle {
    path: Arc<Path>,
    kept: Option<Arc<Kept>>,
    inode: u64,
    length: u64,
    /// Where the next `read` starts.
    pub position: u64,
}

impl Handle {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let found = file.metadata()?;
        let count = |open| (open < MOST_KEPT_OPEN).then_some(open + 1);
        let has_room = KEPT_OPEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).is_ok();
        let kept = has_room.then(|| Arc::new(Kept(file)));
        Ok(Self { path: path.into(), kept, inode: found.ino(), length: found.len(), position: 0 })
    }

    fn with_file<T>(&self, read: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        if let Some(kept) = &self.kept {
            return read(&kept.0);
        }
        let file = File::open(&self.path)?;
        if file.metadata()?.ino() != self.inode {
            return Err(io::Error::other(
                "it was replaced while it was being read. Run the job again",
            ));
        }
        read(&file)
    }
}

impl Read for Handle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with_file(|file| file.read_at(buffer, self.position))
            .inspect(|count| self.position += *count as u64)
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
        Ok(BufReader::new(Self { position: start, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        if start.saturating_add(length as u64) > self.length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.with_file(|file| file.read_exact_at(&mut bytes, start))?;
        Ok(bytes.into())
    }
}
