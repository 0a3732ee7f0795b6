//! The rows of one input, in the order of their arrival.
//!
//! A row keeps its id for as long as the log lives. Rows are freed a page at a time, from the
//! front, once all in the page have expired. One long-lived row can pin every page behind it, so
//! the owner audits the log now and then, and moves the survivors to a new one if they are few.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops;

use crate::key::same_bytes;
use crate::keyed::Body;
use crate::prefetch_start;
use crate::rows::{BATCH_BYTES, BATCH_ROWS, rows_in_batch};
use crate::{Batch, Contents, EventTime, Keyed, Picks, Redistribution, Result, Rows, Saved, Size};

pub(crate) const PAGE_ROWS: u64 = if cfg!(test) { 4 } else { 4_096 };
/// A log smaller than this is not worth an audit.
pub(crate) const AUDIT_ROWS: usize = 4 * PAGE_ROWS as usize;
/// Ids start just short of where their low half wraps, so that every sizeable run crosses it.
const FIRST_ID: RowId = (1 << 32) - 4 * PAGE_ROWS;

/// How many pairs before its turn a stored key is fetched.
const AHEAD: usize = 16;

/// What a row costs beyond its own bytes: its entry, and its part of an index.
const OVERHEAD_BYTES: usize = size_of::<Entry>() + 12;

/// A row's index in a log.
pub type RowId = u64;

/// What an index needs of a row.
pub(crate) struct Entry {
    pub hash: u64,
    pub time: EventTime,
    /// How far back the next row of its hash chain is, or 0.
    pub link: Cell<u32>,
    /// Which keys the rest of that chain may have.
    pub marks_behind: Cell<u8>,
    pub matched: Cell<bool>,
    /// The row has given all its output, and waits only to be freed.
    pub settled: Cell<bool>,
}

type Evacuated<R> = (Vec<(RowId, bool)>, Vec<Keyed<R>>);

struct Page<R> {
    entries: Vec<Entry>,
    /// Batches with the index of their first row. They are merged when the page fills, unless it is huge.
    pieces: Vec<(usize, Body<R>)>,
    earliest: EventTime,
    expiry: EventTime,
    bytes: usize,
    /// The greatest [`Rows::weight`] of its batches.
    weight: usize,
}

pub(crate) struct Log<R> {
    pages: VecDeque<Page<R>>,
    ids: ops::Range<RowId>,
    bytes: usize,
    /// The pages before this row were in the last snapshot.
    saved: RowId,
    is_retired: bool,
    next_audit: RowId,
    /// How many rows the last audit found live, or fewer if fewer are left.
    live: usize,
    /// The greatest of any page.
    weight: usize,
    /// Scratch space of `locate`: for each page, which part it is. All `None` between calls.
    part_of_page: RefCell<Vec<Option<usize>>>,
}

impl<R: Rows> Log<R> {
    pub fn new() -> Self {
        Self {
            pages: VecDeque::new(),
            ids: FIRST_ID..FIRST_ID,
            bytes: 0,
            saved: FIRST_ID,
            is_retired: false,
            next_audit: FIRST_ID + AUDIT_ROWS as u64,
            live: 0,
            weight: 1,
            part_of_page: RefCell::default(),
        }
    }

    /// The ids of the rows not yet freed.
    #[inline]
    pub fn ids(&self) -> ops::Range<RowId> {
        self.ids.clone()
    }

    pub fn len(&self) -> usize {
        (self.ids.end - self.ids.start) as usize
    }

    pub fn size(&self) -> Size {
        Size { rows: self.len(), bytes: self.bytes }
    }

    /// How many of these rows may go into one batch.
    pub fn batch_rows(&self) -> usize {
        rows_in_batch(self.weight)
    }

    #[inline]
    fn index(&self, id: RowId) -> (usize, usize) {
        ((id / PAGE_ROWS - self.ids.start / PAGE_ROWS) as usize, (id % PAGE_ROWS) as usize)
    }

    #[inline]
    pub fn entry(&self, id: RowId) -> &Entry {
        let (page, row) = self.index(id);
        &self.pages[page].entries[row]
    }

    /// The entries with these ids, a page at a time.
    pub fn runs(&self, mut ids: ops::Range<RowId>) -> impl Iterator<Item = &[Entry]> {
        std::iter::from_fn(move || {
            let (page, row) = self.index(ids.clone().next()?);
            let rest = &self.pages[page].entries[row..];
            let run = &rest[..rest.len().min((ids.end - ids.start) as usize)];
            ids.start += run.len() as u64;
            Some(run)
        })
    }

