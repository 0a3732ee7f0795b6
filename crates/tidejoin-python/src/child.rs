//! The child process, and the frames that pass between it and its worker.
//!
//! A frame is the lengths of its two parts, in 4 and 8 little-endian bytes, then a JSON header and
//! a body. The child ends when the socket closes, however this process ends.

use std::io::{self, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::writer::StreamWriter;
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::{Value, json};
use tidejoin_columnar::{Columns, batch_of};
use tidejoin_operators::{Batch, Error, Output, Result, Rows, Share};

use crate::{Kind, Python, markers, port_of};

const BOOTSTRAP: &str = include_str!("../python/bootstrap.py");
static PACKAGE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/python/tidejoin");

/// The last frame of an answer. Which fields are set depends on the request.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Done {
    pub is_interval: bool,
    pub wants_punctuation: bool,
    pub ids: Vec<u64>,
    pub lengths: Vec<usize>,
    #[serde(skip)]
    pub body: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Reply {
    Rows { port: usize },
    Window { port: usize },
    Done(Done),
    Error { message: String },
}

pub(crate) struct Child {
    python: Arc<Python>,
    process: std::process::Child,
    socket: BufReader<UnixStream>,
    /// Whether the child has an instance whose `__del__` is still to be called.
    is_started: bool,
    /// Whether an answer is unfinished. After an error it stays so.
    pub is_answering: bool,
}

impl Child {
    /// Starts a child and imports the class. Also returns whether the class is an `IntervalLogic`.
    pub fn load(python: Arc<Python>) -> Result<(Self, bool)> {
        let spawn = || -> io::Result<_> {
            let (own, theirs) = UnixStream::pair()?;
            own.set_read_timeout(Some(python.timeout))
                .and_then(|()| own.set_write_timeout(Some(python.timeout)))?;
            let mut command = Command::new(&python.interpreter);
            command
                .args(["-c", BOOTSTRAP])
                .stdin(Stdio::from(OwnedFd::from(theirs)))
                .stdout(io::stderr());
            Ok((command.spawn()?, BufReader::new(own)))
        };
        let (process, socket) = spawn().map_err(|error| {
            Error::failed(format!(
                "operator {}: cannot start {}: {error}. Install Python 3.10 or later, run `python3 -m pip install pyarrow`, \
                 and name it with --python or TIDEJOIN_PYTHON",
                python.name, python.interpreter.display()
            ))
        })?;
        let mut child = Self {
            python: Arc::clone(&python),
            process,
            socket,
            is_started: false,
            is_answering: false,
        };
        let files = PACKAGE
            .files()
            .filter(|file| file.path().extension().is_some_and(|extension| extension == "py"));
        let sources: serde_json::Map<_, _> = files
            .map(|file| (file.path().display().to_string(), file.contents_utf8().into()))
            .collect();
        child.send(&json!({ "sources": sources }), &[])?;
        let load =
            json!({"type": "load", "file": python.file.to_string_lossy(), "class": python.class});
        let is_interval = child.call(&load, &[], &mut Output::default())?.is_interval;
        Ok((child, is_interval))
    }

    /// Starts a child and builds the instance. Also returns whether the instance wants punctuation.
    pub fn start(python: &Arc<Python>, share: Share) -> Result<(Self, bool)> {
        let (mut child, _) = Self::load(Arc::clone(python))?;
        let ports = python.outputs.iter().map(|port| {
            Field::new(&port.name, DataType::Struct(port.schema.fields().clone()), true)
        });
        let schemas = StreamWriter::try_new(Vec::new(), &Schema::new(ports.collect::<Vec<_>>()))
            .and_then(StreamWriter::into_inner);
        let start = json!({
            "type": "start",
            "name": python.name,
            "worker": share.worker,
            "workers": share.workers,
            "params": python.parameters,
            "inputs": Vec::from_iter(python.inputs.iter().map(|port| &port.name)),
            "outputs": Vec::from_iter(python.outputs.iter().map(|port| &port.name)),
        });
        let wants_punctuation = child
            .call(&start, &schemas.map_err(Error::failed)?, &mut Output::default())?
            .wants_punctuation;
        child.is_started = true;
        Ok((child, wants_punctuation))
    }

    fn error(&self, problem: impl ToString) -> Error {
        Error::failed(problem).at(format_args!("operator {}", self.python.name))
    }

    /// The error to report when the socket has failed: the child either timed out or exited.
    fn lost(&mut self, error: &io::Error) -> Error {
        if error.kind() == io::ErrorKind::WouldBlock {
            let silence = tidejoin_graph::format_duration(self.python.timeout.as_nanos() as i128);
            return self.error(format!("its Python process has not answered for {silence}. If it needs longer, SET 'python.timeout'"));
        }
        // A child that has closed its socket is exiting, so wait for its exit status.
        let has_ended = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            self.process.try_wait().ok().flatten()
        };
        let status = (0..100)
            .find_map(has_ended)
            .map_or_else(|| error.to_string(), |status| status.to_string());
        self.error(format!("its Python process has ended ({status})"))
    }

    pub fn send(&mut self, header: &Value, body: &[u8]) -> Result<()> {
        let header = header.to_string();
        let head = [
            &(header.len() as u32).to_le_bytes()[..],
            &(body.len() as u64).to_le_bytes(),
            header.as_bytes(),
        ]
        .concat();
        self.is_answering = true;
        let mut socket = self.socket.get_ref();
        socket
            .write_all(&head)
            .and_then(|()| socket.write_all(body))
            .map_err(|error| self.lost(&error))
    }

    fn read_frame(&mut self) -> io::Result<[Vec<u8>; 2]> {
        let (mut header, mut body) = ([0; 4], [0; 8]);
        self.socket.read_exact(&mut header).and_then(|()| self.socket.read_exact(&mut body))?;
        let mut read = |length: u64| {
            let mut bytes = Vec::with_capacity(length.min(1 << 24) as usize);
            let is_whole =
                (&mut self.socket).take(length).read_to_end(&mut bytes)? as u64 == length;
            if is_whole { Ok(bytes) } else { Err(io::Error::from(io::ErrorKind::UnexpectedEof)) }
        };
        Ok([read(u32::from_le_bytes(header).into())?, read(u64::from_le_bytes(body))?])
    }

    /// Reads the next frame of an answer. Output goes to `out`, and the last frame is returned.
    pub fn receive(&mut self, out: &mut Output) -> Result<Option<Done>> {
        let [header, body] = self.read_frame().map_err(|error| self.lost(&error))?;
        let schema = |port: usize| {
            self.python
                .outputs
                .get(port)
                .map(|port| &port.schema)
                .ok_or_else(|| self.error("it wrote to no port"))
        };
        match serde_json::from_slice(&header).map_err(|error| self.error(error))? {
            Reply::Rows { port } => {
                let rows = Columns::decode(&mut &body[..]).and_then(|rows| {
                    batch_of(schema(port)?, rows.0.columns().to_vec(), rows.count())
                });
                out.emit(
                    port_of(port, Kind::Rows),
                    Batch::new(Columns(rows.map_err(|error| self.error(error))?)),
                );
            }
            Reply::Window { port } => {
                out.emit(port_of(port, Kind::Marked), Batch::new(markers::marker(schema(port)?)?))
            }
            Reply::Error { message } => return Err(self.error(message.trim_end())),
            Reply::Done(done) => {
                self.is_answering = false;
                return Ok(Some(Done { body, ..done }));
            }
        }
        Ok(None)
    }

    /// Sends a request, and reads the whole answer.
    pub fn call(&mut self, header: &Value, body: &[u8], out: &mut Output) -> Result<Done> {
        self.send(header, body)?;
        loop {
            if let Some(done) = self.receive(out)? {
                return Ok(done);
            }
        }
    }

    /// Appends an input port's rows to `body`, in the encoding that the child reads.
    pub fn encode(&self, port: usize, rows: &RecordBatch, body: &mut Vec<u8>) -> Result<()> {
        let schema = &self.python.inputs[port].schema;
        let columns = schema
            .fields()
            .iter()
            .zip(rows.columns())
            .map(|(field, column)| tidejoin_columnar::conform(column, field.data_type()));
        Columns(batch_of(schema, columns.collect::<Result<_>>()?, rows.num_rows())?).encode(body)
    }

    /// Makes the child call `__del__`, and gives it a moment to exit by itself.
    pub fn stop(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_started) && !self.is_answering {
            self.call(&json!({"type": "stop"}), &[], &mut Output::default())?;
            // The child closes the socket when it exits.
            let _ = self
                .socket
                .get_ref()
                .set_read_timeout(Some(std::time::Duration::from_secs(2)))
                .and_then(|()| self.socket.read(&mut [0]));
        }
        Ok(())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // The run is over, so there is nobody to tell of a failure.
        let _ = self.stop();
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
