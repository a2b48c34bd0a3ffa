//! Whether a process makes progress. The signs are a completed call, a launch that NCCL has counted, input or output,
//! and movement through the code. Polls, failed calls, calls that have not returned and lost events are no such signs.

use cuspy_format::catalogue::Api;
use cuspy_format::event::Nanos;
use cuspy_format::{Pid, Tid};

use super::{End, Outlook, ProcessContext, Role, ThreadName, ThreadView, WaitClass};
use crate::SECOND;

/// A sign of progress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    CallsComplete(Api),
    /// NCCL's counts grow.
    LaunchesCollectives,
    Compiles,
    ReadsOrWrites(Tid),
    MovesThroughCode(Tid),
    /// The process waits for this thread, which makes progress.
    WaitsFor(ThreadName),
    ChildComputes(Pid),
    RunsChildren,
}

impl ProcessContext<'_> {
    /// When a call last achieved something. A watchdog's calls do not count.
    pub fn last_activity(&self) -> Option<Nanos> {
        let (last, threads) = (self.process.last_activity?, &self.process.threads);
        if !threads.iter().any(|(&tid, thread)| thread.last_activity == last && self.only_watches(Tid(tid))) {
            return Some(last);
        }
        let others = threads.iter().filter(|(tid, _)| !self.only_watches(Tid(**tid)));
        others.map(|(_, thread)| thread.last_activity).max().filter(|&time| time > 0)
    }

    /// Since when no call has achieved anything, as far as can be known.
    pub fn quiet_since(&self) -> Nanos {
        self.last_activity().unwrap_or(0).max(self.process.sighted_since)
    }

    /// Whether that silence began before cuspy could see it.
    pub fn was_quiet_before(&self) -> bool {
        self.last_activity() < Some(self.process.sighted_since)
            && (self.process.predates_trace() || self.process.has_losses)
    }

    /// Whether a call has achieved something within the last `length` of time.
    pub fn completed_call_within(&self, length: Nanos) -> bool {
        self.last_activity().is_some_and(|time| self.age(time) < length)
    }

    /// Whether the pause since the last call is like earlier pauses, or too short to mean anything.
    pub fn is_ordinary_pause(&self) -> bool {
        let ordinary = (self.stall.min(SECOND) / 2).max(2 * self.process.longest_pause).min(self.stall);
        self.last_activity().is_some_and(|time| self.age(time) <= ordinary)
    }

    /// Whether the process has lately polled or failed to allocate. That is neither progress nor silence.
    pub fn keeps_trying(&self) -> bool {
        let failure = self.process.troubles.allocations.last().map(|failed| failed.call.end);
        self.polls().map(|(_, poll)| poll.last).chain(failure).any(|time| self.age(time) < self.stall / 2)
    }

    /// Since when neither a call nor an application thread has shown progress. Watching begins with the first snapshot.
    pub fn still_since(&self) -> Nanos {
        let threads = self.application_threads().map(|view| view.history.still_since);
        threads.chain(self.last_counted_launch()).fold(self.quiet_since(), Nanos::max)
    }

    /// When a call or an application thread last showed progress, which can be before the first snapshot.
    pub fn silent_since(&self) -> Nanos {
        let signs =
            self.application_threads().flat_map(|view| [view.history.last_io, view.history.last_move]);
        let signs = signs.flatten().filter(|&(start, _)| start >= self.quiet_since());
        signs.map(|(_, end)| end).chain(self.last_counted_launch()).fold(self.quiet_since(), Nanos::max)
    }

    /// The progress on the host in the `length` of time before the latest snapshot.
    pub fn recent_host_progress(&self, length: Nanos) -> Option<Progress> {
        self.host_progress(self.snapshot_time().saturating_sub(length))
    }

    /// The progress on the host since `from`.
    pub fn host_progress(&self, from: Nanos) -> Option<Progress> {
        if self.last_counted_launch() >= Some(from) {
            return Some(Progress::LaunchesCollectives);
        }
        if let Some(own) = self.application_threads().find_map(|view| self.thread_progress(view, from)) {
            return Some(own);
        }
        let key = self.key_thread()?;
        let chain = self.chain_since(key.tid(), from);
        if chain.outlook == Outlook::Working {
            return Some(Progress::WaitsFor(match chain.end {
                End::Outside(peer) => ThreadName::Foreign { tid: Tid(peer.pid), process: peer },
                _ => self.thread_name(chain.last()),
            }));
        }
        match key.wait_class() {
            // The chain has looked at everybody who could end a wait that is understood.
            _ if key.wait_kind().is_some() && chain.outlook != Outlook::Unknown => None,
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

    pub(super) fn thread_progress(&self, view: ThreadView, from: Nanos) -> Option<Progress> {
        let (tid, history) = (view.tid(), view.history);
        // On a crowded host, a thread that computes is given as much CPU time as it would have had alone.
        let is_slowed = history.run().is_some_and(|run| {
            let (wall, had) = (self.snapshot_time().saturating_sub(from), run.cpu);
            had < wall && had < run.time / 10 * 9 && !history.is_polling() && !history.is_starved(self.stall)
        });
        let counts = |interval: Option<(Nanos, Nanos)>| {
            let began_run =
                |end| is_slowed && history.run().is_some_and(|run| self.seen_for(end) <= run.time);
            interval
                .is_some_and(|(start, end)| start >= self.quiet_since() && (end >= from || began_run(end)))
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

    /// The progress of any busy thread or child. A child's CPU time alone is none, since spinning takes that too.
    pub(super) fn background_progress(&self, from: Nanos) -> Option<Progress> {
        let busy_thread = |cx: &ProcessContext| {
            let mut busy =
                cx.threads().filter(|&view| view.history.is_busy() && cx.role(view) != Role::Helper);
            busy.find_map(|view| cx.thread_progress(view, from))
        };
        let works =
            |child: &ProcessContext| child.last_activity() >= Some(from) || busy_thread(child).is_some();
        busy_thread(self)
            .or_else(|| self.children().find(works).map(|child| Progress::ChildComputes(child.pid())))
            .or((self.process.observed.reaped_busy >= Some(from)).then_some(Progress::RunsChildren))
    }

    /// A child that has used a CPU within a stall's length, and may be working or spinning.
    pub fn busy_child(&self) -> Option<Pid> {
        let busy =
            self.process.observed.busy_children.iter().filter(|(_, time)| self.seen_for(**time) < self.stall);
        busy.map(|(&pid, _)| Pid(pid)).min()
    }
}
