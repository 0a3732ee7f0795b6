//! Room for the recursion of planning.

use tidejoin_operators::{Error, Result};

/// Planning recurses on the depth of a query, in code that may be built without optimisation.
const PLANNING_STACK_BYTES: usize = 128 << 20;

pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(PLANNING_STACK_BYTES).spawn_scoped(scope, work);
        thread
            .map_err(Error::failed)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
