//! Connects every pair of processes. The one with the higher index dials until it succeeds.

use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidejoin_operators::{Error, Result};
use tracing::{info, warn};

use super::handshake::{self, Greeting, Nonce, shake};
use super::socket::Socket;
use super::{Addresses, Shape};

/// The most handshakes in progress at once. Further connections are closed immediately.
const MOST_CALLERS: usize = 256;
const REMINDER: Duration = Duration::from_secs(30);

/// The two connections to a process: for our messages, and for timely's.
pub(crate) type Pair = [Arc<Socket>; 2];

/// The name of each other process, and the connections to it.
pub(crate) type Pairs = Vec<Option<(String, Pair)>>;

#[derive(Default)]
struct Half {
    pair: Nonce,
    sockets: [Option<Arc<Socket>>; 2],
}

struct Acceptor {
    greeting: Greeting,
    addresses: Addresses,
    /// The latest incoming connections from each process.
    calls: Mutex<Vec<Half>>,
    last_complaint: Mutex<Option<(String, Instant)>>,
}

impl Acceptor {
    /// Logs a warning. Repeats are throttled, since a rejected peer keeps retrying.
    fn complain(&self, complaint: String) {
        let mut last = self.last_complaint.lock();
        if last.as_ref().is_none_or(|(text, at)| *text != complaint || at.elapsed() > REMINDER) {
            warn!("{complaint}");
            *last = Some((complaint, Instant::now()));
        }
    }

    fn answer(&self, socket: TcpStream) {
        let from = socket
            .peer_addr()
            .map_or_else(|_| "an unknown address".into(), |from| from.ip().to_string());
        let callers = self.greeting.process + 1..self.addresses.hosts.len();
        let problem = match shake(socket, &self.greeting, &self.addresses, false) {
            Ok((theirs, socket)) if callers.contains(&theirs.process) => {
                let half = &mut self.calls.lock()[theirs.process];
                if half.pair != theirs.pair {
                    *half = Half { pair: theirs.pair, ..Half::default() };
                }
                half.sockets[usize::from(theirs.is_for_data)] = Some(socket.into());
                return;
            }
            Ok((theirs, _)) => {
                format!("it says that it is process {}. Check --process", theirs.process)
            }
            Err(problem) => problem,
        };
        self.complain(format!("turned away a connection from {from}: {problem}"));
    }

    fn dial(&self, process: usize) -> Option<Pair> {
        let (host, pair) = (&self.addresses.hosts[process], handshake::nonce().ok()?);
        let call = |is_for_data| {
            let mut addresses = host.to_socket_addrs().ok()?;
            let socket = addresses.find_map(|address| {
                TcpStream::connect_timeout(&address, Duration::from_secs(1)).ok()
            })?;
            let mut own = self.greeting.clone();
            (own.pair, own.is_for_data) = (pair, is_for_data);
            let problem = match shake(socket, &own, &self.addresses, true) {
                Ok((theirs, socket)) if theirs.process == process => return Some(Arc::new(socket)),
                Ok((theirs, _)) => {
                    format!("it says that it is process {}. Check --process", theirs.process)
                }
                Err(problem) => problem,
            };
            self.complain(format!("turned away process {process} at {host}: {problem}"));
            None
        };
        Some([call(false)?, call(true)?])
    }

    fn take_call(&self, process: usize) -> Option<Pair> {
        let sockets = &mut self.calls.lock()[process].sockets;
        sockets
            .iter()
            .all(Option::is_some)
            .then(|| Some([sockets[0].take()?, sockets[1].take()?]))?
    }
}

fn listen(listener: &TcpListener, acceptor: &Weak<Acceptor>) {
    for socket in listener.incoming() {
        let Some(acceptor) = acceptor.upgrade() else {
            return;
        };
        match socket {
            Ok(socket) if Arc::strong_count(&acceptor) < MOST_CALLERS => {
                // If no thread can be spawned, the connection closes and the peer dials again.
                let _ = std::thread::Builder::new()
                    .name("handshake".into())
                    .spawn(move || acceptor.answer(socket));
            }
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn is_open(socket: &TcpStream) -> bool {
    let peeked = socket.set_nonblocking(true).and_then(|()| socket.peek(&mut [0]));
    let is_open =
        peeked.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |count| count > 0);
    is_open && socket.set_nonblocking(false).is_ok()
}

/// Accepts connections from the other processes until it is dropped.
pub(crate) struct Mesh(Option<Arc<Acceptor>>, std::net::SocketAddr);

impl Mesh {
    pub fn new(
        shape: Shape,
        job: u64,
        addresses: Addresses,
        listener: TcpListener,
    ) -> Result<Self> {
        let calls = Mutex::new((0..shape.processes).map(|_| Half::default()).collect());
        let acceptor = Arc::new(Acceptor {
            greeting: Greeting::new(shape, job),
            addresses,
            calls,
            last_complaint: Mutex::default(),
        });
        let (weak, address) =
            (Arc::downgrade(&acceptor), listener.local_addr().map_err(Error::failed)?);
        std::thread::Builder::new()
            .name("listener".into())
            .spawn(move || listen(&listener, &weak))
            .map_err(Error::failed)?;
        Ok(Self(Some(acceptor), address))
    }

    /// Waits for a connection to every other process. Returns `None` once `gives_up` is true.
    pub fn connect(&self, mut gives_up: impl FnMut() -> Result<bool>) -> Result<Option<Pairs>> {
        let Some(acceptor) = &self.0 else {
            return Ok(None);
        };
        let (own, hosts) = (acceptor.greeting.process, &acceptor.addresses.hosts);
        let name = |process: usize| format!("process {process} ({})", hosts[process]);
        let mut pairs: Vec<Option<Pair>> = hosts.iter().map(|_| None).collect();
        let (mut reminder, mut pause) =
            (Instant::now() + Duration::from_secs(2), Duration::from_millis(1));
        while !gives_up()? {
            for (process, pair) in
                pairs.iter_mut().enumerate().filter(|(process, _)| *process != own)
            {
                let open = pair.take().filter(|pair| is_open(&pair[0].tcp));
                *pair = if process < own {
                    open.or_else(|| acceptor.dial(process))
                } else {
                    acceptor.take_call(process).or(open)
                };
            }
            let missing = (0..hosts.len()).filter(|process| {
                *process != own
                    && pairs[*process].as_ref().is_none_or(|pair| !is_open(&pair[0].tcp))
            });
            let missing: Vec<_> = missing.map(name).collect();
            if missing.is_empty() {
                return Ok(Some(
                    pairs
                        .into_iter()
                        .enumerate()
                        .map(|(process, pair)| Some((name(process), pair?)))
                        .collect(),
                ));
            } else if reminder < Instant::now() {
                info!("waiting for {}", missing.join(" and "));
                reminder += REMINDER;
            }
            std::thread::sleep(pause);
            pause = (pause * 5 / 4).min(Duration::from_millis(100));
        }
        Ok(None)
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.0 = None;
        // Only a connection wakes the listener thread, which then sees that it should exit.
        let _ = TcpStream::connect_timeout(&self.1, Duration::from_millis(100));
    }
}
