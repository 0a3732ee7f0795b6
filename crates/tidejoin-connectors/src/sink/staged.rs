//! Where a sink's bytes go. A file is written under a hidden name. It is renamed at the commit, or
//! removed if the job fails.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tempfile::{NamedTempFile, TempPath};
use tidejoin_formats::Format;
use tidejoin_operators::{Error, ErrorKind, Result};

/// A function that performs a write while the terminal is cleared of anything else drawn there.
pub type Aside = fn(&mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;

/// If it is set, each write to standard output goes through it.
pub static STDOUT_ASIDE: OnceLock<Aside> = OnceLock::new();

pub(super) struct Target {
    name: PathBuf,
    writer: Box<dyn Write + Send>,
    /// The file to sync at the commit, and the temporary path to rename it from, if any.
    staged: Option<(File, Option<TempPath>)>,
}

struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut write = || io::stdout().write_all(bytes);
        match STDOUT_ASIDE.get() {
            Some(aside) => aside(&mut write)?,
            None => write()?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

impl Target {
    pub fn stdout() -> Self {
        Self { name: "standard output".into(), writer: Box::new(Stdout), staged: None }
    }

    pub fn file(path: &Path) -> Result<Self> {
        if Format::is_compressed(path) {
            return Err(Error::invalid(
                "compressed output is not supported. Leave out the last extension",
            )
            .at(path.display()));
        }
        Self::create(path).map_err(|error| {
            Error::failed(error).at(format_args!("cannot write {}", path.display()))
        })
    }

    /// Creates a file that the caller will rename.
    pub fn part(path: &Path) -> Result<Self> {
        let create = || -> io::Result<_> {
            let file = File::create_new(path)?;
            Ok(Self {
                name: path.into(),
                writer: Box::new(file.try_clone()?),
                staged: Some((file, None)),
            })
        };
        create().map_err(|error| {
            Error::failed(error).at(format_args!("cannot write {}", path.display()))
        })
    }

    fn create(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            // A device or a pipe must not be replaced, and a directory gives the error to report.
            return Ok(Self {
                name: path.into(),
                writer: Box::new(File::create(path)?),
                staged: None,
            });
        }
        let name = path.canonicalize().unwrap_or_else(|_| path.into());
        let directory =
            name.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        std::fs::create_dir_all(directory)?;
        let staged: NamedTempFile = tempfile::Builder::new()
            .prefix(".tidejoin-")
            .make_in(directory, |path| File::create_new(path))?;
        let (file, staged) = staged.into_parts();
        Ok(Self { name, writer: Box::new(file.try_clone()?), staged: Some((file, Some(staged))) })
    }

    pub fn error(&self, error: io::Error) -> Error {
        let kind = if error.kind() == io::ErrorKind::BrokenPipe {
            ErrorKind::Closed
        } else {
            ErrorKind::Failed
        };
        Error::new(kind, error).at(format_args!("cannot write {}", self.name.display()))
    }

    /// Writes whole records, and flushes them at once.
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer
            .write_all(bytes)
            .and_then(|()| self.writer.flush())
            .map_err(|error| self.error(error))
    }

    pub fn commit(&mut self) -> Result<()> {
        let publish = |(file, staged): (File, Option<TempPath>)| {
            file.sync_data()?;
            Ok(staged.map_or(Ok(()), |staged| staged.persist(&self.name))?)
        };
        self.staged.take().map_or(Ok(()), publish).map_err(|error| self.error(error))
    }
}

impl Write for Target {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| io::Error::other(self.error(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
