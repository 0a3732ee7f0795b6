//! The sources of a job. Each table is read once, for all the columns that any of its scans wants.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use tidejoin_columnar::{Columns, batch_of};
use tidejoin_connectors::{Derive, FileSource, Format, Layout, OnError, Watermark, list_files};
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Graph, Source, SourceStreams};

use super::{Pipe, Wanted, compile};
use crate::plan::{Column, Op, Plan, places_in};
use crate::table::{Fate, Table};
use tidejoin_columnar::conform;

struct Reading {
    streams: SourceStreams,
    columns: BTreeSet<usize>,
    with_origin: bool,
    with_positions: bool,
}

pub(super) struct Sources<'a> {
    tables: &'a [Table],
    readings: Vec<Option<Reading>>,
}

impl<'a> Sources<'a> {
    /// Adds a source for each table that the plan reads, in the order of their declarations.
    pub fn new(plan: &'a Plan, graph: &mut Graph) -> Self {
        let mut scanned = BTreeSet::new();
        for input in plan.sinks.iter().flat_map(|sink| &sink.inputs) {
            input.node.walk(&mut |node| {
                if let Op::Scan { table, .. } = node.op {
                    scanned.insert(table);
                }
            });
        }
        let reading = |(index, table): (usize, &Table)| {
            let (name, max_late_fraction) = (table.name.clone(), table.options.max_late_fraction);
            let streams = scanned.contains(&index).then(|| {
                graph.source(Source { name, partitions: Vec::new(), max_late_fraction })
            })?;
            Some(Reading {
                streams,
                columns: BTreeSet::new(),
                with_origin: false,
                with_positions: false,
            })
        };
        Self {
            tables: &plan.tables,
            readings: plan.tables.iter().enumerate().map(reading).collect(),
        }
    }

    pub fn scan(&mut self, table: usize, fate: Fate, wanted: &Wanted) -> Pipe {
        let width = self.tables[table].fields(fate).len();
        let reading = self.readings[table].as_mut().expect("every scanned table has a source");
        if fate != Fate::Rejected {
            reading.columns.extend(wanted.places.range(..width - 2));
        }
        reading.with_origin |=
            fate == Fate::Accepted && wanted.places.range(width - 2..).next().is_some();
        reading.with_positions |= wanted.positions;
        let stream = match fate {
            Fate::Accepted => reading.streams.accepted,
            Fate::Late => reading.streams.late,
            Fate::Rejected => reading.streams.rejected,
        };
        let (places, positions) =
            (Vec::from_iter(wanted.places.iter().copied()), if wanted.positions { 2 } else { 0 });
        let picked: Vec<_> = places.iter().copied().chain(width..width + positions).collect();
        Pipe { stream, steps: Vec::new(), places, positions }
            .then(move |rows| rows.project(&picked).map_err(Error::failed))
    }

    /// Gives each source its files. Returns all the paths that the job reads.
    pub fn open(self, graph: &mut Graph, block_bytes: Option<usize>) -> Result<Vec<PathBuf>> {
        let mut inputs = Vec::new();
        for (number, (table, reading)) in (0..).zip(self.tables.iter().zip(self.readings)) {
            if let Some((reading, path)) = reading.zip(table.options.path.as_ref()) {
                let files = list_files(path)?;
                inputs.extend(files.iter().chain([path]).cloned());
                let mut source = file_source(table, number, &reading)?;
                source.layout.block_bytes = block_bytes;
                graph.set_partitions(reading.streams, source.partitions(files)?);
            }
        }
        Ok(inputs)
    }
}

impl Table {
    pub fn layout(&self) -> Layout {
        Layout {
            format: self.options.format.unwrap_or(Format::CSV),
            required: self.required.clone(),
            separator: self.options.separator,
            null_literal: self.options.null_literal.clone(),
            time_remedy: self.time_remedy,
            block_bytes: None,
        }
    }
}

fn file_source(table: &Table, number: u32, reading: &Reading) -> Result<FileSource> {
    let options = &table.options;
    // Which rows are set aside must not depend on the columns that a query happens to use.
    let is_needed = |place: usize| {
        let is_checked = options.on_error == OnError::Reject || table.columns[place].not_null;
        is_checked
            || reading.columns.contains(&place)
            || table.watermark.is_some_and(|(time, _)| time == place)
    };
    let needed = (0..table.columns.len()).filter(|place| is_needed(*place));
    let stored = Vec::from_iter(places_in(needed.map(|place| &table.columns[place].value)));
    let column =
        |field: &Field| Column { name: field.name().clone(), data_type: field.data_type().clone() };
    let stored_columns: Vec<_> = table.stored.iter().map(|stored| column(&stored.field)).collect();
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for (place, column) in table.columns.iter().enumerate() {
        let data_type =
            if is_needed(place) { column.field.data_type().clone() } else { DataType::Null };
        fields.push(Field::new(column.field.name(), data_type, true));
        let value = is_needed(place).then(|| compile(&column.value, &stored_columns, &stored));
        values.push((value.transpose()?, column.not_null));
    }
    let schema = Arc::new(Schema::new(fields));
    let derived = Arc::clone(&schema);
    let derive: Derive = Arc::new(move |rows| {
        let columns = values.iter().zip(derived.fields()).map(
            |((value, not_null), field)| -> Result<ArrayRef> {
                let Some(value) = value else {
                    return Ok(Arc::new(NullArray::new(rows.num_rows())));
                };
                let array = value.evaluate(rows).and_then(|array| {
                    match *not_null && array.null_count() > 0 {
                        true => {
                            Err(Error::failed("the value is missing, and the column is NOT NULL"))
                        }
                        false => conform(&array, field.data_type()),
                    }
                });
                array.map_err(|error| error.at(format_args!("column {}", field.name())))
            },
        );
        batch_of(&derived, columns.collect::<Result<_>>()?, rows.num_rows())
    });
    let watermark = |(column, delay)| Watermark {
        column,
        delay,
        measure: options.measure,
        max_ahead: options.max_ahead,
    };
    Ok(FileSource {
        layout: table.layout(),
        columns: stored.iter().map(|place| table.stored[*place].clone()).collect(),
        derive,
        schema,
        watermark: table.watermark.map(watermark),
        on_error: options.on_error,
        with_origin: reading.with_origin,
        position: reading.with_positions.then_some(number),
    })
}

/// Rows that the query itself gives.
pub(super) fn values(graph: &mut Graph, rows: &RecordBatch, wanted: &Wanted) -> Result<Pipe> {
    let (places, positions) =
        (Vec::from_iter(0..rows.num_columns()), usize::from(wanted.positions));
    let order: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..rows.num_rows() as u64));
    let fields = rows
        .schema()
        .fields()
        .iter()
        .cloned()
        .chain(wanted.positions.then(|| Arc::new(Field::new("", DataType::UInt64, true))))
        .collect::<Vec<_>>();
    let rows = batch_of(
        &Arc::new(Schema::new(fields)),
        [rows.columns(), &vec![order; positions]].concat(),
        rows.num_rows(),
    )?;
    Ok(Pipe {
        stream: graph.constant(Batch::new(Columns(rows))),
        steps: Vec::new(),
        places,
        positions,
    })
}
