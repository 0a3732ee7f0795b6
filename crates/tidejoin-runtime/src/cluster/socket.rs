//! A connection to another process, which may be encrypted. One thread can read it while another writes.
//!
//! The session is locked only to encrypt or decrypt, and never while a thread waits on the network.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use parking_lot::Mutex;
use rustls::Connection;

/// How much is encrypted, or received, at a time.
const CHUNK_BYTES: usize = 4 * super::tls::RECORD_BYTES;

struct Encryption {
    session: Mutex<Connection>,
    received: Mutex<BufReader<TcpStream>>,
    /// Records on their way out. It stays locked until they are sent, which keeps them in order.
    sending: Mutex<Vec<u8>>,
}

pub(crate) struct Socket {
    /// For timeouts and for closing it.
    pub tcp: TcpStream,
    encryption: Option<Encryption>,
}

impl Socket {
    /// The session, if there is one, must be established.
    pub(super) fn new(tcp: TcpStream, session: Option<Connection>) -> io::Result<Self> {
        let encrypt = |session: Connection| {
            let received = BufReader::with_capacity(CHUNK_BYTES, tcp.try_clone()?).into();
            io::Result::Ok(Encryption {
                session: session.into(),
                received,
                sending: Mutex::default(),
            })
        };
        Ok(Self { encryption: session.map(encrypt).transpose()?, tcp })
    }
}

impl Read for &Socket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Some(Encryption { session, received, .. }) = &self.encryption else {
            return (&self.tcp).read(bytes);
        };
        let mut received = received.lock();
        loop {
            let plain = session.lock().reader().read(bytes);
            if !plain.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return plain;
            }
            let mut records = received.fill_buf()?;
            let mut session = session.lock();
            let count = session.read_tls(&mut records)?;
            received.consume(count);
            session.process_new_packets().map_err(|error| {
                io::Error::new(
                    io::ErrorKind::InvalidData,
                    format!("data that was changed on its way ({error})"),
                )
            })?;
        }
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(Encryption { session, sending, .. }) = &self.encryption else {
            return (&self.tcp).write(bytes);
        };
        let (mut records, mut session) = (sending.lock(), session.lock());
        let count = session.writer().write(&bytes[..bytes.len().min(CHUNK_BYTES)])?;
        records.clear();
        while session.wants_write() {
            session.write_tls(&mut *records)?;
        }
        drop(session);
        (&self.tcp).write_all(&records).map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
