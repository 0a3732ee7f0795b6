//! What inference notes on a column of text, so that a sink can give its values their type.

use arrow::datatypes::{DataType, Field};

/// Marks a text column whose values are JSON, to be written into JSON as they are.
pub(crate) const HOLDS_JSON: &str = "tidejoin.json";
/// Names the type that all the values of a text column fit without loss.
pub(crate) const FITS: &str = "tidejoin.fits";

pub(crate) fn holds_json(field: &Field) -> bool {
    field.metadata().contains_key(HOLDS_JSON)
}

pub(crate) fn fitting_type(field: &Field) -> Option<DataType> {
    field.metadata().get(FITS)?.parse().ok()
}
