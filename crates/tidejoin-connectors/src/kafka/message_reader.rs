//! Finds some columns in the keys, or in the values, of messages.
//!
//! In Confluent's format, a message starts with a zero and the 4-byte id of its writer's schema. A message
//! that cannot be read by that schema is a bad row. A registry that cannot be asked is not.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::BinaryArray;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use parking_lot::Mutex;
use tidejoin_formats::avro::{DatumReader, DatumWriter, WriterSchema};
use tidejoin_formats::marks::is_bytes;
use tidejoin_formats::protobuf::{MessageType, ProtoFile};
use tidejoin_formats::text::csv::Dialect;
use tidejoin_formats::text::split::Raw;
use tidejoin_formats::text::{Cells, Fault, Span, csv, json};
use tidejoin_formats::typed::{Body, Typed};
use tidejoin_formats::{find_name, suggestion};
use tidejoin_operators::{Error, Result};

use super::registry::{Registered, RegistryClient};
use super::{Kafka, MessageFormat};

/// How long an id that the registry does not know is not asked for again.
const UNKNOWN_FOR: Duration = Duration::from_secs(1);

enum Writer {
    Avro(DatumReader),
    Protobuf(ProtoFile),
    /// Why its messages are bad, and when to ask again, if ever.
    Unusable(String, Option<Instant>),
}

pub(super) struct MessageReader {
    format: MessageFormat,
    /// The names of all the fields, in order.
    all: Vec<String>,
    wanted: Fields,
    names: Vec<String>,
    /// The indices of the names that are in the table's `PRIMARY KEY`.
    key: Vec<usize>,
    /// The columns that are wanted of the rows in change events.
    changed: Vec<String>,
    dialect: Dialect,
    registry: Option<RegistryClient>,
    /// By id. Avro with no registry has one, under 0.
    writers: Mutex<HashMap<u32, Arc<Writer>>>,
    /// The Protobuf messages that have been checked for missing columns, each with its schema's id.
    checked: Mutex<HashSet<(u32, String)>>,
}

/// Says which of the `wanted` columns is the first that a schema lacks, with `why` or else a suggestion.
fn first_missing(wanted: &[String], fields: &[String], why: Option<&str>) -> Option<String> {
    let name = wanted.iter().find(|name| find_name(fields, name).is_none())?;
    let why = why.map_or_else(|| suggestion(name, fields), String::from);
    Some(format!("has no field '{name}', so that is null in its messages. {why}"))
}

impl Registered {
    fn check_type(&self, wanted: &str) -> Result<()> {
        match self.schema_type.as_deref().unwrap_or("AVRO") {
            own if own == wanted => Ok(()),
            own => Err(Error::failed(format!(
                "it is of the type {own}, and the table's format needs {wanted}"
            ))),
        }
    }

    fn avro(&self) -> Result<WriterSchema> {
        self.check_type("AVRO")?;
        WriterSchema::parse(&self.schema, self.imports.iter().map(|(_, text)| &**text))
    }

    fn protobuf(&self) -> Result<ProtoFile> {
        self.check_type("PROTOBUF").and_then(|()| ProtoFile::parse(&self.schema, &self.imports))
    }
}

impl Kafka {
    /// The columns of the values, if their format has a schema that can be had beforehand. If they are
    /// change events, these are the columns of the rows in them.
    pub fn registered_columns(&self, has_events: bool) -> Result<Option<Vec<Field>>> {
        let fields = match &self.value_format {
            MessageFormat::Protobuf(message) => message.fields()?,
            format @ (MessageFormat::AvroConfluent(registry)
            | MessageFormat::ProtobufConfluent(registry)) => {
                let usual = self.topics.first().map(|topic| format!("{topic}-value"));
                let Some(subject) = registry.subject.clone().or(usual) else { return Ok(None) };
                let found = RegistryClient::new(registry, false)?.latest(&subject)?;
                let fields = || match format {
                    MessageFormat::AvroConfluent(_) => {
                        Ok(DatumReader::new(&found.avro()?, None)?.schema.fields().clone())
                    }
                    _ => found
                        .protobuf()?
                        .messages_at(&[0])
                        .first()
                        .map_or(Ok(Fields::empty()), |first| first.fields()),
                };
                fields().map_err(|error: Error| error.at(format_args!("the subject {subject}")))?
            }
            _ => return Ok(None),
        };
        let fields = match fields.find("after").map(|(_, after)| after.data_type()) {
            Some(DataType::Struct(row)) if has_events => row,
            _ => &fields,
        };
        Ok(Some(
            fields
                .iter()
                .map(|field| Field::new(field.name(), field.data_type().clone(), true))
                .collect(),
        ))
    }
}

