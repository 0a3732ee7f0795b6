//! Sizes in bytes, as users type them.

use tidejoin_operators::{Error, Result};

/// Reads a size such as `500MB` or `1.5 GiB`. Every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Result<usize> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_end_matches("ytes").trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    let bytes = bytes.map(|(number, power)| number * 1024f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| *bytes >= 1.0).map(|bytes| bytes as usize);
    bytes.ok_or_else(|| Error::invalid("give a size, such as 500MB or 2GB"))
}
