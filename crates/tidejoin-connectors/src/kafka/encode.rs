//! Encodes rows as messages, concatenated in one buffer. Checkpoints store the same encoding.
//!
//! A message is an 8-byte timestamp, then its key and its value, each after a 4-byte length. All
//! numbers are little-endian, and -1 stands for none. Before a message that has headers comes the least
//! number in the place of a timestamp, and then one part that has the name and the value of each.

use std::sync::{Arc, Once, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, MapArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};
use tidejoin_columnar::{batch_of, conform, latest_of_each_key, map_type};
use tidejoin_formats::avro::DatumWriter;
use tidejoin_formats::write::{as_text, each_record};
use tidejoin_formats::{DIFF, Format, TimeSpelling, find_name};
use tidejoin_graph::SinkCounters;
use tidejoin_operators::{Error, Result};

use super::registry::RegistryClient;
use super::{Kafka, MessageFormat, Metadata};
use crate::sift;

const HAS_HEADERS: i64 = i64::MIN;

/// Writes some columns as the keys, or as the values, of messages.
struct PartWriter {
    format: MessageFormat,
    csv: Format,
    indices: Vec<usize>,
    schema: SchemaRef,
    avro: Option<DatumWriter>,
    /// The subject that a registry has its schema under, unless the table names another.
    subject: String,
    /// What goes before each datum, once its schema has been registered.
    prefix: OnceLock<[u8; 5]>,
}

impl PartWriter {
    fn new(
        format: &MessageFormat,
        csv: Format,
        columns: Vec<(usize, Field)>,
        subject: String,
    ) -> Result<Self> {
        let (indices, fields): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let schema = Arc::new(Schema::new(fields));
        let is_avro = matches!(format, MessageFormat::Avro | MessageFormat::AvroConfluent(_));
        let avro = is_avro.then(|| DatumWriter::new(Arc::clone(&schema))).transpose()?;
        let writer = Self {
            format: format.clone(),
            csv,
            indices,
            schema,
            avro,
            subject,
            prefix: OnceLock::new(),
        };
        writer.write(&RecordBatch::new_empty(Arc::clone(&writer.schema))).map(|_| writer)
    }

    fn register(&self) -> Result<()> {
        if let (MessageFormat::AvroConfluent(registry), Some(avro), None) =
            (&self.format, &self.avro, self.prefix.get())
        {
            let subject = registry.subject.as_ref().unwrap_or(&self.subject);
            let [a, b, c, d] = RegistryClient::new(registry, true)?
                .register(subject, avro.schema())?
                .to_be_bytes();
            self.prefix.get_or_init(|| [0, a, b, c, d]);
        }
        Ok(())
    }

    fn write(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        match &self.format {
            _ if let Some(avro) = &self.avro => avro.encode(rows),
            MessageFormat::Protobuf(message) => message.encode(rows),
            MessageFormat::Csv => each_record(rows, self.csv).map(BinaryArray::from),
            MessageFormat::Raw if let Some(bytes) = rows.column(0).as_binary_opt() => {
                Ok(bytes.clone())
            }
            MessageFormat::Raw => {
                as_text(self.schema.field(0), rows.column(0)).map(BinaryArray::from)
            }
            _ => each_record(rows, Format::Json).map(BinaryArray::from),
        }
    }

    /// Writes its own columns of the sink's rows.
    fn write_own(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        let columns = self.indices.iter().map(|index| Arc::clone(rows.column(*index)));
        self.write(&batch_of(&self.schema, columns.collect(), rows.num_rows())?)
    }

    fn push(&self, parts: &BinaryArray, row: Option<usize>, out: &mut Vec<u8>) {
        let prefix = self.prefix.get().map_or(&[][..], |prefix| prefix);
        push_part(prefix, row.filter(|row| parts.is_valid(*row)).map(|row| parts.value(row)), out);
    }
}

fn push_part(prefix: &[u8], part: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend(part.map_or(-1, |part| (prefix.len() + part.len()) as i32).to_le_bytes());
    part.into_iter().flat_map(|part| [prefix, part]).for_each(|bytes| out.extend_from_slice(bytes));
}

fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = i32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..usize::try_from(length).ok()?)
}

/// The client would end a header's name at a zero byte.
fn check_headers(maps: &MapArray) -> Result<()> {
    let (names, ends) = (maps.keys().as_string::<i32>(), maps.offsets());
    match (ends[0]..ends[maps.len()]).any(|index| names.value(index as usize).contains('\0')) {
        true => Err(Error::failed("the name of a header has a zero byte, which cannot be sent")),
        false => Ok(()),
    }
}

fn push_headers(maps: &MapArray, row: usize, out: &mut Vec<u8>) {
    let (names, values, mut headers) =
        (maps.keys().as_string::<i32>(), maps.values().as_binary::<i32>(), Vec::new());
    for index in maps.offsets()[row] as usize..maps.offsets()[row + 1] as usize {
        push_part(&[], Some(names.value(index).as_bytes()), &mut headers);
        push_part(&[], values.is_valid(index).then(|| values.value(index)), &mut headers);
    }
    out.extend(HAS_HEADERS.to_le_bytes());
    push_part(&[], Some(&headers), out);
}

pub(super) struct Encoder {
    key: Option<PartWriter>,
    value: PartWriter,
    /// This and the next two are indices of columns.
    timestamp: Option<usize>,
    headers: Option<usize>,
    /// The sign, if rows are upserts that can be deleted.
    sign: Option<usize>,
    local_time: TimeSpelling,
    too_early: Once,
    counters: Arc<SinkCounters>,
}

