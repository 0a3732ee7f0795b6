//! The functions that Flink computes in a way of its own, and that SQL's other functions cannot spell.

use std::fmt::{Display, LowerExp};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Float32Type, Float64Type, Int64Type, i256,
};
use arrow::util::display::FormatOptions;
use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};
use regex::{NoExpand, Regex};
use tidejoin_operators::{Error, Result};

use crate::conform;

/// Each text with all the matches of `pattern` replaced by its replacement, which is plain text.
pub fn replace_all(texts: &ArrayRef, pattern: &str, replacements: &ArrayRef) -> Result<ArrayRef> {
    let regex = Regex::new(pattern).map_err(Error::failed)?;
    let (texts, replacements) =
        (conform(texts, &DataType::Utf8)?, conform(replacements, &DataType::Utf8)?);
    let pairs = texts.as_string::<i32>().iter().zip(replacements.as_string::<i32>());
    let replaced =
        pairs.map(|(text, replacement)| Some(regex.replace_all(text?, NoExpand(replacement?))));
    Ok(Arc::new(replaced.collect::<StringArray>()))
}

/// The characters from each start on, which counts from the end if it is negative.
pub fn substring(
    texts: &ArrayRef,
    starts: &ArrayRef,
    lengths: Option<&ArrayRef>,
) -> Result<ArrayRef> {
    let (texts, starts) = (conform(texts, &DataType::Utf8)?, conform(starts, &DataType::Int64)?);
    let lengths = lengths.map(|lengths| conform(lengths, &DataType::Int64)).transpose()?;
    let mut lengths = lengths.as_ref().map(|lengths| lengths.as_primitive::<Int64Type>().iter());
    let pairs = texts.as_string::<i32>().iter().zip(starts.as_primitive::<Int64Type>());
    let parts = pairs.map(|(text, start)| {
        let length = lengths.as_mut().map_or(Some(i64::MAX), |lengths| lengths.next()?);
        let (text, start, length) = (text?, start?, usize::try_from(length?).ok()?);
        let skipped = match start {
            0.. => (start as usize).saturating_sub(1),
            _ => text
                .chars()
                .count()
                .checked_sub(start.unsigned_abs() as usize)
                .unwrap_or(usize::MAX),
        };
        Some(text.chars().skip(skipped).take(length).collect::<String>())
    });
    Ok(Arc::new(parts.collect::<StringArray>()))
}

fn as_in_java<F: Copy + Display + LowerExp + Into<f64>>(value: F) -> String {
    let with_point =
        |digits: &str| if digits.contains('.') { digits.into() } else { format!("{digits}.0") };
    match value.into() {
        odd if !odd.is_finite() => odd.to_string().replace("inf", "Infinity"),
        plain if plain == 0.0 || (1e-3..1e7).contains(&plain.abs()) => {
            with_point(&value.to_string())
        }
        _ => {
            let text = format!("{value:e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            format!("{}E{exponent}", with_point(digits))
        }
    }
}

/// Floats as Java prints them.
pub fn float_text(floats: &ArrayRef) -> Result<ArrayRef> {
    let texts: StringArray = match floats.as_primitive_opt::<Float32Type>() {
        Some(floats) => floats.iter().map(|value| value.map(as_in_java)).collect(),
        None => {
            let doubles = conform(floats, &DataType::Float64)?;
            doubles
                .as_primitive::<Float64Type>()
                .iter()
                .map(|value| value.map(as_in_java))
                .collect()
        }
    };
    Ok(Arc::new(texts))
}

/// The quotients of decimals, rounded half away from zero to a type. One that does not fit is null.
pub fn divide(
    dividends: &ArrayRef,
    divisors: &ArrayRef,
    precision: u8,
    scale: i8,
) -> Result<ArrayRef> {
    let [dividends, divisors] = [dividends, divisors].map(|of| of.as_primitive::<Decimal128Type>());
    let shift = i32::from(scale) - i32::from(dividends.scale()) + i32::from(divisors.scale());
    let [up, down, limit] =
        [shift, -shift, precision.into()].map(|power| BigInt::from(10).pow(power.max(0) as u32));
    let quotients = dividends.iter().zip(divisors).map(|pair| match pair {
        (Some(_), Some(0)) => Err(Error::failed("division by zero")),
        (Some(dividend), Some(divisor)) => {
            let doubled: BigInt = &up * dividend * 2 / (&down * divisor);
            let rounded: BigInt = (doubled.signum() + doubled) / 2;
            Ok(rounded.to_i128().filter(|_| rounded.abs() < limit))
        }
        _ => Ok(None),
    });
    let quotients = quotients.collect::<Result<Decimal128Array>>()?;
    Ok(Arc::new(quotients.with_data_type(DataType::Decimal128(precision, scale))))
}

/// The products of decimals, rounded half away from zero to fewer places than they have together.
pub fn multiply(left: &ArrayRef, right: &ArrayRef, scale: i8) -> Result<ArrayRef> {
    let [left, right] = [left, right].map(|of| of.as_primitive::<Decimal128Type>());
    let divisor = i256::from(10).wrapping_pow((left.scale() + right.scale() - scale) as u32);
    let products = left.iter().zip(right).map(|(left, right)| {
        let Some((left, right)) = left.zip(right) else { return Ok(None) };
        let doubled = i256::from_i128(left) * i256::from_i128(right) * i256::from(2) / divisor;
        let rounded = ((doubled + doubled.signum()) / i256::from(2)).to_i128();
        let fitting = rounded.filter(|own| Decimal128Type::is_valid_decimal_precision(*own, 38));
        fitting.map(Some).ok_or_else(|| Error::failed("the result overflows its type"))
    });
    let products = products.collect::<Result<Decimal128Array>>()?;
    Ok(Arc::new(products.with_data_type(DataType::Decimal128(38, scale))))
}

/// Wall times as they are, or as text in whole seconds if `to` is text.
pub fn wall_text(times: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let format_options = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S"));
    cast_with_options(times, to, &CastOptions { safe: false, format_options })
        .map_err(|error| Error::failed(crate::in_sql_terms(error)))
}