    /// The batch that holds a row, and the row's index in it.
    #[inline]
    pub fn body(&self, id: RowId) -> (&Body<R>, usize) {
        let (page, row) = self.index(id);
        let (first, body) = match &self.pages[page].pieces[..] {
            [whole] => whole,
            pieces => &pieces[pieces.partition_point(|(first, _)| *first <= row) - 1],
        };
        (body, row - first)
    }

    #[inline]
    pub fn key_bytes(&self, id: RowId) -> &[u8] {
        let (body, row) = self.body(id);
        body.key_bytes.get(row)
    }

    /// Keeps the pairs of a row of `arriving` and a stored row whose keys have the same bytes.
    pub fn retain_same_keys(&self, arriving: &Body<R>, pairs: &mut Vec<(u32, RowId)>) {
        let stored = pairs.iter().map(|(_, id)| self.key_bytes(*id));
        let stored: Vec<_> = stored.collect();
        let mut at = 0;
        pairs.retain(|(row, _)| {
            stored.get(at + AHEAD).inspect(|coming| prefetch_start(coming));
            at += 1;
            same_bytes(arriving.key_bytes.get(*row as usize), stored[at - 1])
        });
    }

    /// Adds rows, given the time that a watermark must pass before each can be freed.
    pub fn append(
        &mut self,
        batch: Keyed<R>,
        expiry: impl Fn(&Body<R>, usize, EventTime) -> EventTime,
    ) -> Result<ops::Range<RowId>> {
        let Keyed { hashes, times, body: mut rest, .. } = batch;
        let weight = rest.rows.weight() + rest.key_bytes.weight();
        self.weight = self.weight.max(weight);
        let row_bytes =
            (rest.rows.bytes() + rest.key_bytes.bytes()) / times.len().max(1) + OVERHEAD_BYTES;
        let (first_id, mut start) = (self.ids.end, 0);
        while start < times.len() {
            let filled = (self.ids.end % PAGE_ROWS) as usize;
            let end = times.len().min(start + PAGE_ROWS as usize - filled);
            let after = rest.split_off(end - start);
            let mut page = self.pages.pop_back_if(|_| filled > 0).unwrap_or_else(|| Page {
                entries: Vec::with_capacity(PAGE_ROWS as usize),
                pieces: Vec::new(),
                earliest: EventTime::END,
                expiry: EventTime::START,
                bytes: 0,
                weight: 0,
            });
            page.weight = page.weight.max(weight);
            page.bytes += (end - start) * row_bytes;
            self.bytes += (end - start) * row_bytes;
            let (hashes, times) = (&hashes[start..end], &times[start..end]);
            let expiries = times.iter().enumerate().map(|(row, time)| expiry(&rest, row, *time));
            page.expiry = expiries.fold(page.expiry, Ord::max);
            page.earliest = times.iter().copied().fold(page.earliest, Ord::min);
            page.pieces.push((filled, std::mem::replace(&mut rest, after)));
            page.entries.extend(hashes.iter().zip(times).map(|(&hash, &time)| Entry {
                hash,
                time,
                link: Cell::new(0),
                marks_behind: Cell::new(0),
                matched: Cell::new(false),
                settled: Cell::new(false),
            }));
            let is_full = page.entries.len() == PAGE_ROWS as usize;
            if is_full && page.pieces.len() > 1 && page.bytes <= BATCH_BYTES {
                let merged = Body::concat(page.pieces.drain(..).map(|(_, piece)| piece))?;
                page.pieces = vec![(0, merged)];
            }
            self.pages.push_back(page);
            self.ids.end += (end - start) as u64;
            start = end;
        }
        Ok(first_id..self.ids.end)
    }

    /// Frees the pages at the front whose rows have all expired.
    pub fn free(&mut self, watermark: EventTime) {
        while self.pages.front().is_some_and(|page| watermark.is_past(page.expiry)) {
            self.free_first_page();
        }
    }

    /// Whether [`free`](Self::free) would free some pages, and at least half of them.
    pub fn is_half_expired(&self, watermark: EventTime) -> bool {
        let mut half = self.pages.iter().take(self.pages.len().div_ceil(2));
        !self.pages.is_empty() && half.all(|page| watermark.is_past(page.expiry))
    }

