//! The calls that threads are in, from the probes or else from the stacks.

use cuspy_format::Tid;
use cuspy_format::catalogue::{Api, Call, Op, base_name};
use cuspy_format::event::{Function, Nanos};
use cuspy_format::snapshot::InFlight;

use super::{ProcessContext, ThreadView, passes_through_cuda};
use crate::SECOND;
use crate::timeline::{Frame, Outstanding, Poll, Thread, Wanted, Work};

/// A function of one of the APIs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallName {
    pub api: Api,
    /// Without a version suffix. None if a stack shows only the library.
    pub function: Option<String>,
}

impl From<&Function> for CallName {
    fn from(function: &Function) -> Self {
        CallName { api: function.api, function: Some(function.name.clone()) }
    }
}

/// One of the calls that a thread is in.
pub struct NestedCall<'a> {
    pub name: CallName,
    pub op: Op,
    /// The call's entry, if that was traced. Otherwise the call is known from the stack.
    pub frame: Option<&'a Frame>,
}

/// A thread inside a call.
pub struct OpenCall<'a> {
    pub tid: Tid,
    /// Since when the thread is known to be in the call without progress, and for how long.
    pub since: Nanos,
    pub length: Nanos,
    /// Whether this is one call, and not perhaps many calls made from the same place.
    pub is_one_call: bool,
    /// Outermost first, and never empty.
    pub nested: Vec<NestedCall<'a>>,
}

impl<'a> OpenCall<'a> {
    /// The outermost call's name.
    pub fn name(&self) -> &CallName {
        &self.nested[0].name
    }

    /// The outermost call's family.
    pub fn api(&self) -> Api {
        self.name().api
    }

    /// The outermost call's entry, if that was traced.
    pub fn frame(&self) -> Option<&'a Frame> {
        self.nested[0].frame
    }

    /// Whether any of the nested calls does something `wanted`.
    pub fn does(&self, wanted: impl Fn(Op) -> bool) -> bool {
        self.nested.iter().any(|call| wanted(call.op))
    }

    /// Whether the call's whole purpose is to wait for the device.
    pub fn is_wait(&self) -> bool {
        matches!(
            self.nested[0].op,
            Op::SyncDevice | Op::SyncStream | Op::SyncEvent | Op::Copy(_) | Op::MapToHost
        )
    }
}

impl<'a> ProcessContext<'a> {
    /// The threads that are inside a call, longest first.
    pub fn open_calls(&self) -> &[OpenCall<'a>] {
        self.open_calls.get_or_init(|| {
            if !self.is_current() {
                return Vec::new();
            }
            let threads = self.process.threads.iter();
            let mut calls: Vec<_> = threads.filter_map(|(&tid, it)| self.traced_call(Tid(tid), it)).collect();
            let others = self.threads().filter(|view| calls.iter().all(|call| call.tid != view.tid()));
            let on_stacks: Vec<_> = others.filter_map(|view| self.call_on_stack(view)).collect();
            calls.extend(on_stacks);
            calls.retain(|call| !self.only_watches(call.tid));
            calls.sort_by_key(|call| (call.since, call.tid));
            calls
        })
    }

