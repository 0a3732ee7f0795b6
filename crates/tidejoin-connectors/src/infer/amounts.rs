//! Numbers as accounts and spreadsheets write them, such as `1.200,50`, `($5.00)` or `12.50-`, and the SQL that
//! reads them.

/// The most traded currencies. Any three capitals would also take in flights and part numbers.
const CURRENCIES: [&str; 27] = [
    "USD", "EUR", "JPY", "GBP", "CNY", "CHF", "AUD", "CAD", "HKD", "SGD", "INR", "KRW", "SEK",
    "MXN", "NZD", "NOK", "BRL", "ZAR", "PLN", "DKK", "kr", "kr.", "zł", "Kč", "R", "Rs", "Rs.",
];
const UNITS: [char; 11] = ['$', '€', '£', '¥', '₹', '₽', '₩', '₺', '₪', '₴', '%'];
/// The other marks that no cast reads: those between groups of digits, and those of a negative number.
const OTHERS: [char; 9] = [' ', '\u{a0}', '\u{202f}', '\'', '’', '(', ')', '\u{2212}', '\u{2013}'];

/// What may stand between a number and the name of its unit.
const GAPS: [char; 4] = [' ', '\u{a0}', '\u{202f}', '$'];
const MOST_BYTES: usize = 40;

fn has_cents(number: &str) -> bool {
    matches!(
        number.trim_end_matches([')', '-']).as_bytes(),
        [.., b'.' | b',', b'0'..=b'9', b'0'..=b'9']
    )
}

/// How many times `mark` parts a whole number into groups of three digits, or 0 if it is no such number.
pub(super) fn groups(number: &[u8], mark: u8) -> usize {
    let mut parts = number.strip_prefix(b"-").unwrap_or(number).split(|byte| *byte == mark);
    let is_digits = |part: &[u8]| part.iter().all(u8::is_ascii_digit);
    let first = parts.next().filter(|first| matches!(first, [b'1'..=b'9', ..]) && first.len() <= 3);
    let are_groups = parts.clone().all(|part| part.len() == 3 && is_digits(part));
    if first.is_some_and(is_digits) && are_groups { parts.count() } else { 0 }
}

/// A value without the name of its unit. Beside a number with cents, any word of up to three letters is one.
fn without_name(value: &str) -> &str {
    let is_name = |(word, number): &(&str, &str)| {
        let word = word.strip_prefix('-').unwrap_or(word);
        let letters = word.strip_suffix('.').unwrap_or(word).chars();
        let is_short = (1..=3).contains(&letters.clone().count());
        CURRENCIES.contains(&word)
            || (has_cents(number) && is_short && { letters }.all(char::is_alphabetic))
    };
    let last = || value.rsplit_once(GAPS).map(|(number, word)| (word, number)).filter(is_name);
    let apart = value.split_once(GAPS).filter(is_name).or_else(last).map(|(_, number)| number);
    apart.or_else(|| without_attached_name(value)).unwrap_or(value)
}

/// A value without the name of a unit that touches its number, as in `100USD`, `Rs.90` or `5.00DR`.
fn without_attached_name(value: &str) -> Option<&str> {
    let (name, rest) =
        value.split_at(value.bytes().take(4).position(|byte| byte.is_ascii_digit())?);
    let is_name = |name: &str| name.len() > 1 && CURRENCIES.contains(&name);
    if !name.is_empty() && name != "-" {
        return is_name(name).then_some(rest);
    }
    let (number, name) = value.split_at(value.trim_end_matches(char::is_alphabetic).len());
    (is_name(name) || (has_cents(number) && matches!(name, "CR" | "DR" | "Cr" | "Dr")))
        .then_some(number)
}

/// A value without the name of its unit, if that leaves only digits and marks.
fn number_in(value: &[u8]) -> Option<&str> {
    // Most text is long, or has more letters than a unit does.
    if value.len() > MOST_BYTES
        || value.iter().filter(|byte| byte.is_ascii_alphabetic()).count() > 3
        || !value.iter().any(u8::is_ascii_digit)
    {
        return None;
    }
    let is_part = |c: char| {
        c.is_ascii_digit() || "+-.,".contains(c) || UNITS.contains(&c) || OTHERS.contains(&c)
    };
    str::from_utf8(value).ok().map(without_name).filter(|text| text.chars().all(is_part))
}

/// Whether a value is surely an amount, and no version or telephone number: it has a unit, cents and another mark,
/// or millions.
pub(super) fn is_like_amount(value: &[u8]) -> bool {
    number_in(value).is_some_and(|number| {
        number.len() < value.len()
            || number.contains(UNITS)
            || groups(value, b'.') == 2
            || (has_cents(number) && (number.contains(OTHERS) || number.ends_with('-')))
    })
}

