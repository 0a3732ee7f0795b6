//! Turns messages into the columns of a table. Each message is one record, except that a tombstone (a
//! message without a value) is skipped unless it deletes its key.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, Int32Array, Int64Array, MapBuilder, StringArray, StringBuilder,
    TimestampMillisecondArray,
};
use arrow::datatypes::{DataType, Field};
use rdkafka::Timestamp;
use tidejoin_formats::Decoder;
use tidejoin_formats::text::csv::Dialect;
use tidejoin_formats::text::debezium::Images;
use tidejoin_formats::text::split::{Raw, Split};
use tidejoin_formats::text::{Fault, Span};
use tidejoin_formats::typed::Events;
use tidejoin_operators::{Error, Result};

use super::client::PartitionId;
use super::message_reader::MessageReader;
use super::native::Fetched;
use super::{Kafka, MessageFormat, Metadata};

/// What a message has beside its value.
#[derive(Clone, Copy)]
struct Envelope {
    key: Span,
    timestamp: Timestamp,
    /// Where its headers start and end among those of all the messages.
    headers: (usize, usize),
}

#[derive(Default)]
pub(super) struct Messages {
    text: Vec<u8>,
    values: Vec<Span>,
    offsets: Vec<u64>,
    envelopes: Vec<Envelope>,
    /// The name and the value of each header, if they are wanted.
    headers: Vec<[Span; 2]>,
}

impl Messages {
    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn push(&mut self, message: &Fetched<'_>, reader: &TableReader) {
        let value =
            message.value.filter(|value| !(reader.is_text && value.trim_ascii().is_empty()));
        if value.is_some() || reader.is_upsert {
            let (mut append, first) = (
                |part: Option<&[u8]>| {
                    part.map_or(Span::NULL, |part| Span::append(&mut self.text, part))
                },
                self.headers.len(),
            );
            if reader.needs_headers {
                self.headers.extend(
                    message.headers().map(|(name, value)| [append(Some(name)), append(value)]),
                );
            }
            let (key, headers) = (append(message.key), (first, self.headers.len()));
            self.values.push(append(value));
            self.offsets.push(message.offset as u64);
            self.envelopes.push(Envelope { key, timestamp: message.timestamp, headers });
        }
    }

    /// One for each row of some change events.
    fn spread(self, images: &Images) -> Self {
        let (offsets, envelopes) = (images.spread(&self.offsets), images.spread(&self.envelopes));
        Self { values: images.spread(&self.values), offsets, envelopes, ..self }
    }

    fn header_maps(&self) -> Result<ArrayRef> {
        let mut maps = MapBuilder::new(None, StringBuilder::new(), BinaryBuilder::new());
        for Envelope { headers: (start, end), .. } in &self.envelopes {
            let name = |index: usize| self.headers[index][0].of(&self.text).unwrap_or_default();
            let last: HashMap<_, _> = (*start..*end).map(|index| (name(index), index)).collect();
            for index in (*start..*end).filter(|index| last[name(*index)] == *index) {
                maps.keys().append_value(String::from_utf8_lossy(name(index)));
                maps.values().append_option(self.headers[index][1].of(&self.text));
            }
            maps.append(true).map_err(Error::failed)?;
        }
        Ok(Arc::new(maps.finish()))
    }

    fn metadata(
        &self,
        fact: Metadata,
        declared: &DataType,
        (topic, partition): &PartitionId,
    ) -> Result<ArrayRef> {
        let kind = |timestamp| match timestamp {
            Timestamp::NotAvailable => "NoTimestampType",
            Timestamp::CreateTime(_) => "CreateTime",
            Timestamp::LogAppendTime(_) => "LogAppendTime",
        };
        let timestamps = self.envelopes.iter().map(|own| own.timestamp);
        Ok(match fact {
            Metadata::Topic => Arc::new(StringArray::new_repeated(topic, self.count())),
            Metadata::Partition => Arc::new(Int32Array::from_value(*partition, self.count())),
            Metadata::Offset => Arc::new(Int64Array::from_iter_values(
                self.offsets.iter().map(|offset| *offset as i64),
            )),
            Metadata::Timestamp => {
                let millis =
                    TimestampMillisecondArray::from_iter(timestamps.map(Timestamp::to_millis));
                Arc::new(millis.with_timezone_opt(declared.is_temporal().then_some("UTC")))
            }
            Metadata::TimestampType => {
                Arc::new(StringArray::from_iter_values(timestamps.map(kind)))
            }
            Metadata::Headers => self.header_maps()?,
        })
    }
}

/// The part of a message that a column is read from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Value,
    Key,
    Metadata(Metadata),
}

/// Finds the columns that a job needs in the messages of one table.
pub(super) struct TableReader {
    decoder: Arc<Decoder>,
    origins: Vec<Origin>,
    value: MessageReader,
    key: Option<MessageReader>,
    is_upsert: bool,
    /// Whether values are text, and whether they are shown in hexadecimal.
    is_text: bool,
    is_binary: bool,
    needs_headers: bool,
}

