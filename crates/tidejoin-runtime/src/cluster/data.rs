//! Wraps timely's connection so that it never returns an error, since timely would panic.
//!
//! Only whole messages reach timely. A failure is reported to the coordinator. After that, writes
//! are discarded and reads return the empty message that signals a clean shutdown.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use tidejoin_graph::PROCESS_LOG;
use timely::communication::allocator::zero_copy::stream::Stream;

use super::Shape;
use super::links::read_body;
use super::socket::Socket;
use crate::message::Event;

/// Six big-endian words: channel, source, first target, end of the targets, length, number.
const HEADER_BYTES: usize = 48;

struct Connection {
    socket: Arc<Socket>,
    name: String,
    shape: Shape,
    events: Sender<Event>,
}

struct Incoming(Arc<Connection>);

impl Read for Incoming {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self.0.socket).read(bytes)
    }
}

pub(crate) struct DataStream {
    incoming: BufReader<Incoming>,
    message: io::Cursor<Vec<u8>>,
    has_ended: bool,
    /// How many messages and bytes have come.
    received: (u64, u64),
}

impl DataStream {
    pub fn new(socket: Arc<Socket>, name: String, shape: Shape, events: Sender<Event>) -> Self {
        Self::on(Arc::new(Connection { socket, name, shape, events }))
    }

    fn on(connection: Arc<Connection>) -> Self {
        Self {
            incoming: BufReader::new(Incoming(connection)),
            message: io::Cursor::default(),
            has_ended: false,
            received: (0, 0),
        }
    }

    fn connection(&self) -> &Arc<Connection> {
        &self.incoming.get_ref().0
    }

    /// Reads a message into `bytes` and returns its length. One that does not fit goes to `message` instead.
    fn read_message(&mut self, bytes: &mut [u8]) -> io::Result<Option<usize>> {
        let (shape, mut header) = (self.connection().shape, [0; HEADER_BYTES]);
        self.incoming.read_exact(&mut header)?;
        let [first, end, length] =
            [2, 3, 4].map(|word| u64::from_be_bytes(header.as_chunks().0[word]));
        self.has_ended = length == 0;
        let is_ours = first < end && shape.has(first as usize) && shape.has(end as usize - 1);
        if !self.has_ended && !is_ours {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame for another process"));
        }
        let whole = HEADER_BYTES.saturating_add(length as usize);
        if let Some(room) = bytes.get_mut(..whole) {
            room[..HEADER_BYTES].copy_from_slice(&header);
            self.incoming.read_exact(&mut room[HEADER_BYTES..])?;
        } else {
            self.message.get_mut().extend(header);
            read_body(&mut self.incoming, length, self.message.get_mut())?;
        }
        self.received = (self.received.0 + 1, self.received.1 + whole as u64);
        Ok(Some(whole).filter(|whole| *whole <= bytes.len()))
    }

    fn give_up(&mut self, error: &io::Error) {
        let Connection { name, events, .. } = &**self.connection();
        let problem = if error.kind() == io::ErrorKind::InvalidData {
            format!("sent {error}")
        } else {
            // Wait, so that any reason that the peer sent for leaving is reported first.
            std::thread::sleep(Duration::from_millis(50));
            "has gone".into()
        };
        let _ = events.send(Event::Lost(format!("{name} {problem}")));
        (self.message, self.has_ended) = (io::Cursor::new(vec![0; HEADER_BYTES]), true);
    }
}

impl Drop for DataStream {
    fn drop(&mut self) {
        if let (messages @ 1.., bytes) = self.received {
            let name = &self.connection().name;
            tracing::debug!(target: PROCESS_LOG, "received {messages} messages of {bytes} bytes from {name}");
        }
    }
}

impl Read for DataStream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.message.position() == self.message.get_ref().len() as u64 && !self.has_ended {
            self.message.set_position(0);
            self.message.get_mut().clear();
            match self.read_message(bytes) {
                Ok(Some(length)) => return Ok(length),
                Ok(None) => {}
                Err(error) => self.give_up(&error),
            }
        }
        self.message.read(bytes)
    }
}

impl Write for DataStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut socket = &*self.connection().socket;
        if socket.write_all(bytes).is_err() {
            self.shutdown(Shutdown::Both)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for DataStream {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::on(Arc::clone(self.connection())))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        // This fails only if the connection is already closed.
        let _ = self.connection().socket.tcp.shutdown(how);
        Ok(())
    }
}
