//! Copies a stopped thread's stack, under a deadline: the thread stays stopped for as long as that takes.

use std::io::IoSliceMut;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cuspy_symbols::unwind::StackCopy;
use libc::user_regs_struct as Regs;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::x86_64;
use crate::deadline;

const READ_LIMIT: Duration = Duration::from_secs(1);

/// The processes for which a read has not come back. Another would only hold them up again.
static STUCK: Mutex<Vec<Weak<u32>>> = Mutex::new(Vec::new());

/// Empty if it cannot be read in time, as when a stuck thread holds the lock on the process's memory map.
pub fn copy(pid: u32, tid: u32, regs: &Regs, limit: usize) -> StackCopy {
    let base = x86_64::sp(regs).saturating_sub(x86_64::RED_ZONE);
    // What lies beyond a thread's stack may be managed memory, which reading would migrate.
    let to_top = x86_64::thread_pointer(regs).checked_sub(base).filter(|&len| len > 0);
    let len = to_top.map_or(limit, |len| limit.min(len as usize));

    let mut stuck = STUCK.lock().unwrap();
    stuck.retain(|reading| reading.strong_count() > 0);
    if stuck.iter().filter_map(Weak::upgrade).any(|other| *other == pid) {
        return StackCopy { base, bytes: Vec::new() };
    }
    let reading = Arc::new(pid);
    let watch = Arc::downgrade(&reading);
    let bytes = deadline::run(READ_LIMIT, move || {
        let _reading = reading;
        read(tid, base, len)
    });
    stuck.extend(bytes.is_none().then_some(watch));
    StackCopy { base, bytes: bytes.unwrap_or_default() }
}

fn read(tid: u32, base: u64, len: usize) -> Vec<u8> {
    let (mut bytes, remote) = (vec![0; len], [RemoteIoVec { base: base as usize, len }]);
    let read = process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(&mut bytes)], &remote);
    bytes.truncate(read.unwrap_or(0));
    bytes
}
