//! UUIDs and Parquet's intervals. They are bytes of a fixed length that a field's metadata marks, and DataFusion
//! does not carry that along. No expression makes such bytes, so each value comes from a table's column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::DFSchema;
use datafusion_expr::{Cast, Expr, ExprSchemable, TryCast};
use tidejoin_formats::write::as_text;
use tidejoin_plan::kernel::Kernel;

use super::catalog::Catalog;

impl Catalog {
    /// The field with the marks of the tables' columns of its type, if those agree, or else of the one with its name.
    pub(super) fn with_marks(&self, field: Field) -> Field {
        let columns =
            self.tables.iter().flat_map(|table| &table.columns).map(|column| &column.field);
        let mut alike = columns.filter(|own| own.data_type() == field.data_type());
        let agrees = |first: &&Field| {
            matches!(field.data_type(), DataType::FixedSizeBinary(_))
                && alike.clone().all(|own| own.metadata() == first.metadata())
        };
        match alike
            .clone()
            .next()
            .filter(agrees)
            .or_else(|| alike.find(|own| own.name() == field.name()))
        {
            Some(column) => field.with_metadata(column.metadata().clone()),
            None => field,
        }
    }

    /// Our own form of a cast of marked bytes to text.
    pub(super) fn marked_as_text(&self, part: &Expr, schema: &DFSchema) -> Option<Expr> {
        let (Expr::Cast(Cast { expr, field: to }) | Expr::TryCast(TryCast { expr, field: to })) =
            part
        else {
            return None;
        };
        let from @ DataType::FixedSizeBinary(_) = expr.get_type(schema).ok()? else { return None };
        let from =
            self.with_marks(Field::new(expr.try_as_col().map_or("", |own| &own.name), from, true));
        (to.data_type().is_string() && !from.metadata().is_empty()).then(|| {
            Kernel::giving("to_string", DataType::Utf8, move |call| {
                Ok(Arc::new(as_text(&from, &call.array(0)?)?))
            })
            .call(vec![*expr.clone()])
        })
    }
}
