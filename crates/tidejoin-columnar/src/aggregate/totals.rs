//! Sums and averages of exact values that are kept one by one, as distinct ones are. DataFusion's would wrap around.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, i256};

use super::numbers::exact_results;
use super::{Evaluate, Function};
use crate::{conform, scale_of};

/// The type that a value goes through on its way to or from a decimal.
fn carrier(data_type: &DataType) -> Option<DataType> {
    use DataType::{Decimal32, Decimal64, Decimal128, Duration, Int64};
    match data_type {
        Decimal32(..) | Decimal64(..) | Decimal128(..) => Some(Decimal128(38, scale_of(data_type))),
        Duration(_) => Some(Int64),
        whole => whole.is_integer().then(|| whole.clone()),
    }
}

impl Function {
    /// Computes this sum or average, if both types are of whole numbers, decimals or durations.
    pub fn of_exact_values(self, argument: &DataType, result: DataType) -> Option<Evaluate> {
        let given = carrier(argument)?;
        let computed =
            if let DataType::Decimal256(..) = result { result.clone() } else { carrier(&result)? };
        let decimal = DataType::Decimal128(38, scale_of(argument));
        Some(Arc::new(move |arguments: &[ArrayRef]| {
            let values = conform(&conform(&arguments[0], &given)?, &decimal)?;
            let values = values.as_primitive::<Decimal128Type>().iter().flatten();
            let total = values.fold((0, i256::ZERO), |(count, sum), value| {
                (count + 1, sum.wrapping_add(i256::from_i128(value)))
            });
            conform(&exact_results([total].into_iter(), &self, &decimal, &computed)?, &result)
        }))
    }
}
