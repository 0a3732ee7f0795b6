//! Describes a plan's tables, state and sinks, so that an upgrade can tell what an edit has changed.
//!
//! Checkpoints store these texts. If one changes, an upgrade rebuilds state that it could have kept.

use datafusion_expr::Expr;
use tidejoin_graph::{Fingerprint, InputOutline, Interval, Lineage, SinkOutline, SourceOutline};
use tidejoin_operators::Side;
use tidejoin_operators::sequence::hull;
use tidejoin_operators::window::Windowing;

use crate::identity::conditions;
use crate::meaning::{describe_columns, describe_query, describe_table};
use crate::{
    Diff, Digest, Join, Node, Op, OperatorPlan, Plan, SinkPlan, Table, columns_in, listed,
};

/// The options that say where a table is.
const PLACE: [&str; 5] = ["connector", "topic", "topic-pattern", "path", "table-name"];

impl Node {
    /// The join that it is, if that stores each side's rows as they came and pairs all that match.
    pub fn plain_join(&self) -> Option<&Join> {
        let Op::Join(join) = &self.op else { return None };
        (join.asof.is_none() && !join.is_one_to_one && !self.timing.changes).then_some(join)
    }

    /// A join's residual conditions: those that compare only times, and the others.
    fn tests(&self, join: &Join) -> (Vec<Expr>, Vec<Expr>) {
        let times = Vec::from_iter(self.inputs.iter().flat_map(|input| &input.timing.times));
        let is_on_times =
            |test: &Expr| columns_in([test]).iter().all(|index| times[*index].is_some());
        join.strategy.residual.iter().cloned().partition(is_on_times)
    }

    pub(crate) fn interval(&self) -> Option<Interval> {
        let joins = self.joins();
        let (join, _) = joins.first()?;
        let is_fixed = |join: &Join| join.strategy.sides.iter().all(|side| side.limits.is_empty());
        let can_move = self.plain_join().is_some_and(is_fixed);
        Some(Interval {
            tests: if can_move {
                Digest::of(conditions(&self.tests(join).0, &self.input_ids())).0
            } else {
                0
            },
            range: hull(&Vec::from_iter(joins.iter().map(|(join, _)| join.strategy.range))),
            is_answered: Side::BOTH.map(|side| self.is_answered(side)),
            settles: !join.kind.gives_pairs(),
            can_move,
        })
    }
}

impl Plan {
    /// Those options of a table that are in the fingerprint and whose keys are wanted, sorted.
    fn options(&self, table: &str, is_wanted: impl Fn(&str) -> bool) -> String {
        let end = format!("' of table {table}");
        let options = self.fingerprint.parts().filter_map(|(subject, value)| {
            let key = subject.strip_prefix("the option '")?.strip_suffix(&end)?;
            is_wanted(key).then(|| format!("{key}={value:?}"))
        });
        listed(std::collections::BTreeSet::from_iter(options))
    }

    /// How a table is read.
    pub fn source_outline(&self, table: &Table) -> SourceOutline {
        let (mut definition, name) = (Fingerprint::default(), |index: &usize| {
            table.columns[*index].field.name().to_lowercase()
        });
        for (index, column) in describe_columns(table).into_iter().enumerate() {
            definition.add(
                format!("column {}", name(&index)),
                Digest::of(column.to_lowercase()).to_string(),
            );
        }
        definition
            .add("the event time", listed(table.watermark.iter().map(|(time, _)| name(time))));
        definition.add("the primary key", listed(table.primary_key.iter().map(name)));
        definition.add("the changelog", format!("{:?}", table.changelog));
        definition.add("the metadata", &table.metadata);
        definition.add("the options", self.options(&table.name, |key| !PLACE.contains(&key)));
        for setting in ["the local time zone", "the dialect"] {
            definition.add(setting, self.fingerprint.text_of(setting).unwrap_or_default());
        }
        SourceOutline {
            name: table.name.clone(),
            // Files are known by their paths below the table's, so a folder may be moved.
            origin: self.options(&table.name, |key| ["topic", "table-name"].contains(&key)),
            root: None,
            definition,
            is_clocked: table.pace.is_clocked,
        }
    }

