//! A table's `WITH` options, checked once and turned into a struct.

mod flink;
mod kafka;

use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion_sql::sqlparser::tokenizer::Span;
use kafka::Settings;
pub(crate) use kafka::metadata;
use tidejoin_connectors::{Destination, TableOptions, is_endless, list_files};
use tidejoin_formats::{Changelog, Format, OnError, find_encoding, suggestion};
use tidejoin_graph::parse_duration;
use tidejoin_plan::{Checked, Mistake};

use crate::parse::Setting;

const ANY_SOURCE: &[&str] = &[
    "format",
    "on-error",
    "scan.late.max-fraction",
    "scan.rows-per-second",
    "scan.watermark.idle-timeout",
    "scan.watermark.max-ahead",
    "csv.field-delimiter",
    "csv.null-literal",
];
const FILESYSTEM: &[&str] =
    &["path", "encoding", "scan.watermark.measure", "source.follow", "source.monitor-interval"];

impl Setting {
    pub fn wrong(&self, problem: impl std::fmt::Display) -> Mistake {
        Mistake::new(self.value_span, format!("'{}': {problem}", self.key))
    }

    /// The index of the value among `choices`.
    pub fn choice(&self, choices: &[&str]) -> Checked<usize> {
        let found = choices.iter().position(|choice| choice.eq_ignore_ascii_case(&self.value));
        found.ok_or_else(|| {
            self.wrong(format_args!(
                "'{}' is not known. {}",
                self.value,
                suggestion(&self.value, choices)
            ))
        })
    }

    fn flag(&self) -> Checked<bool> {
        Ok(self.choice(&["false", "true"])? == 1)
    }

    fn duration(&self) -> Checked<i64> {
        let nanos = parse_duration(&self.value).map_err(|error| self.wrong(error))?;
        if nanos < 0 { Err(self.wrong("it cannot be negative")) } else { Ok(nanos) }
    }

    pub fn period(&self) -> Checked<Duration> {
        self.duration().map(|nanos| Duration::from_nanos(nanos as u64))
    }

    /// Reads `1000000`, `500 MB` or `2GiB`. As in Flink, a unit is a power of 1,024 however it is spelled.
    pub fn bytes(&self) -> Checked<usize> {
        tidejoin_graph::parse_size(&self.value).map_err(|error| self.wrong(error))
    }

    fn rate(&self) -> Checked<f64> {
        let rate = self.value.trim().parse().ok().filter(|rate| (0.001..=1e12).contains(rate));
        rate.ok_or_else(|| self.wrong("give a number above zero, such as 1000"))
    }

    fn fraction(&self) -> Checked<f64> {
        let fraction =
            self.value.trim().parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
        fraction.ok_or_else(|| self.wrong("give a number from 0 to 1, such as 0.01"))
    }

    fn separator(&self) -> Checked<u8> {
        match self.value.as_bytes() {
            br"\t" => Ok(b'\t'),
            [byte] if !b"\"\r\n ".contains(byte) => Ok(*byte),
            _ => Err(self.wrong("give one ASCII character that is not a quote or a space")),
        }
    }
}

/// Reads the options of the table whose name is at `table`, and whose records have `columns`.
/// Relative paths start at `base`.
pub fn parse(
    settings: &[Setting],
    table: Span,
    columns: &[String],
    primary_key: &[String],
    base: &Path,
) -> Checked<TableOptions> {
    let given = Settings { all: settings, table };
    let (get, need) = (|key| given.get(key), |key| given.need(key));
    let connectors = ["filesystem", "kafka", "upsert-kafka", "print", "blackhole"];
    let connector = get("connector")
        .map(|setting| setting.choice(&connectors))
        .transpose()?
        .map(|at| connectors[at])
        .or(get("topic").map(|_| "kafka"));
    check_keys(settings, connector)?;
    let no_files = TableOptions { path: None, ..TableOptions::files(PathBuf::new(), Format::CSV) };
    let mut options = match connector {
        Some("print") => return Ok(TableOptions::written(Destination::Stdout, None)),
        Some("blackhole") => return Ok(TableOptions::written(Destination::Blackhole, None)),
        Some(connector @ ("kafka" | "upsert-kafka")) => {
            let kafka = given.kafka(columns, Some(primary_key).filter(|_| connector != "kafka"))?;
            let formats = &["csv", "json", "debezium-json"][..if kafka.is_upsert { 2 } else { 3 }];
            get("value.format").map_or_else(|| need("format"), Ok)?.choice(formats)?;
            let is_endless = kafka.end.is_none();
            TableOptions {
                is_endless,
                search_interval: is_endless.then_some(kafka::SEARCH_INTERVAL),
                kafka: Some(kafka),
                ..no_files
            }
        }
        _ => {
            let path = &need("path")?.value;
            let path = if path == "-" {
                path.into()
            } else {
                base.join(path.strip_prefix("file://").unwrap_or(path))
            };
            if need("path")?.value.trim_start_matches("file://").contains("://") {
                return Err(need("path")?.wrong("only local paths are supported"));
            }
            let format = match Format::of(&path) {
                None if get("format").is_some() => Format::CSV,
                named => named.or_else(|| Format::of(list_files(&path).ok()?.first()?)).ok_or_else(|| {
                    Mistake::new(table, "this table needs the option 'format', since the names of its files do not give one")
                })?,
            };
            TableOptions::files(path, format)
        }
    };
    Mistake::all(settings.iter().map(|setting| apply(&mut options, setting)))?;
    if let (Some(Format::Csv(separator)), Some(chosen)) = (&mut options.format, options.separator) {
        *separator = chosen;
    }
    if options.kafka.as_ref().is_some_and(|kafka| kafka.is_upsert) {
        options.changelog = Some(Changelog::Upserts);
    }
    options.kafka.iter_mut().for_each(|kafka| kafka.idle_timeout = options.idle_timeout);
    Ok(options)
}

