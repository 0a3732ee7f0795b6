//! The language in which a join predicate is put to the solver.
//!
//! It has SQL's logic: a term is null if a column in it is, a comparison with null is neither
//! true nor false, and rows match only where the predicate is true.

use std::ops;

use crate::Column;

/// A number computed from the columns of a pair of rows. Times count in nanoseconds.
///
/// Build one from a [`Column`] or an `i64` with `+`, `-`, `*`, `/` and the methods here.
/// Arithmetic is exact: division does not round.
#[derive(Clone, Debug)]
pub struct Term(pub(crate) Value);

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Column(Column),
    Constant(i64),
    Sum(Box<[Value; 2]>),
    Product(Box<[Value; 2]>),
    Quotient(Box<[Value; 2]>),
    Abs(Box<Value>),
    Floor(Box<Value>, i64),
    Truncate(Box<Value>),
    Months(Box<Value>, i32),
    Near(Box<Value>, i64, i64),
    Unknown,
}

impl Term {
    /// A value that the solver is told nothing about. It may be null.
    pub fn unknown() -> Self {
        Self(Value::Unknown)
    }

    /// The absolute value.
    pub fn abs(self) -> Self {
        Self(Value::Abs(Box::new(self.0)))
    }

    /// Rounded down to a multiple of `unit`, counted from any origin, as `date_trunc` does. For a
    /// unit whose length varies, such as a month, give its greatest length.
    pub fn floor(self, unit: i64) -> Self {
        Self(Value::Floor(Box::new(self.0), unit))
    }

    /// Rounded towards zero to a whole number, as a cast to an integer does.
    pub fn truncate(self) -> Self {
        Self(Value::Truncate(Box::new(self.0)))
    }

    /// This time moved by calendar months in UTC, to the month's last day if it is too short.
    pub fn plus_months(self, months: i32) -> Self {
        Self(Value::Months(Box::new(self.0), months))
    }

    /// Some value from `self + min` to `self + max`: any function whose error is known.
    pub fn near(self, min: i64, max: i64) -> Self {
        Self(Value::Near(Box::new(self.0), min, max))
    }

    /// `self <= other`
    pub fn at_most(self, other: impl Into<Term>) -> Predicate {
        Predicate(Test::AtMost(self.0, other.into().0))
    }

    /// `self >= other`
    pub fn at_least(self, other: impl Into<Term>) -> Predicate {
        other.into().at_most(self)
    }

    /// `self < other`
    pub fn less_than(self, other: impl Into<Term>) -> Predicate {
        !self.at_least(other)
    }

    /// `self > other`
    pub fn greater_than(self, other: impl Into<Term>) -> Predicate {
        !self.at_most(other)
    }

    /// `self = other`
    pub fn equals(self, other: impl Into<Term>) -> Predicate {
        let other = other.into();
        self.between(other.clone(), other)
    }

    /// `self BETWEEN low AND high`
    pub fn between(self, low: impl Into<Term>, high: impl Into<Term>) -> Predicate {
        Predicate::all([self.clone().at_least(low), self.at_most(high)])
    }
}

impl From<Column> for Term {
    fn from(column: Column) -> Self {
        Self(Value::Column(column))
    }
}

impl From<i64> for Term {
    fn from(constant: i64) -> Self {
        Self(Value::Constant(constant))
    }
}

impl<T: Into<Term>> ops::Add<T> for Term {
    type Output = Term;
    fn add(self, other: T) -> Term {
        Term(Value::Sum(Box::new([self.0, other.into().0])))
    }
}

impl<T: Into<Term>> ops::Sub<T> for Term {
    type Output = Term;
    fn sub(self, other: T) -> Term {
        self + -other.into()
    }
}

impl<T: Into<Term>> ops::Mul<T> for Term {
    type Output = Term;
    fn mul(self, other: T) -> Term {
        Term(Value::Product(Box::new([self.0, other.into().0])))
    }
}

impl<T: Into<Term>> ops::Div<T> for Term {
    type Output = Term;
    fn div(self, other: T) -> Term {
        Term(Value::Quotient(Box::new([self.0, other.into().0])))
    }
}

impl ops::Neg for Term {
    type Output = Term;
    fn neg(self) -> Term {
        self * -1
    }
}

/// A condition on a pair of rows. Build one by comparing [`Term`]s, and negate it with `!`.
#[derive(Clone, Debug)]
pub struct Predicate(pub(crate) Test);

#[derive(Clone, Debug)]
pub(crate) enum Test {
    AtMost(Value, Value),
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    Unknown,
}

impl Predicate {
    /// A condition that the solver is told nothing about.
    pub fn unknown() -> Self {
        Self(Test::Unknown)
    }

    /// `AND`. With no parts it is true.
    pub fn all(parts: impl IntoIterator<Item = Predicate>) -> Self {
        Self(Test::All(parts.into_iter().map(|part| part.0).collect()))
    }

    /// `OR`. With no parts it is false.
    pub fn any(parts: impl IntoIterator<Item = Predicate>) -> Self {
        Self(Test::Any(parts.into_iter().map(|part| part.0).collect()))
    }
}

impl ops::Not for Predicate {
    type Output = Predicate;
    fn not(self) -> Predicate {
        Predicate(Test::Not(Box::new(self.0)))
    }
}
