//! Gives each node of a plan its identity, and the plan its meaning: a fingerprint that another
//! spelling of the job leaves unchanged.

use std::collections::{BTreeMap, BTreeSet};

use datafusion_common::ScalarValue;
use datafusion_expr::Expr;
use tidejoin_formats::numbered_name;
use tidejoin_graph::Fingerprint;
use tidejoin_operators::window::Windowing;

use crate::Join;
use crate::identity::{ColumnId, Digest, Identity, conditions, listed, type_text};
use crate::{FrameCall, Gives, Node, Op, Plan, SinkInput, Subquery, Table};
use arrow::compute::SortOptions;
use tidejoin_operators::sequence::{Edge, Frame};

fn digests(columns: impl IntoIterator<Item = ColumnId>) -> String {
    listed(columns.into_iter().map(|column| column.digest))
}

/// An order, as checkpoints describe it.
pub fn order_text(order: impl Iterator<Item = (ColumnId, SortOptions)>) -> String {
    listed(order.map(|(id, options)| {
        format!("{}/{}/{}", id.digest, options.descending, options.nulls_first)
    }))
}

/// A frame, as checkpoints describe it.
pub fn frame_text(frame: &Frame) -> String {
    let edge = |edge: Edge| match edge {
        Edge::First => "first".into(),
        Edge::Last => "last".into(),
        Edge::BeforeTime(offset) => format!("<{offset}"),
        Edge::AfterTime(offset) => format!("<={offset}"),
        Edge::BeforePeers => "<peers".into(),
        Edge::AfterPeers => "<=peers".into(),
        Edge::BeforeRow(offset) => format!("#{offset}"),
    };
    format!("{}..{}", edge(frame.start), edge(frame.end))
}

impl Node {
    /// The ids of the columns that its expressions can name.
    pub fn input_ids(&self) -> Vec<ColumnId> {
        let inputs = self.inputs.iter().map(|input| &input.identity.columns).enumerate();
        let is_join =
            matches!(self.op, Op::Join(_) | Op::Modes(_) | Op::Lateral(_) | Op::Diagnosis(_));
        let ids = inputs.flat_map(|(input, ids)| {
            ids.iter().map(move |id| if is_join { id.through(input) } else { id.clone() })
        });
        ids.collect()
    }

