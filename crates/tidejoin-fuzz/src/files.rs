//! Reads bytes as a file or a message of the table in `table.sql`.

use std::io::Cursor;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Fields, Schema};
use tidejoin_formats::avro::Container;
use tidejoin_formats::protobuf::{MessageType, ProtoFile};
use tidejoin_formats::text::blocks::Blocks;
use tidejoin_formats::text::document::{as_lines, is_document};
use tidejoin_formats::text::header::read_header;
use tidejoin_formats::text::splitter::{Origin, Splitter};
use tidejoin_formats::typed::Typed;
use tidejoin_formats::write::encode;
use tidejoin_formats::{
    Changelog, Clock, DIFF, Decoder, Format, Layout, OnError, Piece, SourceColumn, find_name,
};
use tidejoin_operators::{Error, Result};
use tidejoin_sql::Script;

static DECODER: LazyLock<Decoder> = LazyLock::new(|| {
    let text = include_str!("../table.sql").split("INSERT").next().unwrap_or_default();
    let script = Script::new(Path::new("table.sql"), &format!("{text} SELECT * FROM t"), |_| {
        Some("t.csv".into())
    });
    let (plan, endpoints) = script.plan(None).expect("the table is valid");
    Decoder {
        layout: endpoints.tables[0].layout(vec!["id".into()], plan.tables[0].remedies),
        columns: plan.tables[0].stored.clone(),
        derive: Arc::new(|rows| Ok(rows.clone())),
        schema: Schema::empty().into(),
        watermark: None,
        on_error: OnError::Reject,
        with_origin: [false; 2],
        position: None,
    }
});

/// The line of each record, and its values unless it is bad.
fn records(decoder: &Decoder, piece: Piece) -> Result<Vec<(u64, Option<Vec<u8>>)>> {
    let decoded = decoder.decode(piece)?;
    let records = decoded.offsets.iter().enumerate().map(|(row, line)| {
        if decoded.faults.iter().any(|fault| fault.row == row) {
            (decoded.raw)(row);
            return Ok((*line, None));
        }
        let values = decoded.batch.slice(row, 1);
        Ok((*line, Some(encode(&values.schema(), &values, Format::Json, false)?)))
    });
    records.collect()
}

fn read_blocks(input: &[u8], decoder: &Decoder) -> Result<Vec<(u64, Option<Vec<u8>>)>> {
    let (layout, names) = (&decoder.layout, decoder.names());
    let mut text: Box<dyn std::io::Read + Send> = Box::new(Cursor::new(input.to_vec()));
    if layout.format == Format::Json && is_document(input) {
        text = as_lines(text).map_err(Error::failed)?.0;
    }
    let mut blocks = Blocks::new(text, layout);
    let splitter = Arc::new(if layout.format == Format::Json {
        Splitter::Json { names, layout: layout.clone().into(), folders: Vec::new() }
    } else {
        let header = read_header(&mut blocks, layout)?;
        let origin = |name| find_name(&header, name).map_or(Origin::Constant(None), Origin::Own);
        Splitter::Csv {
            dialect: blocks.dialect.ok_or_else(|| Error::failed("it is empty"))?,
            width: header.len(),
            origins: names.iter().map(|name| origin(name)).collect(),
        }
    });
    let mut all = Vec::new();
    while let Some(block) = blocks.next_block()? {
        all.extend(records(decoder, Piece::Text(block, Arc::clone(&splitter)))?);
    }
    Ok(all)
}

/// The records must not depend on where the text is cut into blocks.
pub fn text(input: &[u8], format: Format, changelog: Option<Changelog>) -> Result<()> {
    let mut decoder = DECODER.clone();
    decoder.layout = Layout { format, changelog, ..decoder.layout };
    let sign = || SourceColumn::new(Field::new(DIFF, DataType::Int64, false), &Clock::default());
    decoder.columns.extend(changelog.map(|_| sign()));
    let whole = read_blocks(input, &decoder)?;
    decoder.layout.block_bytes = Some(input.len() / 4 + 1);
    assert_eq!(whole, read_blocks(input, &decoder)?);
    Ok(())
}

pub fn avro(input: &[u8]) -> Result<()> {
    let mut file = Container::open(Box::new(Cursor::new(input.to_vec())), None)?;
    while let Some((count, decode)) = file.next_run()? {
        assert_eq!(decode()?.num_rows(), count);
    }
    Ok(())
}

const PROTO: &str = r#"
syntax = "proto3";
import "google/protobuf/timestamp.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/wrappers.proto";
message Order {
  enum Kind { NEW = 0; PAID = 5; }
  message Line { sint32 count = 1; repeated string tags = 2; map<int64, bytes> codes = 3; }
  int64 id = 1;
  optional string name = 2;
  repeated Line lines = 3;
  map<string, Line> named = 4;
  repeated double ratios = 5;
  repeated Kind kinds = 6;
  oneof payer { fixed64 account = 7; Line credit = 8; bool cash = 9; }
  google.protobuf.Timestamp at = 10;
  google.protobuf.Duration waited = 11;
  google.protobuf.UInt32Value rank = 12;
}"#;

/// A message's values must not depend on the other messages of its batch.
pub fn protobuf(input: &[u8]) -> Result<()> {
    static ORDER: LazyLock<(MessageType, Fields)> = LazyLock::new(|| {
        let order = ProtoFile::parse(PROTO, &[]).and_then(|file| file.message("Order"));
        order.and_then(|order| Ok((order.clone(), order.fields()?))).expect("the schema is valid")
    });
    let last_of = |bodies: &[(u32, &[u8])]| {
        let (mut read, last) = (Typed::default(), bodies.len() - 1);
        ORDER.0.read_messages(bodies, &ORDER.1, &mut read)?;
        let is_good = read.faults.iter().all(|fault| fault.row != last);
        let row = read.batches[0].0.slice(last, 1);
        is_good.then(|| encode(&row.schema(), &row, Format::Json, false)).transpose()
    };
    let (first, second) = input.split_at(input.len() / 2);
    assert_eq!(last_of(&[(0, first), (1, second)])?, last_of(&[(0, second)])?);
    Ok(())
}
