//! Instants and ranges of offsets, in nanoseconds. Arithmetic on them saturates.

/// Nanoseconds since 1970 UTC. As a watermark: no row still to come is earlier than this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct EventTime(pub i64);

impl EventTime {
    /// The watermark of an input about which nothing is known yet.
    pub const START: Self = Self(i64::MIN);
    /// The watermark of an input that has ended.
    pub const END: Self = Self(i64::MAX);

    /// The time `seconds` after the start of 1970.
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000_000))
    }

    /// The time `millis` milliseconds after the start of 1970.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// This time moved later by `nanos`.
    #[inline]
    #[must_use]
    pub fn plus(self, nanos: i64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    /// This time moved earlier by `nanos`.
    #[inline]
    #[must_use]
    pub fn minus(self, nanos: i64) -> Self {
        Self(self.0.saturating_sub(nanos))
    }

    /// Whether this watermark proves that no row at or before `time` is still to come.
    #[inline]
    pub fn is_past(self, time: Self) -> bool {
        time < self || self == Self::END
    }

    /// The watermark of a column that trails this one by `lag`.
    ///
    /// [`START`](Self::START) and [`END`](Self::END) are not times, so they stay as they are, and
    /// no other watermark turns into `END`.
    #[must_use]
    pub fn trailing(self, lag: i64) -> Self {
        if self == Self::START || self == Self::END {
            self
        } else {
            self.minus(lag).min(Self::END.minus(1))
        }
    }
}

/// The values that the difference of two times can take. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The least difference, if there is one.
    pub min: Option<i64>,
    /// The greatest difference, if there is one.
    pub max: Option<i64>,
}

impl Range {
    /// Any difference.
    pub const ANY: Self = Self { min: None, max: None };

    /// From `min` to `max`. The range is empty if `min` is the greater.
    pub fn new(min: i64, max: i64) -> Self {
        Self { min: Some(min), max: Some(max) }
    }

    /// The range of the opposite difference.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { min: self.max.map(i64::saturating_neg), max: self.min.and_then(i64::checked_neg) }
    }

    /// The earliest and the latest time in this range from `time`.
    #[inline]
    pub fn around(self, time: EventTime) -> (EventTime, EventTime) {
        (
            self.min.map_or(EventTime::START, |min| time.plus(min)),
            self.max.map_or(EventTime::END, |max| time.plus(max)),
        )
    }

    /// As [`around`](Self::around), but with no time between the two if the whole range is past an end of time.
    #[doc(hidden)]
    #[inline]
    pub fn exactly_around(self, time: EventTime) -> (EventTime, EventTime) {
        let is_past = |offset: i64| time.0.checked_add(offset).is_none();
        if self.min.is_some_and(|min| min > 0 && is_past(min))
            || self.max.is_some_and(|max| max < 0 && is_past(max))
        {
            return (EventTime::END, EventTime::START);
        }
        self.around(time)
    }

    /// The distance between the ends, if there are two.
    pub fn width(self) -> Option<u64> {
        let (min, max) = self.min.zip(self.max)?;
        Some(max.max(min).abs_diff(min))
    }
}

/// How far a side's times trail the frontier in an operator's output, if they trail it by `own` in
/// the input and its rows wait up to `wait` for another side, whose times trail it by `other`.
#[doc(hidden)]
pub fn lag_after_waiting(own: i64, other: i64, wait: i64) -> i64 {
    own.max(other.saturating_add(wait))
}
