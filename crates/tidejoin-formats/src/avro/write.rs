//! Writes rows as Avro, with a schema that is derived from their columns as Flink derives it.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::format::{AvroBinaryFormat, AvroOcfFormat};
use arrow_avro::writer::{Writer, WriterBuilder};
use serde_json::{Value, json};
use tidejoin_columnar::{batch_of, conform, in_sql_terms, map_parts, sql_name};
use tidejoin_operators::{Error, Result};

use crate::convert::{item_of, with_fitting_type};
use crate::marks::{is_bytes, is_interval, is_uuid};
use crate::write::as_text;
use crate::write::cells::map_columns;

fn failed(error: impl ToString) -> Error {
    Error::failed(in_sql_terms(error))
}

/// Converts a column to the nearest type that Avro has. What it lacks becomes text.
fn in_avro_types(field: &Field, array: &ArrayRef) -> Result<Option<(Field, ArrayRef)>> {
    use DataType::*;
    let stored = match array.data_type() {
        _ if is_uuid(field) || is_interval(field) => None,
        Int8 | Int16 | UInt8 | UInt16 => Some(Int32),
        UInt32 => Some(Int64),
        UInt64 => Some(Decimal128(20, 0)),
        Float16 => Some(Float32),
        Date64 => Some(Date32),
        Time32(_) => Some(Time32(TimeUnit::Millisecond)),
        Time64(_) => Some(Time64(TimeUnit::Microsecond)),
        Timestamp(unit, zone) => Some(Timestamp(
            TimeUnit::Millisecond.max(*unit),
            zone.as_ref().map(|_| "+00:00".into()),
        )),
        Decimal32(digits, scale) | Decimal64(digits, scale) => Some(Decimal128(*digits, *scale)),
        own @ (Boolean | Int32 | Int64 | Float32 | Float64 | Utf8 | Date32 | Decimal128(..)
        | Decimal256(..) | Struct(_) | Map(..)) => Some(own.clone()),
        bytes if is_bytes(bytes) => Some(Binary),
        other => item_of(other).cloned().map(List),
    };
    let array = match stored {
        Some(stored) => conform(array, &stored)?,
        None => Arc::new(as_text(field, array)?),
    };
    Ok(Some((Field::new(field.name(), array.data_type().clone(), field.is_nullable()), array)))
}

fn record_of(fields: &Fields, record: &str) -> Result<Value> {
    let fields = fields.iter().map(|field| {
        let name = field.name();
        if name.starts_with(|c: char| c.is_ascii_digit()) || name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Error::invalid(format!(
                "Avro cannot name a field '{name}': a name has only ASCII letters, digits and _, and does not start with a digit. Rename the column"
            )));
        }
        let mut described = json!({"name": name, "type": type_of(field, &format!("{record}_{name}"))?});
        if field.is_nullable() {
            described["default"] = Value::Null;
        }
        Ok(described)
    });
    Ok(json!({"type": "record", "name": record, "fields": fields.collect::<Result<Vec<_>>>()?}))
}

/// `name` is for the record that it may be.
fn type_of(field: &Field, name: &str) -> Result<Value> {
    let logical = |base, logical: &str| json!({"type": base, "logicalType": logical});
    let own = match field.data_type() {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => logical("int", "date"),
        DataType::Time32(_) => logical("int", "time-millis"),
        DataType::Time64(_) => logical("long", "time-micros"),
        DataType::Timestamp(unit, zone) => {
            let unit = match unit {
                TimeUnit::Second | TimeUnit::Millisecond => "millis",
                TimeUnit::Microsecond => "micros",
                TimeUnit::Nanosecond => "nanos",
            };
            logical(
                "long",
                &format!("{}timestamp-{unit}", if zone.is_some() { "" } else { "local-" }),
            )
        }
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        DataType::Struct(fields) => record_of(fields, name)?,
        DataType::List(item) => json!({"type": "array", "items": type_of(item, name)?}),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            if !pair[0].data_type().is_string() {
                let (column, key) = (field.name(), sql_name(pair[0].data_type()));
                return Err(Error::invalid(format!(
                    "the keys of a map in Avro are text, and those of {column} are {key}. Declare them as STRING"
                )));
            }
            json!({"type": "map", "values": type_of(&pair[1], name)?})
        }
        _ => json!("string"),
    };
    Ok(if field.is_nullable() { json!(["null", own]) } else { own })
}

fn store(given: &Schema, rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(given, rows, |field, array| {
        let (typed, array) = with_fitting_type(field, array)?;
        map_parts(&typed.with_nullable(field.is_nullable()), &array, &in_avro_types)
    })
}

pub struct DatumWriter {
    given: SchemaRef,
    /// It has the Avro schema as metadata.
    stored: SchemaRef,
}

impl DatumWriter {
    pub fn new(given: SchemaRef) -> Result<Self> {
        let fields = store(&given, &RecordBatch::new_empty(Arc::clone(&given)))?
            .schema_ref()
            .fields()
            .clone();
        let mut record = record_of(&fields, "record")?;
        // A registry takes a new version of a subject only under the old name.
        record["namespace"] = json!("org.apache.flink.avro.generated");
        let mut stored = Schema::new(fields);
        stored.metadata.insert(SCHEMA_METADATA_KEY, record.to_string());
        Ok(Self { given, stored: stored.into() })
    }

    /// The Avro schema, as JSON.
    pub fn schema(&self) -> &str {
        self.stored.metadata.get(SCHEMA_METADATA_KEY).map_or("", String::as_str)
    }

    fn store(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        batch_of(&self.stored, store(&self.given, rows)?.columns().to_vec(), rows.num_rows())
    }

    /// Each row as a datum.
    pub fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        let builder = WriterBuilder::new(Schema::clone(&self.stored));
        let mut encoder = builder.build_encoder::<AvroBinaryFormat>().map_err(failed)?;
        encoder.encode(&self.store(rows)?).map_err(failed)?;
        let datums = encoder.flush();
        Ok(BinaryArray::from_iter_values(
            datums.offsets().windows(2).map(|ends| &datums.bytes()[ends[0]..ends[1]]),
        ))
    }
}

/// Writes a container file, with the one compression that every reader of Avro has.
pub struct FileWriter<W: Write>(DatumWriter, Writer<W, AvroOcfFormat>);

impl<W: Write> FileWriter<W> {
    pub fn new(file: W, schema: SchemaRef) -> Result<Self> {
        let datums = DatumWriter::new(schema)?;
        let builder = WriterBuilder::new(Schema::clone(&datums.stored))
            .with_compression(Some(CompressionCodec::Deflate));
        Ok(Self(datums, builder.build(file).map_err(failed)?))
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.1.write(&self.0.store(rows)?).and_then(|()| self.1.finish()).map_err(failed)
    }

    pub fn into_inner(self) -> W {
        self.1.into_inner()
    }
}
