//! Names match in any letter case, and a name that matches nothing gets a suggestion.

/// The index of `wanted` in `names`. An exact match wins over one in another letter case.
pub fn find_name<S: AsRef<str>>(names: &[S], wanted: &str) -> Option<usize> {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.trim().chars().flat_map(char::to_lowercase)
    }
    let mut names = names.iter().map(AsRef::as_ref);
    names
        .clone()
        .position(|name| name == wanted)
        .or_else(|| names.position(|name| folded(name).eq(folded(wanted))))
}

/// Whether a value is one of these words, in any letter case.
#[inline]
pub fn is_any(value: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

/// The first of `name`, `name_1`, `name_2` and so on that is free.
pub fn numbered_name(name: &str, mut is_free: impl FnMut(&str) -> bool) -> String {
    let mut names =
        [name.to_owned()].into_iter().chain((1..).map(|number| format!("{name}_{number}")));
    names.find(|name| is_free(name)).unwrap_or_default()
}

/// The name that `wrong` is probably a typo for. In a short name, only swapped or missing letters
/// count as a typo: `mod` is not `mad`.
pub fn nearest<'a>(wrong: &str, names: &[&'a str]) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let distance = |name: &str| strsim::osa_distance(&wrong, &name.to_lowercase());
    let is_near = |name: &&str| match wrong.len().min(name.len()) {
        ..4 => {
            let name = name.to_lowercase();
            let has_all = |all: &str, some: &str| some.chars().all(|c| all.contains(c));
            distance(&name) <= 1 && (has_all(&name, &wrong) || has_all(&wrong, &name))
        }
        length => distance(name) <= (length + 1) / 4,
    };
    let near = names.iter().copied().filter(|name| name.len().abs_diff(wrong.len()) <= 8);
    near.filter(is_near).min_by_key(|name| distance(name))
}

/// A sentence on what may have been meant by `wrong`: the nearest of `names`, or all of them.
pub fn suggestion<S: AsRef<str>>(wrong: &str, names: &[S]) -> String {
    const MOST_LISTED: usize = 30;
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    match nearest(wrong, &names) {
        Some(name) => format!("Did you mean '{}'?", name.escape_debug()),
        None if names.is_empty() => "There are none".to_owned(),
        None => {
            let listed: Vec<_> =
                names.iter().take(MOST_LISTED).map(|name| excerpt(name.as_bytes())).collect();
            let more = if names.len() > MOST_LISTED { ", ..." } else { "" };
            format!("There are: {}{more}", listed.join(", "))
        }
    }
}

/// A [`suggestion`] for a column. A lone name that holds the wanted one may be a header that was not split.
pub fn column_suggestion<S: AsRef<str>>(wrong: &str, names: &[S]) -> String {
    let is_unsplit = |name: &str| {
        let mut words = name.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| word.to_lowercase() == wrong.to_lowercase())
    };
    match names {
        [only] if is_unsplit(only.as_ref()) => format!(
            "There is only {}. If that is several, separate them by commas, or name their separator \
             with a table's 'csv.field-delimiter'",
            excerpt(only.as_ref().as_bytes())
        ),
        _ => suggestion(wrong, names),
    }
}

/// Users' bytes for a message: quoted, short, and with no control characters.
pub fn excerpt(bytes: &[u8]) -> String {
    const MOST_BYTES: usize = 80;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_BYTES)]);
    format!("'{}{}'", printable(&text), if bytes.len() > MOST_BYTES { "..." } else { "" })
}

/// The text with its control characters escaped, so that a terminal shows them and obeys none.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
