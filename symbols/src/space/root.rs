//! A target's root directory, for finding its debug files. It stays open, so it outlives the process.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::Mode;

use super::open::reopen;

#[derive(Debug)]
pub(crate) struct Root(File);

impl Root {
    pub(super) fn of(task: u32) -> io::Result<Self> {
        Root::at(&format!("/proc/{task}/root"))
    }

    pub(crate) fn own() -> Option<Self> {
        Root::at("/").ok()
    }

    /// Bytes that are the same for two roots only if they are the same directory of the same mount. They come from
    /// /proc, because `stat` would wait for a stalled file system.
    pub(super) fn identity(&self) -> io::Result<Vec<u8>> {
        let mount_and_inode = fs::read(format!("/proc/self/fdinfo/{}", self.0.as_raw_fd()))?;
        let path = fs::read_link(crate::fd::path(&self.0))?;
        Ok([&mount_and_inode, path.as_os_str().as_bytes()].concat())
    }

    /// Opens the regular file at `path`, with links followed as the target would follow them.
    pub(crate) fn open(&self, path: &Path) -> Option<File> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let handle =
            match openat2(&self.0, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_IN_ROOT)) {
                // Before Linux 5.6, or under a seccomp filter as old. An absolute link then starts from our root.
                Err(Errno::ENOSYS | Errno::EPERM) => {
                    openat(&self.0, path.strip_prefix("/").ok()?, flags, Mode::empty())
                }
                result => result,
            };
        let handle = File::from(handle.ok()?);
        reopen(&handle, &handle.metadata().ok()?).ok()
    }

    fn at(path: &str) -> io::Result<Self> {
        OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path).map(Root)
    }
}
