//! Reads a file before the run, for its first time and its disorder, and decides whether to sort it.

use std::collections::VecDeque;
use std::sync::Weak;
use std::time::Duration;

use tidejoin_graph::{PartitionReader, ReadAhead, Records, check_stop};
use tidejoin_operators::{EventTime, Result};

use super::reader::{CORES, FileReader};
use super::records::Rowset;

/// A file is sorted if its delay spans more than this share of it, and at least this many rows.
const SHARE_TO_SORT: f64 = 1.0 / 32.0;
const ROWS_TO_SORT: usize = 1 << 16;
/// It is also sorted if those rows would take this part of the memory.
const PART_OF_MEMORY: usize = 8;
/// Other threads help once this many batches have been read.
const BATCHES_ALONE: usize = 16;

/// What to find out.
pub(super) struct Questions {
    /// Whether to measure the whole disorder.
    pub delay: bool,
    /// If the file may be sorted, the limit on memory, and the disorder if that is known.
    pub sorting: Option<(usize, Option<i64>)>,
    /// Whether to find the earliest time of a file that is to be sorted.
    pub earliest: bool,
}

#[derive(Default)]
pub(super) struct Survey {
    /// The time of the first row that the reader will give, unless that is from a snapshot.
    pub first_time: Option<EventTime>,
    /// The least delay with which no row is late, as far as the file has been read.
    pub disorder: i64,
    pub is_to_be_sorted: bool,
}

#[derive(Default)]
struct Surveyor {
    survey: Survey,
    has_times: bool,
    /// The earliest and the latest time so far.
    span: Option<(EventTime, EventTime)>,
    /// The batches that the delay spans, each with the latest time up to its end, its rows and its bytes.
    held: VecDeque<(EventTime, usize, usize)>,
    held_rows: usize,
    held_bytes: usize,
    rows: usize,
}

impl Surveyor {
    fn see(&mut self, records: &Rowset) {
        let times = records.times().iter().copied().enumerate();
        for (row, time) in
            times.filter(|(_, time)| ![EventTime::START, EventTime::END].contains(time))
        {
            if self.span.is_none() {
                let is_first = !std::mem::replace(&mut self.has_times, true);
                if records.is_snapshot(row) {
                    continue;
                }
                self.survey.first_time = is_first.then_some(time);
            }
            let (earliest, latest) = self.span.unwrap_or((time, time));
            self.span = Some((earliest.min(time), latest.max(time)));
            self.survey.disorder = self.survey.disorder.max(latest.0.saturating_sub(time.0));
        }
    }

    /// Whether a delay of `disorder` would hold too much, now that `share_read` of the file is read.
    fn holds_too_much(
        &mut self,
        last: &Rowset,
        disorder: i64,
        share_read: f64,
        memory: usize,
    ) -> bool {
        let Some((_, latest)) = self.span else { return false };
        let &mut (_, rows, bytes) =
            self.held.push_back_mut((latest, last.times().len(), last.bytes()));
        (self.rows, self.held_rows) = (self.rows + rows, self.held_rows + rows);
        self.held_bytes += bytes;
        while let Some((_, rows, bytes)) =
            self.held.pop_front_if(|batch| batch.0 <= latest.minus(disorder))
        {
            (self.held_rows, self.held_bytes) = (self.held_rows - rows, self.held_bytes - bytes);
        }
        let share_held = share_read * self.held_rows as f64 / self.rows as f64;
        let is_long =
            self.held_rows > ROWS_TO_SORT && (share_read == 0.0 || share_held > SHARE_TO_SORT);
        is_long || self.held_bytes > memory / PART_OF_MEMORY
    }

    fn has_answers(&self, questions: &Questions) -> bool {
        match questions.sorting {
            _ if self.survey.is_to_be_sorted => !questions.earliest,
            _ if questions.delay || !self.has_times => false,
            // Once the delay has passed some rows, it is taken to hold no more than it does now.
            Some(_) => self.held_rows < self.rows,
            None => true,
        }
    }
}

/// Decodes for a reader until that is dropped.
fn help(reader: &Weak<dyn ReadAhead>) {
    while let Some(reader) = reader.upgrade() {
        if !reader.read_ahead(0) {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

pub(super) fn survey_file(reader: FileReader, questions: &Questions) -> Result<Survey> {
    std::thread::scope(|scope| {
        let (mut reader, mut surveyor, mut batches) = (reader, Surveyor::default(), 0);
        while !surveyor.has_answers(questions)
            && let Some(records) = reader.next()?
        {
            check_stop()?;
            surveyor.see(&records);
            if let Some((memory, known)) = questions.sorting {
                let (disorder, read) =
                    (known.unwrap_or(surveyor.survey.disorder), reader.share_read());
                surveyor.survey.is_to_be_sorted |=
                    surveyor.holds_too_much(&records, disorder, read, memory);
            }
            batches += 1;
            if let Some(shared) = reader.read_ahead().filter(|_| batches == BATCHES_ALONE) {
                for shared in std::iter::repeat_n(shared, *CORES - 1) {
                    // The survey is only slower without a helper.
                    let _ = std::thread::Builder::new().spawn_scoped(scope, move || help(&shared));
                }
            }
        }
        if surveyor.survey.is_to_be_sorted {
            let earliest = surveyor.span.filter(|_| questions.earliest);
            surveyor.survey.first_time = earliest.map(|(earliest, _)| earliest);
        }
        Ok(surveyor.survey)
    })
}

/// About how much memory a file's rows take. Of a file whose length is unknown, only if it ends soon.
pub(super) fn bytes_in_memory(mut reader: FileReader) -> Result<Option<usize>> {
    let mut bytes = 0;
    for _ in 0..BATCHES_ALONE {
        let Some(records) = reader.next()? else { return Ok(Some(bytes)) };
        bytes += records.bytes();
        if reader.share_read() > 0.0 {
            return Ok(Some((bytes as f64 / reader.share_read()) as usize));
        }
    }
    Ok(None)
}
