//! The progress bar at the bottom of a terminal. It is hidden while other output is written.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tidejoin_operators::{Error, EventTime, Result};
use tidejoin_runtime::{Activity, Overview, Phase, StatusView};

use super::{diagnosis, iso, known, seconds_between};

/// How often the bar is redrawn, and how long a job runs before the bar appears.
const INTERVAL: Duration = Duration::from_millis(500);
const STEPS: u64 = 1_000;

static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Writes to the terminal with the bar out of the way.
pub fn aside(write: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
    if BAR.is_hidden() { write() } else { BAR.suspend(write) }
}

/// Whether to show a bar: there is a terminal, and no next command in a pipe that may be using it.
pub fn has_room() -> bool {
    let output = io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from);
    let is_piped =
        output.and_then(|file| file.metadata()).is_ok_and(|found| found.file_type().is_fifo());
    io::stderr().is_terminal() && !is_piped
}

fn rows_read(job: &Overview) -> u64 {
    job.stats.sources.iter().map(|(_, source)| source.read).sum()
}

fn describe(job: &Overview, before: &Overview) -> String {
    if let Some(obstacle) = diagnosis::obstacle(job) {
        return obstacle;
    }
    let rows = if before.phase == Phase::Running {
        rows_read(job).saturating_sub(rows_read(before))
    } else {
        0
    };
    let rate = rows as f64 / seconds_between(before.at, job.at).max(0.001);
    let watermark = diagnosis::laggard(job).and_then(|(table, _)| known(table.watermark));
    let whole_seconds =
        |time: EventTime| iso(EventTime::from_secs(time.0.div_euclid(1_000_000_000)));
    let mut held = format!("{} in memory", HumanBytes(job.in_memory));
    if job.on_disk > 0 {
        held += &format!(", {} on disk", HumanBytes(job.on_disk));
    }
    let mut partitions = job.tables.iter().flat_map(|table| &table.partitions);
    match partitions.find(|partition| partition.activity == Activity::Sorting) {
        Some(partition) => format!("sorting {}, {held}", partition.name),
        None => format!(
            "joining {} rows/s, watermark {}, {held}",
            HumanCount(rate as u64),
            watermark.map_or("none".into(), whole_seconds),
        ),
    }
}

fn draw(job: &Overview, before: &Overview) {
    let template = if job.progress.is_some() {
        "{bar:10} {percent:>2}% {wide_msg}"
    } else {
        "{spinner} {wide_msg}"
    };
    BAR.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
    BAR.update(|bar| {
        bar.set_len(STEPS);
        bar.set_pos((job.progress.unwrap_or(0.0) * STEPS as f64) as u64);
    });
    if BAR.is_hidden() {
        BAR.set_draw_target(ProgressDrawTarget::stderr());
    }
    BAR.set_message(describe(job, before));
}

/// The bar is cleared when this is dropped.
pub struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn show(status_view: Arc<StatusView>) -> Result<Self> {
        let (alive, end) = channel();
        let show = move || {
            let mut before = status_view.read();
            // The first rate needs an overview from early in the first interval.
            let mut wait = INTERVAL / 4;
            while end.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                let job = status_view.read();
                if std::mem::replace(&mut wait, INTERVAL) == INTERVAL {
                    draw(&job, &before);
                }
                before = job;
            }
            BAR.finish_and_clear();
        };
        let thread = std::thread::Builder::new().name("progress".into()).spawn(show);
        Ok(Self(Some((alive, thread.map_err(Error::failed)?))))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}
