//! From a table's path to its files.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tidejoin_formats::Format;
use tidejoin_operators::{Error, Result};

/// Whether the path is standard input or a pipe, which may never end.
pub fn is_endless(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// What stands for a null in the name of a folder.
pub(crate) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

const WILDCARDS: [char; 3] = ['*', '?', '['];

fn pattern_of(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| !path.exists() && text.contains(WILDCARDS))
}

/// The path itself or, for a glob, the directories before its first wildcard.
pub(crate) fn root_of(path: &Path) -> PathBuf {
    let is_plain = |part: &std::path::Component<'_>| {
        pattern_of(path).is_none() || !part.as_os_str().to_string_lossy().contains(WILDCARDS)
    };
    path.components().take_while(is_plain).collect()
}

/// The files that a path names, in bytewise order: itself, all below it, or those that it matches
/// as a glob. Below a directory, names that start with `.` or `_` are passed over.
pub fn list_files(path: &Path) -> Result<Vec<PathBuf>> {
    let files = find_files(path)?;
    if files.is_empty() && !path.exists() {
        return Err(Error::invalid("no such file or directory. Check the path").at(path.display()));
    }
    Ok(files)
}

/// As [`list_files`], for a path that need not exist.
pub(crate) fn find_files(path: &Path) -> Result<Vec<PathBuf>> {
    let roots: Vec<_> = match pattern_of(path) {
        Some(pattern) => {
            let matches = glob::glob(pattern).map_err(|error| Error::invalid(error).at(pattern))?;
            matches.collect::<Result<_, _>>().map_err(Error::failed)?
        }
        None => Vec::from_iter(path.exists().then(|| path.to_owned())),
    };
    let mut files = Vec::new();
    for root in roots {
        collect(root, &mut files).map_err(|error| Error::failed(error).at(path.display()))?;
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    files.dedup();
    if !path.is_file() {
        refuse_table_formats(&files)?;
    }
    Ok(files)
}

/// The table format whose log is in a directory, if any is.
fn table_format(directory: &Path) -> Option<&'static str> {
    let is_iceberg =
        |entry: DirEntry| entry.file_name().to_string_lossy().contains(".metadata.json");
    if directory.join("_delta_log").is_dir() {
        Some("a Delta")
    } else if directory.join(".hoodie").is_dir() {
        Some("a Hudi")
    } else {
        let entries = directory.join("metadata").read_dir().ok()?;
        entries.flatten().any(is_iceberg).then_some("an Iceberg")
    }
}

/// Refuses the files of a Delta, Hudi or Iceberg table. Such a table keeps files that its log has
/// removed or not yet added, so reading them all would give wrong rows.
fn refuse_table_formats(files: &[PathBuf]) -> Result<()> {
    let data = files.iter().filter(|file| Format::of(file) == Some(Format::Parquet));
    let parents: BTreeSet<_> = data.filter_map(|file| file.parent()).collect();
    let parents =
        Vec::from_iter(parents.iter().flat_map(|at| Path::new(".").join(at).canonicalize()));
    let directories: BTreeSet<_> = parents.iter().flat_map(|parent| parent.ancestors()).collect();
    match directories.into_iter().find_map(|directory| Some((directory, table_format(directory)?)))
    {
        None => Ok(()),
        Some((directory, kind)) => Err(Error::invalid(format!(
            "{} is {kind} table, whose log decides which of its files count. Export it to plain Parquet files first",
            directory.display()
        ))),
    }
}

/// The columns that the `name=value` folders of a file's path give it, the outermost first.
pub(crate) fn folder_columns(file: &Path) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = file.parent().into_iter().flatten();
    let pairs = folders.filter_map(|folder| folder.to_str()?.split_once('='));
    let pairs = pairs.filter(|(name, _)| !name.is_empty());
    pairs
        .map(|(name, value)| {
            (decode(name), (!value.is_empty() && value != NULL_FOLDER).then(|| decode(value)))
        })
        .collect()
}

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let found = path.metadata()?;
    if found.is_file() {
        files.push(path);
    } else if found.is_dir() {
        for entry in path.read_dir()? {
            let entry = entry?;
            if !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]) {
                collect(entry.path(), files)?;
            }
        }
    }
    Ok(())
}
