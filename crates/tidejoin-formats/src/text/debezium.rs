//! Debezium's change events. Each stands for the rows that it inserts and deletes: an update
//! deletes its `before` and then inserts its `after`.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::array::TimestampMillisecondArray;

use super::json::{members, span_in};
use super::split::{Raw, Split};
use super::{Fault, Span, json};
use crate::Changelog;
use crate::EventFact;
use crate::Layout;
use crate::names::excerpt;

/// The name of the column that says whether a row is inserted or deleted.
pub const DIFF: &str = "_diff";

/// The faults of a column's rows that have what Debezium writes for a large value that an update has
/// left as it was.
pub(crate) fn find_unavailable<'a>(
    column: &str,
    values: impl Iterator<Item = Option<&'a [u8]>>,
) -> impl Iterator<Item = Fault> {
    // Bytes in JSON are Base64.
    const PLACEHOLDERS: [&[u8]; 2] =
        [b"__debezium_unavailable_value", b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="];
    let rows = values
        .enumerate()
        .filter(|(_, value)| value.is_some_and(|value| PLACEHOLDERS.contains(&value)));
    rows.map(move |(row, _)| Fault {
        row,
        problem: format!(
            "column {column}: Debezium left out this large value, since the update did not change it. In PostgreSQL, set the table's REPLICA IDENTITY to FULL"
        ),
    })
}

/// The text that a JSON value is, or that an array or an object starts with, up to any quote in it.
pub(crate) fn first_text(value: &[u8]) -> Option<&[u8]> {
    let inner = value.strip_prefix(b"[").or(value.strip_prefix(b"{")).unwrap_or(value);
    let text = inner.trim_ascii_start().strip_prefix(b"\"")?;
    Some(&text[..memchr::memchr(b'"', text)?])
}

impl EventFact {
    fn cells(self, text: &[u8], payloads: &[Span]) -> Vec<Span> {
        let mut cells = payloads.to_vec();
        json::descend(text, &mut cells, &Vec::from_iter(self.path.iter().map(ToString::to_string)));
        cells
    }

    fn millis(self, text: &[u8], payloads: &[Span]) -> impl Iterator<Item = Option<i64>> {
        self.cells(text, payloads).into_iter().map(|cell| {
            let value = cell.of(text)?;
            lexical_core::parse(first_text(value).unwrap_or(value)).ok()
        })
    }

    fn read(self, text: &[u8], payloads: &[Span]) -> Raw {
        match self.is_time() {
            true => Raw::Array(Arc::new(
                TimestampMillisecondArray::from_iter(self.millis(text, payloads))
                    .with_timezone("UTC"),
            )),
            false => Raw::Text { cells: self.cells(text, payloads), is_json: true },
        }
    }
}

/// The parts of an event.
struct Envelope<'a> {
    operation: &'a str,
    /// The rows before and after the change.
    images: [Span; 2],
    payload: Span,
    schema: Span,
}

fn envelope<'a>(
    text: &[u8],
    event: &'a [u8],
    is_outer: bool,
) -> serde_json::Result<Option<Envelope<'a>>> {
    let (mut operation, mut images, mut payload, mut schema) =
        (None, [Span::NULL; 2], None, Span::NULL);
    if event.trim_ascii() == b"null" {
        return Ok(None);
    }
    members(event, |_, key, value| match key {
        "op" => operation = Some(value),
        "before" => images[0] = span_in(text, value.as_bytes()),
        "after" => images[1] = span_in(text, value.as_bytes()),
        "payload" => payload = Some(value),
        "schema" => schema = span_in(text, value.as_bytes()),
        _ => {}
    })?;
    match (operation, payload) {
        (None, Some(payload)) if is_outer => {
            Ok(envelope(text, payload.as_bytes(), false)?.map(|inner| Envelope { schema, ..inner }))
        }
        _ => {
            let operation = operation.unwrap_or_default().trim_matches('"');
            Ok(Some(Envelope { operation, images, payload: span_in(text, event), schema }))
        }
    }
}

/// Whether the row before a change has another value than the row after it, in any of these members.
fn differ_in(text: &[u8], images: [Span; 2], names: &[String]) -> bool {
    names.chunks(1).any(|name| {
        let mut values = images;
        json::descend(text, &mut values, name);
        let [old, new] = values.map(|value| value.of(text));
        let parsed =
            |value: Option<&[u8]>| serde_json::from_slice::<serde_json::Value>(value?).ok();
        old.is_some() && old != new && parsed(old) != parsed(new)
    })
}

/// The rows of some events.
#[derive(Default)]
pub struct Images {
    /// For each row, the index of its event.
    pub events: Vec<usize>,
    /// A row that is deleted is its event's `before`, and one that is inserted its `after`.
    pub signs: Vec<i64>,
    /// The indices of the events that come from a snapshot of the table.
    snapshots: Vec<usize>,
    /// Those of the updates that have no old row.
    updates: Vec<usize>,
    faults: Vec<Fault>,
    /// Of events in JSON: the rows, and for each event its payload and its schema.
    pub rows: Vec<Span>,
    payloads: Vec<Span>,
    schemas: Vec<Span>,
}

