//! Gives decoded records their event times, and sorts them into accepted, late and rejected rows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, NullArray, RecordBatch, StringArray, UInt64Array,
};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt64Type};
use tidejoin_columnar::{Columns, Zone, batch_of, event_times, tick_of, unnamed};
use tidejoin_formats::text::Fault;
use tidejoin_formats::write::as_text;
use tidejoin_formats::{Changelog, Decoded, Decoder, OnError, Piece};
use tidejoin_graph::{Offset, Records, Sorted, TimeSpread, wall_time};
use tidejoin_operators::{Batch, Error, EventTime, Result, Rows};

/// What is needed to decode a partition's records and to say where they came from.
#[derive(Clone)]
pub(crate) struct PartitionInfo {
    pub decoder: Arc<Decoder>,
    pub name: String,
    /// The unit of the partition's offsets, such as "line".
    pub unit: &'static str,
    pub rank: u32,
    /// How often its offsets have started again, as those of a followed file do when that is replaced.
    pub rotations: u64,
}

/// A row's place in its partition has its offset in this many low bits, and the rotations above them.
const OFFSET_BITS: u32 = 40;

impl PartitionInfo {
    pub fn records(self: &Arc<Self>, piece: Piece) -> Result<Rowset> {
        Rowset::new(
            Arc::clone(self),
            self.decoder.decode(piece).map_err(|error| error.at(&self.name))?,
        )
    }

    /// The first word of the position of this many rows, if that is needed.
    fn files(&self, rows: usize) -> Option<UInt64Array> {
        let table = self.decoder.position?;
        Some(UInt64Array::from_value(u64::from(table) << 32 | u64::from(self.rank), rows))
    }

    fn describe(&self, offset: u64) -> String {
        format!("{}, {} {offset}", self.name, self.unit)
    }

    /// Adds the four columns that say where rows came from.
    fn label(
        &self,
        rows: RecordBatch,
        offsets: ScalarBuffer<u64>,
        files: Option<&UInt64Array>,
        with_origin: bool,
    ) -> Result<Batch> {
        let unused: ArrayRef = Arc::new(NullArray::new(offsets.len()));
        let mut more =
            ["_partition", "_offset", "_file", "_place"].map(|name| (name, Arc::clone(&unused)));
        let [with_partition, with_offset] = self.decoder.with_origin.map(|own| own || with_origin);
        if with_partition {
            more[0].1 = Arc::new(StringArray::new_repeated(&self.name, offsets.len()));
        }
        if with_offset {
            more[1].1 = Arc::new(Int64Array::new(offsets.inner().clone().into(), None));
        }
        if let Some(files) = files {
            more[2].1 = Arc::new(files.slice(0, offsets.len()));
            let places = match self.rotations << OFFSET_BITS {
                0 => offsets,
                start => offsets.iter().map(|offset| start + offset).collect(),
            };
            more[3].1 = Arc::new(UInt64Array::new(places, None));
        }
        let (schema, mut columns, count) = rows.into_parts();
        let fields = more
            .iter()
            .map(|(name, column)| Arc::new(Field::new(*name, column.data_type().clone(), true)));
        let schema = Schema::new(schema.fields().iter().cloned().chain(fields).collect::<Vec<_>>());
        columns.extend(more.into_iter().map(|(_, column)| column));
        Ok(Batch::new(Columns(batch_of(&schema.into(), columns, count)?)))
    }
}

struct Rejected {
    offset: u64,
    raw: String,
    problem: String,
}

pub(crate) struct Rowset {
    info: Arc<PartitionInfo>,
    rows: RecordBatch,
    offsets: ScalarBuffer<u64>,
    /// The first word of each row's position, if that is needed. There may be too many.
    files: Option<UInt64Array>,
    snapshots: Vec<u64>,
    /// As in [`Decoded`].
    written: Vec<(u64, i64)>,
    updates: Vec<u64>,
    /// For a table of upserts, the watermark that each good record was judged by.
    watermarks: Vec<EventTime>,
    times: Vec<EventTime>,
    spread: Option<TimeSpread>,
    rejected: Vec<Rejected>,
    decoded_by: Option<usize>,
}

