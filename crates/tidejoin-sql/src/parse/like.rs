//! `CREATE TABLE ... LIKE`, with Flink's rules for what a table takes from another.

use std::collections::HashMap;

use tidejoin_plan::{Checked, Mistake};

use super::{ColumnKind, CreateTable};

/// What to do with a part of the other table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// Take it, and refuse one of the table's own with the same name.
    Including,
    Excluding,
    /// Take it, unless the table has its own.
    Overwriting,
}

pub(super) const RULES: [(&str, Rule); 3] = [
    ("including", Rule::Including),
    ("excluding", Rule::Excluding),
    ("overwriting", Rule::Overwriting),
];
pub(super) const PARTS: [&str; 7] =
    ["all", "constraints", "generated", "metadata", "options", "partitions", "watermarks"];

#[derive(Default)]
pub(super) struct Like(HashMap<&'static str, Rule>);

impl Like {
    pub fn set(&mut self, part: &'static str, rule: Rule) {
        self.0.insert(part, rule);
    }

    /// Whether to take one of a part, given whether the table has its own.
    fn takes(&self, part: &str, has_own: bool, table: &CreateTable) -> Checked<bool> {
        let usual = if part == "options" { Rule::Overwriting } else { Rule::Including };
        match self.0.get(part).or(self.0.get("all")).unwrap_or(&usual) {
            Rule::Including if has_own => {
                let part = part.to_uppercase();
                Err(Mistake::new(
                    table.name.span,
                    format!(
                        "both tables have the same one of their {part}. After LIKE and its table, write (OVERWRITING {part}) or (EXCLUDING {part})"
                    ),
                ))
            }
            rule => Ok(*rule != Rule::Excluding && !has_own),
        }
    }

    pub fn merge(&self, source: &CreateTable, table: &mut CreateTable) -> Checked<()> {
        let mut columns = Vec::new();
        for column @ (name, kind) in &source.columns {
            let own = table.columns.iter().position(|(own, _)| own.value == name.value);
            let part = match kind {
                ColumnKind::Computed(_) => Some("generated"),
                ColumnKind::Stored { metadata: Some(_), .. } => Some("metadata"),
                _ => None,
            };
            match part.map_or(Ok(true), |part| self.takes(part, own.is_some(), table))? {
                true => columns.push(column.clone()),
                false => columns.extend(own.map(|index| table.columns.remove(index))),
            }
        }
        table.columns.splice(..0, columns);
        if source.watermark.is_some()
            && self.takes("watermarks", table.watermark.is_some(), table)?
        {
            table.watermark.clone_from(&source.watermark);
        }
        if !source.primary_key.is_empty()
            && self.takes("constraints", !table.primary_key.is_empty(), table)?
        {
            table.primary_key.clone_from(&source.primary_key);
        }
        if table.partitioned_by.is_empty() && self.takes("partitions", false, table)? {
            table.partitioned_by.clone_from(&source.partitioned_by);
        }
        for option in &source.options {
            if self.takes(
                "options",
                table.options.iter().any(|own| own.key == option.key),
                table,
            )? {
                table.options.push(option.clone());
            }
        }
        Ok(())
    }
}
