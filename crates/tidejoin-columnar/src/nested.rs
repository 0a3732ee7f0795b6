//! Changes a type, or a column, at every depth.

use std::sync::Arc;

use arrow::array::{ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use tidejoin_operators::{Error, Result};

/// The same kind of type with each of its own fields changed, or `None` if it has none.
fn map_children(
    data_type: &DataType,
    mut change: impl FnMut(&FieldRef) -> FieldRef,
) -> Option<DataType> {
    Some(match data_type {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(change).collect()),
        DataType::List(item) => DataType::List(change(item)),
        DataType::LargeList(item) => DataType::LargeList(change(item)),
        DataType::ListView(item) => DataType::ListView(change(item)),
        DataType::LargeListView(item) => DataType::LargeListView(change(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(change(item), *length),
        DataType::Map(entries, is_sorted) => DataType::Map(change(entries), *is_sorted),
        _ => return None,
    })
}

/// The field with each part that is not nested changed, in the order in which they are stored.
pub fn map_leaves(field: &Field, change: &mut dyn FnMut(&Field) -> Field) -> Field {
    match map_children(field.data_type(), |child| Arc::new(map_leaves(child, change))) {
        Some(data_type) => field.clone().with_data_type(data_type),
        None => change(field),
    }
}

/// Gives a column and its field in place of another, or `None` to leave them.
pub type Change<'a> = &'a dyn Fn(&Field, &ArrayRef) -> Result<Option<(Field, ArrayRef)>>;

/// The column with each of its parts changed, the inner ones first, and then itself.
pub fn map_parts(field: &Field, array: &ArrayRef, change: Change<'_>) -> Result<(Field, ArrayRef)> {
    let mut fields = Vec::new();
    map_children(array.data_type(), |child| Arc::clone(fields.push_mut(Arc::clone(child))));
    let mut whole = (field.clone(), Arc::clone(array));
    if !fields.is_empty() {
        let data = array.to_data();
        let parts = fields.iter().zip(data.child_data());
        let parts = parts.map(|(field, data)| map_parts(field, &make_array(data.clone()), change));
        let (fields, arrays): (Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
        let mut fields = fields.into_iter().map(Arc::new);
        let data_type = map_children(array.data_type(), |old| fields.next().unwrap_or(old.clone()));
        let data_type = data_type.unwrap_or(DataType::Null);
        let children = arrays.iter().map(|array| array.to_data()).collect();
        let data = data.into_builder().data_type(data_type.clone()).child_data(children).build();
        whole = (whole.0.with_data_type(data_type), make_array(data.map_err(Error::failed)?));
    }
    Ok(change(&whole.0, &whole.1)?.unwrap_or(whole))
}
