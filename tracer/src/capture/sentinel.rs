//! Tells a signal that was sent to cuspy alone from one sent to its whole process group or cgroup.
//!
//! The kernel does not say how a signal was addressed. A launched command has already received a signal sent to the
//! group, and must not get it twice.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use cuspy_probes::Helper;
use nix::sys::signal::{SigSet, Signal};
use procfs::process::Process;

/// How long a sender is given to signal every process of a group or cgroup.
const SENDING: Duration = Duration::from_millis(50);

/// An idle child of cuspy that blocks every signal, so that any signal sent to it stays pending and shows in `/proc`.
pub struct SignalSentinel {
    helper: Helper,
    child: Option<Child>,
}

impl SignalSentinel {
    /// `helper` may be any program that waits for the end of its standard input.
    pub fn new(helper: &Helper) -> Self {
        let mut command = Command::new(&helper.program);
        command.args(&helper.args).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: setting the signal mask is one system call.
        unsafe { command.pre_exec(|| Ok(SigSet::all().thread_block()?)) };
        SignalSentinel { helper: helper.clone(), child: command.spawn().ok() }
    }

    /// Whether the sentinel was sent `signal` too. If so, a fresh process replaces it, since a pending signal cannot be
    /// cleared.
    pub fn saw(&mut self, signal: Signal) -> bool {
        std::thread::sleep(SENDING);
        let status =
            self.child.as_ref().and_then(|child| Process::new(child.id() as i32).ok()?.status().ok());
        let saw = status.is_some_and(|status| status.shdpnd & 1 << (signal as i32 - 1) != 0);
        if saw {
            *self = SignalSentinel::new(&self.helper);
        }
        saw
    }
}

impl Drop for SignalSentinel {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
