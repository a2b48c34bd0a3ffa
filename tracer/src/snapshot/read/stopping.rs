//! Finds the running threads that can be stopped for a moment without side effects.
//!
//! A stop cuts short a `write` or `send` that has to wait for room, and a program without signal handlers need not
//! expect that. So a thread must first be seen running its own code, without going to sleep.

use std::time::Duration;

use super::proc::{Fields, Stat};
use crate::snapshot::State;
use crate::units::MILLISECOND;

const MAX_POLLS: usize = 30;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
struct Counters {
    sleeps: u64,
    user_ns: u64,
    system_ns: u64,
}

impl Counters {
    /// None unless the thread is running.
    fn read(pid: u32, tid: u32) -> Option<Self> {
        let stat = Stat::thread(pid, tid).ok().filter(|stat| stat.state == State::Running)?;
        let sleeps = Fields::status(pid, tid).ok()?.number("voluntary_ctxt_switches")?;
        Some(Counters { sleeps, user_ns: stat.user_ns, system_ns: stat.system_ns })
    }

    /// None while it is too early to say. Times move in steps of 10 ms, so one step proves nothing, and a
    /// thread that spins on `sched_yield` is in the kernel for most of its time.
    fn is_stoppable_since(self, before: Self) -> Option<bool> {
        if self.sleeps != before.sleeps {
            return Some(false);
        }
        let user = self.user_ns.saturating_sub(before.user_ns);
        (user >= 20 * MILLISECOND && self.system_ns.saturating_sub(before.system_ns) <= 10 * user)
            .then_some(true)
    }
}

/// The `running` threads that can be stopped. Threads that are `calling` CUDA are accepted unobserved. They could not
/// pass the test, since each breakpoint counts as a sleep.
pub fn stoppable_threads(pid: u32, running: Vec<u32>, calling: &[u32]) -> Vec<u32> {
    let (mut stoppable, doubtful): (Vec<_>, Vec<_>) =
        running.into_iter().partition(|tid| calling.contains(tid));
    let mut watched: Vec<_> =
        doubtful.into_iter().filter_map(|tid| Some((tid, Counters::read(pid, tid)?))).collect();
    for _ in 0..MAX_POLLS {
        let judge = |&(tid, before): &(u32, Counters)| {
            Counters::read(pid, tid).map_or(Some(false), |now| now.is_stoppable_since(before))
        };
        if watched.iter().all(|thread| judge(thread).is_some()) {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    // A thread's behaviour can change, so all threads are checked again at the last moment.
    watched.retain(|&(tid, before)| {
        Counters::read(pid, tid).is_some_and(|now| now.is_stoppable_since(before) == Some(true))
    });
    stoppable.extend(watched.into_iter().map(|(tid, _)| tid));
    stoppable
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(sleeps: u64, user_ms: u64, system_ms: u64) -> Option<bool> {
        let counters = |sleeps, user, system| Counters {
            sleeps: 7 + sleeps,
            user_ns: (500 + user) * MILLISECOND,
            system_ns: (900 + system) * MILLISECOND,
        };
        counters(sleeps, user_ms, system_ms).is_stoppable_since(counters(0, 0, 0))
    }

    #[test]
    fn only_a_thread_at_work_in_its_own_code_is_stopped() {
        assert_eq!(after(0, 20, 0), Some(true));
        assert_eq!(after(0, 20, 120), Some(true), "it spins on sched_yield");
        assert_eq!(after(1, 100, 0), Some(false), "it sleeps at times");
        assert_eq!(after(0, 0, 0), None, "it waits for a CPU, and may be anywhere");
        assert_eq!(after(0, 10, 290), None, "it is inside long system calls");
    }
}
