//! From a table's path to its files.

use std::io;
use std::path::{Path, PathBuf};

use tidejoin_operators::{Error, Result};

/// Whether the path is standard input or a pipe, which may never end.
pub fn is_endless(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

const WILDCARDS: [char; 3] = ['*', '?', '['];

fn pattern_of(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| !path.exists() && text.contains(WILDCARDS))
}

/// The path itself, or of a glob the directories before its first wildcard.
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
    Ok(files)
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
