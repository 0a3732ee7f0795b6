//! Where checkpoints are kept: a directory, or a prefix on S3.
//!
//! Manifests are numbered, and a run may only create the one after the latest. Every start creates
//! one, so the next commit of any other run fails before that run publishes anything.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::PathBuf;

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tidejoin_operators::{Error, Result};
use tidejoin_s3::Bucket;
use xxhash_rust::xxh3::xxh3_64;

use super::Manifest;
use super::manifest::{Extent, Unreadable};

const MANIFESTS: &str = "manifests";
const DATA: &str = "data";

pub(crate) struct Store {
    objects: Box<dyn ObjectStore>,
    /// What sends the requests, if they go to S3.
    bucket: Option<Bucket>,
    /// The path or URL, as the user gave it.
    pub name: String,
    directory: Option<PathBuf>,
    /// Called before each change to the store, so that a test can inject a failure.
    before_change: Box<dyn Fn() -> Result<()> + Send + Sync>,
}

/// Keeps other runs out of a directory until it is dropped.
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child process being spawned has a copy of the descriptor.
        let _ = self.0.unlock();
    }
}

fn manifest_path(number: u64) -> Path {
    format!("{MANIFESTS}/{number:020}").into()
}

fn data_path(file: &str) -> Path {
    format!("{DATA}/{file}").into()
}

impl Store {
    pub fn open(
        name: &str,
        before_change: Box<dyn Fn() -> Result<()> + Send + Sync>,
    ) -> Result<Self> {
        let open = || match name.split_once("://").unwrap_or(("file", name)) {
            ("s3" | "s3a", url) => {
                let (bucket, prefix) = url.split_once('/').unwrap_or((url, ""));
                Bucket::open(bucket, name).map(|bucket| (bucket.under(prefix), Some(bucket), None))
            }
            ("file", path) if !path.is_empty() => {
                std::fs::create_dir_all(path).map_err(Error::failed)?;
                let files = LocalFileSystem::new_with_prefix(path).map_err(Error::failed)?;
                Ok((Box::new(files.with_fsync(true)) as _, None, Some(path.into())))
            }
            _ => Err(Error::invalid("give a directory, or a URL such as s3://bucket/prefix")),
        };
        let (objects, bucket, directory) =
            open().map_err(|error| error.at(format_args!("--state {name}")))?;
        Ok(Self { objects, bucket, name: name.into(), directory, before_change })
    }

    /// Sends a request, which must be idempotent.
    fn run<T>(
        &self,
        request: impl AsyncFn() -> object_store::Result<T>,
    ) -> object_store::Result<T> {
        match &self.bucket {
            Some(bucket) => bucket.run(request),
            // Under tokio a local file is read on a thread of its pool. The allocator then takes
            // long to reuse the buffers, and a restore holds all that it has read.
            None => futures_executor::block_on(request()),
        }
    }

    fn error(&self, doing: &str, error: impl ToString) -> Error {
        Error::failed(error).at(format_args!("cannot {doing} a checkpoint in {}", self.name))
    }

    fn damaged(&self, path: &Path, how: &str) -> Error {
        Error::failed(format!(
            "the checkpoint in {} is damaged: {path} {how}. Put back a good copy of it, or start over with a new --state and a new output",
            self.name
        ))
    }

    pub fn not_upgraded(&self, problem: &str) -> Error {
        Error::invalid(format!("cannot upgrade the checkpoint in {}: {problem}", self.name))
    }

    fn in_use(&self) -> Error {
        Error::failed(format!(
            "another run is using the checkpoints in {}. Stop it, or give this run its own --state",
            self.name
        ))
    }

