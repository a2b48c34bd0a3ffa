//! What the scheduler knows of threads. No part of it needs the target's memory, so it is read first.

use std::io;

use super::proc::{self, Fields, Stat};
use crate::snapshot::{Part, Snapshot, State, Thread};

/// The threads that are on a CPU or waiting for one: those whose registers `/proc` does not show.
pub fn running_threads(pid: u32) -> Vec<u32> {
    let mut tids = proc::tids(pid).unwrap_or_default();
    tids.retain(|&tid| Stat::thread(pid, tid).is_ok_and(|stat| stat.state == State::Running));
    tids
}

/// Fills in the threads with their states and counters, and the process's own.
pub fn read(snapshot: &mut Snapshot) -> io::Result<()> {
    let pid = snapshot.pid;
    let stat = Stat::process(pid)?;
    snapshot.parent = stat.parent;
    snapshot.cpu_ns = stat.user_ns.saturating_add(stat.system_ns);
    snapshot.reaped_cpu_ns = stat.reaped_ns;
    let mut tids = proc::tids(pid)?;
    tids.sort_by_key(|&tid| tid != pid);
    for tid in tids {
        // A thread may end at any moment.
        let (Ok(stat), Ok(status)) = (Stat::thread(pid, tid), Fields::status(pid, tid)) else { continue };
        if snapshot.tracer.is_none() {
            snapshot.tracer = status.number("TracerPid").filter(|&tracer| tracer != 0).map(|tracer| {
                proc::peer(
                    Fields::status(tracer, tracer).ok().and_then(|it| it.number("Tgid")).unwrap_or(tracer),
                )
            });
        }
        let io = Fields::read(format!("/proc/{pid}/task/{tid}/io")).unwrap_or_default();
        snapshot.threads.push(Thread {
            tid,
            inner_tid: status.numbers("NSpid").into_iter().skip(1).last(),
            name: stat.name,
            state: stat.state,
            user_ns: stat.user_ns,
            system_ns: stat.system_ns,
            voluntary_switches: status.number("voluntary_ctxt_switches").unwrap_or(0),
            involuntary_switches: status.number("nonvoluntary_ctxt_switches").unwrap_or(0),
            minor_faults: stat.minor_faults,
            major_faults: stat.major_faults,
            read_bytes: io.number("rchar").unwrap_or(0),
            written_bytes: io.number("wchar").unwrap_or(0),
            wchan: wchan(pid, tid).filter(|_| stat.state != State::Running),
            ..Thread::default()
        });
    }
    if snapshot.threads.is_empty() { Err(io::Error::from_raw_os_error(libc::ESRCH)) } else { Ok(()) }
}

/// Updates a thread that has gone to sleep, or into another sleep, since it was first read.
pub fn refresh_state(pid: u32, thread: &mut Thread) {
    let state = Stat::thread(pid, thread.tid).map(|stat| stat.state).ok();
    thread.state = state.filter(|&state| state != State::Running).unwrap_or(State::Sleeping);
    thread.wchan = wchan(pid, thread.tid);
    thread.kernel_stack.clear();
}

/// Updates a thread that has woken since it was first read.
pub fn mark_running(thread: &mut Thread) {
    if matches!(thread.state, State::Sleeping | State::Uninterruptible) {
        thread.state = State::Running;
        (thread.wait, thread.wchan) = (None, None);
        thread.kernel_stack.clear();
    }
}

pub fn wchan(pid: u32, tid: u32) -> Option<String> {
    proc::text(format!("/proc/{pid}/task/{tid}/wchan")).ok().filter(|name| !name.is_empty() && name != "0")
}

/// Fills in the kernel stacks of the threads that are not running.
pub fn read_kernel_stacks(snapshot: &mut Snapshot) {
    let pid = snapshot.pid;
    for thread in snapshot.threads.iter_mut().filter(|it| !matches!(it.state, State::Running | State::Zombie))
    {
        match proc::text(format!("/proc/{pid}/task/{}/stack", thread.tid)) {
            Ok(text) => thread.kernel_stack = text.lines().filter_map(kernel_function).collect(),
            Err(error) if proc::is_gone(&error) => {}
            Err(error) => return snapshot.lacks(Part::KernelStacks, (&error).into()),
        }
    }
}

/// `[<0>] os_acquire_mutex+0x30/0x40 [nvidia]` is `os_acquire_mutex [nvidia]`.
fn kernel_function(line: &str) -> Option<String> {
    let mut words = line.split_whitespace().skip(1);
    let function = words.next()?.split('+').next()?;
    Some(words.next().map_or_else(|| function.to_owned(), |module| format!("{function} {module}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_frame_keeps_its_module() {
        assert_eq!(kernel_function("[<0>] os_wait+0x30/0x40 [nvidia]").unwrap(), "os_wait [nvidia]");
        assert_eq!(kernel_function("[<0>] do_syscall_64+0x7e/0x2c0").unwrap(), "do_syscall_64");
    }
}
