//! Tells cuspy's own lack of descriptors or memory from a fact about the target.
//!
//! Code that inspects a process takes many failed reads to mean that a thread, a child or a file is not there. That is
//! wrong if the read failed because cuspy ran short. So the few functions that open things pass their result through
//! [`noted`], and whoever draws conclusions from them asks [`take`] first, or works inside [`guard`].

use std::cell::Cell;
use std::fs::File;
use std::io;

thread_local! {
    static NOTED: Cell<Option<Shortage>> = const { Cell::new(None) };
}

/// What cuspy has run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("cuspy has run out of file descriptors; raise its `ulimit -n`")]
    Descriptors,
    #[error("cuspy cannot open files, since the host has reached its limit, fs.file-max")]
    HostDescriptors,
    #[error("cuspy has run out of memory")]
    Memory,
}

impl Shortage {
    /// The shortage that caused `error`, if one did.
    pub fn of(error: &io::Error) -> Option<Shortage> {
        match error.raw_os_error() {
            Some(libc::EMFILE) => Some(Shortage::Descriptors),
            Some(libc::ENFILE) => Some(Shortage::HostDescriptors),
            Some(libc::ENOBUFS) => Some(Shortage::Memory),
            _ if error.kind() == io::ErrorKind::OutOfMemory => Some(Shortage::Memory),
            _ => error.get_ref()?.downcast_ref().copied(),
        }
    }
}

impl From<Shortage> for io::Error {
    fn from(shortage: Shortage) -> Self {
        io::Error::other(shortage)
    }
}

/// Remembers, for this thread, that `error` occurred, if a shortage caused it.
pub fn note(error: &io::Error) {
    if let Some(shortage) = Shortage::of(error) {
        NOTED.set(Some(shortage));
    }
}

/// `result`, after its error has been given to [`note`].
pub fn noted<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    result.map_err(Into::into).inspect_err(note)
}

/// The shortage that this thread has noted since it last asked.
pub fn take() -> Option<Shortage> {
    NOTED.take()
}

/// What `read` gives, unless a shortage may have falsified that.
pub fn guard<T>(read: impl FnOnce() -> T) -> Result<T, Shortage> {
    take();
    let value = read();
    take().map_or(Ok(value), Err)
}

/// Takes `count` descriptors, so that they are free again once the result is dropped.
pub fn reserve_descriptors(count: usize) -> io::Result<Vec<File>> {
    (0..count).map(|_| File::open("/proc/self")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swallowed_shortage_is_an_error_and_a_missing_file_is_not() {
        let read = |code| guard(|| noted::<()>(Err(io::Error::from_raw_os_error(code))).is_ok());
        assert_eq!(read(libc::EMFILE), Err(Shortage::Descriptors));
        assert_eq!(read(libc::ENOMEM), Err(Shortage::Memory));
        assert_eq!([libc::ENOENT, libc::ESRCH, libc::EACCES].map(read), [Ok(false); 3]);
        assert_eq!(Shortage::of(&Shortage::Descriptors.into()), Some(Shortage::Descriptors));
    }
}
