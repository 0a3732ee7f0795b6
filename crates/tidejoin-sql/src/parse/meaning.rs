//! What a job's statements mean, as text that its layout, comments, delays, credentials and tuning
//! leave unchanged. It is made from the tokens, so no change in the planner can alter it.

use std::ops::Range;

use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tidejoin_graph::Fingerprint;
use tidejoin_plan::is_secret;

use super::Statement;

/// Whether an option may change between the runs of one job.
fn is_tuning(key: &str) -> bool {
    ["on-error", "encoding", "username", "driver"].contains(&key)
        || key.ends_with("url")
        || key.contains("-auth.")
        || is_secret(key)
        || ["properties.", "scan.", "source."].iter().any(|prefix| key.starts_with(prefix))
}

#[derive(Default)]
pub(super) struct Meaning {
    fingerprint: Fingerprint,
    tables: Vec<String>,
    queries: usize,
}

impl Meaning {
    /// Adds a statement, without the tokens at the `ignored` indices.
    pub fn add(
        &mut self,
        statement: &Statement,
        tokens: &[TokenWithSpan],
        ignored: &[Range<usize>],
    ) {
        let subject = match statement {
            Statement::Set(_) => return,
            Statement::CreateTable(table) => {
                for option in table.options.iter().filter(|option| !is_tuning(&option.key)) {
                    self.fingerprint.add(
                        format!("the option '{}' of table {}", option.key, table.name.value),
                        &option.value,
                    );
                }
                self.tables.push(table.name.value.clone());
                format!("table {}", table.name.value)
            }
            Statement::CreateOperator(operator) => {
                for option in operator.options.iter().filter(|option| !is_secret(&option.key)) {
                    self.fingerprint.add(
                        format!("the option '{}' of operator {}", option.key, operator.name.value),
                        &option.value,
                    );
                }
                self.tables.push(operator.name.value.clone());
                format!("operator {}", operator.name.value)
            }
            Statement::CreateView { name, .. } => format!("view {}", name.value),
            Statement::Insert { .. } | Statement::Select(_) => {
                self.queries += 1;
                format!("query {}", self.queries)
            }
        };
        let kept = tokens
            .iter()
            .enumerate()
            .filter(|(at, _)| !ignored.iter().any(|range| range.contains(at)));
        let words = kept.map(|(_, token)| match &token.token {
            Token::Word(word) => word.value.clone(),
            Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
            other => other.to_string(),
        });
        self.fingerprint.add(subject, words.collect::<Vec<_>>().join(" ").replace(", )", ")"));
    }

    pub fn finish(mut self) -> Fingerprint {
        self.fingerprint.add("the order of the tables", self.tables.join(" "));
        self.fingerprint
    }
}
