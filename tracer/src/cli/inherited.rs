//! The descriptors that cuspy was started with, and that are meant for the command that it launches.
//!
//! A command may close one to release a lock or to end a pipe. That has no effect while cuspy holds a copy.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// Those above standard error. Dropping this closes them.
pub struct Inherited(Vec<OwnedFd>);

impl Inherited {
    /// Whatever cuspy opens itself closes on exec, which tells the two kinds apart.
    pub fn take() -> Self {
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let open = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
        // SAFETY: the call only reads a descriptor's flags.
        let inherited =
            open.filter(|&fd| fd > libc::STDERR_FILENO && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0);
        // SAFETY: it is open, and nothing in this process owns it.
        Inherited(inherited.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect())
    }

    /// Closes them, and standard input too, once the command has its own copies.
    ///
    /// A POSIX lock stays with cuspy, since a child does not inherit one, and closing any descriptor of its file would
    /// release it. So with such a lock, all stay open.
    pub fn leave_to_command(self) {
        let has_lock = |fd| {
            fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).is_ok_and(|info| info.contains(" POSIX "))
        };
        if self.0.iter().map(AsRawFd::as_raw_fd).chain([libc::STDIN_FILENO]).any(has_lock) {
            return std::mem::forget(self);
        }
        drop(self.0);
        let _ = File::open("/dev/null").map(nix::unistd::dup2_stdin);
    }
}
