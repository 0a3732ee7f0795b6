//! Terms as linear forms over columns, in exact fractions.
//!
//! A form's constant is an interval, wide enough for whatever rounding the term does, so the
//! term's true value always lies within the form. Overflow gives `None`: nothing is known.

use std::collections::BTreeMap;

use crate::Column;

/// A fraction in lowest terms with a positive denominator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ratio(i128, i128);

pub(crate) fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Ratio {
    const ZERO: Self = Self(0, 1);

    pub fn whole(value: i64) -> Self {
        Self(value.into(), 1)
    }

    fn new(top: i128, bottom: i128) -> Option<Self> {
        if bottom == 0 || top == i128::MIN || bottom == i128::MIN {
            return None;
        }
        let common = gcd(top, bottom) * bottom.signum();
        Some(Self(top / common, bottom / common))
    }

    fn plus(self, other: Self) -> Option<Self> {
        let top = self.0.checked_mul(other.1)?.checked_add(other.0.checked_mul(self.1)?)?;
        Self::new(top, self.1.checked_mul(other.1)?)
    }

    fn times(self, other: Self) -> Option<Self> {
        Self::new(self.0.checked_mul(other.0)?, self.1.checked_mul(other.1)?)
    }

    pub fn inverse(self) -> Option<Self> {
        Self::new(self.1, self.0)
    }

    fn negated(self) -> Self {
        Self(-self.0, self.1)
    }
}

/// One end of an interval. An open end is approached but never reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct End {
    at: Ratio,
    open: bool,
}

impl End {
    pub fn closed(at: i64) -> Self {
        Self { at: Ratio::whole(at), open: false }
    }

    pub fn open(at: i64) -> Self {
        Self { at: Ratio::whole(at), open: true }
    }

    fn plus(self, other: Self) -> Option<Self> {
        Some(Self { at: self.at.plus(other.at)?, open: self.open || other.open })
    }

    fn times(self, factor: Ratio) -> Option<Self> {
        Some(Self { at: self.at.times(factor)?, open: self.open && factor != Ratio::ZERO })
    }
}

/// `to - from <= max`, where a missing column stands for zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Difference {
    pub from: Option<Column>,
    pub to: Option<Column>,
    pub max: i128,
}

/// A sum of multiples of columns, plus something between `low` and `high`.
#[derive(Clone, Debug)]
pub(crate) struct Linear {
    factors: BTreeMap<Column, Ratio>,
    low: End,
    high: End,
}

impl Linear {
    pub fn interval(low: End, high: End) -> Self {
        Self { factors: BTreeMap::new(), low, high }
    }

    pub fn constant(value: i64) -> Self {
        Self::interval(End::closed(value), End::closed(value))
    }

    pub fn column(column: Column) -> Self {
        Self { factors: BTreeMap::from([(column, Ratio::whole(1))]), ..Self::constant(0) }
    }

    pub fn as_constant(&self) -> Option<Ratio> {
        (self.factors.is_empty() && self.low == self.high).then_some(self.low.at)
    }

    /// A constant rounded towards zero.
    pub fn truncated_constant(&self) -> Option<Self> {
        let Ratio(top, bottom) = self.as_constant()?;
        i64::try_from(top / bottom).ok().map(Self::constant)
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        let mut factors = self.factors.clone();
        for (column, factor) in &other.factors {
            let sum = factors.entry(*column).or_insert(Ratio::ZERO);
            *sum = sum.plus(*factor)?;
        }
        factors.retain(|_, factor| *factor != Ratio::ZERO);
        Some(Self { factors, low: self.low.plus(other.low)?, high: self.high.plus(other.high)? })
    }

    pub fn times(&self, by: Ratio) -> Option<Self> {
        let scaled = self.factors.iter().map(|(column, factor)| Some((*column, factor.times(by)?)));
        let mut factors: BTreeMap<_, _> = scaled.collect::<Option<_>>()?;
        factors.retain(|_, factor| *factor != Ratio::ZERO);
        let (low, high) = (self.low.times(by)?, self.high.times(by)?);
        let (low, high) = if by.0 < 0 { (high, low) } else { (low, high) };
        Some(Self { factors, low, high })
    }

    pub fn negated(&self) -> Option<Self> {
        self.times(Ratio::whole(-1))
    }

    /// What follows from this form being at most zero, or below it if `strict`, where that is a
    /// difference constraint.
    pub fn not_above_zero(&self, strict: bool) -> Option<Difference> {
        let mut factors = self.factors.iter().map(|(column, factor)| (Some(*column), *factor));
        let (first, factor) = factors.next().unwrap_or((None, Ratio::whole(1)));
        let (second, opposite) = factors.next().unwrap_or((None, factor.negated()));
        if factors.next().is_some() || opposite != factor.negated() {
            return None;
        }
        let (to, from, scale) =
            if factor.0 > 0 { (first, second, factor) } else { (second, first, opposite) };
        let Ratio(top, bottom) = self.low.at.negated().times(scale.inverse()?)?;
        let excluded = (strict || self.low.open) && bottom == 1;
        Some(Difference { from, to, max: top.div_euclid(bottom) - i128::from(excluded) })
    }
}

/// The fewest and the most days by which adding `months` moves a date.
pub(crate) fn days_in_months(months: i32) -> (i64, i64) {
    // The calendar repeats every 400 years.
    const CYCLE_MONTHS: i64 = 4_800;
    const CYCLE_DAYS: i64 = 146_097;
    let length = |month: i64| {
        let year = month / 12;
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        [31, 28 + i64::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][(month % 12) as usize]
    };
    let months = i64::from(months);
    let rest = months.rem_euclid(CYCLE_MONTHS);
    let mut days =
        months.div_euclid(CYCLE_MONTHS) * CYCLE_DAYS + (0..rest).map(length).sum::<i64>();
    let (mut fewest, mut most) = (days, days);
    for start in 0..CYCLE_MONTHS {
        days += length(start + rest) - length(start);
        (fewest, most) = (fewest.min(days), most.max(days));
    }
    (fewest, most)
}
