//! Loads lines of `COPY` into a table, within a transaction. A row that the table refuses is found by halving.

use std::collections::HashMap;
use std::io::Write;

use postgres::Transaction;
use postgres::error::{DbError, SqlState};
use tidejoin_formats::excerpt;
use tidejoin_graph::SinkCounters;
use tidejoin_operators::{Error, Result};

use super::catalog::Relation;
use super::connection::Trouble;

/// The name of the constraint that a null key breaks.
const NULL_KEY: &str = "tidejoin_null_key";

/// The statements that apply some lines.
struct Step {
    copy: String,
    /// What moves them from a temporary table, unless they are copied straight to their own.
    merge: Option<String>,
}

pub(super) struct Load<'a, 'b> {
    pub transaction: &'a mut Transaction<'b>,
    pub relation: &'a Relation,
    pub counters: &'a SinkCounters,
    /// The rows that have been skipped. They are counted once the transaction has committed.
    pub refused: Vec<Error>,
    /// While it is set, the lines go here that a later line may make room for, or give a row to refer to.
    pub postponed: Option<Vec<Vec<u8>>>,
}

/// Whether an error is caused by some row: by a value, a constraint, a policy, a trigger or a limit of an index, or
/// by two keys that the server takes for the same.
fn is_about_rows(error: &postgres::Error) -> bool {
    let codes = ["21", "22", "23", "44", "54", "P0001"];
    error.as_db_error().is_some_and(|own| {
        // A policy gives the same code as a missing grant.
        own.routine() == Some("ExecWithCheckOptions")
            || codes.iter().any(|start| own.code().code().starts_with(start))
    })
}

impl Load<'_, '_> {
    fn try_step(&mut self, step: &Step, lines: &[u8]) -> Result<(), postgres::Error> {
        let mut savepoint = self.transaction.transaction()?;
        let mut copy = savepoint.copy_in(&step.copy)?;
        // A failure comes again from `finish`, with its cause.
        let sent = lines.chunks(256 << 10).try_for_each(|chunk| copy.write_all(chunk));
        copy.finish()?;
        if let Some(error) = sent.err().and_then(|error| error.downcast().ok()) {
            return Err(error);
        }
        step.merge.iter().try_for_each(|merge| savepoint.batch_execute(merge))?;
        savepoint.commit()
    }

    fn apply(&mut self, step: &Step, lines: &[u8]) -> Result<(), Trouble> {
        let error = match if lines.is_empty() { Ok(()) } else { self.try_step(step, lines) } {
            Err(error) if is_about_rows(&error) => error,
            other => return Ok(other?),
        };
        let (before, after) = lines[..lines.len() - 1].split_at(lines.len() / 2);
        let middle = memchr::memrchr(b'\n', before)
            .or_else(|| Some(before.len() + memchr::memchr(b'\n', after)?));
        if let Some(end) = middle {
            return self
                .apply(step, &lines[..=end])
                .and_then(|()| self.apply(step, &lines[end + 1..]));
        }
        let is_taken = error.code() == Some(&SqlState::UNIQUE_VIOLATION) && step.merge.is_some();
        let is_dangling = error.code() == Some(&SqlState::FOREIGN_KEY_VIOLATION);
        if let Some(postponed) = &mut self.postponed
            && (is_taken || (is_dangling && self.relation.is_recursive))
        {
            postponed.push(lines.into());
            return Ok(());
        }
        let row = excerpt(&Vec::from_iter(
            lines.trim_ascii_end().iter().map(|byte| if *byte == b'\t' { b',' } else { *byte }),
        ));
        let cause = if error.as_db_error().and_then(DbError::constraint) == Some(NULL_KEY) {
            "its PRIMARY KEY has a null. Give that a value with COALESCE, or leave the row out"
                .into()
        } else if is_taken {
            let remedy = "If rows trade their values, make that a DEFERRABLE constraint";
            format!("{}. {remedy}", Trouble::from(error))
        } else if is_dangling {
            let remedy =
                "If the job writes both tables, drop that key, since it loads them in no set order";
            format!("{}. {remedy}", Trouble::from(error))
        } else {
            Trouble::from(error).to_string()
        };
        let table = &self.relation.quoted;
        let problem = Error::failed(format!("the table {table} refuses the row {row}: {cause}"));
        self.counters.check_skips(&problem)?;
        self.refused.push(problem);
        Ok(())
    }

