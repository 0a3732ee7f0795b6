//! The inputs of `tidejoin join`, as tables.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_connectors::{
    Format, Inferred, Pipe, SourceColumn, TimeSpelling, find_name, infer, infer_sample, is_endless,
    list_files,
};
use tidejoin_operators::{Error, Result};

use super::JoinCommand;
use super::keys::{KeyReading, common_reading};
use crate::options::TableOptions;
use crate::plan::column_at;
use crate::table::{Table, TableColumn};

const TIME_REMEDY: &str = "Say how the times are written with --time-format, such as '%d/%m/%Y %H:%M:%S' or \
                           '%m/%d/%Y %H:%M', or for a number since 1970 with --time-unit s, ms, us or ns";

/// The places of a key column: as it is shown, and as it is compared.
pub(super) struct KeyPlaces {
    pub shown: usize,
    pub compared: usize,
}

pub(super) struct Input {
    pub table: Table,
    /// How many of the table's columns are the file's own. The others are second readings of those.
    width: usize,
    pub time: usize,
    pub keys: Vec<KeyPlaces>,
}

impl Input {
    pub fn shown(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.table.columns[..self.width].iter().map(|column| &column.field).enumerate()
    }
}

/// An input, read through once.
struct Surveyed {
    table: Table,
    inferred: Inferred,
    time: usize,
    keys: Vec<usize>,
}

impl JoinCommand {
    fn spelling(&self) -> Result<TimeSpelling> {
        match (self.time_unit.as_deref(), &self.time_format) {
            (Some(_), Some(_)) => {
                Err(Error::invalid("give either --time-unit or --time-format, not both"))
            }
            (Some("s"), _) => Ok(TimeSpelling::Epoch(TimeUnit::Second)),
            (Some("ms"), _) => Ok(TimeSpelling::Epoch(TimeUnit::Millisecond)),
            (Some("us"), _) => Ok(TimeSpelling::Epoch(TimeUnit::Microsecond)),
            (Some(_), _) => Ok(TimeSpelling::Epoch(TimeUnit::Nanosecond)),
            (None, Some(pattern)) => {
                TimeSpelling::pattern(pattern).map_err(|error| error.at("--time-format"))
            }
            (None, None) => Ok(TimeSpelling::Plain),
        }
    }

    fn sample(&self, path: &Path) -> Result<Arc<Pipe>> {
        let problem = if self.delay.is_none() {
            "the disorder of a pipe cannot be measured beforehand. Give --delay, such as --delay 5s"
        } else if self.inputs.iter().filter(|input| *input == path).count() > 1 {
            "a pipe can be only one of the inputs"
        } else if self.is_clustered {
            "only one process can infer the columns of a pipe. Write a job that declares them"
        } else {
            return Pipe::sampled(path).map(Arc::new);
        };
        Err(Error::invalid(problem).at(path.display()))
    }

    fn survey(&self, index: usize, path: &Path, spelling: &TimeSpelling) -> Result<Surveyed> {
        let (pipe, side) = (is_endless(path).then(|| self.sample(path)).transpose()?, index.min(1));
        let files = if pipe.is_some() { vec![path.into()] } else { list_files(path)? };
        let unknown = || {
            Error::invalid("its name does not give its format. End it in .csv, .tsv, .json, .jsonl, .ndjson or .parquet").at(path.display())
        };
        let sniffed =
            pipe.as_ref().map(|pipe| if pipe.is_json() { Format::Json } else { Format::CSV });
        let format =
            files.first().and_then(|file| Format::of(file)).or(sniffed).ok_or_else(unknown)?;
        let name = match index {
            0 => "left".into(),
            1 => "right".into(),
            _ => format!("right{index}"),
        };
        let table = Table {
            name,
            stored: Vec::new(),
            required: [&self.time]
                .into_iter()
                .chain(&self.on)
                .map(|names| names[side].clone())
                .collect(),
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            options: TableOptions {
                opened: pipe.clone(),
                ..TableOptions::files(path.into(), format)
            },
            time_remedy: TIME_REMEDY,
            producer: None,
            upstream: Default::default(),
        };
        let inferred = match &pipe {
            Some(pipe) => infer_sample(pipe, path, &table.layout(), &self.time[side], spelling)?,
            None => infer(&files, &table.layout(), &self.time[side], spelling)?,
        };
        let names: Vec<_> = inferred.columns.iter().map(|column| column.field.name()).collect();
        let mut places: Vec<_> =
            table.required.iter().filter_map(|name| find_name(&names, name)).collect();
        Ok(Surveyed { time: places.remove(0), keys: places, table, inferred })
    }