impl TableReader {
    pub fn new(kafka: &Kafka, decoder: Arc<Decoder>) -> Result<Self> {
        let (names, layout) = (decoder.names(), &decoder.layout);
        let origins = Vec::from_iter(names.iter().map(|name| {
            let (is_in_key, is_in_value) =
                (kafka.key_columns.contains(name), kafka.value_columns.contains(name));
            match kafka.metadata.iter().find(|(column, _)| column == name) {
                // A tombstone has only the key.
                _ if is_in_key && (kafka.is_upsert || !is_in_value) => Origin::Key,
                _ if is_in_value => Origin::Value,
                // A fact about a change event takes the place of this later.
                found => Origin::Metadata(found.map_or(Metadata::Offset, |(_, fact)| *fact)),
            }
        }));
        let reader = |origin, format: &MessageFormat, all: &[String]| {
            let named = |field: &Field| {
                field.clone().with_name(if origin == Origin::Key {
                    kafka.key_field(field.name())
                } else {
                    field.name()
                })
            };
            let all = Vec::from_iter(
                all.iter()
                    .filter_map(|name| kafka.declared.iter().find(|field| field.name() == name))
                    .map(named),
            );
            let wanted = decoder.columns.iter().zip(&origins).filter(|(_, own)| **own == origin);
            let wanted = wanted.map(|(column, _)| named(&column.field));
            let (wanted, changed) = match origin == Origin::Value
                && layout.changelog.is_some()
                && !kafka.is_upsert
                && !format.is_text()
            {
                true => (
                    Events::FIELDS
                        .map(|name| Field::new(name, DataType::Null, true))
                        .to_vec()
                        .into(),
                    wanted.map(|field| field.name().clone()).collect(),
                ),
                false => (wanted.collect(), Vec::new()),
            };
            let dialect = Dialect::of(layout, layout.separator.unwrap_or(b','));
            let key = layout.primary_key.iter().filter(|_| layout.changelog.is_some());
            let key =
                key.map(|name| if origin == Origin::Key { kafka.key_field(name) } else { name });
            MessageReader::new(format, &all, wanted, dialect)
                .map(|reader| reader.with_key(key).with_changed(changed))
        };
        let is_raw_text = |name: &String| {
            kafka
                .declared
                .iter()
                .any(|field| field.name() == name && *field.data_type() != DataType::Binary)
        };
        Ok(Self {
            value: reader(Origin::Value, &kafka.value_format, &kafka.value_columns)?,
            key: origins
                .contains(&Origin::Key)
                .then(|| reader(Origin::Key, &kafka.key_format, &kafka.key_columns))
                .transpose()?,
            is_upsert: kafka.is_upsert,
            is_text: kafka.value_format.is_text(),
            is_binary: match kafka.value_format {
                MessageFormat::Raw => !kafka.value_columns.iter().all(is_raw_text),
                ref other => !other.is_text(),
            },
            needs_headers: origins.contains(&Origin::Metadata(Metadata::Headers)),
            origins,
            decoder,
        })
    }

    pub fn split(&self, mut messages: Messages, partition: &PartitionId) -> Result<Split> {
        let (layout, mut faults) = (&self.decoder.layout, Vec::new());
        let Some(changelog) = layout.changelog.filter(|_| !self.is_upsert) else {
            let values = self.value.split(&mut messages.text, &messages.values, &mut faults)?;
            return self.assemble(messages, values, faults, partition);
        };
        let (events, offsets, names) =
            (messages.values.clone(), messages.offsets.clone(), self.decoder.names());
        if self.is_text {
            let images = Images::of(&messages.text, &events, changelog, &layout.primary_key);
            let values = self.value.split(&mut messages.text, &images.rows, &mut faults)?;
            let split = self.assemble(messages.spread(&images), values, faults, partition)?;
            return Ok(images.finish(split, &events, &offsets, layout, &names));
        }
        let decoded = Events::new(
            self.value.decode(&messages.text, &events)?,
            events.len(),
            changelog,
            &layout.primary_key,
        );
        let columns = self.decoder.columns.iter().zip(&self.origins);
        let in_value = columns.filter(|(_, origin)| **origin == Origin::Value);
        let values = in_value.map(|(column, _)| decoded.column(&column.field, &mut faults));
        let values = values.collect::<Result<_>>()?;
        let split = self.assemble(messages.spread(&decoded.images), values, faults, partition)?;
        decoded.finish(split, &events, &offsets, layout, &names)
    }

    /// Adds the columns of the keys and the metadata to those of the values.
    fn assemble(
        &self,
        mut messages: Messages,
        values: Vec<Raw>,
        mut faults: Vec<Fault>,
        partition: &PartitionId,
    ) -> Result<Split> {
        let (keys, known) =
            (Vec::from_iter(messages.envelopes.iter().map(|own| own.key)), faults.len());
        let in_key = self
            .key
            .as_ref()
            .map(|key| key.split(&mut messages.text, &keys, &mut faults))
            .transpose()?;
        let (mut values, mut in_key) = (values.into_iter(), in_key.into_iter().flatten());
        let columns =
            self.origins.iter().zip(&self.decoder.columns).filter_map(|(origin, column)| {
                match origin {
                    Origin::Value => values.next().map(Ok),
                    Origin::Key => in_key.next().map(Ok),
                    Origin::Metadata(fact) => Some(
                        messages
                            .metadata(*fact, column.field.data_type(), partition)
                            .map(Raw::Array),
                    ),
                }
            });
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if self.is_upsert {
            let signs =
                messages.values.iter().map(|value| if *value == Span::NULL { -1 } else { 1 });
            columns.push(Raw::Array(Arc::new(Int64Array::from_iter_values(signs))));
            let keyless = keys.iter().enumerate().filter(|(_, key)| **key == Span::NULL);
            let problem = "there is none, and upsert-kafka needs one. Read the topic with the connector kafka";
            faults.extend(keyless.map(|(row, _)| Fault { row, problem: problem.into() }));
        }
        faults[known..].iter_mut().for_each(|fault| fault.problem.insert_str(0, "the key: "));
        let Messages { text, values: records, offsets, .. } = messages;
        Ok(Split {
            text,
            columns,
            records,
            offsets,
            faults,
            is_binary: self.is_binary,
            ..Split::default()
        })
    }
}
