//! Whether a process makes progress. The signs are a completed call, input or output, and movement through the code.
//! Polls, failed calls, calls that have not returned and lost events are no such signs.

use cuspy_format::catalogue::Api;
use cuspy_format::event::Nanos;
use cuspy_format::{Pid, Tid};

use super::{Chain, End, ProcessContext, ThreadName, ThreadView, WaitClass};
use crate::SECOND;

/// A sign of progress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    CallsComplete(Api),
    Compiles,
    ReadsOrWrites(Tid),
    MovesThroughCode(Tid),
    /// The process waits for this thread, which makes progress.
    WaitsFor(ThreadName),
    ChildComputes(Pid),
    RunsChildren,
}

impl ProcessContext<'_> {
    /// Since when no call has achieved anything, as far as can be known.
    pub fn quiet_since(&self) -> Nanos {
        self.process.last_activity.unwrap_or(0).max(self.process.sighted_since)
    }

    /// Whether that silence began before cuspy could see it.
    pub fn was_quiet_before(&self) -> bool {
        self.process.last_activity < Some(self.process.sighted_since)
            && (self.process.predates_trace() || self.process.has_losses)
    }

    /// Whether a call has achieved something within the last `length` of time.
    pub fn completed_call_within(&self, length: Nanos) -> bool {
        self.process.last_activity.is_some_and(|time| self.age(time) < length)
    }

    /// Whether the pause since the last call is like earlier pauses, or too short to mean anything.
    pub fn is_ordinary_pause(&self) -> bool {
        let ordinary = (self.stall.min(SECOND) / 2).max(2 * self.process.longest_pause).min(self.stall);
        self.process.last_activity.is_some_and(|time| self.age(time) <= ordinary)
    }

    /// Whether the process has lately polled or failed to allocate. That is neither progress nor silence.
    pub fn keeps_trying(&self) -> bool {
        let failure = self.process.troubles.allocations.last().map(|failed| failed.call.end);
        self.polls().map(|(_, poll)| poll.last).chain(failure).any(|time| self.age(time) < self.stall / 2)
    }

    /// Since when neither a call nor an application thread has shown progress. Watching begins with the first snapshot.
    pub fn still_since(&self) -> Nanos {
        self.application_threads().map(|view| view.history.still_since).fold(self.quiet_since(), Nanos::max)
    }

    /// When a call or an application thread last showed progress, which can be before the first snapshot.
    pub fn silent_since(&self) -> Nanos {
        let signs =
            self.application_threads().flat_map(|view| [view.history.last_io, view.history.last_move]);
        let signs = signs.flatten().filter(|&(start, _)| start >= self.quiet_since());
        signs.map(|(_, end)| end).fold(self.quiet_since(), Nanos::max)
    }

    /// The progress on the host in the `length` of time before the latest snapshot.
    pub fn recent_host_progress(&self, length: Nanos) -> Option<Progress> {
        self.host_progress(self.snapshot_time().saturating_sub(length))
    }

    /// The progress on the host since `from`.
    pub fn host_progress(&self, from: Nanos) -> Option<Progress> {
        if let Some(own) = self.application_threads().find_map(|view| self.thread_progress(view, from)) {
            return Some(own);
        }
        let key = self.key_thread()?;
        if let Some(thread) = self.progress_along(&self.chain(key.tid()), from) {
            return Some(Progress::WaitsFor(thread));
        }
        match key.wait_class() {
            // Such a wait names nobody, so it may be for any busy thread or child.
            WaitClass::Anonymous | WaitClass::Sleeping | WaitClass::Connected => {
                self.background_progress(from)
            }
            _ => None,
        }
    }

    /// Whether the process has lately made progress on the host or waits for a request, whatever failed before.
    pub fn carries_on(&self) -> bool {
        let listens = self.key_thread().is_some_and(|view| view.wait_class() == WaitClass::Listening);
        self.process.exit.is_none() && (listens || self.recent_host_progress(self.stall).is_some())
    }

    /// Whether the last thing that the process did with the GPU was to take memory, which creating a context does too.
    pub fn stopped_after_allocating(&self) -> bool {
        let allocated = self.process.ledger.last.as_ref().map(|block| block.time);
        match self.process.streams.last_progress {
            None => self.process.has_initialised,
            launched => allocated > launched && self.process.ledger.held() > 0,
        }
    }

    fn thread_progress(&self, view: ThreadView, from: Nanos) -> Option<Progress> {
        let (tid, history) = (view.tid(), view.history);
        let counts = |interval: Option<(Nanos, Nanos)>| {
            interval.is_some_and(|(start, end)| start >= self.quiet_since() && end >= from)
        };
        // A loop around a query passes through many places, and achieves nothing.
        let last_poll = self.traced(tid).and_then(|traced| traced.poll.as_ref()).map(|poll| poll.last);
        let polls = history.last_query.max(last_poll) >= Some(from);
        if counts(history.last_io) {
            Some(Progress::ReadsOrWrites(tid))
        } else if counts(history.last_move) && !polls {
            Some(Progress::MovesThroughCode(tid))
        } else {
            None
        }
    }

    /// The first thread that `chain` leads to and that makes progress.
    fn progress_along(&self, chain: &Chain, from: Nanos) -> Option<ThreadName> {
        let advancing = chain.nodes[1..].iter().find(|node| {
            let Some(other) = self.other(node.pid) else { return false };
            let process_advances =
                || other.process.last_activity >= Some(from) || other.background_progress(from).is_some();
            other.thread(node.tid).is_some_and(|view| other.thread_progress(view, from).is_some())
                || node.pid != self.pid() && process_advances()
        });
        match (advancing, &chain.end) {
            (Some(node), _) => Some(self.thread_name(*node)),
            (None, End::Outside(peer))
                if self.process.observed.busy_children.get(&peer.pid) >= Some(&from) =>
            {
                Some(ThreadName::Foreign { process: peer.clone(), tid: Tid(peer.pid) })
            }
            _ => None,
        }
    }

    /// The progress of any busy thread or child.
    fn background_progress(&self, from: Nanos) -> Option<Progress> {
        let observed = &self.process.observed;
        let mut busy_threads = self.working_threads().filter(|view| view.history.is_busy());
        // A child that spins inside a CUDA call is busy too.
        let is_stuck = |pid: Pid| {
            self.other(pid).is_some_and(|child| child.uses_gpu() && child.process.last_activity < Some(from))
        };
        let busy_children = observed.busy_children.iter().filter(|(_, time)| **time >= from);
        let child = busy_children.map(|(&pid, _)| Pid(pid)).filter(|&pid| !is_stuck(pid)).min();
        busy_threads
            .find_map(|view| self.thread_progress(view, from))
            .or(child.map(Progress::ChildComputes))
            .or((observed.reaped_busy >= Some(from)).then_some(Progress::RunsChildren))
    }
}
