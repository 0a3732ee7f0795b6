//! Which edited flows may resume from a checkpoint.

use super::{Input, nanos};
use crate::{AtEnd, Flow, Gaps, JoinMode, Options, Windows};

#[test]
fn a_flow_with_another_mode_or_windows_or_sides_is_refused() {
    let state = tempfile::tempdir().unwrap();
    let run = |mode, size, is_swapped: bool| {
        let (flow, mut rng) = (Flow::new(), fastrand::Rng::with_seed(0));
        let mut sides = [0, 100].map(|id| Input::random(&mut rng, id).keyed(&flow));
        sides.rotate_left(is_swapped.into());
        let [left, right] = &sides;
        let joined = left.join_interval(right, Gaps::new(nanos(5), nanos(5)), mode).down;
        let side = right.as_list(Windows::fixed(nanos(size)));
        joined
            .map_with_side(Windows::fixed(nanos(10)), &side, |_, _, view| view.len())
            .for_each("out", drop);
        let mut options = Options::default();
        (options.state, options.at_end) =
            (Some(state.path().display().to_string()), AtEnd::Suspend);
        flow.run(&options).map(drop).map_err(|error| error.to_string())
    };
    run(JoinMode::Final, 10, false).unwrap();
    assert!(run(JoinMode::Running, 10, false).unwrap_err().contains("the mode"));
    assert!(run(JoinMode::Final, 100, false).unwrap_err().contains("the windowing"));
    assert!(run(JoinMode::Final, 10, true).unwrap_err().contains("input 1"));
    run(JoinMode::Final, 10, false).unwrap();
}
