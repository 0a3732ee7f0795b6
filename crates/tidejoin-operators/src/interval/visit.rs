//! What a logic is shown: a left row, and the sealed right rows in its interval.

use smallvec::SmallVec;

use crate::sequence::{Match, Span, Timeline};
use crate::store::{Log, RowId};
use crate::{EventTime, Picks, Reach, Rows};

pub(super) type Counts = SmallVec<[usize; 2]>;

/// The stored rows of all inputs.
pub struct Inputs<'a, R> {
    pub(super) left: &'a Log<R>,
    pub(super) rights: &'a [Timeline<R>],
}

impl<R> Clone for Inputs<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Inputs<'_, R> {}

impl<'a, R: Rows> Inputs<'a, R> {
    fn logs(&self) -> impl Iterator<Item = &'a Log<R>> + use<'a, R> {
        [self.left].into_iter().chain(self.rights.iter().map(Timeline::log))
    }

    pub(super) fn batch_rows(&self) -> usize {
        self.logs().map(Log::batch_rows).fold(usize::MAX, Ord::min)
    }

    pub(super) fn warm(&self, lefts: impl Iterator<Item = RowId> + Clone) {
        let hashes = lefts.map(|id| self.left.entry(id).hash);
        self.rights.iter().for_each(|right| right.warm(hashes.clone()));
    }

    /// The rows with these ids, for the left and then each right input.
    pub(super) fn pick(&self, ids: &[Vec<Option<RowId>>]) -> Vec<Picks<'a, R>> {
        self.logs().zip(ids).map(|(log, ids)| log.pick(ids.iter().copied())).collect()
    }
}

/// One left row's turn.
pub struct Visit<'a, R> {
    inputs: Inputs<'a, R>,
    pub(super) left: RowId,
    /// Each right input's matches so far.
    pub(super) matches: SmallVec<[&'a [Match]; 2]>,
    /// How many of those the logic has had from `next_match`.
    pub(super) seen: Counts,
    /// Whether the interval is closed, so that these are all its matches.
    pub is_closing: bool,
    /// How many rows of output may wait before the logic must pause.
    pub limit: usize,
}

impl<'a, R: Rows> Visit<'a, R> {
    #[inline]
    pub(super) fn new(
        inputs: Inputs<'a, R>,
        left: RowId,
        reach: Option<Reach>,
        seen_until: EventTime,
        is_closing: bool,
        limit: usize,
    ) -> Self {
        let (hash, key_bytes) = (inputs.left.entry(left).hash, inputs.left.key_bytes(left));
        let (mut matches, mut seen) = (SmallVec::new(), Counts::new());
        for right in inputs.rights {
            let rows = reach.map_or(&[][..], |reach| {
                let rows = right.history(right.find(hash, key_bytes));
                let Span { start, end, .. } = Span::between(rows, reach, &mut Default::default());
                &rows[start..end]
            });
            seen.push(rows.partition_point(|row| row.time < seen_until));
            matches.push(rows);
        }
        Self { inputs, left, matches, seen, is_closing, limit }
    }

    /// The left row beside each of some matches of right input `input`, with nulls for the other inputs.
    pub(super) fn pairs(&self, input: usize, rows: &[Match]) -> Vec<Picks<'a, R>> {
        let mut ids = vec![vec![None; rows.len()]; self.matches.len() + 1];
        ids[0].fill(Some(self.left));
        ids[input + 1] = rows.iter().map(|row| Some(row.id)).collect();
        self.inputs.pick(&ids)
    }

    /// Calls `step` with a visit that has only the matches at the `kept` indices of each input.
    pub(super) fn narrowed<T>(
        &mut self,
        kept: &[Vec<usize>],
        step: impl FnOnce(&mut Visit<'_, R>) -> T,
    ) -> T {
        let own =
            |(kept, all): (&Vec<usize>, &&[Match])| Vec::from_iter(kept.iter().map(|at| all[*at]));
        let rows = Vec::from_iter(kept.iter().zip(&self.matches).map(own));
        let seen =
            kept.iter().zip(&self.seen).map(|(kept, seen)| kept.partition_point(|at| at < seen));
        let mut narrow = Visit {
            matches: rows.iter().map(Vec::as_slice).collect(),
            seen: seen.collect(),
            ..*self
        };
        let result = step(&mut narrow);
        for ((seen, kept), count) in self.seen.iter_mut().zip(kept).zip(narrow.seen) {
            *seen = kept[..count].last().map_or(0, |last| last + 1).max(*seen);
        }
        result
    }

    /// The left row's event time.
    pub fn time(&self) -> EventTime {
        self.inputs.left.entry(self.left).time
    }

    /// The batch that holds the left row, and the row's index in it.
    pub fn left_row(&self) -> (&'a R, usize) {
        let (body, row) = self.inputs.left.body(self.left);
        (&body.rows, row)
    }

    /// The batch that holds a match from right input `input`, and the row's index in it.
    pub fn right_row(&self, input: usize, row: Match) -> (&'a R, usize) {
        let (body, row) = self.inputs.rights[input].log().body(row.id);
        (&body.rows, row)
    }

    /// The earliest match not yet seen, with its input. In a tie the first input wins.
    pub fn next_match(&mut self) -> Option<(usize, Match)> {
        let unseen = self.matches.iter().zip(&self.seen).enumerate();
        let unseen = unseen.filter_map(|(input, (rows, seen))| Some((input, *rows.get(*seen)?)));
        let (input, row) = unseen.min_by_key(|(_, row)| row.time)?;
        self.seen[input] += 1;
        Some((input, row))
    }
}
