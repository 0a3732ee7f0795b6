//! The names of the members of `ROW`s. A query has those of tables in lower case, and files and results have them as
//! they were spelled. Rows meet by their members' names, in any case.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashSet;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion_common::{Column, DFSchema, Result, ScalarValue, TableReference, plan_err};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion_expr::{Expr, ExprSchemable, GetFieldAccess};
use datafusion_functions::core::expr_fn::get_field;
use datafusion_sql::sqlparser::ast::{self, AccessExpr, Value};
use tidejoin_columnar::{conform, sql_name};
use tidejoin_formats::convert::item_of;
use tidejoin_formats::{Clock, OnMisfit, SourceColumn, find_name, numbered_name};
use tidejoin_plan::kernel::Kernel;

use super::casts::cast_on;
use super::catalog::Catalog;
use crate::parse::types::rename_fields;

fn names_of(members: &Fields) -> Vec<String> {
    members.iter().map(|member| member.name().clone()).collect()
}

/// The names, with a number for those that differ from another only in case. The one with the most small letters
/// in front has none, so that the order of the members does not matter.
fn numbered(names: &[String]) -> Vec<String> {
    let (mut names, mut taken) =
        (Vec::from_iter(names.iter().cloned().enumerate()), HashSet::new());
    names.sort_by_key(|(_, name)| Reverse(name.clone()));
    for (_, name) in &mut names {
        *name = numbered_name(name, |name| taken.insert(name.to_lowercase()));
    }
    names.sort();
    names.into_iter().map(|(_, name)| name).collect()
}

fn lower_case(names: &[String]) -> Vec<String> {
    names.iter().map(|name| name.to_lowercase()).collect()
}

/// The type with the members of each `ROW` in the order and the letter case that `wanted` has, if that has the same names.
fn arranged(own: &DataType, wanted: &DataType) -> DataType {
    let inner = |own: &Field, wanted: &Field| {
        own.clone().with_data_type(arranged(own.data_type(), wanted.data_type()))
    };
    match (own, wanted) {
        (DataType::Struct(members), DataType::Struct(others)) if members.len() == others.len() => {
            let names = names_of(members);
            let places =
                Vec::from_iter(others.iter().filter_map(|other| find_name(&names, other.name())));
            let pairs = match HashSet::<&usize>::from_iter(&places).len() == names.len() {
                true => Vec::from_iter(
                    places
                        .iter()
                        .zip(others)
                        .map(|(at, other)| inner(&members[*at], other).with_name(other.name())),
                ),
                false => members.iter().zip(others).map(|(own, other)| inner(own, other)).collect(),
            };
            DataType::Struct(pairs.into())
        }
        (DataType::List(item), DataType::List(other)) => DataType::List(inner(item, other).into()),
        (DataType::Map(entry, is_sorted), DataType::Map(other, _)) => {
            DataType::Map(inner(entry, other).into(), *is_sorted)
        }
        _ => own.clone(),
    }
}

/// Gives a value of the type `own` the names of the first of its `peers` that is nested, and returns its new type.
pub(super) fn arrange(value: &mut Expr, own: &DataType, peers: &[DataType]) -> Option<DataType> {
    let wanted = arranged(own, peers.iter().find(|of| of.is_nested())?);
    (wanted != *own).then(|| {
        *value = cast_on(Clock::default(), value.clone(), [own, &wanted], OnMisfit::Fail);
        wanted
    })
}

/// Refuses a cast between rows that have only some names in common. DataFusion would drop the other members.
pub(super) fn check_cast(from: &DataType, to: &DataType) -> Result<()> {
    match (from, to) {
        (DataType::Struct(members), DataType::Struct(others)) => {
            let pairs = members.iter().filter_map(|own| Some((own, others.find(own.name())?.1)));
            if (1..members.len()).contains(&pairs.clone().count()) {
                let [from, to] = [from, to].map(sql_name);
                return plan_err!(
                    "{from} meets {to}, which has other members. Give both the same ones, with named_struct"
                );
            }
            pairs
                .into_iter()
                .try_for_each(|(own, other)| check_cast(own.data_type(), other.data_type()))
        }
        (DataType::Map(own, _), DataType::Map(other, _)) => {
            check_cast(own.data_type(), other.data_type())
        }
        _ => item_of(from)
            .zip(item_of(to))
            .map_or(Ok(()), |(own, other)| check_cast(own.data_type(), other.data_type())),
    }
}

/// Finds a member in any letter case.
#[derive(Debug)]
pub(super) struct MemberAccess;

