//! JSON that is not one object a line: an array of objects, or objects spread over several lines.
//!
//! It is read as if each object were on a line of its own. Line breaks within an object become
//! carriage returns, which JSON allows in just the same places.

use std::io::{self, Read};

/// How many leading bytes are examined to recognize such a document.
const START_BYTES: u64 = 512;

struct AsLines<R> {
    text: R,
    /// How many brackets are open, not counting an array around the objects.
    depth: usize,
    is_in_array: bool,
    is_in_string: bool,
    is_escaped: bool,
    /// Whether the current line has anything on it.
    has_record: bool,
}

impl<R> AsLines<R> {
    fn end_line(&mut self) -> u8 {
        if std::mem::take(&mut self.has_record) { b'\n' } else { b' ' }
    }

    fn convert(&mut self, byte: u8) -> u8 {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return if byte == b'\n' { b'\r' } else { byte };
        }
        match (byte, self.depth, self.is_in_array) {
            (b'[', 0, false) | (b']', 0, true) => {
                self.is_in_array = byte == b'[';
                return self.end_line();
            }
            (b',', 0, true) | (b'\n', 0, false) => return self.end_line(),
            (b'\n', ..) => return b'\r',
            (b'[' | b'{', ..) => self.depth += 1,
            (b']' | b'}', ..) => self.depth = self.depth.saturating_sub(1),
            (b'"', ..) => self.is_in_string = true,
            _ => {}
        }
        self.has_record |= !byte.is_ascii_whitespace();
        byte
    }
}

impl<R: Read> Read for AsLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        if count == 0 && !buffer.is_empty() && (self.is_in_array || self.depth > 0) {
            return Err(io::Error::other(
                "the JSON ends before its last bracket is closed. Check that the file is whole",
            ));
        }
        buffer[..count].iter_mut().for_each(|byte| *byte = self.convert(*byte));
        Ok(count)
    }
}

/// Whether a text that starts like this is such a document.
pub fn is_document(start: &[u8]) -> bool {
    let mut lines = start.trim_ascii_start().split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    match lines.next().unwrap_or_default() {
        b"{" => lines.next().is_some_and(|line| line.starts_with(b"\"")),
        first => first
            .strip_prefix(b"[")
            .is_some_and(|rest| matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..])),
    }
}

/// The text as JSON lines, and whether it had to be converted.
pub fn as_lines(mut text: Box<dyn Read + Send>) -> io::Result<(Box<dyn Read + Send>, bool)> {
    let mut start = Vec::new();
    (&mut text).take(START_BYTES).read_to_end(&mut start)?;
    let (is_document, text) = (is_document(&start), io::Cursor::new(start).chain(text));
    if !is_document {
        return Ok((Box::new(text), false));
    }
    let (depth, is_in_array, is_in_string, is_escaped, has_record) = Default::default();
    Ok((Box::new(AsLines { text, depth, is_in_array, is_in_string, is_escaped, has_record }), true))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str) -> io::Result<Vec<Value>> {
        let (lines, _) = as_lines(Box::new(io::Cursor::new(text.to_owned())))?;
        let lines = io::read_to_string(lines)?;
        lines.trim_end().lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    #[test]
    fn any_layout_gives_the_same_objects_and_a_cut_array_none() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let count = rng.usize(..4);
            let mut text =
                || String::from_iter((0..4).map(|_| b"[]{},\"\\\n a"[rng.usize(..10)] as char));
            let objects = Vec::from_iter(
                (0..count).map(|_| json!({text(): [text(), {"a": []}], "b": text()})),
            );
            let (array, spread) =
                (json!(objects), objects.iter().map(|object| format!("{object:#}\n")));
            for text in [
                format!("{array}"),
                format!("\n{array:#}\n").replace('\n', "\r\n"),
                spread.collect(),
            ] {
                assert_eq!(read(&text).unwrap(), objects, "{text}");
            }
            let whole = format!("{array:#}");
            assert!(read(&whole[..rng.usize(1..whole.len())]).is_err(), "{whole}");
        }
    }
}
