//! Whether a target may use a file, by the file's mode. cuspy cannot try the access with the target's credentials.

use std::ffi::CString;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use cuspy_symbols::fd;
use procfs::process::Status;

pub(super) const READ: u32 = 4;
pub(super) const WRITE: u32 = 2;
pub(super) const ENTER: u32 = 1;

const CAP_DAC_OVERRIDE: u64 = 1 << 1;
const CAP_DAC_READ_SEARCH: u64 = 1 << 2;

/// Who a process opens files as.
#[derive(Clone, Debug, Default)]
pub(super) struct Credentials {
    pub(super) uid: u32,
    groups: Vec<u32>,
    capabilities: u64,
}

impl Credentials {
    pub(super) fn of(status: &Status) -> Self {
        let groups = status.groups.iter().copied().chain([status.fgid]).collect();
        Credentials { uid: status.fuid, groups, capabilities: status.capeff }
    }

    /// Whether access is refused for certain. An ACL may grant what the mode does not, so it counts as a grant.
    pub(super) fn denied(&self, handle: &File, metadata: &Metadata, wanted: u32) -> bool {
        !self.mode_allows(metadata.uid(), metadata.gid(), metadata.mode(), wanted) && !has_acl(handle)
    }

    fn mode_allows(&self, uid: u32, gid: u32, mode: u32, wanted: u32) -> bool {
        let overriding = CAP_DAC_OVERRIDE | if wanted & WRITE == 0 { CAP_DAC_READ_SEARCH } else { 0 };
        let granted = if uid == self.uid {
            mode >> 6
        } else if self.groups.contains(&gid) {
            mode >> 3
        } else {
            mode
        };
        self.capabilities & overriding != 0 || granted & wanted == wanted
    }
}

fn has_acl(handle: &File) -> bool {
    let Ok(path) = CString::new(fd::path(handle).into_os_string().into_vec()) else { return false };
    // SAFETY: both strings end in NUL, and with a size of 0 nothing is written.
    unsafe { libc::getxattr(path.as_ptr(), c"system.posix_acl_access".as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_closest_class_counts() {
        let user = Credentials { uid: 5, groups: vec![44], capabilities: 0 };
        assert!(user.mode_allows(0, 44, 0o660, READ | WRITE));
        assert!(!user.mode_allows(0, 0, 0o664, READ | WRITE));
        assert!(!user.mode_allows(5, 44, 0o066, READ));
        let reader = Credentials { capabilities: CAP_DAC_READ_SEARCH, ..user };
        assert!(reader.mode_allows(0, 0, 0, READ) && !reader.mode_allows(0, 0, 0, WRITE));
    }
}
