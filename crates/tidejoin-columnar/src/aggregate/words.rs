//! The aggregates of one whole number or time, where no row can be deleted: the least, the greatest and
//! the number of different ones. They save what those of any other type do.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashTable;
use tidejoin_operators::{Result, Size, prefetch};

use super::groups::{GroupId, STRIP_ROWS};
use super::{Function, Measure, Summary};
use crate::conform;

/// One for the measure, if it is such an aggregate.
pub(super) fn summary(measure: &Measure) -> Option<Box<dyn Summary>> {
    let [(_, data_type)] = &measure.arguments[..] else { return None };
    if !data_type.is_signed_integer() && !matches!(data_type, DataType::Timestamp(..)) {
        return None;
    }
    let data_type = data_type.clone();
    match &measure.function {
        Function::CountDistinct => {
            Some(Box::new(Distinct { data_type, groups: Vec::new(), values: 0 }))
        }
        Function::First { order, takes_nulls: false, .. } => Some(Box::new(Extreme {
            data_type,
            is_greatest: order.first()?.descending,
            groups: Vec::new(),
        })),
        _ => None,
    }
}

/// Calls `add` with the group and the value of each row that counts.
#[inline]
fn each(
    values: &ArrayRef,
    ids: &[GroupId],
    weights: &[i64],
    mut add: impl FnMut(GroupId, i64),
) -> Result<()> {
    let values = conform(values, &DataType::Int64)?;
    let rows = ids.iter().zip(values.as_primitive::<Int64Type>().values()).zip(weights);
    rows.filter(|(_, weight)| **weight != 0).for_each(|((id, value), _)| add(*id, *value));
    Ok(())
}

/// A count of 1, and then the value.
fn saved(
    rows: impl Iterator<Item = (GroupId, i64)>,
    data_type: &DataType,
) -> Result<(Vec<GroupId>, Vec<ArrayRef>)> {
    let (owners, values): (Vec<_>, Vec<_>) = rows.unzip();
    let counts = Arc::new(Int64Array::from_value(1, owners.len()));
    Ok((owners, vec![counts, conform(&(Arc::new(Int64Array::from(values)) as _), data_type)?]))
}

struct Extreme {
    data_type: DataType,
    is_greatest: bool,
    groups: Vec<Option<i64>>,
}

impl Summary for Extreme {
    fn grow(&mut self, groups: usize) {
        self.groups.resize(groups, None);
    }

    fn add(&mut self, arguments: &[ArrayRef], ids: &[GroupId], weights: &[i64]) -> Result<()> {
        each(&arguments[0], ids, weights, |id, value| {
            let own = self.groups[id].get_or_insert(value);
            *own = if self.is_greatest { value.max(*own) } else { value.min(*own) };
        })
    }

    fn evaluate(&self, ids: &[GroupId]) -> Result<ArrayRef> {
        conform(
            &(Arc::new(Int64Array::from_iter(ids.iter().map(|id| self.groups[*id]))) as _),
            &self.data_type,
        )
    }

    fn is_blank(&self, id: GroupId) -> bool {
        self.groups[id].is_none()
    }

    fn clear(&mut self, id: GroupId) {
        self.groups[id] = None;
    }

    fn save(&self, ids: &[GroupId]) -> Result<(Vec<GroupId>, Vec<ArrayRef>)> {
        saved(ids.iter().filter_map(|id| Some((*id, self.groups[*id]?))), &self.data_type)
    }

    fn load(&mut self, owners: &[GroupId], columns: &[ArrayRef]) -> Result<()> {
        self.add(&columns[1..], owners, &vec![1; owners.len()])
    }

    fn size(&self) -> Size {
        Size { rows: 0, bytes: size_of_val(&self.groups[..]) }
    }
}

struct Distinct {
    data_type: DataType,
    groups: Vec<HashTable<i64>>,
    /// How many there are in all the groups.
    values: usize,
}

fn hash(value: &i64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&value.to_le_bytes())
}

impl Summary for Distinct {
    fn grow(&mut self, groups: usize) {
        self.groups.resize_with(groups, HashTable::new);
    }

    fn add(&mut self, arguments: &[ArrayRef], ids: &[GroupId], weights: &[i64]) -> Result<()> {
        let mut rows = Vec::with_capacity(ids.len());
        each(&arguments[0], ids, weights, |id, value| rows.push((id, value, hash(&value))))?;
        for strip in rows.chunks(STRIP_ROWS) {
            for &(id, _, hashed) in strip {
                // This is where the search for the value will most likely start.
                let own = &self.groups[id];
                let first = own.get_bucket(hashed as usize & (own.num_buckets() - 1));
                prefetch(first.unwrap_or(&0));
            }
            for &(id, value, hashed) in strip {
                let own = &mut self.groups[id];
                if own.find(hashed, |known| *known == value).is_none() {
                    own.insert_unique(hashed, value, hash);
                    self.values += 1;
                }
            }
        }
        Ok(())
    }

    fn evaluate(&self, ids: &[GroupId]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(
            ids.iter().map(|id| self.groups[*id].len() as i64),
        )))
    }

    fn is_blank(&self, id: GroupId) -> bool {
        self.groups[id].is_empty()
    }

    fn clear(&mut self, id: GroupId) {
        self.values -= std::mem::take(&mut self.groups[id]).len();
    }

    fn save(&self, ids: &[GroupId]) -> Result<(Vec<GroupId>, Vec<ArrayRef>)> {
        saved(
            ids.iter().flat_map(|id| self.groups[*id].iter().map(|value| (*id, *value))),
            &self.data_type,
        )
    }

    fn load(&mut self, owners: &[GroupId], columns: &[ArrayRef]) -> Result<()> {
        self.add(&columns[1..], owners, &vec![1; owners.len()])
    }

    fn size(&self) -> Size {
        // A table is about two thirds full, and the smallest has room for four values.
        Size {
            rows: self.values,
            bytes: size_of_val(&self.groups[..])
                + 14 * self.values
                + 48 * self.groups.len().min(self.values),
        }
    }
}
