//! Debezium's change events in Avro. They mean what those in JSON do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, TimeUnit};
use tidejoin_columnar::conform;
use tidejoin_operators::{Error, Result};

use super::{Typed, column_of};
use crate::convert::member;
use crate::text::debezium::{Images, find_unavailable};
use crate::text::logical_types::decimal_text;
use crate::text::split::{Part, Raw, Split};
use crate::text::{Fault, Span};
use crate::{Changelog, EventFact, Layout};

/// Decoded events, and the rows that they stand for.
pub struct Events {
    batches: Vec<(RecordBatch, Arc<[u32]>)>,
    /// For each event that was decoded, the index of its batch and its index in that.
    positions: Vec<Option<(usize, usize)>>,
    pub images: Images,
}

fn descend(batch: &RecordBatch, path: &[&str]) -> Result<Option<(Field, ArrayRef)>> {
    path[1..].iter().try_fold(column_of(batch, path[0]), |found, name| {
        found
            .as_ref()
            .and_then(|(_, array)| array.as_struct_opt())
            .map_or(Ok(None), |structs| member(structs, name))
    })
}

/// The text or the bytes that a value is, or that an array or a map starts with.
fn first_bytes(values: &ArrayRef, row: usize) -> Option<&[u8]> {
    let (offsets, items) = match values.data_type() {
        _ if values.is_null(row) => return None,
        DataType::Utf8 => return Some(values.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary => return Some(values.as_binary::<i32>().value(row)),
        DataType::List(_) => (values.as_list::<i32>().offsets(), values.as_list::<i32>().values()),
        DataType::Map(..) => (values.as_map().offsets(), values.as_map().keys()),
        _ => return None,
    };
    first_bytes(items, (offsets[row]..offsets[row + 1]).next()? as usize)
}

/// The values as text, if they are Debezium's `VariableScaleDecimal`s. One that is too long is not a number.
fn variable_decimals(values: &ArrayRef) -> Option<StringArray> {
    let structs = values.as_struct_opt().filter(|own| own.column_names() == ["scale", "value"])?;
    let scales = structs.column(0).as_primitive_opt::<Int32Type>()?;
    let digits = structs.column(1).as_binary_opt::<i32>()?;
    let text = |row: usize| {
        let scale = scales.value(row).try_into().ok();
        let text = scale.and_then(|scale| decimal_text(digits.value(row), scale));
        text.unwrap_or_else(|| "a number with too many digits".into())
    };
    Some((0..structs.len()).map(|row| structs.is_valid(row).then(|| text(row))).collect())
}

impl Events {
    /// The fields of an event that are read.
    pub const FIELDS: [&str; 5] = ["before", "after", "op", "source", "ts_ms"];

    pub fn new(
        Typed { batches, faults }: Typed,
        count: usize,
        changelog: Changelog,
        key: &[String],
    ) -> Self {
        let (mut positions, mut problems, mut images) =
            (vec![None; count], vec![None; count], Images::default());
        for (batch, (_, events)) in batches.iter().enumerate() {
            events
                .iter()
                .enumerate()
                .for_each(|(index, event)| positions[*event as usize] = Some((batch, index)));
        }
        faults.into_iter().for_each(|fault| problems[fault.row] = Some(fault.problem));
        let envelopes = Vec::from_iter(batches.iter().map(|(batch, _)| {
            ["op", "before", "after"].map(|name| column_of(batch, name).map(|(_, column)| column))
        }));
        let keys = Vec::from_iter(batches.iter().map(|(batch, _)| {
            let values = |image, name| Some(descend(batch, &[image, name]).ok()??.1);
            Vec::from_iter(
                key.iter().filter_map(|name| values("before", name).zip(values("after", name))),
            )
        }));
        for (event, (position, problem)) in positions.iter().zip(problems).enumerate() {
            let Some((batch, index)) = *position else {
                problem.into_iter().for_each(|problem| images.add_fault(event, problem));
                continue;
            };
            let [operations, before, after] = envelopes[batch]
                .each_ref()
                .map(|column| column.as_ref().filter(|column| column.is_valid(index)));
            let operation =
                operations.and_then(|all| Some(all.as_string_opt::<i32>()?.value(index)));
            let differs = |(old, new): &(ArrayRef, ArrayRef)| {
                old.is_valid(index) && *old.slice(index, 1) != *new.slice(index, 1)
            };
            if let Err(problem) = images.add(
                event,
                operation.unwrap_or_default(),
                [before.is_some(), after.is_some()],
                changelog,
                || keys[batch].iter().any(differs),
            ) {
                images.add_fault(event, format!("the event {problem}"));
            }
        }
        Self { batches, positions, images }
    }

    /// The values at a path in the events, for the rows whose sign passes a test.
    fn parts(&self, path: &[&str], is_wanted: impl Fn(i64) -> bool) -> Result<Vec<Part>> {
        let mut picks = vec![(Vec::new(), Vec::new()); self.batches.len()];
        for (row, (event, sign)) in (0..).zip(self.images.events.iter().zip(&self.images.signs)) {
            if let Some((batch, index)) = self.positions[*event].filter(|_| is_wanted(*sign)) {
                picks[batch].0.push(row);
                picks[batch].1.push(index as u32);
            }
        }
        let mut parts = Vec::new();
        for ((batch, _), (rows, indices)) in self.batches.iter().zip(picks) {
            if let Some((field, values)) = descend(batch, path)? {
                let values =
                    take(&values, &UInt32Array::from(indices), None).map_err(Error::failed)?;
                parts.push(Part { field, values, rows: rows.into() });
            }
        }
        Ok(parts)
    }

    /// A column of the rows.
    pub fn column(&self, column: &Field, faults: &mut Vec<Fault>) -> Result<Raw> {
        let (name, data_type) = (column.name().as_str(), column.data_type());
        let mut parts = self.parts(&["before", name], |sign| sign < 0)?;
        parts.extend(self.parts(&["after", name], |sign| sign > 0)?);
        for Part { field, values, rows } in &mut parts {
            let found = find_unavailable(name, (0..rows.len()).map(|row| first_bytes(values, row)));
            faults.extend(found.map(|fault| Fault { row: rows[fault.row] as usize, ..fault }));
            if let Some(numbers) = variable_decimals(values).filter(|_| data_type.is_numeric()) {
                (*field, *values) = (Field::new(name, DataType::Utf8, true), Arc::new(numbers));
            }
        }
        Ok(Raw::Parts(parts))
    }

    /// Completes the split of the rows, given the events and their offsets.
    pub fn finish(
        self,
        mut split: Split,
        events: &[Span],
        offsets: &[u64],
        layout: &Layout,
        names: &[String],
    ) -> Result<Split> {
        for (name, fact) in &layout.event_facts {
            let Some(index) = names.iter().position(|own| own == name) else { continue };
            let mut parts = self.parts(fact.path, |_| true)?;
            for part in parts.iter_mut().filter(|_| fact.is_time()) {
                part.values = conform(
                    &part.values,
                    &DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
                )?;
            }
            split.columns[index] = Raw::Parts(parts);
        }
        if layout.changelog != Some(Changelog::Changes) {
            for Part { values, rows, .. } in self.parts(EventFact::WRITTEN.path, |_| true)? {
                let times =
                    rows.iter().zip(values.as_primitive_opt::<Int64Type>().into_iter().flatten());
                split.written.extend(
                    times.filter_map(|(row, time)| Some((split.offsets[*row as usize], time?))),
                );
            }
            split.written.sort_unstable();
        }
        Ok(self.images.with_signs(split, events, offsets))
    }
}
