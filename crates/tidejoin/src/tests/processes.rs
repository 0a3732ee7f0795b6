//! Flows under `processes`. The test runs itself as the program, since its children start it again.

use crate::{Clock, EventTime, Flow, Options};

#[test]
#[ignore = "it is the program of the next test"]
fn two_flows_of_one_shape() {
    for factor in [1, 1_000] {
        let flow = Flow::new();
        let items = flow.iter(
            "numbers",
            0..4_000i64,
            Clock::event(|n: &i64| EventTime(*n), std::time::Duration::ZERO),
        );
        let more = flow.iter(
            "more",
            0..4_000i64,
            Clock::event(|n: &i64| EventTime(*n), std::time::Duration::ZERO),
        );
        items.merge(&more).filter(move |n| n % factor == 0).for_each("out", |_| ());
        let mut options = Options::default().with_workers(1);
        options.processes = Some(2);
        let stats = flow.run(&options).unwrap();
        assert!(tidejoin_runtime::is_child() || stats.sinks[0].1.written as i64 == 8_000 / factor);
    }
}

#[test]
fn each_child_runs_the_flow_that_it_was_started_for() {
    let mut program = std::process::Command::new(std::env::current_exe().unwrap());
    let output = program.args(["--ignored", "two_flows_of_one_shape"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
