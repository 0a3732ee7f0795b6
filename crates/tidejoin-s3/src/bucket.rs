//! The client of one bucket.

use std::ffi::OsString;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use parking_lot::Mutex;
use tidejoin_graph::{Failure, Retries};
use tidejoin_operators::{Error, Result};

use crate::settings::{self, Store};

/// A bucket, with its pool of connections.
pub struct Bucket {
    pub(crate) name: String,
    pub(crate) store: Arc<dyn Store>,
    runtime: tokio::runtime::Runtime,
    retries: Retries,
}

/// What a client was made with. One made before a `fork` must not be used after it.
type Settings = (u32, Vec<(OsString, OsString)>);

static BUCKETS: Mutex<Vec<(Settings, Arc<Bucket>)>> = Mutex::new(Vec::new());

/// The HTTP status in an error. `object_store` gives it only in the message.
fn status_of(error: &object_store::Error) -> Option<u16> {
    error.to_string().split_once("status code: ")?.1.get(..3)?.parse().ok()
}

pub(crate) fn judge(error: &object_store::Error) -> Failure {
    match status_of(error) {
        _ if !matches!(error, object_store::Error::Generic { .. }) => Failure::Permanent,
        Some(408 | 409 | 412 | 429) => Failure::Temporary,
        Some(400..500) if !error.to_string().contains("RequestTimeout") => Failure::Permanent,
        Some(_) => Failure::Temporary,
        None => Failure::Unanswered,
    }
}

impl Bucket {
    /// A client of its own, with the settings in the environment. `shown` is what warnings call it.
    pub fn open(name: &str, shown: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, retries) = (runtime.map_err(Error::failed)?, Retries::new(shown));
        Ok(Self { name: name.into(), store: settings::open(name)?, runtime, retries })
    }

    /// The client that this process shares.
    pub(crate) fn shared(name: &str) -> Result<Arc<Self>> {
        let variables =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"));
        let (settings, mut known) = ((std::process::id(), variables.collect()), BUCKETS.lock());
        if let Some((_, bucket)) =
            known.iter().find(|(own, bucket)| *own == settings && bucket.name == name)
        {
            return Ok(Arc::clone(bucket));
        }
        let bucket = Arc::new(Self::open(name, &format!("s3://{name}"))?);
        known.push((settings, Arc::clone(&bucket)));
        Ok(bucket)
    }

    /// The objects under a prefix. Their requests must be sent with [`Bucket::run`].
    pub fn under(&self, prefix: &str) -> Box<dyn ObjectStore> {
        Box::new(PrefixStore::new(Arc::clone(&self.store) as Arc<dyn ObjectStore>, prefix))
    }

    pub(crate) fn try_once<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.block_on(request)
    }

    /// Sends a request, with retries. The request must be idempotent.
    pub fn run<T>(
        &self,
        mut request: impl AsyncFnMut() -> object_store::Result<T>,
    ) -> object_store::Result<T> {
        self.retries.run(|| self.runtime.block_on(request()), judge)
    }
}
