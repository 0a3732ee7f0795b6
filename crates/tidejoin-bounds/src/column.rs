//! The sides of a join, and its time columns.

use std::ops;

/// One of the two inputs of a join. It indexes any array of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The input written first.
    Left,
    /// The input written second.
    Right,
}

impl Side {
    /// Left, then right.
    pub const BOTH: [Side; 2] = [Side::Left, Side::Right];

    /// The opposite side.
    #[must_use]
    pub fn other(self) -> Side {
        match self {
            Side::Left => Side::Right,
            Side::Right => Side::Left,
        }
    }
}

impl<T> ops::Index<Side> for [T; 2] {
    type Output = T;
    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> ops::IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}

/// A time column. Use it only with the [`Solver`](crate::Solver) that declared it: another may panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Column(pub(crate) usize);

#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub name: String,
    pub side: Option<Side>,
    pub lag: Option<i64>,
    pub tick: i64,
    pub never_null: bool,
}
