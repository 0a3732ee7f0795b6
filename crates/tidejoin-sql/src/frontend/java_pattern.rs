//! Java's patterns for times, such as `dd/MM/yyyy HH:mm`, as strftime has them.

use tidejoin_formats::Pattern;
use tidejoin_operators::{Error, Result};

fn directive(letters: &str, is_read: bool) -> Option<&'static str> {
    Some(match letters {
        "yyyy" | "uuuu" | "y" | "yyy" => "%Y",
        "yy" | "uu" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "dd" => "%d",
        "d" => "%-d",
        "DDD" => "%j",
        "D" => "%-j",
        "EEEE" => "%A",
        "EEE" | "EE" | "E" => "%a",
        "HH" => "%H",
        "H" => "%-H",
        "hh" => "%I",
        "h" => "%-I",
        "a" => "%p",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "SSS" => "%3f",
        "SSSSSS" => "%6f",
        "SSSSSSSSS" => "%9f",
        "XXX" | "xxx" | "ZZZZZ" => "%:z",
        "Z" | "ZZ" | "ZZZ" | "XX" | "xx" => "%z",
        _ if is_read && letters.starts_with('S') => "%f",
        "X" | "x" | "z" | "zz" | "zzz" | "VV" if is_read => "%Z",
        _ => return None,
    })
}

/// A pattern as strftime has it. One with a `%` is taken for strftime already.
pub(super) fn to_strftime(java: &str, is_read: bool) -> Result<String> {
    if java.contains('%') {
        return Ok(java.into());
    }
    let mut strftime = String::new();
    for (index, part) in java.split('\'').enumerate() {
        if index % 2 == 1 {
            strftime.push_str(if part.is_empty() { "'" } else { part });
            continue;
        }
        for run in part.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b) {
            let letters = String::from_iter(run);
            let unknown = || {
                Error::invalid(format!(
                    "'{letters}' is not supported in a pattern. Write one like 'yyyy-MM-dd HH:mm:ss.SSS'"
                ))
            };
            let is_field = run[0].is_ascii_alphabetic();
            strftime.push_str(if is_field {
                directive(&letters, is_read).ok_or_else(unknown)?
            } else {
                &letters
            });
        }
    }
    Ok(strftime)
}

/// A pattern of either kind, to read times by. With no year, Java's are in 1970 and strftime's in 1900.
pub(super) fn to_read_by(pattern: &str) -> Result<Pattern> {
    if pattern.contains('%') {
        return Pattern::new(pattern, 1900);
    }
    let strftime = to_strftime(pattern, true)?;
    let pattern = Pattern::new(&strftime, 1970)?;
    Ok(if strftime.contains("%-") { pattern } else { pattern.with_full_widths() })
}
