//! How two processes prove to each other that they hold the secret, and that they run one job.
//!
//! Each sends a greeting of a fixed size with a fresh nonce, and then an HMAC of its role and both
//! greetings. Nothing in a greeting is believed before its proof has been checked.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use ring::hmac;
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};
use tidejoin_operators::{Error, Result, decode, encode};

use super::{SECRET, Shape};

const MAGIC: &[u8; 8] = b"tidejoin";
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
        let (version, none) = (env!("CARGO_PKG_VERSION").into(), Nonce::default());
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
            Err("it runs another job, or differs in --state or --at-end".into())
        } else {
            Ok(())
        }
    }
}

/// Reads all of `bytes` by the deadline, however slowly they trickle in.
fn read_by(mut socket: &TcpStream, mut bytes: &mut [u8], deadline: Instant) -> Result<(), String> {
    while !bytes.is_empty() {
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        match socket.set_read_timeout(Some(left)).and_then(|()| socket.read(bytes)) {
            Ok(0) => return Err("it closed the connection during the handshake".into()),
            Ok(count) => bytes = &mut bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err("it did not finish the handshake in time".into());
            }
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(())
}

/// Performs the handshake. Returns the peer's greeting, or the reason for rejecting the peer.
pub(super) fn shake(
    mut socket: &TcpStream,
    own: &Greeting,
    secret: &str,
    has_dialled: bool,
) -> Result<Greeting, String> {
    let (deadline, mut sent) = (Instant::now() + PATIENCE, MAGIC.to_vec());
    let greeting = nonce().and_then(|nonce| encode(&Greeting { nonce, ..own.clone() }, &mut sent));
    greeting.map_err(|error| error.to_string())?;
    sent.resize(GREETING_BYTES, 0);
    socket
        .set_nodelay(true)
        .and_then(|()| socket.write_all(&sent))
        .map_err(|error| error.to_string())?;
    let mut got = vec![0; GREETING_BYTES];
    read_by(socket, &mut got[..MAGIC.len()], deadline)?;
    if !got.starts_with(MAGIC) {
        return Err("it is not a process of tidejoin".into());
    }
    read_by(socket, &mut got[MAGIC.len()..], deadline)?;
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let proof = hmac::sign(&key, &[&[u8::from(has_dialled)], &sent[..], &got].concat());
    socket.write_all(proof.as_ref()).map_err(|error| error.to_string())?;
    let mut proof = [0; 32];
    read_by(socket, &mut proof, deadline)?;
    hmac::verify(&key, &[&[u8::from(!has_dialled)], &got[..], &sent].concat(), &proof)
        .map_err(|_| format!("it does not hold the same secret in {SECRET}"))?;
    let theirs =
        decode(&mut &got[MAGIC.len()..]).map_err(|_| "it runs another version of tidejoin")?;
    own.check(&theirs)?;
    socket.set_read_timeout(None).map_err(|error| error.to_string())?;
    Ok(theirs)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn greeting() -> Greeting {
        Greeting::new(Shape { process: 0, processes: 2, threads: 1 }, 7)
    }

    /// Runs a listener with the secret `s` against `call`, and returns the listener's result.
    fn answer(call: impl FnOnce(TcpStream) + Send) -> Result<Greeting, String> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| call(socket));
            shake(&listener.accept().unwrap().0, &greeting(), "s", false)
        })
    }

    #[test]
    fn only_the_same_secret_version_shape_and_job_pass() {
        let call =
            |own: Greeting, secret| answer(move |socket| drop(shake(&socket, &own, secret, true)));
        assert_eq!(call(Greeting { process: 1, ..greeting() }, "s").unwrap().process, 1);
        for (own, secret, reason) in [
            (greeting(), "", "secret"),
            (greeting(), "t", "secret"),
            (Greeting { version: "9.9".into(), ..greeting() }, "s", "version \"9.9\""),
            (Greeting { threads: 3, ..greeting() }, "s", "of 3 workers"),
            (Greeting { job: 8, ..greeting() }, "s", "another job"),
        ] {
            assert!(call(own, secret).unwrap_err().contains(reason), "{reason}");
        }
    }

    #[test]
    fn an_echo_and_random_bytes_are_turned_away() {
        let echo = answer(|socket| drop(io::copy(&mut (&socket).take(544), &mut &socket)));
        assert!(echo.unwrap_err().contains("secret"));
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = MAGIC[..rng.usize(6..=8)].to_vec();
            bytes.extend((0..rng.usize(..900)).map(|_| rng.u8(..)));
            assert!(answer(|mut socket| drop(socket.write_all(&bytes))).is_err());
        }
    }
}
