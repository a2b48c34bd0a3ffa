//! The calls that have not returned, and where they were made.
//!
//! A back end copies a call's stack when the call returns. For a call that never returns, only snapshots show the
//! stack. Snapshots also show Python's frames.

use std::sync::Arc;

use cuspy_format::event::{Event, Fact, Nanos};
use cuspy_format::snapshot::{InFlight, Snapshot, Stack};
use cuspy_format::{Instant, Pid, Tid};
use rustc_hash::FxHashMap;

use crate::timeline::{Call, Outcome, Process, Timeline};

/// A snapshot that was begun while a thread was in a call.
struct SnapshotInCall {
    call_start: Nanos,
    /// When the snapshot was complete.
    completed: Nanos,
    snapshot: Arc<Snapshot>,
}

/// The last snapshot of each thread that is in a call.
#[derive(Default)]
pub struct InFlightStacks(FxHashMap<(Pid, Tid), SnapshotInCall>);

impl InFlightStacks {
    /// Takes note of an event, if it is a snapshot.
    #[inline]
    pub fn add(&mut self, timeline: &Timeline, event: &Event) {
        let Some(Fact::Snapshot { snapshot, .. }) = event.as_fact() else { return };
        let Some(process) = timeline.process(event.pid) else { return };
        let has_frames = |stack: &Stack| !stack.frames.is_empty();
        for seen in snapshot.threads.iter().filter(|seen| seen.stack.as_ref().is_some_and(has_frames)) {
            let frame = process.threads.get(&seen.tid).and_then(|thread| thread.frames.first());
            if let Some(frame) = frame.filter(|frame| !frame.doubtful && frame.start <= snapshot.time_ns) {
                let entry = SnapshotInCall {
                    call_start: frame.start,
                    completed: event.time,
                    snapshot: snapshot.clone(),
                };
                self.0.insert((Pid(event.pid), Tid(seen.tid)), entry);
            }
        }
    }

    /// The frames that made a call, if a snapshot was taken during the call. Pass every call that ends, so that its
    /// snapshot is released.
    #[inline]
    pub fn take(&mut self, call: &Call) -> Option<Stack> {
        if self.0.is_empty() || call.depth > 0 { None } else { self.remove(call) }
    }

    #[inline(never)]
    fn remove(&mut self, call: &Call) -> Option<Stack> {
        let entry = self.0.remove(&(Pid(call.pid), Tid(call.tid)))?;
        let was_during_call = entry.call_start == call.start
            && (entry.completed <= call.end || call.outcome == Outcome::Unfinished);
        entry.snapshot.thread(call.tid)?.stack.as_ref().filter(|_| was_during_call).map(callers)
    }
}

/// A call that began before there were probes, and that two or more snapshots in a row have shown.
pub struct UnprobedCall {
    /// Its thread.
    pub tid: Tid,
    /// Its function, as far as the stack shows that.
    pub function: InFlight,
    /// When a snapshot first showed it.
    pub since: Instant,
    /// The frames that made it.
    pub callers: Stack,
}

/// The calls that the threads of a process are in, and that no probe saw begin.
pub fn unprobed_calls(process: &Process) -> Vec<UnprobedCall> {
    // A process that has exited may have left such a call after the last snapshot.
    if process.exit.is_some() {
        return Vec::new();
    }
    let seen = process.observed.latest.iter().flat_map(|snapshot| &snapshot.threads);
    let has_not_called = |tid| process.threads.get(&tid).is_none_or(|thread| thread.last_call == 0);
    let calls = seen.filter(|seen| has_not_called(seen.tid)).filter_map(|seen| {
        let (since, 2..) = process.observed.threads.get(&seen.tid)?.in_call? else { return None };
        let stack = seen.stack.as_ref()?;
        let function = stack.calls_in_flight().into_iter().next()?;
        Some(UnprobedCall { tid: Tid(seen.tid), function, since: Instant(since), callers: callers(stack) })
    });
    calls.collect()
}

/// The frames outside the outermost call, which are the frames that a back end copies at a return.
fn callers(stack: &Stack) -> Stack {
    let inside = stack.calls_in_flight().first().map_or(0, |call| call.frame + 1);
    Stack { frames: stack.frames[inside..].to_vec(), complete: stack.complete }
}

/// The calls that are in flight in a timeline that stopped before the end of its trace. Each thread's come innermost first.
pub fn calls_in_flight(timeline: &Timeline) -> Vec<Call> {
    let mut calls = Vec::new();
    for process in timeline.processes().filter(|process| process.exit.is_none() && timeline.ending.is_none())
    {
        for (&tid, thread) in process.threads.iter().filter(|(_, thread)| thread.ended.is_none()) {
            calls.extend(thread.frames.iter().enumerate().rev().map(|(depth, frame)| {
                let outcome = if frame.doubtful { Outcome::Abandoned } else { Outcome::Unfinished };
                frame.as_call(process.pid, tid, depth, timeline.now, outcome)
            }));
        }
    }
    calls.sort_by_key(|call| (call.pid, call.tid));
    calls
}
