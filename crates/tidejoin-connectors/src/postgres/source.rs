//! Reads a table once, from one snapshot. The server gives each row as JSON, which covers all its types.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::BinaryArray;
use postgres::Client;
use serde::{Deserialize, Serialize};
use tidejoin_columnar::sql_name;
use tidejoin_formats::convert::item_of;
use tidejoin_formats::text::split::{Raw, Split};
use tidejoin_formats::text::{Cells, Span, json};
use tidejoin_formats::{Decoder, Piece};
use tidejoin_graph::{Connector, Cursor, Next, Partition, PartitionReader, Start, Waiting};
use tidejoin_operators::{Error, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Postgres;
use super::catalog::{Column, Relation};
use super::connection::{Connection, Trouble};
use crate::source::PartitionInfo;

const FETCH_ROWS: u64 = 4_096;

struct Table {
    postgres: Postgres,
    decoder: Arc<Decoder>,
    is_resumed: bool,
}

/// How many rows have been read, and their hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Position {
    rows: u64,
    checksum: u64,
}

impl Postgres {
    /// The table as a source. If it `is_resumed` from checkpoints, and not read anew, its rows are sorted.
    pub fn source(&self, decoder: Arc<Decoder>, is_resumed: bool) -> Result<Arc<dyn Connector>> {
        Ok(Arc::new(Table { postgres: self.clone(), decoder, is_resumed }))
    }
}

impl Table {
    /// Opens a cursor. Returns the table's own name of each wanted column, and whether it has bytes.
    fn declare(&self, client: &mut Client) -> Result<(Vec<String>, Vec<bool>), Trouble> {
        let relation = Relation::find(client, &self.postgres)?;
        self.decoder.layout.required.iter().try_for_each(|name| relation.column(name).map(drop))?;
        let columns = self
            .decoder
            .names()
            .iter()
            .map(|name| relation.column(name))
            .collect::<Result<Vec<_>>>()?;
        let has_bytes = Vec::from_iter(
            columns.iter().map(|column| column.type_name == "bytea" && !column.is_array),
        );
        for (column, declared) in columns.iter().zip(&self.decoder.columns) {
            if column.type_name == "bytea"
                && column.is_array
                && sql_name(declared.field.data_type()).contains("BYTES")
            {
                return Err(Error::invalid(format!("{} is an array of bytea, which is read only as text. Declare it as ARRAY<STRING>", column.name)).into());
            }
        }
        let declared = self.decoder.columns.iter().map(|own| own.field.data_type());
        let selected = columns.iter().zip(declared).map(|(column, declared)| {
            let Column { quoted, type_name, is_array, .. } = column;
            let is_text = item_of(declared).map_or(declared, |item| item.data_type()).is_string();
            let value = match (&**type_name, is_array) {
                // As text, the string "1" stays apart from the number, and JSON's null from SQL's.
                ("json" | "jsonb", false) if declared.is_string() => format!("{quoted}::text"),
                ("json" | "jsonb", true) if is_text => format!("{quoted}::text[]"),
                ("bytea", false) => format!("encode({quoted}, 'hex')"),
                // The cast drops the padding, which the server ignores in comparisons too.
                ("bpchar", false) => format!("{quoted}::text"),
                ("bpchar", true) => format!("{quoted}::text[]"),
                _ => quoted.clone(),
            };
            // As its literal, an array of arrays is a bad row. Its inner arrays would be taken for texts.
            match *is_array && is_text && !declared.is_string() {
                true => format!(
                    "CASE WHEN array_ndims({quoted}) > 1 THEN to_json({quoted}::text) ELSE to_json({value}) END AS {quoted}"
                ),
                false => format!("{value} AS {quoted}"),
            }
        });
        let (selected, order) =
            (Vec::from_iter(selected).join(", "), if self.is_resumed { "ORDER BY 1" } else { "" });
        // Only a view computes anything in the session's zone. West of Greenwich, the year 1 starts in 1 BC.
        let zone = if relation.is_view { "" } else { "SET LOCAL TIME ZONE 'UTC';" };
        client.batch_execute(&format!(
            "BEGIN READ ONLY; {zone} SET LOCAL idle_in_transaction_session_timeout = 0; DECLARE tidejoin_rows CURSOR FOR
             SELECT row_to_json(tidejoin_row.*)::text COLLATE \"C\" FROM (SELECT {selected} FROM {}) tidejoin_row {order}",
            relation.quoted
        ))?;
        Ok((columns.iter().map(|column| column.name.clone()).collect(), has_bytes))
    }
}

