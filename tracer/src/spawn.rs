//! Starts a child that the terminal's signals do not reach.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// Starts the command in a process group of its own, with the terminal's stop signals blocked.
///
/// The child is in cuspy's group for a moment. If Ctrl-Z reached it then, it would stop before its exec, where `fg` does
/// not continue it. cuspy would wait for that exec and never stop, and so the shell would not get its terminal back.
pub(crate) fn in_own_group(command: &mut Command) -> io::Result<Child> {
    let stops = SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]);
    let before = stops.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let child = command.process_group(0).spawn();
    before.thread_set_mask()?;
    child
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    #[test]
    fn the_child_cannot_be_stopped_by_the_terminal_and_the_caller_still_can() {
        let mut command = Command::new("grep");
        command.args(["SigBlk", "/proc/self/status"]).stdout(Stdio::piped());
        let output = in_own_group(&mut command).unwrap().wait_with_output().unwrap();
        let mask = String::from_utf8(output.stdout).unwrap().replace("SigBlk:", "");
        assert_eq!(u64::from_str_radix(mask.trim(), 16).unwrap() >> (libc::SIGTSTP - 1) & 7, 7);
        assert!(!SigSet::thread_get_mask().unwrap().contains(Signal::SIGTSTP));
    }
}