impl Images {
    /// The rows of events in JSON.
    pub fn of(text: &[u8], events: &[Span], changelog: Changelog, key: &[String]) -> Self {
        let blank = || vec![Span::NULL; events.len()];
        let mut images = Self { payloads: blank(), schemas: blank(), ..Self::default() };
        for (index, event) in events.iter().enumerate() {
            let event = event.of(text).unwrap_or_default();
            match envelope(text, event, true) {
                Ok(Some(found)) => {
                    (images.payloads[index], images.schemas[index]) = (found.payload, found.schema);
                    let has = found.images.map(|image| image != Span::NULL);
                    let has_new_key = || differ_in(text, found.images, key);
                    match images.add(index, found.operation, has, changelog, has_new_key) {
                        Ok(signs) => images
                            .rows
                            .extend(signs.iter().map(|sign| found.images[usize::from(*sign > 0)])),
                        Err(problem) => {
                            images.add_fault(index, format!("{} {problem}", excerpt(event)))
                        }
                    }
                }
                Ok(None) => {}
                Err(error) => images.add_fault(index, json::not_an_object(event, &error)),
            }
        }
        images
    }

    /// Adds the rows of an event that may have a `before` and an `after`, and returns their signs.
    pub(crate) fn add(
        &mut self,
        event: usize,
        operation: &str,
        [has_before, has_after]: [bool; 2],
        changelog: Changelog,
        has_new_key: impl FnOnce() -> bool,
    ) -> Result<&'static [i64], &'static str> {
        let signs: &[i64] = match operation {
            "c" | "r" => &[1],
            "u" if changelog == Changelog::Versions && !(has_before && has_new_key()) => &[1],
            "u" if changelog == Changelog::Upserts && !has_before => &[1],
            "u" => &[-1, 1],
            "d" => &[-1],
            _ => return Err("is not a change: its op must be c, r, u or d"),
        };
        if signs.contains(&-1) && !has_before {
            return Err(if changelog == Changelog::Changes {
                "has no 'before', so the row cannot be taken back. Give the table a PRIMARY KEY, or in PostgreSQL set its REPLICA IDENTITY to FULL"
            } else {
                "has no 'before', which must have the key of the row to delete. In PostgreSQL, set the table's REPLICA IDENTITY to DEFAULT or FULL"
            });
        } else if signs.contains(&1) && !has_after {
            return Err("has no 'after'");
        }
        self.signs.extend(signs);
        self.events.resize(self.signs.len(), event);
        self.snapshots.extend((operation == "r").then_some(event));
        self.updates.extend((operation == "u" && !has_before).then_some(event));
        Ok(signs)
    }

    /// Adds a row of nulls for an event that is bad.
    pub(crate) fn add_fault(&mut self, event: usize, problem: String) {
        self.faults.push(Fault { row: self.signs.len(), problem });
        self.rows.push(Span::NULL);
        self.signs.push(1);
        self.events.push(event);
    }

    /// Expands one value per event into one value per row.
    pub fn spread<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.events.iter().map(|event| values[*event]).collect()
    }

    /// Completes the split of the rows, given the events in JSON and their offsets.
    pub fn finish(
        self,
        mut split: Split,
        events: &[Span],
        offsets: &[u64],
        layout: &Layout,
        names: &[String],
    ) -> Split {
        for (name, fact) in &layout.event_facts {
            if let Some(index) = names.iter().position(|own| own == name) {
                split.columns[index] = fact.read(&split.text, &self.spread(&self.payloads));
            }
        }
        if layout.changelog != Some(Changelog::Changes) {
            let times = EventFact::WRITTEN.millis(&split.text, &self.payloads);
            split.written = offsets
                .iter()
                .zip(times)
                .filter_map(|(offset, time)| Some((*offset, time?)))
                .collect();
        }
        split.schemas = self.spread(&self.schemas);
        self.with_signs(split, events, offsets)
    }

    /// Adds what does not depend on the events' format. The sign is the last column.
    pub(crate) fn with_signs(self, mut split: Split, events: &[Span], offsets: &[u64]) -> Split {
        split.records = self.spread(events);
        split.snapshots = self.snapshots.iter().map(|event| offsets[*event]).collect();
        split.updates = self.updates.iter().map(|event| offsets[*event]).collect();
        split.faults.extend(self.faults);
        split.columns.push(Raw::Array(Arc::new(Int64Array::from(self.signs))));
        split
    }
}

/// Splits lines of events into the columns with these names, and the sign.
pub(crate) fn split(
    block: super::blocks::Block,
    names: &[String],
    layout: &Layout,
    changelog: Changelog,
) -> Split {
    let (lines, events): (Vec<_>, Vec<_>) =
        json::lines(&block).map(|(number, span, _)| (number, span)).unzip();
    let images = Images::of(&block.text, &events, changelog, &layout.primary_key);
    let cells = json::split_each(&block.text, &images.rows, names);
    let split =
        Split::of(super::Cells { text: block.text, lines: images.spread(&lines), ..cells }, true);
    images.finish(split, &events, &lines, layout, names)
}
