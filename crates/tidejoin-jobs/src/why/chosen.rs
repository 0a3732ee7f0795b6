//! `--why 'TABLE: CONDITION'`: what became of each chosen row in each join.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Operator};
use parking_lot::Mutex;
use serde_json::Value;
use tidejoin_columnar::batch_of;
use tidejoin_columnar::why::Reason;
use tidejoin_formats::write::each_record;
use tidejoin_formats::{Changelog, Format, find_name, suggestion};
use tidejoin_operators::{Error, Result};
use tidejoin_plan::kernel::Kernel;
use tidejoin_plan::{Fate, Node, column_at};

use super::lineage::{column, traced};
use super::query::Traced;
use super::sides::JoinSide;
use super::{Inquiry, Query, receiver};
use crate::values::{condition, first_of};

/// With more keys than this among the chosen rows, the other side is not narrowed down to them.
const MOST_KEYS: usize = 10_000;

/// What became of a row in a join.
#[derive(Clone)]
pub(super) struct Finding {
    pub reason: Reason,
    pub time: i64,
    /// The time of the nearest row with the same key, less `time`.
    pub gap: Option<i64>,
    pub failed: Option<String>,
    /// That row, as JSON.
    pub nearest: Option<String>,
}

impl Finding {
    fn bare(reason: Reason) -> Self {
        Self { reason, time: 0, gap: None, failed: None, nearest: None }
    }

    /// How far the nearest row is before the interval, as a negative number, or after it.
    pub fn miss(&self, side: &JoinSide) -> Option<i64> {
        let (gap, range) = (
            self.gap.filter(|_| self.reason == Reason::OutsideInterval)?,
            side.join.strategy.range,
        );
        let passed = range.min.filter(|min| gap < *min).or(range.max)?;
        Some(gap.saturating_sub(passed))
    }
}

type Shared<T> = Arc<Mutex<T>>;
/// Rows as JSON text, each with what became of it, and how many more times it came than it was taken back.
type Findings = BTreeMap<String, (Finding, i64)>;

pub(super) fn parsed(row: &str) -> Value {
    serde_json::from_str(row).unwrap_or_default()
}

fn keep_findings(rows: &RecordBatch, conditions: &[String], findings: &mut Findings) {
    let number = |at: usize, row| {
        let column = rows.columns().get(at)?.as_primitive::<Int64Type>();
        column.is_valid(row).then(|| column.value(row))
    };
    let [own, nearest] = [4, 5].map(|at| rows.column(at).as_string::<i32>());
    for (row, nearest) in nearest.iter().enumerate() {
        let finding = Finding {
            reason: Reason::ALL[number(0, row).unwrap_or_default() as usize].0,
            time: number(1, row).unwrap_or_default(),
            gap: number(2, row),
            failed: number(3, row).map(|failed| conditions[failed as usize].clone()),
            nearest: nearest.map(String::from),
        };
        // After an earlier join a row can come several times, and the one that got furthest counts.
        let (known, count) = findings.entry(own.value(row).into()).or_insert((finding.clone(), 0));
        *count += number(6, row).unwrap_or(1);
        let rank =
            |own: &Finding| (own.reason, own.gap.map(i64::unsigned_abs), own.nearest.clone());
        if rank(&finding) < rank(known) {
            *known = finding;
        }
    }
}

/// The values that a condition needs its columns to equal, if that is all that it says.
fn sought(condition: &Expr) -> Option<Vec<String>> {
    let value = |part: &Expr| match part {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            right.as_literal().or(left.as_literal()).map(ToString::to_string)
        }
        _ => None,
    };
    split_conjunction(condition).into_iter().map(value).collect()
}

/// Whether `text` has `word` with no letter or digit next to it.
fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}

