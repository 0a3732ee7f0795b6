//! Hides the latency of many requests.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tidejoin_operators::Result;

const MOST_THREADS: usize = 32;

/// Calls `work`, which mostly waits, for many items at once. The results are in order.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let items = Vec::from_iter(items);
    let (helpers, queue) =
        (items.len().min(MOST_THREADS), Mutex::new(items.into_iter().enumerate()));
    let (results, has_failed) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let next = || queue.lock().next().filter(|_| !has_failed.load(Ordering::Relaxed));
    let serve = || {
        while let Some((index, item)) = next() {
            let result = work(item);
            has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
            results.lock().push((index, result));
        }
    };
    std::thread::scope(|scope| {
        // It is only slower without a helper.
        (1..helpers).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, serve)));
        serve();
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
