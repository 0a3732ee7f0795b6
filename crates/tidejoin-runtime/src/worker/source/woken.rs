//! A live reader with no thread. Its worker polls it only after the reader has called its waker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::Duration;

use tidejoin_graph::{Next, PartitionReader};
use tidejoin_operators::Result;
use timely::scheduling::SyncActivator;

use super::threaded::Report;

struct Signal {
    has_news: AtomicBool,
    worker: SyncActivator,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        if !self.has_news.swap(true, Ordering::AcqRel) {
            // The worker may have ended.
            let _ = self.worker.activate();
        }
    }
}

pub(super) struct Woken {
    pub reader: Box<dyn PartitionReader>,
    signal: Arc<Signal>,
}

impl Woken {
    pub fn new(mut reader: Box<dyn PartitionReader>, worker: SyncActivator) -> Self {
        let signal = Arc::new(Signal { has_news: true.into(), worker });
        reader.set_waker(Arc::clone(&signal).into());
        Self { reader, signal }
    }

    pub fn has_news(&self) -> bool {
        self.signal.has_news.load(Ordering::Acquire)
    }

    pub fn poll(&mut self) -> Result<Option<Report>> {
        if !self.signal.has_news.swap(false, Ordering::AcqRel) {
            return Ok(None);
        }
        let report = Report::of(&mut *self.reader, Duration::ZERO)?;
        let may_have_more = matches!(report.next, Next::Records(_) | Next::Skipped(_));
        self.signal.has_news.fetch_or(may_have_more, Ordering::AcqRel);
        Ok(Some(report))
    }
}
