//! Files as a source. Each file is a partition, identified by its path relative to the table's, and
//! opened only when it is needed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_formats::{Decoder, Format};
use tidejoin_graph::Offset;
use tidejoin_graph::{Connector, Cursor, Partition, Start, Waiting, Wanted, check_stop};
use tidejoin_operators::spill::Memory;
use tidejoin_operators::{Error, Result};
use tidejoin_s3::{Location, clear_cache, in_parallel, is_on_s3};

use super::Contents;
use super::FolderFilter;
use super::Pipe;
use super::arrow_pipe::ArrowPipe;
use super::columns::check_required;
use super::file::check_encoding;
use super::kept::KeptReader;
use super::live::LiveReader;
use super::prefetch::Prefetcher;
use super::reader::FileReader;
use super::records::PartitionInfo;
use super::sorted::{SortedPosition, SortedReader};
use super::survey::{Questions, Survey, bytes_in_memory, survey_file};
use crate::open::unit_of;
use crate::paths::{below_root, find_files, root_of, stat};
use crate::{is_endless, list_files};

/// A table's path, and how to read what it names.
pub struct Files {
    /// How to turn the files into rows.
    pub decoder: Arc<Decoder>,
    /// A file, a directory or a glob, which may be on S3, or else a named pipe or `-`.
    pub path: PathBuf,
    /// Whether to wait at the end of each file for more.
    pub follow: bool,
    /// Whether there may be no files yet.
    pub is_monitored: bool,
    /// Whether files that are far out of order may be sorted.
    pub may_sort: bool,
    /// Whether the source has no watermark after all, so that the files are neither measured nor sorted.
    pub is_order_ignored: bool,
    /// What sorting draws on.
    pub memory: Arc<Memory>,
    /// The disorder of the files, if that has been measured already.
    pub disorder: Option<i64>,
    /// The pipe, if it had to be opened to infer its columns.
    pub opened: Option<Arc<Pipe>>,
    /// The pipe's reader, once it has one.
    pub pipe_reader: OnceLock<KeptReader>,
    /// Whether some file is known to have each of the required columns.
    pub has_required: AtomicBool,
    /// Says which folders need not be read.
    pub folder_filter: FolderFilter,
}

impl Drop for Files {
    fn drop(&mut self) {
        if is_on_s3(&self.path) {
            clear_cache();
        }
    }
}

impl Files {
    fn path_of(&self, id: &str) -> PathBuf {
        if id.is_empty() { self.path.clone() } else { root_of(&self.path).join(id) }
    }

    fn info(&self, id: &str, rank: u32) -> Arc<PartitionInfo> {
        let (path, format) = (self.path_of(id), self.decoder.layout.format);
        let name = match &self.decoder.layout.data_frame {
            Some(rows) => rows.name.clone(),
            None if path == Path::new("-") => "standard input".into(),
            None => path.display().to_string(),
        };
        let is_text_pipe = is_endless(&path) && !format.is_typed();
        let unit = if is_text_pipe { "line" } else { unit_of(format, &path) };
        Arc::new(PartitionInfo {
            decoder: Arc::clone(&self.decoder),
            name,
            unit,
            rank,
            rotations: 0,
        })
    }

    fn is_measured(&self) -> bool {
        self.decoder.watermark.as_ref().is_some_and(|watermark| watermark.measure)
    }

    /// Whether no row is late, in whatever order the rows are given.
    pub fn may_reorder(&self) -> bool {
        self.may_sort && (self.is_measured() || self.disorder > Some(0))
    }

    /// Whether the start of the table's one file shows that it would be sorted, with this much `memory`.
    /// If anything is wrong with the file, the run finds that again and reports it.
    pub fn would_sort(&self, memory: usize) -> bool {
        let open = || FileReader::open(self.info("", 0), &self.path, None);
        let questions =
            Questions { delay: false, sorting: Some((memory, self.disorder)), earliest: false };
        self.may_reorder()
            && open()
                .and_then(|file| survey_file(file, &questions))
                .is_ok_and(|survey| survey.is_to_be_sorted)
    }

