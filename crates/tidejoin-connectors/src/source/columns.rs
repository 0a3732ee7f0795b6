//! Finds each of a table's columns for a file: in the file, in a `name=value` folder, or nowhere.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tidejoin_formats::text::header::read_header;
use tidejoin_formats::text::json;
use tidejoin_formats::text::splitter::Origin;
use tidejoin_formats::{Format, Layout, column_suggestion, find_name, suggestion};
use tidejoin_operators::{Error, Result};

use super::Unread;
use crate::open::{open_blocks, open_parquet};
use crate::paths::folder_columns;

pub(crate) fn no_column(name: &str, columns: &[String]) -> Error {
    Error::invalid(format!("there is no column '{name}'. {}", column_suggestion(name, columns)))
}

/// The value that the folders of a file give a column, if they give it one.
pub(crate) fn folder_value(file: &Path, name: &str) -> Option<Option<String>> {
    let (names, mut values): (Vec<_>, Vec<_>) = folder_columns(file).into_iter().rev().unzip();
    find_name(&names, name).map(|at| values.swap_remove(at))
}

/// The names of the columns stored in a file of any format but JSON.
pub(crate) fn column_names(file: &Path, layout: &Layout) -> Result<Vec<String>> {
    if layout.format == Format::Parquet {
        let footer = open_parquet(file)?;
        return Ok(footer.schema().fields().iter().map(|field| field.name().clone()).collect());
    } else if layout.format.is_typed() {
        return Ok(Unread::open(file, layout, None)?.names);
    }
    read_header(&mut open_blocks(file, layout)?, &for_header(layout, file))
}

/// The same layout, without the required columns that the folders of a file give.
pub(crate) fn for_header(layout: &Layout, file: &Path) -> Layout {
    let mut layout = layout.clone();
    layout.required.retain(|name| folder_value(file, name).is_none());
    layout
}

/// Warns that a table's files differ, at most once for each table.
pub(crate) fn note_difference(layout: &Layout, how: impl FnOnce() -> String) {
    if let Some(once) = &layout.differences {
        once.call_once(|| tracing::warn!("the files of a table differ: {}", how()));
    }
}

/// The origin of each of `wanted`, for a file that stores `columns`.
pub(crate) fn locate(
    layout: &Layout,
    file: &Path,
    columns: &[String],
    wanted: &[String],
) -> Result<Vec<Origin>> {
    let find = |name: &String| {
        let own = find_name(columns, name).map(Origin::Own);
        own.or_else(|| folder_value(file, name).map(Origin::Constant))
    };
    let required = for_header(layout, file).required;
    // pandas saves an empty frame with no columns.
    let has_some = columns.is_empty() || required.iter().any(|name| find(name).is_some());
    let missing = required.iter().find(|name| find(name).is_none());
    if let Some(name) = missing.filter(|_| layout.differences.is_none() || !has_some) {
        return Err(no_column(name, columns));
    }
    let or_null = |name: &String| {
        note_difference(layout, || {
            format!("{} has no column {name}, so that is null in its rows", file.display())
        });
        Origin::Constant(None)
    };
    Ok(wanted.iter().map(|name| find(name).unwrap_or_else(|| or_null(name))).collect())
}

/// The keys that the records of JSON files seem to have. A record may leave out any member, so we only
/// sample the start of the first and the last file. Errors are reported when the files are read.
pub(super) fn sample_members(layout: &Layout, files: &[PathBuf]) -> Vec<String> {
    let mut keys = BTreeSet::new();
    for file in files.first().into_iter().chain(files.iter().skip(1).last()) {
        let block = open_blocks(file, layout).and_then(|mut blocks| blocks.next_block());
        for (.., line) in block.iter().flatten().flat_map(json::lines) {
            let _ = json::members(line, |_, key, _| {
                if !keys.contains(key) {
                    keys.insert(key.to_owned());
                }
            });
        }
    }
    Vec::from_iter(keys)
}

fn warn_of_absent_members(layout: &Layout, files: &[PathBuf]) {
    let (keys, Some(first)) = (sample_members(layout, files), files.first()) else { return };
    let is_absent = |name: &&String| find_name(&keys, name).is_none() && !keys.is_empty();
    if let Some(name) = for_header(layout, first).required.iter().find(is_absent) {
        let (file, advice) = (first.display(), suggestion(name, &keys));
        tracing::warn!(
            "{file}: the first records have no member '{name}', so that is null in them. {advice}"
        );
    }
}

/// Fails if a required column is in none of the files. Usually the first file has them all.
pub(crate) fn check_required(layout: &Layout, files: &[PathBuf]) -> Result<()> {
    if layout.format == Format::Json {
        warn_of_absent_members(layout, if layout.changelog.is_some() { &[] } else { files });
        return Ok(());
    }
    let (mut missing, mut first) = (Vec::from_iter(&layout.required), None);
    for file in files {
        let own = column_names(file, layout).map_err(|error| error.at(file.display()))?;
        missing
            .retain(|name| find_name(&own, name).is_none() && folder_value(file, name).is_none());
        if missing.is_empty() {
            return Ok(());
        } else if !own.is_empty() {
            let folders = folder_columns(file).into_iter().map(|(name, _)| name);
            first.get_or_insert((file, Vec::from_iter(own.into_iter().chain(folders))));
        }
    }
    first.map_or(Ok(()), |(file, own)| Err(no_column(missing[0], &own).at(file.display())))
}