    pub fn lock(&self) -> Result<Option<Lock>> {
        let Some(directory) = &self.directory else {
            return Ok(None);
        };
        let file = File::options().create(true).append(true).open(directory.join("lock"));
        let file = file.map_err(|error| self.error("write", error))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(self.in_use()),
            // On a file system without locks, the manifests still keep two runs apart.
            _ => Ok(Some(Lock(file))),
        }
    }

    /// The name and the size of each object in a folder.
    fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let listed =
            self.run(async || self.objects.list_with_delimiter(Some(&folder.into())).await);
        let objects = listed.map_err(|error| self.error("read", error))?.objects;
        Ok(objects
            .iter()
            .filter_map(|object| Some((object.location.filename()?.into(), object.size)))
            .collect())
    }

    /// The numbers of the manifests.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        Ok(self.list(MANIFESTS)?.keys().filter_map(|name| name.parse().ok()).collect())
    }

    fn get(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        match self.run(async || self.objects.get(path).await?.bytes().await) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.error("read", error)),
        }
    }

    /// The latest manifest. We never fall back to an older one, because the output that followed it
    /// is already published.
    pub fn latest(&self) -> Result<Option<Manifest>> {
        // Listed first, since a run that is starting writes its manifest before any data.
        let has_data = self.list(DATA)?.keys().any(|file| generation_of(file).is_some());
        for _ in 0..10 {
            let Some(path) = self.numbers()?.into_iter().max().map(manifest_path) else {
                return if has_data {
                    Err(self.damaged(&MANIFESTS.into(), "is empty"))
                } else {
                    Ok(None)
                };
            };
            match self.get(&path)?.map(|bytes| Manifest::decode(&bytes)) {
                Some(Ok(manifest)) => return Ok(Some(manifest)),
                Some(Err(Unreadable::Damaged(how))) => return Err(self.damaged(&path, &how)),
                Some(Err(Unreadable::Newer(version))) => {
                    return Err(self.error(
                        "read",
                        format!("it has version {version} of the format. Upgrade tidejoin"),
                    ));
                }
                None => {}
            }
        }
        Err(self.in_use())
    }

    /// Creates an object unless it exists, and returns whether it now holds `bytes`. The comparison
    /// lets a retried request recognize its own earlier write.
    fn create(&self, path: &Path, bytes: &PutPayload) -> Result<bool> {
        (self.before_change)()?;
        let created = self.run(async || {
            match self.objects.put_opts(path, bytes.clone(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { source, .. }) => {
                    match self.objects.get(path).await {
                        Ok(found) => Ok(found.bytes().await?.iter().eq(bytes.iter().flatten())),
                        // S3 also reports a conflict for a write that only overlapped another.
                        Err(object_store::Error::NotFound { .. }) => {
                            Err(object_store::Error::Generic { store: "S3", source })
                        }
                        Err(other) => Err(other),
                    }
                }
                other => other.map(|_| true),
            }
        });
        created.map_err(|error| self.error("write", error))
    }

    /// Whether the store refuses to create an object that already exists.
    fn refuses_again(&self, path: &Path, bytes: &PutPayload) -> Result<bool> {
        (self.before_change)()?;
        match self
            .run(async || self.objects.put_opts(path, bytes.clone(), PutMode::Create.into()).await)
        {
            Ok(_) => Ok(false),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(true),
            Err(error) => Err(self.error("write", error)),
        }
    }

    /// Creates the manifest, which commits its checkpoint.
    pub fn commit(&self, manifest: &Manifest) -> Result<()> {
        let bytes = manifest.encode().map_err(Error::failed)?.into();
        let is_own = self.create(&manifest_path(manifest.number), &bytes)?;
        // The number may have been free only because a later run has deleted that manifest.
        if is_own && self.numbers()?.into_iter().max() == Some(manifest.number) {
            Ok(())
        } else {
            Err(self.in_use())
        }
    }

    /// Commits the first manifest of a start, and deletes what earlier starts left behind.
    pub fn claim(&self, manifest: &Manifest) -> Result<()> {
        self.check_files(manifest)?;
        let (path, bytes) =
            (manifest_path(manifest.number), manifest.encode().map_err(Error::failed)?.into());
        if !self.create(&path, &bytes)? {
            return Err(self.in_use());
        } else if !self.refuses_again(&path, &bytes)? {
            return Err(self.error(
                "write",
                "the server ignores If-None-Match, so it cannot keep two runs apart",
            ));
        }
        let numbers = self.numbers()?;
        if numbers.iter().any(|number| *number > manifest.number) {
            return Err(self.in_use());
        }
        let (needed, files) = (manifest.snapshot.files(), self.list(DATA)?);
        let is_garbage = |file: &&String| {
            !needed.contains(file.as_str())
                && generation_of(file).is_some_and(|of| of < manifest.generation)
        };
        self.delete(files.keys().filter(is_garbage).map(|file| data_path(file)))?;
        self.delete(
            numbers.into_iter().filter(|number| *number < manifest.number).map(manifest_path),
        )?;
        self.delete_unfinished();
        Ok(())
    }

    /// Deletes temporary files. In a directory, `object_store` first writes an object as `NAME#1`,
    /// and hides such files from listings.
    fn delete_unfinished(&self) {
        let folders = self
            .directory
            .iter()
            .flat_map(|root| [MANIFESTS, DATA].map(|folder| root.join(folder).read_dir()));
        for entry in folders.flatten().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name
                .split_once('#')
                .is_some_and(|(own, _)| own.parse::<u64>().is_ok() || generation_of(own).is_some())
            {
                // A file that cannot be deleted only wastes space.
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }

    /// Deletes what only `old` needed.
    pub fn retire(&self, old: &Manifest, new: &Manifest) -> Result<()> {
        self.delete([manifest_path(old.number)])?;
        self.delete(
            old.snapshot.files().difference(&new.snapshot.files()).map(|file| data_path(file)),
        )
    }

    fn delete(&self, paths: impl IntoIterator<Item = Path>) -> Result<()> {
        paths.into_iter().try_for_each(|path| {
            (self.before_change)()?;
            match self.run(async || self.objects.delete(&path).await) {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(self.error("delete", error)),
            }
        })
    }

    /// The name prefix of one process's data files for one checkpoint.
    pub fn prefix(generation: u64, checkpoint: u64, process: usize) -> String {
        format!("g{generation}-c{checkpoint}-p{process}")
    }

    /// The process that wrote a data file.
    pub fn writer_of(file: &str) -> usize {
        let process = file.split('-').nth(2).and_then(|part| part.strip_prefix('p')?.parse().ok());
        process.unwrap_or_default()
    }

    pub fn put_data(&self, file: &str, bytes: Vec<u8>) -> Result<()> {
        (self.before_change)()?;
        let (path, bytes) = (data_path(file), PutPayload::from(bytes));
        let written = self.run(async || self.objects.put(&path, bytes.clone()).await);
        written.map(drop).map_err(|error| self.error("write", error))
    }

    pub fn copy_data(&self, file: &str, to: &Self) -> Result<()> {
        let path = data_path(file);
        to.put_data(file, self.get(&path)?.ok_or_else(|| self.damaged(&path, "is missing"))?)
    }

    /// Reads an extent and verifies its checksum. Bytes read beyond it stay in `ahead` for the next
    /// call.
    pub fn read(&self, extent: &Extent, ahead: &mut ReadBuffer) -> Result<Vec<u8>> {
        let path = data_path(&extent.file);
        if extent.length > 0 && ahead.get(extent).is_none() {
            // One S3 request costs as much time as transferring several megabytes.
            let least = if self.directory.is_some() { 0 } else { 4 << 20 };
            let range = extent.start..extent.start + extent.length.max(least);
            let bytes = self.run(async || self.objects.get_range(&path, range.clone()).await);
            let bytes = bytes.map_err(|error| self.error("read", error))?.into();
            *ahead = ReadBuffer { file: extent.file.clone(), start: extent.start, bytes };
        }
        let bytes = ahead.get(extent).unwrap_or_default();
        match xxh3_64(bytes) == extent.checksum {
            true => Ok(bytes.to_vec()),
            false => Err(self.damaged(&path, "does not match its checksum")),
        }
    }

    /// Fails if a data file that the manifest needs is missing or too short.
    fn check_files(&self, manifest: &Manifest) -> Result<()> {
        let sizes = self.list(DATA)?;
        manifest.snapshot.extents().filter(|extent| extent.length > 0).try_for_each(|extent| {
            let problem = match sizes.get(&extent.file) {
                None => "is missing",
                Some(size) if *size < extent.start + extent.length => "is cut short",
                Some(_) => return Ok(()),
            };
            // Another run deletes the files of a manifest when it has committed a later one.
            match self.numbers()?.iter().any(|number| *number >= manifest.number) {
                true => Err(self.in_use()),
                false => Err(self.damaged(&data_path(&extent.file), problem)),
            }
        })
    }
}

/// The bytes of a data file that were read last.
#[derive(Default)]
pub(crate) struct ReadBuffer {
    file: String,
    start: u64,
    bytes: Vec<u8>,
}

impl ReadBuffer {
    fn get(&self, extent: &Extent) -> Option<&[u8]> {
        let start = extent.start.checked_sub(self.start).filter(|_| self.file == extent.file)?;
        self.bytes.get(start as usize..)?.get(..extent.length as usize)
    }
}

/// The generation that wrote a data file. `None` for any other file, which we never delete.
fn generation_of(file: &str) -> Option<u64> {
    file.strip_prefix('g')?.split_once("-c")?.0.parse().ok()
}
