//! Fetches the start of the objects that will be read next, so that no file begins with a wait for S3.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tidejoin_formats::{Decoder, Format};
use tidejoin_operators::{Error, Result};

use super::row_groups::RowGroups;
use crate::handle::Handle;

/// How much of each file is fetched, and how many bytes and files after the one that is opened.
const FILE_BYTES: u64 = 8 << 20;
const AHEAD: (u64, usize) = (24 << 20, 32);

pub(super) struct Prefetcher {
    decoder: Arc<Decoder>,
    /// The files, in the order in which they are expected to be opened, each with its length.
    files: Vec<(PathBuf, u64)>,
    /// How many of them have been fetched.
    done: AtomicUsize,
}

fn prefetch(path: &Path, decoder: &Decoder) -> Result<()> {
    match decoder.layout.format {
        Format::Parquet => RowGroups::open(path, &decoder.layout, decoder.names(), 1)?
            .handle()
            .prefetch(FILE_BYTES),
        _ => Handle::open(path).map_err(Error::failed)?.prefetch(FILE_BYTES),
    }
    Ok(())
}

impl Prefetcher {
    pub fn new(decoder: Arc<Decoder>, files: Vec<(PathBuf, u64)>) -> Self {
        Self { decoder, files, done: 0.into() }
    }

    /// Notes that the file at this index is being opened.
    pub fn reach(&self, index: usize) {
        let mut bytes = 0;
        let next = self.files[index..].iter().take(AHEAD.1).take_while(|(_, length)| {
            bytes += FILE_BYTES.min(*length);
            bytes <= FILE_BYTES + AHEAD.0
        });
        let end = index + next.count();
        for (path, _) in
            &self.files[self.done.fetch_max(end, Ordering::Relaxed).clamp(index, end)..end]
        {
            let (path, decoder) = (path.clone(), Arc::clone(&self.decoder));
            // The reader meets any error again, and reports it.
            let _ = std::thread::Builder::new()
                .name("s3-prefetch".into())
                .spawn(move || prefetch(&path, &decoder));
        }
    }
}
