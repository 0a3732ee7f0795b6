//! Turns messages into the cells of a table's columns. Each message is one record, except that a
//! tombstone (a message without a value) is skipped unless it deletes its key.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray, TimestampMillisecondArray};
use rdkafka::Timestamp;
use tidejoin_formats::text::Fault;
use tidejoin_formats::text::csv::Dialect;
use tidejoin_formats::text::debezium::Images;
use tidejoin_formats::text::split::{Raw, Split};
use tidejoin_formats::text::{Cells, Span, csv, json};
use tidejoin_formats::{Decoder, Format, Piece};

use super::native::Fetched;
use super::{Kafka, KeyFormat, Metadata};

#[derive(Default)]
pub(super) struct Messages {
    text: Vec<u8>,
    keys: Vec<Span>,
    values: Vec<Span>,
    offsets: Vec<u64>,
    timestamps: Vec<Timestamp>,
}

impl Messages {
    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn push(&mut self, message: &Fetched<'_>, kafka: &Kafka) {
        let value = message.value.filter(|value| !value.trim_ascii().is_empty());
        if value.is_some() || kafka.is_upsert {
            let [key, value] = [message.key, value]
                .map(|part| part.map_or(Span::NULL, |part| Span::append(&mut self.text, part)));
            self.keys.push(key);
            self.values.push(value);
            self.offsets.push(message.offset as u64);
            self.timestamps.push(message.timestamp);
        }
    }

    fn metadata(&self, fact: Metadata, topic: &str, partition: i32) -> ArrayRef {
        let kind = |timestamp: &Timestamp| match timestamp {
            Timestamp::NotAvailable => "NoTimestampType",
            Timestamp::CreateTime(_) => "CreateTime",
            Timestamp::LogAppendTime(_) => "LogAppendTime",
        };
        match fact {
            Metadata::Topic => Arc::new(StringArray::new_repeated(topic, self.count())),
            Metadata::Partition => Arc::new(Int32Array::from_value(partition, self.count())),
            Metadata::Offset => Arc::new(Int64Array::from_iter_values(
                self.offsets.iter().map(|offset| *offset as i64),
            )),
            Metadata::Timestamp => Arc::new(TimestampMillisecondArray::from_iter(
                self.timestamps.iter().map(|at| at.to_millis()),
            )),
            Metadata::TimestampType => {
                Arc::new(StringArray::from_iter_values(self.timestamps.iter().map(kind)))
            }
        }
    }

    pub fn split(self, kafka: &Kafka, decoder: &Decoder, topic: &str, partition: i32) -> Piece {
        let Some(changelog) = decoder.layout.changelog.filter(|_| !kafka.is_upsert) else {
            return Piece::Split(self.split_rows(kafka, decoder, topic, partition));
        };
        let images = Images::of(&self.text, &self.values, changelog);
        let (keys, offsets, timestamps) = (
            images.spread(&self.keys),
            images.spread(&self.offsets),
            images.spread(&self.timestamps),
        );
        let rows = Self { text: self.text, keys, values: images.rows.clone(), offsets, timestamps };
        Piece::Split(images.finish(
            rows.split_rows(kafka, decoder, topic, partition),
            &self.values,
            &self.offsets,
            &decoder.layout,
            &decoder.names(),
        ))
    }

    fn split_rows(
        mut self,
        kafka: &Kafka,
        decoder: &Decoder,
        topic: &str,
        partition: i32,
    ) -> Split {
        let (names, layout) = (decoder.names(), &decoder.layout);
        let dialect = Dialect::new(layout.separator.unwrap_or(b','));
        let is_json = !matches!(layout.format, Format::Csv(_));
        let among = |columns: &[String]| {
            Vec::from_iter(names.iter().filter(|name| columns.contains(name)).cloned())
        };
        let (mut in_value, in_key) = (among(&kafka.value_columns), among(&kafka.key_columns));
        // A tombstone has only the key.
        in_value.retain(|name| !(kafka.is_upsert && in_key.contains(name)));
        let mut values = match is_json {
            true => json::split_each(&self.text, &self.values, &in_value),
            false => csv::split_each(
                &mut self.text,
                &self.values,
                dialect,
                &kafka.value_columns,
                &in_value,
            ),
        };
        let mut keys = match kafka.key_format {
            _ if in_key.is_empty() => Cells::default(),
            KeyFormat::Json => json::split_each(&self.text, &self.keys, &in_key),
            KeyFormat::Csv => {
                csv::split_each(&mut self.text, &self.keys, dialect, &kafka.key_columns, &in_key)
            }
            KeyFormat::Raw => {
                Cells { columns: vec![self.keys.clone(); in_key.len()], ..Cells::default() }
            }
        };
        let take = |cells: &mut Cells, names: &[String], name| {
            names
                .iter()
                .position(|own| own == name)
                .map(|at| std::mem::take(&mut cells.columns[at]))
        };
        let columns = names.iter().map(|name| {
            match (take(&mut values, &in_value, name), take(&mut keys, &in_key, name)) {
                (Some(cells), _) => Raw::Text { cells, is_json },
                (None, Some(cells)) => {
                    Raw::Text { cells, is_json: kafka.key_format == KeyFormat::Json }
                }
                (None, None) => {
                    let fact = kafka
                        .metadata
                        .iter()
                        .find(|(column, _)| column == name)
                        .map_or(Metadata::Offset, |(_, fact)| *fact);
                    Raw::Array(self.metadata(fact, topic, partition))
                }
            }
        });
        let mut columns = Vec::from_iter(columns);
        if kafka.is_upsert {
            let signs = self.values.iter().map(|value| if *value == Span::NULL { -1 } else { 1 });
            columns.push(Raw::Array(Arc::new(Int64Array::from_iter_values(signs))));
            let keyless = self.keys.iter().enumerate().filter(|(_, key)| **key == Span::NULL);
            let problem = "there is none, and upsert-kafka needs one. Read the topic with the connector kafka";
            keys.faults.extend(keyless.map(|(row, _)| Fault { row, problem: problem.into() }));
        }
        keys.faults.iter_mut().for_each(|fault| fault.problem.insert_str(0, "the key: "));
        values.faults.append(&mut keys.faults);
        let (records, offsets, faults) = (self.values, self.offsets, values.faults);
        Split { text: self.text, columns, records, offsets, faults, ..Split::default() }
    }
}
