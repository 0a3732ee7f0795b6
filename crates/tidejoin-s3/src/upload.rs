//! Writes an object as a multipart upload. Nobody sees it until the upload is completed, which any
//! process can do later, so a checkpoint can come in between.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::Path;
use std::thread::JoinHandle;

use bytes::Bytes;
use object_store::multipart::PartId;
use serde::{Deserialize, Serialize};
use tidejoin_operators::{Error, Result};

use crate::Location;

/// S3 takes 10,000 parts of at least 5 MiB. Ours double in size after every 1,000.
const PART_BYTES: usize = 8 << 20;
const MOST_IN_FLIGHT: usize = 4;

/// An object that is being written. If it is dropped, the upload is aborted.
pub struct Upload {
    location: Location,
    /// Set once the upload has been started.
    id: Option<String>,
    buffer: Vec<u8>,
    in_flight: VecDeque<JoinHandle<Result<String>>>,
    parts: Vec<String>,
}

/// An upload that has all its parts.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingUpload {
    url: String,
    id: String,
    parts: Vec<String>,
}

fn abort(location: &Location, id: &String) {
    // What a failure leaves is never seen.
    let _ = location.bucket.try_once(location.bucket.store.abort_multipart(&location.key, id));
}

impl Upload {
    /// No request is sent until there is a part to send.
    pub fn new(location: Location) -> Self {
        Self {
            location,
            id: None,
            buffer: Vec::new(),
            in_flight: VecDeque::new(),
            parts: Vec::new(),
        }
    }

    fn wait_until_in_flight(&mut self, most: usize) -> Result<()> {
        while self.in_flight.len() > most
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.parts.push(oldest.join().map_err(|_| Error::failed("an upload panicked"))??);
        }
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        let location = self.location.clone();
        let id = match &self.id {
            Some(id) => id.clone(),
            None => {
                let started = location
                    .bucket
                    .run(async || location.bucket.store.create_multipart(&location.key).await);
                self.id.insert(started.map_err(|error| location.error(&error))?).clone()
            }
        };
        self.wait_until_in_flight(MOST_IN_FLIGHT - 1)?;
        let (index, bytes) = (
            self.parts.len() + self.in_flight.len(),
            Bytes::from(std::mem::take(&mut self.buffer)),
        );
        let send = move || {
            let Location { bucket, key } = &location;
            let sent = bucket
                .run(async || bucket.store.put_part(key, &id, index, bytes.clone().into()).await);
            sent.map(|part| part.content_id).map_err(|error| location.error(&error))
        };
        self.in_flight.push_back(
            std::thread::Builder::new()
                .name("s3-upload".into())
                .spawn(send)
                .map_err(Error::failed)?,
        );
        Ok(())
    }

    /// Sends the rest, and waits until the server has every part.
    pub fn finish(&mut self) -> Result<PendingUpload> {
        if !self.buffer.is_empty() || self.id.is_none() {
            self.send_part()?;
        }
        self.wait_until_in_flight(0)?;
        Ok(PendingUpload {
            url: self.location.url(),
            id: self.id.take().unwrap_or_default(),
            parts: std::mem::take(&mut self.parts),
        })
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let size = PART_BYTES << ((self.parts.len() + self.in_flight.len()) / 1_000);
        let count = bytes.len().min(size - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        if self.buffer.len() == size {
            self.send_part().map_err(io::Error::other)?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.id.iter().for_each(|id| abort(&self.location, id));
    }
}

impl PendingUpload {
    /// That of the object.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Makes the object appear, if it has not already. Returns false if neither the upload nor the object is there.
    pub fn complete(&self) -> Result<bool> {
        let location = Location::of(Path::new(&self.url))?;
        let (Location { bucket, key }, parts) =
            (&location, self.parts.iter().map(|part| PartId { content_id: part.clone() }));
        match bucket.run(async || {
            bucket.store.complete_multipart(key, &self.id, parts.clone().collect()).await
        }) {
            Ok(_) => Ok(true),
            // An earlier try may have succeeded without our hearing of it.
            Err(object_store::Error::NotFound { .. }) => Ok(location.latest_version()?.is_some()),
            Err(error) => Err(location.error(&error)),
        }
    }

    /// Frees the parts, if the server can be reached.
    pub fn abort(&self) {
        Location::of(Path::new(&self.url)).iter().for_each(|location| abort(location, &self.id));
    }
}
