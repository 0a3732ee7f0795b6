//! A writer's schema, made ready for the decoder.

use std::collections::HashMap;

use serde_json::{Value, json};
use tidejoin_operators::{Error, Result};

/// The types of Debezium and Kafka Connect that have no `logicalType`, and the one that each means.
const CONNECT_TYPES: [(&str, &str); 6] = [
    ("io.debezium.time.Date", "date"),
    ("io.debezium.time.Time", "time-millis"),
    ("io.debezium.time.MicroTime", "time-micros"),
    ("io.debezium.time.Timestamp", "local-timestamp-millis"),
    ("io.debezium.time.MicroTimestamp", "local-timestamp-micros"),
    ("io.debezium.time.NanoTimestamp", "local-timestamp-nanos"),
];

/// A record that defines all the types that it names.
#[derive(Clone, Debug)]
pub struct WriterSchema {
    pub(super) record: Value,
    /// Whether the writer's schema is not a record, but the type of this one's only field.
    pub is_bare: bool,
    /// Those of its fields.
    pub names: Vec<String>,
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.into()
    } else {
        format!("{namespace}.{name}")
    }
}

/// The full name that a schema defines, within a namespace.
fn defined_name(schema: &Value, namespace: &str) -> Option<String> {
    Some(full_name(schema["name"].as_str()?, schema["namespace"].as_str().unwrap_or(namespace)))
}

/// Puts each referenced type in the place of its first mention, and settles the logical types.
fn complete(schema: &mut Value, namespace: &str, referenced: &mut HashMap<String, Value>) {
    if let Some(mut definition) =
        schema.as_str().and_then(|name| referenced.remove(&full_name(name, namespace)))
    {
        complete(&mut definition, "", referenced);
        *schema = definition;
    } else if let Value::Array(union) = schema {
        union.iter_mut().for_each(|member| complete(member, namespace, referenced));
    } else if schema.is_object() {
        let name = defined_name(schema, namespace);
        let namespace =
            name.as_deref().map_or(namespace, |name| name.rsplit_once('.').unwrap_or_default().0);
        if let Some((_, logical)) =
            CONNECT_TYPES.iter().find(|(name, _)| schema["connect.name"] == *name)
        {
            schema["logicalType"] = json!(logical);
        } else if schema["logicalType"] == "uuid" && schema["type"] == "string" {
            // It stays text, so that one that is not a UUID can still be read.
            *schema = json!("string");
        }
        for key in ["items", "values"] {
            schema
                .get_mut(key)
                .into_iter()
                .for_each(|inner| complete(inner, namespace, referenced));
        }
        let fields = schema.get_mut("fields").and_then(Value::as_array_mut);
        for field in fields.into_iter().flatten().filter_map(Value::as_object_mut) {
            // Only a reader's defaults have a use, and many writers' are not valid.
            field.remove("default");
            field
                .get_mut("type")
                .into_iter()
                .for_each(|inner| complete(inner, namespace, referenced));
        }
    }
}

impl WriterSchema {
    /// `references` are the schemas that define the types that it names.
    pub fn parse<'a>(text: &str, references: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let parse = |text: &str| {
            serde_json::from_str::<Value>(text)
                .map_err(|error| Error::failed(format!("it is not an Avro schema ({error})")))
        };
        let mut referenced = HashMap::new();
        for reference in references {
            let definition = parse(reference)?;
            referenced.extend(defined_name(&definition, "").map(|name| (name, definition)));
        }
        let mut record = parse(text)?;
        complete(&mut record, "", &mut referenced);
        let is_bare = record["type"] != "record";
        if is_bare {
            record = json!({"type": "record", "name": "Bare", "fields": [{"name": "value", "type": record}]});
        }
        let fields = record["fields"].as_array().into_iter().flatten();
        let names = fields.map(|field| field["name"].as_str().unwrap_or_default().into()).collect();
        Ok(Self { record, is_bare, names })
    }
}