    /// Applies lines, and tries the postponed ones again for as long as some go in.
    fn apply_in_any_order(&mut self, step: &Step, parts: &[&[u8]]) -> Result<(), Trouble> {
        self.postponed = Some(Vec::new());
        parts.iter().try_for_each(|lines| self.apply(step, lines))?;
        let mut before = usize::MAX;
        while let Some(mut lines) = self.postponed.take() {
            self.postponed = (lines.len() < before).then(Vec::new);
            before = lines.len();
            lines.reverse();
            self.apply(step, &lines.concat())?;
        }
        Ok(())
    }

    fn quoted(&self, names: &[String]) -> Result<Vec<String>> {
        names.iter().map(|name| Ok(self.relation.column(name)?.quoted.clone())).collect()
    }

    pub fn append(&mut self, columns: &[String], parts: &[&[u8]]) -> Result<(), Trouble> {
        let copy = format!(
            "COPY {} ({}) FROM STDIN",
            self.relation.quoted,
            self.quoted(columns)?.join(", ")
        );
        self.apply_in_any_order(&Step { copy, merge: None }, parts)
    }

    /// The first `keys` columns are the key. Each line starts with a sign, and the last of each key counts.
    /// Those keep their order, since the server may take two keys for one.
    pub fn upsert(
        &mut self,
        columns: &[String],
        keys: usize,
        parts: &[&[u8]],
    ) -> Result<(), Trouble> {
        let (mut indices, mut latest) = (HashMap::new(), Vec::new());
        for line in parts.iter().flat_map(|lines| lines.split_inclusive(|byte| *byte == b'\n')) {
            let (sign, row) = line.split_at(memchr::memchr(b'\t', line).map_or(0, |tab| tab + 1));
            let key =
                &row[..memchr::memchr2_iter(b'\t', b'\n', row).nth(keys - 1).unwrap_or_default()];
            if let Some(earlier) = indices.insert(key, latest.len()) {
                latest[earlier] = None;
            }
            latest.push(Some((key, Some(row).filter(|_| !sign.starts_with(b"-")))));
        }
        let (mut deleted, mut upserted) = (Vec::new(), Vec::new());
        for (key, row) in latest.into_iter().flatten() {
            match row {
                Some(row) => upserted.extend_from_slice(row),
                None => deleted.extend([key, b"\n"].concat()),
            }
        }
        let (table, columns) = (&self.relation.quoted, self.quoted(columns)?);
        let (all, key) = (columns.join(", "), columns[..keys].join(", "));
        let updates = Vec::from_iter(
            columns[keys..].iter().map(|column| format!("{column} = excluded.{column}")),
        );
        let action = if updates.is_empty() {
            "NOTHING".into()
        } else {
            format!("UPDATE SET {}", updates.join(", "))
        };
        let step = |columns: &str, merge: String| Step {
            copy: format!("COPY tidejoin_staged ({columns}) FROM STDIN"),
            merge: Some(format!("{merge}; TRUNCATE tidejoin_staged")),
        };
        let delete = step(
            &key,
            format!("DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM tidejoin_staged)"),
        );
        let insert = step(
            &all,
            format!(
                "INSERT INTO {table} ({all}) OVERRIDING SYSTEM VALUE SELECT {all} FROM tidejoin_staged ON CONFLICT ({key}) DO {action}"
            ),
        );
        self.transaction.batch_execute(&format!("CREATE TEMPORARY TABLE tidejoin_staged ON COMMIT DROP AS SELECT {all} FROM {table} WITH NO DATA"))?;
        // A unique index takes any number of nulls, so each would add a row.
        self.transaction.batch_execute(&format!(
            "ALTER TABLE tidejoin_staged ADD CONSTRAINT {NULL_KEY} CHECK (num_nulls({key}) = 0)"
        ))?;
        self.apply(&delete, &deleted)?;
        self.apply_in_any_order(&insert, &[&upserted])
    }
}
