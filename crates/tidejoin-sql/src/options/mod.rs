//! A table's `WITH` options, checked once and turned into a struct.

mod flink;
mod kafka;
mod message_format;

use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::datatypes::Field;
use datafusion_sql::sqlparser::tokenizer::Span;
use kafka::Settings;
pub(crate) use kafka::{idle_positions, metadata};
use tidejoin_connectors::{
    Destination, MessageFormat, Postgres, Secret, TableOptions, is_endless, is_on_s3, list_files,
};
use tidejoin_formats::{Changelog, Format, OnError, Quoting, find_encoding, suggestion};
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
    "csv.disable-quote-character",
    "csv.null-literal",
];
/// The driver's name is accepted, and has no use.
const JDBC: &[&str] =
    &["url", "table-name", "username", "password", "driver", "on-error", "scan.rows-per-second"];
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

/// The connector that the options name or imply, once their keys have been checked.
fn connector_of(given: &Settings<'_>) -> Checked<Option<&'static str>> {
    let connectors = ["filesystem", "kafka", "upsert-kafka", "jdbc", "print", "blackhole"];
    let named = given.get("connector").map(|setting| setting.choice(&connectors)).transpose()?;
    let implied = given
        .get("topic")
        .or(given.get("topic-pattern"))
        .map(|_| "kafka")
        .or(given.get("table-name").map(|_| "jdbc"));
    let connector = named.map(|index| connectors[index]).or(implied);
    check_keys(given.all, connector).map(|()| connector)
}

fn postgres(given: &Settings<'_>) -> Checked<Postgres> {
    let url = given.need("url")?;
    let mut postgres = Postgres::at(&url.value, &given.need("table-name")?.value)
        .map_err(|error| url.wrong(error))?;
    postgres.user = given.get("username").map(|user| user.value.clone()).or(postgres.user);
    postgres.password =
        given.get("password").map(|password| Secret(password.value.clone())).or(postgres.password);
    Ok(postgres)
}

/// The columns of a table that declares none, if it is on Kafka or in a database.
pub fn known_columns(
    settings: &[Setting],
    table: Span,
    base: &Path,
) -> Checked<Option<Vec<Field>>> {
    let given = Settings { all: settings, table };
    let columns = match connector_of(&given)? {
        Some("jdbc") => postgres(&given)?.columns().map(Some),
        Some(connector @ ("kafka" | "upsert-kafka")) => {
            let has_events = settings
                .iter()
                .any(|own| own.key.ends_with("format") && own.value.starts_with("debezium"));
            given.topics(connector != "kafka", base)?.registered_columns(has_events)
        }
        _ => Ok(None),
    };
    columns.map_err(|error| Mistake::new(table, error))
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
    let connector = connector_of(&given)?;
    let no_files = TableOptions { path: None, ..TableOptions::files(PathBuf::new(), Format::CSV) };
    let mut options = match connector {
        Some("print") => return Ok(TableOptions::written(Destination::Stdout, None)),
        Some("blackhole") => return Ok(TableOptions::written(Destination::Blackhole, None)),
        Some(connector @ ("kafka" | "upsert-kafka")) => {
            let kafka =
                given.kafka(columns, Some(primary_key).filter(|_| connector != "kafka"), base)?;
            let format = get("value.format").map_or_else(|| need("format"), Ok)?;
            let is_endless = kafka.end.is_none();
            TableOptions {
                format: Some(match kafka.value_format {
                    MessageFormat::Csv => Format::CSV,
                    MessageFormat::Json => Format::Json,
                    // Like those of a file of Avro, their values have types.
                    _ => Format::Avro,
                }),
                changelog: format
                    .value
                    .to_lowercase()
                    .starts_with("debezium")
                    .then_some(Changelog::Changes),
                is_endless,
                search_interval: is_endless.then_some(kafka::SEARCH_INTERVAL),
                kafka: Some(kafka),
                ..no_files
            }
        }
        Some("jdbc") => {
            let mut postgres = postgres(&given)?;
            postgres.key = primary_key.into();
            TableOptions { format: Some(Format::Json), postgres: Some(postgres), ..no_files }
        }
        _ => {
            let path = &need("path")?.value;
            let path = if path == "-" || is_on_s3(Path::new(path)) {
                path.into()
            } else {
                base.join(path.strip_prefix("file://").unwrap_or(path))
            };
            if !is_on_s3(&path) && need("path")?.value.trim_start_matches("file://").contains("://")
            {
                return Err(need("path")?.wrong("only local paths and s3:// are supported"));
            } else if is_on_s3(&path)
                && path
                    .iter()
                    .nth(1)
                    .is_some_and(|bucket| bucket.to_string_lossy().contains([':', '@']))
            {
                return Err(Mistake::new(
                    need("path")?.value_span,
                    "a bucket's name has no ':' or '@'. Give credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                ));
            } else if let Some(follow) = get("source.follow").filter(|_| is_on_s3(&path)) {
                return Err(follow.wrong("an object on S3 does not grow. To read new ones, set 'source.monitor-interval'"));
            }
            let format = match Format::of(&path) {
                None if get("format").is_some() => Format::CSV,
                None if is_on_s3(&path) && let Err(error) = list_files(&path) => {
return Err(need("path")?.wrong(format_args!("{error}. For a table that has no files yet, give its 'format'")));
}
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
    match setting.key.strip_prefix("value.").unwrap_or(&setting.key) {
        "format" if options.kafka.is_none() => {
            let csv = options
                .format
                .filter(|format| matches!(format, Format::Csv(_)))
                .unwrap_or(Format::CSV);
            let choice =
                setting.choice(&["csv", "json", "parquet", "debezium-json", "avro", "arrow"])?;
            options.format = Some(
                [csv, Format::Json, Format::Parquet, Format::Json, Format::Avro, Format::Arrow]
                    [choice],
            );
            options.changelog = (choice == 3).then_some(Changelog::Changes);
        }
        "encoding" => {
            options.encoding =
                find_encoding(&setting.value).map_err(|error| setting.wrong(error))?
        }
        "csv.field-delimiter" => options.separator = Some(setting.separator()?),
        "csv.disable-quote-character" => {
            options.quoting = if setting.flag()? { Quoting::Off } else { Quoting::On }
        }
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
    let of_formats = message_format::keys()
        .into_iter()
        .flat_map(|key| ["", "key.", "value."].map(|part| format!("{part}{key}")));
    let of_csv = ANY_SOURCE.iter().filter(|key| key.starts_with("csv."));
    let of_formats = Vec::from_iter(of_formats.chain(of_csv.map(|key| format!("value.{key}"))));
    let known = match connector {
        Some("kafka" | "upsert-kafka") => [
            &["connector"],
            kafka::KEYS,
            ANY_SOURCE,
            &Vec::from_iter(of_formats.iter().map(String::as_str)),
        ]
        .concat(),
        Some("jdbc") => [&["connector"], JDBC].concat(),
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
