//! Parquet's own types, where they differ from those that its Arrow reader and writer give and
//! take.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use tidejoin_columnar::{Zone, map_leaves};
use tidejoin_operators::Result;

use crate::{Format, marks, unless_damaged};

/// Rewrites a schema. Each leaf for which `annotate` returns a converted type becomes a 12-byte
/// column of that type.
fn annotated(
    part: &TypePtr,
    annotate: &mut dyn FnMut(&Type) -> Option<ConvertedType>,
) -> Result<TypePtr, ParquetError> {
    Ok(Arc::new(match &**part {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|field| annotated(field, annotate));
            Type::GroupType {
                basic_info: basic_info.clone(),
                fields: fields.collect::<Result<_, _>>()?,
            }
        }
        leaf => match annotate(leaf) {
            Some(converted) => {
                Type::primitive_type_builder(leaf.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                    .with_length(12)
                    .with_repetition(leaf.get_basic_info().repetition())
                    .with_converted_type(converted)
                    .build()?
            }
            None => leaf.clone(),
        },
    }))
}

/// The field with keys of at least 32 bits in all its dictionaries. Together, batches can have more values than
/// the keys of each can number, as when pandas wrote them from frames with other categories.
pub fn with_wide_keys(field: &Field) -> Field {
    map_leaves(field, &mut |leaf| match leaf.data_type() {
        DataType::Dictionary(keys, values) if keys.primitive_width() < Some(4) => leaf
            .clone()
            .with_data_type(DataType::Dictionary(DataType::Int32.into(), values.clone())),
        _ => leaf.clone(),
    })
}

/// Reads the footer of a Parquet file, working around two faults of the Arrow reader. It drops the months of an
/// `INTERVAL`, so we declare those columns as plain bytes. And by default it reads `INT96` as
/// nanoseconds, which wrap around outside the years 1677 to 2262.
pub fn parquet_metadata(file: &impl ChunkReader) -> Result<ArrowReaderMetadata> {
    unless_damaged(Format::Parquet, || {
        let stored = ParquetMetaDataReader::new().parse_and_finish(file)?;
        let (footer, groups) = (stored.file_metadata(), stored.row_groups());
        let plain = annotated(&footer.schema_descr().root_schema_ptr(), &mut |leaf| {
            let is_interval = leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL;
            is_interval.then_some(ConvertedType::NONE)
        })?;
        let mended = FileMetaData::new(
            footer.version(),
            // Some writers leave the footer's own total at zero.
            groups.iter().map(|group| group.num_rows()).sum(),
            footer.created_by().map(String::from),
            footer.key_value_metadata().cloned(),
            Arc::new(SchemaDescriptor::new(plain)),
            footer.column_orders().cloned(),
        );
        let mended = Arc::new(ParquetMetaData::new(mended, groups.to_vec()));
        let usual = ArrowReaderMetadata::try_new(Arc::clone(&mended), ArrowReaderOptions::new())?;
        let mut leaves = footer.schema_descr().columns().iter();
        let fields = usual.schema().fields().iter().map(|root| {
            map_leaves(root, &mut |field| match (leaves.next(), field.data_type()) {
                (Some(leaf), _) if leaf.converted_type() == ConvertedType::INTERVAL => {
                    marks::as_interval(field)
                }
                (Some(leaf), DataType::Timestamp(unit, zone)) => {
                    let is_int96 = leaf.physical_type() == Physical::INT96;
                    let known = |name: &Arc<str>| Zone::named(name).unwrap_or_default().name();
                    let is_taken =
                        |name: &Arc<str>| name.parse::<arrow::array::timezone::Tz>().is_ok();
                    let zone = zone
                        .as_ref()
                        .map(|name| if is_taken(name) { name.clone() } else { known(name) });
                    let unit = if is_int96 { TimeUnit::Microsecond } else { *unit };
                    field.clone().with_data_type(DataType::Timestamp(unit, zone))
                }
                _ => with_wide_keys(field),
            })
        });
        let schema = Schema::new(fields.collect::<Vec<_>>());
        if schema.fields() == usual.schema().fields() {
            return Ok(usual);
        }
        ArrowReaderMetadata::try_new(mended, ArrowReaderOptions::new().with_schema(schema.into()))
    })
}

/// The Parquet schema with which to write these columns.
pub fn schema_to_write(schema: &Schema) -> Result<SchemaDescriptor, ParquetError> {
    let mut are_intervals = Vec::new();
    for field in schema.fields() {
        map_leaves(field, &mut |leaf: &Field| {
            are_intervals.push(marks::is_interval(leaf));
            leaf.clone()
        });
    }
    let (usual, mut leaves) =
        (ArrowSchemaConverter::new().convert(schema)?, are_intervals.into_iter());
    let mut annotate = |_: &Type| leaves.next()?.then_some(ConvertedType::INTERVAL);
    annotated(&usual.root_schema_ptr(), &mut annotate).map(SchemaDescriptor::new)
}
