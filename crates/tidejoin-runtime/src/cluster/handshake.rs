//! How two processes prove to each other that they hold the secret, and that they run one job.
//!
//! Each sends a greeting of a fixed size with a fresh nonce. If they encrypt, they next set up a session. Each
//! then sends an HMAC of its role, both greetings and the session's channel binding. Nothing in a greeting is
//! believed before its proof has been checked.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use ring::hmac;
use ring::rand::SystemRandom;
use rustls::Connection;
use serde::{Deserialize, Serialize};
use tidejoin_operators::{Error, Result, decode, encode};

use super::socket::Socket;
use super::{Addresses, SECRET, Shape, tls};

/// What a greeting starts with, if the connection is to stay plain and if it is to be encrypted.
const MAGICS: [&[u8; 8]; 2] = [b"tidejoin", b"tide+tls"];
const GREETING_BYTES: usize = 512;
/// The longest that a handshake may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

pub(super) type Nonce = [u8; 16];

pub(crate) fn nonce() -> Result<Nonce> {
    let random = ring::rand::generate(&SystemRandom::new());
    random
        .map(|random| random.expose())
        .map_err(|_| Error::failed("the system gives no random numbers"))
}

/// Raised with each change to what processes send, so that two builds of one version cannot misread each other.
const PROTOCOL: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Greeting {
    version: String,
    /// A hash of the job, and of the options that all processes must have in common.
    job: u64,
    processes: usize,
    threads: usize,
    pub process: usize,
    /// Identifies the two connections that a process dials together.
    pub pair: Nonce,
    pub is_for_data: bool,
    nonce: Nonce,
}

impl Greeting {
    pub fn new(shape: Shape, job: u64) -> Self {
        let Shape { process, processes, threads } = shape;
        let (version, none) =
            (format!("{}+{PROTOCOL}", env!("CARGO_PKG_VERSION")), Nonce::default());
        Self {
            version,
            job,
            processes,
            threads,
            process,
            pair: none,
            is_for_data: false,
            nonce: none,
        }
    }

    fn check(&self, theirs: &Self) -> Result<(), String> {
        if theirs.version != self.version {
            Err(format!(
                "it runs version {:?} of tidejoin, and this process {:?}",
                theirs.version, self.version
            ))
        } else if (theirs.processes, theirs.threads) != (self.processes, self.threads) {
            Err(format!(
                "it expects {} processes of {} workers, and this one {} of {}. Give all one cluster file, with workers in it",
                theirs.processes, theirs.threads, self.processes, self.threads
            ))
        } else if theirs.job != self.job {
            Err("it runs another job, has other flags or variables, or has inferred other columns from its files. \
                 Start all processes anew and alike, and declare the columns of a table whose files differ".into())
        } else {
            Ok(())
        }
    }
}

/// A socket whose reads all end by a deadline, however slowly the bytes trickle in.
struct Timed<'a>(&'a TcpStream, Instant);

impl Read for Timed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let left =
            self.1.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::WouldBlock)?;
        self.0.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        self.0.read(bytes)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends a proof and returns the peer's, within the session if there is one.
