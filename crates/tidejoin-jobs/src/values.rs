//! The SQL of a flag, such as `--where`, as expressions of a plan.

use arrow::datatypes::{DataType, Field};
use datafusion_expr::{Case, Expr, cast};
use tidejoin_columnar::computing_type;
use tidejoin_formats::marks::fitting_type;
use tidejoin_formats::write::cells::without_json;
use tidejoin_formats::{Clock, OnMisfit, Remedies, TimeSpelling};
use tidejoin_operators::{Error, Result};
use tidejoin_plan::functions::{AS_TYPED, time_cast};
use tidejoin_plan::kernel::Kernel;
use tidejoin_plan::{Node, Op, SinkInput, substituted};

/// Plans the texts of a flag as the list of a `SELECT` from one table with these columns. The clock is
/// that of times with no zone. By default it is the first of the columns' that is not UTC.
pub type PlanValues = fn(&str, &[String], &[Field], Option<&Clock>) -> Result<SinkInput>;

/// A column as SQL sees it. One that is kept as it was typed gets the type that its values fit.
pub(crate) fn typed(value: Expr, field: &Field) -> (Expr, Field) {
    let Some(data_type) = fitting_type(field) else { return (value, field.clone()) };
    let [text, typed] =
        [field.data_type(), &data_type].map(|of| Field::new(field.name(), of.clone(), true));
    let (given, result) = (field.clone(), typed.clone());
    let convert = Kernel::giving(AS_TYPED, data_type, move |call| {
        let values = without_json(&given, &call.array(0)?);
        Ok(TimeSpelling::default().convert(&text, &values, &typed)?.0)
    });
    (convert.call(vec![value]), result)
}

/// As [`typed`], in a type that SQL can compute with.
pub(crate) fn computable(value: Expr, field: &Field) -> (Expr, Field) {
    let (value, given) = typed(value, field);
    let wider = given.clone().with_data_type(computing_type(given.data_type()));
    if wider == given {
        return (value, given);
    }
    let result = wider.clone();
    let convert = Kernel::giving(AS_TYPED, wider.data_type().clone(), move |call| {
        Ok(TimeSpelling::default().convert(&given, &call.array(0)?, &wider)?.0)
    });
    (convert.call(vec![value]), result)
}

/// A column as SQL sees it, with its times in the zone of `clock` if they have none.
pub(crate) fn localized(
    value: Expr,
    field: &Field,
    clock: Clock,
    remedies: &'static Remedies,
) -> (Expr, Field) {
    let (value, field) = typed(value, field);
    let &DataType::Timestamp(unit, None) = field.data_type() else { return (value, field) };
    let zoned = DataType::Timestamp(unit, Some(clock.zone.name()));
    let value = time_cast(clock, value, [field.data_type(), &zoned], OnMisfit::Fail, remedies);
    (value, field.with_data_type(zoned))
}

/// A column whose instants are on the clocks of a zone that was given, so that their dates and hours follow those.
pub(crate) fn on_clock(value: Expr, field: &Field, clock: Option<&Clock>) -> (Expr, Field) {
    let data_type = fitting_type(field).unwrap_or_else(|| field.data_type().clone());
    match (data_type, clock.map(|clock| clock.zone.name())) {
        (DataType::Timestamp(unit, Some(own)), Some(zone)) if own != zone => {
            let ((value, field), zoned) =
                (typed(value, field), DataType::Timestamp(unit, Some(zone)));
            (cast(value, zoned.clone()), field.with_data_type(zoned))
        }
        _ => (value, field.clone()),
    }
}

/// The columns of a node that only computes values from `columns`.
pub(crate) fn inlined(node: &Node, columns: &[Expr]) -> Option<Vec<Expr>> {
    match &node.op {
        Op::Values(_) => Some(columns.to_vec()),
        Op::Project(values) => {
            let below = inlined(&node.inputs[0], columns)?;
            Some(
                values
                    .iter()
                    .map(|value| substituted(value, |index| below[index].clone()))
                    .collect(),
            )
        }
        _ => None,
    }
}

/// Plans a condition on these columns, each of which has a value and a name.
pub(crate) fn condition(
    plan: PlanValues,
    flag: &str,
    text: &str,
    columns: &[(Expr, Field)],
    clock: Option<&Clock>,
) -> Result<Expr> {
    let (values, fields): (Vec<_>, Vec<_>) =
        columns.iter().map(|(value, field)| computable(value.clone(), field)).unzip();
    let SinkInput { node, schema, .. } = plan(flag, &[text.into()], &fields, clock)?;
    match inlined(&node, &values).as_deref() {
        Some([condition]) if *schema.field(0).data_type() == DataType::Boolean => {
            Ok(condition.clone())
        }
        _ => Err(Error::invalid(format!(
            "{flag} takes one condition on the columns, such as \"amount > 100\", and '{text}' is not one"
        ))),
    }
}

/// The value of the first pair whose condition holds.
pub(crate) fn first_of(cases: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let cases = cases.into_iter().map(|(condition, value)| (condition.into(), value.into()));
    Expr::Case(Case::new(None, cases.collect(), otherwise.map(Box::new)))
}
