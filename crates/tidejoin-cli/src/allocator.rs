//! How soon mimalloc gives freed memory back to the system.

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Waits a second, where the default is 10 ms. Giving a part of a huge page back splits it, and a growing
/// state soon wants the memory again. It must be called before any other thread starts.
#[expect(unsafe_code)]
pub fn keep_freed_memory_longer() {
    // SAFETY: The call takes no pointer, and no other thread reads the options yet.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 1_000) };
}

#[test]
#[expect(unsafe_code)]
fn the_option_is_the_one_whose_default_is_ten() {
    // SAFETY: The call takes no pointer, and no test sets an option.
    let around =
        [-1, 0, 1].map(|step| unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY + step) });
    assert_eq!(around.map(|value| value == 10), [false, true, false]);
}