fn swap_proofs(
    socket: &mut Timed<'_>,
    session: Option<&mut Connection>,
    own: &[u8],
) -> io::Result<[u8; 32]> {
    let mut theirs = [0; 32];
    let Some(session) = session else {
        return socket
            .write_all(own)
            .and_then(|()| socket.read_exact(&mut theirs))
            .map(|()| theirs);
    };
    session.writer().write_all(own)?;
    while session.wants_write()
        || session.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read()
            < theirs.len()
    {
        if session.complete_io(socket)? == (0, 0) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    session.reader().read_exact(&mut theirs).map(|()| theirs)
}

fn try_to_shake(
    tcp: TcpStream,
    own: &Greeting,
    cluster: &Addresses,
    has_dialled: bool,
) -> io::Result<(Greeting, Socket)> {
    let (mut socket, magic) =
        (Timed(&tcp, Instant::now() + PATIENCE), MAGICS[usize::from(cluster.is_encrypted)]);
    let (mut sent, mut got) = (magic.to_vec(), vec![0; GREETING_BYTES]);
    nonce()
        .and_then(|nonce| encode(&Greeting { nonce, ..own.clone() }, &mut sent))
        .map_err(io::Error::other)?;
    sent.resize(GREETING_BYTES, 0);
    tcp.set_nodelay(true)?;
    socket.write_all(&sent)?;
    socket.read_exact(&mut got[..magic.len()])?;
    if !got.starts_with(magic) {
        return Err(io::Error::other(match MAGICS.iter().any(|other| got.starts_with(*other)) {
            true => {
                "only one of the two encrypts. Give all the processes one cluster file, and one release of tidejoin"
            }
            false => "it is not a process of tidejoin",
        }));
    }
    socket.read_exact(&mut got[magic.len()..])?;
    let mut session = cluster
        .is_encrypted
        .then(|| tls::session(has_dialled))
        .transpose()
        .map_err(io::Error::other)?;
    while let Some(session) = session.as_mut().filter(|session| session.is_handshaking()) {
        session.complete_io(&mut socket)?;
    }
    let binding =
        session.as_ref().map(tls::channel_binding).transpose().map_err(io::Error::other)?;
    let (binding, key) = (
        binding.as_slice().as_flattened(),
        hmac::Key::new(hmac::HMAC_SHA256, cluster.secret.as_bytes()),
    );
    let proof = hmac::sign(&key, &[&[u8::from(has_dialled)], &sent[..], &got, binding].concat());
    let proof = swap_proofs(&mut socket, session.as_mut(), proof.as_ref())?;
    hmac::verify(&key, &[&[u8::from(!has_dialled)], &got[..], &sent, binding].concat(), &proof)
        .map_err(|_| io::Error::other(format!("it does not hold the same secret in {SECRET}")))?;
    let theirs = decode(&mut &got[magic.len()..])
        .map_err(|_| io::Error::other("it runs another version of tidejoin"))?;
    own.check(&theirs).map_err(io::Error::other)?;
    tcp.set_read_timeout(None)?;
    Ok((theirs, Socket::new(tcp, session)?))
}

/// Performs the handshake. Returns the peer's greeting and the connection, or the reason for rejecting the peer.
pub(super) fn shake(
    tcp: TcpStream,
    own: &Greeting,
    cluster: &Addresses,
    has_dialled: bool,
) -> Result<(Greeting, Socket), String> {
    try_to_shake(tcp, own, cluster, has_dialled).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => "it closed the connection during the handshake".into(),
        io::ErrorKind::WouldBlock => "it did not finish the handshake in time".into(),
        _ => error.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn greeting() -> Greeting {
        Greeting::new(Shape { process: 0, processes: 2, threads: 1 }, 7)
    }

    fn cluster(secret: &str, is_encrypted: bool) -> Addresses {
        Addresses { hosts: Vec::new(), secret: secret.into(), is_encrypted }
    }

    /// The two ends of a connection.
    fn connection() -> [TcpStream; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0]
    }

    /// Runs a listener with the secret `s` against `call`, and returns the listener's result.
    fn answer(is_encrypted: bool, call: impl FnOnce(TcpStream) + Send) -> Result<Greeting, String> {
        let [dialled, accepted] = connection();
        std::thread::scope(|scope| {
            scope.spawn(|| call(dialled));
            shake(accepted, &greeting(), &cluster("s", is_encrypted), false)
                .map(|(theirs, _)| theirs)
        })
    }

    #[test]
    fn only_the_same_secret_version_shape_and_job_pass() {
        for is_encrypted in [false, true] {
            let call = |own: Greeting, theirs: Addresses| {
                answer(is_encrypted, move |socket| drop(shake(socket, &own, &theirs, true)))
            };
            assert_eq!(
                call(Greeting { process: 1, ..greeting() }, cluster("s", is_encrypted))
                    .unwrap()
                    .process,
                1
            );
            assert!(
                call(greeting(), cluster("s", !is_encrypted))
                    .unwrap_err()
                    .contains("only one of the two encrypts")
            );
            for (own, secret, reason) in [
                (greeting(), "", "secret"),
                (greeting(), "t", "secret"),
                (Greeting { version: "9.9".into(), ..greeting() }, "s", "version \"9.9\""),
                (Greeting { threads: 3, ..greeting() }, "s", "of 3 workers"),
                (Greeting { job: 8, ..greeting() }, "s", "another job"),
            ] {
                assert!(
                    call(own, cluster(secret, is_encrypted)).unwrap_err().contains(reason),
                    "{reason}"
                );
            }
        }
    }

    #[test]
    fn an_echo_and_random_bytes_are_turned_away() {
        let echo = answer(false, |socket| drop(io::copy(&mut (&socket).take(544), &mut &socket)));
        assert!(echo.unwrap_err().contains("secret"));
        for seed in 0..200 {
            let (mut rng, is_encrypted) = (fastrand::Rng::with_seed(seed), seed % 2 == 1);
            let mut bytes = MAGICS[usize::from(is_encrypted)][..rng.usize(6..=8)].to_vec();
            bytes.extend((0..rng.usize(..900)).map(|_| rng.u8(..)));
            assert!(answer(is_encrypted, |mut socket| drop(socket.write_all(&bytes))).is_err());
        }
    }

    #[test]
    fn a_proof_that_is_passed_on_from_another_session_is_turned_away() {
        let [caller, to_caller] = connection();
        std::thread::spawn(move || shake(caller, &greeting(), &cluster("s", true), true).is_ok());
        let outcome = answer(true, |to_listener| {
            let [mut caller, mut listener] =
                [&to_caller, &to_listener].map(|tcp| Timed(tcp, Instant::now() + PATIENCE));
            io::copy(&mut (&to_caller).take(GREETING_BYTES as u64), &mut listener).unwrap();
            io::copy(&mut (&to_listener).take(GREETING_BYTES as u64), &mut caller).unwrap();
            let proof = swap_proofs(&mut caller, Some(&mut tls::session(false).unwrap()), &[0; 32])
                .unwrap();
            swap_proofs(&mut listener, Some(&mut tls::session(true).unwrap()), &proof).unwrap();
        });
        assert!(outcome.unwrap_err().contains("secret"));
    }

    #[test]
    fn bytes_cross_in_both_directions_at_once_and_are_not_in_the_clear() {
        let [dialled, accepted] = connection();
        let connect =
            |tcp, has_dialled| shake(tcp, &greeting(), &cluster("s", true), has_dialled).unwrap().1;
        let (caller, text) =
            (std::thread::spawn(move || connect(dialled, true)), b"an order ".repeat(1 << 20));
        let ends = [connect(accepted, false), caller.join().unwrap()];
        std::thread::scope(|scope| {
            for mut end in &ends {
                let text = &text;
                scope.spawn(move || end.write_all(text).unwrap());
                scope.spawn(move || {
                    let mut got = vec![0; text.len()];
                    end.read_exact(&mut got).unwrap();
                    assert!(got == *text);
                });
            }
        });
        let mut record = [0; 90];
        (&ends[0]).write_all(&text[..90]).unwrap();
        (&ends[1].tcp).read_exact(&mut record).unwrap();
        assert!(!record.windows(5).any(|part| part == b"order"));
        (&ends[1].tcp).write_all(&[&record[..], &[0; 90]].concat()).unwrap();
        assert_eq!((&ends[0]).read(&mut record).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
