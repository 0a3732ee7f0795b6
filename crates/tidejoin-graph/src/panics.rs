//! Turns panics into errors, so that a panic ends the whole job and not just one thread.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, UnwindSafe};
use std::sync::Once;

use tidejoin_operators::{Error, Result};

thread_local! {
    static IS_EXPECTED: Cell<bool> = const { Cell::new(false) };
}

fn message_of<T>(run: impl FnOnce() -> T + UnwindSafe) -> Result<T, String> {
    panic::catch_unwind(run).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message").into()
    })
}

/// Turns a panic, which can only come from users' code or a bug, into an error.
pub fn catch_panic(run: impl FnOnce() -> Result<()> + UnwindSafe) -> Result<()> {
    message_of(run).unwrap_or_else(|text| Err(Error::failed(format!("a thread panicked: {text}"))))
}

/// Calls a library that panics on some bad input, and returns the panic's message without printing
/// it. After a panic, the data that `run` was working on must not be used.
pub fn contain_panic<T>(run: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_EXPECTED.get() {
                print(panic);
            }
        }));
    });
    let was_expected = IS_EXPECTED.replace(true);
    let outcome = message_of(AssertUnwindSafe(run));
    IS_EXPECTED.set(was_expected);
    outcome
}