#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// A tombstone has none.
    pub value: Option<&'a [u8]>,
    /// Empty if there are none.
    pub headers: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// The name and the value of each header.
    pub fn each_header(mut self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        std::iter::from_fn(move || {
            Some((
                str::from_utf8(take_part(&mut self.headers)?).ok()?,
                take_part(&mut self.headers),
            ))
        })
    }
}

impl Encoder {
    /// It fails if the columns do not fit the formats.
    pub fn new(
        kafka: &Kafka,
        format: Format,
        schema: &SchemaRef,
        counters: Arc<SinkCounters>,
    ) -> Result<Self> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
        let indices = |columns: &[String]| {
            Vec::from_iter(columns.iter().filter_map(|name| find_name(&names, name)))
        };
        let (key, mut value) = (indices(&kafka.key_columns), indices(&kafka.value_columns));
        let metadata = |wanted| {
            kafka
                .metadata
                .iter()
                .filter(|(_, fact)| *fact == wanted)
                .find_map(|(name, _)| find_name(&names, name))
        };
        // A changing result has a `_diff` column, which the table does not declare.
        let sign = find_name(&names, DIFF).filter(|index| !value.contains(index));
        value.extend(sign.filter(|_| !kafka.is_upsert));
        let (csv, topic) =
            (if matches!(format, Format::Csv(_)) { format } else { Format::CSV }, &kafka.topics[0]);
        let key = Vec::from_iter(key.into_iter().map(|index| {
            (index, schema.field(index).clone().with_name(kafka.key_field(names[index])))
        }));
        let value = value.into_iter().map(|index| (index, schema.field(index).clone())).collect();
        Ok(Self {
            key: (!key.is_empty())
                .then(|| PartWriter::new(&kafka.key_format, csv, key, format!("{topic}-key")))
                .transpose()?,
            value: PartWriter::new(&kafka.value_format, csv, value, format!("{topic}-value"))?,
            timestamp: metadata(Metadata::Timestamp),
            headers: metadata(Metadata::Headers),
            sign: sign.filter(|_| kafka.is_upsert),
            local_time: TimeSpelling { clock: kafka.clock.clone(), ..TimeSpelling::default() },
            too_early: Once::new(),
            counters,
        })
    }

    /// Registers the schemas that need it.
    pub fn open(&self) -> Result<()> {
        self.key.iter().chain([&self.value]).try_for_each(PartWriter::register)
    }

    pub fn encode(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let latest = self
            .sign
            .and(self.key.as_ref())
            .map(|key| latest_of_each_key(rows, &key.indices))
            .transpose()?;
        sift(latest.as_ref().unwrap_or(rows), &self.counters, &mut |rows| {
            self.encode_all(rows, out)
        })
        .map(drop)
    }

    fn epoch_millis(&self, times: &ArrayRef) -> Result<ArrayRef> {
        let instant = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        if !matches!(times.data_type(), DataType::Timestamp(_, None) | DataType::Date32) {
            return conform(&conform(times, &instant)?, &DataType::Int64);
        }
        let [from, to] = [times.data_type(), &instant].map(|of| Field::new("", of.clone(), true));
        let (instants, misfits) = self.local_time.convert(&from, times, &to)?;
        match misfits.first() {
            Some(row) => Err(Error::failed(format!(
                "the timestamp {} is not one instant in {}. Declare its column as TIMESTAMP_LTZ",
                as_text(&from, times)?.value(*row),
                self.local_time.clock.zone.name()
            ))),
            None => conform(&instants, &DataType::Int64),
        }
    }

    fn encode_all(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let signs = self.sign.map(|sign| rows.column(sign).as_primitive::<Int64Type>());
        let keys =
            self.key.as_ref().map(|key| Ok::<_, Error>((key, key.write_own(rows)?))).transpose()?;
        let millis = |index| self.epoch_millis(rows.column(index));
        let (values, timestamps) =
            (self.value.write_own(rows)?, self.timestamp.map(millis).transpose()?);
        let headers = self
            .headers
            .map(|index| conform(rows.column(index), &map_type(DataType::Utf8, DataType::Binary)))
            .transpose()?;
        headers.iter().try_for_each(|maps| check_headers(maps.as_map()))?;
        for row in 0..rows.num_rows() {
            headers
                .iter()
                .filter(|maps| maps.is_valid(row))
                .for_each(|maps| push_headers(maps.as_map(), row, out));
            let timestamp = timestamps
                .as_ref()
                .filter(|all| all.is_valid(row))
                .map(|all| all.as_primitive::<Int64Type>().value(row));
            if timestamp.is_some_and(|millis| millis <= 0) {
                self.too_early.call_once(|| tracing::warn!(
                    "a message's timestamp must be after the start of 1970, so an earlier one becomes the time of sending. To keep it, write it as a column too"
                ));
            }
            out.extend(timestamp.unwrap_or(-1).max(-1).to_le_bytes());
            match &keys {
                Some((key, keys)) => key.push(keys, Some(row), out),
                None => push_part(&[], None, out),
            }
            self.value.push(
                &values,
                signs.is_none_or(|signs| signs.value(row) > 0).then_some(row),
                out,
            );
        }
        Ok(())
    }
}

/// The messages that [`Encoder::encode`] wrote.
pub(super) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Encoded<'_>> {
    let number =
        |bytes: &mut &[u8]| Some(i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?));
    std::iter::from_fn(move || {
        let (headers, timestamp) = match number(&mut bytes)? {
            HAS_HEADERS => (take_part(&mut bytes)?, number(&mut bytes)?),
            timestamp => (&[][..], timestamp),
        };
        let (key, value) = (take_part(&mut bytes), take_part(&mut bytes));
        Some(Encoded { timestamp: (timestamp >= 0).then_some(timestamp), key, value, headers })
    })
}