    fn free_first_page(&mut self) {
        let Some(page) = self.pages.pop_front() else { return };
        self.bytes -= page.bytes;
        self.ids.start += PAGE_ROWS;
        self.ids.end = self.ids.end.max(self.ids.start);
        self.live = self.live.min(self.len());
        if page.weight == self.weight && self.batch_rows() < BATCH_ROWS {
            self.weight = self.pages.iter().map(|page| page.weight).fold(1, Ord::max);
        }
    }

    /// Whether enough rows have come since the last audit to pay for another.
    pub fn is_audit_due(&self) -> bool {
        self.ids.end >= self.next_audit
    }

    /// Audits the log if that is due, with `live` to list the rows that are still needed. If they
    /// are few, empties the log and returns its old contents with their ids. The caller appends them
    /// again.
    pub fn compact(
        &mut self,
        live: impl FnOnce(&Self) -> Vec<RowId>,
    ) -> Option<(Self, Vec<RowId>)> {
        let ids = self.is_audit_due().then(|| live(self))?;
        let rest = ids.len().max(AUDIT_ROWS) as u64;
        (self.next_audit, self.live) = (self.ids.end + rest, ids.len());
        let next_audit = FIRST_ID + ids.len() as u64 + rest;
        let new = || Self { next_audit, live: ids.len(), ..Self::new() };
        let old = self.has_grown().then(new).map(|new| std::mem::replace(self, new))?;
        Some((old, ids))
    }

    /// Ends an audit that has found the rows for which `is_live`, which starts at the first row.
    /// Frees the pages at the front where that gains the most, and returns their live rows: the id of
    /// each and whether it is settled, and copies that the caller appends again.
    pub fn evacuate(&mut self, is_live: &[bool]) -> Result<Evacuated<R>> {
        let (mut live, mut best) = (0, (0, 0));
        for (pages, page) in (1..).zip(is_live.chunks(PAGE_ROWS as usize)) {
            live += page.iter().filter(|is_live| **is_live).count();
            // A row that is freed counts for as much as one that has to be copied.
            let gain = (pages * PAGE_ROWS as usize).saturating_sub(2 * live);
            if page.len() == PAGE_ROWS as usize && gain > best.0 {
                best = (gain, pages);
            }
        }
        let front = self.ids().zip(&is_live[..best.1 * PAGE_ROWS as usize]);
        let ids = Vec::from_iter(front.filter_map(|(id, is_live)| is_live.then_some(id)));
        let copies = self.copy(&ids)?;
        let ids = Vec::from_iter(ids.into_iter().map(|id| (id, self.entry(id).settled.get())));
        (0..best.1).for_each(|_| self.free_first_page());
        self.next_audit = self.ids.end + (ids.len() + live.max(AUDIT_ROWS)) as u64;
        Ok((ids, copies))
    }

    /// The earliest time of any row. It takes a step for each page.
    pub fn earliest(&self) -> EventTime {
        self.pages.iter().map(|page| page.earliest).fold(EventTime::END, Ord::min)
    }

    /// The position of a row in its input.
    #[inline]
    pub fn position(&self, id: RowId) -> &[u64] {
        let (body, row) = self.body(id);
        body.positions.get(row)
    }

    /// The ids of the rows that have not given all their output.
    pub fn unsettled(&self) -> Vec<RowId> {
        self.ids().filter(|id| !self.entry(*id).settled.get()).collect()
    }

    /// Whether the log holds far more rows than were live at the last audit.
    pub fn has_grown(&self) -> bool {
        self.len() > self.live + self.live * 3 / 4 + AUDIT_ROWS
    }

