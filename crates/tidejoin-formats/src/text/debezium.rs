//! Debezium's change events. Each stands for the rows that it inserts and deletes: an update
//! deletes its `before` and then inserts its `after`.

use std::sync::Arc;

use arrow::array::Int64Array;

use super::json::{members, span_in};
use super::split::{Raw, Split};
use super::{Fault, Span, json};
use crate::Changelog;
use crate::names::excerpt;

/// The name of the column that says whether a row is inserted or deleted.
pub const DIFF: &str = "_diff";

/// Parses an event into its operation and its `before` and `after` rows.
fn envelope<'a>(
    text: &[u8],
    event: &'a [u8],
    is_outer: bool,
) -> serde_json::Result<Option<(&'a str, [Span; 2])>> {
    let (mut operation, mut images, mut payload) = (None, [Span::NULL; 2], None);
    if event.trim_ascii() == b"null" {
        return Ok(None);
    }
    members(event, |_, key, value| match key {
        "op" => operation = Some(value),
        "before" => images[0] = span_in(text, value.as_bytes()),
        "after" => images[1] = span_in(text, value.as_bytes()),
        "payload" => payload = Some(value),
        _ => {}
    })?;
    match (operation, payload) {
        (None, Some(payload)) if is_outer => envelope(text, payload.as_bytes(), false),
        _ => Ok(Some((operation.unwrap_or_default().trim_matches('"'), images))),
    }
}

/// The rows of some events.
#[derive(Default)]
pub struct Images {
    /// For each row, the index of its event.
    pub events: Vec<usize>,
    pub rows: Vec<Span>,
    pub signs: Vec<i64>,
    /// The indices of the events that come from a snapshot of the table.
    pub snapshots: Vec<usize>,
    pub faults: Vec<Fault>,
}

impl Images {
    pub fn of(text: &[u8], events: &[Span], changelog: Changelog) -> Self {
        let mut images = Self::default();
        for (index, event) in events.iter().enumerate() {
            let event = event.of(text).unwrap_or_default();
            let mut add = |rows: &[(Span, i64)], problem: Option<String>| {
                images
                    .faults
                    .extend(problem.map(|problem| Fault { row: images.rows.len(), problem }));
                images.rows.extend(rows.iter().map(|(row, _)| row));
                images.signs.extend(rows.iter().map(|(_, sign)| sign));
                images.events.resize(images.rows.len(), index);
            };
            let (operation, [before, after]) = match envelope(text, event, true) {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(error) => {
                    add(&[(Span::NULL, 1)], Some(json::not_an_object(event, &error)));
                    continue;
                }
            };
            let rows = match operation {
                "c" | "r" => &[(after, 1)][..],
                "u" if changelog == Changelog::Versions => &[(after, 1)],
                "u" => &[(before, -1), (after, 1)],
                "d" => &[(before, -1)],
                _ => &[],
            };
            let problem = match rows.iter().find(|(row, _)| *row == Span::NULL) {
                _ if rows.is_empty() => "is not a change: its op must be c, r, u or d",
                Some((_, -1)) => {
                    "has no 'before', so the row cannot be taken back. In PostgreSQL, set the table's REPLICA IDENTITY to FULL"
                }
                Some(_) => "has no 'after'",
                None => "",
            };
            if problem.is_empty() {
                add(rows, None)
            } else {
                add(&[(Span::NULL, 1)], Some(format!("{} {problem}", excerpt(event))))
            }
            images.snapshots.extend((operation == "r").then_some(index));
        }
        images
    }

    /// Expands one value per event into one value per row.
    pub fn spread<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.events.iter().map(|event| values[*event]).collect()
    }

    /// Completes the split of the rows, given the events and their offsets. The sign is the last
    /// column.
    pub fn finish(self, mut split: Split, events: &[Span], offsets: &[u64]) -> Split {
        split.records = self.spread(events);
        split.snapshots = self.snapshots.iter().map(|event| offsets[*event]).collect();
        split.faults.extend(self.faults);
        split.columns.push(Raw::Array(Arc::new(Int64Array::from(self.signs))));
        split
    }
}

/// Splits lines of events into the columns with these names, and the sign.
pub(crate) fn split(block: super::blocks::Block, names: &[String], changelog: Changelog) -> Split {
    let (lines, events): (Vec<_>, Vec<_>) =
        json::lines(&block).map(|(number, span, _)| (number, span)).unzip();
    let images = Images::of(&block.text, &events, changelog);
    let cells = json::split_each(&block.text, &images.rows, names);
    let split =
        Split::of(super::Cells { text: block.text, lines: images.spread(&lines), ..cells }, true);
    images.finish(split, &events, &lines)
}
