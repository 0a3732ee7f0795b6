//! Tables whose columns are not declared: those of `CREATE TABLE`, and the quoted paths of a query.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, Field};
use datafusion_sql::sqlparser::ast::{
    FunctionArg, FunctionArgExpr, Ident, Spanned, TableAlias, TableFactor,
};
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_connectors::Source;
use tidejoin_connectors::{
    Inference, InferredColumn, TableOptions, WhyText, is_endless, list_files,
};
use tidejoin_formats::names::printable;
use tidejoin_formats::{Format, OnError, TimeSpelling, numbered_name};
use tidejoin_graph::Fingerprint;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{Checked, Mistake};

use super::catalog::Catalog;
use super::declare::REMEDIES;
use super::interval::text_of;
use crate::parse::{ColumnKind, CreateTable};

/// The columns that each table's files were found to have. A job may be planned several times.
pub(crate) type Surveys = Arc<Mutex<BTreeMap<String, Vec<InferredColumn>>>>;

/// For the tables that are to have an event time, the index of its column.
pub(crate) type EventTimes = BTreeMap<usize, usize>;

const READERS: [(&str, Format); 9] = [
    ("read_arrow", Format::Arrow),
    ("read_avro", Format::Avro),
    ("read_parquet", Format::Parquet),
    ("read_csv", Format::CSV),
    ("read_csv_auto", Format::CSV),
    ("read_json", Format::Json),
    ("read_json_auto", Format::Json),
    ("read_ndjson", Format::Json),
    ("parquet_scan", Format::Parquet),
];

/// A job that calls one of these needs no telling that its times have a pattern.
const PATTERN_READERS: [&str; 4] = ["strptime", "to_timestamp", "to_timestamp_ltz", "to_date"];

fn survey(options: &TableOptions) -> Result<Vec<InferredColumn>> {
    let can_be_surveyed = |path: &&Path| !is_endless(path) && options.changelog.is_none();
    let (path, files) = match (&options.data_frame, options.path.as_deref().filter(can_be_surveyed))
    {
        (Some(rows), _) => (Path::new(&rows.name), vec![PathBuf::new()]),
        (None, Some(path)) => (path, list_files(path)?),
        (None, None) => {
            return Err(Error::invalid(
                "only files of rows can have their columns inferred. Declare this table's columns, in CREATE TABLE",
            ));
        }
    };
    let inference = Inference {
        path,
        layout: &options.layout(Vec::new(), &REMEDIES),
        spelling: &TimeSpelling::default(),
        takes_null_times: true,
        skips_faults: options.on_error == OnError::Reject,
        is_as_first_released: false,
    };
    match inference.of_files(&files)?.columns {
        none if none.is_empty() && options.format == Some(Format::Json) => Err(Error::invalid(
            "it is empty, or its rows are not objects, so its columns are not known. From pandas, write to_json(orient='records')"
        ).at(path.display())),
        none if none.is_empty() => {
            Err(Error::invalid("it is empty, so its columns are not known").at(path.display()))
        }
        columns => Ok(columns),
    }
}

/// Columns for a `CREATE TABLE`. Of names that differ only in case, the later ones get a number.
pub(super) fn undeclared(fields: impl IntoIterator<Item = Field>) -> Vec<(Ident, ColumnKind)> {
    let mut taken = HashSet::new();
    let columns = fields.into_iter().map(|field| {
        let name = numbered_name(field.name(), |name| taken.insert(name.to_lowercase()));
        (Ident::new(name), ColumnKind::Inferred(field))
    });
    columns.collect()
}

fn order_subject(table: &str) -> String {
    format!("the order of the columns of {}", table.to_lowercase())
}

/// A column's name, with no tab in it.
fn listed_name(column: &InferredColumn) -> String {
    printable(column.field.name())
}

impl Catalog {
    /// Records the order of inferred columns. Later runs keep it, whichever file then comes first.
    pub fn describe_inferred(&self, fingerprint: &mut Fingerprint) {
        for (table, columns) in &*self.surveys.lock().unwrap_or_else(PoisonError::into_inner) {
            let (subject, mut seen) = (order_subject(table), HashSet::new());
            let old = self.saved.note(&subject).into_iter().flat_map(|order| order.split('\t'));
            let names = old.map(String::from).chain(columns.iter().map(listed_name));
            let names = Vec::from_iter(names.filter(|name| seen.insert(name.clone())));
            fingerprint.add_note(&subject, names.join("\t"));
        }
    }

