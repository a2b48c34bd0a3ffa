//! Repeats a system call that has failed. The helper acts on what a failure seems to mean, such as "this address is
//! not mapped", and a wrong guess can kill the target. So it believes only a failure that lasts.

use std::{io, time::Duration};

use nix::time::{ClockId, ClockNanosleepFlags, clock_nanosleep};

const ATTEMPTS: usize = 5;

pub fn retry<T, E: Into<io::Error>>(mut call: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    for _ in 1..ATTEMPTS {
        match call().map_err(Into::into) {
            Ok(value) => return Ok(value),
            // The kernel may reclaim some memory meanwhile.
            Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => pause(),
            Err(_) => {}
        }
    }
    call().map_err(Into::into)
}

/// Sleeps for a millisecond. Unlike `thread::sleep`, this does not panic if the system call fails.
pub fn pause() {
    let length = Duration::from_millis(1).into();
    let _ = clock_nanosleep(ClockId::CLOCK_MONOTONIC, ClockNanosleepFlags::empty(), &length);
}
