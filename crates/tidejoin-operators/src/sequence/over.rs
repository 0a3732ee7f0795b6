//! SQL's `OVER`: gives each row the rows of its own key that are in its frames, once.
//!
//! A row comes out when no row can join its frames any more: the watermark is past them, and the
//! rows that they count ahead have come or never will. A key's rows come out in their order.

use std::collections::VecDeque;

use super::summarize::affordable;
use super::{Edge, Extent, Frame, History, KeyId, Match, Probes, Span, Summarize, Timeline};
use crate::{Batch, EventTime, Operator, Output, Part, Progress, Result, Rows, Saved, Share, Size};

const ROWS: usize = 0;
const CARRIES: usize = 1;

/// What is known of the rows of a key.
#[derive(Clone, Copy, Debug)]
pub struct Partitions {
    /// How far apart their times can be, if there is a limit.
    pub span: Option<i64>,
    /// How many words at the end of a position only settle ties. The others are the `ORDER BY`.
    pub tie_words: usize,
    /// Whether the row with this position, whose time is an end of time, is there for having a null.
    pub is_null: fn(&[u64]) -> bool,
    /// Whether they are changes.
    pub have_signs: bool,
    /// Whether a carry can stand for the first of them.
    pub are_folded: bool,
}

/// The operator for one worker's keys.
pub struct Over<R> {
    frames: Vec<Frame>,
    extent: Extent,
    partitions: Partitions,
    summarize: Box<dyn Summarize<R>>,
    timeline: Timeline<R>,
    /// For each key, how many rows at the end of its history have not come out.
    waiting: Vec<usize>,
    /// The time and the key of each sealed row, until the watermark is past its frames' times.
    closing: VecDeque<(EventTime, KeyId)>,
    /// The first time of each key whose last rows wait for its end.
    ending: VecDeque<(EventTime, KeyId)>,
    /// The rows that can come out, each with its index in its history, and how many to try at once.
    ready: VecDeque<(KeyId, usize)>,
    step: usize,
    watermark: EventTime,
    /// The rows before this are in their histories.
    sealed: EventTime,
}

impl<R: Rows> Over<R> {
    /// One with no rows.
    pub fn new(
        frames: Vec<Frame>,
        partitions: Partitions,
        summarize: Box<dyn Summarize<R>>,
    ) -> Self {
        let (waiting, closing, ending, ready) = Default::default();
        Self {
            extent: Extent::of(frames.iter().copied()),
            frames,
            partitions,
            summarize,
            timeline: Timeline::new(partitions.have_signs, partitions.are_folded),
            waiting,
            closing,
            ending,
            ready,
            step: 1,
            watermark: EventTime::START,
            sealed: EventTime::START,
        }
    }

    fn seal(&mut self) -> Result<()> {
        self.sealed = self.watermark;
        let sealed = self.timeline.seal(self.sealed, None);
        let most = sealed.keys.iter().max().map_or(0, |key| *key as usize + 1);
        self.waiting.resize(self.waiting.len().max(most), 0);
        for (&(time, _), &key) in sealed.rows.iter().zip(&sealed.keys) {
            // If frames count rows ahead, some row of a key waits from its first row to its end.
            if self.waiting[key as usize] == 0 && self.extent.rows_ahead > 0 {
                self.ending.push_back((time, key));
            }
            self.waiting[key as usize] += 1;
            self.closing.push_back((time, key));
        }
        self.summarize.follower().map_or(Ok(()), |follower| self.timeline.show(&sealed, follower))
    }

    /// Makes ready a key's waiting rows up to the time `last`, if enough rows follow them.
    #[inline]
    fn close(&mut self, key: KeyId, last: EventTime, rows_ahead: usize) {
        // A key that has ended may be gone by now, and another with later rows may have its number.
        let waiting = &mut self.waiting[key as usize];
        while *waiting > rows_ahead
            && let history = self.timeline.history(Some(key))
            && let index = history.len() - *waiting
            && history[index].time <= last
        {
            *waiting -= 1;
            // After a restore, the rows that had come out pass here again.
            if !self.timeline.log().entry(history[index].id).settled.replace(true) {
                self.ready.push_back((key, index));
            }
        }
    }

    fn find_ready(&mut self) {
        let (Extent { time_ahead, rows_ahead, .. }, watermark) = (self.extent, self.sealed);
        let span = self.partitions.span;
        let has_ended = |first: EventTime| span.map_or(EventTime::END, |span| first.plus(span));
        while self.ready.len() < self.timeline.log().batch_rows() {
            if let Some((time, key)) =
                self.closing.pop_front_if(|(time, _)| watermark.is_past(time.plus(time_ahead)))
            {
                self.close(key, time, rows_ahead);
            } else if let Some((_, key)) =
                self.ending.pop_front_if(|(first, _)| watermark.is_past(has_ended(*first)))
            {
                self.close(key, EventTime::END, 0);
            } else {
                break;
            }
        }
    }