/// The member that a name stands for, unless it may stand for several.
fn member_named<'a>(data_type: &'a DataType, name: &str) -> Option<&'a FieldRef> {
    let DataType::Struct(members) = data_type else { return None };
    let member = &members[find_name(&names_of(members), name)?];
    let has_namesake = members.find(&format!("{}_1", member.name())).is_some();
    (member.name() == name || !has_namesake).then_some(member)
}

impl ExprPlanner for MemberAccess {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name: ScalarValue::Utf8(Some(name)) } =
            &mut access.field_access
            && let Ok(data_type) = access.expr.get_type(schema)
            && let Some(member) = member_named(&data_type, name)
        {
            name.clone_from(member.name());
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut value, mut within) = (Expr::from(Column::from((qualifier, field))), Some(field));
        for name in names {
            within = within.and_then(|own| member_named(own.data_type(), name)).map(|own| &**own);
            value = get_field(value, within.map_or(name, Field::name).as_str());
        }
        Ok(PlannerResult::Planned(value))
    }
}

impl Catalog {
    /// A column that is read, with its members in lower case.
    pub(super) fn stored(&mut self, field: Field) -> SourceColumn {
        let rows = RefCell::new(Vec::new());
        let lower = rename_fields(field.data_type(), &|members| {
            let spelled = names_of(members);
            let own = numbered(&spelled);
            let lower = lower_case(&own);
            rows.borrow_mut().push((spelled, own));
            lower
        });
        for (spelled, own) in rows.into_inner() {
            self.warn_of_namesakes(&own, field.name());
            self.row_spellings.insert(lower_case(&own), spelled);
            own.into_iter().for_each(|name| self.remember_member(name));
        }
        let type_in_files =
            Some(rename_fields(field.data_type(), &names_of)).filter(|own| *own != lower);
        let column = SourceColumn::new(field.with_data_type(lower), &self.settings.clock);
        SourceColumn { type_in_files, ..column }
    }

    /// Warns if the job spells a member that differs from another only in case, since it gets that other.
    pub(super) fn warn_of_member_namesakes(&self, field: &Field) {
        rename_fields(field.data_type(), &|members| {
            let names = names_of(members);
            let is_hidden = |name: &&String| {
                name.to_lowercase() != **name
                    && names.contains(&name.to_lowercase())
                    && self.spellings.has_exactly(name)
            };
            if let Some(name) = names.iter().find(is_hidden) {
                self.warn(format!(
                    "{}: names match in any letter case, so {name} is the member {}. For the other one, write ['{name}']",
                    field.name(),
                    name.to_lowercase()
                ));
            }
            names
        });
    }

    /// Lets a member follow an index, as in `items[1].id`.
    pub(super) fn quote_members(&self, expr: &mut ast::Expr) {
        let ast::Expr::CompoundFieldAccess { access_chain, .. } = expr else { return };
        for step in access_chain.iter_mut().skip_while(|step| matches!(step, AccessExpr::Dot(_))) {
            if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step {
                let name = Value::SingleQuotedString(self.spellings.of(name));
                *step = AccessExpr::Dot(ast::Expr::value(name));
            }
        }
    }

    /// The type of a column of a result, with its members spelled as in the row that it is likely from.
    pub(super) fn spelled_type(&self, name: &str, data_type: &DataType) -> DataType {
        let is_namesake = |column: &&SourceColumn| {
            column.field.data_type() == data_type && column.field.name().eq_ignore_ascii_case(name)
        };
        match self.tables.iter().flat_map(|table| &table.stored).find(is_namesake) {
            Some(column) => column.as_in_files().field.data_type().clone(),
            None => rename_fields(data_type, &|members| {
                let names = names_of(members);
                let one_by_one = || match numbered(&names) == names {
                    true => names.iter().map(|name| self.spelling(name)).collect(),
                    false => names.clone(),
                };
                self.row_spellings.get(&names).cloned().unwrap_or_else(one_by_one)
            }),
        }
    }

    /// Gives the rows in a call of `JSON_OBJECT` the names that a result would have.
    pub(super) fn spell_members(&self, part: &mut Expr, schema: &DFSchema) {
        let Expr::ScalarFunction(call) = part else { return };
        for value in call.args.iter_mut().filter(|_| call.func.name() == "__json_object") {
            let name = value.try_as_col().map_or("", Column::name);
            if let Ok(own) = value.get_type(schema)
                && let spelled = self.spelled_type(name, &own)
                && spelled != own
            {
                let respell = Kernel::giving("spelled", spelled, |call| {
                    conform(&call.array(0)?, call.result)
                });
                *value = respell.call(vec![value.clone()]);
            }
        }
    }
}
