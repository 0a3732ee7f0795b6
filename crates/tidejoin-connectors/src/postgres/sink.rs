//! Writes to a table exactly once.
//!
//! An epoch's rows go into the checkpoint, and are loaded only after it is committed. The same
//! transaction records the checkpoint's number in the table `tidejoin_commits`, so whoever tries again
//! after a crash finds whether they are in.

use std::sync::{Arc, OnceLock};

use arrow::array::StringArray;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use postgres::Client;
use serde::{Deserialize, Serialize};
use tidejoin_columnar::{Columns, latest_of_each_key};
use tidejoin_formats::find_name;
use tidejoin_formats::write::as_text;
use tidejoin_graph::{Opening, Receipt, Seal, Sink, SinkCounters, SinkWriter};
use tidejoin_operators::{Batch, Error, Result};

use super::Postgres;
use super::catalog::Relation;
use super::connection::{Connection, Trouble};
use super::copy_text::{literals, write_lines};
use super::load::Load;
use crate::sink::check_not_ahead;

/// A writer that holds this much asks for a checkpoint.
const EPOCH_BYTES: usize = 8 << 20;

/// The first line of a receipt, as JSON. With it, a job that has been edited can load the other lines.
#[derive(Serialize, Deserialize)]
struct Heading {
    sink: String,
    columns: Vec<String>,
    /// How many of the first columns are the key. If any are, each line has a sign before them.
    keys: usize,
}

struct Session {
    connection: Connection,
    /// The job's id, if it keeps checkpoints.
    job: Option<String>,
}

struct TableSink {
    heading: Heading,
    schema: SchemaRef,
    /// Those of the columns that are written, in the order of the heading.
    indices: Vec<usize>,
    /// Whether rows are upserts, and their last column is a sign.
    has_sign: bool,
    /// Whether each column that is written is an array in the table. It is set when the sink is opened.
    are_arrays: OnceLock<Vec<bool>>,
    session: Mutex<Session>,
    counters: Arc<SinkCounters>,
}

impl Postgres {
    /// The table as the sink `name`. If it `has_diff`, that is the last column.
    pub fn sink(
        &self,
        name: &str,
        schema: SchemaRef,
        has_diff: bool,
        counters: Arc<SinkCounters>,
    ) -> Result<Arc<dyn Sink>> {
        let (names, has_sign) = (
            Vec::from_iter(schema.fields().iter().map(|field| field.name())),
            has_diff && !self.key.is_empty(),
        );
        let unwritten = |name| {
            Error::invalid(format!(
                "the PRIMARY KEY has {name}, which is computed. Use a column that the table stores"
            ))
        };
        let mut indices = self
            .key
            .iter()
            .map(|name| find_name(&names, name).ok_or_else(|| unwritten(name)))
            .collect::<Result<Vec<_>>>()?;
        indices.extend(Vec::from_iter(
            (0..names.len() - usize::from(has_sign)).filter(|index| !indices.contains(index)),
        ));
        let heading = Heading {
            sink: name.into(),
            columns: indices.iter().map(|index| names[*index].clone()).collect(),
            keys: self.key.len(),
        };
        let session = Session { connection: Connection::new(self), job: None }.into();
        Ok(Arc::new(TableSink {
            heading,
            schema,
            indices,
            has_sign,
            are_arrays: OnceLock::new(),
            session,
            counters,
        }))
    }
}

fn create_commits(client: &mut Client, schema: &str) -> Result<(), Trouble> {
    let table = format!("{schema}.tidejoin_commits");
    let create = format!(
        "CREATE TABLE {table} (job text, sink text, checkpoint bigint NOT NULL, PRIMARY KEY (job, sink))"
    );
    let is_there = |client: &mut Client| {
        client
            .query_one("SELECT to_regclass($1) IS NOT NULL", &[&table])
            .map(|row| row.get::<_, bool>(0))
    };
    // Another job may create it at the same moment.
    if !is_there(client)?
        && let Err(error) = client.batch_execute(&create)
        && !is_there(client)?
    {
        let problem = Trouble::from(error);
        return Err(Error::failed(format!("{problem}. A job with --state records its checkpoints in a table. Have it made with {create}, and grant SELECT, INSERT and UPDATE on it")).into());
    }
    Ok(())
}

