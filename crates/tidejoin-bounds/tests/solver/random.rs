//! Random predicates, evaluated on every small assignment of their columns.

use std::rc::Rc;

use fastrand::Rng;
use tidejoin_bounds::{Column, EventTime, Predicate, Range, Side, Solver, Term};

type Row = [Option<i64>; 3];
/// A term or a predicate, with the plain function that it stands for.
type Twin<T, V> = (T, Rc<dyn Fn(&Row) -> Option<V>>);

struct Generator {
    rng: Rng,
    columns: [Column; 3],
    /// Whether to go beyond comparisons of two columns at a constant offset.
    wild: bool,
}

impl Generator {
    fn column(&self, i: usize) -> Twin<Term, f64> {
        (self.columns[i].into(), Rc::new(move |row| row[i].map(|value| value as f64)))
    }

    fn term(&mut self, depth: u32) -> Twin<Term, f64> {
        if depth == 0 {
            let i = self.rng.usize(..3);
            return self.column(i);
        }
        let (term, value) = self.term(depth - 1);
        let n = self.rng.i64(-4..=4);
        let (x, unit) = (n as f64, n.abs() + 1);
        let (term, f): (Term, Box<dyn Fn(f64) -> f64>) = match self.rng.u8(..9) {
            0 => (term + n, Box::new(move |v| v + x)),
            1 => (term * n, Box::new(move |v| v * x)),
            2 => (term / 2, Box::new(|v| v / 2.0)),
            3 => (term.abs(), Box::new(f64::abs)),
            4 => (term.floor(unit), Box::new(move |v| v - v.rem_euclid(unit as f64))),
            5 => ((term / 4).truncate(), Box::new(|v| (v / 4.0).trunc())),
            6 => (Term::unknown(), Box::new(move |v| v * v - x)),
            _ => {
                let (other, subtract) = self.term(depth - 1);
                return (term - other, Rc::new(move |row| Some(value(row)? - subtract(row)?)));
            }
        };
        (term, Rc::new(move |row| value(row).map(&f)))
    }

    fn comparison(&mut self) -> Twin<Predicate, bool> {
        let (depth, i) = (self.rng.u32(..3), self.rng.usize(..3));
        let j = (i + self.rng.usize(1..3)) % 3;
        let ((a, x), (b, y)) = match self.wild {
            true => (self.term(depth), self.term(depth.min(1))),
            false => (self.column(i), self.column(j)),
        };
        let offset = self.rng.i64(-3..=3);
        let (predicate, holds): (_, fn(&f64, &f64) -> bool) = match self.rng.u8(..5) {
            0 => (a.less_than(b + offset), f64::lt),
            1 => (a.at_most(b + offset), f64::le),
            2 => (a.greater_than(b + offset), f64::gt),
            3 => (a.at_least(b + offset), f64::ge),
            _ => (a.equals(b + offset), f64::eq),
        };
        (predicate, Rc::new(move |row| Some(holds(&x(row)?, &(y(row)? + offset as f64)))))
    }

    fn predicate(&mut self, depth: u32) -> Twin<Predicate, bool> {
        if depth == 0 {
            return self.comparison();
        }
        let ((a, x), (b, y)) = (self.predicate(depth - 1), self.predicate(depth - 1));
        let choice = self.rng.u8(..6);
        let (decisive, negated) = (choice < 2, choice.is_multiple_of(3));
        let joined = if decisive { Predicate::any([a, b]) } else { Predicate::all([a, b]) };
        let holds = move |row: &Row| match (x(row), y(row)) {
            (x, y) if x == Some(decisive) || y == Some(decisive) => Some(decisive != negated),
            (x, y) => x.and(y).map(|_| decisive == negated),
        };
        (if negated { !joined } else { joined }, Rc::new(holds))
    }
}

fn generator(seed: u64, wild: bool) -> (Solver, Generator) {
    let mut solver = Solver::new();
    let sides = [("a", Side::Left), ("b", Side::Right), ("c", Side::Left)];
    let columns = sides.map(|(name, side)| solver.column(name, side));
    solver.watermark(columns[0], 0);
    solver.watermark(columns[1], 0);
    (solver, Generator { rng: Rng::with_seed(seed), columns, wild })
}

#[test]
fn no_row_that_could_match_is_dropped() {
    let values: Vec<_> = (-7..=7).map(Some).chain([None]).collect();
    let mut pruned = 0;
    for seed in 0..1_500 {
        let (solver, mut generator) = generator(seed, seed % 3 != 0);
        let (predicate, holds) = generator.predicate(seed as u32 % 4);
        let (bounds, columns) = (solver.solve(&predicate), generator.columns);
        let at_zero = Side::BOTH.map(|side| bounds.state_watermark(side, EventTime(0)));
        let lags = Side::BOTH.map(|side| bounds.output_lag(columns[side as usize], false));
        let ranges =
            [(0, 1), (2, 1), (0, 2)].map(|(i, j)| (i, j, bounds.range(columns[i], columns[j])));
        pruned += usize::from(!bounds.is_empty() && at_zero[0].is_ok());
        for n in 0..values.len().pow(3) {
            let row = [0, 1, 2].map(|place| values[n / values.len().pow(place) % values.len()]);
            if holds(&row) != Some(true) {
                continue;
            }
            for (i, j, range) in ranges {
                if let Some((from, to)) = row[i].zip(row[j]) {
                    let (low, high) = range.around(EventTime(from));
                    assert!((low..=high).contains(&EventTime(to)), "seed {seed}: {row:?}");
                }
            }
            for side in Side::BOTH {
                let (own, other) = (row[side as usize], row[side.other() as usize]);
                if let Ok((column, state)) = at_zero[side] {
                    let limit = columns.iter().position(|c| *c == column).and_then(|i| row[i]);
                    let (limit, other) = limit.zip(other).expect("compared columns are not null");
                    assert!(limit >= other + state.0, "seed {seed}: {row:?} is dropped early");
                }
                if let (Some(lag), Some(own), Some(other)) = (lags[side], own, other) {
                    assert!(own >= other - lag, "seed {seed}: {row:?} comes out late");
                }
            }
        }
    }
    assert!(pruned > 100, "only {pruned} predicates bounded anything");
}

#[test]
fn constant_offsets_are_not_one_tick_too_loose() {
    // No finite bound can reach this: a shortest path has two edges of at most 4.
    const FAR: i64 = 12;
    for seed in 0..600 {
        let (solver, mut generator) = generator(seed, false);
        let (predicate, holds) = generator.predicate(1 + seed as u32 % 3);
        let matches = |b: &i64| (-20..=20).any(|c| holds(&[0, *b, c].map(Some)) == Some(true));
        let gaps: Vec<_> = (-FAR..=FAR).filter(matches).collect();
        let bounds = solver.solve(&predicate);
        assert_eq!(bounds.is_empty(), gaps.is_empty(), "seed {seed}");
        if !gaps.is_empty() {
            let finite = |gap: Option<&i64>| gap.copied().filter(|gap| gap.abs() < FAR);
            let expected = Range { min: finite(gaps.first()), max: finite(gaps.last()) };
            let [a, b, _] = generator.columns;
            assert_eq!(bounds.range(a, b), expected, "seed {seed}");
        }
    }
}