impl Inquiry<'_> {
    /// The table with this name or alias.
    fn table_named(&self, name: &str, sides: &[JoinSide]) -> Result<usize> {
        let mut named =
            Vec::from_iter(self.plan.tables.iter().map(|table| table.name.clone()).zip(0..));
        for side in sides {
            side.own.walk(&mut |node| {
                let tables = node.tables();
                named.extend(
                    tables
                        .first()
                        .filter(|_| tables.len() == 1)
                        .map(|table| (node.label.clone(), *table)),
                );
            });
        }
        named.retain(|(_, table)| sides.iter().any(|side| side.own.tables().contains(table)));
        let (mut seen, (mut names, tables)): (BTreeSet<_>, (Vec<_>, Vec<_>)) =
            (BTreeSet::new(), named.into_iter().unzip());
        find_name(&names, name).map(|at| tables[at]).ok_or_else(|| {
            names.retain(|name| seen.insert(name.clone()));
            Error::invalid(format!(
                "--why: no join reads a table '{name}'. {}",
                suggestion(name, &names)
            ))
        })
    }

    /// A scan's row as JSON, with where it came from.
    fn as_text(&self, table: usize, fate: Fate) -> Expr {
        let (table, mut names) = (&self.plan.tables[table], BTreeSet::new());
        // `join` reads some columns twice, and a changelog has a hidden column for the sign.
        let fields = table.fields(fate).into_iter().enumerate();
        // With no key, a deletion must equal its row, though it comes from elsewhere.
        let is_placed = fate != Fate::Accepted || table.changelog != Some(Changelog::Changes);
        let shown = fields.filter(|(at, field)| {
            Some(*at) != table.sign(fate)
                && (is_placed || *at < table.columns.len())
                && names.insert(field.name().clone())
        });
        let (indices, fields): (Vec<_>, Vec<_>) = shown.unzip();
        let schema = Arc::new(Schema::new(fields));
        let encode = Kernel::giving("as_json", DataType::Utf8, move |call| {
            let columns = (0..call.count()).map(|at| call.array(at)).collect::<Result<Vec<_>>>()?;
            let count = columns[0].len();
            Ok(Arc::new(each_record(&batch_of(&schema, columns, count)?, Format::Json)?))
        });
        encode.call(indices.into_iter().map(column_at).collect())
    }

    /// The query for the rows of a table that have this fate and that pass a condition.
    fn listing(
        &self,
        table: usize,
        fate: Fate,
        condition: Option<&Expr>,
        rows: &Shared<BTreeSet<String>>,
        words: Vec<String>,
    ) -> Query {
        let scan = Node::scan(&self.plan.tables, table, fate);
        let chosen =
            condition.iter().fold(scan, |scan, condition| scan.filter(Expr::clone(condition)));
        let rows = Arc::clone(rows);
        let take = receiver(move |found| {
            let is_sought = |row: &&str| {
                words.iter().all(|word| has_word(parsed(row)["_raw"].as_str().unwrap_or(""), word))
            };
            rows.lock().extend(
                found
                    .column(0)
                    .as_string::<i32>()
                    .iter()
                    .flatten()
                    .filter(is_sought)
                    .map(String::from),
            );
            Ok(())
        });
        (chosen.project(vec![(self.as_text(table, fate), column(DataType::Utf8))]), take)
    }

    /// A bad record has no columns. It is chosen by a condition on where it is, or else by having in
    /// its text the values that are sought.
    fn rejected(
        &self,
        table: usize,
        text: &str,
        chosen: &Expr,
        rows: &Shared<BTreeSet<String>>,
    ) -> Option<Query> {
        let fields = self.plan.tables[table].fields(Fate::Rejected).into_iter().enumerate();
        let columns = Vec::from_iter(fields.map(|(at, field)| (column_at(at), field)));
        match condition(self.why.plan_values, "--why", text, &columns, None) {
            Ok(own) => Some(self.listing(table, Fate::Rejected, Some(&own), rows, Vec::new())),
            Err(_) => Some(self.listing(table, Fate::Rejected, None, rows, sought(chosen)?)),
        }
    }

    /// Narrows each side's candidates down to the keys of its chosen rows, if the input can be read twice.
    fn narrow(&self, sides: &mut [(JoinSide, Traced)]) -> Result<()> {
        if self.endpoints.tables.iter().any(|table| table.is_pipe()) {
            return Ok(());
        }
        let found = Vec::from_iter(sides.iter().map(|_| Shared::<BTreeSet<i64>>::default()));
        let queries = sides.iter().zip(&found).filter_map(|((side, traced), found)| {
            let found = Arc::clone(found);
            let take = receiver(move |rows| {
                let mut found = found.lock();
                if found.len() <= MOST_KEYS {
                    found.extend(rows.column(0).as_primitive::<Int64Type>().values());
                }
                Ok(())
            });
            Some((side.hashes_of(&traced.own)?, take))
        });
        let queries = Vec::from_iter(queries);
        if !queries.is_empty() {
            self.run(queries)?;
        }
        for ((side, traced), found) in sides.iter_mut().zip(found) {
            let hashes = Vec::from_iter(found.lock().iter().copied());
            traced.hashes = (hashes.len() <= MOST_KEYS && !side.join.strategy.keys.is_empty())
                .then_some(hashes);
        }
        Ok(())
    }

    pub(super) fn chosen(&self, question: &str, joins: Vec<[JoinSide; 2]>) -> Result<String> {
        let sides = Vec::from_iter(joins.into_iter().flatten());
        let (name, text) = question.split_once(':').ok_or_else(|| {
            let table =
                sides[0].own.tables().first().map_or("", |table| &self.plan.tables[*table].name);
            Error::invalid(format!(
                "--why takes a table, a colon and a condition, as in --why '{table}: id = 7'"
            ))
        })?;
        let (name, text) = (name.trim(), text.trim());
        let table = self.table_named(name, &sides)?;
        if self.plan.tables[table].changelog == Some(Changelog::Versions) {
            return Err(Error::invalid(format!(
                "--why cannot follow the changes of {name}, which is read FOR SYSTEM_TIME AS OF. Ask about the rows that look it up"
            )));
        }
        let fields = self.plan.tables[table].fields(Fate::Accepted).into_iter().enumerate();
        let columns = Vec::from_iter(fields.map(|(at, field)| (column_at(at), field)));
        let chosen = condition(self.why.plan_values, "--why", text, &columns, None)?;

        let is_alias = !name.eq_ignore_ascii_case(&self.plan.tables[table].name);
        let mark = |own, _: &Node| {
            (own == table).then(|| {
                first_of(vec![(chosen.clone(), self.as_text(table, Fate::Accepted))], None)
            })
        };
        let sides = sides.into_iter().filter_map(|side| {
            let mut is_named = !is_alias;
            side.own.walk(&mut |node| is_named |= node.label.eq_ignore_ascii_case(name));
            let own = traced(&side.own, &mark).filter(|_| is_named)?;
            let other = traced(&side.other, &|table, _| Some(self.as_text(table, Fate::Accepted)));
            let other = other.unwrap_or_else(|| Traced::blank(&side.other));
            Some((side, Traced { own, other, is_chosen: true, hashes: None }))
        });
        let mut sides = Vec::from_iter(sides);
        if sides.is_empty() {
            return Err(Error::invalid(format!(
                "the rows of {name} are aggregated before any join, so --why cannot follow them. Leave out its value to get a summary"
            )));
        }
        self.narrow(&mut sides)?;

        let [accepted, late, rejected] = [(); 3].map(|()| Shared::<BTreeSet<String>>::default());
        let mut queries = vec![
            self.listing(table, Fate::Accepted, Some(&chosen), &accepted, Vec::new()),
            self.listing(table, Fate::Late, Some(&chosen), &late, Vec::new()),
        ];
        queries.extend(self.rejected(table, text, &chosen, &rejected));
        let findings = Vec::from_iter(sides.iter().map(|_| Shared::<Findings>::default()));
        for ((side, traced), findings) in sides.iter().zip(&findings) {
            let (reasons, findings) =
                (side.reasons(traced, &self.plan.tables), Arc::clone(findings));
            let take = receiver(move |rows| {
                keep_findings(&rows, &reasons.conditions, &mut findings.lock());
                Ok(())
            });
            queries.push((reasons.node, take));
        }
        let stats = self.run(queries)?;

        let fates =
            [(accepted, Reason::Filtered), (late, Reason::Late), (rejected, Reason::Rejected)];
        let rows = fates.iter().flat_map(|(rows, reason)| {
            std::mem::take(&mut *rows.lock()).into_iter().map(|text| (parsed(&text), text, *reason))
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_cached_key(|(row, ..)| {
            (row["_partition"].to_string(), row["_offset"].as_i64())
        });
        if rows.is_empty() {
            tracing::warn!("no row of {name} has {text}");
        }
        let mut answer = String::new();
        for (row, text, otherwise) in rows {
            let found = findings.iter().map(|all| match all.lock().remove(&text) {
                Some((finding, 1..)) => finding,
                _ => Finding::bare(otherwise),
            });
            let found = Vec::from_iter(sides.iter().map(|(side, _)| side).zip(found));
            match self.why.is_json {
                true => answer.extend(
                    found.iter().map(|(side, found)| format!("{}\n", as_json(&row, side, found))),
                ),
                false => answer += &self.describe(table, &text, &found, &stats),
            }
        }
        Ok(answer)
    }
}

/// The nearest row is copied as text, since parsing it would round its decimals.
fn as_json(row: &Value, side: &JoinSide, finding: &Finding) -> String {
    let quoted = |text: &str| Value::from(text).to_string();
    let members = [
        ("_partition", Some(row["_partition"].to_string())),
        ("_offset", Some(row["_offset"].to_string())),
        ("join", Some(quoted(&side.name))),
        ("input", Some(quoted(&side.own.label))),
        ("reason", Some(quoted(finding.reason.name()))),
        ("nearest", finding.nearest.clone()),
        ("missed_by_ns", finding.miss(side).map(|miss| miss.unsigned_abs().to_string())),
        (
            "condition",
            finding.failed.as_deref().filter(|_| finding.reason == Reason::Condition).map(quoted),
        ),
    ];
    let members =
        members.into_iter().filter_map(|(name, value)| Some(format!("\"{name}\":{}", value?)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}