impl TableSink {
    /// Returns the rows that were skipped.
    fn load(
        &self,
        client: &mut Client,
        postgres: &Postgres,
        mark: Option<(&String, i64)>,
        heading: &Heading,
        parts: &[&[u8]],
    ) -> Result<Vec<Error>, Trouble> {
        let mut transaction = client.transaction()?;
        let relation = Relation::find(&mut transaction, postgres)?;
        let claim = format!(
            "INSERT INTO {}.tidejoin_commits AS own VALUES ($1, $2, $3) ON CONFLICT (job, sink)
             DO UPDATE SET checkpoint = excluded.checkpoint WHERE own.checkpoint < excluded.checkpoint",
            relation.schema
        );
        if let Some((job, checkpoint)) = mark
            && transaction.execute(&claim, &[job, &heading.sink, &checkpoint])? == 0
        {
            return Ok(Vec::new());
        }
        transaction.batch_execute("SET CONSTRAINTS ALL IMMEDIATE")?;
        let mut load = Load {
            transaction: &mut transaction,
            relation: &relation,
            counters: &self.counters,
            refused: Vec::new(),
            postponed: None,
        };
        match heading.keys {
            0 => load.append(&heading.columns, parts)?,
            keys => load.upsert(&heading.columns, keys, parts)?,
        }
        let refused = load.refused;
        match transaction.commit() {
            Err(error) if mark.is_none() && heading.keys == 0 => Err(Error::failed(format!(
                "it is not known whether {} has taken the last rows: {}. With --state the job would find out",
                relation.quoted,
                Trouble::from(error)
            )).into()),
            outcome => Ok(outcome.map(|()| refused)?),
        }
    }
}

impl Sink for TableSink {
    fn is_central(&self) -> bool {
        true
    }

    fn open(&self, opening: &Opening<'_>) -> Result<()> {
        let mut session = self.session.lock();
        session.job = opening.is_durable.then(|| opening.job.into());
        let (postgres, fields) = (
            session.connection.postgres.clone(),
            Vec::from_iter(self.indices.iter().map(|index| self.schema.field(*index))),
        );
        let relation = session.connection.run(|client| {
            let relation = Relation::find(client, &postgres)?;
            relation.check_takes(client, &fields, &postgres)?;
            if opening.is_durable {
                create_commits(client, &relation.schema)?;
                let query = format!(
                    "SELECT coalesce(max(checkpoint), 0) FROM {}.tidejoin_commits WHERE job = $1 AND sink = $2",
                    relation.schema
                );
                let taken: i64 = client.query_one(&query, &[&opening.job, &self.heading.sink])?.get(0);
                check_not_ahead(taken as u64, opening.checkpoint)?;
            }
            Ok(relation)
        });
        let relation = relation
            .map_err(|error| error.at(format_args!("cannot write {}", self.heading.sink)))?;
        let are_arrays =
            self.heading.columns.iter().map(|name| Ok(relation.column(name)?.is_array));
        let are_arrays = are_arrays.collect::<Result<_>>()?;
        self.are_arrays.get_or_init(|| are_arrays);
        drop(session);
        self.publish(opening.checkpoint, &opening.receipts()?)
    }

    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Holder { sink: self, receipt: Vec::new() }))
    }

    fn publish(&self, checkpoint: u64, receipts: &[Receipt]) -> Result<()> {
        let parts = receipts.iter().map(|receipt| {
            receipt.split_at(memchr::memchr(b'\n', receipt).map_or(0, |end| end + 1))
        });
        let (headings, parts): (Vec<_>, Vec<_>) = parts.unzip();
        let Some(heading) = headings.first() else { return Ok(()) };
        let (heading, Session { connection, job }) =
            (serde_json::from_slice(heading).map_err(Error::failed)?, &mut *self.session.lock());
        let (postgres, mark) =
            (connection.postgres.clone(), job.as_ref().map(|job| (job, checkpoint as i64)));
        let refused =
            connection.run(|client| self.load(client, &postgres, mark, &heading, &parts))?;
        refused.iter().for_each(|problem| self.counters.add_refused(problem));
        Ok(())
    }
}

struct Holder {
    sink: Arc<TableSink>,
    receipt: Receipt,
}

impl SinkWriter for Holder {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let TableSink { heading, schema, indices, has_sign, are_arrays, .. } = &*self.sink;
        let mut rows = Columns::of(batch)?;
        let mut columns = Vec::new();
        if *has_sign {
            rows = latest_of_each_key(&rows, &indices[..heading.keys])?;
            columns.push(as_text(schema.field(indices.len()), rows.column(indices.len()))?);
        } else if heading.keys > 0 {
            columns.push(StringArray::new_repeated("1", rows.num_rows()));
        }
        for (index, is_array) in indices
            .iter()
            .zip(are_arrays.get().ok_or_else(|| Error::failed("the sink is not open"))?)
        {
            columns.push(literals(schema.field(*index), rows.column(*index), *is_array)?);
        }
        if self.receipt.is_empty() {
            self.receipt =
                [serde_json::to_vec(heading).map_err(Error::failed)?, vec![b'\n']].concat();
        }
        write_lines(&columns, rows.num_rows(), &mut self.receipt);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.receipt.len() >= EPOCH_BYTES
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        let receipt = std::mem::take(&mut self.receipt);
        Ok((!receipt.is_empty()).then(|| Box::new(|| Ok(Some(receipt))) as Seal))
    }
}
