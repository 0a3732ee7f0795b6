//! The sources of a job. Each table is read once, for all the columns that any of its scans wants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use tidejoin_columnar::{Columns, batch_of, with_position_by};
use tidejoin_connectors::{Files, FolderFilter, Kafka, TableOptions, is_endless, is_on_s3};
use tidejoin_formats::Decoder;
use tidejoin_graph::{Graph, Source, SourceStreams, Stream};
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_plan::{Fate, Node, Plan, Table, type_text};
use tidejoin_runtime::{AtEnd, Run};

use super::build_side::Scans;
use super::decoder::decoder;
use super::unordered::Unordered;
use super::{Pipe, Tail, Wanted, build_side, folders, reloaded};

pub(super) struct Reading {
    streams: SourceStreams,
    pub columns: BTreeSet<usize>,
    pub with_origin: [bool; 2],
    pub with_positions: bool,
    /// For the output of an operator, its rows with its window markers among them.
    marked: Option<Stream>,
}

impl Reading {
    fn new(streams: SourceStreams, marked: Option<Stream>) -> Self {
        Self {
            streams,
            columns: BTreeSet::new(),
            with_origin: [false; 2],
            with_positions: false,
            marked,
        }
    }
}

pub(super) struct Sources<'a> {
    plan: &'a Plan,
    tables: &'a [Table],
    options: &'a [TableOptions],
    readings: Vec<Option<Reading>>,
    reloaded: BTreeSet<usize>,
    pub scans: Scans,
    pub unordered: Unordered<'a>,
}

impl<'a> Sources<'a> {
    /// Adds a source for each table that the plan reads, in the order of their declarations.
    pub fn new(plan: &'a Plan, options: &'a [TableOptions], graph: &mut Graph) -> Self {
        let inputs = plan.queries();
        let (scanned, reloaded): (BTreeSet<_>, _) =
            (inputs.flat_map(|input| input.node.tables()).collect(), reloaded::tables(plan));
        let scans = Scans::of(plan);
        let read_first = build_side::tables(plan, options, &scans);
        let beside_changes = reloaded::beside_changes(plan);
        let reading = |(index, table): (usize, &Table)| {
            let can_be_suspended = options[index].kafka.is_some() && !plan.keeps_state();
            let streams = (scanned.contains(&index) && table.producer.is_none()).then(|| {
                graph.source(Source {
                    can_be_suspended,
                    meets_changes: beside_changes.contains(&index),
                    is_read_first: read_first.contains(&index),
                    ..source(table, &options[index], reloaded.contains(&index))
                })
            })?;
            Some(Reading::new(streams, None))
        };
        let readings = plan.tables.iter().enumerate().map(reading).collect();
        let unordered = Unordered::new(options);
        Self { plan, tables: &plan.tables, options, readings, reloaded, scans, unordered }
    }

    /// Gives the streams of a table that an operator makes.
    pub fn produce(&mut self, table: usize, streams: SourceStreams, marked: Stream) {
        self.readings[table] = Some(Reading::new(streams, Some(marked)));
    }

    pub fn marked(&self, table: usize) -> Option<Stream> {
        self.readings[table].as_ref()?.marked
    }

    pub fn are_reloaded(&self, tables: &BTreeSet<usize>) -> bool {
        !tables.is_disjoint(&self.reloaded)
    }

    pub fn table(&self, table: usize) -> (&'a Table, &'a TableOptions) {
        (&self.tables[table], &self.options[table])
    }

    /// The accepted rows of a table as the decoder gives them, with values in the wanted columns.
    pub fn events(&mut self, table: usize, wanted: &Wanted) -> Stream {
        self.scan(table, Fate::Accepted, false, wanted).stream
    }

    pub fn scan(&mut self, table: usize, fate: Fate, changes: bool, wanted: &Wanted) -> Pipe {
        let (width, sign) = (self.tables[table].fields(fate).len(), self.tables[table].sign(fate));
        let reading = self.readings[table].as_mut().expect("every scanned table has a source");
        if fate != Fate::Rejected {
            reading.columns.extend(wanted.indices.range(..width - 2));
        }
        for (is_wanted, index) in reading.with_origin.iter_mut().zip(width - 2..) {
            *is_wanted |= fate == Fate::Accepted && wanted.indices.contains(&index);
        }
        reading.with_positions |= wanted.positions;
        let stream = match fate {
            Fate::Accepted => reading.streams.accepted,
            Fate::Late => reading.streams.late,
            Fate::Rejected => reading.streams.rejected,
        };
        let (tail, first) = match sign.filter(|_| changes) {
            Some(sign) => (Tail::Sign, sign),
            None => (Tail::Positions(if wanted.positions { 2 } else { 0 }), width),
        };
        let indices = wanted.columns();
        if reading.marked.is_some() && wanted.positions {
            // An operator's rows have no place in any input, so their values settle ties.
            let (picked, own) = (Vec::from_iter(indices.iter().copied().chain([width])), width - 2);
            let step = move |rows: RecordBatch| {
                with_position_by(
                    rows.project(&Vec::from_iter(0..width)).map_err(Error::failed)?,
                    own,
                )?
                .project(&picked)
                .map_err(Error::failed)
            };
            return Pipe { stream, steps: Vec::new(), indices, tail: Tail::Positions(1) }
                .then(step);
        }
        let picked: Vec<_> = indices.iter().copied().chain(first..first + tail.width()).collect();
        Pipe { stream, steps: Vec::new(), indices, tail }
            .then(move |rows| rows.project(&picked).map_err(Error::failed))
    }

