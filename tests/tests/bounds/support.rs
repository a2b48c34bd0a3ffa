//! Runs cuspy in a folder of its own, and measures what it uses.

#[allow(dead_code, reason = "each test binary uses a part")]
#[path = "../capture/support/inspect.rs"]
mod inspect;
#[allow(dead_code, reason = "each test binary uses a part")]
#[path = "../capture/support/process.rs"]
mod process;

use std::cell::Cell;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use cuspy_tests::cli::{self, Backend};
pub use cuspy_tests::sim::Sim;
use cuspy_tests::stress;
pub use process::*;

/// The most that cuspy may have resident, in the cases at full size.
const MAX_MIB: i64 = 300;

pub struct Folder {
    folder: tempfile::TempDir,
    started: Cell<u32>,
}

impl Folder {
    pub fn new() -> Self {
        Folder { folder: cli::scratch(), started: 0.into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&self, command: &mut Command) -> Running {
        let number = self.started.replace(self.started.get() + 1);
        let streams = ["out", "err"].map(|stream| self.path(&format!("{number}.{stream}")));
        Running::start(command.current_dir(self.folder.path()), streams)
    }
}

/// Waits for the end of `cuspy`, and gives its exit status. At full size, prints what it used and checks its memory.
#[track_caller]
pub fn measured(what: &str, cuspy: &mut Running) -> Option<i32> {
    // SAFETY: both structures are plain data, for which zeros are valid, and they outlive the call. `WNOWAIT` leaves the
    // process for `cuspy` to reap. The C library's `waitid` lacks the last argument.
    let usage = unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        let (pid, flags) = (cuspy.pid(), libc::WEXITED | libc::WNOWAIT);
        assert_eq!(libc::syscall(libc::SYS_waitid, libc::P_PID, pid, &mut info, flags, &mut usage), 0);
        usage
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let (mib, cpu) = (usage.ru_maxrss >> 10, time(usage.ru_utime) + time(usage.ru_stime));
    stress::figures(format_args!("{what}: peak {mib} MiB, {cpu:.1?} of CPU"));
    assert_within_limit(what, mib);
    cuspy.wait().code()
}

/// Checks the peak so far of a cuspy that still runs. [`measured`] gives a launched command's peak if that is higher.
pub fn measured_alone(what: &str, cuspy: &Running) {
    let mib = inspect::status(cuspy.pid(), "VmHWM").trim_end_matches(" kB").parse::<i64>().unwrap() >> 10;
    stress::figures(format_args!("{what}: peak {mib} MiB"));
    assert_within_limit(what, mib);
}

fn assert_within_limit(what: &str, mib: i64) {
    assert!(!stress::is_on() || mib < MAX_MIB, "{what} took {mib} MiB");
}
