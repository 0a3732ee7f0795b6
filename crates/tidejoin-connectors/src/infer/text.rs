//! Infers a table of CSV or JSON files by reading them whole.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_formats::text::header::Above;
use tidejoin_formats::text::split::Raw;
use tidejoin_formats::text::{Span, json};
use tidejoin_formats::{Format, Layout, Piece, dotted_name};
use tidejoin_operators::{Error, EventTime, Result};

use super::doubtful_header::{SHORT_HEADER, doubt};
use super::names::{Twins, folded, json_keys, repeated};
use super::seen::Seen;
use super::{EventTimes, Inference, Inferred, InferredColumn, Part, WhyText, no_member};
use crate::open::unit_of;
use crate::source::{Contents, Disorder, column_names};

/// What the files of a table have shown so far.
struct Survey {
    layout: Layout,
    parts: Vec<Part>,
    seen: Vec<Seen>,
    /// Whether there are no names to find a header by, and no file has had a warning of that yet.
    doubts_headers: bool,
    time_column: Option<usize>,
    takes_null_times: bool,
    skips_faults: bool,
    times: EventTimes,
    disorder: i64,
    has_rows: bool,
}

impl Survey {
    fn is_json(&self, column: usize) -> bool {
        self.layout.format == Format::Json || !self.parts[column].1.is_empty()
    }

    /// The instant of an event time, or what is wrong with it.
    fn time(&mut self, column: usize, value: &[u8]) -> Result<Option<i64>, String> {
        let (whole, path) = &self.parts[column];
        let name = || dotted_name(whole, path);
        if value.is_empty() {
            return if self.takes_null_times {
                Ok(None)
            } else {
                Err(self.layout.remedies.missing_time(&name()))
            };
        }
        self.times.see(value).map_err(|_| {
            let zoned =
                Field::new("", DataType::Timestamp(TimeUnit::Second, Some("UTC".into())), true);
            format!(
                "column {}: {}",
                name(),
                self.layout.remedies.misfit(&zoned, value, &self.times.spelling)
            )
        })
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let names = self.parts.iter().map(|(name, _)| name.clone()).collect();
        let mut contents = Contents::open(path, &self.layout, names, None)
            .map_err(|error| error.at(path.display()))?;
        let (mut disorder, format) = (Disorder::default(), self.layout.format);
        let above =
            if let Contents::Text(blocks, _) = &contents { blocks.above_header } else { None };
        let mut is_start = true;
        while let Some(Piece::Text(block, splitter)) =
            contents.next().map_err(|error| error.at(path.display()))?
        {
            let mut cells = splitter.split(block);
            let text_of =
                |column| if let Raw::Text { cells, .. } = column { cells } else { Vec::new() };
            let mut columns: Vec<_> =
                std::mem::take(&mut cells.columns).into_iter().map(text_of).collect();
            let location = |row: usize| {
                format!("{}, {} {}", path.display(), unit_of(format, path), cells.offsets[row])
            };
            if let Some(fault) = cells.faults.first().filter(|_| !self.skips_faults) {
                return Err(self.layout.remedies.fatal(&fault.problem).at(location(fault.row)));
            }
            if std::mem::take(&mut is_start)
                && self.doubts_headers
                && let names = self.parts.iter().map(|(name, _)| name.as_str())
                && let Some(warning) = doubt(names, &columns, &cells.text, above)
            {
                tracing::warn!("{}: {warning}", location(0));
                self.doubts_headers = false;
            }
            self.has_rows |= !cells.offsets.is_empty();
            for (at, column) in columns.iter_mut().enumerate() {
                json::descend(&cells.text, column, &self.parts[at].1);
                let (is_json, seen) = (self.is_json(at), &mut self.seen[at]);
                let values = column.iter().filter_map(|cell| cell.of(&cells.text));
                values.for_each(
                    |value| if is_json { seen.see_json(value) } else { seen.see_bare(value) },
                );
            }
            let Some(time_column) = self.time_column else { continue };
            let times: &mut [Span] = &mut columns[time_column];
            if self.is_json(time_column) {
                json::unquote(&mut cells.text, times);
            }
            for (row, cell) in times.iter().enumerate() {
                let time =
                    self.time(time_column, cell.of(&cells.text).unwrap_or_default().trim_ascii());
                let time = time.map_err(|problem| Error::failed(problem).at(location(row)))?;
                time.into_iter().for_each(|nanos| disorder.see(EventTime(nanos)));
            }
        }
        if is_start && self.doubts_headers && above == Some(Above::Words) {
            tracing::warn!("{}: {SHORT_HEADER}", path.display());
        }
        self.disorder = self.disorder.max(disorder.worst);
        Ok(())
    }
}

impl Inference<'_> {
    pub(super) fn of_text(&self, files: &[PathBuf]) -> Result<Inferred> {
        let (mut names, mut folders, layout) = (Vec::new(), Vec::new(), self.layout);
        let (mut known, mut twins) = (HashSet::new(), Twins::default());
        for path in files {
            let found = if layout.format == Format::Json {
                json_keys(path, layout, self.is_as_first_released)
            } else {
                column_names(path, layout)
            };
            let found = found.map_err(|error| error.at(path.display()))?;
            let is_json = layout.format == Format::Json;
            if !is_json {
                twins.see(&found, path);
            }
            folders.extend(
                self.folders(path).into_iter().map(|(name, _)| name).filter(|_| !found.is_empty()),
            );
            let are_apart = if is_json && !self.is_as_first_released {
                repeated(&found)
            } else {
                HashSet::new()
            };
            let new = Vec::from_iter(found.into_iter().filter(|name| {
                !known.contains(&folded(name))
                    || (are_apart.contains(&folded(name)) && !names.contains(name))
            }));
            known.extend(new.iter().map(|name| folded(name)));
            names.extend(new);
        }
        names.extend(folders.into_iter().filter(|name| known.insert(folded(name))));
        let is_empty = names.is_empty();
        if is_empty {
            // An empty file has no rows, so it may as well have just the columns that the join
            // needs.
            names.clone_from(&layout.required);
        }
        let (parts, required) = self.parts(&names).map_err(|error| error.at(files[0].display()))?;
        let mut survey = Survey {
            layout: self.layout_for(&parts, &required),
            seen: vec![Seen::default(); parts.len()],
            doubts_headers: layout.format != Format::Json && required.is_empty(),
            parts,
            time_column: required.first().copied(),
            takes_null_times: self.takes_null_times,
            skips_faults: self.skips_faults,
            times: self.event_times(),
            disorder: 0,
            has_rows: false,
        };
        files.iter().filter(|_| !is_empty).try_for_each(|path| survey.read(path))?;
        let has_decimal_commas =
            layout.format != Format::Json && survey.seen.iter().any(Seen::has_decimal_commas);
        let column = |(at, part): (usize, &Part)| {
            let mut column = survey.seen[at].column(&part.0, survey.is_json(at));
            if has_decimal_commas && column.why_text.is_none() {
                column.why_text = survey.seen[at].doubt_points(&part.0).map(WhyText::warning);
            }
            match survey.has_rows && !part.1.is_empty() && column.value_type == DataType::Null {
                true => Err(no_member(part).at(self.path.display())),
                false => Ok(InferredColumn { path: part.1.clone(), ..column }),
            }
        };
        let columns = survey.parts.iter().enumerate().map(column).collect::<Result<_>>()?;
        let time_type = survey.times.seen.data_type();
        Ok(Inferred {
            disorder: Some(survey.disorder),
            ..survey.times.inferred(columns, required, time_type)
        })
    }
}
