//! Keeps readers away from a file system that has stopped answering, so that only the first of them waits for it.
//!
//! FUSE needs more care. A thread whose request the server has taken cannot even be killed, and its process then never
//! finishes exiting. Closing a file is such a request too. So a FUSE file is never kept open, and a short-lived process
//! tries the file system before any thread does.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io, mem::MaybeUninit, path::Path, thread};

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::SigSet;
use nix::sys::stat::{major, minor};
use nix::sys::wait::{WaitPidFlag, waitpid};
use rustc_hash::FxHashMap;

/// A file system counts as stalled while one access to it has taken longer than this.
const ACCESS_LIMIT: Duration = Duration::from_secs(4);
/// The same for a trial, which reads one byte.
const TRIAL_LIMIT: Duration = Duration::from_secs(2);
/// For how long the result of a trial is trusted.
const TRIAL_VALIDITY: Duration = Duration::from_millis(250);

/// An access to a file system, which lasts until this is dropped.
#[derive(Debug)]
pub(super) struct Access {
    device: u64,
    overdue: Instant,
}

#[derive(Debug, Default)]
pub(super) struct FileSystems(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    accesses: Vec<Weak<Access>>,
    /// When each device was last checked, and whether it is FUSE.
    checked: FxHashMap<u64, (Instant, bool)>,
}

impl FileSystems {
    /// Notes that an access begins, or fails with `TimedOut` if the file system is stalled.
    pub(super) fn begin(&self, device: u64) -> io::Result<Arc<Access>> {
        self.begin_within(device, ACCESS_LIMIT)
    }

    fn begin_within(&self, device: u64, limit: Duration) -> io::Result<Arc<Access>> {
        let mut state = self.lock();
        state.accesses.retain(|access| access.strong_count() > 0);
        if state.overdue().any(|access| access.device == device) {
            return Err(stalled());
        }
        let access = Arc::new(Access { device, overdue: Instant::now() + limit });
        state.accesses.push(Arc::downgrade(&access));
        Ok(access)
    }

    pub(super) fn stalled_accesses(&self) -> usize {
        self.lock().overdue().count()
    }

    /// Returns whether `device` is FUSE in the mounts of the thread `task`. If so, it has answered for `path`.
    pub(super) fn check(&self, task: u32, device: u64, path: &Path) -> io::Result<bool> {
        // A file system that has a block device of its own is the kernel's.
        if major(device) != 0 {
            return Ok(false);
        }
        let known = self.lock().checked.get(&device).copied();
        if let Some((_, is_fuse)) = known.filter(|(time, _)| time.elapsed() < TRIAL_VALIDITY) {
            return Ok(is_fuse);
        }
        let is_fuse = is_fuse(task, device).or(known.map(|(_, is_fuse)| is_fuse)).unwrap_or(false);
        if is_fuse {
            let (access, (done, result)) = (self.begin_within(device, TRIAL_LIMIT)?, mpsc::channel());
            let path = CString::new(path.as_os_str().as_bytes())?;
            thread::Builder::new().name("cuspy-read".into()).spawn(move || {
                let result = try_in_child(&path);
                drop(access);
                done.send(result)
            })?;
            result.recv_timeout(TRIAL_LIMIT).map_err(|_| stalled())??;
        }
        self.lock().checked.insert(device, (Instant::now(), is_fuse));
        Ok(is_fuse)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn overdue(&self) -> impl Iterator<Item = Arc<Access>> {
        self.accesses.iter().filter_map(Weak::upgrade).filter(|access| access.overdue <= Instant::now())
    }
}

fn stalled() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "its file system does not answer")
}

fn is_fuse(task: u32, device: u64) -> Option<bool> {
    let mounts = fs::read(format!("/proc/{task}/mountinfo")).ok()?;
    let numbers = format!("{}:{}", major(device), minor(device));
    let is_it = |line: &str| line.split(' ').nth(2) == Some(&numbers) && line.contains(" - fuse");
    Some(String::from_utf8_lossy(&mounts).lines().any(is_it))
}

/// Returns once a child process has made each kind of request that reading `path` takes, with whatever result.
fn try_in_child(path: &CStr) -> io::Result<()> {
    // The child shares this process's memory, so it must run none of its signal handlers.
    SigSet::all().thread_block()?;
    let mut stack = vec![0; 64 << 10];
    let (mut volume, mut file) = (MaybeUninit::uninit(), MaybeUninit::<libc::stat>::uninit());
    // SAFETY: every pointer is to memory that outlives the call, and `file` is read only after `stat` has filled it.
    let read_one_byte = || unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        // A child that is stuck must not keep this process's pipes and sockets open. `close_range` needs Linux 5.9.
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
            (0..i32::from(i16::MAX)).for_each(|fd| _ = libc::syscall(libc::SYS_close, fd));
        }
        // No cache answers this request.
        libc::statfs(path.as_ptr(), volume.as_mut_ptr());
        if libc::stat(path.as_ptr(), file.as_mut_ptr()) == 0
            && file.assume_init_ref().st_mode & libc::S_IFMT == libc::S_IFREG
        {
            let fd = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_NONBLOCK);
            libc::read(fd, [0u8].as_mut_ptr().cast(), 1);
            libc::close(fd);
        }
        0
    };
    // SAFETY: the child only makes system calls, and this thread is suspended until the child has ended.
    let child = unsafe {
        clone(Box::new(read_one_byte), &mut stack, CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK, None)?
    };
    waitpid(child, Some(WaitPidFlag::__WALL))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_is_refused_only_while_an_access_is_overdue() {
        let systems = FileSystems::default();
        let overdue = systems.begin_within(7, Duration::ZERO).unwrap();
        assert_eq!(systems.begin(7).unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(systems.begin(8).is_ok());
        drop(overdue);
        assert!(systems.begin(7).is_ok());
    }
}
