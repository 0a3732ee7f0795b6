//! `coalesce` and `ifnull` that take text beside a time, and stay small when they are nested.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::Result;
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::coercion::finer_time_of_day;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Coalesce(Arc<ScalarUDF>);

pub(super) fn functions() -> [ScalarUDF; 2] {
    use datafusion_functions::core::{coalesce, nvl};
    [coalesce(), nvl()].map(|function| Coalesce(function).into())
}

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let finest = |of: &DataType| finer_time_of_day(of, types).unwrap_or(of.clone());
        self.0.coerce_types(&Vec::from_iter(types.iter().map(finest))).or_else(|error| {
            let time =
                types.iter().find(|of| tidejoin_plan::functions::is_time(of)).ok_or(error)?;
            let as_time = |of: &DataType| if of.is_string() { time.clone() } else { of.clone() };
            self.0.coerce_types(&Vec::from_iter(types.iter().map(as_time)))
        })
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn simplify(&self, arguments: Vec<Expr>, info: &SimplifyContext) -> Result<ExprSimplifyResult> {
        // A `CASE` computes an argument only where it is needed, but has all but the last twice.
        match super::growth::are_large(arguments.iter().rev().skip(1)) {
            true => Ok(ExprSimplifyResult::Original(arguments)),
            false => self.0.simplify(arguments, info),
        }
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(arguments)
    }
}
