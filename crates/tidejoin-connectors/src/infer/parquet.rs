//! Infers the columns of a Parquet file from its footer.

use std::path::Path;

use arrow::datatypes::{DataType, TimeUnit};
use num_bigint::{BigInt, BigUint};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use tidejoin_columnar::{map_leaves, nanos_per, scale_of};
use tidejoin_operators::{Error, Result};

use super::InferredColumn;
use super::typed::column_of;
use super::widen::may_outgrow_double;
use crate::open::open_parquet;

/// Each row group's minimum and maximum of a 64-bit column, as signed numbers, if all have them.
fn extremes(file: &ParquetMetaData, leaf: usize) -> Option<Vec<i64>> {
    let chunks = file.row_groups().iter().map(|group| group.column(leaf));
    let groups =
        chunks.filter(|chunk| chunk.num_values() > 0).map(|chunk| match chunk.statistics()? {
            all if all.null_count_opt() == Some(chunk.num_values() as u64) => Some([0; 2]),
            Statistics::Int64(values) => Some([*values.min_opt()?, *values.max_opt()?]),
            _ => None,
        });
    Some(groups.collect::<Option<Vec<_>>>()?.into_flattened())
}

/// Whether the statistics of a column of decimals leave room for one whose whole part a double cannot hold.
fn has_wide_decimals(file: &ParquetMetaData, leaf: usize, scale: i8) -> bool {
    let of_bytes = |bytes: &[u8]| BigInt::from_signed_bytes_be(bytes);
    let limit = BigUint::from(10_u8).pow(scale.max(0) as u32) << 53;
    let chunks = file.row_groups().iter().map(|group| group.column(leaf));
    chunks.filter(|chunk| chunk.num_values() > 0).any(|chunk| {
        let ends = match chunk.statistics() {
            Some(all) if all.null_count_opt() == Some(chunk.num_values() as u64) => return false,
            Some(Statistics::Int64(values)) => {
                [values.min_opt(), values.max_opt()].map(|end| end.copied().map(BigInt::from))
            }
            Some(all) => [all.min_bytes_opt(), all.max_bytes_opt()].map(|end| end.map(of_bytes)),
            None => return true,
        };
        ends.iter().any(|end| end.as_ref().is_none_or(|end| end.magnitude() > &limit))
    })
}

/// The columns stored in a file, not counting those from its folders, and whether it has no rows.
pub(super) fn columns_of(
    path: &Path,
    is_as_first_released: bool,
) -> Result<(Vec<InferredColumn>, bool)> {
    let footer = open_parquet(path)?;
    let (file, leaves) = (footer.metadata(), footer.parquet_schema().columns());
    let mut pairs = file.file_metadata().key_value_metadata().into_iter().flatten();
    let (has_arrow_schema, mut next) = (pairs.any(|pair| pair.key == "ARROW:schema"), 0);
    // The first release's checkpoints hold nested dictionaries with the keys that they have in the file.
    let mut types_in_file = Vec::new();
    if is_as_first_released {
        let pairs = file.file_metadata().key_value_metadata();
        let schema =
            parquet_to_arrow_schema(footer.parquet_schema(), pairs).map_err(Error::failed)?;
        for field in schema.fields() {
            map_leaves(field, &mut |leaf| {
                types_in_file.push(leaf.data_type().clone());
                leaf.clone()
            });
        }
    }
    let columns = footer.schema().fields().iter().map(|field| {
        let (first, is_nested) = (next, field.data_type().is_nested());
        let mut has_wide_integers = false;
        let as_released = map_leaves(field, &mut |leaf| {
            has_wide_integers |= match leaf.data_type() {
                narrow if !may_outgrow_double(narrow) => false,
                of if of.is_decimal() => has_wide_decimals(file, next, scale_of(of)),
                _ => extremes(file, next)
                    .is_none_or(|all| all.iter().any(|value| value.unsigned_abs() > 1 << 53)),
            };
            let (mut leaf, is_int96) = (
                leaf.clone(),
                leaves.get(next).is_some_and(|own| own.physical_type() == Type::INT96),
            );
            next += 1;
            leaf.metadata_mut().retain(|key, _| has_arrow_schema || !key.starts_with("ARROW:"));
            match leaf.data_type().clone() {
                DataType::Timestamp(_, zone) if is_int96 && is_nested && !has_arrow_schema => {
                    leaf.with_data_type(DataType::Timestamp(TimeUnit::Nanosecond, zone))
                }
                DataType::Dictionary(..) if let Some(own) = types_in_file.get(next - 1) => {
                    leaf.with_data_type(own.clone())
                }
                _ => leaf,
            }
        });
        if is_as_first_released {
            return InferredColumn { has_huge_integers: false, ..column_of(&as_released) };
        }
        let mut column = column_of(field);
        if let Some(extremes) =
            column.value_type.is_integer().then(|| extremes(file, first)).flatten()
        {
            column.has_huge_integers &= extremes.iter().any(|bits| *bits < 0);
        }
        column.has_wide_integers = has_wide_integers || column.has_huge_integers;
        if let DataType::Timestamp(unit, _) = column.value_type
            && let Some(extremes) = extremes(file, first)
        {
            // Parquet has no seconds, so those are stored as milliseconds.
            let nanos = nanos_per(unit.max(TimeUnit::Millisecond));
            column.has_event_times =
                extremes.iter().all(|count| count.checked_mul(nanos).is_some());
        }
        column
    });
    Ok((columns.collect(), file.file_metadata().num_rows() == 0))
}

#[test]
fn only_a_job_of_the_first_release_keeps_narrow_keys_in_a_list() -> Result<()> {
    use arrow::array::{RecordBatch, new_null_array};

    let list_of = |keys: DataType| {
        DataType::new_list(DataType::Dictionary(keys.into(), DataType::Utf8.into()), true)
    };
    let rows = RecordBatch::try_from_iter([("l", new_null_array(&list_of(DataType::Int8), 1))]);
    let (rows, file) = (rows.map_err(Error::failed)?, tempfile::NamedTempFile::new());
    let file = file.map_err(Error::failed)?;
    let writer = parquet::arrow::ArrowWriter::try_new(&file, rows.schema(), None);
    writer.and_then(|mut writer| writer.write(&rows).and(writer.close())).map_err(Error::failed)?;
    for (is_released, keys) in [(true, DataType::Int8), (false, DataType::Int32)] {
        assert_eq!(columns_of(file.path(), is_released)?.0[0].value_type, list_of(keys));
    }
    Ok(())
}