/// Whether the excerpt of a value is a number before a word, as `'12 kg'` is, and also the flat `'12b'`.
pub(super) fn has_unit(excerpt: &str) -> bool {
    let number = excerpt.trim_matches('\'').trim_end_matches(char::is_alphabetic);
    number.trim_end().parse::<f64>().is_ok()
}

/// What a column's numbers have had that a cast does not read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Marks {
    commas: bool,
    /// A comma that is surely decimal.
    decimal_commas: bool,
    /// A mark that comes twice, or before the other, and so is not decimal.
    grouping_points: bool,
    grouping_commas: bool,
    /// Units and any of [`OTHERS`].
    others: bool,
    /// The name of a unit with no space between it and the number.
    attached_names: bool,
    last_minuses: bool,
    /// A bank's `DR` after a number.
    debits: bool,
}

impl Marks {
    pub fn see(&mut self, value: &[u8]) {
        let Some(number) = number_in(value) else { return };
        let (comma, point) = (number.rfind(','), number.rfind('.'));
        self.commas |= comma.is_some();
        self.decimal_commas |= comma > point && has_cents(number);
        let bare = number.trim_matches(|c: char| !c.is_ascii_digit()).as_bytes();
        self.grouping_points |= (point.is_some() && comma > point) || groups(bare, b'.') > 1;
        self.grouping_commas |= (comma.is_some() && point > comma) || groups(bare, b',') > 1;
        self.debits |= matches!(value, [.., b'D', b'R' | b'r']);
        self.attached_names |=
            str::from_utf8(value).ok().and_then(without_attached_name) == Some(number);
        self.others |=
            number.len() < value.len() || number.contains(UNITS) || number.contains(OTHERS);
        self.last_minuses |= number.ends_with('-');
    }

    pub fn has_decimal_commas(self) -> bool {
        self.decimal_commas
    }

    /// How to read the column with this name.
    pub fn remedy(self, name: &str) -> String {
        let mut text = format!("\"{name}\"");
        if self.debits {
            text = format!("regexp_replace({text}, '(.+?) ?D[Rr]$', '-\\1')");
        }
        if self.attached_names {
            text = format!("regexp_replace({text}, '^\\pL{{2,3}}\\.?|\\pL{{2,3}}$', '')");
        }
        if self.others {
            text = format!(
                "regexp_replace(translate({text}, '(\u{2212}\u{2013}', '---'), '^(-?)\\pL{{1,3}}\\.?[\\s$]|\\s\\pL{{1,3}}\\.?$|[\\s\\p{{Sc}}%)''’]', '\\1', 'g')"
            );
        }
        if self.last_minuses {
            text = format!("regexp_replace({text}, '(.+)-$', '-\\1')");
        }
        let cast = |text: String| {
            format!("TRY_CAST({text} AS DOUBLE) gives the numbers, with null for the rest")
        };
        let (decimal, grouping) = (
            cast(format!("translate({text}, ',.', '.')")),
            cast(format!("replace({text}, ',', '')")),
        );
        match self {
            Self { grouping_points: true, grouping_commas: false, .. } => {
                format!("If all its points group digits, {decimal}")
            }
            Self { commas: false, .. } => format!("If its points are decimal, {}", cast(text)),
            Self { grouping_points: false, grouping_commas: true, .. } => {
                format!("If all its commas group digits, {grouping}")
            }
            _ => format!(
                "If its commas are decimal and any points group digits, {decimal}. If it is the other way round, {grouping}"
            ),
        }
    }
}

#[test]
fn amounts_are_told_from_codes() {
    for amount in ["$9", "12%", "9.00 USD", "EUR 9", "1 234,50", "1'234.50", "(12.50)", "12.50-"] {
        assert!(is_like_amount(amount.as_bytes()), "{amount}");
    }
    for amount in ["100 kr", "9,50\u{a0}zł", "R$ 9,50", "US$9.50", "Fr. 9.50", "9,50 лв", "9 ₽"]
    {
        assert!(is_like_amount(amount.as_bytes()), "{amount}");
    }
    for other in [
        "R100",
        "A12",
        "12b",
        "100CR",
        "(555) 123-4567",
        "01.23.45.67.89",
        "1.2.30",
        "BAW 123",
        "USD",
        "06 12 34 56 78",
    ] {
        assert!(!is_like_amount(other.as_bytes()), "{other}");
    }
}
