//! Seizes a running process. No breakpoint may be inserted while one of its threads is not seized.

use std::io;

use rustc_hash::FxHashSet;

use super::retry::retry;
use super::server::{Server, SharedMemory};
use super::tracee;
use crate::tracker::Obstacle;
use crate::{Refusal, proc, refusal};

impl Server {
    /// Seizes the threads that are not seized yet.
    pub(super) fn follow(&mut self, pid: u32) -> Result<(), Refusal> {
        // A new child of a tracee has its parent's breakpoints, and is taken up when the parent reports the fork.
        if !self.spaces.contains_key(&pid)
            && !self.seized_for_sample.contains(&pid)
            && tracee::is_tracee(pid).map_err(|error| refusal::own_failure(pid, &error))?
        {
            return Ok(());
        }
        // The first stop of a new child decides whether its memory is opened.
        if self.new_processes.contains_key(&pid)
            || self.threads.get(&pid).is_some_and(|it| it.self_restore.is_some())
        {
            return Ok(());
        }
        let space = self.spaces.entry(pid).or_default().clone();
        let result = self.seize_threads(pid, &space).and_then(|()| {
            // The main thread may have exited, and its /proc files with it.
            let has_memory = |&tid: &u32| retry(|| proc::size(tid)).is_ok_and(|pages| pages > 0);
            let living = [pid].into_iter().chain(self.threads_of(pid)).find(has_memory);
            match self.open_memory(&space, living.unwrap_or(pid)) {
                Err(obstacle) if !proc::has_ended(pid) => Err(obstacle.refusal(pid)),
                _ => Ok(()),
            }
        });
        if self.threads_of(pid).is_empty() {
            self.spaces.remove(&pid);
        } else if result.is_err() {
            // The threads that were seized stay so, because detaching them would wake them.
            self.let_go(&space, Obstacle::ThreadNotSeized);
        }
        result
    }

    /// The kernel seizes each thread that a seized thread creates, so this loop ends.
    fn seize_threads(&mut self, pid: u32, space: &SharedMemory) -> Result<(), Refusal> {
        let mut tried: FxHashSet<_> = self.threads_of(pid).into_iter().collect();
        loop {
            let mut new = match retry(|| proc::threads(pid)) {
                Ok(threads) => threads,
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                Err(error) => return Err(refusal::own_failure(pid, &error)),
            };
            new.retain(|&tid| tried.insert(tid));
            if new.is_empty() {
                return Ok(());
            }
            new.into_iter().try_for_each(|tid| self.seize_thread(pid, tid, space))?;
        }
    }

    fn seize_thread(&mut self, pid: u32, tid: u32, space: &SharedMemory) -> Result<(), Refusal> {
        let lacks_options = self.seized_for_sample.contains(&tid);
        // An interrupted thread stops, and so gets its options, before it runs any more of its code.
        let Err(error) = (if lacks_options { tracee::interrupt(tid) } else { tracee::seize(tid, true) })
        else {
            self.seized_for_sample.remove(&tid);
            self.add_thread(pid, tid, space.clone(), lacks_options);
            self.thread(tid).lacks_options = lacks_options;
            return Ok(());
        };
        // Its creator's report is on the way.
        if !lacks_options && tracee::is_tracee(tid).is_ok_and(|is_tracee| is_tracee) {
            return Ok(());
        }
        match retry(|| proc::try_status(tid)) {
            Ok(status) if status.state.starts_with(['Z', 'X']) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            _ => Err(refusal::from_error(tid, &error)),
        }
    }
}
