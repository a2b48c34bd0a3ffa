//! Opens the file behind a mapping, and never another: its path may be in a container, or have been deleted or
//! replaced. Only regular files are opened, since opening a device or FIFO has effects and can block.

use std::ffi::OsString;
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::resource::{Resource, getrlimit};

use super::{FileId, Modules, Root};
use crate::elf::{self, Elf, Reopen};
use crate::maps::{self, Mapping};

/// What an executable mapping holds.
#[derive(Clone, Debug)]
pub(super) enum Opened {
    Elf(FileId, Arc<Elf>),
    /// Generated code, or a device.
    Other,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("deleted or replaced since it was loaded; run as root to read the loaded copy")]
    Gone,
    #[error("{0}")]
    Open(#[from] io::Error),
    #[error("{0}")]
    Elf(elf::Error),
}

/// Opens the files of one process.
#[derive(Clone, Copy)]
pub(super) struct Opener<'a> {
    /// A live thread of the process.
    pub(super) task: u32,
    pub(super) root: Option<&'a Arc<Root>>,
    pub(super) modules: &'a Modules,
}

impl Opener<'_> {
    /// Opens what `mapping` shows, or says why that file cannot be used. The outer error is a failure of this
    /// process's own, which would be the same for any file.
    pub(super) fn open(&self, mapping: &Mapping) -> io::Result<Result<Opened, String>> {
        match self.try_candidates(mapping) {
            Err(Error::Open(error) | Error::Elf(elf::Error::Io(error))) if maps::is_shortage(&error) => {
                Err(error)
            }
            other => Ok(other.map_err(|error| error.to_string())),
        }
    }

    fn try_candidates(&self, mapping: &Mapping) -> Result<Opened, Error> {
        let task = self.task;
        let through_root = through_root(task, &mapping.path);
        let is_fuse = self.modules.file_systems.check(task, mapping.device, through_root.as_ref())?;
        let _access = self.modules.file_systems.begin(mapping.device)?;
        let mut literally = through_root.clone();
        literally.push(" (deleted)");
        let candidates = [
            // Exact, but only with CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
            format!("/proc/{task}/map_files/{:x}-{:x}", mapping.start, mapping.end).into(),
            through_root.clone(),
            format!("/proc/{task}/exe").into(),
            // The map gives a path from our root where there is one, as for a target in a chroot.
            mapping.path.clone().into_os_string(),
            literally,
        ];
        let mut failure = Error::Gone;
        for candidate in candidates {
            match self.try_candidate(candidate.as_ref(), mapping, is_fuse) {
                Ok(opened) => return Ok(opened),
                Err(error @ Error::Elf(_)) => return Err(error),
                Err(Error::Open(error)) if maps::is_shortage(&error) => return Err(error.into()),
                Err(error) if candidate == through_root && !mapping.deleted => failure = error,
                Err(_) => {}
            }
        }
        // Loaders map code privately; compilers that generate code map their scratch file shared.
        if mapping.shared { Ok(Opened::Other) } else { Err(failure) }
    }

    fn try_candidate(&self, path: &Path, mapping: &Mapping, is_fuse: bool) -> Result<Opened, Error> {
        let (handle, metadata) = locate(path)?;
        let same_numbers = (metadata.dev(), metadata.ino()) == (mapping.device, mapping.inode);
        if !metadata.is_file() {
            return if same_numbers { Ok(Opened::Other) } else { Err(Error::Gone) };
        }
        if !same_numbers && !maps_as(&reopen(&handle, &metadata)?, mapping)? {
            return Err(Error::Gone);
        }
        let id = FileId::from(&metadata);
        if let Some(elf) = self.modules.get(id) {
            return Ok(Opened::Elf(id, elf));
        }
        let file = reopen(&handle, &metadata)?;
        // The kernel hands out the lowest free descriptor, so its number shows how many are in use.
        let is_scarce =
            file.as_raw_fd() as u64 >= getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |it| it.0) / 2;
        let mut elf = match Elf::open(file) {
            Err(elf::Error::NotElf) => return Ok(Opened::Other),
            other => other.map_err(Error::Elf)?,
        };
        if is_fuse || is_scarce {
            elf.close(self.reopener(path, mapping, id))?;
        }
        Ok(Opened::Elf(id, self.modules.insert(id, elf)))
    }

    /// Opens the file again by the path that has just worked or, once the process has ended, from its root.
    fn reopener(&self, found_at: &Path, mapping: &Mapping, id: FileId) -> Reopen {
        let (task, root, systems) = (self.task, self.root.cloned(), self.modules.file_systems.clone());
        let (found_at, path, device) = (found_at.to_owned(), mapping.path.clone(), mapping.device);
        Box::new(move || {
            systems.check(task, device, &found_at)?;
            let _access = systems.begin(device)?;
            let same = |file: File| match FileId::from(&file.metadata()?) == id {
                true => Ok(file),
                false => Err(io::Error::other(Error::Gone)),
            };
            let direct = locate(&found_at).and_then(|(handle, metadata)| same(reopen(&handle, &metadata)?));
            direct.or_else(|error| same(root.as_ref().and_then(|root| root.open(&path)).ok_or(error)?))
        })
    }
}

fn through_root(task: u32, path: &Path) -> OsString {
    let mut whole = OsString::from(format!("/proc/{task}/root"));
    whole.push(path);
    whole
}

/// Finds a file without opening it for reading.
fn locate(path: &Path) -> io::Result<(File, Metadata)> {
    let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)?;
    let metadata = handle.metadata()?;
    Ok((handle, metadata))
}

/// Opens for reading the regular file that the `O_PATH` descriptor `handle` names.
pub(super) fn reopen(handle: &File, metadata: &Metadata) -> io::Result<File> {
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // O_NONBLOCK: do not wait for another process to give up a lease.
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(crate::fd::path(handle))
}

/// Whether `file` has the device and inode of `mapping` when mapped. On overlayfs and btrfs, `stat` and the
/// memory map give different numbers for one file, so this maps it here and compares like with like.
fn maps_as(file: &File, mapping: &Mapping) -> io::Result<bool> {
    let length = NonZeroUsize::MIN;
    // SAFETY: the kernel picks an unused address, and the page is never accessed. It is shared so that the
    // kernel puts no probes into it.
    let page = unsafe { mmap(None, length, ProtFlags::PROT_NONE, MapFlags::MAP_SHARED, file, 0) }?;
    let own = maps::read_own();
    // SAFETY: this is the page mapped above, and nothing refers to it.
    unsafe { munmap(page, length.get()) }?;
    let address = page.addr().get() as u64;
    Ok(own?
        .iter()
        .any(|own| own.contains(address) && (own.device, own.inode) == (mapping.device, mapping.inode)))
}