/// The indices below `count` that are not in `excluded`, which must be ascending.
fn others(count: usize, excluded: impl Iterator<Item = usize>) -> Vec<u32> {
    let mut excluded = excluded.peekable();
    (0..count).filter(|row| excluded.next_if_eq(row).is_none()).map(|row| row as u32).collect()
}

fn offsets_at(offsets: &[u64], rows: &[u32]) -> ScalarBuffer<u64> {
    rows.iter().map(|row| offsets[*row as usize]).collect()
}

impl Rowset {
    fn new(info: Arc<PartitionInfo>, decoded: Decoded) -> Result<Self> {
        let Decoded { batch, offsets, faults, snapshots, doubts, written, updates, raw } = decoded;
        for (line, doubt) in doubts {
            info.decoder.layout.warned.warn(&info.name, line, doubt);
        }
        let (source, offsets) = (Arc::clone(&info.decoder), ScalarBuffer::from(offsets));
        let all_offsets = offsets.clone();
        let raw_at = |offset: u64| raw(all_offsets.partition_point(|other| *other < offset));
        let files = info.files(offsets.len());
        let mut records = Self {
            info,
            rows: batch,
            offsets,
            files,
            snapshots,
            written,
            updates,
            watermarks: Vec::new(),
            times: Vec::new(),
            spread: None,
            rejected: Vec::new(),
            decoded_by: None,
        };
        records.set_aside(faults, &raw_at)?;
        records.rows = match (source.derive)(&records.rows) {
            Ok(rows) => rows,
            Err(_) => {
                let mut faults = Vec::new();
                source.find_underivable(&records.rows, 0, &mut faults);
                records.set_aside(faults, &raw_at)?;
                (source.derive)(&records.rows)?
            }
        };
        let faults = records.read_times()?;
        records.set_aside(faults, &raw_at)?;
        records.date_old_keys()?;
        records.rejected.sort_by_key(|record| record.offset);
        match records.rejected.first().filter(|_| source.on_error == OnError::Fail) {
            Some(bad) => {
                let location = records.info.describe(bad.offset);
                Err(source.layout.remedies.fatal(&bad.problem).at(location))
            }
            None => Ok(records),
        }
    }

    /// Notes that it was decoded by this worker, and not by the one that reads the partition.
    pub fn decoded_on(self, worker: Option<usize>) -> Self {
        Self { decoded_by: worker, ..self }
    }

    /// About how much memory the good records take, with their offsets.
    pub fn bytes(&self) -> usize {
        Columns(self.rows.clone()).bytes() + self.offsets.inner().len()
    }

    /// The offset after that of the last record.
    pub fn end(&self) -> u64 {
        let last = self.offsets.last().max(self.rejected.last().map(|bad| &bad.offset));
        last.map_or(0, |last| last + 1)
    }

    /// Keeps the good records whose time and offset pass one test, and the bad ones that pass another.
    pub fn retain(
        &mut self,
        is_wanted: impl Fn(EventTime, u64) -> bool,
        is_bad_wanted: impl Fn(u64) -> bool,
    ) -> Result<()> {
        self.rejected.retain(|bad| is_bad_wanted(bad.offset));
        let is_wanted =
            |row: &u32| is_wanted(self.times[*row as usize], self.offsets[*row as usize]);
        let all = 0..self.times.len() as u32;
        if all.clone().all(|row| is_wanted(&row)) {
            return Ok(());
        }
        self.select(&Vec::from_iter(all.filter(is_wanted)))
    }

    /// Takes out the good records, with their offsets as one more column.
    pub fn take_rows(&mut self) -> Result<RecordBatch> {
        let mut columns = self.rows.columns().to_vec();
        columns.push(Arc::new(UInt64Array::new(self.offsets.clone(), None)));
        let rows = unnamed(columns, self.offsets.len());
        (self.rows, self.offsets) = (self.rows.slice(0, 0), self.offsets.slice(0, 0));
        (self.times, self.spread) = (Vec::new(), None);
        rows
    }

