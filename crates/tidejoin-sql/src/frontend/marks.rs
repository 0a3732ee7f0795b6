//! UUIDs and Parquet's intervals. They are bytes of a fixed length that a field's metadata marks, and DataFusion
//! does not carry that along. No expression makes such bytes, so each value comes from a table's column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::DFSchema;
use datafusion_expr::{Cast, Expr, ExprSchemable, TryCast};
use tidejoin_columnar::map_leaves;
use tidejoin_formats::write::as_text;
use tidejoin_plan::kernel::Kernel;

use super::catalog::Catalog;

impl Catalog {
    /// The field with the marks of the tables' columns of its type, if those agree, or else of the one with its name.
    pub(super) fn with_marks(&self, field: Field) -> Field {
        let columns =
            self.tables.iter().flat_map(|table| &table.columns).map(|column| &column.field);
        let mut alike = Vec::new();
        for column in
            columns.clone().filter(|_| matches!(field.data_type(), DataType::FixedSizeBinary(_)))
        {
            map_leaves(column, &mut |leaf| {
                alike.extend((leaf.data_type() == field.data_type()).then(|| leaf.clone()));
                leaf.clone()
            });
        }
        let agreed = alike
            .first()
            .filter(|first| alike.iter().all(|own| own.metadata() == first.metadata()));
        let is_namesake =
            |own: &&Field| own.name() == field.name() && own.data_type() == field.data_type();
        match agreed.or_else(|| columns.clone().find(is_namesake)) {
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