    /// About how much memory the rows of files of this total `length` take, going by the start of the first.
    pub fn bytes_in_memory(&self, length: u64) -> Option<usize> {
        let id = self.list().ok()?.into_iter().next()?;
        let path = self.path_of(&id);
        let first =
            bytes_in_memory(FileReader::open(self.info(&id, 0), &path, None).ok()?).ok()??;
        let times = if id.is_empty() {
            1.0
        } else {
            length as f64 / stat(&path).ok()??.length.max(1) as f64
        };
        Some((first as f64 * times) as usize)
    }

    /// A file that ends. It is surveyed and closed again, and opened when its turn comes.
    fn finite(
        &self,
        id: &str,
        info: Arc<PartitionInfo>,
        from: Option<Position>,
    ) -> Result<Partition> {
        let (path, watermark) = (self.path_of(id), self.decoder.watermark.as_ref());
        let found = stat(&path).map_err(|error| error.at(&info.name))?;
        let is_measured = self.is_measured() && !self.is_order_ignored;
        let may_sort = self.may_reorder() && from.is_none() && !self.is_order_ignored;
        let questions = Questions {
            delay: is_measured,
            sorting: may_sort.then_some((self.memory.limit(), self.disorder)),
            // Of several files, each is sorted only when the others have reached its earliest time.
            earliest: !id.is_empty(),
        };
        // A file that has grown since it was sorted gives its new rows as they are.
        let is_still_sorted = matches!(&from, Some(Position::Sorted(SortedPosition { read, .. }))
            if read.stamp == 0 || Some(read.stamp) == found.map(|found| found.stamp));
        let mut survey = Survey::default();
        if from.is_none() || (is_measured && !is_still_sorted) {
            check_stop()?;
            let reader = FileReader::open(Arc::clone(&info), &path, None)?;
            // The first time of a lone file says little, and in Parquet it costs a page of each column.
            let is_needless = id.is_empty()
                && !is_measured
                && !may_sort
                && self.decoder.layout.format == Format::Parquet;
            if watermark.is_some() && !is_needless {
                survey = survey_file(reader, &questions)?;
            }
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
                None => found.map_or(0, |found| found.length),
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
        let (mut files, layout) = (files?, &self.decoder.layout);
        self.folder_filter.apply(&mut files, layout)?;
        let may_lack_some = layout.differences.is_some() || layout.format == Format::Json;
        if may_lack_some && !self.has_required.load(Ordering::Relaxed) {
            check_required(layout, &files)?;
            self.has_required.store(!files.is_empty(), Ordering::Relaxed);
        }
        let root = root_of(&self.path);
        let id = |file: PathBuf| {
            let id = below_root(&root, &file).to_str().map(String::from);
            id.ok_or_else(|| Error::invalid("its name is not UTF-8. Rename it").at(file.display()))
        };
        files.into_iter().map(id).collect()
    }

    fn root(&self) -> Option<String> {
        let root = root_of(&self.path);
        let root = Path::new(".").join(&root).canonicalize().unwrap_or(root);
        (!is_endless(&self.path)).then(|| root.to_string_lossy().into())
    }

    fn has_changed(&self, id: &str, end: &Cursor) -> bool {
        let stamp = end.read::<FilePosition>().unwrap_or_default().stamp;
        stat(&self.path_of(id)).is_ok_and(|found| found.is_some_and(|found| found.stamp != stamp))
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
        if stat(&path)?.is_none() {
            return Err(problem("is gone"));
        }
        let open = |at| Contents::open(&path, &decoder.layout, decoder.names(), at);
        open(None).map_err(|error| error.at(path.display()))?;
        for cursor in from.into_iter().chain([to]) {
            open(Some(cursor.read()?)).map_err(|_| problem("has been truncated or replaced"))?;
        }
        Ok(())
    }

    fn partitions(self: Arc<Self>, wanted: &[Wanted<'_>]) -> Result<Vec<Partition>> {
        let prepare =
            |(id, rank, start): &Wanted<'_>| Arc::clone(&self).partition(id, *rank, start.clone());
        if !is_on_s3(&self.path) {
            return wanted.iter().map(prepare).collect();
        }
        let partitions = in_parallel(wanted, prepare)?;
        let mut order = Vec::from_iter(
            (0..wanted.len())
                .filter(|index| matches!(wanted[*index].2, Start::First | Start::Found)),
        );
        order.sort_by_key(|index| partitions[*index].first_time);
        let (files, mut turns) = (
            order.iter().map(|index| (self.path_of(wanted[*index].0), partitions[*index].bytes)),
            vec![None; wanted.len()],
        );
        order.iter().enumerate().for_each(|(turn, index)| turns[*index] = Some(turn));
        let prefetcher = Arc::new(Prefetcher::new(Arc::clone(&self.decoder), files.collect()));
        let partitions = partitions.into_iter().zip(turns).map(|(partition, turn)| {
            let (open, prefetcher) = (partition.open, Arc::clone(&prefetcher));
            let open = Box::new(move || {
                turn.into_iter().for_each(|turn| prefetcher.reach(turn));
                open()
            });
            Partition { open, ..partition }
        });
        Ok(partitions.collect())
    }

    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition> {
        let path = self.path_of(id);
        let info = self.info(id, rank);
        let (name, unit) = (info.name.clone(), info.unit);
        let (format, is_pipe) = (self.decoder.layout.format, is_endless(&path));
        if is_on_s3(&path) && self.is_monitored && matches!(start, Start::Past(_)) {
            // Only the process that lists the objects knows that this one has been replaced.
            Location::of(&path)?.latest_version()?;
        }
        let is_arrow_pipe = is_pipe && format == Format::Arrow;
        if (is_pipe || self.follow)
            && !is_arrow_pipe
            && (unit != "line" || Format::is_compressed(&path))
        {
            let problem = "only CSV and JSON lines without compression can be read as they are written, and Arrow IPC from a pipe. Save it as a file first";
            return Err(Error::invalid(problem).at(name));
        }
        if (is_pipe || self.follow) && self.decoder.layout.encoding.is_some() {
            let problem = "only UTF-8 can be read as it is written. Pass it through iconv -t UTF-8, and name no encoding";
            return Err(Error::invalid(problem).at(name));
        }
        if is_pipe {
            let pipe = self.opened.clone().map_or_else(|| Pipe::open(&path).map(Arc::new), Ok)?;
            let partition = Partition::new(name, move || {
                Ok(match is_arrow_pipe {
                    true => KeptReader::of(&self.pipe_reader, || ArrowPipe::new(info, pipe)),
                    false => KeptReader::of(&self.pipe_reader, || LiveReader::of_pipe(info, pipe)),
                })
            });
            return Ok(Partition { waiting: Waiting::Blocks, ..partition });
        }
        let mut from: Option<Position> = start.position()?;
        let is_replaced = matches!(&start, Start::Past(end) if self.is_monitored
            && self.has_changed(id, end)
            && FileReader::open(Arc::clone(&info), &path, from.map(Position::in_file)).is_err());
        if let (true, Some(from)) = (is_replaced, from) {
            check_encoding(&path, &self.decoder.layout, from.in_file())
                .map_err(|error| error.at(&name))?;
        }
        if is_replaced {
            tracing::info!(
                "{name} is another file than the one that was read under that name, so it is read too"
            );
            from = None;
        }
        if from.is_some() && stat(&path)?.is_none() {
            let problem = "it was partly read, and has gone since the checkpoint. Put it back, or start over with a new --state";
            return Err(Error::failed(problem).at(name));
        }
        let cursor = is_replaced.then(|| Cursor::new(FilePosition::default()));
        if self.follow {
            let from = from.map(Position::in_file);
            let reader = LiveReader::following(info, path, from, self.is_monitored)?;
            return Ok(Partition {
                cursor,
                waiting: Waiting::Blocks,
                ..Partition::new(name, || Ok(reader))
            });
        }
        Ok(Partition { cursor, ..self.finite(id, info, from)? })
    }
}
