//! From a table's path to its files, which are local or on S3.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use glob::Pattern;
use percent_encoding::percent_decode_str;
use tidejoin_formats::Format;
use tidejoin_operators::{Error, Result};
use tidejoin_s3::{Location, in_parallel, is_on_s3};
use xxhash_rust::xxh3::xxh3_64;

/// Whether the path is standard input or a pipe, which may never end.
pub fn is_endless(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// A file's length, and a stamp that changes when the file does.
#[derive(Clone, Copy)]
pub(crate) struct Stat {
    pub length: u64,
    pub stamp: u64,
}

/// Returns `None` if there is no such file.
pub(crate) fn stat(path: &Path) -> Result<Option<Stat>> {
    if is_on_s3(path) {
        let version = Location::of(path)?.version()?;
        return Ok(version.map(|own| Stat {
            length: own.length,
            stamp: xxh3_64(own.tag.unwrap_or_default().as_bytes()),
        }));
    }
    match path.metadata() {
        Ok(found) => {
            let facts =
                [found.len() as i64, found.mtime(), found.mtime_nsec()].map(i64::to_le_bytes);
            Ok(Some(Stat { length: found.len(), stamp: xxh3_64(facts.as_flattened()) }))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::failed(error)),
    }
}

/// Whether a path names one file.
pub(crate) fn is_file(path: &Path) -> bool {
    if is_on_s3(path) {
        stat(path).is_ok_and(|found| found.is_some_and(|own| own.length > 0))
    } else {
        path.is_file()
    }
}

/// Whether a path names all the files below it.
pub fn is_directory(path: &Path) -> bool {
    if is_on_s3(path) { !is_file(path) } else { path.is_dir() }
}

/// Whether a path ends in a slash.
pub(crate) fn names_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Calls `work` for each file: one after another if they are local, and many at once on S3.
pub(crate) fn for_each_file<R: Send>(
    files: &[PathBuf],
    work: impl Fn(&PathBuf) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    match files.first() {
        Some(first) if is_on_s3(first) => in_parallel(files, work),
        _ => files.iter().map(work).collect(),
    }
}

/// What stands for a null in the name of a folder.
pub(crate) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

const WILDCARDS: [char; 3] = ['*', '?', '['];

fn pattern_of(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| {
        text.contains(WILDCARDS) && !path.exists() && (text.contains('*') || !is_file(path))
    })
}

/// The parts of a glob below its [root](root_of). Any other path has none.
fn patterns_of(path: &Path) -> Result<Vec<Pattern>> {
    let parts = path.components().skip(root_of(path).components().count());
    let patterns = parts.map(|part| Pattern::new(&part.as_os_str().to_string_lossy()));
    patterns.collect::<Result<_, _>>().map_err(Error::invalid)
}

/// Whether a writer has not finished what is under this name, and no part of the glob asks for it.
fn is_unfinished(name: &str, patterns: &[Pattern]) -> bool {
    (name.starts_with('.') || name == "_temporary")
        && !patterns.iter().any(|own| !own.as_str().starts_with(['*', '?']) && own.matches(name))
}

/// Whether a table's path takes the file that has these names below its root.
fn takes(path: &Path, patterns: &[Pattern], names: &[&str]) -> bool {
    matches(patterns, names)
        && (!names_folder(path) || matches(patterns, &names[..names.len().saturating_sub(1)]))
        && !names.iter().any(|name| is_unfinished(name, patterns))
}

/// Whether a table with this path would read `file`, if that came to be.
pub fn would_read(path: &Path, file: &Path) -> bool {
    // With the dot, the empty root of `*.csv` is the current directory.
    let (root, file) = (identity(&root_of(path).join(".")), identity(file));
    let (Ok(below), Ok(patterns)) = (file.strip_prefix(root), patterns_of(path)) else {
        return false;
    };
    takes(path, &patterns, &Vec::from_iter(below.to_string_lossy().split('/')))
}

/// One spelling for all the paths that lead to a file, which need not exist yet.
pub fn identity(path: &Path) -> PathBuf {
    if is_on_s3(path) {
        return path
            .strip_prefix("s3a://")
            .map_or(path.into(), |rest| Path::new("s3://").join(rest));
    }
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
    // A folder that is not there yet will be made, so a `..` after it leads back.
    let step = |mut so_far: PathBuf, part: Component<'_>| {
        match part {
            Component::ParentDir => drop(so_far.pop()),
            _ => so_far.push(part),
        }
        so_far.canonicalize().unwrap_or(so_far)
    };
    whole.canonicalize().unwrap_or_else(|_| whole.components().fold(PathBuf::new(), step))
}

/// The path itself or, for a glob, the directories before its first wildcard.
pub(crate) fn root_of(path: &Path) -> PathBuf {
    if let Some(pattern) = pattern_of(path).filter(|_| is_on_s3(path)) {
        let plain = pattern.split(WILDCARDS).next().unwrap_or_default();
        return plain.rsplit_once('/').unwrap_or_default().0.into();
    } else if is_on_s3(path) {
        return path.into();
    }
    let is_plain = |part: &Component<'_>| {
        pattern_of(path).is_none() || !part.as_os_str().to_string_lossy().contains(WILDCARDS)
    };
    path.components().take_while(is_plain).collect()
}

