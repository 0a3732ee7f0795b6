//! The functions that have one meaning in Flink and another in standard SQL, where types tell which
//! is called. Those that their spelling tells apart are in `flink.rs`.

use std::sync::Arc;

use arrow::array::make_array;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::WindowFunctionDefinition;
use datafusion_expr::expr::{AggregateFunction, ScalarFunction};
use datafusion_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast, Volatility, cast, lit,
};
use datafusion_functions::core::greatest;
use datafusion_functions::expr_fn::{ln, to_char, upper};
use datafusion_functions_nested::expr_fn::array_length;
use tidejoin_columnar::{flink, nanos_per};
use tidejoin_formats::convert::item_of;
use tidejoin_plan::functions::Retyped;
use tidejoin_plan::kernel::Kernel;

use super::catalog::Catalog;

/// A function that gives null if any argument is null.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Strict(String, Arc<ScalarUDF>);

fn strict(function: &Arc<ScalarUDF>) -> ScalarUDF {
    Strict(format!("strict_{}", function.name()), Arc::clone(function)).into()
}

/// A number, or zero if it is less.
pub(super) fn at_least_zero(number: &Expr) -> Expr {
    strict(&greatest()).call(vec![number.clone(), lit(0i64)])
}

impl ScalarUDFImpl for Strict {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        self.1.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.1.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.1.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(self.1.return_field_from_args(arguments)?.as_ref().clone().with_nullable(true)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (rows, mut nulls) = (arguments.number_rows, None);
        for value in &arguments.args {
            nulls =
                NullBuffer::union(nulls.as_ref(), value.to_array(rows)?.logical_nulls().as_ref());
        }
        let result = self.1.invoke_with_args(arguments)?.into_array(rows)?;
        if nulls.is_none() || result.data_type().is_null() {
            return Ok(result.into());
        }
        let nulls = NullBuffer::union(nulls.as_ref(), result.nulls());
        Ok(make_array(result.to_data().into_builder().nulls(nulls).build()?).into())
    }
}

/// The precision and the scale with which an operand takes part in a product or a quotient of decimals.
fn digits(operand: &Expr, data_type: &DataType) -> Option<(i32, i32)> {
    Some(match (operand.as_literal(), data_type) {
        (Some(ScalarValue::Int64(Some(whole))), _) if i32::try_from(*whole).is_ok() => (10, 0),
        (constant, DataType::Decimal128(precision, scale)) => {
            let (precision, scale) = (i32::from(*precision), i32::from(*scale));
            (precision.max(scale + i32::from(constant.is_some())).min(38), scale)
        }
        (_, DataType::Int8) => (3, 0),
        (_, DataType::Int16) => (5, 0),
        (_, DataType::Int32) => (10, 0),
        (_, DataType::Int64) => (19, 0),
        _ => return None,
    })
}

fn quotient(operands: [&Expr; 2], [(p1, s1), (p2, s2)]: [(i32, i32); 2]) -> Expr {
    let (whole, scale) = (p1 - s1 + s2, 6.max(s1 + p2 + 1));
    let scale = if whole + scale > 38 { (38 - whole).max(6) } else { scale };
    let (precision, scale) = ((whole + scale).min(38) as u8, scale as i8);
    let kernel = Kernel::giving("divide", DataType::Decimal128(precision, scale), move |call| {
        flink::divide(&call.array(0)?, &call.array(1)?, precision, scale)
    });
    kernel.call(vec![widest(operands[0], s1), widest(operands[1], s2)])
}

/// A product, if it would have over 38 digits and so gives up some of its places.
fn product(operands: [&Expr; 2], [(p1, s1), (p2, s2)]: [(i32, i32); 2]) -> Option<Expr> {
    let whole = p1 - s1 + p2 - s2 + 1;
    let scale = Some((38 - whole).max(6)).filter(|scale| *scale < s1 + s2)? as i8;
    let kernel = Kernel::giving("multiply", DataType::Decimal128(38, scale), move |call| {
        flink::multiply(&call.array(0)?, &call.array(1)?, scale)
    });
    Some(kernel.call(vec![widest(operands[0], s1), widest(operands[1], s2)]))
}

fn widest(operand: &Expr, scale: i32) -> Expr {
    cast(operand.clone(), DataType::Decimal128(38, scale as i8))
}

fn is_at_least(expr: &Expr, least: i64) -> bool {
    matches!(expr.as_literal(), Some(ScalarValue::Int64(Some(value))) if *value >= least)
}

impl Catalog {
    /// Whether `what` has Flink's meaning. If the job does not say, it is to be told that it can.
    pub(super) fn is_as_in_flink(&self, what: &str) -> bool {
        let mut doubtful = self.two_meanings.borrow_mut();
        if self.settings.dialect.is_none() && !doubtful.iter().any(|known| known == what) {
            doubtful.push(what.into());
        }
        self.settings.is_flink()
    }