    /// Why the inferred columns that the job names are text, as far as they could be taken for numbers.
    pub(super) fn why_no_numbers(&self) -> Vec<String> {
        let surveys = self.surveys.lock().unwrap_or_else(PoisonError::into_inner);
        let causes = surveys.iter().flat_map(|(table, columns)| {
            let named = columns.iter().filter(|column| self.spellings.has(column.field.name()));
            named.filter_map(move |column| {
                let why = column.why_text.as_ref().filter(|why| !why.is_warning)?;
                Some(format!("{table}: {}", why.message))
            })
        });
        causes.collect()
    }

    /// Whether the files of any table have a column of this name that passes the test.
    pub(super) fn has_inferred(&self, name: &str, test: fn(&InferredColumn) -> bool) -> bool {
        let surveys = self.surveys.lock().unwrap_or_else(PoisonError::into_inner);
        surveys.values().flatten().any(|own| test(own) && own.field.name().to_lowercase() == name)
    }

    /// Puts the columns of the table's files before any that it computes, and returns them.
    pub fn infer_columns(
        &self,
        table: &mut CreateTable,
        options: &TableOptions,
    ) -> Checked<Vec<InferredColumn>> {
        let mut surveys = self.surveys.lock().unwrap_or_else(PoisonError::into_inner);
        let mut found = match surveys.get(&table.name.value) {
            Some(known) => known.clone(),
            None => survey(&TableOptions { cancel: self.cancel.clone(), ..options.clone() })
                .map_err(|error| Mistake::new(table.name.span, error))?,
        };
        surveys.insert(table.name.value.clone(), found.clone());
        if let Some(order) = self.saved.note(&order_subject(&table.name.value)) {
            let places = HashMap::<_, _>::from_iter(order.split('\t').zip(0..));
            found.sort_by_cached_key(|column| {
                places.get(&*listed_name(column)).unwrap_or(&usize::MAX)
            });
        }
        let has_pattern = PATTERN_READERS.iter().any(|name| self.spellings.has(name));
        for InferredColumn { field, why_text, needs_pattern, .. } in &found {
            let is_due = || self.spellings.has(field.name()) && !(*needs_pattern && has_pattern);
            if let Some(WhyText { message: why, is_warning: true }) = why_text
                && is_due()
            {
                self.warn(format!("{}: {why}", options.path.clone().unwrap_or_default().display()));
            }
        }
        let fields = found.iter().map(|InferredColumn { field, query_type, .. }| {
            let has_zone = !self.settings.clock.zone.is_utc();
            let own =
                if has_zone { self.settings.localized(query_type) } else { query_type.clone() };
            match own {
                // The marks of such a column say that it holds UUIDs or intervals.
                DataType::FixedSizeBinary(_) => field.clone(),
                _ => Field::new(field.name(), own, true),
            }
        });
        let columns = undeclared(fields);
        let place = options.path.as_deref().map(Path::to_string_lossy);
        let names = Vec::from_iter(columns.iter().map(|(name, _)| name.value.clone()));
        self.warn_of_namesakes(&names, place.as_deref().unwrap_or(&table.name.value));
        table.columns.splice(..0, columns);
        Ok(found)
    }

    /// Warns if the job spells a name as a later column did before it got a number, since it gets the first.
    pub(super) fn warn_of_namesakes(&self, columns: &[String], place: &str) {
        let names =
            HashMap::<_, _>::from_iter(columns.iter().map(|name| (name.to_lowercase(), name)));
        for numbered in columns {
            if let Some((name, number)) = numbered.rsplit_once('_')
                && number.parse::<usize>().is_ok()
                && let Some(first) = names.get(&name.to_lowercase()).filter(|first| **first != name)
                && self.spellings.has_exactly(name)
            {
                self.warn(format!(
                    "{place}: names match in any letter case, so {name} is the column {first}. The other one is {numbered}"
                ));
            }
        }
    }

