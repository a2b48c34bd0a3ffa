//! Keeps the thread that drains calls ahead of the threads that make them.
//!
//! With more busy threads than CPUs, the draining thread's fair share is less than it needs, and calls would be lost. A
//! higher priority gives it no more CPU time, only sooner.

const NICE: i32 = -15;

/// Raises the calling thread's priority if that is allowed. Threads and processes that it starts do not inherit the
/// priority.
pub fn raise() {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: these calls take plain numbers, and a pointer to a structure that outlives them.
    unsafe {
        let is_ordinary = libc::sched_getscheduler(0) == libc::SCHED_OTHER;
        if is_ordinary
            && libc::sched_setscheduler(0, libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK, &parameters) == 0
        {
            libc::setpriority(libc::PRIO_PROCESS, 0, NICE);
        }
    }
}
