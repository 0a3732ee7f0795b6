//! A fast scanner for ordinary JSON objects. It accepts what `serde_json` accepts and finds the
//! same members, and also accepts Python's `NaN` and `Infinity`. It gives up on anything unusual,
//! such as a syntax error or an escape in a key.

/// Deeper values are left to the full parser.
pub(super) const MOST_DEPTH: usize = 16;

#[inline]
fn after_spaces(text: &[u8], mut at: usize) -> usize {
    while matches!(text.get(at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
        at += 1;
    }
    at
}

/// The index of the next quote, backslash or control character. Scans eight bytes at a time.
#[inline]
fn next_special(text: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = text.get(at..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        let found =
            (below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, 0x20))
                & (ONES << 7);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    text[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20)).map(|found| at + found)
}

/// The end of the string whose first character is at `at`.
#[inline]
fn after_string(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = next_special(text, at)?;
        at += match &text[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
    }
}

/// The end of one or more digits.
#[inline]
fn after_digits(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while let Some(word) = text.get(at..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
        let count = crate::numbers::leading_digits(word);
        at += count;
        if count < 8 {
            return (at > start).then_some(at);
        }
    }
    at += text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    (at > start).then_some(at)
}

#[inline(always)]
fn after_number(text: &[u8], start: usize) -> Option<usize> {
    let mut at =
        after_digits(text, start).filter(|end| text[start] != b'0' || *end == start + 1)?;
    if text.get(at) == Some(&b'.') {
        at = after_digits(text, at + 1)?;
    }
    match text[at..] {
        [b'e' | b'E', b'+' | b'-', ..] => after_digits(text, at + 2),
        [b'e' | b'E', ..] => after_digits(text, at + 1),
        _ => Some(at),
    }
}

#[inline(always)]
pub(super) fn after_value(text: &[u8], at: usize, depth: usize) -> Option<usize> {
    let word = |word: &[u8]| text[at..].starts_with(word).then_some(at + word.len());
    match text.get(at)? {
        b'"' => after_string(text, at + 1),
        b'0'..=b'9' => after_number(text, at),
        b'-' => after_number(text, at + 1).or_else(|| word(b"-Infinity")),
        b'N' => word(b"NaN"),
        b'I' => word(b"Infinity"),
        b'n' => word(b"null"),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        _ => after_nested(text, at, depth.checked_sub(1)?),
    }
}

#[inline(never)]
fn after_nested(text: &[u8], at: usize, depth: usize) -> Option<usize> {
    match text[at] {
        b'{' => after_object(text, at, depth, |_, _| {}),
        b'[' => after_items(text, at, b']', |at| after_value(text, at, depth)),
        _ => None,
    }
}

/// The end of the array or object that opens at `at`. `item` finds the end of each item.
#[inline]
fn after_items(
    text: &[u8],
    mut at: usize,
    close: u8,
    mut item: impl FnMut(usize) -> Option<usize>,
) -> Option<usize> {
    at = after_spaces(text, at + 1);
    if text.get(at) == Some(&close) {
        return Some(at + 1);
    }
    loop {
        at = after_spaces(text, item(at)?);
        match *text.get(at)? {
            b',' => at = after_spaces(text, at + 1),
            other => return (other == close).then_some(at + 1),
        }
    }
}

pub(super) type ByteRange = std::ops::Range<usize>;

#[inline]
fn after_object(
    text: &[u8],
    at: usize,
    depth: usize,
    mut member: impl FnMut(ByteRange, ByteRange),
) -> Option<usize> {
    after_items(text, at, b'}', |at| {
        let close =
            next_special(text, at + 1).filter(|close| text[at] == b'"' && text[*close] == b'"')?;
        let colon =
            Some(after_spaces(text, close + 1)).filter(|colon| text.get(*colon) == Some(&b':'))?;
        let start = after_spaces(text, colon + 1);
        after_value(text, start, depth).inspect(|end| member(at + 1..close, start..*end))
    })
}

/// Calls `member` with each key and the text of its value. Returns false if the scanner gave up.
#[inline]
pub(super) fn members<'a>(object: &'a str, mut member: impl FnMut(&str, &'a str)) -> bool {
    let (text, start) = (object.as_bytes(), after_spaces(object.as_bytes(), 0));
    text.get(start) == Some(&b'{')
        && after_object(text, start, MOST_DEPTH, |key, value| member(&object[key], &object[value]))
            .is_some_and(|end| after_spaces(text, end) == text.len())
}

#[cfg(test)]
mod tests {
    use super::super::json::members_by_serde;
    use super::super::picker::Picker;

    #[test]
    fn agrees_with_serde_wherever_it_answers() {
        let samples = [
            r#"{"id":190935,"ts":"2025-12-31 23:59:58.322","cost":-7.8834e+2,"ok":true,"none":null}"#,
            r#" { "a" : [1, 0.5, {"b": [[], {}], "c": "x\"\u00e9\\"}], "grün": "a long, löng text", "": false } "#,
        ];
        let names = ["id", "ts", "cost", "none", "a", "grün"].map(String::from);
        let (mut rng, mut answered) = (fastrand::Rng::with_seed(1), 0);
        for round in 0..60_000 {
            let mut text: Vec<_> = samples[round % 2].chars().collect();
            for _ in 0..round / 2 % 3 {
                let (at, other) = (
                    rng.usize(..text.len()),
                    rng.choice("{}[]\":,\\ \n\u{1}0019-+.eEuxé".chars().collect::<Vec<_>>()),
                );
                text.splice(at..at + rng.usize(..2), other.filter(|_| rng.u8(..4) > 0));
            }
            let (text, mut quick, mut full) = (String::from_iter(text), Vec::new(), Vec::new());
            let (mut fresh, mut taught) = (Picker::new(&names), Picker::new(&names));
            let sample = samples[round % 2].as_bytes();
            taught.read(sample, sample).expect("a sample is valid");
            let read = |picker: &mut Picker<'_>| {
                picker.read(text.as_bytes(), text.as_bytes()).ok().map(|_| picker.cells.clone())
            };
            assert_eq!(read(&mut taught), read(&mut fresh), "{text}");
            if super::members(&text, |key, value| quick.push((key.to_owned(), value))) {
                members_by_serde(text.as_bytes(), |key, value| full.push((key.to_owned(), value)))
                    .expect(&text);
                assert_eq!(quick, full, "{text}");
                answered += 1;
            } else {
                assert!(round / 2 % 3 > 0, "it gave up on {text}");
            }
        }
        assert!((25_000..55_000).contains(&answered), "{answered}");
    }
}
