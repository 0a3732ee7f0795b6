//! Aggregates whose cost hardly grows with the frame: each key's values, under a tree of panes.
//!
//! A pane sums up a few values or a few lower panes, and any span is a few panes of each level.
//! Nothing is ever subtracted, so a huge value that has left a frame leaves no trace. The panes are
//! built when a long span first needs them.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use tidejoin_operators::sequence::{KeyId, Span};
use tidejoin_operators::{Result, prefetch, prefetch_end, prefetch_start};

/// How many values or lower panes a pane sums up.
const FAN_OUT: usize = 8;
/// How many probes before its turn a span is fetched.
const AHEAD: usize = 8;

/// An aggregate that can merge its results for two runs of rows.
pub(super) trait Fold: 'static {
    /// What it keeps of a row.
    type Value;
    /// What it keeps of a run of rows. The default stands for none.
    type Pane: Clone + Default;

    /// The value of each row of its arguments.
    fn read(&self, rows: &RecordBatch) -> Result<Vec<Self::Value>>;

    /// Adds a later row.
    fn add(pane: &mut Self::Pane, value: &Self::Value);

    /// Adds later rows.
    fn merge(pane: &mut Self::Pane, later: &Self::Pane);

    fn results(&self, panes: Vec<Self::Pane>) -> Result<ArrayRef>;

    /// The panes as columns of a checkpoint.
    fn save(&self, panes: Vec<Self::Pane>) -> Result<Vec<ArrayRef>>;

    /// Reads what `save` wrote, and takes its columns from `columns`.
    fn load(&self, columns: &mut &[ArrayRef]) -> Result<Vec<Self::Pane>>;
}

/// One aggregate's values for all keys, in step with their histories.
pub(super) trait Lane {
    fn append(&mut self, keys: &[KeyId], rows: &RecordBatch) -> Result<()>;
    fn drop_first(&mut self, key: KeyId, count: usize);
    fn clear(&mut self, key: KeyId);
    fn evaluate(&mut self, keys: &[Option<KeyId>], spans: &[Span]) -> Result<ArrayRef>;
    fn save(&self, keys: &[KeyId]) -> Result<Vec<ArrayRef>>;
    fn load(&mut self, keys: &[KeyId], columns: &mut &[ArrayRef]) -> Result<()>;
    fn bytes(&self) -> usize;
}

struct Tree<F: Fold> {
    values: Vec<F::Value>,
    /// From the lowest.
    levels: Vec<Level<F::Pane>>,
}

#[derive(Default)]
struct Level<P> {
    /// The whole ones.
    panes: Vec<P>,
    /// The panes that were last summed up, and their total. A key's next span mostly has the same higher panes.
    summed: Range<usize>,
    total: P,
}

/// Splits `start..end` into the part before its whole panes, those panes, and the part after them.
#[inline]
fn split(start: usize, end: usize) -> [Range<usize>; 3] {
    match (start.div_ceil(FAN_OUT), end / FAN_OUT) {
        (first, last) if first + 1 < last => {
            [start..first * FAN_OUT, first..last, last * FAN_OUT..end]
        }
        _ => [start..end, 0..0, end..end],
    }
}

/// Adds to `panes` one for each whole group of `parts` that has none yet.
fn extend<T, P: Default>(panes: &mut Vec<P>, parts: &[T], add: impl Fn(&mut P, &T)) {
    let groups = parts[panes.len() * FAN_OUT..].as_chunks::<FAN_OUT>().0;
    panes.extend(groups.iter().map(|group| {
        let mut pane = P::default();
        group.iter().for_each(|part| add(&mut pane, part));
        pane
    }));
}

impl<F: Fold> Tree<F> {
    const EMPTY: Self = Self { values: Vec::new(), levels: Vec::new() };

    /// Brings the values and the lowest panes at the ends of a span into the cache.
    #[inline]
    fn warm(&self, span: &Span) {
        let [before, panes, after] = split(span.start, span.end);
        [before, after].into_iter().for_each(|own| prefetch_start(&self.values[own]));
        if let Some(lowest) = self.levels.first() {
            let [before, _, after] = split(panes.start, panes.end);
            let built = [before, after].into_iter().filter_map(|own| lowest.panes.get(own));
            built.for_each(prefetch_start);
        }
    }

    #[inline]
    fn sum_up(&mut self, span: &Span, total: &mut F::Pane) {
        let [before, panes, after] = split(span.start, span.end);
        self.values[before].iter().for_each(|value| F::add(total, value));
        if !panes.is_empty() {
            F::merge(total, self.sum_up_panes(0, panes));
            self.values[after].iter().for_each(|value| F::add(total, value));
        }
    }

