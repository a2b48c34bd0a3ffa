//! Puts every target back as it was, waking as few of its threads as that allows.
//!
//! Code can be restored while threads run. After that, a thread matters only if it may have hit a breakpoint
//! just before, or will still return to the trap. The others are let go by the helper's exit, undisturbed.

use std::time::Instant;
use std::{fs, rc::Rc};

use super::HOLD_LIMIT;
use super::server::Server;
use super::tracee::{self, Stopped};
use crate::proc;

impl Server {
    pub(super) fn detach_all(&mut self) {
        self.detaching = true;
        let mut spaces: Vec<_> = self.spaces.values().cloned().collect();
        spaces.iter().for_each(|space| space.borrow().restore_code());
        let held: Vec<_> = self.held.keys().copied().collect();
        held.into_iter().for_each(|tid| self.release(tid, false));

        let mut interrupted = rustc_hash::FxHashSet::default();
        loop {
            self.take_stops();
            self.expire_holds(Instant::now());
            let is_new = |space: &&Rc<_>| !spaces.iter().any(|known| Rc::ptr_eq(known, space));
            let new: Vec<_> = self.spaces.values().filter(is_new).cloned().collect();
            spaces.extend(new);

            // A thread that was interrupted for a sample may have been about to sleep, and must not see EINTR.
            self.answer_samplings(Instant::now());
            let mut pending = !self.held.is_empty() || !self.samplings.is_empty();
            for (&tid, thread) in &self.threads {
                let mut space = thread.space.borrow_mut();
                let Some(status) = proc::status(tid).filter(|_| !space.is_untouched()) else { continue };
                let will_return = space.replaced.values().any(|replaced| replaced.tid == tid);
                match status.state.chars().next() {
                    Some('Z' | 'X') => {}
                    Some('S') if !will_return && !interrupted.contains(&tid) => {}
                    // With an interrupt pending it can run no code, so its stack can be repaired as it sleeps.
                    Some('D') if interrupted.contains(&tid) && sleeps_in_plain_call(tid) => {
                        space.restore_returns(tid)
                    }
                    _ => {
                        pending = true;
                        if interrupted.insert(tid) {
                            tracee::interrupt(tid);
                        }
                    }
                }
            }
            if !pending {
                break;
            }
            self.flush();
            self.sleep();
        }
        spaces.iter().for_each(|space| space.borrow().restore_scratch());
    }

    /// Detaches a stopped thread, unless a breakpoint's signal is still on its way to it.
    pub(super) fn detach_thread(&mut self, stopped: Stopped, signal: i32) {
        let tid = stopped.tid;
        if proc::status(tid)
            .is_some_and(|status| status.sigpnd & !status.sigblk & (1 << (libc::SIGTRAP - 1)) != 0)
        {
            return stopped.resume(signal);
        }
        if let Some(thread) = self.threads.remove(&tid) {
            thread.space.borrow_mut().restore_returns(tid);
        }
        stopped.detach(signal);
    }

    /// After a panic, takes up again any thread that was being dealt with: it is stopped, and nothing holds it.
    pub(super) fn recover(&mut self) {
        let queued = |tid| {
            self.spaces.values().any(|space| space.borrow().queue.iter().any(|stopped| stopped.tid == tid))
        };
        let dropped: Vec<_> = self
            .threads
            .keys()
            .copied()
            .filter(|&tid| !self.held.contains_key(&tid) && !queued(tid))
            .collect();
        self.detaching = true;
        self.spaces.values().for_each(|space| space.borrow().restore_code());
        self.take_stops();
        for tid in dropped {
            if let Some(status) = tracee::current_stop(tid).filter(|_| self.threads.contains_key(&tid)) {
                self.on_status(tid, status);
            }
        }
        self.expire_holds(Instant::now() + HOLD_LIMIT);
    }
}

/// Whether the thread is inside a system call that cannot be making a copy of the process.
fn sleeps_in_plain_call(tid: u32) -> bool {
    let line = fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap_or_default();
    let number = line.split(' ').next().and_then(|number| number.parse::<i64>().ok());
    number.is_some_and(|number| {
        number >= 0 && ![libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork].contains(&number)
    })
}
