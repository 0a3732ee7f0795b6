//! Paths to one value in a JSON text, such as `$.user.tags[0]`. A number keeps the digits that it has there.

use arrow::array::{BooleanArray, StringArray};
use serde_json::value::RawValue;
use tidejoin_operators::{Error, Result};

use super::json::members;

enum Step {
    Member(String),
    Item(usize),
}

/// A path, parsed.
pub struct JsonPath(Vec<Step>);

/// The first step of a path, and the rest of that.
fn step(path: &str) -> Option<(Step, &str)> {
    let quoted = [(".\"", "\""), ("['", "']"), ("[\"", "\"]")];
    if let Some((name, rest)) =
        quoted.iter().find_map(|(open, close)| path.strip_prefix(open)?.split_once(close))
    {
        return Some((Step::Member(name.into()), rest));
    } else if let Some((index, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']'))
    {
        return Some((Step::Item(index.trim().parse().ok()?), rest));
    }
    let rest = path.strip_prefix('.')?;
    let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
    (!name.is_empty() && !name.contains(['*', '(', '?', ' ']))
        .then(|| (Step::Member(name.into()), rest))
}

impl JsonPath {
    /// It may start with `lax` or `strict`, which make no difference when an error gives null.
    pub fn new(path: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid(format!(
                "'{path}' is not a path to one value, such as '$.user.tags[0]' or '$[''a b'']'"
            ))
        };
        let mut rest = path
            .trim()
            .trim_start_matches("lax ")
            .trim_start_matches("strict ")
            .strip_prefix('$')
            .ok_or_else(wrong)?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (next, after) = step(rest).ok_or_else(wrong)?;
            steps.push(next);
            rest = after;
        }
        Ok(Self(steps))
    }

    fn find<'a>(&self, text: &'a str) -> Option<&'a str> {
        let whole = if self.0.is_empty() {
            serde_json::from_str::<&RawValue>(text).ok()?.get()
        } else {
            text
        };
        self.0.iter().try_fold(whole, |value, step| match step {
            Step::Item(index) => {
                Some(serde_json::from_str::<Vec<&RawValue>>(value).ok()?.get(*index)?.get())
            }
            Step::Member(name) => {
                let mut found = None;
                members(value.as_bytes(), |_, key, own| {
                    found = if key == name { Some(own) } else { found }
                })
                .ok()?;
                found
            }
        })
    }

    /// The string, the number or the truth value at the path in each text.
    pub fn values(&self, texts: &StringArray) -> StringArray {
        let values = texts.iter().map(|text| match self.find(text?)? {
            other if other == "null" || other.starts_with(['{', '[']) => None,
            quoted if quoted.starts_with('"') => serde_json::from_str(quoted).ok(),
            plain => Some(plain.to_owned()),
        });
        values.collect()
    }

    /// Whether each text has anything at the path.
    pub fn exists(&self, texts: &StringArray, counts_null: bool) -> BooleanArray {
        texts
            .iter()
            .map(|text| Some(self.find(text?).is_some_and(|value| counts_null || value != "null")))
            .collect()
    }
}