impl MessageReader {
    /// `all` are the fields as the table declares them, and `wanted` those to read.
    pub fn new(
        format: &MessageFormat,
        all: &[Field],
        wanted: Fields,
        dialect: Dialect,
    ) -> Result<Self> {
        let names = Vec::from_iter(wanted.iter().map(|field| field.name().clone()));
        let (mut writers, mut registry) = (HashMap::new(), None);
        match format {
            MessageFormat::Avro => {
                let derived = DatumWriter::new(Schema::new(all.to_vec()).into())?;
                writers.insert(
                    0,
                    Writer::Avro(DatumReader::new(
                        &WriterSchema::parse(derived.schema(), [])?,
                        Some(&names),
                    )?)
                    .into(),
                );
            }
            MessageFormat::AvroConfluent(own) | MessageFormat::ProtobufConfluent(own) => {
                registry = Some(RegistryClient::new(own, true)?)
            }
            _ => {}
        }
        let all = all.iter().map(|field| field.name().clone()).collect();
        Ok(Self {
            format: format.clone(),
            all,
            wanted,
            names,
            key: Vec::new(),
            changed: Vec::new(),
            dialect,
            registry,
            writers: writers.into(),
            checked: Mutex::default(),
        })
    }

    /// Has it check that objects of JSON have these fields.
    pub fn with_key<'a>(self, key: impl Iterator<Item = &'a str>) -> Self {
        Self { key: key.filter_map(|name| find_name(&self.names, name)).collect(), ..self }
    }

    /// Finds the objects that have other fields, and none of the key. They would all replace one row.
    fn find_keyless(&self, text: &[u8], cells: &mut Cells) {
        let Some(first) = self.key.first() else { return };
        for (row, _) in
            cells.columns[*first].iter().enumerate().filter(|(_, cell)| **cell == Span::NULL)
        {
            let (record, mut own) = (cells.records[row].of(text).unwrap_or_default(), Vec::new());
            if json::members(record, |_, name, _| own.push(name.to_owned())).is_ok()
                && !own.is_empty()
                && self.key.iter().all(|index| find_name(&own, &self.names[*index]).is_none())
            {
                let name = &self.names[*first];
                let problem = format!(
                    "there is no field '{name}' for the PRIMARY KEY. {}",
                    suggestion(name, &own)
                );
                cells.faults.push(Fault { row, problem });
            }
        }
    }

    /// Has it check that the rows in change events have these columns.
    pub fn with_changed(self, changed: Vec<String>) -> Self {
        Self { changed, ..self }
    }

    fn warn_of_missing(&self, id: u32, schema: &WriterSchema, reader: &DatumReader) {
        let names = Vec::from_iter(reader.schema.fields().iter().map(|field| field.name()));
        let warn = |wanted: &[String], fields: &[String]| {
            let why =
                schema.is_bare.then_some("It is not a record, so it fills only the first column");
            if let Some(lack) = first_missing(wanted, fields, why) {
                tracing::warn!("the schema {id} {lack}");
            }
        };
        let is_union = |column: &&FieldRef| {
            let field = find_name(&names, column.name()).map(|at| reader.schema.field(at));
            matches!(column.data_type(), DataType::Struct(_))
                && field.is_some_and(|own| own.data_type().is_string())
        };
        if let Some(column) = self.wanted.iter().find(is_union) {
            tracing::warn!(
                "in the schema {id}, '{}' is text or a union of several types, and its column is a ROW. A record in a union is under its name, so it is null unless the ROW has that as a member",
                column.name()
            );
        }
        let first = &self.all[..self.all.len().min(1)];
        warn(&self.names, if schema.is_bare { first } else { &schema.names });
        if let Ok(DataType::Struct(row)) =
            reader.schema.field_with_name("after").map(Field::data_type)
        {
            warn(&self.changed, &Vec::from_iter(row.iter().map(|field| field.name().clone())));
        }
    }

    fn warn_of_missing_in(&self, id: u32, message: &MessageType) {
        if self.checked.lock().insert((id, message.name().into()))
            && let Some(lack) = first_missing(&self.names, &message.names(), None)
        {
            tracing::warn!("{} of the schema {id} {lack}", message.name());
        }
    }

    fn writer(&self, id: u32) -> Result<Arc<Writer>> {
        let is_current = |own: &Arc<Writer>| !matches!(**own, Writer::Unusable(_, Some(until)) if until < Instant::now());
        let known = self.writers.lock().get(&id).cloned().filter(is_current);
        let (None, Some(registry)) = (&known, &self.registry) else {
            return known.ok_or_else(|| Error::failed("the format has no registry"));
        };
        let compile = |found: Registered| match self.format {
            MessageFormat::ProtobufConfluent(_) => found.protobuf().map(Writer::Protobuf),
            _ => {
                let schema = found.avro()?;
                let names = if schema.is_bare { &self.all } else { &self.names };
                let reader = DatumReader::new(&schema, Some(names))?;
                self.warn_of_missing(id, &schema, &reader);
                Ok(Writer::Avro(reader))
            }
        };
        let writer = Arc::new(match registry.by_id(id)?.map(compile) {
            Some(compiled) => compiled.unwrap_or_else(|error| {
                Writer::Unusable(format!("the schema {id}: {error}"), None)
            }),
            None => Writer::Unusable(
                format!(
                    "{} has no schema with the id {id}. Check that it is the writer's registry",
                    registry.name()
                ),
                Some(Instant::now() + UNKNOWN_FOR),
            ),
        });
        let mut writers = self.writers.lock();
        writers.retain(|_, own| is_current(own));
        writers.insert(id, Arc::clone(&writer));
        Ok(writer)
    }

    fn read_by(&self, id: u32, bodies: &[Body<'_>], out: &mut Typed) -> Result<()> {
        match &*self.writer(id)? {
            Writer::Avro(reader) => reader.read_messages(bodies, out),
            Writer::Unusable(problem, _) => out.refuse(bodies, problem),
            Writer::Protobuf(file) => {
                let (mut groups, mut indices) = (BTreeMap::<Vec<usize>, Vec<_>>::new(), Vec::new());
                for &(row, mut body) in bodies {
                    if ProtoFile::take_indices(&mut body, &mut indices).is_none() {
                        indices.clear();
                    }
                    match groups.get_mut(&indices) {
                        Some(group) => group.push((row, body)),
                        None => drop(groups.insert(indices.clone(), vec![(row, body)])),
                    }
                }
                for (indices, bodies) in groups {
                    let mut found = file.messages_at(&indices);
                    let is_of_table = |own: &MessageType| {
                        self.all.iter().any(|name| find_name(&own.names(), name).is_some())
                    };
                    if found.iter().any(is_of_table) {
                        found.retain(is_of_table);
                    }
                    match &found[..] {
                        [message] => {
                            self.warn_of_missing_in(id, message);
                            message.read_messages(&bodies, &self.wanted, out)?
                        }
                        [one, other, ..] => out.refuse(&bodies, &format!(
                            "the message is a {} or a {}, since producers differ on whether a map field counts as a nested message. \
                             In the schema {id}, declare the nested messages before the map fields",
                            one.name(),
                            other.name()
                        )),
                        [] => out.refuse(
                            &bodies,
                            &format!("the message does not name one of those in the schema {id}"),
                        ),
                    }
                }
            }
        }
        Ok(())
    }

    /// Decodes the parts of some messages, for a format that is binary.
    pub fn decode(&self, text: &[u8], parts: &[Span]) -> Result<Typed> {
        let (mut out, mut by_id) = (Typed::default(), BTreeMap::<u32, Vec<Body<'_>>>::new());
        for (row, part) in (0..).zip(parts).filter_map(|(row, part)| Some((row, part.of(text)?))) {
            match (part.split_first_chunk::<5>(), &self.registry) {
                (_, None) => by_id.entry(0).or_default().push((row, part)),
                (Some(([0, id @ ..], body)), _) => by_id.entry(u32::from_be_bytes(*id)).or_default().push((row, body)),
                _ => out.refuse(&[(row, part)], "the message does not start with a zero and the id of a schema, as those in Confluent's format do"),
            }
        }
        for (id, bodies) in by_id {
            match &self.format {
                MessageFormat::Protobuf(message) => {
                    message.read_messages(&bodies, &self.wanted, &mut out)?
                }
                _ => self.read_by(id, &bodies, &mut out)?,
            }
        }
        Ok(out)
    }

    /// The wanted columns of the parts of some messages.
    pub fn split(
        &self,
        text: &mut Vec<u8>,
        parts: &[Span],
        faults: &mut Vec<Fault>,
    ) -> Result<Vec<Raw>> {
        let (mut cells, is_json) = match self.format {
            MessageFormat::Json => (json::split_each(text, parts, &self.names), true),
            MessageFormat::Csv => {
                (csv::split_each(text, parts, self.dialect, &self.all, &self.names), false)
            }
            MessageFormat::Raw => {
                let column = |field: &Arc<Field>| match is_bytes(field.data_type()) {
                    true => Raw::Array(Arc::new(BinaryArray::from_iter(
                        parts.iter().map(|part| part.of(text)),
                    ))),
                    false => Raw::Text { cells: parts.into(), is_json: false },
                };
                return Ok(self.wanted.iter().map(column).collect());
            }
            _ => {
                let mut typed = self.decode(text, parts)?;
                faults.append(&mut typed.faults);
                return Ok(self.names.iter().map(|name| typed.column(name)).collect());
            }
        };
        if is_json {
            self.find_keyless(text, &mut cells);
        }
        faults.append(&mut cells.faults);
        Ok(cells.columns.into_iter().map(|cells| Raw::Text { cells, is_json }).collect())
    }
}
