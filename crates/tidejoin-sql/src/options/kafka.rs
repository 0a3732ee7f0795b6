//! The options of a table on Kafka, spelled as in Flink.

use std::path::Path;
use std::time::Duration;

use datafusion_sql::sqlparser::tokenizer::Span;
use regex::Regex;
use tidejoin_connectors::{Kafka, MessageFormat, Metadata, Position};
use tidejoin_formats::{find_name, suggestion};
use tidejoin_plan::{Checked, Mistake};

use super::message_format::{EVENT_FORMATS, FORMATS};
use crate::parse::Setting;

pub(super) const KEYS: &[&str] = &[
    "topic",
    "topic-pattern",
    "key.fields",
    "key.fields-prefix",
    "key.format",
    "value.format",
    "value.fields-include",
    "scan.bounded.mode",
    "scan.bounded.specific-offsets",
    "scan.bounded.timestamp-millis",
    "scan.on-missing-offset",
    "scan.startup.mode",
    "scan.startup.specific-offsets",
    "scan.startup.timestamp-millis",
    "scan.topic-partition-discovery.interval",
    "sink.delivery-guarantee",
    "sink.transactional-id-prefix",
];

/// How often to look for new partitions, unless told.
pub(super) const SEARCH_INTERVAL: Duration = Duration::from_secs(1);

const METADATA: [(&str, Metadata); 6] = [
    ("topic", Metadata::Topic),
    ("partition", Metadata::Partition),
    ("offset", Metadata::Offset),
    ("timestamp", Metadata::Timestamp),
    ("timestamp-type", Metadata::TimestampType),
    ("headers", Metadata::Headers),
];

/// The fact that `METADATA FROM 'key'` names.
pub(crate) fn metadata(key: &str, span: Span) -> Checked<Metadata> {
    let keys = METADATA.map(|(key, _)| key);
    let unknown = || {
        Mistake::new(span, format!("a message has no metadata '{key}'. {}", suggestion(key, &keys)))
    };
    find_name(&keys, key).map(|at| METADATA[at].1).ok_or_else(unknown)
}

/// A warning for each time or list of offsets that its mode does not use.
pub(crate) fn idle_positions(all: &[Setting]) -> impl Iterator<Item = String> {
    all.iter().filter_map(|Setting { key, .. }| {
        let (prefix, mode) = match key.rsplit_once('.')? {
            (prefix, "timestamp-millis") => (prefix, "timestamp"),
            (prefix, mode @ "specific-offsets") => (prefix, mode),
            _ => return None,
        };
        let is_chosen = |own: &Setting| {
            own.key == format!("{prefix}.mode") && own.value.eq_ignore_ascii_case(mode)
        };
        (!all.iter().any(is_chosen))
            .then(|| format!("'{key}' has no effect without '{prefix}.mode' = '{mode}'"))
    })
}

fn list(setting: &Setting) -> impl Iterator<Item = &str> {
    setting.value.split(';').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) struct Settings<'a> {
    pub all: &'a [Setting],
    pub table: Span,
}

