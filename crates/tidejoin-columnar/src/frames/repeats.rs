//! Computes a long frame once for all the rows of a key that have it in turn, as those of a whole partition do.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::interleave;
use tidejoin_operators::sequence::{KeyId, Span};
use tidejoin_operators::{Error, Result};

use super::pairs::LONG;

/// For each key, its last long frame and the result of that.
pub(super) struct Repeats {
    results: HashMap<KeyId, (Range<usize>, ArrayRef)>,
    pub bytes: usize,
    /// About how many rows have lately been read for a probe.
    pub depth: usize,
}

impl Repeats {
    pub fn new() -> Self {
        Self { results: HashMap::new(), bytes: 0, depth: usize::MAX }
    }

    /// It must be called when a key's rows move in its history.
    pub fn forget(&mut self, key: KeyId) {
        self.bytes -= self.results.remove(&key).map_or(0, |(_, own)| own.get_array_memory_size());
    }

    /// The result for each span. `compute` gets them with those emptied that repeat another.
    pub fn evaluate(
        &mut self,
        keys: &[Option<KeyId>],
        spans: &[Span],
        compute: impl FnOnce(&[Span]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        // Each result is in a part: the first is what `compute` gives, and the others are known.
        let (mut wanted, mut known, mut indices) = (spans.to_vec(), Vec::new(), Vec::new());
        let mut latest = HashMap::new();
        for (probe, span) in spans.iter().enumerate() {
            let (rows, mut index) = (span.start..span.end, (0, probe));
            if let Some(key) = keys[probe].filter(|_| rows.len() > LONG) {
                if let Some((_, earlier)) = latest.get(&key).filter(|(own, _)| *own == rows) {
                    index = *earlier;
                } else if let Some((_, result)) =
                    self.results.get(&key).filter(|(own, _)| *own == rows)
                {
                    known.push(Arc::clone(result));
                    index = (known.len(), 0);
                }
                latest.insert(key, (rows, index));
            }
            if index != (0, probe) {
                wanted[probe] = Span::default();
            }
            indices.push(index);
        }
        let read: usize = wanted.iter().map(|span| span.end - span.start).sum();
        self.depth = (read / wanted.len().max(1)).max(self.depth / 2).max(LONG);
        let computed = compute(&wanted)?;
        let parts = Vec::from_iter([&computed].into_iter().chain(&known).map(Arc::as_ref));
        for (key, (rows, index)) in latest.into_iter().filter(|(_, (_, (part, _)))| *part == 0) {
            let result = interleave(&parts[..1], &[index]).map_err(Error::failed)?;
            self.forget(key);
            self.bytes += result.get_array_memory_size();
            self.results.insert(key, (rows, result));
        }
        interleave(&parts, &indices).map_err(Error::failed)
    }
}