    /// Where an edge is in a history, for the row at `own`.
    #[inline]
    fn locate(&self, edge: Edge, history: &[Match], own: usize) -> usize {
        let time = history[own].time;
        let is_null = |row: &Match| {
            matches!(row.time, EventTime::START | EventTime::END)
                && (self.partitions.is_null)(self.timeline.log().position(row.id))
        };
        // Nulls lie so far past the two ends of time that no offset reaches them, and none moves them.
        let value = |row: &Match| i128::from(row.time.0) * if is_null(row) { 4 } else { 1 };
        let moved = |offset: i64| {
            value(&history[own]) + if is_null(&history[own]) { 0 } else { i128::from(offset) }
        };
        let count_below = |limit: i128| history.partition_point(|row| value(row) < limit);
        let order = |row: &Match| {
            let position = self.timeline.log().position(row.id);
            &position[..position.len() - self.partitions.tie_words]
        };
        let is_peer = |row: &Match| row.time == time && order(row) == order(&history[own]);
        match edge {
            Edge::First => 0,
            Edge::Last => history.len(),
            Edge::BeforeRow(offset) => {
                own.saturating_add_signed(offset as isize).min(history.len())
            }
            Edge::AfterTime(0) | Edge::AfterPeers
                if history.get(own + 1).is_none_or(|next| next.time > time) =>
            {
                own + 1
            }
            Edge::BeforeTime(offset) => count_below(moved(offset)),
            Edge::AfterTime(offset) => count_below(moved(offset) + 1),
            Edge::BeforePeers if !history[..own].last().is_some_and(is_peer) => own,
            Edge::BeforePeers => history[..own].partition_point(|row| !is_peer(row)),
            Edge::AfterPeers => own + history[own..].partition_point(is_peer),
        }
    }

    /// Emits the output of the first ready rows.
    fn answer(&mut self, out: &mut Output) -> Result<()> {
        let timeline = &self.timeline;
        let rows = self.ready.iter().take(timeline.log().batch_rows().min(self.step));
        let spans_of = |frame: &Frame| {
            Vec::from_iter(rows.clone().map(|&(key, own)| {
                let history = timeline.history(Some(key));
                let end = self.locate(frame.end, history, own);
                let folded = if frame.start == Edge::First { timeline.folded(key) } else { 0 };
                Span { start: self.locate(frame.start, history, own).min(end), end, folded }
            }))
        };
        let (mut spans, tried) = (Vec::from_iter(self.frames.iter().map(spans_of)), rows.len());
        let count = affordable(&*self.summarize, &spans, tried);
        self.step = if count < tried { count } else { self.step.max(2 * count) };
        spans.iter_mut().for_each(|spans| spans.truncate(count));
        let keys = Vec::from_iter(self.ready.iter().take(count).map(|(key, _)| Some(*key)));
        let rows = self.ready.drain(..count).map(|(key, own)| timeline.history(Some(key))[own]);
        let (times, ids): (Vec<_>, Vec<_>) = rows.map(|row| (row.time, Some(row.id))).unzip();
        let (rows, times) = (timeline.log().pick(ids.into_iter()), &times);
        self.summarize.evaluate(&Probes { rows, times, keys: &keys, spans: &spans, timeline }, out)
    }

    fn free(&mut self) -> Result<()> {
        let (extent, watermark, waiting) = (self.extent, self.sealed, &self.waiting);
        let behind = extent.is_timed().then_some(extent.time_behind);
        let expired = match behind.into_iter().chain(self.partitions.span).min() {
            Some(behind) => watermark.trailing(behind.saturating_add(extent.time_ahead)),
            None if watermark == EventTime::END => EventTime::END,
            None => EventTime::START,
        };
        let kept = match extent.has_first {
            false => extent.rows_behind,
            // A key's carry lasts as long as it has a row.
            true if self.partitions.are_folded => extent.rows_behind.max(1),
            true => usize::MAX,
        };
        let useless = |key: KeyId, history: &History| {
            let next = history.rows.len() - waiting.get(key as usize).unwrap_or(&0);
            let time = history.rows.get(next).map_or(watermark, |row| row.time);
            let unneeded = history.before(time.trailing(extent.time_behind));
            unneeded.min(next.saturating_sub(kept)).max(history.before(expired))
        };
        self.timeline.free(expired, useless, self.summarize.follower())
    }
}

impl<R: Rows> Operator for Over<R> {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        self.timeline.add(batch.into_keyed()?).map(drop)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermark = watermarks[0];
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.sealed < self.watermark {
            self.seal()?;
        }
        self.find_ready();
        if self.ready.is_empty() {
            self.free().map(|()| Progress::Idle)
        } else {
            self.answer(out).map(|()| Progress::Busy)
        }
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved = self.timeline.save(ROWS)?;
        if let Some(follower) = self.summarize.follower() {
            saved.extend(self.timeline.save_carries(CARRIES, follower)?);
        }
        Ok(saved)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.timeline.retire();
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        parts.into_iter().try_for_each(|part| match (part.slot, self.summarize.follower()) {
            (CARRIES, Some(follower)) => self.timeline.restore_carries(part, share, follower),
            _ => self.timeline.restore(part, share),
        })
    }

    fn is_waiting(&self) -> bool {
        self.timeline.is_waiting() || !self.closing.is_empty()
    }

    fn size(&self, _port: usize) -> Size {
        self.timeline.size() + Size { rows: 0, bytes: self.summarize.bytes() }
    }
}
