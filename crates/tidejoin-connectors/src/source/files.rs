//! Files as a source. Each file is a partition, identified by its path relative to the table's, and
//! opened only when it is needed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_formats::{Decoder, Format};
use tidejoin_graph::Offset;
use tidejoin_graph::{Connector, Cursor, Partition, Start, Waiting, check_stop};
use tidejoin_operators::spill::Memory;
use tidejoin_operators::{Error, Result};

use super::Contents;
use super::Pipe;
use super::columns::check_required;
use super::live::LiveReader;
use super::reader::{FileReader, stamp_of};
use super::records::PartitionInfo;
use super::sorted::{SortedPosition, SortedReader};
use super::survey::{Questions, Survey, survey_file};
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
    /// Whether files that are far out of order may be sorted.
    pub may_sort: bool,
    /// What sorting draws on.
    pub memory: Arc<Memory>,
    /// The disorder of the files, if that has been measured already.
    pub disorder: Option<i64>,
    /// The pipe, if it had to be opened to infer its columns.
    pub opened: Option<Arc<Pipe>>,
    /// Whether some file is known to have each of the required columns.
    pub has_required: AtomicBool,
}

impl Files {
    fn path_of(&self, id: &str) -> PathBuf {
        if id.is_empty() { self.path.clone() } else { root_of(&self.path).join(id) }
    }

    /// A file that ends. It is surveyed and closed again, and opened when its turn comes.
    fn finite(
        &self,
        id: &str,
        info: Arc<PartitionInfo>,
        from: Option<Position>,
    ) -> Result<Partition> {
        let (path, watermark) = (self.path_of(id), self.decoder.watermark.as_ref());
        let found = path.metadata().ok();
        let is_measured = watermark.is_some_and(|watermark| watermark.measure);
        let may_sort = self.may_sort && from.is_none() && (is_measured || self.disorder > Some(0));
        let questions = Questions {
            delay: is_measured,
            sorting: may_sort.then_some((self.memory.limit(), self.disorder)),
            // Of several files, each is sorted only when the others have reached its earliest time.
            earliest: !id.is_empty(),
        };
        // A file that has grown since it was sorted gives its new rows as they are.
        let is_still_sorted = matches!(&from, Some(Position::Sorted(SortedPosition { read, .. }))
            if read.stamp == 0 || Some(read.stamp) == found.as_ref().map(stamp_of));
        let mut survey = Survey::default();
        if from.is_none() || (is_measured && !is_still_sorted) {
            check_stop()?;
            let reader = FileReader::open(Arc::clone(&info), &path, None)?;
            survey =
                watermark.map(|_| survey_file(reader, &questions)).transpose()?.unwrap_or_default();
        }
        let (name, memory) = (info.name.clone(), Arc::clone(&self.memory));
        let partition =
            match from.or(survey.is_to_be_sorted.then(|| Position::Sorted(Default::default()))) {
                Some(Position::Sorted(at)) => {
                    Partition::new(name, move || SortedReader::open(info, path, at, memory))
                }
                plain => Partition::new(name, move || {
                    FileReader::open(info, &path, plain.map(Position::in_file))
                }),
            };
        Ok(Partition {
            first_time: survey.first_time.filter(|_| from.is_none()),
            delay: is_measured.then_some(survey.disorder),
            is_sorted: survey.is_to_be_sorted || is_still_sorted,
            bytes: match &self.decoder.layout.data_frame {
                // This only weighs its share of the progress.
                Some(rows) => 8 * rows.rows() as u64,
                None => found.map_or(0, |found| found.len()),
            },
            ..partition
        })
    }
}

/// The cursor of a file.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Position {
    Sorted(SortedPosition),
    Plain(FilePosition),
}

impl Position {
    fn in_file(self) -> FilePosition {
        match self {
            Self::Sorted(SortedPosition { read, .. }) | Self::Plain(read) => read,
        }
    }
}

impl Connector for Files {
    fn list(&self) -> Result<Vec<String>> {
        if is_endless(&self.path) || self.decoder.layout.data_frame.is_some() {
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

    fn offset_of(&self, cursor: &Cursor) -> Option<Offset> {
        match cursor.read().ok()? {
            Position::Plain(position) => Some(Offset(position.record)),
            Position::Sorted(_) => None,
        }
    }

    fn check_history(&self, id: &str, from: Option<&Cursor>, to: &Cursor) -> Result<()> {
        let (path, decoder) = (self.path_of(id), &self.decoder);
        let problem = |how: &str| Error::invalid(format!("{} {how}", path.display()));
        if !path.exists() {
            return Err(problem("is gone"));
        }
        let open = |at| Contents::open(&path, &decoder.layout, decoder.names(), at);
        open(None).map_err(|error| error.at(path.display()))?;
        for cursor in from.into_iter().chain([to]) {
            open(Some(cursor.read()?)).map_err(|_| problem("has been truncated or replaced"))?;
        }
        Ok(())
    }

    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition> {
        let path = self.path_of(id);
        let name = match &self.decoder.layout.data_frame {
            Some(rows) => rows.name.clone(),
            None if path == Path::new("-") => "standard input".into(),
            None => path.display().to_string(),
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
        let mut from: Option<Position> = start.position()?;
        let is_replaced = matches!(&start, Start::Past(end) if self.is_monitored
            && self.has_changed(id, end)
            && FileReader::open(Arc::clone(&info), &path, from.map(Position::in_file)).is_err());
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
            let reader = LiveReader::following(info, path, from.map(Position::in_file))?;
            return Ok(Partition {
                waiting: Waiting::Blocks,
                ..Partition::new(name, || Ok(reader))
            });
        }
        let cursor = is_replaced.then(|| Cursor::new(FilePosition::default()));
        Ok(Partition { cursor, ..self.finite(id, info, from)? })
    }
}
