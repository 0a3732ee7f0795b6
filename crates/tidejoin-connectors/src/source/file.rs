//! An open file of any format, as a sequence of pieces that any thread can decode.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tidejoin_formats::text::blocks::{Blocks, FilePosition};
use tidejoin_formats::text::header::read_header;
use tidejoin_formats::text::splitter::Splitter;
use tidejoin_formats::{Doubt, Format, Layout, Piece};
use tidejoin_operators::{Error, Result};

use super::batches::Batches;
use super::columns::{folder_value, for_header, locate};
use super::row_groups::RowGroups;
use crate::open::{bytes_from, open_blocks};

/// For `blocks` whose header has been read. There is none for an empty file.
pub(super) fn csv_splitter(
    path: &Path,
    blocks: &Blocks,
    header: &[String],
    layout: &Layout,
    names: &[String],
) -> Result<Option<Splitter>> {
    let Some(dialect) = blocks.dialect else { return Ok(None) };
    if let Some([earlier, own]) = blocks.earlier_header {
        let file = if path.as_os_str().is_empty() { Path::new("a pipe") } else { path };
        layout.warned.warn(file.display(), own, Doubt::RowsAbove(earlier));
    }
    let origins = locate(layout, path, header, names)?;
    Ok(Some(Splitter::Csv { dialect, width: header.len(), origins }))
}

pub(super) fn json_splitter(path: &Path, layout: &Layout, names: Vec<String>) -> Splitter {
    let as_json = |text: String| match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => text,
        _ => serde_json::Value::from(text).to_string(),
    };
    let folders = names.iter().enumerate();
    let folders = folders.filter_map(|(at, name)| Some((at, as_json(folder_value(path, name)??))));
    Splitter::Json { folders: folders.collect(), names, layout: Box::new(layout.clone()) }
}

pub(crate) enum Contents {
    Empty,
    Text(Blocks, Arc<Splitter>),
    Parquet(RowGroups),
    Batches(Box<Batches>),
}

/// The error for a file that has changed since the checkpoint.
pub(super) fn changed() -> Error {
    Error::failed(
        "it has been truncated or replaced since the checkpoint, so rows would be lost or repeated. Put it back as it was, or start over with a new --state",
    )
}

/// Fails if the text before a cursor is the same only as UTF-8, since the table has named an encoding since.
pub(super) fn check_encoding(path: &Path, layout: &Layout, cursor: FilePosition) -> Result<()> {
    let resumes = |layout: &Layout| {
        open_blocks(path, layout)
            .and_then(|mut blocks| blocks.resume(cursor, |offset| bytes_from(path, offset)))
            .unwrap_or_default()
    };
    if layout.encoding.is_some() && resumes(&Layout { encoding: None, ..layout.clone() }) {
        return Err(Error::failed(
            "it was read as UTF-8, and has letters that the new encoding would change. Name no encoding, and convert the text that is not UTF-8, as with iconv",
        ));
    }
    Ok(())
}

impl Contents {
    /// Opens a file to read the columns with these names, from its start or from a cursor.
    pub fn open(
        path: &Path,
        layout: &Layout,
        names: Vec<String>,
        from: Option<FilePosition>,
    ) -> Result<Self> {
        let from = from.filter(|cursor| cursor.bytes > 0);
        let mut contents =
            Self::open_at(path, layout, names, from.map_or(1, |cursor| cursor.record))?;
        let is_same = match (&mut contents, from) {
            (_, None) => true,
            (Self::Text(blocks, _), Some(cursor)) => {
                let is_same = blocks.resume(cursor, |offset| bytes_from(path, offset))?;
                if !is_same {
                    check_encoding(path, layout, cursor)?;
                } else if matches!(layout.format, Format::Csv(_)) && blocks.continues_line()? {
                    tracing::warn!(
                        "{}, line {}: it was read before its writer had finished it, so its row may be wrong. Read a file that is being written with 'source.follow' = 'true'",
                        path.display(),
                        cursor.record - 1
                    );
                }
                is_same
            }
            (contents, Some(cursor)) => {
                let now = contents.position();
                (now.bytes, now.checksum) == (cursor.bytes, cursor.checksum)
            }
        };
        if is_same { Ok(contents) } else { Err(changed()) }
    }

    fn open_at(path: &Path, layout: &Layout, names: Vec<String>, row: u64) -> Result<Self> {
        match layout.format {
            Format::Parquet if layout.data_frame.is_none() => {
                RowGroups::open(path, layout, names, row).map(Self::Parquet)
            }
            Format::Parquet | Format::Avro | Format::Arrow => {
                Ok(Self::Batches(Batches::open(path, layout, names, row)?.into()))
            }
            Format::Json => {
                let mut blocks = open_blocks(path, layout)?;
                blocks.fit(names.len());
                Ok(Self::Text(blocks, Arc::new(json_splitter(path, layout, names))))
            }
            Format::Csv(_) | Format::Table => {
                let mut blocks = open_blocks(path, layout)?;
                let header = read_header(&mut blocks, &for_header(layout, path))?;
                let splitter = csv_splitter(path, &blocks, &header, layout, &names)?;
                Ok(splitter.map_or(Self::Empty, |splitter| Self::Text(blocks, Arc::new(splitter))))
            }
        }
    }

    /// Where the next piece starts.
    pub fn position(&self) -> FilePosition {
        match self {
            Self::Empty => FilePosition::default(),
            Self::Text(blocks, _) => blocks.position(),
            Self::Parquet(groups) => groups.position(),
            Self::Batches(batches) => batches.position(),
        }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        match self {
            Self::Empty => Ok(None),
            Self::Text(blocks, splitter) => {
                Ok(blocks.next_block()?.map(|block| Piece::Text(block, Arc::clone(splitter))))
            }
            Self::Parquet(groups) => groups.next(),
            Self::Batches(batches) => batches.next(),
        }
    }

    /// The next rows of a file that has types.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        match self.next()? {
            Some(Piece::Arrow(rows, _)) => Ok(Some(rows)),
            Some(Piece::Deferred(decode, _)) => decode().map(Some),
            _ => Ok(None),
        }
    }

    /// Keeps only a first part, and returns the rest, if that can be read at the same time.
    pub fn split_off(&mut self) -> Option<Self> {
        let Self::Parquet(groups) = self else { return None };
        groups.split_off().map(Self::Parquet)
    }
}
