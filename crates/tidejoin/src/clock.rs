//! Where the times of a source's items come from.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use crate::EventTime;

/// A duration in nanoseconds, saturating at 292 years.
pub(crate) fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Tells the time of day. The system's is the default; a test can use a [`ManualClock`].
pub trait WallClock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> EventTime;

    /// How long it still is until `start + timeout`.
    fn remaining(&self, start: EventTime, timeout: Duration) -> Duration {
        Duration::from_nanos(
            start.plus(nanos(timeout)).minus(self.now().0).0.try_into().unwrap_or(0),
        )
    }
}

struct SystemClock;

impl WallClock for SystemClock {
    fn now(&self) -> EventTime {
        EventTime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos))
    }
}

/// A wall clock that moves only when it is told to. Its clones show the same time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicI64>);

impl ManualClock {
    /// A clock that shows `time`.
    pub fn new(time: EventTime) -> Self {
        Self(Arc::new(time.0.into()))
    }

    /// Moves it forward.
    pub fn advance(&self, by: Duration) {
        self.0.update(Ordering::SeqCst, Ordering::SeqCst, |time| time.saturating_add(nanos(by)));
    }
}

impl WallClock for ManualClock {
    fn now(&self) -> EventTime {
        EventTime(self.0.load(Ordering::SeqCst))
    }
}

type TimeOf<T> = Arc<dyn Fn(&T) -> EventTime + Send + Sync>;

/// Gives each item of a source its time.
pub struct Clock<T> {
    pub(crate) time_of: Option<TimeOf<T>>,
    pub(crate) delay: i64,
    pub(crate) wall: Arc<dyn WallClock>,
}

impl<T> Clock<T> {
    /// Each item carries its time. One that is more than `delay` behind the greatest before it in
    /// its partition is late.
    pub fn event(
        time_of: impl Fn(&T) -> EventTime + Send + Sync + 'static,
        delay: Duration,
    ) -> Self {
        Self { time_of: Some(Arc::new(time_of)), delay: nanos(delay), ..Self::system() }
    }

    /// An item's time is that of its arrival, so none is late. While nothing arrives, the watermark
    /// follows the wall clock in steps of 50 ms.
    pub fn system() -> Self {
        Self { time_of: None, delay: 0, wall: Arc::new(SystemClock) }
    }

    /// The same clock, with another wall clock for arrivals and timeouts.
    #[must_use]
    pub fn on(self, wall: impl WallClock) -> Self {
        Self { wall: Arc::new(wall), ..self }
    }
}

impl<T> Clone for Clock<T> {
    fn clone(&self) -> Self {
        Self { time_of: self.time_of.clone(), delay: self.delay, wall: Arc::clone(&self.wall) }
    }
}
