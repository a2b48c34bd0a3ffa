//! File locks and their holders.
//!
//! `/proc/locks` names the process that took a lock, which may have ended and left the lock to a child, and names no
//! process for an open-file lock. A descriptor's `fdinfo` lists the locks held through it, so `fdinfo` is read first.

use super::WaitResolver;
use crate::snapshot::read::files::OpenFile;
use crate::snapshot::read::proc::{self, at};
use crate::snapshot::read::syscall::KernelEntry;
use crate::snapshot::{LockKind, WaitOn};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Lock {
    kind: LockKind,
    exclusive: bool,
    first: i64,
    last: i64,
}

impl Lock {
    fn conflicts_with(self, other: Self) -> bool {
        (self.kind == LockKind::Flock) == (other.kind == LockKind::Flock)
            && (self.exclusive || other.exclusive)
            && self.first <= other.last
            && other.first <= self.last
    }
}

/// A held lock, from a line such as `1: POSIX ADVISORY WRITE 77 fe:00:1234 0 EOF`.
#[derive(Debug, PartialEq)]
struct HeldLock {
    lock: Lock,
    taker: Option<u32>,
    file: (u32, u32, u64),
}

impl HeldLock {
    /// None for leases, and for waiters, whose lines have an arrow.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let &[_, kind, _, access, taker, file, first, last] = words.as_slice() else { return None };
        let kind = match kind {
            "FLOCK" => LockKind::Flock,
            "POSIX" => LockKind::Posix,
            "OFDLCK" => LockKind::OpenFile,
            _ => return None,
        };
        let last = last.parse().unwrap_or(i64::MAX);
        let mut file = file.split(':');
        let mut device = || u32::from_str_radix(file.next()?, 16).ok();
        Some(Self {
            lock: Lock { kind, exclusive: access == "WRITE", first: first.parse().ok()?, last },
            taker: taker.parse().ok().filter(|&pid| pid != 0),
            file: (device()?, device()?, file.next()?.parse().ok()?),
        })
    }
}

/// The processes that took the locks on a file, or none if the file is not locked. On overlayfs and Btrfs, `stat` and
/// `/proc/locks` name different devices, so only the inode is compared.
pub fn lock_takers(inode: u64) -> Option<Vec<u32>> {
    let table = proc::text("/proc/locks").ok()?;
    let held: Vec<_> =
        table.lines().filter_map(HeldLock::parse).filter(|held| held.file.2 == inode).collect();
    (!held.is_empty()).then(|| held.iter().filter_map(|held| held.taker).collect())
}

impl WaitResolver {
    pub(super) fn flock(&self, call: &KernelEntry) -> Option<WaitOn> {
        let exclusive = call.int(1) & libc::LOCK_EX != 0;
        let wanted = Lock { kind: LockKind::Flock, exclusive, first: 0, last: i64::MAX };
        Some(self.file_lock(self.file(call.int(0))?, wanted))
    }

    pub(super) fn record_lock(&self, call: &KernelEntry) -> Option<WaitOn> {
        let kind = match call.int(1) {
            libc::F_SETLKW => LockKind::Posix,
            libc::F_OFD_SETLKW => LockKind::OpenFile,
            _ => return None,
        };
        let file = self.file(call.int(0))?;
        // A `struct flock`: type, whence, start and length.
        let request: [u8; 24] = self.memory.array(call.args[2])?;
        let short = |offset| at(&request, offset).map(|bytes| i32::from(i16::from_ne_bytes(bytes)));
        let origin: i64 = match short(2)? {
            libc::SEEK_CUR => file.info().number("pos")?,
            libc::SEEK_END => file.attributes()?.size.try_into().ok()?,
            _ => 0,
        };
        let start = origin.checked_add(i64::from_ne_bytes(at(&request, 8)?))?;
        let (first, last) = match i64::from_ne_bytes(at(&request, 16)?) {
            0 => (start, i64::MAX),
            length @ 1.. => (start, start.saturating_add(length - 1)),
            length => (start.saturating_add(length), start.saturating_sub(1)),
        };
        Some(self.file_lock(file, Lock { kind, exclusive: short(0)? == libc::F_WRLCK, first, last }))
    }

    fn file_lock(&self, file: OpenFile, wanted: Lock) -> WaitOn {
        let blocks = |held: Lock, pid: u32| {
            // A process's own POSIX locks merge with a new one.
            let merges = pid == self.pid && (held.kind, wanted.kind) == (LockKind::Posix, LockKind::Posix);
            held.conflicts_with(wanted) && !merges
        };
        let holders = self.peers(|all_files| {
            let holds = |other: &&OpenFile| {
                other.info().all("lock").filter_map(HeldLock::parse).any(|held| blocks(held.lock, other.pid))
            };
            let holders: Vec<u32> = all_files.sharing(&file).filter(holds).map(|other| other.pid).collect();
            if !holders.is_empty() {
                return holders;
            }
            let id = file.attributes().map(|attributes| attributes.id);
            let table = proc::text("/proc/locks").unwrap_or_default();
            let held = table.lines().filter_map(HeldLock::parse).filter(|held| Some(held.file) == id);
            held.filter_map(|held| held.taker.filter(|&pid| blocks(held.lock, pid))).collect()
        });
        WaitOn::FileLock { path: file.link, lock: wanted.kind, holders }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(line: &str) -> Lock {
        HeldLock::parse(line).unwrap().lock
    }

    #[test]
    fn locks_conflict_by_family_access_and_range() {
        let wanted = lock("1: POSIX  ADVISORY  READ 7 fe:00:12 10 19");
        assert!(wanted.conflicts_with(lock("2: OFDLCK ADVISORY  WRITE -1 fe:00:12 19 EOF")));
        assert!(!wanted.conflicts_with(lock("2: POSIX  ADVISORY  WRITE 8 fe:00:12 20 EOF")));
        assert!(!wanted.conflicts_with(lock("2: POSIX  ADVISORY  READ 8 fe:00:12 0 EOF")));
        assert!(!wanted.conflicts_with(lock("2: FLOCK  ADVISORY  WRITE 8 fe:00:12 0 EOF")));
    }

    #[test]
    fn a_waiter_holds_nothing() {
        assert_eq!(HeldLock::parse("1: -> FLOCK  ADVISORY  WRITE 8 fe:00:12 0 EOF"), None);
        assert_eq!(HeldLock::parse("1: FLOCK  ADVISORY  WRITE 8 fe:01:12 0 EOF").unwrap().file, (254, 1, 12));
    }

    #[test]
    fn fuzz_locks() {
        let wanted = lock("1: POSIX ADVISORY READ 7 fe:00:12 10 19");
        cuspy_fuzz::text(
            &["2: OFDLCK ADVISORY WRITE -1 fe:00:12 19 EOF", "1: FLOCK A READ 8 0:1:2 0 9"],
            |line| {
                assert!(
                    HeldLock::parse(line)
                        .is_none_or(|it| it.lock.conflicts_with(wanted) == wanted.conflicts_with(it.lock))
                );
            },
        );
    }
}
