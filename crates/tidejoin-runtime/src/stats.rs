//! The counts of a run. Every row read is accepted, late or rejected.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Serialize, Serializer};
use tidejoin_operators::{Error, EventTime};

/// The counts of a whole job. As JSON, the sources and the sinks are maps by name.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Each source's name and counts.
    #[serde(serialize_with = "by_name")]
    pub sources: Vec<(String, SourceStats)>,
    /// The counts of each join, after those of the joins that it reads.
    pub joins: Vec<JoinStats>,
    /// Each sink's name and counts.
    #[serde(serialize_with = "by_name")]
    pub sinks: Vec<(String, SinkStats)>,
}

impl Stats {
    pub(crate) fn write(&self, path: &Path) -> tidejoin_operators::Result<()> {
        let written = std::fs::write(path, format!("{:#}\n", serde_json::json!(self)));
        written.map_err(|error| {
            Error::failed(error).at(format_args!("cannot write {}", path.display()))
        })
    }
}

fn by_name<S: Serializer>(entries: &[(String, impl Serialize)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(entries.iter().map(|(name, counts)| (name, counts)))
}

/// The counts of a source.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SourceStats {
    /// All rows, the late and the rejected ones too.
    pub read: u64,
    /// Rows that were behind their partition's watermark.
    pub late: u64,
    /// Bad rows that were set aside.
    pub rejected: u64,
    /// The worst case among the late rows.
    #[serde(skip)]
    pub latest: Option<Lateness>,
}

/// Why a row was late.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lateness {
    /// The least delay, in nanoseconds, with which it would have been accepted.
    pub delay_needed: u64,
    /// Where the row is that had set the watermark.
    pub set_by: String,
    /// That row's time.
    pub set_at: EventTime,
}

/// The counts of a join.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JoinStats {
    /// What it joins, and how.
    pub name: String,
    /// Rows that came out with a match.
    pub matched: u64,
    /// Rows that came out without one.
    pub unmatched: u64,
}

/// The running counts of a join, which all workers add to.
#[derive(Debug, Default)]
pub struct JoinCounters([AtomicU64; 2]);

impl JoinCounters {
    /// Counts rows of output.
    pub fn add(&self, matched: usize, unmatched: usize) {
        self.0[0].fetch_add(matched as u64, Ordering::Relaxed);
        self.0[1].fetch_add(unmatched as u64, Ordering::Relaxed);
    }

    pub(crate) fn read(&self, name: &str) -> JoinStats {
        let [matched, unmatched] = self.0.each_ref().map(|count| count.load(Ordering::Relaxed));
        JoinStats { name: name.to_owned(), matched, unmatched }
    }
}

/// The counts of a sink.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SinkStats {
    /// Rows written.
    pub written: u64,
}
