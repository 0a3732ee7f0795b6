//! Where a sink's bytes go. A file is written under a hidden name. It is renamed at the commit, or
//! removed if the job fails. An object on S3 is an upload, which the commit completes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tempfile::{NamedTempFile, TempPath};
use tidejoin_formats::Format;
use tidejoin_graph::names_stdout;
use tidejoin_operators::{Error, ErrorKind, Result};
use tidejoin_s3::{Location, PendingUpload, Upload, is_on_s3};

use crate::identity;

/// A function that performs a write while the terminal is cleared of anything else drawn there.
pub type Aside = fn(&mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;

/// If it is set, each write to standard output goes through it.
pub static STDOUT_ASIDE: OnceLock<Aside> = OnceLock::new();

/// What becomes of an upload that has all its parts.
pub(super) type Handover = Box<dyn FnOnce(PendingUpload) -> Result<()> + Send>;

enum Place {
    /// Standard output, a device or a pipe.
    Stream(Box<dyn Write + Send>),
    /// A file to sync at the commit, and the temporary path to rename it from, if any.
    File(File, Option<TempPath>),
    Upload(Upload, Option<Handover>),
}

pub(super) struct Target {
    name: PathBuf,
    place: Place,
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
        Self { name: "standard output".into(), place: Place::Stream(Box::new(Stdout)) }
    }

    pub fn upload(path: &Path, handover: Handover) -> Result<Self> {
        let upload = Upload::new(Location::of(path).map_err(|error| error.at(path.display()))?);
        Ok(Self { name: path.into(), place: Place::Upload(upload, Some(handover)) })
    }

    pub fn file(path: &Path) -> Result<Self> {
        if Format::is_compressed(path) {
            return Err(Error::invalid(
                "compressed output is not supported. Leave out the last extension",
            )
            .at(path.display()));
        }
        if names_stdout(path) {
            return Ok(Self::stdout());
        }
        if is_on_s3(path) {
            let gone = || Error::failed("its upload was aborted by someone else");
            return Self::upload(
                path,
                Box::new(move |upload| upload.complete()?.then_some(()).ok_or_else(gone)),
            );
        }
        Self::create(path).map_err(|error| {
            Error::failed(error).at(format_args!("cannot write {}", path.display()))
        })
    }

    /// Creates a file that the caller will rename.
    pub fn part(path: &Path) -> Result<Self> {
        let file = File::create_new(path).map_err(|error| {
            Error::failed(error).at(format_args!("cannot write {}", path.display()))
        })?;
        Ok(Self { name: path.into(), place: Place::File(file, None) })
    }

    fn create(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            // A device or a pipe must not be replaced, and a directory gives the error to report.
            return Ok(Self {
                name: path.into(),
                place: Place::Stream(Box::new(File::create(path)?)),
            });
        }
        let name = identity(path);
        let directory = name.parent().unwrap_or(&name);
        std::fs::create_dir_all(directory)?;
        let staged: NamedTempFile = tempfile::Builder::new()
            .prefix(".tidejoin-")
            .make_in(directory, |path| File::create_new(path))?;
        let (file, staged) = staged.into_parts();
        if let Ok(old) = name.metadata() {
            // Only root can give a file away, and some file systems have no permissions.
            fchown(&file, None, Some(old.gid())).ok();
            file.set_permissions(old.permissions()).ok();
            fchown(&file, Some(old.uid()), None).ok();
        }
        Ok(Self { name, place: Place::File(file, Some(staged)) })
    }

    /// Whether somebody may be reading what is written as it comes.
    pub fn is_stream(&self) -> bool {
        matches!(self.place, Place::Stream(_))
    }

    /// Whether it is a file whose name has this extension.
    pub fn has_extension(&self, extension: &str) -> bool {
        self.name.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }

    fn writer(&mut self) -> &mut dyn Write {
        match &mut self.place {
            Place::Stream(stream) => stream,
            Place::File(file, _) => file,
            Place::Upload(upload, _) => upload,
        }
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
        self.writer()
            .write_all(bytes)
            .and_then(|()| self.writer().flush())
            .map_err(|error| self.error(error))
    }

    pub fn commit(&mut self) -> Result<()> {
        let committed = match &mut self.place {
            Place::Stream(stream) => stream.flush(),
            Place::File(file, staged) => file.sync_data().and_then(|()| {
                Ok(staged.take().map_or(Ok(()), |staged| staged.persist(&self.name))?)
            }),
            Place::Upload(upload, handover) => handover
                .take()
                .map_or(Ok(()), |handover| upload.finish().and_then(handover))
                .map_err(io::Error::other),
        };
        committed.map_err(|error| self.error(error))
    }
}

impl Write for Target {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes).map_err(|error| io::Error::other(self.error(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush().map_err(|error| io::Error::other(self.error(error)))
    }
}
