//! From a table's path to its files.

use std::io;
use std::path::{Path, PathBuf};

use tidejoin_operators::{Error, Result};

/// Whether the path is standard input or a pipe, which may never end.
pub fn is_endless(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// The files that a path names, in bytewise order: itself, all below it, or those that it matches
/// as a glob. Below a directory, names that start with `.` or `_` are passed over.
pub fn list_files(path: &Path) -> Result<Vec<PathBuf>> {
    if is_endless(path) {
        let problem =
            "reading from a pipe is not supported. Save the data to a file, and give its path";
        return Err(Error::invalid(problem).at(path.display()));
    }
    let roots: Vec<_> =
        match path.to_str().filter(|text| !path.exists() && text.contains(['*', '?', '['])) {
            Some(pattern) => {
                let matches =
                    glob::glob(pattern).map_err(|error| Error::invalid(error).at(pattern))?;
                matches.collect::<Result<_, _>>().map_err(Error::failed)?
            }
            None => Vec::from_iter(path.exists().then(|| path.to_owned())),
        };
    if roots.is_empty() {
        return Err(Error::invalid("no such file or directory. Check the path").at(path.display()));
    }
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
