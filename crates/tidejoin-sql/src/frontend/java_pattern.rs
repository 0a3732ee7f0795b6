//! Java's patterns for times, such as `dd/MM/yyyy HH:mm`, as strftime has them.

use tidejoin_formats::Pattern;
use tidejoin_operators::{Error, Result};

/// Each optional section doubles the readings of a pattern.
const MOST_SECTIONS: usize = 8;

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
    let parts = Vec::from_iter(java.split('\''));
    for (index, part) in parts.iter().enumerate() {
        // Two quotes in a row stand for one, inside quotes or not.
        let has_text =
            |at: Option<usize>| at.and_then(|at| parts.get(at)).is_some_and(|own| !own.is_empty());
        let is_in_text = has_text(index.checked_sub(1)) && has_text(Some(index + 1));
        if part.is_empty() && (index % 2 == 1 || is_in_text) {
            strftime.push('\'');
        }
        if index % 2 == 1 {
            strftime.push_str(part);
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

/// The patterns that one with optional sections in brackets stands for: one for each choice of those, from
/// all of them to none. Any other pattern has none.
pub(super) fn expansions(java: &str) -> Vec<String> {
    if java.contains('%') || java.matches('[').count() > MOST_SECTIONS {
        return Vec::new();
    }
    // For each section that is open, the readings of what came before it.
    let (mut outer, mut own, mut is_quoted) = (Vec::new(), vec![String::new()], false);
    for letter in java.chars() {
        is_quoted ^= letter == '\'';
        match letter {
            '[' if !is_quoted => outer.push(std::mem::replace(&mut own, vec![String::new()])),
            ']' if !is_quoted && let Some(before) = outer.pop() => {
                own.push(String::new());
                let both = before.iter().flat_map(|a| own.iter().map(move |b| format!("{a}{b}")));
                own = both.collect();
            }
            _ => own.iter_mut().for_each(|reading| reading.push(letter)),
        }
    }
    own.retain(|reading| outer.is_empty() && !reading.is_empty() && reading != java);
    own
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
