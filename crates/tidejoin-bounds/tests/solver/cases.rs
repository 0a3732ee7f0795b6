//! Predicates whose bounds are known.

use tidejoin_bounds::{
    Column, EventTime, Predicate, Range, Retention, Side, Solver, Term, Unbounded,
};

const MS: i64 = 1_000_000;
const SECOND: i64 = 1_000 * MS;
const DAY: i64 = 86_400 * SECOND;

fn event_time(solver: &mut Solver, name: &str, side: impl Into<Option<Side>>) -> Column {
    let column = solver.column(name, side);
    solver.watermark(column, 0);
    solver.resolution(column, MS);
    column
}

fn streams() -> (Solver, Column, Column) {
    let mut solver = Solver::new();
    let a = event_time(&mut solver, "a", Side::Left);
    let b = event_time(&mut solver, "b", Side::Right);
    (solver, a, b)
}

fn range(predicate: impl Fn(Term, Term) -> Predicate) -> Range {
    let (solver, a, b) = streams();
    solver.solve(&predicate(a.into(), b.into())).range(a, b)
}

#[test]
fn a_strict_bound_loses_one_tick() {
    let found =
        range(|a, b| Predicate::all([b.clone().at_least(a.clone()), b.less_than(a + SECOND)]));
    assert_eq!(found, Range::new(0, SECOND - MS));
}

#[test]
fn epoch_seconds_and_abs() {
    let found = range(|a, b| (a / SECOND - b / SECOND).abs().at_most(Term::from(5) * 2));
    assert_eq!(found, Range::new(-10 * SECOND, 10 * SECOND));
}

#[test]
fn truncation_is_widest_around_zero() {
    let found = range(|a, b| (a / SECOND).truncate().equals((b / SECOND).truncate()));
    assert_eq!(found, Range::new(MS - 2 * SECOND, 2 * SECOND - MS));
}

#[test]
fn the_same_minute() {
    let found = range(|a, b| a.floor(60 * SECOND).equals(b.floor(60 * SECOND)));
    assert_eq!(found, Range::new(MS - 60 * SECOND, 60 * SECOND - MS));
}

#[test]
fn months_take_their_shortest_and_longest() {
    for (months, fewest, most) in
        [(1, 28, 31), (-1, -31, -28), (2, 59, 62), (12, 365, 366), (0, 0, 0)]
    {
        let found = range(|a, b| b.equals(a.plus_months(months)));
        assert_eq!(found, Range::new(fewest * DAY, most * DAY), "{months} months");
    }
}

#[test]
fn an_empty_range_keeps_nothing() {
    let (solver, a, b) = streams();
    let bounds = solver.solve(&Term::from(b).between(Term::from(a) + SECOND, a));
    assert_eq!(bounds.retention(Side::Left), Retention::Nothing);
    assert_eq!(bounds.state_watermark(Side::Right, EventTime(0)), Ok((b, EventTime::END)));
}

#[test]
fn a_bound_in_the_row_itself() {
    let (mut solver, a, b) = streams();
    let expires = solver.column("expires", Side::Left);
    let bounds = solver.solve(&Term::from(b).between(a, expires));
    assert_eq!(bounds.times(), Some([a, b]));
    assert!(matches!(bounds.retention(Side::Left), Retention::Until { by_row: true, .. }));
    assert_eq!(bounds.state_watermark(Side::Left, EventTime(7)), Ok((expires, EventTime(7))));
    assert_eq!(bounds.row_limits(Side::Left)[0].column, expires);
    assert_eq!((bounds.output_lag(a, false), bounds.output_lag(b, false)), (None, Some(0)));
}

#[test]
fn bounds_pass_through_a_third_input() {
    let (mut solver, a, b) = streams();
    let c = event_time(&mut solver, "c", None);
    let chain = [Term::from(a).at_most(b), Term::from(c).between(b, Term::from(a) + SECOND)];
    assert_eq!(solver.solve(&Predicate::all(chain)).range(a, b), Range::new(0, SECOND));
}

#[test]
fn assumptions_do_not_chain_through_a_null() {
    let (mut solver, a, b) = streams();
    let middle = solver.column("middle", None);
    solver.assume(a, middle, Range::new(0, MS));
    solver.assume(middle, b, Range::new(0, MS));
    assert_eq!(solver.solve(&Predicate::all([])).range(a, b), Range::ANY);
    solver.never_null(middle);
    assert_eq!(solver.solve(&Predicate::all([])).range(a, b), Range::new(0, 2 * MS));
}

#[test]
fn a_missing_watermark_is_named() {
    let mut solver = Solver::new();
    let a = event_time(&mut solver, "a", Side::Left);
    let b = solver.column("b", Side::Right);
    let why = solver.solve(&Term::from(a).equals(b)).state_watermark(Side::Left, EventTime(0));
    assert_eq!(why, Err(Unbounded::NoWatermark(b, "b".into())));
}

#[test]
fn output_lag_follows_the_range() {
    let (mut solver, a, b) = streams();
    solver.watermark(b, SECOND);
    let bounds =
        solver.solve(&Term::from(b).between(Term::from(a) - 2 * MS, Term::from(a) + 5 * MS));
    assert_eq!(bounds.output_lag(a, true), Some(SECOND + 5 * MS));
    assert_eq!(bounds.output_lag(b, false), Some(SECOND));
}

#[test]
fn a_range_proves_only_what_it_implies() {
    let (mut solver, a, b) = streams();
    solver.assume(a, b, Range::new(0, SECOND));
    let within = |limit| (Term::from(a) - b).abs().at_most(limit);
    assert!(!solver.proves(&within(SECOND)), "a null makes it untrue");
    solver.never_null(a);
    solver.never_null(b);
    assert!(solver.proves(&within(SECOND)));
    assert!(!solver.proves(&within(SECOND - 1)));
    assert!(!solver.proves(&Predicate::all([within(SECOND), Predicate::unknown()])));
}

#[test]
fn huge_offsets_saturate_or_widen() {
    let found = range(|a, b| b.between(a.clone() - i64::MAX - i64::MAX, a + i64::MAX + i64::MAX));
    assert_eq!(found, Range::ANY);
    let found = range(|a, b| b.at_most(a * i64::MAX * i64::MAX * i64::MAX));
    assert_eq!(found, Range::ANY);
}

#[test]
fn a_predicate_with_countless_alternatives_is_widened() {
    let found = range(|a, b| {
        let gap = b - a;
        let holes = (1..20_000).map(|i| !gap.clone().equals(2 * i * MS));
        Predicate::all([gap.clone().between(0, DAY)].into_iter().chain(holes))
    });
    assert_eq!(found, Range::new(0, DAY));
}

#[test]
fn spans_that_overlap_are_joined_by_their_starts() {
    let (mut solver, a, b) = streams();
    let (a_end, b_end) = (solver.column("a.end", Side::Left), solver.column("b.end", Side::Right));
    let overlap = Predicate::all([Term::from(a).at_most(b_end), Term::from(b).at_most(a_end)]);
    let bounds = solver.solve(&overlap).with_spans();
    assert_eq!(bounds.times(), Some([a, b]));
    for (side, end) in [(Side::Left, a_end), (Side::Right, b_end)] {
        assert_eq!(bounds.row_limits(side)[0].column, end);
        assert!(
            matches!(bounds.retention(side), Retention::Until { column, keep: 0, .. } if column == end)
        );
    }
}
