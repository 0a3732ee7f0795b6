//! Tells a codec whether its bytes are for another process of this run, or are to be stored.
//!
//! serde has no way to pass that along, so it is a flag of the thread.

use std::cell::Cell;

thread_local! {
    static IS_ON_WIRE: Cell<bool> = const { Cell::new(false) };
}

/// Whether the bytes now being written or read pass between two processes of one run.
pub fn is_on_wire() -> bool {
    IS_ON_WIRE.get()
}

pub(crate) fn on_wire<T>(code: impl FnOnce() -> T) -> T {
    struct Reset(bool);
    impl Drop for Reset {
        fn drop(&mut self) {
            IS_ON_WIRE.set(self.0);
        }
    }
    let _reset = Reset(IS_ON_WIRE.replace(true));
    code()
}