    /// What it does to its input rows, and the ids of its columns.
    pub(crate) fn describe(&self, tables: &[Table]) -> (String, Vec<ColumnId>) {
        let mut ids = self.input_ids();
        let of = |value: &Expr| ColumnId::of(value, &ids);
        let at = |indices: &[usize]| digests(indices.iter().map(|index| ids[*index].clone()));
        let step = match &self.op {
            Op::Scan { table, fate } => {
                let (name, fields) =
                    (tables[*table].name.to_lowercase(), tables[*table].fields(*fate));
                // A join's input may have names that differ only in case.
                let (mut spellings, is_released) =
                    (BTreeMap::new(), tables[*table].is_as_first_released);
                let labels = fields.iter().map(|field| {
                    let label = format!("{name}.{}", field.name().to_lowercase());
                    numbered_name(&label, |label| {
                        let first = spellings.entry(label.to_owned()).or_insert(field.name());
                        *first == field.name() || is_released
                    })
                });
                return (format!("{fate:?} {name}"), labels.map(ColumnId::named).collect());
            }
            Op::Values(rows) => {
                let ids =
                    (0..rows.num_columns()).map(|index| ColumnId::named(format!("values.{index}")));
                let cells = rows.columns().iter().flat_map(|column| {
                    (0..column.len()).map(move |row| ScalarValue::try_from_array(column, row).ok())
                });
                let cells =
                    cells.flatten().map(|cell| ColumnId::of(&datafusion_expr::lit(cell), &[]));
                return (format!("{} rows {}", rows.num_rows(), digests(cells)), ids.collect());
            }
            Op::Project(values) => return (String::new(), values.iter().map(of).collect()),
            Op::Filter(predicate) => format!("filter {}", conditions([predicate], &ids)),
            Op::Unnest { column, is_outer } => {
                let step = format!("unnest {} {is_outer}", ids[*column].digest);
                ids[*column] = ids[*column].through(&step);
                step
            }
            Op::Union => {
                let united = |index: usize| {
                    let parts =
                        self.inputs.iter().map(|input| input.identity.columns[index].clone());
                    ids[index].through(digests(parts))
                };
                return ("union".into(), (0..self.columns.len()).map(united).collect());
            }
            Op::Join(join) => {
                let asof = join
                    .asof
                    .iter()
                    .map(|asof| format!("{} {}", of(&asof.order).digest, at(&asof.primary_key)));
                format!(
                    "{} join {} by {}",
                    join.kind_name(),
                    conditions(&join.conditions, &ids),
                    listed(asof)
                )
            }
            Op::Modes(modes) => {
                let (keys, times) = (at(&modes.keys.concat()), at(&modes.times));
                let own = modes.conditions.iter().filter(|own| !own.is_empty());
                let tested: String = own.map(|own| format!(" {}", conditions(own, &ids))).collect();
                format!(
                    "{:?} {:?} {:?} {keys} {times}{tested}",
                    modes.mode, modes.range.min, modes.range.max
                )
            }
            Op::Diagnosis(join) => {
                let keys = digests(join.strategy.keys.iter().flat_map(|key| &key.values).map(of));
                let step = format!("diagnosis {keys} {}", self.describe_strategy());
                let results = self.columns[ids.len()..].iter().map(|column| column.name.clone());
                ids.extend(Vec::from_iter(
                    results.map(|name| ColumnId::named(name).through(&step)),
                ));
                step
            }
            Op::Windows(windows) => {
                let shape = match windows.windowing {
                    Windowing::Regular { size, period, offset } => {
                        let step = windows.step.map(|step| format!(" {step}")).unwrap_or_default();
                        format!("{size} {period} {offset}{step}")
                    }
                    Windowing::Sessions { gap } => format!("{gap} {}", windows.is_inclusive),
                    Windowing::Global => String::new(),
                };
                let (time, keys) =
                    (ids[windows.time].clone(), digests(windows.keys.iter().map(of)));
                let step =
                    format!("windows {shape} {} {} {keys}", windows.zone.name(), time.digest);
                ids.extend(["window_start", "window_end", "window_time"].map(|name| {
                    ColumnId::named(format!("{name}({:.60})", time.label))
                        .through(format_args!("{step} {}", windows.tick))
                }));
                step
            }
            Op::Lateral(subqueries) => {
                let (mut steps, mut results) = (Vec::new(), Vec::new());
                for Subquery { join, gives } in subqueries {
                    let rows =
                        format!("{} {}", join.kind_name(), conditions(&join.conditions, &ids));
                    match gives {
                        Gives::Aggregates(calls) => {
                            results.extend(calls.iter().map(|call| {
                                of(&Expr::AggregateFunction(call.clone())).through(&rows)
                            }));
                            steps.push(rows);
                        }
                        Gives::Rows { order, wanted, is_single } => {
                            let order = order_text(
                                order.iter().map(|(value, options)| (of(value), *options)),
                            );
                            steps.push(format!("{rows} {order} {wanted:?} {is_single}"));
                        }
                    }
                }
                ids.truncate(self.columns.len() - results.len());
                ids.extend(results);
                format!("lateral {}", listed(steps))
            }
            Op::Over(over) => {
                let order = order_text(
                    over.order.iter().map(|(index, options)| (ids[*index].clone(), *options)),
                );
                let ties = if over.is_latest_first { ", latest first" } else { "" };
                let step = format!("over {} by {order}{ties}", at(&over.keys));
                let results = Vec::from_iter(over.calls.iter().map(|(frame, call)| {
                    let value = match call {
                        FrameCall::Count => ColumnId::named("count".into()),
                        FrameCall::Peers => ColumnId::named("peers".into()),
                        FrameCall::Aggregate(call) => of(&Expr::AggregateFunction(call.clone())),
                        FrameCall::Nth(index, value) => of(value).through(index),
                    };
                    value.through(format_args!("{step} {}", frame_text(frame)))
                }));
                ids.extend(results);
                step
            }
            Op::Sort(sort) => {
                let order = order_text(
                    sort.order.iter().map(|(index, options)| (ids[*index].clone(), *options)),
                );
                format!("sort {order} {:?}", sort.wanted)
            }
            Op::Aggregate(aggregate) => {
                let keys = aggregate.keys.iter().map(|key| ids[*key].clone());
                let results = aggregate.calls.iter().zip(&self.columns[aggregate.keys.len()..]);
                let results = results.map(|(call, column)| {
                    of(&Expr::AggregateFunction(call.clone())).through(type_text(&column.data_type))
                });
                return (format!("group {}", at(&aggregate.keys)), keys.chain(results).collect());
            }
        };
        ids.truncate(self.columns.len());
        (step, ids)
    }

    /// What else decides how it runs. A later step may narrow what a join keeps.
    pub(crate) fn describe_strategy(&self) -> String {
        let join = match &self.op {
            Op::Join(join) | Op::Diagnosis(join) => join,
            Op::Over(over) => return format!("{:?} {}", over.prefix, over.is_top_n),
            Op::Aggregate(aggregate) => {
                return (aggregate.is_distinct || aggregate.wants_no_sign).to_string();
            }
            _ => return String::new(),
        };
        format!("{:?} {}", join.strategy.range, self.describe_tests(join, &join.strategy.residual))
    }

