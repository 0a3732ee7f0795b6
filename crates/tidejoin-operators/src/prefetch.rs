//! Asks for memory ahead of its use, so that many cache misses overlap.
//!
//! A hint changes no result, and on other processors than x86-64 it does nothing.

const LINE_BYTES: usize = 64;
/// Past this, the processor sees by itself that memory is read in order.
const MOST_BYTES: usize = 8 * LINE_BYTES;

#[inline(always)]
#[allow(unsafe_code)]
fn prefetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of every x86-64 processor.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// A value can lie across cache lines, and a miss on any one of them stalls the reader.
#[inline(always)]
fn prefetch_span(start: *const u8, last: usize) {
    let mut offset = 0;
    while offset < last {
        prefetch_line(start.wrapping_add(offset));
        offset += LINE_BYTES;
    }
    prefetch_line(start.wrapping_add(last));
}

/// Hints that `value` will soon be read.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    prefetch_span(std::ptr::from_ref(value).cast(), size_of::<T>().saturating_sub(align_of::<T>()));
}

/// Hints that `values` will soon be read from their start.
#[inline(always)]
pub fn prefetch_start<T>(values: &[T]) {
    if let Some(last) = size_of_val(values).min(MOST_BYTES).checked_sub(1) {
        prefetch_span(values.as_ptr().cast(), last);
    }
}

/// Hints that a value will soon be added after `values`.
#[inline(always)]
pub fn prefetch_end<T>(values: &[T]) {
    prefetch_line(values.as_ptr_range().end.cast());
}
