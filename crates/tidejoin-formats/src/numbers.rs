//! Reads numbers. Short plain ones are read eight digits at a time, with no branch for each digit,
//! and any other by `lexical`, to the same result.

const ONES: u64 = u64::MAX / 255;
const POWERS: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];

/// How many of the little-endian bytes of `word` are digits, before any that is not.
#[inline]
pub(super) fn leading_digits(word: u64) -> usize {
    let values = word ^ (ONES * 0x30);
    ((values | values.wrapping_add(ONES * 0x76)) & (ONES << 7)).trailing_zeros() as usize / 8
}

/// The value of the first `count` digits of `word`, of which there are from one to eight.
#[inline]
fn value_of(word: u64, count: usize) -> u64 {
    let digits = (word ^ (ONES * 0x30)) << (64 - 8 * count);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Reads up to eight digits from the first `length` bytes of `rest`. Returns their count and value.
#[inline]
pub(crate) fn digits(rest: &[u8], length: usize) -> Option<(usize, u64)> {
    let word = u64::from_le_bytes(*rest.first_chunk()?);
    let count = leading_digits(word).min(length);
    (count > 0).then(|| (count, value_of(word, count)))
}

/// The whole number in the first `length` bytes of `rest`, if it is plain and has up to 15 digits.
#[inline]
pub(super) fn quick_integer(rest: &[u8], length: usize) -> Option<i64> {
    let (count, high) = digits(rest, length)?;
    if count == length {
        return Some(high as i64);
    }
    let (more, low) =
        digits(&rest[count..], length - count).filter(|(more, _)| count + more == length)?;
    Some((high * POWERS.get(more)? + low) as i64)
}

/// Like [`quick_integer`], for a number with a fraction. Both operands of the division are exact,
/// so the result is correctly rounded.
#[inline]
pub(super) fn quick_float(rest: &[u8], length: usize) -> Option<f64> {
    let (count, whole) = digits(rest, length)?;
    if count == length {
        return Some(whole as f64);
    }
    let (more, fraction) = digits(rest[count..].strip_prefix(b".")?, length - count - 1)
        .filter(|(more, _)| count + 1 + more == length)?;
    let power = *POWERS.get(more)?;
    Some((whole * power + fraction) as i64 as f64 / power as i64 as f64)
}

/// A whole number, which may be written with a fraction of zeros.
#[inline]
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    let (value, length) = lexical_core::parse_partial::<i64>(text).ok()?;
    let is_whole = match &text[length..] {
        [] => true,
        [b'.', zeros @ ..] => zeros.iter().all(|digit| *digit == b'0'),
        _ => false,
    };
    (is_whole && text[..length].last()?.is_ascii_digit()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_ways_agree_with_the_standard_library() {
        let (mut rng, mut answered) = (fastrand::Rng::with_seed(1), [0; 2]);
        for _ in 0..100_000 {
            let byte = |_| {
                if rng.u8(..8) > 0 {
                    rng.u8(b'0'..=b'9')
                } else {
                    b"....-e /:\xb5\xff"[rng.usize(..11)]
                }
            };
            let (rest, length) = (Vec::from_iter((0..24).map(byte)), rng.usize(..19));
            let text = String::from_utf8_lossy(&rest[..length]);
            let (integer, float) = (quick_integer(&rest, length), quick_float(&rest, length));
            assert!(integer.is_none() || integer == text.parse().ok(), "{text}");
            assert!(float.is_none() || float == text.parse().ok(), "{text}");
            answered = [answered[0] + integer.iter().len(), answered[1] + float.iter().len()];
        }
        assert!(answered.iter().all(|count| *count > 20_000), "{answered:?}");
    }
}
