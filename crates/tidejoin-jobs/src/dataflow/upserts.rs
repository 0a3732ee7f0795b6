//! The scan of a table with a primary key, whose events are turned into changes.

use std::sync::{Arc, Once};

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::kernels::cmp::gt;
use arrow::compute::kernels::numeric::add;
use arrow::datatypes::DataType;
use tidejoin_columnar::{Gather, Keying, add_packed, conform, unnamed};
use tidejoin_operators::sequence::Upserts;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::Node;

use super::grouping::{picked, time_at};
use super::naming::Naming;
use super::{Builder, Pipe, Tail, Wanted, schema};

impl Builder<'_> {
    pub(super) fn upserted(&mut self, node: &Node, index: usize, wanted: &Wanted) -> Result<Pipe> {
        let (table, options) = self.sources.table(index);
        let (time, stored) = (table.watermark.map(|(column, _)| column), wanted.columns());
        let upserts =
            Upserts { forgets: time.is_some(), are_unordered: options.has_several_files() };
        let (sign, width) = (table.columns.len() - 1, node.columns.len());
        let read = wanted
            .indices
            .iter()
            .chain(&table.primary_key)
            .copied()
            .chain(time)
            .chain([sign])
            .collect();
        let events =
            self.sources.events(index, &Wanted { indices: read, positions: upserts.are_unordered });
        // The events have all the table's columns, and then those that the decoder adds.
        let [file, offset, written, watermark, is_update] = [0, 1, 2, 3, 4].map(|at| width + at);
        let mut position = Vec::from_iter(upserts.forgets.then_some(watermark));
        position.extend([written, file, offset].into_iter().filter(|_| upserts.are_unordered));
        let keys = table.primary_key.iter().map(|key| (picked(*key), true)).collect();
        let time_value = time.map(|time| time_at(time, &node.columns[time].data_type));
        let keying = Keying {
            positions: width..width + 1 + position.len(),
            is_packed: true,
            ..Keying::new(keys, time_value, stored.clone())
        };
        let (key, name, warning) = (table.primary_key.clone(), table.name.clone(), Once::new());
        let keyed = self.graph.stateless("rows", &[events], move |batch, out| {
            let rows = tidejoin_columnar::Columns::of(batch)?;
            if key.iter().any(|column| rows.column(*column).null_count() > 0) {
                warning.call_once(|| {
                    tracing::warn!("some events of {name} have null in their PRIMARY KEY. They all count as one key, and such a deletion deletes no other row")
                });
            }
            let is_row: ArrayRef =
                Arc::new(gt(rows.column(sign), &Int64Array::new_scalar(0)).map_err(Error::failed)?);
            let mut columns = rows.columns()[..width].to_vec();
            columns.push(
                add(&conform(&is_row, &DataType::UInt64)?, rows.column(is_update))
                    .map_err(Error::failed)?,
            );
            columns.extend(position.iter().map(|index| Arc::clone(rows.column(*index))));
            keying.apply(unnamed(columns, rows.num_rows())?, out)
        });
        let gather = Gather {
            sources: (0..stored.len()).map(|at| (0, at)).collect(),
            schema: schema(&node.columns, &stored, Tail::Positions(0)),
        };
        let (name, build) =
            (format!("latest rows of {}", table.name), move |_| Ok(gather.clone().upsert(upserts)));
        let stream =
            add_packed(&mut self.graph, name, vec![keyed.by_key(time.map(|_| 0))], Box::new(build));
        let ids = &node.identity.columns;
        let naming = Naming::new(
            &format!("latest rows of {}", table.name.to_lowercase()),
            node,
            &Vec::from_iter(table.primary_key.iter().map(|key| ids[*key].clone())),
        )
        .with_columns("the row", stored.iter().map(|index| (&ids[*index], &node.columns[*index])))
        .with("the time", tidejoin_plan::listed(time.map(|time| &ids[time])))
        .with(
            "the order of the events",
            if upserts.are_unordered { "as written" } else { "as read" },
        );
        self.graph.name_state(stream, naming.finish());
        Ok(Pipe { stream, steps: Vec::new(), indices: stored, tail: Tail::Sign })
    }
}
