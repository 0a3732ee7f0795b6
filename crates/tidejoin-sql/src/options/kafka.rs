//! The options of a table on Kafka, spelled as in Flink.

use std::time::Duration;

use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_connectors::{Kafka, KeyFormat, Metadata, Position};
use tidejoin_formats::{find_name, suggestion};
use tidejoin_plan::{Checked, Mistake};

use crate::parse::Setting;

pub(super) const KEYS: &[&str] = &[
    "topic",
    "key.fields",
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

const METADATA: [(&str, Metadata); 5] = [
    ("topic", Metadata::Topic),
    ("partition", Metadata::Partition),
    ("offset", Metadata::Offset),
    ("timestamp", Metadata::Timestamp),
    ("timestamp-type", Metadata::TimestampType),
];

/// The fact that `METADATA FROM 'key'` names.
pub(crate) fn metadata(key: &str, span: Span) -> Checked<Metadata> {
    let keys = METADATA.map(|(key, _)| key);
    let unknown = || {
        Mistake::new(span, format!("a message has no metadata '{key}'. {}", suggestion(key, &keys)))
    };
    find_name(&keys, key).map(|at| METADATA[at].1).ok_or_else(unknown)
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

    /// `columns` are those that a message's key and value hold. A table of upserts has a `primary_key`.
    pub fn kafka(&self, columns: &[String], primary_key: Option<&[String]>) -> Checked<Kafka> {
        let mut kafka = Kafka {
            topics: list(self.need("topic")?).map(String::from).collect(),
            ..Kafka::default()
        };
        kafka.topics.sort();
        kafka.topics.dedup();
        if kafka.topics.is_empty() {
            return Err(self.need("topic")?.wrong("give a name, or several with ; between them"));
        }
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
        kafka.key_format = [KeyFormat::Json, KeyFormat::Csv, KeyFormat::Raw]
            [self.choice("key.format", &["json", "csv", "raw"])?];
        if kafka.key_format == KeyFormat::Raw && kafka.key_columns.len() != 1 {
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
        if self.choice("sink.delivery-guarantee", &["at-least-once", "none", "exactly-once"])? == 2
        {
            kafka.transactions = Some(
                self.get("sink.transactional-id-prefix")
                    .map_or("tidejoin".into(), |prefix| prefix.value.clone()),
            );
        }
        Ok(kafka)
    }
}