    pub(super) fn read_inputs(&self) -> Result<Vec<Input>> {
        let spelling = &self.spelling()?;
        let surveyed = std::thread::scope(|scope| {
            let threads = self
                .inputs
                .iter()
                .enumerate()
                .map(|(index, path)| scope.spawn(move || self.survey(index, path, spelling)));
            let threads: Vec<_> = threads.collect();
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect::<Result<Vec<_>>>()
        })?;
        let readings = (0..self.on.len()).map(|key| {
            let columns = surveyed
                .iter()
                .zip(&self.inputs)
                .map(|(input, path)| (path.as_path(), &input.inferred.columns[input.keys[key]]));
            common_reading(&columns.collect::<Vec<_>>())
        });
        let readings = readings.collect::<Result<Vec<_>>>()?;
        Ok(surveyed.into_iter().map(|input| self.input(input, &readings, spelling)).collect())
    }

    fn input(&self, surveyed: Surveyed, readings: &[KeyReading], spelling: &TimeSpelling) -> Input {
        let Surveyed { mut table, inferred, time, keys } = surveyed;
        let width = inferred.columns.len();
        let plain =
            |field: &Field| SourceColumn { field: field.clone(), spelling: TimeSpelling::Plain };
        let mut stored: Vec<_> =
            inferred.columns.iter().map(|column| plain(&column.field)).collect();
        // The column at `place` read as `data_type`: itself if it is read so already.
        let reread = |stored: &mut Vec<SourceColumn>,
                      place: usize,
                      data_type: &DataType,
                      spelling: &TimeSpelling| {
            if stored[place].field.data_type() != data_type
                || (data_type.is_string() && !stored[place].field.metadata().is_empty())
            {
                stored.push(SourceColumn {
                    field: Field::new(stored[place].field.name(), data_type.clone(), true),
                    spelling: spelling.clone(),
                });
                return stored.len() - 1;
            }
            place
        };
        for (place, reading) in keys.iter().zip(readings) {
            stored[*place].field = reading.shown.clone().with_name(stored[*place].field.name());
        }
        // A number stays as it was typed; any other time is written as ISO 8601.
        if !inferred.columns[time].value_type.is_numeric()
            || !matches!(spelling, TimeSpelling::Epoch(_))
        {
            let field = Field::new(stored[time].field.name(), inferred.time_type.clone(), true);
            stored[time] = SourceColumn { field, spelling: spelling.clone() };
        }
        let event_time = reread(&mut stored, time, &inferred.time_type, spelling);
        let keys = keys.into_iter().zip(readings).map(|(shown, reading)| {
            let spelling = if shown == time { spelling } else { &TimeSpelling::Plain };
            KeyPlaces { shown, compared: reread(&mut stored, shown, &reading.compared, spelling) }
        });
        let keys = keys.collect();
        let column = |(place, stored): (usize, &SourceColumn)| TableColumn {
            field: stored.field.clone(),
            value: column_at(place),
            not_null: false,
            is_written: true,
        };
        table.columns = stored.iter().enumerate().map(column).collect();
        table.stored = stored;
        table.watermark = Some((event_time, self.delay.or(inferred.disorder).unwrap_or_default()));
        table.options.measure = self.delay.or(inferred.disorder).is_none();
        Input { table, width, time: event_time, keys }
    }
}
