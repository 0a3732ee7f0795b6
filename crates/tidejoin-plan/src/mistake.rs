//! A mistake in a job, shown with the line that has it.

use datafusion_common::{Column, DataFusionError, SchemaError};
use datafusion_sql::sqlparser::parser::ParserError;
use datafusion_sql::sqlparser::tokenizer::{Location, Span};
use tidejoin_columnar::in_sql_terms;
use tidejoin_formats::{column_suggestion, nearest, suggestion};
use tidejoin_operators::Error;

use crate::expr::span_in_text;

/// A mistake in a job file, and where it is.
#[derive(Debug)]
pub struct Mistake {
    pub span: Span,
    pub message: String,
    /// Those that were found after it.
    later: Vec<Mistake>,
}

pub type Checked<T> = Result<T, Mistake>;

impl Mistake {
    pub fn new(span: Span, message: impl ToString) -> Self {
        Self { span, message: message.to_string(), later: Vec::new() }
    }

    /// Goes through checks that do not depend on each other, and fails with the mistakes of them all.
    pub fn all(checks: impl IntoIterator<Item = Checked<()>>) -> Checked<()> {
        const MOST_MISTAKES: usize = 20;
        let mut mistakes = checks.into_iter().filter_map(Result::err).take(MOST_MISTAKES);
        let Some(mut first) = mistakes.next() else {
            return Ok(());
        };
        first.later.extend(mistakes);
        Err(first)
    }

    /// Gives it `span` if it has none.
    pub fn or_at(self, span: Span) -> Self {
        Self { span: if self.span == Span::empty() { span } else { self.span }, ..self }
    }

    /// As an error that shows the line of each mistake and points at the place.
    pub fn render(&self, file: &str, text: &str) -> Error {
        let later = self.later.iter().map(|mistake| format!("\n{}", mistake.render(file, text)));
        Error::invalid(format!("{}{}", self.render_own(file, text), String::from_iter(later)))
    }

    fn render_own(&self, file: &str, text: &str) -> Error {
        const WIDTH: usize = 100;
        let Span { start, end } = self.span;
        let Some(line) =
            (start.line as usize).checked_sub(1).and_then(|line| text.lines().nth(line))
        else {
            return Error::invalid(&self.message).at(file);
        };
        let line = without_secrets(line);
        let column = (start.column as usize).saturating_sub(1);
        let skipped = if line.len() > WIDTH { column.saturating_sub(WIDTH / 2) } else { 0 };
        let shown: String = line
            .chars()
            .skip(skipped)
            .take(WIDTH)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let length = if end.line == start.line {
            end.column.saturating_sub(start.column) as usize
        } else {
            WIDTH
        };
        let marks =
            "^".repeat(length.min(shown.chars().count().saturating_sub(column - skipped)).max(1));
        let (message, indent) = (&self.message, " ".repeat(column - skipped));
        Error::invalid(format!(
            "{file}:{}:{}: {message}\n    {shown}\n    {indent}{marks}",
            start.line, start.column
        ))
    }
}

/// Whether the value of an option with this key may be a credential.
pub fn is_secret(key: &str) -> bool {
    ["password", "secret", "token", "jaas", ".pem", "api_key", "api-key", "apikey", "user-info"]
        .iter()
        .any(|word| key.to_lowercase().contains(word))
}

/// A key that is misspelt may hold a credential too.
fn looks_secret(key: &str) -> bool {
    is_secret(key) || ["passw", "pwd"].iter().any(|word| key.to_lowercase().contains(word))
}

/// A line of a job, with stars for the values of the options that may be secrets.
fn without_secrets(line: &str) -> String {
    let mut parts: Vec<_> = line.split('\'').map(String::from).collect();
    // A value that is not in single quotes is a mistake, which shows its line.
    for at in (2..parts.len()).step_by(2) {
        if let Some((before, value)) =
            parts[at].split_once('=').filter(|_| looks_secret(&parts[at - 1]))
        {
            parts[at] = format!("{before}={}", value.replace(|own| own != ' ', "*"));
        }
    }
    for at in (3..parts.len()).step_by(2) {
        let has_login =
            parts[at].contains("://") && (parts[at].contains('@') || looks_secret(&parts[at]));
        let is_value = has_login || (parts[at - 1].trim() == "=" && looks_secret(&parts[at - 2]));
        // After a doubled quote the same value goes on.
        if is_value || (parts[at - 1].is_empty() && parts[at - 2].starts_with('*')) {
            parts[at] = "*".repeat(parts[at].chars().count());
        }
    }
    parts.join("'")
}