    fn sum_up_panes(&mut self, level: usize, range: Range<usize>) -> &F::Pane {
        self.levels.resize_with(self.levels.len().max(level + 1), Level::default);
        match &mut self.levels[..=level] {
            [.., own] if own.panes.len() >= range.end => {}
            [.., lower, own] => extend(&mut own.panes, &lower.panes, F::merge),
            own => extend(&mut own[0].panes, &self.values, F::add),
        }
        if self.levels[level].summed != range {
            let ([before, higher, after], mut total) =
                (split(range.start, range.end), F::Pane::default());
            self.levels[level].panes[before].iter().for_each(|pane| F::merge(&mut total, pane));
            if !higher.is_empty() {
                F::merge(&mut total, self.sum_up_panes(level + 1, higher));
                self.levels[level].panes[after].iter().for_each(|pane| F::merge(&mut total, pane));
            }
            (self.levels[level].summed, self.levels[level].total) = (range, total);
        }
        &self.levels[level].total
    }
}

pub(super) struct Panes<F: Fold> {
    fold: F,
    trees: Vec<Tree<F>>,
    /// For each key, its dropped rows, if they are folded.
    carries: Option<Vec<F::Pane>>,
    rows: usize,
}

impl<F: Fold> Panes<F> {
    pub fn boxed(fold: F, is_folded: bool) -> Box<dyn Lane> {
        Box::new(Self { fold, trees: Vec::new(), carries: is_folded.then(Vec::new), rows: 0 })
    }

    fn make_room(&mut self, keys: &[KeyId]) {
        let count = self.trees.len().max(keys.iter().max().map_or(0, |key| *key as usize + 1));
        self.trees.resize_with(count, || Tree::EMPTY);
        self.carries.iter_mut().for_each(|carries| carries.resize(count, F::Pane::default()));
    }

    fn carry(&self, key: KeyId) -> F::Pane {
        self.carries.as_ref().map(|carries| carries[key as usize].clone()).unwrap_or_default()
    }
}

impl<F: Fold> Lane for Panes<F> {
    fn append(&mut self, keys: &[KeyId], rows: &RecordBatch) -> Result<()> {
        self.make_room(keys);
        self.rows += keys.len();
        for (row, (key, value)) in keys.iter().zip(self.fold.read(rows)?).enumerate() {
            if let Some(&[near, .., far]) = keys.get(row + AHEAD..=row + 2 * AHEAD) {
                prefetch(&self.trees[far as usize]);
                prefetch_end(&self.trees[near as usize].values);
            }
            self.trees[*key as usize].values.push(value);
        }
        Ok(())
    }

    fn drop_first(&mut self, key: KeyId, count: usize) {
        let tree = &mut self.trees[key as usize];
        if let Some(carries) = &mut self.carries {
            tree.values[..count].iter().for_each(|value| F::add(&mut carries[key as usize], value));
        }
        tree.values.shrink_to(4 * tree.values.len());
        tree.values.drain(..count);
        for level in &mut tree.levels {
            level.panes.clear();
            level.summed = 0..0;
        }
        self.rows -= count;
    }

    fn clear(&mut self, key: KeyId) {
        if let Some(tree) = self.trees.get_mut(key as usize) {
            self.rows -= std::mem::replace(tree, Tree::EMPTY).values.len();
            self.carries.iter_mut().for_each(|carries| carries[key as usize] = F::Pane::default());
        }
    }

    fn evaluate(&mut self, keys: &[Option<KeyId>], spans: &[Span]) -> Result<ArrayRef> {
        let total = |(probe, (key, span)): (usize, (&Option<KeyId>, &Span))| {
            if let Some(Some(coming)) = keys.get(probe + AHEAD) {
                self.trees[*coming as usize].warm(&spans[probe + AHEAD]);
            }
            let Some(key) = *key else { return F::Pane::default() };
            let mut total = if span.folded > 0 { self.carry(key) } else { F::Pane::default() };
            self.trees[key as usize].sum_up(span, &mut total);
            total
        };
        let totals = keys.iter().zip(spans).enumerate().map(total).collect();
        self.fold.results(totals)
    }

    fn save(&self, keys: &[KeyId]) -> Result<Vec<ArrayRef>> {
        self.fold.save(keys.iter().map(|key| self.carry(*key)).collect())
    }

    fn load(&mut self, keys: &[KeyId], columns: &mut &[ArrayRef]) -> Result<()> {
        self.make_room(keys);
        for (key, carry) in keys.iter().zip(self.fold.load(columns)?) {
            if let Some(carries) = &mut self.carries {
                carries[*key as usize] = carry;
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        if self.rows == 0 {
            0
        } else {
            self.rows * size_of::<F::Value>() + size_of_val(&self.trees[..])
        }
    }
}
