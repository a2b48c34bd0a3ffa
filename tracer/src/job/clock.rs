//! How well this host knows the time of day.

use crate::event::Nanos;

/// The most that this host's wall clock may be wrong, if a time daemon keeps the kernel informed.
pub fn wall_clock_error() -> Option<Nanos> {
    // SAFETY: `timex` is plain data, for which zeros are valid. With no mode bit set, the call only fills it in.
    let (state, clock) = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut clock), clock)
    };
    let is_synchronised = state >= 0 && state != libc::TIME_ERROR;
    u64::try_from(clock.maxerror).ok().filter(|_| is_synchronised).map(|micros| micros.saturating_mul(1000))
}
