//! The names of the members of `ROW`s. A query has them in lower case, and files have them as they were spelled.

use std::cell::RefCell;

use arrow::datatypes::{DataType, Field};
use tidejoin_formats::SourceColumn;

use super::catalog::Catalog;
use super::inferred::undeclared;
use crate::parse::types::rename_fields;

impl Catalog {
    /// A column that is read. Of members that differ only in case, the later ones get a number.
    pub(super) fn stored(&mut self, field: Field) -> SourceColumn {
        let spelled = RefCell::new(Vec::new());
        let lower = rename_fields(field.data_type(), &|members| {
            let members = undeclared(members.iter().map(|member| Field::clone(member)));
            self.warn_of_namesakes(&members, field.name());
            spelled.borrow_mut().extend(members.iter().map(|(name, _)| name.value.clone()));
            members.iter().map(|(name, _)| name.value.to_lowercase()).collect()
        });
        spelled.into_inner().into_iter().for_each(|name| self.remember_member(name));
        let type_in_files = Some(field.data_type().clone()).filter(|own| *own != lower);
        let column = SourceColumn::new(field.with_data_type(lower), &self.settings.clock);
        SourceColumn { type_in_files, ..column }
    }

    /// The type of a column of a result, with its members spelled as in the table that it is likely from.
    pub(super) fn spelled_type(&self, name: &str, data_type: &DataType) -> DataType {
        let stored = self.tables.iter().flat_map(|table| &table.stored);
        let mut alike = stored.filter(|column| column.field.data_type() == data_type);
        let namesake = alike.clone().find(|column| column.field.name().eq_ignore_ascii_case(name));
        match namesake.or_else(|| alike.next()) {
            Some(column) => column.as_in_files().field.data_type().clone(),
            None => rename_fields(data_type, &|members| {
                members.iter().map(|member| self.spelling(member.name())).collect()
            }),
        }
    }
}