fn apply(options: &mut TableOptions, setting: &Setting) -> Checked<()> {
    match setting.key.as_str() {
        "format" | "value.format" => {
            let csv = options
                .format
                .filter(|format| matches!(format, Format::Csv(_)))
                .unwrap_or(Format::CSV);
            let choice = setting.choice(&["csv", "json", "parquet", "debezium-json"])?;
            options.format = Some([csv, Format::Json, Format::Parquet, Format::Json][choice]);
            options.changelog = (choice == 3).then_some(Changelog::Changes);
        }
        "encoding" => {
            options.encoding =
                find_encoding(&setting.value).map_err(|error| setting.wrong(error))?
        }
        "csv.field-delimiter" => options.separator = Some(setting.separator()?),
        "csv.null-literal" => options.null_literal = Some(setting.value.clone()),
        "on-error" => {
            options.on_error =
                [OnError::Fail, OnError::Reject][setting.choice(&["fail", "reject"])?]
        }
        "scan.late.max-fraction" => options.max_late_fraction = Some(setting.fraction()?),
        "scan.watermark.max-ahead" => options.max_ahead = Some(setting.duration()?),
        "scan.watermark.measure" => options.measure = setting.flag()?,
        "scan.rows-per-second" => options.rows_per_second = Some(setting.rate()?),
        "scan.watermark.idle-timeout" => {
            options.idle_timeout = Some(setting.period()?).filter(|timeout| !timeout.is_zero())
        }
        "scan.topic-partition-discovery.interval" => {
            options.search_interval = Some(setting.period()?)
                .filter(|interval| !interval.is_zero() && options.is_endless);
        }
        "source.monitor-interval" => {
            options.search_interval = Some(setting.period()?.max(Duration::from_millis(10)))
                .filter(|_| !options.path.as_deref().is_some_and(is_endless));
            options.is_endless = true;
        }
        "source.follow" => {
            options.follow = setting.flag()?;
            options.is_endless |= options.follow;
        }
        _ => {}
    }
    Ok(())
}

fn check_keys(settings: &[Setting], connector: Option<&str>) -> Checked<()> {
    let known = match connector {
        Some("kafka" | "upsert-kafka") => [&["connector"], kafka::KEYS, ANY_SOURCE].concat(),
        Some("print" | "blackhole") => vec!["connector"],
        _ => [&["connector"], FILESYSTEM, ANY_SOURCE].concat(),
    };
    let check = |(index, Setting { key, key_span, .. }): (usize, &Setting)| {
        let is_open_ended =
            matches!(connector, Some("kafka" | "upsert-kafka")) && key.starts_with("properties.");
        let problem = match flink::advice(key) {
            Some(advice) => format!("there is no option '{key}'. {advice}"),
            None if !known.contains(&key.as_str()) && !is_open_ended => {
                format!("there is no option '{key}'. {}", suggestion(key, &known))
            }
            None if settings[..index].iter().any(|earlier| earlier.key == *key) => {
                format!("the option '{key}' is given twice")
            }
            None => return Ok(()),
        };
        Err(Mistake::new(*key_span, problem))
    };
    Mistake::all(settings.iter().enumerate().map(check))
}
