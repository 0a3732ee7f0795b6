//! The aggregates that keep only a group's first value in some order, since none can be deleted.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take;
use tidejoin_operators::{Error, Result, Size};

use super::groups::GroupId;
use super::summary::{Measure, Summary};
use super::values::Codec;

/// What the allocator adds to a value.
const OVERHEAD_BYTES: usize = 8;

struct Least {
    codec: Codec,
    /// Each group's value. No value is empty, so that stands for none.
    groups: Vec<Box<[u8]>>,
    size: Size,
}

pub(super) fn summary(measure: &Measure) -> Result<Box<dyn Summary>> {
    Ok(Box::new(Least { codec: Codec::of(measure)?, groups: Vec::new(), size: Size::default() }))
}

impl Least {
    /// Those of the groups that have a value, and their values.
    fn found(&self, ids: &[GroupId]) -> Result<(Vec<GroupId>, Vec<ArrayRef>)> {
        let ids = Vec::from_iter(ids.iter().copied().filter(|id| !self.is_blank(*id)));
        let values = self.codec.decode(ids.iter().map(|id| &*self.groups[*id]))?;
        Ok((ids, values))
    }
}

impl Summary for Least {
    fn grow(&mut self, groups: usize) {
        self.groups.resize_with(groups, Box::default);
    }

    fn add(&mut self, arguments: &[ArrayRef], ids: &[GroupId], weights: &[i64]) -> Result<()> {
        let rows = self.codec.encode(arguments)?;
        for ((value, &id), _) in
            rows.iter().zip(ids).zip(weights).filter(|(_, weight)| **weight != 0)
        {
            let (value, own) = (value.data(), &mut self.groups[id]);
            if !own.is_empty() && **own <= *value {
                continue;
            } else if own.len() == value.len() {
                own.copy_from_slice(value);
                continue;
            }
            self.clear(id);
            self.groups[id] = value.into();
            self.size = self.size + Size { rows: 1, bytes: value.len() + OVERHEAD_BYTES };
        }
        Ok(())
    }

    fn evaluate(&self, ids: &[GroupId]) -> Result<ArrayRef> {
        let ((_, found), mut indices) = (self.found(ids)?, 0..);
        let index = |id: &GroupId| if self.is_blank(*id) { None } else { indices.next() };
        let indices: UInt32Array = ids.iter().map(index).collect();
        take(&found[found.len() - 1], &indices, None).map_err(Error::failed)
    }

    fn is_blank(&self, id: GroupId) -> bool {
        self.groups[id].is_empty()
    }

    fn clear(&mut self, id: GroupId) {
        let length = std::mem::take(&mut self.groups[id]).len();
        if length > 0 {
            self.size.rows -= 1;
            self.size.bytes -= length + OVERHEAD_BYTES;
        }
    }

    /// A count of 1, and then the value, as for the aggregates that keep all values.
    fn save(&self, ids: &[GroupId]) -> Result<(Vec<GroupId>, Vec<ArrayRef>)> {
        let (owners, mut columns) = self.found(ids)?;
        columns.insert(0, Arc::new(Int64Array::from_value(1, owners.len())));
        Ok((owners, columns))
    }

    fn load(&mut self, owners: &[GroupId], columns: &[ArrayRef]) -> Result<()> {
        self.add(&columns[1..], owners, &vec![1; owners.len()])
    }

    fn size(&self) -> Size {
        self.size + Size { rows: 0, bytes: size_of_val(&self.groups[..]) }
    }
}
