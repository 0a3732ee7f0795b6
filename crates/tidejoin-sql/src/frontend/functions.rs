//! The functions that a query can call, under each of their names.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::DataType;
use arrow::datatypes::TimeUnit;
use datafusion_common::DFSchema;
use datafusion_common::Result;
use datafusion_expr::planner::ExprPlanner;
use datafusion_expr::planner::{PlannerResult, RawFieldAccessExpr};
use datafusion_expr::{AggregateUDF, ScalarUDF};
use datafusion_expr::{ExprSchemable, GetFieldAccess, lit, try_cast, when};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_functions_aggregate::planner::AggregateFunctionPlanner;
use datafusion_functions_nested::expr_fn::{array_element, map_extract};
use datafusion_functions_nested::planner::{FieldAccessPlanner, NestedFunctionPlanner};
use tidejoin_columnar::conform;
use tidejoin_graph::wall_time;
use tidejoin_plan::kernel::Kernel;

use super::time_functions::TimeArithmetic;
use super::{Settings, asof, calendar, coalesce, labels, window_functions, window_node};

/// The names of the function that gives the time at which a row passes.
pub(super) const CLOCK_NAMES: [&str; 4] =
    ["proctime", "current_timestamp", "current_row_timestamp", "now"];

fn clock(settings: &Settings) -> Arc<ScalarUDF> {
    let time = DataType::Timestamp(TimeUnit::Millisecond, Some(settings.clock.zone.name()));
    let kernel = Kernel::giving(CLOCK_NAMES[0], time, |call| {
        conform(&(Arc::new(Int64Array::from(vec![wall_time().0 / 1_000_000])) as _), call.result)
    });
    Arc::new(kernel.volatile().into())
}

pub(super) fn all(settings: &Settings) -> HashMap<String, Arc<ScalarUDF>> {
    let kernels = settings
        .reading_functions()
        .chain(calendar::functions(settings))
        .chain(super::strings::functions())
        .chain(super::unnest::functions());
    let markers = asof::markers().into_iter().chain([labels::function()]);
    let own =
        kernels.map(ScalarUDF::from).chain(markers).chain(coalesce::functions()).map(Arc::new);
    let functions = [
        datafusion_functions::all_default_functions(),
        datafusion_functions_nested::all_default_nested_functions(),
        own.collect(),
        window_node::markers().map(Arc::new).into(),
    ];
    let mut by_name = HashMap::new();
    for function in functions.concat() {
        let names = function.aliases().iter().map(String::as_str).chain([function.name()]);
        by_name.extend(names.map(|name| (name.to_owned(), Arc::clone(&function))));
    }
    by_name.extend(CLOCK_NAMES.map(|name| (name.to_owned(), clock(settings))));
    by_name.extend(by_name.get("length").cloned().map(|length| ("len".to_owned(), length)));
    by_name
}

pub(super) fn aggregates() -> HashMap<String, Arc<AggregateUDF>> {
    let mut by_name = HashMap::new();
    let own = window_functions::all().map(Arc::new);
    for function in
        datafusion_functions_aggregate::all_default_aggregate_functions().into_iter().chain(own)
    {
        let in_flink = match function.name() {
            "string_agg" => Some("listagg"),
            "var" => Some("variance"),
            _ => None,
        };
        let names =
            function.aliases().iter().map(String::as_str).chain([function.name()]).chain(in_flink);
        by_name.extend(names.map(|name| (name.to_owned(), Arc::clone(&function))));
    }
    by_name
}

/// `map[key]`, for a key that is computed or of another type. DataFusion takes only an exact constant.
#[derive(Debug)]
struct MapAccess;

impl ExprPlanner for MapAccess {
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        Ok(match access.field_access {
            GetFieldAccess::ListIndex { key }
                if let DataType::Map(entry, _) = access.expr.get_type(schema)? =>
            {
                let mut key = *key;
                // The key is cast to the map's type, which would drop its fraction.
                if let (DataType::Struct(parts), own) = (entry.data_type(), key.get_type(schema)?)
                    && parts[0].data_type().is_integer()
                    && (own.is_floating() || own.is_decimal())
                {
                    let whole = try_cast(key.clone(), parts[0].data_type().clone());
                    key = when(key.eq(whole.clone()), whole).end()?;
                }
                PlannerResult::Planned(array_element(map_extract(access.expr, key), lit(1_i64)))
            }
            _ => PlannerResult::Original(access),
        })
    }
}

pub(super) fn planners(settings: &Settings) -> Vec<Arc<dyn ExprPlanner>> {
    vec![
        Arc::new(TimeArithmetic { local_zone: settings.clock.zone.name() }),
        Arc::new(AggregateFunctionPlanner),
        Arc::new(super::members::MemberAccess),
        Arc::new(CoreFunctionPlanner::default()),
        Arc::new(NestedFunctionPlanner),
        Arc::new(MapAccess),
        Arc::new(FieldAccessPlanner),
        Arc::new(DatetimeFunctionPlanner),
        Arc::new(UnicodeFunctionPlanner),
    ]
}
