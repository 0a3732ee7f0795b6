//! Describes when a query gives each row of its result. If an upgrade changes that, a row may be one that the old job
//! had yet to give and the new one would have given already, or the other way round.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use tidejoin_operators::Side;
use tidejoin_operators::sequence::Edge;
use tidejoin_operators::window::Windowing;

use crate::identity::conditions;
use crate::meaning::describe_columns;
use crate::{ColumnId, Node, Op, Plan, Sequencing, SinkPlan, column_index, listed};

impl Node {
    /// What its rows wait for, if anything. Where that is other rows, it says which.
    fn describe_wait(&self) -> Option<String> {
        if self.timing.is_static || self.inputs.iter().any(|input| input.timing.is_static) {
            return None;
        }
        let rows = self.identity.rows;
        let releasing = |sequencing: &Sequencing| {
            let time = sequencing.time.iter();
            listed(time.map(|time| ColumnId::of(&time.value, &self.input_ids()).digest))
        };
        Some(match &self.op {
            Op::Join(join) if join.is_one_to_one => rows.to_string(),
            Op::Join(join) if join.asof.is_none() => {
                let answered = Side::BOTH.into_iter().filter(|side| self.is_answered(*side));
                let others = answered.map(|side| self.inputs[side.other() as usize].identity.rows);
                let others = Some(listed(others)).filter(|others| !others.is_empty())?;
                format!("{} {others}", conditions(&join.conditions, &self.input_ids()))
            }
            Op::Join(_) | Op::Lateral(_) => format!("{:?}", self.interval()?.range.max),
            Op::Modes(modes) => format!("{:?}", modes.range.max),
            Op::Windows(windows) if let Windowing::Sessions { .. } = windows.windowing => {
                rows.to_string()
            }
            Op::Aggregate(aggregate) => {
                self.identity.columns[aggregate.closing?.0].digest.to_string()
            }
            Op::Over(over) => {
                let ends = over.calls.iter().filter_map(|(frame, _)| match frame.end {
                    Edge::BeforeTime(ahead @ 1..) | Edge::AfterTime(ahead @ 1..) => {
                        Some(ahead.to_string())
                    }
                    Edge::BeforeRow(ahead @ 2..) => Some(format!("{ahead} of {rows}")),
                    Edge::Last => Some("last".into()),
                    _ => None,
                });
                format!("{} {}", releasing(&over.sequencing), listed(BTreeSet::from_iter(ends)))
            }
            Op::Sort(sort) => releasing(&sort.sequencing),
            _ => return None,
        })
    }
}

impl Plan {
    /// What makes the event time of a table, if it has one.
    fn describe_event_time(&self, table: usize) -> Option<String> {
        let table = &self.tables[table];
        let (index, _) = table.watermark?;
        let column = &table.columns[index];
        let is_as_written = column_index(&column.value).is_some()
            && matches!(column.field.data_type(), DataType::Timestamp(_, None));
        let zone = self.fingerprint.text_of("the local time zone").filter(|_| !is_as_written);
        Some(format!("{} {zone:?}", describe_columns(table)[index].to_lowercase()))
    }

    /// All that the rows of a sink wait for, and the times that the waits go by.
    pub(crate) fn describe_waits(&self, sink: &SinkPlan) -> BTreeSet<String> {
        let mut waits = BTreeSet::new();
        for input in &sink.inputs {
            input.node.walk(&mut |node| {
                if let Some(wait) = node.describe_wait() {
                    let tables = node.tables().into_iter();
                    let times = tables.filter_map(|table| self.describe_event_time(table));
                    waits.insert(format!("{wait} by {}", listed(BTreeSet::from_iter(times))));
                }
            });
        }
        waits
    }
}
