//! How far a partition has been read, in a form that only its connector understands.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidejoin_operators::{Error, Result};

/// The position from which a connector can resume reading a partition. Checkpoints store it as
/// JSON, so a connector must stay able to read every shape that it has ever written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor(Arc<Value>);

impl Cursor {
    /// Wraps a connector's own position. It must not serialise as null, which means no cursor.
    pub fn new(position: impl Serialize) -> Self {
        Self(Arc::new(serde_json::json!(position)))
    }

    /// Returns the position that was passed to [`Cursor::new`].
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&*self.0).map_err(|error| {
            Error::failed(format!(
                "the position in the checkpoint is not one of this connector's ({error}). Undo the change of connector, or use a new --state"
            ))
        })
    }
}