    /// Records of rows that `take_rows` gave, which have these times.
    pub fn of_taken(
        info: Arc<PartitionInfo>,
        rows: RecordBatch,
        times: Vec<EventTime>,
    ) -> Result<Self> {
        let (_, mut columns, count) = rows.into_parts();
        let offsets = columns.pop().map(|last| last.as_primitive::<UInt64Type>().values().clone());
        Ok(Self {
            rows: batch_of(&info.decoder.schema, columns, count)?,
            offsets: offsets.unwrap_or_default(),
            files: info.files(count),
            snapshots: Vec::new(),
            written: Vec::new(),
            updates: Vec::new(),
            watermarks: Vec::new(),
            spread: TimeSpread::of(&times).filter(|spread| spread.latest < EventTime::END),
            times,
            rejected: Vec::new(),
            decoded_by: None,
            info,
        })
    }

    fn set_aside(&mut self, mut faults: Vec<Fault>, raw_at: &dyn Fn(u64) -> String) -> Result<()> {
        if faults.is_empty() {
            return Ok(());
        }
        faults.sort_by_key(|fault| fault.row);
        faults.dedup_by_key(|fault| fault.row);
        let mut kept = others(self.offsets.len(), faults.iter().map(|fault| fault.row));
        if self.info.decoder.layout.deletes_by_key() {
            // The two rows of an update stand or fall together.
            faults.dedup_by_key(|fault| self.offsets[fault.row]);
            let offset_of = |fault: &Fault| self.offsets[fault.row];
            kept.retain(|row| {
                faults.binary_search_by_key(&self.offsets[*row as usize], offset_of).is_err()
            });
        }
        for Fault { row, problem } in faults {
            self.rejected.push(Rejected {
                offset: self.offsets[row],
                raw: raw_at(self.offsets[row]),
                problem,
            });
        }
        self.select(&kept)
    }

    fn select(&mut self, kept: &[u32]) -> Result<()> {
        self.rows = Columns(self.rows.clone()).take(kept)?.0;
        (self.offsets, self.spread) = (offsets_at(&self.offsets, kept), None);
        self.times = kept.iter().filter_map(|row| self.times.get(*row as usize).copied()).collect();
        Ok(())
    }

    fn is_deletion(&self, row: usize) -> bool {
        let signs =
            self.rows.columns().last().filter(|_| self.info.decoder.layout.changelog.is_some());
        signs.is_some_and(|signs| signs.as_primitive::<Int64Type>().value(row) < 0)
    }

    fn written(&self, row: usize) -> Option<i64> {
        let found = self.written.binary_search_by_key(&self.offsets[row], |(offset, _)| *offset);
        found.ok().map(|index| self.written[index].1)
    }

    /// The two more columns of a table of upserts, for these rows.
    fn upsert_columns(&self, rows: &[u32]) -> [ArrayRef; 3] {
        let column = |value: &dyn Fn(usize) -> Option<i64>| {
            Arc::new(UInt64Array::from_iter_values(
                rows.iter().map(|row| value(*row as usize).unwrap_or(0) as u64),
            )) as ArrayRef
        };
        [
            column(&|row| self.written(row)),
            column(&|row| self.watermarks.get(row).map(|time| time.0)),
            column(&|row| self.updates.binary_search(&self.offsets[row]).ok().map(|_| 1)),
        ]
    }

    /// An update that gives a version a new key ends the old key at the new version's time.
    fn date_old_keys(&mut self) -> Result<()> {
        if self.info.decoder.layout.changelog != Some(Changelog::Versions) {
            return Ok(());
        }
        let updates =
            (1..self.times.len()).filter(|row| self.offsets[row - 1] == self.offsets[*row]);
        let deletions = Vec::from_iter(updates.map(|row| (row - 1, self.times[row])));
        if deletions.is_empty() {
            return Ok(());
        }
        self.spread = None;
        self.postpone(&deletions)
    }

