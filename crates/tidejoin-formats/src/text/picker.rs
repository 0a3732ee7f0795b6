//! Finds the members of JSON objects by name.
//!
//! A column takes the last member whose key matches its name exactly, or else the last that matches
//! in another letter case.

use std::collections::HashSet;

use super::frame::Frame;
use super::json::{members, span_in};
use super::scan::ByteRange;
use super::{MOST_COLUMNS, Span};
use crate::names::find_name;

/// A key of the last object.
#[derive(Default)]
struct Member {
    key: String,
    /// The indices of the columns that this key matches.
    columns: Vec<usize>,
    /// Whether the key matches only in another letter case.
    is_loose: bool,
    /// Whether another member of the object matches those columns exactly.
    is_outdone: bool,
}

pub(crate) struct Picker<'a> {
    names: &'a [String],
    /// The keys of the last object, perhaps followed by keys left from longer objects before it.
    seen: Vec<Member>,
    /// The text around the values of the last object. The next object usually has the same.
    frame: Frame,
    /// The byte range of each value in the last object.
    values: Vec<ByteRange>,
    /// The cells of the last object.
    pub cells: Vec<Span>,
}

impl<'a> Picker<'a> {
    pub fn new(names: &'a [String]) -> Self {
        let (seen, frame, values) = Default::default();
        Self { names, seen, frame, values, cells: vec![Span::NULL; names.len()] }
    }

    /// Reads an object that lies in `text`, and says whether any member has a value.
    #[inline]
    pub fn read(&mut self, text: &[u8], object: &[u8]) -> serde_json::Result<bool> {
        if !self.frame.fits(object, &mut self.values) {
            self.learn(object)?;
        }
        let mut has_value = false;
        for (place, member) in self.values.iter().zip(&self.seen) {
            let value = &object[place.clone()];
            let cell = span_in(text, value);
            has_value |= cell != Span::NULL && value != b"\"\"";
            if !member.is_outdone {
                member.columns.iter().for_each(|column| self.cells[*column] = cell);
            }
        }
        Ok(has_value)
    }

    fn member(&self, key: &str) -> Member {
        let name = find_name(self.names, key).map(|found| &self.names[found]);
        let columns = (0..self.names.len()).filter(|column| Some(&self.names[*column]) == name);
        let is_loose = name.is_some_and(|name| name != key);
        Member { key: key.to_owned(), columns: columns.collect(), is_loose, is_outdone: false }
    }

    /// Finds the keys and the values of an object that is unlike the last.
    fn learn(&mut self, object: &[u8]) -> serde_json::Result<()> {
        self.frame.clear();
        self.values.clear();
        self.cells.fill(Span::NULL);
        members(object, |place, key, value| {
            if place > MOST_COLUMNS {
                return;
            }
            if self.seen.get(place).is_none_or(|seen| seen.key != key) {
                self.seen.resize_with(self.seen.len().max(place + 1), Member::default);
                self.seen[place] = self.member(key);
            }
            let start = value.as_ptr().addr() - object.as_ptr().addr();
            self.values.truncate(place);
            self.values.push(start..start + value.len());
        })?;
        if self.values.len() > MOST_COLUMNS {
            let problem = format!("it has more than {MOST_COLUMNS} keys, the limit");
            return Err(serde::de::Error::custom(problem));
        }
        let own = &mut self.seen[..self.values.len()];
        if own.iter().any(|member| member.is_loose) {
            let exact = own.iter().filter(|member| !member.is_loose);
            let taken: HashSet<_> =
                exact.flat_map(|member| member.columns.first().copied()).collect();
            for member in own.iter_mut().filter(|member| member.is_loose) {
                member.is_outdone = taken.contains(&member.columns[0]);
            }
        }
        self.frame.learn(object, &self.values);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_spelling_wins_in_any_order() {
        let names = ["e".to_owned()];
        let mut picker = Picker::new(&names);
        for object in [r#"{"e":1,"E":2}"#, r#"{"e":1,"E":3}"#, r#"{"E":2,"e":1}"#, r#"{"E":1}"#] {
            picker.read(object.as_bytes(), object.as_bytes()).unwrap();
            assert_eq!(picker.cells[0].of(object.as_bytes()).unwrap(), b"1", "{object}");
        }
    }
}