    /// What a join tests, beside its keys and its range.
    pub(crate) fn describe_tests(&self, join: &Join, residual: &[Expr]) -> String {
        let (ids, strategy) = (self.input_ids(), &join.strategy);
        let sides = strategy.sides.iter().map(|side| {
            let limits = side.limits.iter().map(|(limit, range)| (Some(limit), Some(range)));
            let times = [(side.time.as_ref(), None)].into_iter().chain(limits);
            let times = times.map(|(time, range)| {
                (time.map(|time| ColumnId::of(&time.value, &ids).digest), range)
            });
            format!("{} {:?}", conditions(&side.filters, &ids), Vec::from_iter(times))
        });
        format!("{} {}", conditions(residual, &ids), listed(sides))
    }

    /// Fills in the identity of this node and of all that it reads.
    pub(crate) fn identify(&mut self, tables: &[Table]) {
        self.inputs.iter_mut().for_each(|input| input.identify(tables));
        let (step, columns) = self.describe(tables);
        let inputs = || self.inputs.iter().map(|input| &input.identity);
        let rows = match self.op {
            Op::Project(_) => self.inputs[0].identity.rows,
            _ => Digest::of(format_args!("{step} of {}", listed(inputs().map(|input| input.rows)))),
        };
        let own = if let Op::Scan { table, .. } = self.op {
            Some(tables[table].name.to_lowercase())
        } else {
            None
        };
        let tables = inputs().flat_map(|input| input.tables.clone()).chain(own).collect();
        let below = listed(inputs().map(|input| input.execution));
        let execution = Digest::of(format_args!(
            "{rows} {} {} {below}",
            digests(columns.clone()),
            self.describe_strategy()
        ));
        self.identity = Identity { rows, columns, tables, execution };
    }
}

pub(crate) fn describe_query(SinkInput { node, schema, .. }: &SinkInput) -> String {
    let fields = schema.fields().iter().map(|field| {
        format!("{:?} {} {}", field.name(), type_text(field.data_type()), field.is_nullable())
    });
    format!("{} {} {}", node.identity.rows, digests(node.identity.columns.clone()), listed(fields))
}

/// What each of its columns holds.
pub(crate) fn describe_columns(table: &Table) -> Vec<String> {
    let stored = table.stored.iter().map(|column| {
        ColumnId::named(format!("{:?} {}", column.full_name(), type_text(column.field.data_type())))
    });
    let stored = Vec::from_iter(stored);
    let columns = table.columns.iter().map(|column| {
        let (name, value) = (column.field.name(), ColumnId::of(&column.value, &stored).digest);
        format!("{name:?} {} {value} {}", type_text(column.field.data_type()), column.not_null)
    });
    columns.collect()
}

pub(crate) fn describe_table(table: &Table) -> Digest {
    let time = table.watermark.map(|(column, _)| column);
    Digest::of(format_args!("{} {time:?} {:?}", listed(describe_columns(table)), table.primary_key))
}

impl Plan {
    /// The parts of the fingerprint that have no spelling, such as options, and what the tables and
    /// the queries in use compute.
    pub fn meaning(&self) -> Fingerprint {
        let read = BTreeSet::from_iter(self.queries().flat_map(|query| query.node.tables()));
        let is_used = |(index, table): &(usize, &Table)| {
            read.contains(index)
                || table.producer.is_some()
                || self.sinks.iter().any(|sink| sink.name == table.name)
        };
        let (used, unused): (Vec<_>, Vec<_>) = self.tables.iter().enumerate().partition(is_used);
        let subject = |table: &Table| format!("table {}", table.name.to_lowercase());
        let is_spelled = |part: &str| {
            ["table ", "view ", "query ", "the order of"]
                .iter()
                .any(|start| part.starts_with(start))
                || unused
                    .iter()
                    .any(|(_, table)| part.ends_with(&format!(" of {}", subject(table))))
        };
        let mut meaning = Fingerprint::default();
        for (part, text) in self.fingerprint.parts().filter(|(part, _)| !is_spelled(part)) {
            meaning.add(part, text);
        }
        for (_, table) in &used {
            meaning.add(subject(table), format!("{} {}", describe_table(table), table.metadata));
        }
        meaning.add(
            "the order of the tables",
            listed(read.iter().map(|table| subject(&self.tables[*table]))),
        );
        for operator in &self.operators {
            let inputs = operator.inputs.iter().map(|input| describe_query(&input.rows));
            meaning.add(
                format!("the inputs of operator {}", operator.name),
                Digest::of(listed(inputs)).to_string(),
            );
        }
        let queries =
            self.sinks.iter().flat_map(|sink| sink.inputs.iter().map(move |input| (sink, input)));
        for (number, (sink, input)) in (1..).zip(queries) {
            let text =
                format!("{} {}", sink.name.to_lowercase(), Digest::of(describe_query(input)));
            meaning.add(format!("query {number}"), text);
        }
        meaning
    }
}