    /// The times that a zero can become in a column of this type, with and without a change of zone on the way.
    fn zeros(&self, data_type: &DataType) -> [i64; 2] {
        let offset = match (data_type, self.info.decoder.columns.first()) {
            (DataType::Timestamp(_, None), Some(any)) => any.spelling.clock.zone.offset_at(0),
            _ => -Zone::of(data_type).offset_at(0),
        };
        [0, offset * 1_000_000_000]
    }

    fn read_times(&mut self) -> Result<Vec<Fault>> {
        let Some(watermark) = &self.info.decoder.watermark else {
            return Ok(Vec::new());
        };
        let column = self.rows.column(watermark.column);
        self.times = event_times(column, tick_of(column.data_type()))?;
        let latest = watermark.max_ahead.map_or(EventTime::END, |ahead| wall_time().plus(ahead));
        let name = self.info.decoder.schema.field(watermark.column).name();
        let range = EventTime::START.plus(1)..=latest.min(EventTime::END.minus(1));
        let spread = TimeSpread::of(&self.times);
        let is_in_range =
            |own: TimeSpread| range.contains(&own.earliest) && range.contains(&own.latest);
        let is_by_key = self.info.decoder.layout.deletes_by_key();
        let rows = 0..if is_by_key { self.times.len() } else { 0 };
        // A deletion by key has no time, or a zero where PostgreSQL's column is NOT NULL.
        let zeros = if is_by_key { self.zeros(column.data_type()) } else { [0; 2] };
        let undated = Vec::from_iter(rows.filter(|row| {
            self.is_deletion(*row) && (column.is_null(*row) || zeros.contains(&self.times[*row].0))
        }));
        if column.null_count() == 0 && spread.is_none_or(is_in_range) && undated.is_empty() {
            self.spread = spread.filter(|_| self.snapshots.is_empty());
            return Ok(Vec::new());
        }
        let values = as_text(self.info.decoder.schema.field(watermark.column), column)?;
        let faults = self.times.iter_mut().enumerate().filter_map(|(row, time)| {
            let value = values.value(row);
            let problem = if undated.binary_search(&row).is_ok() {
                *time = EventTime::START;
                return None;
            } else if values.is_null(row) {
                *time = EventTime::END;
                let missing = || self.info.decoder.layout.remedies.missing_time(name);
                return (!watermark.takes_nulls).then(|| Fault { row, problem: missing() });
            } else if *time == EventTime::START || *time == EventTime::END {
                format!("'{value}' is outside the years 1677 to 2262 that an event time can have. Check its unit")
            } else if *time > latest {
                format!("'{value}' is further in the future than 'scan.watermark.max-ahead' allows")
            } else {
                return None;
            };
            Some(Fault { row, problem: format!("column {name}: {problem}") })
        });
        Ok(faults.collect())
    }
}

impl Records for Rowset {
    fn times(&self) -> &[EventTime] {
        &self.times
    }

    fn spread(&self) -> Option<TimeSpread> {
        self.spread
    }

    fn decoded_by(&self) -> Option<usize> {
        self.decoded_by
    }

    fn is_snapshot(&self, row: usize) -> bool {
        self.times[row] == EventTime::END
            || self.snapshots.binary_search(&self.offsets[row]).is_ok()
    }

    /// The deletion of a version carries that version's time, however old.
    fn can_wait(&self, row: usize) -> bool {
        let decoder = &self.info.decoder;
        decoder.watermark.as_ref().is_some_and(|watermark| watermark.is_clock)
            || (decoder.layout.changelog == Some(Changelog::Versions) && self.is_deletion(row))
    }

    fn is_undated(&self, row: usize) -> bool {
        self.times[row] == EventTime::START
    }

    fn watermarks(&mut self) -> Option<&mut Vec<EventTime>> {
        (self.info.decoder.layout.changelog == Some(Changelog::Upserts))
            .then_some(&mut self.watermarks)
    }