impl Connector for Table {
    fn list(&self) -> Result<Vec<String>> {
        Ok(vec![String::new()])
    }

    fn partition(self: Arc<Self>, _id: &str, rank: u32, start: Start) -> Result<Partition> {
        let (name, decoder) =
            (format!("the table {}", self.postgres.table), Arc::clone(&self.decoder));
        let (info, from) = (
            Arc::new(PartitionInfo {
                decoder,
                name: name.clone(),
                unit: "row",
                rank,
                rotations: 0,
            }),
            start.position()?.unwrap_or_default(),
        );
        let mut connection = Connection::new(&self.postgres);
        let (names, has_bytes) = connection.run(|client| self.declare(client))?;
        let client =
            connection.into_client().ok_or_else(|| Error::failed("the connection is gone"))?;
        let reader =
            TableReader { info, client, names, has_bytes, read: Position::default(), from };
        Ok(Partition { waiting: Waiting::Blocks, ..Partition::new(name, move || Ok(reader)) })
    }
}

struct TableReader {
    info: Arc<PartitionInfo>,
    client: Client,
    names: Vec<String>,
    has_bytes: Vec<bool>,
    read: Position,
    /// Where a checkpoint left off. The rows before that are read again, to see that they are the same.
    from: Position,
}

impl TableReader {
    fn fetch(&mut self, most: u64) -> Result<(Vec<u8>, Vec<Span>)> {
        let rows = self.client.query(&format!("FETCH {most} FROM tidejoin_rows"), &[]);
        let rows = rows.map_err(|error| {
            Error::failed(format!(
                "cannot read {}: {}. Run the job again",
                self.info.name,
                Trouble::from(error)
            ))
        })?;
        let mut text = Vec::new();
        let records = Vec::from_iter(rows.iter().map(|row| {
            let record = row.get::<_, &str>(0).as_bytes();
            self.read = Position {
                rows: self.read.rows + 1,
                checksum: xxh3_64_with_seed(record, self.read.checksum),
            };
            Span::append(&mut text, record)
        }));
        Ok((text, records))
    }
}

impl PartitionReader for TableReader {
    fn cursor(&self) -> Cursor {
        Cursor::new(if self.read.rows < self.from.rows { self.from } else { self.read })
    }

    fn next_with_timeout(&mut self, _start: Instant, _timeout: Duration) -> Result<Next> {
        if let behind @ 1.. = self.from.rows.saturating_sub(self.read.rows) {
            let has_ended = self.fetch(behind.min(FETCH_ROWS))?.1.is_empty();
            if has_ended || (self.read.rows == self.from.rows && self.read != self.from) {
                let problem = "it was partly read, and has changed since the checkpoint, so rows would be lost or repeated. Start over with a new --state";
                return Err(Error::failed(problem).at(&self.info.name));
            }
            return Ok(Next::Unknown);
        }
        let (first, most) = (
            self.read.rows + 1,
            self.info
                .decoder
                .layout
                .block_rows
                .map_or(FETCH_ROWS, |rows| FETCH_ROWS.min(rows as u64)),
        );
        let (text, records) = self.fetch(most)?;
        if records.is_empty() {
            return Ok(Next::Finished);
        }
        let cells = json::split_each(&text, &records, &self.names);
        let mut split =
            Split::of(Cells { text, lines: (first..=self.read.rows).collect(), ..cells }, true);
        for (column, _) in
            split.columns.iter_mut().zip(&self.has_bytes).filter(|(_, has_bytes)| **has_bytes)
        {
            if let Raw::Text { cells, .. } = column {
                let bytes = |quoted: &[u8]| hex::decode(&quoted[1..quoted.len() - 1]).ok();
                *column = Raw::Array(Arc::new(BinaryArray::from_iter(
                    cells.iter().map(|cell| bytes(cell.of(&split.text)?)),
                )));
            }
        }
        Ok(Next::Records(Box::new(self.info.records(Piece::Split(split))?)))
    }
}
