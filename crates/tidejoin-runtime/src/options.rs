//! How to run a graph.

use std::path::PathBuf;

use crate::execute::MAX_WORKERS;

/// How to run a job or a flow. Flatten it into a clap parser to give a program these flags.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "tidejoin")]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Options {
    /// The number of threads, from 1 to 256; by default one for each core
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    pub workers: Option<usize>,
    /// Write the final counts to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
}

impl Options {
    /// The same options, with this many threads.
    #[must_use]
    pub fn with_workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }
}

/// The options of a run, and the ways in which a test can make it harder.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// What the user chose.
    pub options: Options,
    /// Exchange rows as bytes, as if each worker were a process.
    pub serialize: bool,
    /// End an epoch after this many reads, and there replace each operator by a new one that is
    /// restored from its snapshot.
    pub restore_every: Option<u64>,
    /// Read in small batches: about this many bytes of text, or this many items.
    pub batch_size: Option<usize>,
}

impl Run {
    /// An ordinary run.
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// An ordinary run on this many threads.
    pub fn on(workers: usize) -> Self {
        Self::new(Options::default().with_workers(workers))
    }

    pub(crate) fn workers(&self) -> usize {
        self.options.workers.unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS)
        })
    }
}