impl From<ParserError> for Mistake {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::new(
                Span::empty(),
                "this is nested too deeply. Move a part of it into a view",
            );
        };
        // The parser gives the place only as the end of its message.
        let place = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, at) = place.unwrap_or((&text, Location::empty()));
        Self::new(
            Span::new(at, at),
            message.replacen("Expected: ", "expected ", 1).replacen("found: ", "found ", 1),
        )
    }
}

fn no_column(wrong: &Column, valid: &[Column]) -> String {
    let (name, all) = (wrong.flat_name(), Vec::from_iter(valid.iter().map(Column::flat_name)));
    let own =
        valid.iter().filter(|valid| wrong.relation.is_none() || valid.relation == wrong.relation);
    let own = Vec::from_iter(own.map(|valid| valid.name.as_str()));
    let elsewhere = valid.iter().find(|valid| valid.name == wrong.name);
    let advice = match elsewhere {
        _ if wrong.relation.is_none() => column_suggestion(&name, &own),
        _ if own.is_empty() || nearest(&wrong.name, &own).is_some() => suggestion(&name, &all),
        // Either the input's name is wrong, or its file's header is not what it seems.
        Some(other) => {
            format!(
                "Did you mean '{}'? {}",
                other.flat_name(),
                column_suggestion(&wrong.name, &own)
            )
        }
        None => column_suggestion(&wrong.name, &own),
    };
    format!("there is no column '{name}'. {advice}")
}

impl From<DataFusionError> for Mistake {
    fn from(error: DataFusionError) -> Self {
        let error = error.iter().next().unwrap_or(&error);
        let span = error
            .diagnostic()
            .and_then(|diagnostic| diagnostic.span)
            .map_or(Span::empty(), span_in_text);
        let message = match error.find_root() {
            DataFusionError::SchemaError(error, _) => match &**error {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    no_column(field, valid_fields)
                }
                SchemaError::AmbiguousReference { field } if field.name.starts_with("window_") => {
                    format!(
                        "there is more than one column '{}'. Put its input's name before it, or if a \
                     window is made of rows that have one already, rename that with AS",
                        field.name
                    )
                }
                SchemaError::AmbiguousReference { field } => {
                    format!(
                        "more than one input has a column '{}'. Put the input's name before it",
                        field.name
                    )
                }
                other => other.to_string(),
            },
            DataFusionError::NotImplemented(what) if what.starts_with("Nested identifiers") => {
                "a member of a column of the outer query needs brackets here. Write t.column['member']".into()
            }
            DataFusionError::NotImplemented(what) => {
                // It may go on with a syntax tree.
                let what = what.split(" { ").next().unwrap_or_default();
                format!("this is not supported: {:.200}", in_sql_terms(what))
            }
            other => {
                let message = other.message();
                let message = message.split("\n\tCandidate functions").next().unwrap_or_default();
                // What comes before this is about DataFusion's own rules of coercion.
                match message.split_once("No function matches the given name and argument types") {
                    Some((_, call)) if call.contains("coalesce(Struct") => {
                        "the rows in COALESCE must have the same members, in one letter case. Those of a table are in \
                         lower case here. Or write CASE WHEN a IS NULL THEN b ELSE a END".into()
                    }
                    Some((_, call)) => {
                        let call = call.split(". You might").next().unwrap_or_default();
                        format!(
                            "there is no function{}. Check its arguments, or add a CAST",
                            in_sql_terms(call)
                        )
                    }
                    None if message.contains("Utf8") && message.contains("Interval") => format!(
                        "{}. A column is text if its times are written like 04/03/2026, if it has a word among them, or if it has no \
                         values. Convert it, with TRY_CAST or as in TO_TIMESTAMP(ts, 'dd/MM/yyyy HH:mm:ss')",
                        in_sql_terms(message).replace('\n', " ")
                    ),
                    None if let Some((problem, _)) = message.split_once(", currently only \"__window_") => {
                        format!("{}. The likes of TUMBLE_START need the same arguments as the window in GROUP BY", in_sql_terms(problem))
                    }
                    None if message.contains("subquery can only be used in") => {
                        "EXISTS and IN with a subquery cannot be here. Filter the rows in a view, or in the WHERE".into()
                    }
                    None if message.starts_with("Cannot access field") && message.contains("Utf8") => {
                        "a column of text has no members, and nested JSON is text unless its table declares it as a ROW. \
                         Write JSON_VALUE(column, '$.member')".into()
                    }
                    None if ["comparison", "Timestamp", "Int64"]
                        .iter()
                        .all(|word| message.contains(word)) =>
                    {
                        format!(
                            "{}. If the number counts seconds since 1970, TO_TIMESTAMP_LTZ(number, 0) gives its time. For milliseconds, \
                         write 3 in place of 0",
                            in_sql_terms(message).replace('\n', " ")
                        )
                    }
                    None => in_sql_terms(message).replace('\n', " "),
                }
            }
        };
        Self::new(span, message)
    }
}
