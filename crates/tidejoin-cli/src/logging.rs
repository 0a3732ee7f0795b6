//! Log events as lines for people, `warning: ...`, or as JSON, on standard error.

use std::fmt;
use std::io::{self, Write};

use tidejoin_graph::PROCESS_LOG;
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::arguments::LogFormat;
use crate::watch::progress;

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, F: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, F> for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, F>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}

/// Standard error, with the progress bar out of the way. Each event is one write.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // The subscriber would report a failure on standard error too, and panic.
        let _ = progress::aside(&mut || io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn subscriber(is_verbose: bool, format: LogFormat) -> Dispatch {
    let level = if is_verbose { Level::DEBUG } else { Level::INFO };
    // Of most things its parent says the same.
    let common = if tidejoin_runtime::is_child() && !is_verbose { Level::ERROR } else { level };
    let targets = Targets::new().with_default(common).with_target(PROCESS_LOG, level);
    let log = tracing_subscriber::fmt().with_writer(|| Stderr).with_max_level(level);
    match format {
        LogFormat::Text => log.event_format(Plain).finish().with(targets).into(),
        LogFormat::Json => {
            log.json().flatten_event(true).with_target(false).finish().with(targets).into()
        }
    }
}
