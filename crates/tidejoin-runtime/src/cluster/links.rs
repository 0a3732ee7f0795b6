//! Control messages between the processes, and the heartbeats that detect a frozen process.
//!
//! A frame is a length in four bytes and then MessagePack. An empty one is a heartbeat.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tidejoin_operators::{Error, Result, decode, encode};

use super::mesh::{Pair, Pairs};
use super::{DataStream, MAX_FRAME_BYTES, Shape};
use crate::message::{Event, Message};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A process that is silent for this long counts as lost.
const SILENCE: Duration = Duration::from_secs(10);

struct Link {
    name: String,
    sockets: Pair,
    writing: Mutex<()>,
}

impl Link {
    /// Returns whether the write succeeded. The reading thread reports a broken connection.
    fn write(&self, frame: &[u8]) -> bool {
        let _writing = self.writing.lock();
        (&*self.sockets[0]).write_all(frame).is_ok()
    }

    fn close(&self) {
        self.sockets.iter().for_each(|socket| drop(socket.tcp.shutdown(Shutdown::Both)));
    }

    fn listen(&self, events: &Sender<Event>) {
        let mut socket = BufReader::new(&*self.sockets[0]);
        let problem = loop {
            match read_message(&mut socket) {
                Ok(message) => message
                    .into_iter()
                    .for_each(|message| drop(events.send(Event::Message(message)))),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    break format!("has been silent for {} s", SILENCE.as_secs());
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    break format!("sent {error}");
                }
                Err(_) => break "has gone".into(),
            }
        };
        let _ = events.send(Event::Lost(format!("{} {problem}", self.name)));
        self.close();
    }
}

/// Reads the `length` bytes of a frame, allocating memory only as they arrive.
pub(super) fn read_body(socket: &mut impl Read, length: u64, out: &mut Vec<u8>) -> io::Result<()> {
    if length > MAX_FRAME_BYTES as u64 {
        let problem =
            format!("a frame of {length} bytes, past the limit of {} MiB", MAX_FRAME_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    out.reserve(length.min(1 << 20) as usize);
    let is_whole = socket.take(length).read_to_end(out)? as u64 == length;
    if is_whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn read_message(socket: &mut impl Read) -> io::Result<Option<Message>> {
    let (mut length, mut body) = ([0; 4], Vec::new());
    socket.read_exact(&mut length)?;
    read_body(socket, u32::from_le_bytes(length).into(), &mut body)?;
    let message = (!body.is_empty()).then(|| decode(&mut &body[..])).transpose();
    message.map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "a message that cannot be read"))
}

/// Sends messages to any process, including this one. Dropping it closes the connections.
pub(crate) struct Links {
    shape: Shape,
    links: Vec<Option<Arc<Link>>>,
    events: Sender<Event>,
}

impl Links {
    pub fn new(shape: Shape, pairs: Pairs, events: Sender<Event>) -> Result<Self> {
        let start = |(name, sockets): (String, Pair)| -> io::Result<_> {
            sockets[0].tcp.set_read_timeout(Some(SILENCE))?;
            let link = Arc::new(Link { name, sockets, writing: Mutex::default() });
            let (listening, beating, events) =
                (Arc::clone(&link), Arc::clone(&link), events.clone());
            std::thread::Builder::new()
                .name("link".into())
                .spawn(move || listening.listen(&events))?;
            std::thread::Builder::new().name("heartbeat".into()).spawn(move || {
                while beating.write(&[0; 4]) {
                    std::thread::sleep(HEARTBEAT);
                }
            })?;
            Ok(link)
        };
        let links =
            pairs.into_iter().map(|pair| pair.map(start).transpose()).collect::<io::Result<_>>();
        Ok(Self { shape, links: links.map_err(Error::failed)?, events })
    }

    /// The connections for timely.
    pub fn data_streams(&self) -> Vec<Option<DataStream>> {
        let stream = |link: &Arc<Link>| {
            DataStream::new(
                Arc::clone(&link.sockets[1]),
                link.name.clone(),
                self.shape,
                self.events.clone(),
            )
        };
        self.links.iter().map(|link| link.as_ref().map(stream)).collect()
    }

    pub fn send(&self, process: usize, message: Message) -> Result<()> {
        let Some(Some(link)) = self.links.get(process) else {
            return self.events.send(Event::Message(message)).map_err(Error::failed);
        };
        let mut frame = vec![0; 4];
        encode(&message, &mut frame)?;
        let length = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&length.to_le_bytes());
        link.write(&frame);
        Ok(())
    }

    /// Sends to every process, and to this one last.
    pub fn broadcast(&self, message: &Message) -> Result<()> {
        let others = (0..self.shape.processes).filter(|process| *process != self.shape.process);
        others
            .chain([self.shape.process])
            .try_for_each(|process| self.send(process, message.clone()))
    }

    pub fn close(&self) {
        self.links.iter().flatten().for_each(|link| link.close());
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_frame_is_refused_and_no_bytes_cause_a_panic() {
        let error = read_message(&mut &u32::MAX.to_le_bytes()[..]).unwrap_err();
        assert!(error.to_string().contains("past the limit of 512 MiB"));
        let mut valid = Vec::new();
        encode(&Message::Start(Box::default(), Default::default(), None), &mut valid).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let refused = (0..2_000).filter(|_| {
            let mut body = valid.clone();
            body[rng.usize(..valid.len())] = rng.u8(..);
            read_message(&mut &[&(body.len() as u32).to_le_bytes()[..], &body].concat()[..])
                .is_err()
        });
        assert!(refused.count() > 1_000);
    }
}
