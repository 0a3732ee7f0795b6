//! The parts under a prefix on S3, where nothing can be renamed.
//!
//! A part is a multipart upload to its final key, and nobody sees it until it is completed. A receipt has
//! all that completing takes, as JSON.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tidejoin_graph::{Opening, Receipt};
use tidejoin_operators::{Error, Result};
use tidejoin_s3::{Location, PendingUpload, in_parallel};

use super::directory::{Closing, Parts};
use super::staged::Target;

pub(super) struct S3Parts {
    pub path: PathBuf,
    /// The uploads that have been closed and not yet completed, by their paths below the prefix.
    pub pending: Arc<Mutex<BTreeMap<String, PendingUpload>>>,
}

impl S3Parts {
    fn error(&self, error: Error) -> Error {
        error.at(format_args!("cannot write to {}", self.path.display()))
    }

    /// Returns the URL of a part whose upload is gone and whose object is not there, if there is one.
    fn complete(&self, receipts: &[Receipt]) -> Result<Option<String>> {
        let uploads =
            receipts.iter().map(|receipt| serde_json::from_slice::<Vec<PendingUpload>>(receipt));
        let uploads = uploads.collect::<Result<Vec<_>, _>>().map_err(Error::failed)?.concat();
        let outcomes =
            in_parallel(&uploads, PendingUpload::complete).map_err(|error| self.error(error))?;
        self.pending.lock().retain(|_, own| !uploads.iter().any(|done| done.url() == own.url()));
        Ok(uploads
            .iter()
            .zip(outcomes)
            .find(|(_, is_there)| !is_there)
            .map(|(upload, _)| upload.url().into()))
    }
}

impl Parts for S3Parts {
    fn has_any(&self) -> Result<bool> {
        let first = Location::of(&self.path)
            .and_then(|prefix| prefix.list(10))
            .map_err(|error| self.error(error))?;
        Ok(first.iter().any(|(name, _)| name.starts_with("part-") || name.contains('=')))
    }

    fn recover(&self, opening: &Opening<'_>) -> Result<()> {
        if let Some(url) = self.complete(&opening.receipts()?)? {
            tracing::warn!(
                "{url} is in the checkpoint, but neither it nor its upload is on S3. If nobody has moved or deleted it, a lifecycle rule has aborted the upload, and its rows are lost"
            );
        }
        Ok(())
    }

    fn create(&self, folder: &str, name: &str) -> Result<Target> {
        let (pending, path) = (Arc::clone(&self.pending), format!("{folder}{name}"));
        Target::upload(
            &self.path.join(&path),
            Box::new(move |upload| {
                pending.lock().insert(path, upload);
                Ok(())
            }),
        )
    }

    fn receipt(&self, paths: &[String]) -> Result<Receipt> {
        let pending = self.pending.lock();
        serde_json::to_vec(&Vec::from_iter(paths.iter().map(|path| &pending[path])))
            .map_err(Error::failed)
    }

    fn publish(&self, receipts: &[Receipt]) -> Result<()> {
        let aborted = |url| {
            self.error(Error::failed(format!("the upload of {url} was aborted by someone else")))
        };
        self.complete(receipts)?.map_or(Ok(()), |url| Err(aborted(url)))
    }

    fn discard(&self, _job: &str) {
        self.pending.lock().values().for_each(PendingUpload::abort);
    }

    fn close_all(&self, closings: Vec<Closing>) -> Result<Vec<String>> {
        in_parallel(closings, |close| close())
    }
}