    /// The calls that have lasted for a stall's length.
    pub fn stuck_calls(&self) -> impl Iterator<Item = &OpenCall<'a>> {
        self.open_calls().iter().filter(|call| call.length >= self.stall)
    }

    pub fn call_of(&self, tid: Tid) -> Option<&OpenCall<'a>> {
        self.open_calls().iter().find(|call| call.tid == tid)
    }

    /// The threads whose latest queries all answered "not ready".
    pub fn polls(&self) -> impl Iterator<Item = (Tid, &'a Poll)> {
        let threads = self.process.threads.iter().filter(|(tid, _)| !self.only_watches(Tid(**tid)));
        threads.filter_map(|(&tid, thread)| Some((Tid(tid), thread.poll.as_ref()?)))
    }

    /// The work that a call may be waiting for. For a call that is known only from a stack, that is all the work.
    pub fn awaited_work(&self, call: &OpenCall) -> Outstanding<'a> {
        match call.frame() {
            Some(frame) => self.process.waited_for(call.tid.0, frame, self.function(frame.function)),
            None => self.process.streams.pending(Wanted::EVERYTHING),
        }
    }

    /// What the call that queued `work` does.
    pub fn op_of(&self, work: &Work) -> Op {
        self.function(work.function).op
    }

    fn traced_call(&self, tid: Tid, thread: &'a Thread) -> Option<OpenCall<'a>> {
        let frame = thread.frames.first().filter(|frame| !frame.doubtful)?;
        // The threads of a dying process end a moment before the process does.
        let is_gone = thread.ended.is_some_and(|ended| self.age(ended) > SECOND);
        // One stack can be unwound wrongly, so it takes two snapshots to overrule a probe.
        let previous = self.process.observed.previous_time.filter(|&time| time >= thread.last_call);
        let view =
            self.thread_since(tid, thread.last_call).filter(|view| view.history.last_in_call < previous);
        let has_jumped_out = view.and_then(|view| view.stack()).is_some_and(|stack| {
            stack.complete
                // An OpenCL call leaves no frame of its own, and not every vendor's library is known.
                && self.function(frame.function).api != Api::OpenCl
                && !passes_through_cuda(stack)
                && !stack.frames.iter().any(|frame| frame.is_guessed())
        });
        if is_gone || has_jumped_out {
            return None;
        }
        let nested = thread.frames.iter().map(|frame| {
            let function = self.function(frame.function);
            NestedCall { name: function.into(), op: function.op, frame: Some(frame) }
        });
        // A long call is no stall while the calls beneath it keep completing.
        let since = frame.start.max(thread.last_activity);
        Some(OpenCall { tid, since, length: self.age(since), is_one_call: true, nested: nested.collect() })
    }

    fn call_on_stack(&self, view: ThreadView) -> Option<OpenCall<'a>> {
        let (tid, history) = (view.tid(), view.history);
        let last_call = self.traced(tid).map_or(0, |traced| traced.last_call);
        let since = history.in_call?.0.max(last_call).max(self.process.sighted_since);
        let calls = view.stack().filter(|_| self.snapshot_time() >= last_call)?.calls_in_flight();
        if calls.is_empty() {
            return None;
        }
        // If the thread made the call again, a probe would show that.
        let is_probed = self.sees_calls && calls.iter().any(is_probed_by_default);
        // A thread that has slept without waking for most of that time has been in one call since it fell asleep.
        let asleep_since =
            history.asleep_since.filter(|&asleep| 2 * self.seen_for(asleep) >= self.seen_for(since));
        let since = match asleep_since {
            _ if is_probed => since,
            Some(asleep) => since.max(asleep),
            // Without probes, only reading, writing and NCCL's counts show a loop around the call.
            None => since.max(history.still_since).max(self.last_counted_launch().unwrap_or(0)),
        };
        let nested = calls.iter().map(|call| {
            let function = call.symbol.as_deref().map(|symbol| base_name(symbol).to_owned());
            NestedCall {
                name: CallName { api: call.api, function },
                op: call.op().unwrap_or(Op::Other),
                frame: None,
            }
        });
        let is_one_call = is_probed
            || asleep_since.is_some()
            || calls[0].op().is_some_and(is_never_looped)
            || self.would_counts_show_a_loop(view);
        Some(OpenCall { tid, since, length: self.seen_for(since), is_one_call, nested: nested.collect() })
    }
}

fn is_probed_by_default(call: &InFlight) -> bool {
    call.symbol.as_deref().is_some_and(|symbol| Call::without_layout(call.api, symbol).default)
}

/// No program spends all its time making or destroying communicators on one line.
fn is_never_looped(op: Op) -> bool {
    matches!(
        op,
        Op::CreateCommunicator | Op::SplitCommunicator | Op::FinalizeCommunicator | Op::DestroyCommunicator
    )
}
