//! S3 for threads that may block: requests that are retried, reads that are fetched ahead, and uploads
//! that appear only when they are completed.
//!
//! This crate is internal to tidejoin and has no stable API.

mod bucket;
mod cache;
mod download;
mod location;
mod parallel;
mod settings;
mod upload;

pub use bucket::Bucket;
pub use cache::{Version, clear_cache};
pub use download::{Download, PIECE_BYTES};
pub use location::{Location, is_on_s3};
pub use parallel::in_parallel;
pub use upload::{PendingUpload, Upload};