/// A file's path below the [root](root_of) of its table.
pub(crate) fn below_root<'a>(root: &Path, file: &'a Path) -> &'a Path {
    // The matches of a glob lack its leading `./`.
    file.strip_prefix(root).or_else(|_| file.strip_prefix(root.strip_prefix(".")?)).unwrap_or(file)
}

/// The files that a path names, in bytewise order: itself, all below it, or those that it matches
/// as a glob. Below a directory, names that start with `.` or `_` are passed over.
pub fn list_files(path: &Path) -> Result<Vec<PathBuf>> {
    let files = find_files(path)?;
    if files.is_empty() && !path.exists() {
        let what = if is_on_s3(path) {
            "no such object, and none below it"
        } else {
            "no such file or directory"
        };
        return Err(Error::invalid(format!("{what}. Check the path")).at(path.display()));
    }
    Ok(files)
}

/// As [`list_files`], for a path that need not exist.
pub(crate) fn find_files(path: &Path) -> Result<Vec<PathBuf>> {
    if is_on_s3(path) {
        return find_objects(path).map_err(|error| error.at(path.display()));
    }
    let roots: Vec<_> = match pattern_of(path) {
        Some(pattern) => {
            // At the end, `**` matches only the folders below, and not the files beside them.
            let patterns = [pattern].into_iter().chain(pattern.strip_suffix("/**"));
            let matches = patterns.map(glob::glob).collect::<Result<Vec<_>, _>>();
            let matches = matches.map_err(|error| Error::invalid(error).at(pattern))?;
            let (root, patterns) = (root_of(path), patterns_of(path)?);
            let is_wanted = |found: &PathBuf| {
                let mut names = below_root(&root, found).iter();
                !names.any(|name| is_unfinished(&name.to_string_lossy(), &patterns))
            };
            let found =
                matches.into_iter().flatten().filter(|own| own.as_ref().map_or(true, is_wanted));
            found.collect::<Result<_, _>>().map_err(Error::failed)?
        }
        None => Vec::from_iter(path.exists().then(|| path.to_owned())),
    };
    let mut files = Vec::new();
    for root in roots {
        collect(root, &mut files)?;
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    files.dedup();
    if !path.is_file() {
        refuse_table_formats(&files)?;
    }
    Ok(files)
}

fn find_objects(path: &Path) -> Result<Vec<PathBuf>> {
    let root = root_of(path);
    let (location, root) =
        (Location::of(&root)?, root.to_string_lossy().trim_end_matches('/').to_owned());
    let patterns = patterns_of(path)?;
    // Both are asked at once. A user who may not list the bucket can still read an object of it.
    let (own, listed) = std::thread::scope(|scope| {
        let own = scope.spawn(|| location.latest_version());
        let listed = location.list(usize::MAX);
        (own.join().ok().and_then(Result::ok).flatten(), listed)
    });
    if own.is_some_and(|own| own.length > 0 || Format::of(path).is_some()) && patterns.is_empty() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for (rest, version) in listed? {
        let names = Vec::from_iter(rest.split('/'));
        let kind = match names[..] {
            [.., "metadata", name] if name.contains(".metadata.json") => Some("an Iceberg"),
            _ if names.contains(&"_delta_log") => Some("a Delta"),
            _ => names.contains(&".hoodie").then_some("a Hudi"),
        };
        kind.map_or(Ok(()), |kind| Err(table_format_error(&root, kind)))?;
        // A console marks a folder with an empty object.
        if takes(path, &patterns, &names)
            && (version.length > 0 || Format::of(Path::new(&rest)).is_some())
        {
            files.push(PathBuf::from(format!("{root}/{rest}")));
        }
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

/// Whether the parts of a key match those of a glob, or are below a folder that does.
fn matches(patterns: &[Pattern], names: &[&str]) -> bool {
    match (patterns, names) {
        ([], _) => !names.iter().any(|name| name.starts_with(['.', '_'])),
        ([any, rest @ ..], _) if any.as_str() == "**" => {
            (0..names.len()).any(|skipped| matches(rest, &names[skipped..]))
        }
        ([pattern, rest @ ..], [name, others @ ..]) => {
            pattern.matches(name) && matches(rest, others)
        }
        (_, []) => false,
    }
}

fn table_format_error(directory: &str, kind: &str) -> Error {
    Error::invalid(format!(
        "{directory} is {kind} table, whose log decides which of its files count. Export it to plain Parquet files first"
    ))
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
        Some((directory, kind)) => Err(table_format_error(&directory.to_string_lossy(), kind)),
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

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> Result<()> {
    let failed = |error| Error::failed(error).at(path.display());
    let found = path.metadata().map_err(failed)?;
    if found.is_file() {
        files.push(path);
    } else if found.is_dir() {
        for entry in path.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            if !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]) {
                collect(entry.path(), files)?;
            }
        }
    }
    Ok(())
}
