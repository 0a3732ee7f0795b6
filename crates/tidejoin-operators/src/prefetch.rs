//! Asks for memory ahead of its use, so that many cache misses overlap.

/// Hints that `value` will soon be read. It changes no result, and on other processors it does
/// nothing.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // A value can lie across cache lines, and a miss on any one of them stalls the reader.
        let last = size_of::<T>() - align_of::<T>().min(size_of::<T>());
        for offset in (0..last).step_by(64).chain([last]) {
            // SAFETY: a prefetch never faults, and SSE is part of every x86-64 processor.
            unsafe {
                _mm_prefetch::<_MM_HINT_T0>(
                    std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset),
                )
            };
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
