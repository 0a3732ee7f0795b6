//! State beyond memory: one budget for the process, and a wrapper that keeps any keyed operator
//! within it.

mod memory;
mod partition;
mod saving;
mod spilled;
mod spilling;

pub use memory::{Account, Disk, Memory};
pub use spilling::Spilling;
