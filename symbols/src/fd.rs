//! Names an open descriptor, for the system calls that take only a path.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

/// A path that leads to the open `file` for as long as it stays open, even if it is renamed or deleted.
pub fn path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}
