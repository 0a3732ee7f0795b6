//! An object or a prefix, as an `s3://` path names it.

use std::path::Path;
use std::sync::Arc;

use futures_util::StreamExt;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt};
use tidejoin_graph::{Failure, is_stopping};
use tidejoin_operators::{Error, Result};

use crate::Bucket;
use crate::bucket::judge;
use crate::cache::{VERSIONS, Version};

/// The bucket and the key.
fn split(path: &Path) -> Option<(&str, &str)> {
    let (scheme, rest) = path.to_str()?.split_once("://")?;
    ["s3", "s3a"].contains(&scheme).then(|| rest.split_once('/').unwrap_or((rest, "")))
}

/// Whether a path is an `s3://` URL.
pub fn is_on_s3(path: &Path) -> bool {
    split(path).is_some()
}

/// A key in a bucket.
#[derive(Clone)]
pub struct Location {
    pub(crate) bucket: Arc<Bucket>,
    pub(crate) key: Key,
}

impl From<&ObjectMeta> for Version {
    fn from(found: &ObjectMeta) -> Self {
        Self { length: found.size, tag: found.e_tag.as_deref().map(Arc::from) }
    }
}

impl Location {
    /// What an `s3://` URL names.
    pub fn of(path: &Path) -> Result<Self> {
        let (bucket, key) = split(path)
            .filter(|(bucket, _)| !bucket.is_empty())
            .ok_or_else(|| Error::invalid("give a URL such as s3://bucket/prefix"))?;
        Ok(Self { key: Key::parse(key).map_err(Error::invalid)?, bucket: Bucket::shared(bucket)? })
    }

    pub(crate) fn url(&self) -> String {
        format!("s3://{}/{}", self.bucket.name, self.key)
    }

    /// An error of a request, with what to do about it.
    pub(crate) fn error(&self, error: &object_store::Error) -> Error {
        let (bucket, text) = (&self.bucket.name, error.to_string());
        let is_denied = matches!(
            error,
            object_store::Error::PermissionDenied { .. }
                | object_store::Error::Unauthenticated { .. }
        ) || text.contains("status code: 403");
        Error::failed(match error {
            object_store::Error::Precondition { .. } => {
                "it was replaced while it was being read. Run the job again".into()
            }
            _ if text.contains("NoSuchBucket") => {
                format!("there is no bucket '{bucket}'. Create it, or check its name")
            }
            object_store::Error::InvalidPath { .. } => {
                format!("{text}. Rename or delete that object")
            }
            _ if is_denied => format!(
                "access to the bucket '{bucket}' is denied. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they are allowed"
            ),
            _ if is_stopping() || judge(error) == Failure::Temporary => {
                format!("{text}. Run the job again when S3 is back")
            }
            _ => format!(
                "{text}. Check AWS_REGION, and for a server of your own AWS_ENDPOINT and AWS_ALLOW_HTTP"
            ),
        })
    }

    /// The version of the object, if there is one. It is asked for only if no listing has told it.
    pub fn version(&self) -> Result<Option<Version>> {
        let known = VERSIONS.lock().get(&self.url()).cloned();
        known.map_or_else(|| self.latest_version(), Ok)
    }

    /// The version of the object as it is now, if there is one.
    pub fn latest_version(&self) -> Result<Option<Version>> {
        let version = match self.key.is_root() {
            true => None,
            false => match self.bucket.run(async || self.bucket.store.head(&self.key).await) {
                Ok(found) => Some(Version::from(&found)),
                Err(object_store::Error::NotFound { .. }) => None,
                Err(error) => return Err(self.error(&error)),
            },
        };
        VERSIONS.lock().insert(self.url(), version.clone());
        Ok(version)
    }

    /// The objects below the prefix, at any depth, each with the rest of its key. It lists up to `most`.
    pub fn list(&self, most: usize) -> Result<Vec<(String, Version)>> {
        let (store, mut found, mut is_over) = (&self.bucket.store, Vec::<ObjectMeta>::new(), false);
        // After a failure the listing goes on from its last key. Each page gets its own retries.
        while !is_over && found.len() < most {
            let known = found.len();
            let listed = self.bucket.run(async || {
                let mut objects = match found.last() {
                    Some(last) => store.list_with_offset(Some(&self.key), &last.location),
                    None => store.list(Some(&self.key)),
                };
                while found.len() < most {
                    match objects.next().await {
                        Some(Ok(object)) => found.push(object),
                        Some(Err(_)) if found.len() > known => return Ok(false),
                        Some(Err(error)) => return Err(error),
                        None => break,
                    }
                }
                Ok(true)
            });
            is_over = listed.map_err(|error| self.error(&error))?;
        }
        let (mut versions, prefix) =
            (VERSIONS.lock(), format!("{}/", self.url().trim_end_matches('/')));
        let below = prefix.clone()..format!("{}0", prefix.trim_end_matches('/'));
        versions.extract_if(below, |_, _| most == usize::MAX).for_each(drop);
        let objects = found.iter().filter_map(|object| {
            let url = format!("s3://{}/{}", self.bucket.name, object.location);
            let rest = url.strip_prefix(&prefix).filter(|rest| !rest.is_empty())?.to_owned();
            versions.insert(url, Some(object.into()));
            Some((rest, object.into()))
        });
        Ok(objects.collect())
    }
}
