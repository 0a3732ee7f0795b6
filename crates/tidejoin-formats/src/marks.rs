//! Field metadata that says what a column's values are, where its type does not.

use arrow::datatypes::{DataType, Field};

/// Marks a text column whose values are JSON, to be written into JSON as they are.
pub const HOLDS_JSON: &str = "tidejoin.json";
/// Names the type that all the values of a text column fit without loss.
pub const FITS: &str = "tidejoin.fits";
/// Marks the twelve bytes of Parquet's `INTERVAL`: months, days and milliseconds, little-endian.
pub(crate) const INTERVAL: &str = "tidejoin.interval";

pub(crate) fn holds_json(field: &Field) -> bool {
    field.metadata().contains_key(HOLDS_JSON)
}

pub fn fitting_type(field: &Field) -> Option<DataType> {
    field.metadata().get(FITS)?.parse().ok()
}

pub fn is_interval(field: &Field) -> bool {
    field.metadata().contains_key(INTERVAL) && *field.data_type() == DataType::FixedSizeBinary(12)
}

/// The field, marked as holding Parquet's `INTERVAL`.
pub fn as_interval(field: &Field) -> Field {
    let mut field = field.clone().with_data_type(DataType::FixedSizeBinary(12));
    field.metadata_mut().insert(INTERVAL, "");
    field
}

/// Whether a column holds UUIDs, as 16 bytes each.
pub fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.uuid")
        && *field.data_type() == DataType::FixedSizeBinary(16)
}

pub fn is_bytes(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
    matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}
