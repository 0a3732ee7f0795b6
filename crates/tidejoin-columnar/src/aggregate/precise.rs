//! Sums of doubles with no rounding on the way, so that a value that is taken back leaves no trace.

use num_bigint::BigInt;
use num_traits::float::FloatCore;
use num_traits::{ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

/// A whole number times a power of two. The number is odd, or both it and the exponent are zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Vec<u8>, i64)", into = "(Vec<u8>, i64)")]
pub(super) struct Precise {
    digits: BigInt,
    exponent: i64,
}

impl From<(Vec<u8>, i64)> for Precise {
    fn from((bytes, exponent): (Vec<u8>, i64)) -> Self {
        Self::new(BigInt::from_signed_bytes_le(&bytes), exponent)
    }
}

impl From<Precise> for (Vec<u8>, i64) {
    fn from(number: Precise) -> Self {
        (number.digits.to_signed_bytes_le(), number.exponent)
    }
}

impl Precise {
    fn new(digits: BigInt, exponent: i64) -> Self {
        digits.trailing_zeros().map_or_else(Self::default, |zeros| Self {
            digits: digits >> zeros,
            exponent: exponent + zeros as i64,
        })
    }

    /// A finite double.
    pub fn of(value: f64) -> Self {
        let (digits, exponent, sign) = FloatCore::integer_decode(value);
        Self::new((digits as i64 * i64::from(sign)).into(), exponent.into())
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::new(&self.digits * &other.digits, self.exponent + other.exponent)
    }

    /// Adds `other`, `weight` times.
    pub fn add(&mut self, other: &Self, weight: i64) {
        let least = self.exponent.min(other.exponent);
        let own = std::mem::take(&mut self.digits) << (self.exponent - least);
        *self = Self::new(own + ((&other.digits * weight) << (other.exponent - least)), least);
    }

    /// The double nearest to this number divided by `divisor`, which is not zero.
    pub fn over(&self, divisor: i128) -> f64 {
        // The quotient gets more digits than a double has, and a last one for any remainder.
        let shift = 200 - self.digits.bits().min(200) as i64;
        let scaled = &self.digits << shift;
        let sign = if (scaled < BigInt::ZERO) == (divisor < 0) { 1 } else { -1 };
        let sticky = if (&scaled % divisor).is_zero() { 0 } else { sign };
        let quotient: BigInt = (scaled / divisor) * 2 + sticky;
        let excess = quotient.bits().saturating_sub(512);
        let exponent = (self.exponent - shift - 1 + excess as i64).clamp(-3_000, 3_000) as i32;
        let leading = (quotient >> excess).to_f64().unwrap_or(f64::NAN);
        // A power of two can be out of range where the result is not.
        let thirds = [exponent / 3, exponent / 3, exponent - 2 * (exponent / 3)];
        thirds.iter().fold(leading, |value, third| value * f64::powi(2.0, *third))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_taken_back_leaves_no_trace_and_results_are_rounded_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut any = || (rng.f64() - 0.5) * f64::powi(10.0, rng.i32(-150..150));
        for _ in 0..2_000 {
            let ([a, b, gone], mut sum) = ([any(), any(), any()], Precise::default());
            for (value, weight) in [(a, 1), (gone, 1), (b, 1), (gone, -1)] {
                sum.add(&Precise::of(value), weight);
            }
            assert_eq!(sum.over(1), a + b);
            assert_eq!(Precise::of(a).over(7), a / 7.0);
            assert_eq!(Precise::of(a).times(&Precise::of(b)).over(1), a * b);
            sum.add(&Precise::of(a), -1);
            sum.add(&Precise::of(b), -1);
            assert_eq!(sum, Precise::default());
        }
    }
}