    /// Flink's form of an expression, if that differs and is wanted.
    pub(super) fn in_dialect(&self, expr: &Expr, schema: &DFSchema) -> Option<Expr> {
        let type_of = |expr: &Expr| expr.get_type(schema).ok();
        let (what, own) = match expr {
            Expr::ScalarFunction(call)
                if let ("floor" | "ceil" | "signum", [value]) = (call.name(), &call.args[..])
                    && let Some(whole) = type_of(value).filter(DataType::is_integer) =>
            {
                let own =
                    if call.name() == "signum" { cast(expr.clone(), whole) } else { value.clone() };
                ("FLOOR, CEIL or SIGN of a whole number".into(), own)
            }
            Expr::ScalarFunction(call) => (call.name().to_uppercase(), function(call, schema)?),
            Expr::AggregateFunction(call) => {
                let own = aggregate(call, &type_of(call.params.args.first()?)?)?;
                (format!("{} of whole numbers or decimals", call.func.name().to_uppercase()), own)
            }
            Expr::WindowFunction(call)
                if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun =>
            {
                let (function, params) = (Arc::clone(function), &call.params);
                let plain = AggregateFunction::new_udf(
                    function,
                    params.args.clone(),
                    params.distinct,
                    None,
                    Vec::new(),
                    None,
                );
                let Expr::AggregateFunction(own) =
                    self.in_dialect(&Expr::AggregateFunction(plain), schema)?
                else {
                    return None;
                };
                let params = WindowFunctionParams { args: own.params.args, ..params.clone() };
                return Some(WindowFunction { fun: own.func.into(), params }.into());
            }
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
                if field.data_type().is_string() =>
            {
                ("a cast to STRING".into(), text(*expr.clone(), &type_of(expr)?)?)
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Divide | Operator::Multiply),
                right,
            }) => {
                let types = [type_of(left)?, type_of(right)?];
                types.iter().find(|of| of.is_decimal())?;
                let digits = [digits(left, &types[0])?, digits(right, &types[1])?];
                match op {
                    Operator::Divide => {
                        ("the division of decimals".into(), quotient([left, right], digits))
                    }
                    _ => ("a product of long decimals".into(), product([left, right], digits)?),
                }
            }
            _ => return None,
        };
        let what = what.replace("SUBSTR", "SUBSTRING").replace("TO_UNIXTIME", "UNIX_TIMESTAMP");
        (self.is_as_in_flink(&what) && own != *expr).then_some(own)
    }
}

fn function(call: &ScalarFunction, schema: &DFSchema) -> Option<Expr> {
    let arguments = call.args.clone();
    let is_text = |expr: &Expr| expr.get_type(schema).is_ok_and(|of| of.is_string());
    Some(match (call.name(), &call.args[..]) {
        ("log", [value]) => ln(cast(value.clone(), DataType::Float64)),
        ("cardinality", [list])
            if item_of(item_of(&list.get_type(schema).ok()?)?.data_type()).is_some() =>
        {
            array_length(list.clone())
        }
        ("greatest" | "least" | "concat", _) => {
            call.args.iter().find(|argument| argument.nullable(schema).unwrap_or(true))?;
            strict(&call.func).call(arguments)
        }
        ("left" | "right", [text, count]) if !is_at_least(count, 0) => {
            call.func.call(vec![text.clone(), at_least_zero(count)])
        }
        ("substr", [_, start, length @ ..])
            if !is_at_least(start, 1) || !length.iter().all(|length| is_at_least(length, 0)) =>
        {
            let kernel = Kernel::giving("substring", DataType::Utf8, |call| {
                let lengths = (call.count() > 2).then(|| call.array(2)).transpose()?;
                flink::substring(&call.array(0)?, &call.array(1)?, lengths.as_ref())
            });
            kernel.call(arguments)
        }
        ("regexp_replace", [_, _, _]) => {
            let kernel = Kernel::giving("regexp_replace_all", DataType::Utf8, |call| {
                call.by_texts(1..2, &|call, pattern| {
                    flink::replace_all(&call.array(0)?, &pattern[0], &call.array(2)?)
                })
            });
            kernel.call(arguments)
        }
        // Whether bad text is null or an error is up to the function that reads it.
        ("to_timestamp" | "to_date" | "to_unixtime", [value, ..]) if is_text(value) => {
            Expr::ScalarFunction(call.clone())
        }
        _ => return None,
    })
}

/// A value as Flink writes it, if we write it otherwise.
fn text(value: Expr, data_type: &DataType) -> Option<Expr> {
    Some(match data_type {
        DataType::Boolean => upper(cast(value, DataType::Utf8)),
        DataType::Timestamp(TimeUnit::Second, _) => to_char(value, lit("%Y-%m-%d %H:%M:%S")),
        DataType::Timestamp(unit, _) => {
            to_char(value, lit(format!("%Y-%m-%d %H:%M:%S%.{}f", 9 - nanos_per(*unit).ilog10())))
        }
        float if float.is_floating() => {
            Kernel::giving("to_string", DataType::Utf8, |call| flink::float_text(&call.array(0)?))
                .call(vec![value])
        }
        _ => return None,
    })
}

/// In Flink a mean or a spread of exact numbers is exact too.
fn aggregate(call: &AggregateFunction, argument: &DataType) -> Option<Expr> {
    let (result, summed) = match argument {
        DataType::Decimal128(_, scale) => {
            (DataType::Decimal128(38, 6.max(*scale)), argument.clone())
        }
        whole if whole.is_integer() => (whole.clone(), DataType::Int64),
        _ => return None,
    };
    let taken = match call.func.name() {
        "avg" if !call.params.distinct => summed,
        "avg" | "var" | "var_pop" | "stddev" | "stddev_pop" => DataType::Float64,
        _ => return None,
    };
    let signature = Signature::any(1, Volatility::Immutable);
    let mut own = call.clone();
    own.func = Arc::new(Retyped { function: Arc::clone(&call.func), signature, result }.into());
    own.params.args = vec![cast(call.params.args[0].clone(), taken)];
    Some(Expr::AggregateFunction(own))
}