    fn postpone(&mut self, rows: &[(usize, EventTime)]) -> Result<()> {
        let Some(watermark) = &self.info.decoder.watermark else {
            return Ok(());
        };
        for &(row, time) in rows {
            // After a snapshot alone there is no time so far.
            let written =
                self.written(row).and_then(|millis| millis.checked_mul(1_000_000)).map(EventTime);
            self.times[row] =
                if time == EventTime::START { written.unwrap_or(time.plus(1)) } else { time };
        }
        let mut columns = self.rows.columns().to_vec();
        let column = &mut columns[watermark.column];
        let tick = tick_of(column.data_type());
        let ticks =
            self.times.iter().map(|time| time.0.div_euclid(tick) + i64::from(time.0 % tick != 0));
        *column = cast(&Int64Array::from_iter_values(ticks), column.data_type())
            .map_err(Error::failed)?;
        self.rows = batch_of(self.rows.schema_ref(), columns, self.times.len())?;
        Ok(())
    }

    fn counts(&self) -> (usize, usize) {
        (self.offsets.len(), self.rejected.len())
    }

    fn first_rejected(&self) -> Option<(Offset, &str)> {
        self.rejected.first().map(|bad| (Offset(bad.offset), &*bad.problem))
    }

    fn offset(&self, row: usize) -> Offset {
        Offset(self.offsets[row])
    }

    fn describe(&self, offset: Offset) -> String {
        self.info.describe(offset.0)
    }

    fn split_off(&mut self, Offset(offset): Offset) -> Option<Box<dyn Records>> {
        let (at, count) = (self.offsets.partition_point(|own| *own < offset), self.offsets.len());
        let rest = Self {
            info: Arc::clone(&self.info),
            rows: self.rows.slice(at, count - at),
            offsets: self.offsets.slice(at, count - at),
            files: self.files.clone(),
            snapshots: self.snapshots.clone(),
            written: self.written.clone(),
            updates: self.updates.clone(),
            watermarks: Vec::new(),
            times: self.times.split_off(at.min(self.times.len())),
            spread: None,
            rejected: self.rejected.extract_if(.., |bad| bad.offset >= offset).collect(),
            decoded_by: self.decoded_by,
        };
        (self.rows, self.offsets, self.spread) =
            (self.rows.slice(0, at), self.offsets.slice(0, at), None);
        Some(Box::new(rest))
    }

    fn split(self: Box<Self>, late: &[u32]) -> Result<Sorted> {
        let is_upserted = self.info.decoder.layout.changelog == Some(Changelog::Upserts);
        let more = is_upserted.then(|| {
            self.upsert_columns(&others(self.offsets.len(), late.iter().map(|row| *row as usize)))
        });
        let Self { info, rows, offsets, files, rejected, .. } = *self;
        let label =
            |rows, offsets, with_origin| info.label(rows, offsets, files.as_ref(), with_origin);
        let mut sorted = Sorted::default();
        if late.is_empty() {
            sorted.accepted = Some(label(rows, offsets, false)?);
        } else {
            let (rows, in_time) =
                (Columns(rows), others(offsets.len(), late.iter().map(|row| *row as usize)));
            sorted.accepted =
                Some(label(rows.take(&in_time)?.0, offsets_at(&offsets, &in_time), false)?);
            sorted.late = Some(label(rows.take(late)?.0, offsets_at(&offsets, late), true)?);
        }
        if let Some(more) = more
            && let Some(accepted) = sorted.accepted.take()
        {
            let (_, columns, count) = Columns::of(accepted)?.into_parts();
            sorted.accepted =
                Some(Batch::new(Columns(unnamed([columns, more.into()].concat(), count)?)));
        }
        if !rejected.is_empty() {
            let text = |get: fn(&Rejected) -> &String| {
                Arc::new(StringArray::from_iter_values(rejected.iter().map(get)))
            };
            let columns = [
                ("_raw", text(|bad| &bad.raw) as ArrayRef, true),
                ("_error", text(|bad| &bad.problem), true),
            ];
            let rows = RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::failed)?;
            let offsets = rejected.iter().map(|bad| bad.offset).collect();
            sorted.rejected = Some(label(rows, offsets, true)?);
        }
        Ok(sorted)
    }
}
