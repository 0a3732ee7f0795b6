//! The options that say how the key and the value of a message are written.

use std::path::Path;

use tidejoin_connectors::{MessageFormat, Registry, Secret};
use tidejoin_formats::protobuf::ProtoFile;
use tidejoin_plan::{Checked, Mistake};

use super::kafka::Settings;
use crate::parse::Setting;

/// The formats of a key, or of a value in upsert-kafka. Any other value may be a change event too.
pub(super) const FORMATS: [&str; 7] =
    ["json", "csv", "raw", "avro", "avro-confluent", "protobuf", "protobuf-confluent"];
pub(super) const EVENT_FORMATS: [&str; 2] = ["debezium-json", "debezium-avro-confluent"];

/// The last two say only what the others imply.
const REGISTRY: [&str; 7] = [
    "url",
    "schema-registry.url",
    "subject",
    "basic-auth.user-info",
    "bearer-auth.token",
    "basic-auth.credentials-source",
    "bearer-auth.credentials-source",
];

/// The options of each format, without `key.` or `value.` before them.
pub(super) fn keys() -> Vec<String> {
    let formats =
        FORMATS.iter().chain(&EVENT_FORMATS).filter(|format| format.ends_with("-confluent"));
    let keys = formats.flat_map(|format| REGISTRY.map(|option| format!("{format}.{option}")));
    keys.chain(["protobuf.file".into(), "protobuf.message".into()]).collect()
}

impl Settings<'_> {
    /// The format that `setting` names among `choices`. `part` is `key` or `value`.
    pub(super) fn message_format(
        &self,
        part: &str,
        setting: &Setting,
        choices: &[&str],
        base: &Path,
    ) -> Checked<MessageFormat> {
        let name = choices[setting.choice(choices)?];
        let get = |option: &str| {
            self.get(&format!("{part}.{name}.{option}"))
                .or_else(|| self.get(&format!("{name}.{option}")))
        };
        let need = |option: &str| {
            let prefix = if setting.key == "format" { String::new() } else { format!("{part}.") };
            get(option).ok_or_else(|| {
                Mistake::new(
                    setting.value_span,
                    format!("this format needs the option '{prefix}{name}.{option}'"),
                )
            })
        };
        let registry = || {
            let (url, secret) =
                (get("schema-registry.url").map_or_else(|| need("url"), Ok)?, |option| {
                    get(option).map(|own| Secret(own.value.clone()))
                });
            let mut registry = Registry::at(&url.value).map_err(|error| url.wrong(error))?;
            // A subject with no prefix is that of the value.
            registry.subject = get("subject")
                .filter(|own| part == "value" || own.key.starts_with(part))
                .map(|own| own.value.clone());
            (registry.user_info, registry.token) = (
                secret("basic-auth.user-info").or(registry.user_info),
                secret("bearer-auth.token"),
            );
            Ok::<_, Mistake>(registry)
        };
        Ok(match name {
            "csv" => MessageFormat::Csv,
            "raw" => MessageFormat::Raw,
            "avro" => MessageFormat::Avro,
            "avro-confluent" | "debezium-avro-confluent" => {
                MessageFormat::AvroConfluent(registry()?)
            }
            "protobuf-confluent" => MessageFormat::ProtobufConfluent(registry()?),
            "protobuf" => {
                let (file, message) = (need("file")?, need("message")?);
                let compiled =
                    ProtoFile::open(&base.join(&file.value)).map_err(|error| file.wrong(error))?;
                MessageFormat::Protobuf(
                    compiled.message(&message.value).map_err(|error| message.wrong(error))?,
                )
            }
            _ => MessageFormat::Json,
        })
    }
}
