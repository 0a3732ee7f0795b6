//! The window table functions: each row gets the start, the end and the last tick of its windows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use tidejoin_operators::window::{Sessions, Window, Windowing};
use tidejoin_operators::{
    BATCH_ROWS, Batch, Error, EventTime, Operator, Output, Part, Progress, Result, Rows, Saved,
    Share, rows_in_batch,
};

use crate::columns::{gather_column, unnamed};
use crate::{Columns, Step, TimeExpression, Zone, conform, event_times};

/// Where the three columns go, and their type.
#[derive(Clone)]
pub struct WindowColumns {
    /// How many columns come before them.
    pub index: usize,
    /// A timestamp.
    pub data_type: DataType,
    /// The nanoseconds in one of its units.
    pub tick: i64,
}

impl WindowColumns {
    /// `runs` has the windows of the rows, each with the number of consecutive rows that are in it.
    fn label(&self, mut columns: Vec<ArrayRef>, runs: &[(Window, usize)]) -> Result<Batch> {
        let count = runs.iter().map(|(_, rows)| rows).sum();
        if runs
            .iter()
            .any(|(window, _)| window.start == EventTime::START || window.end == EventTime::END)
        {
            return Err(Error::failed(
                "a window reaches outside the years 1677 to 2262. Check the unit of the times",
            ));
        }
        let column = |time: fn(&Window) -> EventTime| {
            let mut ticks = Vec::with_capacity(count);
            for (window, rows) in runs {
                ticks.resize(ticks.len() + rows, time(window).0.div_euclid(self.tick));
            }
            conform(&(Arc::new(Int64Array::from(ticks)) as _), &self.data_type)
        };
        columns.splice(
            self.index..self.index,
            [
                column(|window| window.start)?,
                column(|window| window.end)?,
                column(|window| window.last())?,
            ],
        );
        Ok(Batch::new(Columns(unnamed(columns, count)?)))
    }

    /// The operator for windows at regular steps on the clocks of `zone`. It takes plain rows. With a
    /// `step`, each window is cumulative: it also ends after each whole number of those. If the times
    /// `are_ends`, a row is in the windows of the moment before its time.
    pub fn regular(
        self,
        windowing: Windowing,
        step: Option<i64>,
        zone: Zone,
        time: TimeExpression,
        are_ends: bool,
    ) -> Box<dyn Operator> {
        let zone_of_steps =
            step.map_or_else(Zone::default, |step| zone.for_steps(Step::Fixed(step)));
        Box::new(Regular {
            columns: self,
            windowing,
            step,
            zone,
            zone_of_steps,
            time,
            are_ends,
            rest: None,
        })
    }

    /// The operator for sessions. It takes keyed rows. If `is_inclusive`, rows that are exactly
    /// the gap apart are in one session.
    pub fn sessions(self, gap: i64, is_inclusive: bool) -> Box<dyn Operator> {
        let extra = i64::from(is_inclusive);
        Box::new(Sessions::<Columns>::new(
            gap.saturating_add(extra),
            Box::new(move |picks, windows| {
                let fields = picks.parts[0].0.schema_ref().fields().iter().enumerate();
                let shown = |window: &Window| match window.end {
                    EventTime::END => *window,
                    end => Window { end: end.minus(extra), ..*window },
                };
                self.label(
                    fields
                        .map(|(at, field)| gather_column(picks, at, field.data_type()))
                        .collect::<Result<_>>()?,
                    &runs_of(windows.iter().map(shown)),
                )
            }),
        ))
    }
}

fn runs_of(windows: impl Iterator<Item = Window>) -> Vec<(Window, usize)> {
    let mut runs = Vec::<(Window, usize)>::new();
    for window in windows {
        match runs.last_mut() {
            Some((last, rows)) if *last == window => *rows += 1,
            _ => runs.push((window, 1)),
        }
    }
    runs
}

/// A row can be in thousands of windows, so a batch is given out in pieces.
struct Regular {
    columns: WindowColumns,
    windowing: Windowing,
    step: Option<i64>,
    zone: Zone,
    zone_of_steps: Zone,
    time: TimeExpression,
    are_ends: bool,
    rest: Option<RecordBatch>,
}

impl Regular {
    /// Where the steps of a cumulative window end, from the step that has `time` on, and past the window's own end.
    fn ends_of_steps(
        &self,
        whole: Window,
        step: i64,
        time: EventTime,
    ) -> impl Iterator<Item = EventTime> {
        let uneven_steps = match self.windowing {
            // The clocks change within it.
            Windowing::Regular { size, offset, .. } if whole.start.plus(size) != whole.end => {
                Some(Windowing::Regular { size: step, period: step, offset })
            }
            _ => None,
        };
        let uneven_end =
            move |time| Some(self.zone_of_steps.windows(uneven_steps?, time).next()?.end);
        let first = uneven_end(time).unwrap_or_else(|| {
            whole.start.plus((time.0.saturating_sub(whole.start.0) / step + 1) * step)
        });
        std::iter::successors(Some(first), move |end| {
            Some(uneven_end(*end).unwrap_or(end.plus(step)))
        })
    }
}

impl Operator for Regular {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        Columns::of(batch).map(|rows| self.rest = Some(rows))
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        let Some(mut rows) = self.rest.take().map(Columns) else {
            return Ok(Progress::Idle);
        };
        let overlap = if let Windowing::Regular { size, period, .. } = self.windowing {
            (size - 1) / self.step.unwrap_or(period) + 1
        } else {
            1
        };
        let most = if overlap == 1 { BATCH_ROWS } else { rows_in_batch(rows.weight()) };
        let count = rows.count().min((most / overlap as usize).max(1));
        self.rest = Some(rows.split_off(count).0).filter(|rest| rest.num_rows() > 0);
        let times = self.time.value.evaluate(&rows.0)?;
        if times.logical_null_count() > 0 {
            return Err(Error::failed(
                "a window's time is null. Leave such rows out with a WHERE in a view, before the window",
            ));
        }
        let (mut indices, mut runs, mut windows) = (Vec::new(), Vec::new(), Vec::<Window>::new());
        let times = event_times(&times, self.time.scale)?;
        let mut row = 0;
        while let Some(time) = times.get(row) {
            let time = time.minus(self.are_ends.into());
            match self.zone.is_utc() {
                true => windows.extend(self.windowing.containing(time)),
                false => windows.extend(self.zone.windows(self.windowing, time)),
            }
            if let Some(step) = self.step.filter(|_| overlap > 1)
                && let Some(whole) = windows.pop()
            {
                windows.extend(
                    self.ends_of_steps(whole, step, time)
                        .take_while(|end| *end < whole.end)
                        .map(|end| Window { end, ..whole })
                        .chain([whole]),
                );
            }
            let count = match windows[..] {
                // Most rows are in the window of the row before, and a division is slow.
                [window] if overlap == 1 => {
                    let within = window.start.plus(self.are_ends.into())
                        ..window.end.plus(self.are_ends.into());
                    1 + times[row + 1..].iter().take_while(|time| within.contains(time)).count()
                }
                _ => 1,
            };
            runs.extend(windows.drain(..).map(|window| (window, count)));
            indices.resize(if overlap == 1 { 0 } else { runs.len() }, row as u32);
            row += count;
        }
        let rows = if overlap == 1 { rows } else { rows.take(&indices)? };
        out.emit(0, self.columns.label(rows.0.columns().to_vec(), &runs)?);
        Ok(Progress::Busy)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        Ok(Vec::new())
    }

    fn restore(&mut self, _: &[EventTime], _: Vec<Part>, _: Share) -> Result<()> {
        Ok(())
    }
}
