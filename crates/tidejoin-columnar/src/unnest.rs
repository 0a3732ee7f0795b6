//! `UNNEST`: a row for each item of a list.
//!
//! The other columns are copied for each item, so the result may be far larger than its input. It is
//! made one batch at a time.

use arrow::array::{Array, AsArray, ListArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use tidejoin_operators::{
    Batch, Error, EventTime, Operator, Output, Part, Progress, Result, Rows, Saved, Share,
    rows_in_batch,
};

use crate::{Columns, conform, unnamed};

/// The operator that emits each row once for each item in the column at `index`, with the item in the
/// list's place. If it `is_outer`, a row with no items comes out with a null.
pub fn unnest(index: usize, is_outer: bool) -> Box<dyn Operator> {
    Box::new(Unnest { index, is_outer, input: None })
}

struct Unnest {
    index: usize,
    is_outer: bool,
    input: Option<Input>,
}

/// A batch that has not all been emitted.
struct Input {
    lists: ListArray,
    others: Columns,
    /// The next row, and how many of its items are out.
    row: usize,
    emitted: usize,
}

impl Input {
    /// The row and the item of each of the next output rows.
    fn next_picks(&mut self, is_outer: bool) -> (Vec<u32>, Vec<Option<u32>>) {
        let (mut owners, mut items) = (Vec::new(), Vec::new());
        let most = rows_in_batch(self.others.weight());
        while self.row < self.lists.len() && items.len() < most {
            let ends = &self.lists.offsets()[self.row..];
            let own = match self.lists.is_valid(self.row) {
                true => ends[0] as u32..ends[1] as u32,
                false => 0..0,
            };
            items.extend(own.clone().skip(self.emitted).take(most - items.len()).map(Some));
            self.emitted += items.len() - owners.len();
            items.extend((is_outer && own.is_empty()).then_some(None));
            owners.resize(items.len(), self.row as u32);
            if self.emitted == own.len() {
                (self.row, self.emitted) = (self.row + 1, 0);
            }
        }
        (owners, items)
    }
}

impl Operator for Unnest {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        let mut rows = Columns::of(batch)?;
        let column = rows.remove_column(self.index);
        let lists = match column.data_type() {
            DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                conform(&column, &DataType::List(item.clone()))?
            }
            _ => column,
        };
        let lists =
            lists.as_list_opt().ok_or_else(|| Error::failed("UNNEST takes an ARRAY or a MAP"))?;
        self.input =
            Some(Input { lists: lists.clone(), others: Columns(rows), row: 0, emitted: 0 });
        Ok(())
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        let Some(input) = &mut self.input else { return Ok(Progress::Idle) };
        let (owners, items) = input.next_picks(self.is_outer);
        if owners.is_empty() {
            self.input = None;
            return Ok(Progress::Idle);
        }
        let (_, mut columns, count) = input.others.take(&owners)?.0.into_parts();
        let items = take(input.lists.values(), &UInt32Array::from(items), None);
        columns.insert(self.index, items.map_err(Error::failed)?);
        out.emit(0, Batch::new(Columns(unnamed(columns, count)?)));
        Ok(Progress::Busy)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        Ok(Vec::new())
    }

    fn restore(&mut self, _: &[EventTime], _: Vec<Part>, _: Share) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};
    use arrow::datatypes::Int32Type;
    use tidejoin_operators::BATCH_BYTES;

    use super::*;

    #[test]
    fn each_item_comes_once_and_in_order_in_batches_of_a_bounded_size() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (is_outer, width) = (rng.bool(), [1, 200_000][rng.usize(..2)]);
            let lists = Vec::from_iter((0..rng.usize(1..8)).map(|_| {
                let length = [0, 1, 20, 45][rng.usize(..4)];
                (rng.u8(..5) > 0).then(|| Vec::from_iter((0..length).map(|_| Some(rng.i32(..)))))
            }));
            let mut expected = Vec::new();
            for (row, list) in lists.iter().enumerate() {
                let items = list.clone().filter(|own| !own.is_empty());
                let items = items.or(is_outer.then(|| vec![None])).unwrap_or_default();
                expected.extend(items.into_iter().map(|item| (row.to_string(), item)));
            }
            let (count, text) = (lists.len(), |row: usize| row.to_string().repeat(width));
            let columns: Vec<ArrayRef> = vec![
                Arc::new(StringArray::from_iter_values((0..count).map(text))),
                Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
            ];
            let (mut operator, mut out) = (unnest(1, is_outer), Output::default());
            let batch = Batch::new(Columns(unnamed(columns, count).unwrap()));
            operator.push(0, batch, &mut out).unwrap();
            let mut found = Vec::new();
            while operator.work(&mut out).unwrap() == Progress::Busy {
                let mut bytes = 0;
                for (_, batch) in out.drain() {
                    let rows = Columns::of(batch).unwrap();
                    let owners = rows.column(0).as_string::<i32>().iter().flatten();
                    let items = rows.column(1).as_primitive::<Int32Type>();
                    found.extend(owners.map(|own| own[..1].to_owned()).zip(items));
                    bytes += Columns(rows).bytes();
                }
                assert!(bytes <= BATCH_BYTES, "seed {seed}");
            }
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
