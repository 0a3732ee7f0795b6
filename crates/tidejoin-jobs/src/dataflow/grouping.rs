//! The windows and the groupings of a plan.

use std::sync::{Arc, Once};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion_expr::ExprSchemable;
use tidejoin_columnar::{
    Combiner, Expression, Grouping, Keying, Measure, TimeExpression, WindowColumns, add_columns,
    tick_of,
};
use tidejoin_operators::window::Windowing;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{
    Aggregate, Column, ColumnId, Emits, Node, Windows, column_at, columns_in, listed, schema_of,
};

use super::measures::measure;
use super::naming::Naming;
use super::{Builder, Pipe, Tail, Wanted, compile, schema};

/// The time in the column at `index` of a batch.
pub(super) fn time_at(index: usize, data_type: &DataType) -> TimeExpression {
    TimeExpression { value: picked(index), scale: tick_of(data_type) }
}

pub(super) fn picked(index: usize) -> Expression {
    Expression::new(move |rows: &RecordBatch| Ok(Arc::clone(rows.column(index))))
}

impl Builder<'_> {
    pub(super) fn windows(
        &mut self,
        node: &Node,
        windows: &Windows,
        wanted: &Wanted,
    ) -> Result<Pipe> {
        let (input, width) = (&node.inputs[0], node.inputs[0].columns.len());
        let indices = wanted
            .indices
            .range(..width)
            .copied()
            .chain([windows.time])
            .chain(columns_in(&windows.keys))
            .collect();
        let pipe = self.pipe(input, &Wanted { indices, ..*wanted })?;
        let (own, tail) = (pipe.indices.clone(), pipe.tail);
        let columns = WindowColumns {
            index: own.len(),
            data_type: node.columns[width].data_type.clone(),
            tick: windows.tick,
        };
        let (index, data_type) = (
            own.iter().position(|index| *index == windows.time).unwrap_or_default(),
            input.columns[windows.time].data_type.clone(),
        );
        let (zone, is_inclusive, is_of_panes) =
            (windows.zone.clone(), windows.is_inclusive, windows.is_of_panes);
        let stream = if let Windowing::Sessions { gap } = windows.windowing {
            let keys =
                windows.keys.iter().map(|key| Ok((compile(key, &input.columns, &own)?, true)));
            let keying = Keying::new(
                keys.collect::<Result<_>>()?,
                Some(time_at(index, &data_type)),
                (0..own.len() + tail.width()).collect(),
            );
            let (warning, name) = (Once::new(), input.columns[windows.time].name.clone());
            let keyed = pipe.finish(&mut self.graph, move |rows, out| {
                if rows.column(index).logical_null_count() > 0 {
                    warning.call_once(|| {
                        tracing::warn!(
                            "some rows have no {name}, so they are in no session and are left out"
                        )
                    });
                }
                keying.apply(rows, out)
            });
            add_columns(
                &mut self.graph,
                format!("sessions of {}", input.label),
                vec![keyed.by_key(windows.lag)],
                Box::new(move |_| Ok(columns.clone().sessions(gap, is_inclusive))),
            )
        } else {
            let (rows, windowing, step) =
                (pipe.into_stream(&mut self.graph), windows.windowing, windows.step);
            let labelled = self.graph.operator(
                format!("windows of {}", input.label),
                vec![rows.local()],
                move |_| {
                    let time = time_at(index, &data_type);
                    Ok(columns.clone().regular(windowing, step, zone.clone(), time, is_of_panes))
                },
            );
            self.window_inputs.push((labelled, rows));
            labelled
        };
        let ids = &input.identity.columns;
        let keys = Vec::from_iter(windows.keys.iter().map(|key| ColumnId::of(key, ids)));
        let naming = match windows.windowing {
            Windowing::Sessions { .. } => Naming::new("sessions", node, &keys)
                .with_columns(
                    "the row",
                    own.iter().map(|index| (&ids[*index], &input.columns[*index])),
                )
                .with_positions("the position", tail.width(), input)
                .with("the time", &ids[windows.time]),
            _ => Naming::new("windows", node, &keys),
        };
        self.graph.name_state(stream, naming.finish());
        Ok(Pipe {
            stream,
            steps: Vec::new(),
            indices: own.into_iter().chain(width..width + 3).collect(),
            tail,
        })
    }

    pub(super) fn aggregate(
        &mut self,
        node: &Node,
        aggregate: &Aggregate,
        wanted: &Wanted,
    ) -> Result<Pipe> {
        let (input, key_count) = (&node.inputs[0], aggregate.keys.len());
        let indices: Vec<_> =
            (0..key_count).chain(wanted.indices.range(key_count..).copied()).collect();
        let mut values: Vec<_> = aggregate.keys.iter().copied().map(column_at).collect();
        let (types, mut measures) = (schema_of(&input.columns, 0..input.columns.len()), Vec::new());
        for &index in &indices[key_count..] {
            let call = &aggregate.calls[index - key_count];
            measures.push(measure(call, &node.columns[index], &input.columns, &mut values)?);
        }
        let computed = values.iter().map(|value| {
            Ok(Column {
                name: String::new(),
                data_type: value.get_type(&types).map_err(Error::invalid)?,
            })
        });
        let computed: Vec<_> = computed.collect::<Result<_>>()?;
        let positions = !input.timing.changes
            && measures.iter().any(|measure| measure.function.needs_positions());
        let waits = aggregate.emits == Emits::OnceWithoutState && !self.has_state;
        let is_updating = aggregate.emits != Emits::Once && !waits;
        let is_order_free =
            !is_updating && !input.timing.changes && !measures.iter().any(Measure::is_rounded);
        let pipe = self.pipe(input, &Wanted { indices: columns_in(&values), positions })?;
        let tail = pipe.tail;
        let position = values.len()..values.len() + if positions { tail.width() } else { 0 };
        let measures: Vec<_> =
            measures.into_iter().map(|measure| measure.with_positions(position.clone())).collect();
        let mut pipe = pipe.compute(
            &input.columns,
            &Vec::from_iter(&values),
            &computed,
            (0..values.len()).collect(),
            tail,
        )?;
        // A checkpoint can hold rows that wait on disk, and those have no weights. The status page counts rows.
        let may_combine = tail.width() == 0 && !self.has_state && !self.is_watched;
        let types = Vec::from_iter(computed.iter().map(|column| column.data_type.clone()));
        let combiner = Combiner::new(&types, key_count, &measures, |index| {
            values[index].as_literal().is_some()
        })
        .filter(|_| may_combine);
        let is_weighted = combiner.is_some();
        if let Some(combiner) = combiner {
            pipe = pipe.then(move |rows| combiner.apply(&rows));
        }
        let time = aggregate.closing.map(|(key, _)| time_at(key, &computed[key].data_type));
        let keying = Keying::new(
            (0..key_count).map(|key| (picked(key), true)).collect(),
            time,
            (0..values.len() + tail.width() + usize::from(is_weighted)).collect(),
        );
        let keying = Keying {
            counters: self.step(format!("keys of the GROUP BY of {}", input.label)),
            ..keying
        };
        let windowed = self
            .window_inputs
            .iter()
            .find(|(labelled, _)| *labelled == pipe.stream)
            .map(|(_, rows)| *rows);
        let keyed = pipe.finish(&mut self.graph, move |rows, out| keying.apply(rows, out));
        if is_order_free {
            self.graph.spread(windowed.unwrap_or(keyed));
        }
        let tail = if aggregate.is_updating { Tail::Sign } else { Tail::Positions(0) };
        let grouping = Arc::new(Grouping {
            keys: computed[..key_count].iter().map(|key| key.data_type.clone()).collect(),
            measures,
            can_be_deleted: input.timing.changes,
            // A job of the first release must take back the very sums that it has written.
            is_precise: input.timing.changes && !input.timing.is_as_first_released,
            is_updating,
            is_weighted,
            holds_watermark: waits && node.timing.has_watermark(),
            is_checkpointed: self.has_state,
            schema: schema(&node.columns, &indices, tail),
        });
        let ids = &node.identity.columns;
        let naming = Naming::new("GROUP BY", node, &ids[..key_count])
            .with_columns(
                "the group",
                indices.iter().map(|index| (&ids[*index], &node.columns[*index])),
            )
            .with("the time", listed(aggregate.closing.map(|(key, _)| &ids[key])))
            .with("the input", if grouping.can_be_deleted { "changes" } else { "rows" })
            .with("the summing", if grouping.is_precise { "exact" } else { "rounded" });
        let naming = if positions {
            naming.with_positions("the position", position.len(), input)
        } else {
            naming
        };
        let inputs = vec![keyed.by_key(aggregate.closing.map(|(_, lag)| lag))];
        let name = format!("GROUP BY of {}", input.label);
        let build = move |share| Arc::clone(&grouping).operator(share);
        let stream = match key_count {
            0 => self.graph.operator(name, inputs, build),
            _ => add_columns(&mut self.graph, name, inputs, Box::new(build)),
        };
        self.graph.name_state(stream, naming.finish());
        let pipe = Pipe { stream, steps: Vec::new(), indices, tail };
        Ok(if wanted.positions && tail != Tail::Sign {
            Pipe {
                tail: Tail::Positions(1),
                ..pipe.then(move |rows| tidejoin_columnar::with_position_by(rows, key_count))
            }
        } else {
            pipe
        })
    }
}
