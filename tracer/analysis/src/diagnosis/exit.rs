//! How a process ended, decoded from a Linux wait status.

const SIGHUP: i32 = 1;
const SIGINT: i32 = 2;
const SIGILL: i32 = 4;
const SIGABRT: i32 = 6;
const SIGBUS: i32 = 7;
const SIGFPE: i32 = 8;
const SIGSEGV: i32 = 11;
const SIGALRM: i32 = 14;
const SIGTERM: i32 = 15;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
    Unknown,
}

#[doc(hidden)]
impl ExitStatus {
    pub fn of(wait_status: Option<i32>) -> Self {
        let Some(status) = wait_status else { return ExitStatus::Unknown };
        // The low seven bits hold the signal, and 0x7f there means a stop.
        match status & 0x7f {
            0 | 0x7f => ExitStatus::Code(status >> 8 & 0xff),
            signal => ExitStatus::Signal(signal),
        }
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, ExitStatus::Code(0) | ExitStatus::Unknown)
    }

    pub fn is_crash(self) -> bool {
        matches!(self, ExitStatus::Signal(SIGSEGV | SIGBUS | SIGABRT | SIGILL | SIGFPE))
    }

    /// Whether the signal is one with which launchers, schedulers and people end a whole job.
    pub fn is_cancellation(self) -> bool {
        matches!(self, ExitStatus::Signal(SIGTERM | SIGINT | SIGHUP | SIGALRM))
    }
}

#[cfg(test)]
mod tests {
    use super::ExitStatus::{self, *};

    #[test]
    fn wait_statuses_are_decoded_with_or_without_a_core_dump() {
        let statuses = [Some(0), Some(255 << 8), Some(9), Some(0x80 | 11), None];
        assert_eq!(statuses.map(ExitStatus::of), [Code(0), Code(255), Signal(9), Signal(11), Unknown]);
    }
}
