//! The solver against known answers and against brute force.

mod cases;
mod random;
