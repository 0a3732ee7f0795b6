//! Reads files without exceeding the usual limit on open files.
//!
//! Files whose event times overlap are all read at once. The first few stay open, and each of the
//! others is reopened for each read.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parquet::file::reader::{ChunkReader, Length};

const MOST_KEPT_OPEN: usize = 128;

static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Handle {
    path: PathBuf,
    kept: Option<Arc<File>>,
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
        let kept = has_room.then(|| Arc::new(file));
        Ok(Self { path: path.into(), kept, inode: found.ino(), length: found.len(), position: 0 })
    }

    fn file(&self) -> io::Result<Arc<File>> {
        if let Some(file) = &self.kept {
            return Ok(Arc::clone(file));
        }
        let file = File::open(&self.path)?;
        if file.metadata()?.ino() != self.inode {
            return Err(io::Error::other(
                "it was replaced while it was being read. Run the job again",
            ));
        }
        Ok(file.into())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(self.kept.iter().len(), Ordering::Relaxed);
    }
}

impl Read for Handle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file()?.read_at(buffer, self.position).inspect(|count| self.position += *count as u64)
    }
}

impl Length for Handle {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Handle {
    type T = <File as ChunkReader>::T;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.file()?.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        self.file()?.get_bytes(start, length)
    }
}
