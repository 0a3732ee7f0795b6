//! Files as a source. Each file is a partition, identified by its path relative to the table's, and
//! opened only when it is needed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_formats::{Decoder, Format};
use tidejoin_graph::{
    Connector, Cursor, Next, Partition, PartitionReader, Start, Waiting, check_stop,
};
use tidejoin_operators::{Error, EventTime, Result};

use super::columns::check_required;
use super::live::LiveReader;
use super::reader::{FileReader, stamp_of};
use super::records::PartitionInfo;
use super::{Disorder, Pipe};
use crate::open::unit_of;
use crate::paths::{find_files, root_of};
use crate::{is_endless, list_files};

/// A table's path, and how to read what it names.
pub struct Files {
    /// How to turn the files into rows.
    pub decoder: Arc<Decoder>,
    /// A file, a directory, a glob, a named pipe or `-`.
    pub path: PathBuf,
    /// Whether to wait at the end of each file for more.
    pub follow: bool,
    /// Whether there may be no files yet.
    pub is_monitored: bool,
    /// The pipe, if it had to be opened to infer its columns.
    pub opened: Option<Arc<Pipe>>,
    /// Whether some file is known to have each of the required columns.
    pub has_required: AtomicBool,
}

impl Files {
    fn path_of(&self, id: &str) -> PathBuf {
        if id.is_empty() { self.path.clone() } else { root_of(&self.path).join(id) }
    }

    /// Finds a file's first event time and, if the table measures it, its delay. The file is closed
    /// again afterwards.
    fn survey(
        &self,
        path: &Path,
        info: &Arc<PartitionInfo>,
        is_new: bool,
    ) -> Result<(Option<EventTime>, Option<i64>)> {
        check_stop()?;
        let mut reader = FileReader::open(Arc::clone(info), path, None)?;
        let Some(watermark) = &self.decoder.watermark else {
            return Ok((None, None));
        };
        let (mut disorder, mut starts_with_snapshot) = (Disorder::default(), None);
        while (starts_with_snapshot.is_none() || watermark.measure)
            && let Next::Records(records) =
                reader.next_with_timeout(Instant::now(), Default::default())?
        {
            check_stop()?;
            let times = records.times().iter().enumerate();
            for (row, time) in times.filter(|(_, time)| **time != EventTime::END) {
                starts_with_snapshot.get_or_insert_with(|| records.is_snapshot(row));
                if disorder.first.is_some() || !records.is_snapshot(row) {
                    disorder.see(*time);
                }
            }
        }
        Ok((
            disorder.first.filter(|_| is_new && starts_with_snapshot == Some(false)),
            watermark.measure.then_some(disorder.worst),
        ))
    }
}

impl Connector for Files {
    fn list(&self) -> Result<Vec<String>> {
        if is_endless(&self.path) {
            return Ok(vec![String::new()]);
        }
        let files = if self.is_monitored { find_files(&self.path) } else { list_files(&self.path) };
        let (files, layout) = (files?, &self.decoder.layout);
        let may_lack_some = layout.differences.is_some() || layout.format == Format::Json;
        if may_lack_some && !self.has_required.load(Ordering::Relaxed) {
            check_required(layout, &files)?;
            self.has_required.store(!files.is_empty(), Ordering::Relaxed);
        }
        let root = root_of(&self.path);
        let id = |file: PathBuf| {
            let id = file.strip_prefix(&root).unwrap_or(&file).to_str().map(String::from);
            id.ok_or_else(|| Error::invalid("its name is not UTF-8. Rename it").at(file.display()))
        };
        files.into_iter().map(id).collect()
    }

    fn has_changed(&self, id: &str, end: &Cursor) -> bool {
        let stamp = end.read::<FilePosition>().unwrap_or_default().stamp;
        self.path_of(id).metadata().is_ok_and(|found| stamp_of(&found) != stamp)
    }

    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition> {
        let path = self.path_of(id);
        let name = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let (format, is_pipe) = (self.decoder.layout.format, is_endless(&path));
        let unit = if is_pipe { "line" } else { unit_of(format, &path) };
        let info = Arc::new(PartitionInfo {
            decoder: Arc::clone(&self.decoder),
            name: name.clone(),
            unit,
            rank,
        });
        if (is_pipe || self.follow)
            && (format == Format::Parquet || unit != "line" || Format::is_compressed(&path))
        {
            let problem = "only CSV and JSON lines without compression can be read as they are written. Save it as a file first";
            return Err(Error::invalid(problem).at(name));
        }
        if (is_pipe || self.follow) && self.decoder.layout.encoding.is_some() {
            let problem = "only UTF-8 can be read as it is written. Pass it through iconv -t UTF-8, and name no encoding";
            return Err(Error::invalid(problem).at(name));
        }
        if is_pipe {
            let pipe = self.opened.clone().map_or_else(|| Pipe::open(&path).map(Arc::new), Ok)?;
            return Ok(Partition {
                waiting: Waiting::Blocks,
                ..Partition::new(name, move || Ok(LiveReader::of_pipe(info, pipe)))
            });
        }
        let mut from = start.position()?;
        let is_replaced = matches!(&start, Start::Past(end) if self.is_monitored
            && self.has_changed(id, end)
            && FileReader::open(Arc::clone(&info), &path, from).is_err());
        if is_replaced {
            tracing::info!(
                "{name} is another file than the one that was read under that name, so it is read too"
            );
            from = None;
        }
        if from.is_some() && !path.exists() {
            let problem = "it was partly read, and has gone since the checkpoint. Put it back, or start over with a new --state";
            return Err(Error::failed(problem).at(name));
        }
        if self.follow {
            let reader = LiveReader::following(info, path, from)?;
            return Ok(Partition {
                waiting: Waiting::Blocks,
                ..Partition::new(name, || Ok(reader))
            });
        }
        let is_measured =
            self.decoder.watermark.as_ref().is_some_and(|watermark| watermark.measure);
        let (first_time, delay) = if from.is_none() || is_measured {
            self.survey(&path, &info, from.is_none())?
        } else {
            (None, None)
        };
        Ok(Partition {
            first_time,
            delay,
            bytes: path.metadata().map_or(0, |found| found.len()),
            cursor: is_replaced.then(|| Cursor::new(FilePosition::default())),
            ..Partition::new(name, move || FileReader::open(info, &path, from))
        })
    }
}
