//! A panic ends the job with an error, and never only its thread.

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

/// Runs a library that panics at some bad input, and gives such a panic's message without printing it.
/// What `run` was working on must not be used after one.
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
