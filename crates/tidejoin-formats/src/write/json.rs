//! Writes JSON. Values that JSON has no type for are first converted to text, at every depth.

use std::sync::{Arc, LazyLock, Once};

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{LineDelimited, NullableEncoder, make_encoder};
use arrow::json::{Encoder, EncoderFactory, EncoderOptions, WriterBuilder};
use tidejoin_columnar::{conform, map_parts};
use tidejoin_operators::{Error, Result};

use super::cells::{as_text, map_columns, text_by};
use crate::marks::{holds_json, is_bytes};

fn text_column(field: &Field, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    let text = Field::new(field.name(), DataType::Utf8, field.is_nullable());
    Ok((text, Arc::new(as_text(field, array)?)))
}

/// The maps with text for their keys.
fn with_text_keys(field: &Field, maps: &MapArray) -> Result<(Field, ArrayRef)> {
    let (entries, offsets, pairs, nulls, _) = maps.clone().into_parts();
    let (key, keys) = text_column(&pairs.fields()[0], pairs.column(0))?;
    let fields = vec![key, Field::clone(&pairs.fields()[1])];
    let rebuild = || {
        let pairs = StructArray::try_new(fields.into(), vec![keys, pairs.column(1).clone()], None)?;
        let entries = Field::clone(&entries).with_data_type(pairs.data_type().clone());
        MapArray::try_new(entries.into(), offsets, pairs, nulls, false)
    };
    let maps = rebuild().map_err(Error::failed)?;
    Ok((field.clone().with_data_type(maps.data_type().clone()), Arc::new(maps)))
}

/// The column with only such types as JSON has.
fn in_json_types(field: &Field, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    map_parts(field, array, &|field, array| match array.data_type() {
        DataType::Dictionary(_, values) => {
            let field = field.clone().with_data_type(DataType::clone(values));
            in_json_types(&field, &conform(array, values)?).map(Some)
        }
        DataType::Map(..) => with_text_keys(field, array.as_map()).map(Some),
        other if other.is_temporal() || is_bytes(other) => text_column(field, array).map(Some),
        _ => Ok(None),
    })
}

/// Writes text columns that hold JSON verbatim, and handles infinity and NaN.
#[derive(Debug)]
struct Encoders {
    /// Whether infinity and NaN are written as strings. If not, they become null.
    spells_infinity: bool,
}

struct Verbatim<'a>(&'a StringArray);

impl Encoder for Verbatim<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0.value(row).as_bytes());
    }
}

/// Encodes floats, with infinity and NaN as strings. The array holds the same values as doubles.
struct Spelled<'a>(NullableEncoder<'a>, ArrayRef);

impl Encoder for Spelled<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.1.as_primitive::<Float64Type>().value(row) {
            value if value.is_finite() => self.0.encode(row, out),
            value => out.extend(format!("\"{value}\"").bytes()),
        }
    }
}

impl EncoderFactory for Encoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static WARNING: Once = Once::new();
        static USUAL: LazyLock<EncoderOptions> = LazyLock::new(Default::default);
        let nullable = |encoder| Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())));
        if let Some(values) = array.as_string_opt().filter(|_| holds_json(field)) {
            return nullable(Box::new(Verbatim(values)));
        } else if !array.data_type().is_floating() {
            return Ok(None);
        }
        let doubles = arrow::compute::cast(array, &DataType::Float64)?;
        if doubles.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite) {
            return Ok(None);
        } else if self.spells_infinity {
            return nullable(Box::new(Spelled(make_encoder(field, array, &USUAL)?, doubles)));
        }
        WARNING.call_once(|| {
            let name = field.name();
            tracing::warn!("column {name}: JSON has no infinity or NaN, so they are written as null. CSV and Parquet keep them");
        });
        Ok(None)
    }
}

/// Nested values as JSON, for a format that has only text.
pub(super) fn nested_as_text(field: &Field, array: &ArrayRef) -> Result<StringArray> {
    let (field, array) = in_json_types(field, array)?;
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let options = options.with_encoder_factory(Arc::new(Encoders { spells_infinity: true }));
    let field = Arc::new(field);
    let mut encoder = make_encoder(&field, &array, &options).map_err(Error::failed)?;
    text_by(&array, |row, out| encoder.encode(row, out))
}

/// Appends the rows, one object a line.
pub(super) fn write(rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let rows = map_columns(rows.schema_ref(), rows, in_json_types)?;
    let writer = WriterBuilder::new().with_explicit_nulls(true);
    let writer = writer.with_encoder_factory(Arc::new(Encoders { spells_infinity: false }));
    let mut writer = writer.build::<_, LineDelimited>(out);
    writer.write(&rows).and_then(|()| writer.finish()).map_err(Error::failed)
}
