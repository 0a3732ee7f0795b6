//! Stopping a flow that would never end, by a handle and by a signal.

use std::sync::mpsc::channel;
use std::time::Duration;

use crate::{Clock, EventTime, Flow, Options, Stats, StopHandle};

/// Runs a flow whose input stays open, and calls `stop` when its one item has come out.
fn run_until_stopped(options: &Options, stop: impl Fn() + Send + Sync + 'static) -> Stats {
    let (flow, (sender, receiver)) = (Flow::new(), channel());
    sender.send(1i64).unwrap();
    let clock = Clock::event(|n: &i64| EventTime(*n), Duration::ZERO);
    flow.channel("numbers", receiver, clock).for_each("out", move |_| stop());
    flow.run(options).unwrap()
}

#[test]
fn a_handle_stops_a_run() {
    let handle = StopHandle::default();
    let stats =
        run_until_stopped(&Options::default().with_stop(handle.clone()), move || handle.stop());
    assert_eq!((stats.has_finished, stats.sinks[0].1.written), (false, 1));
}

/// The signals that this process catches.
fn caught() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find(|line| line.starts_with("SigCgt")).unwrap().into()
}

#[test]
#[ignore = "it is the program of the next test"]
fn a_flow_that_signals_itself() {
    std::thread::spawn(|| ()).join().unwrap();
    let (state, before) = (tempfile::tempdir().unwrap(), caught());
    let stats =
        run_until_stopped(&Options::default().with_state(state.path().to_str().unwrap()), || {
            let kill = format!("kill -TERM {}", std::process::id());
            std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
        });
    assert_eq!((stats.has_finished, caught()), (false, before));
}

#[test]
#[cfg(target_os = "linux")]
fn the_signal_handlers_go_when_the_run_ends() {
    let mut program = std::process::Command::new(std::env::current_exe().unwrap());
    let output = program.args(["--ignored", "a_flow_that_signals_itself"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn a_channel_that_closes_after_a_stop_does_not_finish_the_job() {
    let (state, handle) = (tempfile::tempdir().unwrap(), StopHandle::default());
    let options = Options::default().with_state(state.path().to_str().unwrap());
    let (flow, (sender, receiver)) = (Flow::new(), channel());
    sender.send(1i64).unwrap();
    let (sender, own) = (std::sync::Mutex::new(Some(sender)), handle.clone());
    let clock = Clock::event(|n: &i64| EventTime(*n), Duration::ZERO);
    flow.channel("numbers", receiver, clock).for_each("out", move |_| {
        own.stop();
        sender.lock().unwrap().take();
    });
    assert!(!flow.run(&options.with_stop(handle)).unwrap().has_finished);
}
