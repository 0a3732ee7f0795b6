//! A description of what a job computes. Only a job that computes the same may resume from a
//! checkpoint.

use serde::{Deserialize, Serialize};

/// The parts of a job that decide its result, each a subject and a text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(Vec<(String, String)>);

/// How the subject of a note starts.
const NOTE: &str = "a note on ";

impl Fingerprint {
    /// Adds something that a later run must know, but in which it may differ.
    pub fn add_note(&mut self, subject: &str, text: String) {
        self.add(format!("{NOTE}{subject}"), text);
    }

    /// The text of the note with this subject.
    pub fn note(&self, subject: &str) -> Option<&str> {
        self.text_of(&format!("{NOTE}{subject}"))
    }

    /// Whether a note has another text than it had `before`.
    pub fn has_other_notes(&self, before: &Self) -> bool {
        let mut notes = self.0.iter().filter(|(subject, _)| subject.starts_with(NOTE));
        notes.any(|(subject, text)| before.text_of(subject).is_some_and(|old| old != text))
    }

    /// Adds a part. Subjects must be unique.
    pub fn add(&mut self, subject: impl Into<String>, text: impl Into<String>) {
        self.0.push((subject.into(), text.into()));
    }

    /// The text of the part with this subject.
    pub fn text_of(&self, subject: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == subject).map(|(_, text)| text.as_str())
    }

    /// Each subject with its text, except the notes.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.0.iter().map(|(subject, text)| (subject.as_str(), text.as_str()));
        all.filter(|(subject, _)| !subject.starts_with(NOTE))
    }

    /// The first subject that was added, removed or changed since `before`.
    pub fn changed_subject<'a>(&'a self, before: &'a Self) -> Option<&'a str> {
        let mut subjects = before.parts().chain(self.parts()).map(|(subject, _)| subject);
        subjects.find(|subject| self.text_of(subject) != before.text_of(subject))
    }

    /// Describes how a subject has changed since `before`, if it has.
    pub fn change_of(&self, subject: &str, before: &Self) -> Option<String> {
        match (before.text_of(subject), self.text_of(subject)) {
            (Some(was), Some(is)) if was != is => {
                let same = was.split(' ').zip(is.split(' ')).take_while(|(a, b)| a == b).count();
                let (was, is) = (excerpt(was, same), excerpt(is, same));
                Some(format!("{subject} had `{was}`, and now has `{is}`"))
            }
            (Some(_), None) => Some(format!("{subject} is gone")),
            (None, Some(_)) => Some(format!("{subject} is new")),
            _ => None,
        }
    }

    /// Describes the first change since `before`.
    pub fn difference(&self, before: &Self) -> Option<String> {
        self.change_of(self.changed_subject(before)?, before)
    }
}

/// The words around the one at `index`.
fn excerpt(text: &str, index: usize) -> String {
    text.split(' ').skip(index.saturating_sub(4)).take(12).collect::<Vec<_>>().join(" ")
}