    fn locate(&self, ids: impl Iterator<Item = Option<RowId>>) -> Picks<'_, Body<R>> {
        let mut part_of_page = self.part_of_page.borrow_mut();
        part_of_page.resize(self.pages.len(), None);
        let mut parts: Vec<&Body<R>> = Vec::new();
        let (mut touched, mut has_nulls) = (Vec::new(), false);
        let mut rows = Vec::with_capacity(ids.size_hint().0);
        for id in ids {
            let Some(id) = id else {
                has_nulls = true;
                rows.push((usize::MAX, 0));
                continue;
            };
            let (page, row) = self.index(id);
            if let Some(part) = part_of_page[page] {
                rows.push((part, row));
                continue;
            }
            let (body, row) = self.body(id);
            let mut part = parts.len();
            if self.pages[page].pieces.len() == 1 {
                touched.push(page);
                part_of_page[page] = Some(part);
            } else {
                // Such a page is the newest or has huge rows, so few are picked from it, or in runs.
                let recent = parts.len().saturating_sub(64);
                let known = parts[recent..].iter().rposition(|part| std::ptr::eq(*part, body));
                part = known.map_or(part, |at| recent + at);
            }
            parts.extend((part == parts.len()).then_some(body));
            rows.push((part, row));
        }
        if has_nulls {
            rows.iter_mut().for_each(|(part, _)| *part = parts.len().min(*part));
        }
        touched.into_iter().for_each(|page| part_of_page[page] = None);
        Picks { parts, rows, has_nulls }
    }

    /// The rows with these ids, and nulls for the `None`s.
    pub fn pick(&self, ids: impl Iterator<Item = Option<RowId>>) -> Picks<'_, R> {
        let Picks { parts, rows, has_nulls } = self.locate(ids);
        Picks { parts: parts.into_iter().map(|body| &body.rows).collect(), rows, has_nulls }
    }

    fn copy_batch(&self, ids: &[RowId]) -> Result<Keyed<R>> {
        let Picks { parts, rows, .. } = self.locate(ids.iter().copied().map(Some));
        let entries = ids.iter().map(|id| self.entry(*id));
        let (hashes, times) = entries.map(|entry| (entry.hash, entry.time)).unzip();
        Ok(Keyed { hashes, times, body: Body::gather(&parts, &rows)?, matchable: true })
    }

    /// Copies the rows with these ids, in their order.
    pub fn copy(&self, ids: &[RowId]) -> Result<Vec<Keyed<R>>> {
        ids.chunks(self.batch_rows().min(PAGE_ROWS as usize))
            .map(|ids| self.copy_batch(ids))
            .collect()
    }

    /// Copies the rows with these ascending ids, and frees each page as soon as it is passed.
    pub fn into_copies(mut self, ids: &[RowId]) -> impl Iterator<Item = Result<Keyed<R>>> {
        ids.chunks(self.batch_rows().min(PAGE_ROWS as usize)).map(move |ids| {
            while self.ids.start + PAGE_ROWS <= ids[0] {
                self.pages.pop_front();
                self.ids.start += PAGE_ROWS;
            }
            self.copy_batch(ids)
        })
    }

    /// Makes the next `save` the last use of the log. It hands over every page, and frees each.
    pub fn retire(&mut self) {
        (self.saved, self.is_retired) = (FIRST_ID, true);
    }

    /// All rows not yet freed, each piece with the `marks` of its first id and its entries. Of the
    /// full pages only the new ones are handed over.
    pub fn save(
        &mut self,
        slot: usize,
        mut marks: impl FnMut(RowId, &[Entry]) -> Result<Vec<u8>>,
    ) -> Result<Vec<Saved>> {
        let mut saved = Vec::new();
        let mut add = |id, entries: &[Entry], contents| {
            marks(id, entries).map(|marks| {
                saved.push(Saved { slot, redistribution: Redistribution::ByKey, contents, marks })
            })
        };
        for (index, first) in self.ids().step_by(PAGE_ROWS as usize).enumerate() {
            let page = &self.pages[index];
            if page.entries.len() < PAGE_ROWS as usize {
                let mut at = 0;
                for rows in self.copy(&Vec::from_iter(first..self.ids.end))? {
                    let entries = &page.entries[at..][..rows.count()];
                    add(first + at as u64, entries, Contents::Once(Batch::keyed(rows)))?;
                    at += entries.len();
                }
                break;
            }
            for (at, body) in &page.pieces {
                let (id, entries) = (first + *at as u64, &page.entries[*at..][..body.rows.count()]);
                let contents = if id < self.saved {
                    Contents::Known(id)
                } else {
                    let (hashes, times) =
                        entries.iter().map(|entry| (entry.hash, entry.time)).unzip();
                    Contents::Page(
                        id,
                        Batch::keyed(Keyed { hashes, times, body: body.clone(), matchable: true }),
                    )
                };
                add(id, entries, contents)?;
            }
            if self.is_retired {
                (self.pages[index].entries, self.pages[index].pieces) = Default::default();
            }
        }
        self.saved = self.ids.end - self.ids.end % PAGE_ROWS;
        Ok(saved)
    }
}