    /// The path that a relation names, where that is, and its format if the relation gives it.
    fn path_of(&self, relation: &TableFactor) -> Checked<Option<(String, Span, Option<Format>)>> {
        let TableFactor::Table { name, args, .. } = relation else { return Ok(None) };
        let [Some(name)] = Vec::from_iter(name.0.iter().map(|part| part.as_ident()))[..] else {
            return Ok(None);
        };
        let Some(arguments) = args else {
            let path = self.spellings.of(name);
            let is_path = name.quote_style == Some('\'')
                || (name.quote_style.is_some() && Format::of(Path::new(&path)).is_some());
            return Ok((is_path && !self.has(&name.value)).then_some((path, name.span, None)));
        };
        let Some((_, format)) = READERS.iter().find(|(reader, _)| *reader == name.value) else {
            return Ok(None);
        };
        match &arguments.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(path))]
                if let Some(text) = text_of(path) =>
            {
                Ok(Some((text, path.span(), Some(*format))))
            }
            _ => Err(Mistake::new(
                name.span,
                format!(
                    "{name} takes one path in quotes, which may be a glob. For options, put CREATE TABLE t WITH ('path' = ...); before the query"
                ),
            )),
        }
    }

    /// Declares the table that a quoted path or the likes of `read_parquet(path)` stands for, and
    /// makes the relation name it.
    pub fn declare_path(&mut self, relation: &mut TableFactor) -> Checked<()> {
        let Some(((path, span, format), TableFactor::Table { name, args, alias, .. })) =
            self.path_of(relation)?.zip(Some(relation))
        else {
            return Ok(());
        };
        let own = Ident::with_quote_and_span('"', span, format!("'{path}'"));
        if !self.has(&own.value) {
            self.declare_files(&own, &path, format)?;
        }
        let file = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
        let stem = file.split('.').next().unwrap_or_default().to_lowercase();
        alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: Ident::with_quote(
                '"',
                if stem.is_empty() || stem.contains('*') { path } else { stem },
            ),
            columns: Vec::new(),
            at: None,
        });
        (*name, *args) = (vec![own].into(), None);
        Ok(())
    }

    fn declare_files(&mut self, name: &Ident, path: &str, given: Option<Format>) -> Checked<()> {
        let wrong = |problem: &dyn ToString| Mistake::new(name.span, problem.to_string());
        let named = match is_endless(Path::new(path)) {
            true => Some(Format::CSV),
            false => list_files(Path::new(path))
                .map_err(|error| wrong(&error))?
                .first()
                .and_then(|file| Format::of(file)),
        };
        let format = match (given, named) {
            (Some(Format::Csv(_)), Some(own @ Format::Csv(_))) => own,
            _ => given.or(named).ok_or_else(|| {
                wrong(&format!("no file's name gives the format. Write read_csv('{path}'), read_json or read_parquet"))
            })?,
        };
        self.declare_inferred(name, path, TableOptions::files(path.into(), format))
    }

    /// Declares a table that the caller of a query has named.
    pub fn declare_given(&mut self, name: &str, source: &Source) -> Checked<()> {
        let own = Ident::with_quote('"', name.to_lowercase());
        match source {
            Source::Path(path) => self.declare_files(&own, &path.to_string_lossy(), None),
            Source::InMemory(rows) => {
                self.declare_inferred(&own, name, TableOptions::in_memory(Arc::clone(rows)))
            }
        }
    }

    /// `path` is what messages call the table.
    fn declare_inferred(&mut self, name: &Ident, path: &str, options: TableOptions) -> Checked<()> {
        let mut table = CreateTable::named(name.clone());
        let found = self.infer_columns(&mut table, &options)?;
        let index = self.tables.len();
        self.declare_with(table, options, None)?;
        // Names of tables match in any case, and paths do not.
        let is_taken =
            self.tables.iter().any(|other| other.name.to_lowercase() == path.to_lowercase());
        let table = &mut self.tables[index];
        table.name = if is_taken { format!("{path} ({index})") } else { path.into() };
        let compared = self.event_times.as_ref().and_then(|times| times.get(&index));
        if let Some(&time) =
            compared.filter(|time| found.get(**time).is_some_and(|own| own.has_event_times))
        {
            (table.watermark, table.takes_null_times) = (Some((time, 0)), true);
            (table.pace.is_measured, self.options[index].measure) = (true, true);
        }
        Ok(())
    }
}
