//! A fast path for JSON objects that have the same keys. Only their values are scanned. The text
//! between the values is compared with that of an object that was parsed in full.

use super::scan::{ByteRange, MOST_DEPTH, after_value};

/// The text of an object without its values. Filling the gaps with any values gives a valid object.
#[derive(Default)]
pub(super) struct Frame {
    text: Vec<u8>,
    /// Where each value goes in `text`.
    gaps: Vec<usize>,
}

/// Whether `text` starts with `start`. Most prefixes are too short to be worth a call to `memcmp`.
#[inline(always)]
fn starts_with(text: &[u8], start: &[u8]) -> bool {
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    text.get(..start.len()).is_some_and(|text| match start.len() {
        4..8 => same_ends::<4>(text, start),
        8..16 => same_ends::<8>(text, start),
        _ => text == start,
    })
}

impl Frame {
    /// Empties the frame, so that no object matches it.
    pub fn clear(&mut self) {
        self.text.clear();
        self.gaps.clear();
    }

    /// Fills a cleared frame from a valid `object`, given where its values are.
    pub fn learn(&mut self, object: &[u8], values: &[ByteRange]) {
        let mut at = 0;
        for value in values {
            self.text.extend_from_slice(&object[at..value.start]);
            self.gaps.push(self.text.len());
            at = value.end;
        }
        self.text.extend_from_slice(&object[at..]);
    }

    /// Whether `object` is this frame with valid values. If so, `values` says where they are.
    #[inline]
    pub fn fits(&self, object: &[u8], values: &mut [ByteRange]) -> bool {
        let (mut at, mut own) = (0, 0);
        for (gap, value) in self.gaps.iter().zip(values) {
            let start = at + gap - own;
            let is_alike = starts_with(&object[at..], &self.text[own..*gap]);
            let end = if is_alike { after_value(object, start, MOST_DEPTH) } else { None };
            let Some(end) = end else {
                return false;
            };
            (*value, at, own) = (start..end, end, *gap);
        }
        !self.text.is_empty()
            && object[at..].iter().eq(&self.text[own..])
            && (object.is_ascii() || str::from_utf8(object).is_ok())
    }
}
