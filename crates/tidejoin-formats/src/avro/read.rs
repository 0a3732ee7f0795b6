//! Decodes the datums of one writer's schema.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use arrow_avro::errors::AvroError;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, SchemaStore};
use tidejoin_columnar::{conform, in_sql_terms, map_parts};
use tidejoin_graph::contain_panic;
use tidejoin_operators::{Error, Result};

use super::WriterSchema;
use crate::find_name;
use crate::typed::{Body, Typed};
use crate::write::as_text;
use crate::write::cells::map_columns;

pub struct DatumReader {
    store: SchemaStore,
    /// The indices of the fields to decode, unless that is all.
    projection: Option<Vec<usize>>,
    /// The column that a schema which is not a record is read as.
    bare_name: Option<String>,
    /// The decoders that no thread is using.
    idle: Mutex<Vec<Decoder>>,
    /// That of the decoded rows.
    pub schema: SchemaRef,
}

/// Turns enums, and unions of several types, into text.
fn in_sql_types(field: &Field, array: &ArrayRef) -> Result<Option<(Field, ArrayRef)>> {
    let plain: ArrayRef = match array.data_type() {
        DataType::Dictionary(..) => conform(array, &DataType::Utf8)?,
        DataType::Timestamp(unit, Some(_)) => {
            conform(array, &DataType::Timestamp(*unit, Some("UTC".into())))?
        }
        DataType::Union(members, _) => {
            let union = array.as_union();
            let texts = members.iter().map(|(id, member)| {
                let (plain, values) = map_parts(member, union.child(id), &in_sql_types)?;
                let texts = as_text(&plain, &values)?;
                // Records may have the same fields, so each is put under its name, as in Avro's JSON.
                let name = serde_json::Value::from(member.name().as_str());
                Ok(match member.data_type() {
                    DataType::Struct(_) => (
                        id,
                        texts.iter().map(|text| Some(format!("{{{name}:{}}}", text?))).collect(),
                    ),
                    _ => (id, texts),
                })
            });
            let texts = texts.collect::<Result<Vec<_>>>()?;
            Arc::new(StringArray::from_iter((0..union.len()).map(|row| {
                let (_, texts) = texts.iter().find(|(id, _)| *id == union.type_id(row))?;
                Some(union.value_offset(row))
                    .filter(|index| texts.is_valid(*index))
                    .map(|index| texts.value(index))
            })))
        }
        _ => return Ok(None),
    };
    Ok(Some((Field::new(field.name(), plain.data_type().clone(), true), plain)))
}

fn describe(error: AvroError) -> String {
    match error {
        AvroError::EOF(_) => "it ends too soon".into(),
        other => in_sql_terms(other),
    }
}

impl DatumReader {
    /// A reader of all the fields, or of those that have one of the `wanted` names. A schema that is not a
    /// record gets the first of those.
    pub fn new(writer: &WriterSchema, wanted: Option<&[String]>) -> Result<Self> {
        let unreadable = |problem: String| {
            Error::failed(format!(
                "its Avro schema cannot be read ({problem}). A record that contains itself, and a decimal of more than 76 digits, are not supported"
            ))
        };
        let mut store = SchemaStore::new();
        store
            .register(AvroSchema::new(writer.record.to_string()))
            .map_err(|error| unreadable(in_sql_terms(error)))?;
        let names = &writer.names;
        let projection = wanted.filter(|_| !writer.is_bare).map(|wanted| {
            // A later field may name a type that such a field defines. And with no field there is no row.
            let is_needed = |index: &usize| {
                wanted.iter().any(|name| find_name(names, name) == Some(*index))
                    || writer.record["fields"][*index]["type"].to_string().contains("\"name\"")
            };
            Some(Vec::from_iter((0..names.len()).filter(is_needed)))
                .filter(|some| !some.is_empty())
                .unwrap_or(vec![0])
        });
        let mut reader = Self {
            store,
            projection: projection.filter(|some| some.len() < names.len()),
            bare_name: wanted.and_then(<[_]>::first).filter(|_| writer.is_bare).cloned(),
            idle: Mutex::default(),
            schema: arrow::datatypes::Schema::empty().into(),
        };
        let decoder =
            contain_panic(|| reader.decoder().map_err(describe)).flatten().map_err(unreadable)?;
        reader.schema = reader.finish(&RecordBatch::new_empty(decoder.schema()))?.schema();
        Ok(reader)
    }

    fn decoder(&self) -> Result<Decoder, AvroError> {
        let builder = ReaderBuilder::new()
            .with_decoder_mode(DecoderMode::UnframedDatum)
            .with_batch_size(usize::MAX)
            .with_writer_schema_store(self.store.clone());
        Ok(self
            .projection
            .iter()
            .cloned()
            .fold(builder, ReaderBuilder::with_projection)
            .build_decoder()?)
    }

    fn finish(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        map_columns(rows.schema_ref(), rows, |field, array| {
            let (field, array) = map_parts(field, array, &in_sql_types)?;
            Ok((field.clone().with_name(self.bare_name.as_ref().unwrap_or(field.name())), array))
        })
    }

    /// Decodes runs of datums, each given with their number. A run must have nothing after its last.
    pub(super) fn read<'a>(
        &self,
        runs: impl Iterator<Item = (&'a [u8], usize)>,
    ) -> Result<RecordBatch, String> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let decode = || {
            // One that fails is dropped, since it has kept a part of the datum.
            let known = idle().pop();
            let mut decoder = known.map_or_else(|| self.decoder(), Ok).map_err(describe)?;
            for (mut bytes, count) in runs {
                for _ in 0..count {
                    bytes = &bytes[decoder.decode(bytes).map_err(describe)?..];
                }
                if !bytes.is_empty() {
                    return Err("it has more bytes than its schema accounts for".into());
                }
            }
            let rows = decoder
                .flush()
                .map_err(describe)?
                .unwrap_or_else(|| RecordBatch::new_empty(decoder.schema()));
            idle().push(decoder);
            self.finish(&rows).map_err(|error| error.to_string())
        };
        contain_panic(decode).flatten()
    }

    /// Decodes messages of one datum each. The broken ones are found by halving.
    pub fn read_messages(&self, bodies: &[Body<'_>], out: &mut Typed) {
        match self.read(bodies.iter().map(|(_, body)| (*body, 1))) {
            Ok(rows) => out.batches.push((rows, bodies.iter().map(|(row, _)| *row).collect())),
            Err(problem) if bodies.len() <= 1 => {
                out.refuse(bodies, &format!("the message does not fit its Avro schema: {problem}"))
            }
            Err(_) => bodies
                .chunks(bodies.len().div_ceil(2))
                .for_each(|half| self.read_messages(half, out)),
        }
    }
}
