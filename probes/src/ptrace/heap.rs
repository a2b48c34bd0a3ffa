//! Keeps enough heap in hand to clean up with. A failed allocation aborts a Rust program, and an aborted helper
//! would leave its breakpoints behind.

/// Far more than the helper allocates between two checks, or to detach. Pages that are not used cost nothing.
const RESERVE: usize = 8 << 20;

/// Makes the allocator keep all that it gets from the kernel, in one heap for every thread.
pub fn keep_freed_memory() {
    // SAFETY: these calls only set the allocator's parameters.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, -1);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Whether `bytes` and the reserve can be allocated. If so, allocating them later takes no system call.
pub fn has_room(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let fits = trial.try_reserve_exact(RESERVE.saturating_add(bytes)).is_ok();
    std::hint::black_box(trial);
    fits
}
