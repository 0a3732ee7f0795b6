//! `--processes`: the program starts copies of itself, with its own arguments.
//!
//! The parent binds every port, and each child gets its listener as standard input, so no port can
//! be taken meanwhile. A child never reconnects: it ends when it loses any peer, and the parent
//! starts a new set.

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tidejoin_operators::{Error, Result};

use super::handshake::nonce;
use super::{Addresses, Membership, Shape};
use crate::Options;

/// The parent's process id, the child's number, the secret and the hosts, with spaces between.
const ROLE: &str = "TIDEJOIN_CHILD";

/// Which of the program's runs a child is started for.
const RUN: &str = "TIDEJOIN_CHILD_RUN";

static RUNS: AtomicUsize = AtomicUsize::new(0);
static HAS_CHILDREN: AtomicBool = AtomicBool::new(false);

/// The index of a run among its program's runs. A child executes the same program as its parent,
/// and must take part only in the run that it was started for.
pub(crate) struct Turn {
    number: usize,
    has_children: bool,
}

fn wanted_run() -> Option<usize> {
    std::env::var(RUN).ok().filter(|_| is_child())?.parse().ok()
}

impl Turn {
    /// Claims the next index. Returns `None` in a child that has not reached its run yet.
    pub fn take(options: &Options) -> Result<Option<Self>> {
        let (number, has_children) =
            (RUNS.fetch_add(1, Ordering::SeqCst), options.processes > Some(1));
        if wanted_run().is_some_and(|wanted| number < wanted) {
            return Ok(None);
        } else if has_children && HAS_CHILDREN.swap(true, Ordering::SeqCst) {
            return Err(Error::invalid(
                "a program can have only one run with --processes at a time. Run them one after the other",
            ));
        }
        Ok(Some(Self { number, has_children }))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_CHILDREN.fetch_and(!self.has_children, Ordering::SeqCst);
    }
}

/// Whether this process is a child that has done the run that it was started for.
pub fn is_child_done() -> bool {
    is_child() && wanted_run().is_none_or(|wanted| RUNS.load(Ordering::SeqCst) > wanted)
}

/// Whether this process was started by a parent with `--processes`.
pub fn is_child() -> bool {
    std::env::var_os(ROLE).is_some()
}

pub(super) fn membership(shape: &mut Shape) -> Result<Membership> {
    let Ok(role) = std::env::var(ROLE) else {
        return Ok(Membership::Parent);
    };
    // Die with the parent. Heartbeats would also detect its death, but later.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
        .map_err(Error::failed)?;
    let mut words = role.split(' ').map(String::from);
    let mut number = || words.next().and_then(|word| word.parse::<usize>().ok());
    let (parent, process) = (number(), number());
    let process = process.filter(|_| parent == Some(std::os::unix::process::parent_id() as usize));
    shape.process =
        process.ok_or_else(|| Error::failed("the process that started this one has gone"))?;
    let addresses = Addresses {
        secret: words.next().unwrap_or_default(),
        hosts: words.collect(),
        is_encrypted: false,
    };
    let listener = io::stdin().as_fd().try_clone_to_owned().map_err(Error::failed)?;
    Ok(Membership::Child(addresses, listener.into()))
}

/// The child processes, which are killed when this is dropped.
pub(crate) struct Children(Vec<Child>);

impl Children {
    /// Starts all processes but process 0, and also returns the listener for process 0.
    pub fn start(processes: usize, turn: &Turn) -> Result<(Self, Addresses, TcpListener)> {
        let secret = nonce()?.map(|byte| format!("{byte:02x}")).concat();
        let start = || -> io::Result<_> {
            let mut listeners = (0..processes)
                .map(|_| TcpListener::bind("127.0.0.1:0"))
                .collect::<io::Result<Vec<_>>>()?;
            let hosts = listeners
                .iter()
                .map(|listener| Ok(listener.local_addr()?.to_string()))
                .collect::<io::Result<Vec<_>>>()?;
            let (own, mut children) = (listeners.remove(0), Self(Vec::new()));
            for (process, listener) in (1..).zip(listeners) {
                let role = format!("{} {process} {secret} {}", std::process::id(), hosts.join(" "));
                let mut command = Command::new(std::env::current_exe()?);
                command
                    // Python finds its environment by the name that it was started under.
                    .arg0(std::env::args_os().next().unwrap_or_default())
                    .args(std::env::args_os().skip(1))
                    .env(ROLE, role)
                    .env(RUN, turn.number.to_string())
                    .stdin(Stdio::from(OwnedFd::from(listener)));
                children.0.push(command.spawn()?);
            }
            Ok((children, Addresses { hosts, secret, is_encrypted: false }, own))
        };
        start().map_err(|error| Error::failed(error).at("cannot start the other processes"))
    }

    /// Fails if a child has exited.
    pub fn check(&mut self) -> Result<()> {
        (1..).zip(&mut self.0).try_for_each(|(process, child)| match child.try_wait() {
            Ok(Some(status)) => Err(Error::failed(format!(
                "process {process} ended before the job began ({status})"
            ))),
            _ => Ok(()),
        })
    }

    /// Gives the children a few seconds to exit by themselves.
    pub fn finish(mut self) {
        for _ in 0..5_000 {
            self.0.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
            if self.0.is_empty() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            // The child may have exited already.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
