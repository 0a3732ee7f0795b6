//! The processes of a run, and the connections between them.
//!
//! Each pair of processes has two connections: one for timely, and one for control messages and
//! heartbeats. Losing either stops the dataflow in every process.

mod children;
mod data;
mod handshake;
mod links;
mod mesh;
mod socket;
mod tls;

use std::net::{IpAddr, Ipv4Addr, TcpListener, ToSocketAddrs};
use std::path::Path;

pub(crate) use children::{Children, Turn};
pub use children::{is_child, is_child_done};
pub(crate) use data::DataStream;
pub(crate) use handshake::nonce;
pub(crate) use links::Links;
pub(crate) use mesh::{Mesh, Pairs};
use serde::Deserialize;
use tidejoin_operators::{Error, Result};

use crate::Options;

const MAX_THREADS: usize = 256;
/// Every worker has channels to every other, so their memory sets this limit.
const MAX_WORKERS: usize = 8_192;
/// The most bytes in one message between processes.
const MAX_FRAME_BYTES: usize = 512 << 20;
const SECRET: &str = "TIDEJOIN_SECRET";

/// How many processes and threads a run has, and which process this is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub process: usize,
    pub processes: usize,
    pub threads: usize,
}

impl Shape {
    pub fn workers(self) -> usize {
        self.processes * self.threads
    }

    /// Whether this worker is a thread of this process.
    pub fn has(self, worker: usize) -> bool {
        worker / self.threads == self.process
    }
}

/// The address of each process, and the secret that they share.
#[derive(Clone)]
pub(crate) struct Addresses {
    pub hosts: Vec<String>,
    pub secret: String,
    pub is_encrypted: bool,
}

/// How this process finds the others.
pub(crate) enum Membership {
    Alone,
    /// This process starts the others as its children.
    Parent,
    Child(Addresses, TcpListener),
    Host(Addresses, TcpListener),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClusterFile {
    hosts: Vec<String>,
    workers: Option<usize>,
    tls: Option<bool>,
}

impl ClusterFile {
    fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(Error::invalid)?;
        let file: Self =
            toml::from_str(&text).map_err(|error| Error::invalid(error.to_string().trim_end()))?;
        for (index, host) in file.hosts.iter().enumerate() {
            if !host
                .rsplit_once(':')
                .is_some_and(|(_, port)| port.parse::<u16>().is_ok_and(|port| port > 0))
            {
                return Err(Error::invalid(format!(
                    "'{host}' has no port. Write it as \"10.0.0.1:2101\""
                )));
            } else if file.hosts[..index].contains(host) {
                return Err(Error::invalid(format!("'{host}' is listed twice")));
            }
        }
        Ok(file)
    }

    fn join(self, process: usize) -> Result<Membership> {
        let Some(own) = self.hosts.get(process) else {
            let count = self.hosts.len();
            return Err(Error::invalid(format!(
                "there is no process {process}: it lists {count} hosts, counted from 0"
            )));
        };
        let secret = std::env::var(SECRET).unwrap_or_default();
        let is_loopback = |host: &String| {
            let name = host.rsplit_once(':').map_or("", |(name, _)| name.trim_matches(['[', ']']));
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        };
        if let Some(host) = self.hosts.iter().find(|host| secret.is_empty() && !is_loopback(host)) {
            return Err(Error::invalid(format!(
                "{host} is not a loopback address, so every process needs the same long random text in {SECRET}"
            )));
        }
        // On Debian a machine's own name resolves to 127.0.1.1, which other machines cannot reach.
        let mut addresses = Vec::from_iter(own.to_socket_addrs().into_iter().flatten());
        if !is_loopback(own) && addresses.iter().all(|address| address.ip().is_loopback()) {
            addresses.iter_mut().for_each(|address| address.set_ip(Ipv4Addr::UNSPECIFIED.into()));
        }
        let listener = if addresses.is_empty() {
            TcpListener::bind(own)
        } else {
            TcpListener::bind(&addresses[..])
        }
        .map_err(|error| Error::failed(error).at(format_args!("cannot listen on {own}")))?;
        let is_encrypted = self.tls.unwrap_or(!self.hosts.iter().all(is_loopback));
        Ok(Membership::Host(Addresses { hosts: self.hosts, secret, is_encrypted }, listener))
    }
}

/// Works out from the options the shape of the run, and how this process finds the others.
pub(crate) fn resolve(options: &Options) -> Result<(Shape, Membership)> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut shape = Shape {
        process: 0,
        processes: options.processes.unwrap_or(1),
        threads: options.workers.unwrap_or(cores),
    };
    let membership = match (&options.cluster, options.process) {
        (Some(_), _) if options.processes.is_some() => {
            return Err(Error::invalid("give either --processes or --cluster, not both"));
        }
        (Some(path), Some(process)) => {
            let in_file = |error: Error| error.at(path.display());
            let file = ClusterFile::read(path).map_err(in_file)?;
            let threads = options.workers.or(file.workers).unwrap_or(cores);
            shape = Shape { process, processes: file.hosts.len(), threads };
            file.join(process).map_err(in_file)?
        }
        (Some(_), None) | (None, Some(_)) => {
            return Err(Error::invalid("--cluster FILE and --process I go together"));
        }
        (None, None) if shape.processes == 1 => Membership::Alone,
        (None, None) => children::membership(&mut shape)?,
    };
    if !(1..=MAX_THREADS).contains(&shape.threads) {
        return Err(Error::invalid(format!(
            "--workers must be from 1 to {MAX_THREADS}, not {}",
            shape.threads
        )));
    }
    if !(1..=MAX_WORKERS / shape.threads).contains(&shape.processes) {
        return Err(Error::invalid(format!(
            "a run needs a process or more, and can have {MAX_WORKERS} workers in all"
        )));
    }
    Ok((shape, membership))
}
