//! A target's file tree, in which links lead where they would for the target.
//!
//! Paths are walked one name at a time. Unlike `openat2`, that works on every kernel, gives the path with its
//! links resolved, and lets each folder on the way be checked against the target's credentials.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use cuspy_symbols::fd;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;

use super::access::{Credentials, ENTER, READ};
use crate::shortage::noted;

/// The kernel's limit.
const MAX_LINKS: u32 = 40;
const MAX_LISTED: usize = 100_000;

#[derive(Debug)]
pub(super) struct Root {
    top: File,
    /// Where relative paths start.
    cwd: PathBuf,
    pub(super) user: Credentials,
}

/// A file that was reached but not opened: opening a device or a FIFO has effects.
#[derive(Debug)]
pub(super) struct Entry {
    handle: File,
    pub(super) real_path: PathBuf,
    pub(super) metadata: Metadata,
    /// Whether the target may not enter some folder on the path.
    path_denied: bool,
}

impl Root {
    pub(super) fn open(path: &Path, cwd: PathBuf, user: Credentials) -> io::Result<Self> {
        let top = OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path)?;
        Ok(Root { top, cwd, user })
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<Entry> {
        let mut ahead = steps(&self.cwd.join(path));
        // The working directory is not checked: a process may be in a folder that it could not reach by its path.
        let mut given = if path.is_relative() { steps(&self.cwd).len() } else { 0 };
        let mut walked: Vec<(OsString, File)> = Vec::new();
        let (mut links, mut path_denied) = (0, false);
        while let Some(name) = ahead.pop() {
            let folder = walked.last().map_or(&self.top, |(_, handle)| handle);
            path_denied |= given == 0 && self.user.denied(folder, &folder.metadata()?, ENTER);
            given = given.saturating_sub(1);
            if name == ".." {
                walked.pop();
                continue;
            }
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let handle = File::from(noted(openat(folder, name.as_os_str(), flags, Mode::empty()))?);
            if !handle.metadata()?.is_symlink() {
                walked.push((name, handle));
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::ELOOP.into());
            }
            let target = PathBuf::from(readlinkat(&handle, "")?);
            if target.is_absolute() {
                walked.clear();
            }
            ahead.extend(steps(&target));
        }
        let real_path = walked.iter().fold(PathBuf::from("/"), |path, (name, _)| path.join(name));
        let handle = walked.pop().map_or_else(|| noted(self.top.try_clone()), |(_, handle)| Ok(handle))?;
        Ok(Entry { metadata: handle.metadata()?, handle, real_path, path_denied })
    }

    pub(super) fn exists(&self, path: &str) -> bool {
        self.find(Path::new(path)).is_ok()
    }

    /// Whether `path` itself is a link, wherever it leads.
    pub(super) fn is_link(&self, path: &Path) -> bool {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
        self.find(folder).is_ok_and(|folder| readlinkat(&folder.handle, name).is_ok())
    }

    /// The names in `folder` that start with `prefix`, sorted.
    pub(super) fn list(&self, folder: &Path, prefix: &str) -> Vec<String> {
        let entries = self.find(folder).and_then(|folder| noted(fs::read_dir(fd::path(&folder.handle))));
        let entries = entries.into_iter().flatten().map_while(Result::ok).take(MAX_LISTED);
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }

    pub(super) fn denied(&self, entry: &Entry, wanted: u32) -> bool {
        entry.path_denied || self.user.denied(&entry.handle, &entry.metadata, wanted)
    }

    /// Opens a regular file that the target may read.
    pub(super) fn read(&self, entry: &Entry) -> io::Result<File> {
        if self.denied(entry, READ) {
            return Err(Errno::EACCES.into());
        }
        if !entry.metadata.is_file() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // O_NONBLOCK: do not wait for another process to give up a lease.
        noted(OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(fd::path(&entry.handle)))
    }
}

/// The components of `path` in reverse order, so that `pop` gives the next one.
fn steps(path: &Path) -> Vec<OsString> {
    let is_step = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(is_step).map(|part| part.as_os_str().to_owned()).collect()
}