    /// Whether a node gives the rows of one file, one by one.
    pub fn is_one_file(&self, node: &Node) -> bool {
        build_side::table_of(node).is_some_and(|table| self.options[table].is_one_file())
    }

    /// The source of a node that gives the rows of one table, one by one, if nothing else reads that.
    pub fn lone(&self, node: &Node) -> Option<Stream> {
        Some(self.readings[self.scans.lone_table(node)?].as_ref()?.streams.accepted)
    }

    /// Gives each source its connector. Returns all the paths that the job reads.
    pub fn open(self, graph: &mut Graph, run: &Run, feeds_state: bool) -> Result<Vec<PathBuf>> {
        let (mut inputs, mut files) = (Vec::new(), BTreeMap::new());
        for (number, (table, reading)) in (0..).zip(self.tables.iter().zip(self.readings)) {
            let Some(reading) = reading.filter(|_| table.producer.is_none()) else { continue };
            let options = &self.options[number as usize];
            let mut decoder = decoder(table, options, number, &reading)?;
            graph.readings.push(describe_reading(&decoder, options));
            decoder.layout.block_bytes = run.batch_size;
            decoder.layout.fanout = graph.fanout.clone();
            let connector = match (&options.kafka, options.path.clone()) {
                (Some(kafka), _) => check_brokers(&table.name, kafka).and_then(|()| {
                    Kafka { feeds_state, ..kafka.clone() }.source(Arc::new(decoder))
                })?,
                (None, _) if let Some(postgres) = &options.postgres => {
                    let is_resumed =
                        run.options.state.is_some() && !self.reloaded.contains(&(number as usize));
                    postgres.source(Arc::new(decoder), is_resumed)?
                }
                (None, path) => {
                    let path = path.unwrap_or_default();
                    if is_endless(&path) && inputs.contains(&path) {
                        return Err(Error::invalid("two tables cannot share a pipe. Read it as one table, under two aliases").at(path.display()));
                    }
                    let is_remote = is_on_s3(&path);
                    inputs.extend(options.path.clone());
                    // An edited filter could need the files that the old one skipped, as history.
                    let skips = is_remote
                        && (run.options.state.is_none()
                            || self.reloaded.contains(&(number as usize)));
                    let folder_filter = if skips {
                        folders::filter_of(self.plan, number as usize)?
                    } else {
                        FolderFilter::default()
                    };
                    let (follow, is_monitored) =
                        (options.follow, options.search_interval.is_some());
                    // Rows that come after the files' end are judged by a watermark that trails by
                    // the whole disorder, and changes must keep their order.
                    let may_sort = !is_monitored
                        && run.options.at_end != AtEnd::Suspend
                        && table.changelog.is_none();
                    let own = Files {
                        may_sort,
                        is_order_ignored: false,
                        memory: Arc::clone(&graph.memory),
                        disorder: options.disorder,
                        decoder: Arc::new(decoder),
                        path,
                        follow,
                        is_monitored,
                        opened: options.opened.clone(),
                        pipe_reader: Default::default(),
                        has_required: false.into(),
                        folder_filter,
                    };
                    files.insert(number as usize, (reading.streams, own));
                    continue;
                }
            };
            graph.connect(reading.streams, connector);
        }
        self.unordered.choose(&mut files, graph, &run.options);
        files.into_values().for_each(|(streams, own)| graph.connect(streams, Arc::new(own)));
        Ok(inputs)
    }
}

/// What decides the rows that a process makes of a file, and is not in the job's fingerprint.
fn describe_reading(decoder: &Decoder, options: &TableOptions) -> String {
    let columns = decoder.columns.iter().map(|column| {
        (column.field.name(), type_text(column.field.data_type()), column.spelling.clock.ambiguous)
    });
    format!("{:?}", (Vec::from_iter(columns), options.encoding, options.measure, options.on_error))
}

pub(super) fn check_brokers(table: &str, kafka: &Kafka) -> Result<()> {
    let missing =
        || Error::invalid(format!("{table} needs the option 'properties.bootstrap.servers'"));
    kafka.properties.0.get("bootstrap.servers").map(drop).ok_or_else(missing)
}

fn source(table: &Table, options: &TableOptions, is_reloaded: bool) -> Source {
    let is_pipe = options.is_pipe();
    Source {
        max_late_fraction: options.max_late_fraction,
        rows_per_second: options.rows_per_second,
        idle_timeout: options.idle_timeout,
        search_interval: options.search_interval,
        is_search_cheap: options.kafka.is_some(),
        is_endless: options.is_endless,
        can_replay: !is_pipe,
        is_measured: options.measure,
        is_central: is_pipe,
        is_reloaded,
        ..Source::new(&table.name, Graph::unconnected(), table.watermark.map(|(_, delay)| delay))
    }
}

/// Rows that the query itself gives.
pub(super) fn values(
    graph: &mut Graph,
    rows: &RecordBatch,
    wanted: &Wanted,
    is_reloaded: bool,
) -> Result<Pipe> {
    let (indices, positions) =
        (Vec::from_iter(0..rows.num_columns()), usize::from(wanted.positions));
    let order: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..rows.num_rows() as u64));
    let fields = rows
        .schema()
        .fields()
        .iter()
        .cloned()
        .chain(wanted.positions.then(|| Arc::new(Field::new("", DataType::UInt64, true))))
        .collect::<Vec<_>>();
    let rows = batch_of(
        &Arc::new(Schema::new(fields)),
        [rows.columns(), &vec![order; positions]].concat(),
        rows.num_rows(),
    )?;
    Ok(Pipe {
        stream: graph.constant(Some(Batch::new(Columns(rows))), is_reloaded),
        steps: Vec::new(),
        indices,
        tail: Tail::Positions(positions),
    })
}
