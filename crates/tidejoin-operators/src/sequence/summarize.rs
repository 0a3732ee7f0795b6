//! What a sequencing operator asks of the code that knows what is in a row.

use super::{KeyId, Match, Span, Timeline};
use crate::{Batch, Combine, EventTime, Output, Picks, Result, Rows};

/// About how many rows one call to [`Summarize::evaluate`] may have to look at.
const BUDGET: usize = if cfg!(test) { 16 } else { 1 << 18 };

/// Keeps something for each row in each key's history, at the same index.
pub trait Follower<R> {
    /// Adds each row to the end of its key's history.
    fn append(&mut self, keys: &[KeyId], rows: Picks<'_, R>) -> Result<()>;

    /// Drops the first rows of a key, or folds them into its carry.
    fn drop_first(&mut self, key: KeyId, count: usize);

    /// Forgets a key and its carry.
    fn clear(&mut self, key: KeyId);

    /// Whether it may read a row that has expired, until it is told to drop that.
    fn reads_expired_rows(&self) -> bool {
        false
    }

    /// The carries of these keys, a row for each.
    fn save(&self, keys: &[KeyId]) -> Result<R>;

    /// Takes what `save` gave, before any rows.
    fn load(&mut self, keys: &[KeyId], carries: &R) -> Result<()>;
}

/// Makes output of rows and their frames.
pub trait Summarize<R> {
    /// Its part that follows the histories, if it has one.
    fn follower(&mut self) -> Option<&mut dyn Follower<R>> {
        None
    }

    /// About how much memory it takes.
    fn bytes(&self) -> usize {
        0
    }

    /// About how many rows it looks at in a frame of this many.
    fn cost(&self, _rows: usize) -> usize {
        0
    }

    /// Emits the output of some rows.
    fn evaluate(&mut self, probes: &Probes<'_, R>, out: &mut Output) -> Result<()>;
}

/// Rows whose frames are final.
pub struct Probes<'a, R> {
    /// The rows.
    pub rows: Picks<'a, R>,
    /// The time of each.
    pub times: &'a [EventTime],
    /// The key of each, unless it has no history.
    pub keys: &'a [Option<KeyId>],
    /// For each frame, the span of each row.
    pub spans: &'a [Vec<Span>],
    pub(super) timeline: &'a Timeline<R>,
}

impl<'a, R: Rows> Probes<'a, R> {
    /// The history that a probe's spans point into.
    #[inline]
    pub fn history(&self, probe: usize) -> &'a [Match] {
        self.timeline.history(self.keys[probe])
    }

    /// Some rows of the histories, and nulls for the `None`s.
    pub fn pick(&self, rows: impl Iterator<Item = Option<Match>>) -> Picks<'a, R> {
        self.timeline.log().pick(rows.map(|row| row.map(|row| row.id)))
    }

    /// How many rows of the histories may go into one batch.
    pub fn batch_rows(&self) -> usize {
        let widest = self.rows.parts.iter().map(|part| part.weight()).fold(1, Ord::max);
        self.timeline.log().batch_rows().min(crate::rows_in_batch(widest))
    }
}

/// How many of the first probes one call may take on. It is at least one.
pub(super) fn affordable<R>(
    summarize: &dyn Summarize<R>,
    spans: &[Vec<Span>],
    count: usize,
) -> usize {
    if summarize.cost(usize::MAX) == 0 {
        return count;
    }
    let mut spent = 0;
    let is_too_much = |probe: usize| {
        let costs = spans.iter().map(|spans| summarize.cost(spans[probe].end - spans[probe].start));
        spent += costs.sum::<usize>();
        spent > BUDGET
    };
    (0..count).position(is_too_much).map_or(count, |last| last + 1)
}

/// Puts each row beside the last one in its frame. This is the backward ASOF join.
pub struct Last<R>(pub Combine<R, Batch>);

impl<R: Rows> Summarize<R> for Last<R> {
    fn evaluate(&mut self, probes: &Probes<'_, R>, out: &mut Output) -> Result<()> {
        let last = |(probe, span): (usize, &Span)| {
            probes.history(probe)[span.start..span.end].last().copied()
        };
        let matches = probes.pick(probes.spans[0].iter().enumerate().map(last));
        out.emit(0, (self.0)(&[probes.rows.clone(), matches])?);
        Ok(())
    }
}
