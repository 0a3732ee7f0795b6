//! Handles SIGINT and SIGTERM. The first signal asks the listening runs to stop, and a later one
//! ends the process.
//!
//! Our handler is installed only while some run listens. It also calls the program's previous
//! handler, which is restored afterwards. The signal crates cannot restore a handler.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use libc::{SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGINT, SIGTERM, sigaction, siginfo_t};
use parking_lot::Mutex;
use tidejoin_graph::{HAS_SIGNAL_COME, is_stopping};
use tidejoin_operators::{Error, Result};

const SIGNALS: [c_int; 2] = [SIGINT, SIGTERM];
/// Signals this close together count as one, since `timeout` signals a child and then its group.
const ECHO: Duration = Duration::from_millis(200);

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Whether the next signal ends the process.
static IS_FATAL: AtomicBool = AtomicBool::new(false);
/// For each signal, the address of the program's own handler, and whether that is a [`Handler`].
static OWN_HANDLERS: [(AtomicUsize, AtomicBool); 2] =
    [const { (AtomicUsize::new(SIG_DFL), AtomicBool::new(false)) }; 2];
/// How many runs listen, and each signal's action from before the first of them.
static LISTENERS: Mutex<(usize, Vec<sigaction>)> = Mutex::new((0, Vec::new()));

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    HAS_SIGNAL_COME.store(true, Ordering::SeqCst);
    let (address, takes_info) = &OWN_HANDLERS[usize::from(signal == SIGTERM)];
    // SAFETY: `signal` and `raise` may be called in a handler. Any other address is that of a
    // handler which `sigaction` gave us, with the signature that its flags said.
    unsafe {
        match address.load(Ordering::SeqCst) {
            _ if IS_FATAL.load(Ordering::SeqCst) => {
                libc::signal(signal, SIG_DFL);
                libc::raise(signal);
            }
            SIG_DFL | SIG_IGN => {}
            own if takes_info.load(Ordering::SeqCst) => {
                std::mem::transmute::<usize, Handler>(own)(signal, info, context)
            }
            own => std::mem::transmute::<usize, extern "C" fn(c_int)>(own)(signal),
        }
    }
}

/// Installs `next` as the signal's action, if given, and returns the previous action.
fn replace(signal: c_int, next: Option<&sigaction>) -> sigaction {
    // SAFETY: zeros are a valid action, and `next` is ours or one that was installed before. The
    // call fails only for a signal that cannot be caught.
    unsafe {
        let mut before = std::mem::zeroed();
        sigaction(signal, next.map_or(std::ptr::null(), std::ptr::from_ref), &raw mut before);
        before
    }
}

fn our_address() -> usize {
    on_signal as Handler as usize
}

/// Listens for signals until it is dropped.
pub(crate) struct Signals {
    /// Dropping it ends the thread that makes a second signal fatal.
    _alive: Sender<()>,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let (alive, end) = crossbeam_channel::bounded(0);
        let watch = move || {
            let mut had_come = false;
            while end.recv_timeout(ECHO) == Err(RecvTimeoutError::Timeout) {
                IS_FATAL
                    .fetch_or(std::mem::replace(&mut had_come, is_stopping()), Ordering::SeqCst);
            }
        };
        std::thread::Builder::new().name("signals".into()).spawn(watch).map_err(Error::failed)?;
        let (listeners, before) = &mut *LISTENERS.lock();
        if *listeners == 0 {
            IS_FATAL.store(false, Ordering::SeqCst);
            HAS_SIGNAL_COME.store(false, Ordering::SeqCst);
        }
        if before.is_empty() {
            for (signal, (address, takes_info)) in SIGNALS.into_iter().zip(&OWN_HANDLERS) {
                let mut action = *before.push_mut(replace(signal, None));
                address.store(action.sa_sigaction, Ordering::SeqCst);
                takes_info.store(action.sa_flags & SA_SIGINFO != 0, Ordering::SeqCst);
                (action.sa_sigaction, action.sa_flags) = (our_address(), SA_SIGINFO | SA_RESTART);
                replace(signal, Some(&action));
            }
        }
        *listeners += 1;
        Ok(Self { _alive: alive })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let (listeners, before) = &mut *LISTENERS.lock();
        *listeners -= 1;
        if *listeners > 0 {
            return;
        }
        // A handler installed after ours may call ours, so in that case nothing is restored.
        if SIGNALS.iter().all(|signal| replace(*signal, None).sa_sigaction == our_address()) {
            for (signal, action) in SIGNALS.into_iter().zip(before.drain(..)) {
                replace(signal, Some(&action));
            }
        }
        IS_FATAL.store(false, Ordering::SeqCst);
        HAS_SIGNAL_COME.store(false, Ordering::SeqCst);
    }
}