impl Settings<'_> {
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.all.iter().find(|setting| setting.key == key)
    }

    pub fn need(&self, key: &str) -> Checked<&Setting> {
        self.get(key)
            .ok_or_else(|| Mistake::new(self.table, format!("this table needs the option '{key}'")))
    }

    /// The index of an option's value among `choices`, of which the first is the default.
    fn choice(&self, key: &str, choices: &[&str]) -> Checked<usize> {
        self.get(key).map_or(Ok(0), |setting| setting.choice(choices))
    }

    /// The position that the options starting with `prefix` give, in one of their `modes`.
    fn position(&self, prefix: &str, modes: &[&str]) -> Checked<Option<Position>> {
        let option = |name: &str| self.need(&format!("{prefix}.{name}"));
        Ok(Some(match modes[self.choice(&format!("{prefix}.mode"), modes)?] {
            "unbounded" => return Ok(None),
            "earliest-offset" => Position::Earliest,
            "latest-offset" => Position::Latest,
            "group-offsets" if option("mode").is_err() => Position::Group,
            "group-offsets" => self.need("properties.group.id").map(|_| Position::Group)?,
            "timestamp" => {
                let setting = option("timestamp-millis")?;
                let millis = setting.value.trim().parse().ok().filter(|millis| *millis >= 0);
                Position::Timestamp(
                    millis
                        .ok_or_else(|| setting.wrong("give a number of milliseconds since 1970"))?,
                )
            }
            _ => {
                let setting = option("specific-offsets")?;
                let offsets = list(setting).map(|item| {
                    let item = item.replace(' ', "");
                    let (partition, offset) =
                        item.strip_prefix("partition:")?.split_once(",offset:")?;
                    Some((
                        partition.parse().ok()?,
                        offset.parse().ok().filter(|offset| *offset >= 0)?,
                    ))
                });
                let offsets = offsets.collect::<Option<_>>();
                Position::Offsets(offsets.ok_or_else(|| {
                    setting.wrong("write it as partition:0,offset:42;partition:1,offset:300")
                })?)
            }
        }))
    }

    /// The topics, and how their values are written.
    pub fn topics(&self, is_upsert: bool, base: &Path) -> Checked<Kafka> {
        let mut kafka = Kafka::default();
        match (self.get("topic-pattern"), self.get("topic")) {
            (Some(pattern), Some(_)) => return Err(pattern.wrong("give either this or 'topic'")),
            (Some(pattern), None) => {
                let whole = Regex::new(&pattern.value)
                    .and_then(|_| Regex::new(&format!("^(?:{})$", pattern.value)));
                kafka.pattern = Some(whole.map_err(|error| pattern.wrong(error))?);
            }
            (None, _) => {
                kafka.topics = list(self.need("topic")?).map(String::from).collect();
                kafka.topics.sort();
                kafka.topics.dedup();
                if kafka.topics.is_empty() {
                    return Err(self
                        .need("topic")?
                        .wrong("give a name, or several with ; between them"));
                }
            }
        }
        let formats = [&FORMATS[..], if is_upsert { &[] } else { &EVENT_FORMATS }].concat();
        let format = self.get("value.format").map_or_else(|| self.need("format"), Ok)?;
        Ok(Kafka { value_format: self.message_format("value", format, &formats, base)?, ..kafka })
    }

    /// `columns` are those that a message's key and value hold. A table of upserts has a `primary_key`.
    pub fn kafka(
        &self,
        columns: &[String],
        primary_key: Option<&[String]>,
        base: &Path,
    ) -> Checked<Kafka> {
        let mut kafka = self.topics(primary_key.is_some(), base)?;
        let properties = self.all.iter().filter_map(|setting| {
            Some((setting.key.strip_prefix("properties.")?.into(), setting.value.clone()))
        });
        kafka.properties.0.extend(properties);
        let modes =
            ["group-offsets", "earliest-offset", "latest-offset", "timestamp", "specific-offsets"];
        kafka.start = self.position("scan.startup", &modes)?.unwrap_or_default();
        kafka.end = self.position(
            "scan.bounded",
            &["unbounded", "latest-offset", "group-offsets", "timestamp", "specific-offsets"],
        )?;
        kafka.skips_missing = self.choice("scan.on-missing-offset", &["fail", "skip"])? == 1;
        if let Some(setting) = self.get("key.fields") {
            let column = |name| {
                let unknown = || {
                    setting.wrong(format_args!(
                        "there is no column '{name}'. {}",
                        suggestion(name, columns)
                    ))
                };
                find_name(columns, name).map(|at| columns[at].clone()).ok_or_else(unknown)
            };
            kafka.key_columns = list(setting).map(column).collect::<Checked<_>>()?;
        }
        if let Some(key) = primary_key {
            let stored: Option<Vec<_>> =
                key.iter().map(|name| Some(columns[find_name(columns, name)?].clone())).collect();
            let problem = "upsert-kafka needs a PRIMARY KEY (...) NOT ENFORCED of columns that its messages hold";
            kafka.key_columns = stored
                .filter(|key| !key.is_empty())
                .ok_or_else(|| Mistake::new(self.table, problem))?;
            if let Some(setting) = self.get("key.fields") {
                return Err(
                    setting.wrong("the key of upsert-kafka is its PRIMARY KEY. Leave this out")
                );
            }
            // The table is whole only if every message is read.
            kafka.start = if self.get("scan.startup.mode").is_some() {
                kafka.start
            } else {
                Position::Earliest
            };
            kafka.is_upsert = true;
        }
        if let Some(setting) = self.get("key.format") {
            kafka.key_format = self.message_format("key", setting, &FORMATS, base)?;
        }
        if matches!(kafka.key_format, MessageFormat::Raw) && kafka.key_columns.len() != 1 {
            return Err(self
                .need("key.format")?
                .wrong("a raw key is one column. Name it in 'key.fields'"));
        }
        let has_all = self.choice("value.fields-include", &["ALL", "EXCEPT_KEY"])? == 0;
        kafka.value_columns = columns
            .iter()
            .filter(|name| has_all || !kafka.key_columns.contains(name))
            .cloned()
            .collect();
        if let Some(setting) = self.get("key.fields-prefix") {
            let prefix = setting.value.to_lowercase();
            if let Some(name) =
                kafka.key_columns.iter().find(|name| !name.to_lowercase().starts_with(&prefix))
            {
                return Err(setting
                    .wrong(format_args!("{name} is in the key, and does not start with that")));
            } else if has_all {
                return Err(setting.wrong("this needs 'value.fields-include' = 'EXCEPT_KEY'"));
            }
            kafka.key_prefix = prefix;
        }
        self.check_fields(&kafka)?;
        let guarantee = "sink.delivery-guarantee";
        let is_exactly_once =
            self.choice(guarantee, &["at-least-once", "none", "exactly-once"])? == 2;
        kafka.is_exactly_once = self.get(guarantee).map(|_| is_exactly_once);
        kafka.transaction_prefix = self
            .get("sink.transactional-id-prefix")
            .map_or("tidejoin".into(), |prefix| prefix.value.clone());
        Ok(kafka)
    }

    /// Fails if the formats have no place for some column.
    fn check_fields(&self, kafka: &Kafka) -> Checked<()> {
        let wrong = |problem: String| Err(Mistake::new(self.table, problem));
        if matches!(kafka.value_format, MessageFormat::Raw) && kafka.value_columns.len() != 1 {
            return wrong("a raw value is one column. Declare just one, beside any of the key and of METADATA, and with a key set 'value.fields-include' = 'EXCEPT_KEY'".into());
        }
        let keys =
            Vec::from_iter(kafka.key_columns.iter().map(|name| kafka.key_field(name).to_owned()));
        for (format, columns) in
            [(&kafka.key_format, &keys), (&kafka.value_format, &kafka.value_columns)]
        {
            if let MessageFormat::Protobuf(message) = format
                && let Some(name) =
                    columns.iter().find(|name| find_name(&message.names(), name).is_none())
            {
                return wrong(format!(
                    "{} has no field '{name}'. {}",
                    message.name(),
                    suggestion(name, &message.names())
                ));
            }
        }
        Ok(())
    }
}
