//! The signatures of the aggregates and the window functions that are ours.
//!
//! DataFusion only checks their types. To it they are all aggregates, since it allows `OVER` on those.

use arrow::datatypes::DataType;
use datafusion_common::{Result, not_impl_err, plan_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::type_coercion::binary::comparison_coercion;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

/// What `nth_value` is called with `OVER`, since without it that name is DataFusion's aggregate.
pub(super) const NTH_VALUE: &str = "__nth_value";

/// Those that mean something only with `OVER`.
pub(super) const NEED_OVER: [&str; 8] =
    ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead"];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Own {
    name: &'static str,
    aliases: Vec<String>,
    signature: Signature,
}

impl AggregateUDFImpl for Own {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [value] => Ok(vec![value.clone()]),
            [value, _] => Ok(vec![value.clone(), DataType::Int64]),
            [value, _, default] if let Some(both) = comparison_coercion(value, default) => {
                Ok(vec![both.clone(), DataType::Int64, both])
            }
            _ => plan_err!(
                "{} takes a value, and perhaps a number of rows and a default of the value's type",
                self.name
            ),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match (self.name, types.first()) {
            ("percent_rank" | "cume_dist", _) => DataType::Float64,
            ("ntile", _) | (_, None) => DataType::Int64,
            (_, Some(value)) => value.clone(),
        })
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }

    fn accumulator(&self, _: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        not_impl_err!("{} here", self.name)
    }
}

pub(super) fn all() -> impl Iterator<Item = AggregateUDF> {
    NEED_OVER.into_iter().chain([NTH_VALUE, "first", "last", "arg_min", "arg_max"]).map(|name| {
        let signature = match name {
            "lag" | "lead" => Signature::user_defined(Volatility::Immutable),
            "ntile" | "first" | "last" => Signature::any(1, Volatility::Immutable),
            NTH_VALUE | "arg_min" | "arg_max" => Signature::any(2, Volatility::Immutable),
            _ => Signature::nullary(Volatility::Immutable),
        };
        let extreme = name.strip_prefix("arg_");
        let aliases =
            extreme.into_iter().flat_map(|end| [format!("{end}_by"), format!("arg{end}")]);
        Own { name, aliases: aliases.collect(), signature }.into()
    })
}