    /// What a sink is given, and where that goes.
    pub fn sink_outline(&self, sink: &SinkPlan) -> SinkOutline {
        let queries = sink.inputs.iter().map(|input| {
            format!("{} {}", describe_query(input), self.describe_producers(&input.node))
        });
        let key = match (&sink.diff, sink.inputs.first()) {
            (Diff::Upserts(key), Some(input)) => {
                listed(key.iter().map(|index| input.schema.field(*index).name()))
            }
            _ => String::new(),
        };
        SinkOutline {
            name: sink.name.clone(),
            place: self.options(&sink.name, |key| PLACE[1..].contains(&key)),
            appends_to: None,
            queries: Digest::of(listed(std::collections::BTreeSet::from_iter(queries))).to_string(),
            waits: Some(
                self.describe_waits(sink).iter().map(|wait| Digest::of(wait).to_string()).collect(),
            ),
            key: Some(self.options(&sink.name, |key| key.starts_with("key.")) + &key),
            changes: sink.inputs.iter().any(|input| input.node.timing.changes),
        }
    }

    /// The operators whose output a node reads.
    fn describe_producers(&self, node: &Node) -> String {
        let producers = node.tables().into_iter().filter_map(|table| self.tables[table].producer);
        listed(
            producers.map(|(operator, _)| self.operator_lineage(&self.operators[operator]).meaning),
        )
    }

    /// Which rows a node gives. A later step may have narrowed them.
    fn describe_rows(&self, node: &Node) -> String {
        let mut parts = vec![node.identity.rows.to_string(), self.describe_producers(node)];
        node.walk(&mut |node| {
            if node.keeps_state() {
                parts.push(format!(
                    "{} {:?}",
                    node.describe_strategy(),
                    node.interval().map(|own| own.range)
                ));
            }
        });
        listed(parts)
    }

    /// What the state of one of the user's operators is made from.
    pub fn operator_lineage(&self, operator: &OperatorPlan) -> Lineage {
        let subject = format!("operator {}", operator.name);
        let own = self.fingerprint.parts().filter(|(part, _)| part.ends_with(&subject));
        let inputs = operator.inputs.iter().map(|input| {
            format!("{} {}", describe_query(&input.rows), self.describe_rows(&input.rows.node))
        });
        let outputs = self.tables[operator.outputs.clone()].iter().map(describe_table);
        let meaning = format!("{:?} {} {}", Vec::from_iter(own), listed(inputs), listed(outputs));
        let input =
            |label: &String| InputOutline { label: label.clone(), ..InputOutline::default() };
        Lineage {
            meaning: Digest::of(meaning).to_string(),
            inputs: operator.inputs.iter().map(|own| input(&own.name)).collect(),
            // Interval logic closes each left row once. Other operators have a range that never changes.
            interval: Some(Interval {
                range: operator.range,
                tests: 0,
                is_answered: [true, false],
                settles: false,
                can_move: false,
            }),
            ..Lineage::default()
        }
    }

    /// What a node's state is made from, if it holds rows.
    pub fn lineage(&self, node: &Node) -> Option<Lineage> {
        let interval = node.interval();
        let step = match &node.op {
            Op::Windows(windows) if !matches!(windows.windowing, Windowing::Sessions { .. }) => {
                return None;
            }
            _ if !node.keeps_state() && !matches!(node.op, Op::Modes(_)) => return None,
            Op::Join(join) if interval.is_some_and(|own| own.can_move) => {
                let nulls = join.strategy.keys.iter().map(|key| key.is_null_safe);
                format!(
                    "{} {} {}",
                    join.kind_name(),
                    listed(nulls),
                    node.describe_tests(join, &node.tests(join).1)
                )
            }
            _ => format!("{} {}", node.describe(&self.tables).0, node.describe_strategy()),
        };
        let below = listed(node.inputs.iter().map(|input| self.describe_rows(input)));
        let inputs = if node.inputs.is_empty() { std::slice::from_ref(node) } else { &node.inputs };
        let input =
            |input: &Node| InputOutline { label: input.label.clone(), ..InputOutline::default() };
        Some(Lineage {
            meaning: Digest::of(format_args!("{step} {} of {below}", node.timing.changes))
                .to_string(),
            reach: node.reach(&self.tables),
            inputs: inputs.iter().map(input).collect(),
            interval,
        })
    }
}
