//! Reads an object in ranges, which are fetched side by side before they are needed.
//!
//! The reader says beforehand which pieces it expects to read, and in which round. A piece brings the
//! others of its round. Once the reader is past the first round, it is not just looking at the object's
//! start, and later rounds are fetched too. Every request names the version, so two are never mixed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use object_store::GetOptions;
use tidejoin_operators::{Error, Result};

use crate::Location;
use crate::cache::{CACHE_BYTES, PIECES, PieceId, Slot, Version};

/// The size of a piece, which is one request.
pub const PIECE_BYTES: u64 = 2 << 20;
/// Pieces with no more than this between them are fetched as one.
const GAP_BYTES: u64 = 32 << 10;
/// How far all the objects together are fetched ahead, and the most pieces that one is.
const AHEAD: (u64, usize) = (CACHE_BYTES / 3, 32);

/// How many downloads are past their first round.
static ACTIVE: AtomicU64 = AtomicU64::new(0);

/// One version of an object, as several threads read it.
pub struct Download {
    location: Location,
    url: Arc<str>,
    version: Version,
    /// The expected pieces with their rounds, in the order of the rounds.
    pieces: Vec<(usize, Range<u64>)>,
    /// Their indices, in the order of the object.
    by_offset: Vec<usize>,
    /// The pieces before this index have been asked for, or passed over.
    requested: AtomicUsize,
    is_active: AtomicBool,
}

fn fill(slot: &Slot, location: &Location, id: &PieceId) -> Result<Bytes> {
    let (_, version, start, end) = id;
    let fetch = || {
        let if_match = version.tag.as_deref().map(String::from);
        let options =
            GetOptions { if_match, range: Some((*start..*end).into()), ..GetOptions::default() };
        let store = &location.bucket.store;
        let bytes = location
            .bucket
            .run(async || store.get_opts(&location.key, options.clone()).await?.bytes().await);
        let bytes = bytes.map_err(|error| location.error(&error));
        bytes.inspect_err(|_| drop(PIECES.lock().remove(id)))
    };
    slot.get_or_init(fetch).clone()
}

impl Download {
    /// A download that expects to be read from its start to its end.
    pub fn open(location: Location) -> Result<Self> {
        let version = location
            .version()?
            .ok_or_else(|| Error::failed("there is no such object. Check the path"))?;
        let pieces = (0..version.length)
            .step_by(PIECE_BYTES as usize)
            .map(|start| start..version.length.min(start + PIECE_BYTES));
        Ok(Self::new(location, version.clone(), pieces.enumerate().collect()))
    }

    /// A download of the same version that expects these ranges, each in its round.
    pub fn expecting(&self, ranges: Vec<(usize, Range<u64>)>) -> Self {
        // For a small object, one more request costs more than the bytes that it could save.
        let is_small = self.version.length <= 4 * GAP_BYTES;
        Self::new(
            self.location.clone(),
            self.version.clone(),
            if is_small { self.pieces.clone() } else { ranges },
        )
    }

    fn new(location: Location, version: Version, mut ranges: Vec<(usize, Range<u64>)>) -> Self {
        ranges.retain(|(_, range)| !range.is_empty() && range.end <= version.length);
        ranges.sort_by_key(|(_, range)| range.start);
        ranges.dedup_by(|(round, next), (first_round, last)| {
            let is_near =
                next.start <= last.end + GAP_BYTES && next.end - last.start <= PIECE_BYTES;
            if is_near {
                (last.end, *first_round) = (last.end.max(next.end), *round.min(first_round));
            }
            is_near
        });
        ranges.sort_by_key(|(round, _)| *round);
        let mut by_offset = Vec::from_iter(0..ranges.len());
        by_offset.sort_by_key(|index| ranges[*index].1.start);
        let (url, requested, is_active) = (location.url().into(), 0.into(), false.into());
        Self { location, url, version, pieces: ranges, by_offset, requested, is_active }
    }

    /// That of the whole object.
    pub fn length(&self) -> u64 {
        self.version.length
    }

    fn id(&self, range: &Range<u64>) -> PieceId {
        (Arc::clone(&self.url), self.version.clone(), range.start, range.end)
    }

    /// Starts to fetch a round, and so many bytes after it.
    fn request(&self, round: usize, mut bytes: u64) {
        let first = self.pieces.partition_point(|(own, _)| *own < round);
        let wanted = self.pieces[first..].iter().take(AHEAD.1).take_while(|(own, range)| {
            let has_room = *own == round || bytes > 0;
            bytes = bytes.saturating_sub(if *own == round { 0 } else { range.end - range.start });
            has_room
        });
        let end = first + wanted.count();
        for (_, range) in
            &self.pieces[self.requested.fetch_max(end, Ordering::Relaxed).clamp(first, end)..end]
        {
            let (id, location) = (self.id(range), self.location.clone());
            let (slot, is_new) = PIECES.lock().slot(&id);
            if is_new {
                // The reader fetches a piece that no thread has, and it gets any error.
                let _ = std::thread::Builder::new()
                    .name("s3-fetch".into())
                    .spawn(move || fill(&slot, &location, &id));
            }
        }
    }

    /// Starts to fetch about this many of the first bytes.
    pub fn prefetch(&self, bytes: u64) {
        self.request(0, bytes);
    }

    /// Some of the bytes from an offset on, which must be within the object. If they were not expected,
    /// `length` says how many to fetch.
    pub fn read(&self, offset: u64, length: u64) -> Result<Bytes> {
        let before = self.by_offset.partition_point(|index| self.pieces[*index].1.start <= offset);
        let range = match self.by_offset[..before].last().map(|index| &self.pieces[*index]) {
            Some((round, range)) if range.contains(&offset) => {
                if *round > 0 && !self.is_active.swap(true, Ordering::Relaxed) {
                    ACTIVE.fetch_add(1, Ordering::Relaxed);
                }
                let share = AHEAD.0 / ACTIVE.load(Ordering::Relaxed).max(1);
                self.request(*round, if *round > 0 && share >= PIECE_BYTES { share } else { 0 });
                range.clone()
            }
            _ => offset..self.version.length.min(offset + length.max(1)),
        };
        let id = self.id(&range);
        let (slot, _) = PIECES.lock().slot(&id);
        let bytes = fill(&slot, &self.location, &id)?;
        match bytes.len() as u64 == range.end - range.start {
            true => Ok(bytes.slice((offset - range.start) as usize..)),
            false => {
                Err(Error::failed("the server gave another number of bytes than was asked for"))
            }
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        ACTIVE.fetch_sub(u64::from(*self.is_active.get_mut()), Ordering::Relaxed);
    }
}
