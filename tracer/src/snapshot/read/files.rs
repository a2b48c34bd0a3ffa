//! Open files, of the target and of the processes that might be at the other end of its waits.
//!
//! A descriptor's link and its `fdinfo` come from the kernel's memory. Nothing here opens the file behind one or
//! asks its file system, which might be the very thing that hangs.

use std::ffi::CString;
use std::io;
use std::mem::MaybeUninit;

use super::proc::{self, Fields};
use crate::snapshot::Peer;

/// A descriptor of some process.
#[derive(Clone, Debug)]
pub struct OpenFile {
    pub pid: u32,
    /// The thread whose folder in `/proc` shows it.
    pub live_tid: u32,
    pub fd: u32,
    /// A path, or something like `pipe:[123]`.
    pub link: String,
}

/// What the kernel has cached of a file's attributes.
#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    /// One of the `S_IF*` values.
    pub kind: u32,
    /// The file system's major and minor number, and the inode.
    pub id: (u32, u32, u64),
    /// The major number, for a device.
    pub major: u32,
    pub size: u64,
}

impl OpenFile {
    pub fn new(pid: u32, live_tid: u32, fd: u32) -> io::Result<Self> {
        Ok(Self { pid, live_tid, fd, link: proc::link(format!("/proc/{live_tid}/fd/{fd}"))? })
    }

    pub fn all(pid: u32, live_tid: u32) -> io::Result<Vec<Self>> {
        let mut files = Vec::new();
        for fd in proc::numbered(format!("/proc/{live_tid}/fd"))? {
            match Self::new(pid, live_tid, fd) {
                Ok(file) => files.push(file),
                Err(error) if proc::is_refusal(&error) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(files)
    }

    /// The number in a link such as `socket:[123]`.
    pub fn inode(&self, kind: &str) -> Option<u64> {
        self.link.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
    }

    pub fn info(&self) -> Fields {
        Fields::fdinfo(self.live_tid, self.fd).unwrap_or_default()
    }

    /// `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    pub fn access(&self) -> Option<i32> {
        Some(i32::from_str_radix(self.info().all("flags").next()?, 8).ok()? & libc::O_ACCMODE)
    }

    pub fn attributes(&self) -> Option<Attributes> {
        let path = CString::new(format!("/proc/{}/fd/{}", self.live_tid, self.fd)).ok()?;
        let mut found = MaybeUninit::<libc::statx>::zeroed();
        let (flags, mask) = (libc::AT_STATX_DONT_SYNC, libc::STATX_TYPE | libc::STATX_INO);
        // SAFETY: `path` ends in a zero, and `found` is a writable `statx` for which all zeros is a valid value.
        let (result, found) = unsafe {
            (libc::statx(libc::AT_FDCWD, path.as_ptr(), flags, mask, found.as_mut_ptr()), found.assume_init())
        };
        (result == 0).then(|| Attributes {
            kind: u32::from(found.stx_mode) & libc::S_IFMT,
            id: (found.stx_dev_major, found.stx_dev_minor, found.stx_ino),
            major: found.stx_rdev_major,
            size: found.stx_size,
        })
    }
}

/// The descriptors of every process that cuspy may read.
pub struct AllOpenFiles {
    files: Vec<OpenFile>,
    /// Whether some process could not be read.
    pub partial: bool,
}

impl AllOpenFiles {
    pub fn scan() -> Self {
        let mut all_files = Self { files: Vec::new(), partial: false };
        for pid in proc::numbered("/proc").unwrap_or_default() {
            let files = match OpenFile::all(pid, pid) {
                Ok(files) if files.is_empty() => match proc::tids(pid).unwrap_or_default().last() {
                    Some(&tid) if tid != pid => OpenFile::all(pid, tid),
                    _ => continue,
                },
                files => files,
            };

            match files {
                Ok(files) => all_files.files.extend(files),
                Err(error) => all_files.partial |= proc::is_refusal(&error),
            }
        }
        all_files
    }

    pub fn with_socket(&self, inode: u64) -> impl Iterator<Item = &OpenFile> {
        self.files.iter().filter(move |file| file.inode("socket") == Some(inode))
    }

    /// The other descriptors that refer to the same pipe or file as `own`. Another mount namespace may show the file in
    /// another folder, so only the last part of the path has to match.
    pub fn sharing<'a>(&'a self, own: &'a OpenFile) -> impl Iterator<Item = &'a OpenFile> {
        let id = |file: &OpenFile| file.attributes().map(|attributes| attributes.id);
        let own_id = id(own);
        self.files.iter().filter(move |file| {
            (file.pid, file.fd) != (own.pid, own.fd)
                && file.link.rsplit('/').next() == own.link.rsplit('/').next()
                && own_id.is_some()
                && id(file) == own_id
        })
    }
}

/// The name of each of these processes, once.
pub fn peers(pids: impl Iterator<Item = u32>) -> Vec<Peer> {
    let pids: std::collections::BTreeSet<u32> = pids.collect();
    pids.into_iter().map(proc::peer).collect()
}
