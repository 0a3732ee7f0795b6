//! Keeps the engine's warnings until Python takes them.

use std::io::{self, Write};
use std::sync::Once;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tracing::Level;

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Each warning is one write.
struct Keeper;

impl Write for Keeper {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        WARNINGS.lock().push(String::from_utf8_lossy(line).trim().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn listen() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let log = tracing_subscriber::fmt().with_writer(|| Keeper).with_max_level(Level::WARN);
        // This fails only if the command has run here, and has its own log.
        let _ = log.without_time().with_level(false).with_target(false).try_init();
    });
}

#[pyfunction]
pub fn take_warnings() -> Vec<String> {
    std::mem::take(&mut WARNINGS.lock())
}
