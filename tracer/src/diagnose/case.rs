//! One process at the moment of judgement, with probes and snapshots reconciled. Rules ask this, not the timeline.

use std::cell::OnceCell;

use cuspy_format::catalogue::{Api, Op};
use cuspy_format::recording::{Backend, Blindness};

use crate::event::{Function, FunctionId, Nanos};
use crate::output::call::signature;
use crate::snapshot::{self, InFlight, Origin, Snapshot, Stack, StackFrame, State};
use crate::timeline::{BlindSpot, Frame, Outstanding, Process, Timeline, Watch};
use crate::units::SECOND;

pub struct Case<'a> {
    pub timeline: &'a Timeline,
    pub process: &'a Process,
    /// The present, or the process's end.
    pub now: Nanos,
    pub stall: Nanos,
    /// Whether silence means that no call was made.
    pub sighted: bool,
    open_calls: OnceCell<Vec<OpenCall<'a>>>,
}

/// A thread as the latest snapshot shows it, and over time.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub thread: &'a snapshot::Thread,
    pub watch: &'a Watch,
}

/// A thread inside a CUDA call.
pub struct OpenCall<'a> {
    pub tid: u32,
    /// Since when it is known to be there, and for how long.
    pub since: Nanos,
    pub length: Nanos,
    /// The outermost call, if its entry was traced. Otherwise it is known from the stack.
    pub frame: Option<&'a Frame>,
    /// Whether it is one call, and not perhaps many made from the same place.
    pub is_one_call: bool,
    /// Whether the outermost is NCCL's.
    pub is_nccl: bool,
    /// The calls in words, and what they do, outermost first.
    pub calls: Vec<(String, Op)>,
}

impl OpenCall<'_> {
    pub fn does(&self, wanted: impl Fn(Op) -> bool) -> bool {
        self.calls.iter().any(|(_, op)| wanted(*op))
    }

    /// Whether its whole purpose is to wait for the device.
    pub fn is_wait(&self) -> bool {
        self.calls.first().is_some_and(|(_, op)| {
            matches!(op, Op::SyncDevice | Op::SyncStream | Op::SyncEvent | Op::Copy(_) | Op::MapToHost)
        })
    }

    /// Whether it is one of OpenCL's.
    pub fn is_opencl(&self) -> bool {
        self.name().starts_with("cl") || self.name().ends_with("OpenCL")
    }

    /// The outermost call, without its arguments.
    pub fn name(&self) -> &str {
        self.calls.first().and_then(|(words, _)| words.split('(').next()).unwrap_or_default()
    }
}

impl<'a> Case<'a> {
    pub fn new(timeline: &'a Timeline, process: &'a Process, stall: Nanos) -> Self {
        let now = process.exit.map_or(timeline.now, |exit| exit.time);
        Case {
            timeline,
            process,
            now,
            stall,
            sighted: timeline.sees_all_calls(process),
            open_calls: OnceCell::new(),
        }
    }

    /// The case of another process, if it is followed and alive.
    pub fn other(&self, pid: u32) -> Option<Case<'a>> {
        let process = self.timeline.process(pid).filter(|other| {
            other.exit.is_none_or(|exit| exit.time + SECOND >= self.now && self.process.exit.is_some())
        })?;
        Some(Case::new(self.timeline, process, self.stall))
    }

    pub fn function(&self, id: FunctionId) -> &'a Function {
        self.timeline.dictionary.function(id)
    }

    pub fn age(&self, time: Nanos) -> Nanos {
        self.now.saturating_sub(time)
    }

    /// The signal that ended it.
    pub fn killed_by(&self) -> Option<i32> {
        self.process
            .exit?
            .status
            .filter(|&status| libc::WIFSIGNALED(status))
            .map(|status| libc::WTERMSIG(status))
    }

    /// Whether what its threads were doing still counts: it runs, or was ended from outside.
    pub fn is_current(&self) -> bool {
        self.process.exit.is_none_or(|exit| exit.status.is_none() || self.killed_by().is_some())
    }

    /// A worker that was forked from a CUDA process has the libraries too, and is none itself.
    pub fn uses_cuda(&self) -> bool {
        let process = self.process;
        let has_driver_thread =
            || self.threads().any(|seen| seen.thread.stack.as_ref().is_some_and(passes_through_cuda));
        let inherits = process.generation == 0 && process.parent().is_some();
        // A library that cannot be opened any more still shows in the memory map.
        let mut mapped = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.gpu_libraries);
        let has_library = process.has_api() || mapped.any(|path| path.contains("/libcuda"));
        process.has_used_api || has_library && (!inherits || has_driver_thread()) || self.uses_opencl()
    }

    /// Many programs load OpenCL's loader and never use a device.
    pub fn uses_opencl(&self) -> bool {
        let in_stack = || {
            self.threads().filter_map(|seen| seen.thread.stack.as_ref()).any(|stack| {
                let is_use = |call: &InFlight| {
                    call.api == Api::OpenCl
                        && call.op().is_some_and(|op| !matches!(op, Op::Other | Op::CountDevices))
                };
                stack.frames.iter().any(StackFrame::is_opencl)
                    && (self.snapshot().is_some_and(Snapshot::has_started_opencl)
                        || stack.calls_in_flight().iter().any(is_use))
            })
        };
        self.process.opencl.is_used || !self.saw_everything() && in_stack()
    }

    /// The name of the API that it uses, for a sentence.
    pub fn api(&self) -> &'static str {
        let has_cuda =
            self.process.runtime_calls > 0 || self.process.libraries.iter().any(|it| it.api == Api::Runtime);
        if !has_cuda && self.uses_opencl() { "OpenCL" } else { "CUDA" }
    }

    /// `a CUDA call`
    pub fn a_call(&self) -> &'static str {
        if self.api() == "CUDA" { "a CUDA call" } else { "an OpenCL call" }
    }

    /// Since when no call has achieved anything, as far as can be known.
    pub fn quiet_since(&self) -> Nanos {
        self.process.last_activity.unwrap_or(0).max(self.process.sighted_since)
    }

    /// Whether the silence began before cuspy could see it.
    pub fn was_quiet_before(&self) -> bool {
        self.process.last_activity < Some(self.process.sighted_since)
            && (self.process.predates_trace() || self.process.has_losses)
    }

    /// Whether cuspy has attached, and has yet to place all its probes.
    pub fn is_being_probed(&self) -> bool {
        let is_over = |spot: &BlindSpot| {
            matches!(spot.why, Some(Blindness::BeforeAttach | Blindness::NotProbed | Blindness::OutOfReach))
        };
        self.timeline.header.backend != Backend::None
            && self.process.predates_trace()
            // The word that it has finished may be what was lost.
            && self.timeline.blind_spots.is_empty()
            && !self.process.blind_spots.iter().any(is_over)
    }

    /// Whether it has lately polled or failed to allocate. That is no progress, but neither is it silence.
    pub fn keeps_trying(&self) -> bool {
        let polls = self.process.threads.values().filter_map(|thread| Some(thread.poll.as_ref()?.last));
        let failure = self.process.troubles.allocations.last().map(|failed| failed.call.end);
        polls.chain(failure).any(|time| self.age(time) < self.stall / 2)
    }

    /// Whether every call since the program began was seen, with its result.
    pub fn saw_everything(&self) -> bool {
        self.sighted && !self.process.predates_trace() && !self.process.has_losses && !self.process.entry_only
    }

    /// Its name. A forked worker often takes another after it was first seen.
    pub fn name(&self) -> &'a str {
        let main = self.snapshot().and_then(|snapshot| snapshot.thread(self.process.pid));
        let renamed = main.filter(|main| self.process.generation == 0 && !main.name.is_empty());
        renamed.map_or(&self.process.identity.name, |main| &main.name)
    }

    pub fn snapshot(&self) -> Option<&'a Snapshot> {
        self.process.observed.latest.as_deref()
    }

    pub fn snapshot_time(&self) -> Nanos {
        self.snapshot().map_or(0, |snapshot| snapshot.time_ns.min(self.now))
    }

    /// How long something that began at `since` had lasted at the latest snapshot.
    pub fn seen_for(&self, since: Nanos) -> Nanos {
        self.snapshot_time().saturating_sub(since)
    }

    /// The living threads of the latest snapshot, main thread first.
    pub fn threads(&self) -> impl Iterator<Item = Seen<'a>> + use<'a> {
        let watches = &self.process.observed.threads;
        let threads = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.threads);
        threads
            .filter(|thread| thread.state != State::Zombie)
            .filter_map(|thread| Some(Seen { thread, watch: watches.get(&thread.tid)? }))
    }

    /// A thread, provided that the latest snapshot is from after `since`.
    pub fn seen_since(&self, tid: u32, since: Nanos) -> Option<Seen<'a>> {
        self.threads().find(|seen| seen.thread.tid == tid).filter(|_| self.snapshot_time() >= since)
    }

    /// The threads that are inside a call, longest first.
    pub fn open_calls(&self) -> &[OpenCall<'a>] {
        self.open_calls.get_or_init(|| {
            let traced = self.process.threads.keys().filter_map(|&tid| self.traced_call(tid));
            let mut calls: Vec<_> = traced.filter(|_| self.is_current()).collect();
            let by_stack = self.threads().filter(|seen| calls.iter().all(|call| call.tid != seen.thread.tid));
            let by_stack: Vec<_> =
                by_stack.filter(|_| self.is_current()).filter_map(|seen| self.call_on_stack(seen)).collect();
            calls.extend(by_stack);
            calls.sort_by_key(|call| (call.since, call.tid));
            calls
        })
    }

    /// Those that have been inside for a stall's length.
    pub fn stuck_calls(&self) -> impl Iterator<Item = &OpenCall<'a>> {
        self.open_calls().iter().filter(|call| call.length >= self.stall)
    }

    pub fn call_of(&self, tid: u32) -> Option<&OpenCall<'a>> {
        self.open_calls().iter().find(|call| call.tid == tid)
    }

    fn traced_call(&self, tid: u32) -> Option<OpenCall<'a>> {
        let thread = &self.process.threads[&tid];
        let frame = thread.frames.first().filter(|frame| !frame.doubtful)?;
        // Threads end one by one as a process dies, a moment before it does.
        let is_gone = thread.ended.is_some_and(|ended| self.age(ended) > SECOND);
        // One stack can be unwound wrongly, so it takes two to overrule a probe.
        let previous = self.process.observed.previous_time.filter(|&time| time >= thread.last_call);
        let seen = self.seen_since(tid, thread.last_call).filter(|seen| seen.watch.last_in_call < previous);
        let stack = seen.and_then(|seen| seen.thread.stack.as_ref());
        let jumped_out = stack.is_some_and(|stack| {
            stack.complete
                // An OpenCL call leaves no frame of its own, and not every vendor's library is known.
                && self.function(frame.function).api != Api::OpenCl
                && !passes_through_cuda(stack)
                && !stack.frames.iter().any(|frame| frame.is_guessed())
        });
        if is_gone || jumped_out {
            return None;
        }
        let describe = |frame: &Frame| {
            let function = self.function(frame.function);
            (signature(&self.timeline.dictionary, function, &frame.args, frame.name), function.op)
        };
        // A long call is no stall while the calls beneath it keep achieving things.
        let since = frame.start.max(thread.last_activity);
        Some(OpenCall {
            tid,
            since,
            length: self.age(since),
            frame: Some(frame),
            is_one_call: true,
            is_nccl: self.function(frame.function).api == Api::Nccl,
            calls: thread.frames.iter().map(describe).collect(),
        })
    }

    fn call_on_stack(&self, Seen { thread, watch }: Seen) -> Option<OpenCall<'a>> {
        let last_call = self.process.threads.get(&thread.tid).map_or(0, |traced| traced.last_call);
        let since = watch.in_call?.0.max(last_call).max(self.process.sighted_since);
        let calls = thread.stack.as_ref().filter(|_| self.snapshot_time() >= last_call)?.calls_in_flight();
        let would_be_traced = calls.iter().filter_map(InFlight::call).any(|call| call.default);
        // A thread that has slept without waking for most of that time has been in one call since it fell asleep.
        let has_slept =
            watch.asleep_since.is_some_and(|asleep| 2 * self.seen_for(asleep) >= self.seen_for(since));
        let is_one_call = self.sighted && would_be_traced || has_slept;
        let is_nccl = calls.first().is_some_and(|call| call.api == Api::Nccl);
        let describe = |call: &InFlight| (call.to_string(), call.op().unwrap_or(Op::Other));
        let calls: Vec<_> = calls.iter().map(describe).collect();
        // Without probes, reading and writing is the only sign of a loop around the call.
        let since = match is_one_call {
            true if self.sighted && would_be_traced => since,
            true => since.max(watch.asleep_since.unwrap_or(0)),
            false => since.max(watch.still_since),
        };
        (!calls.is_empty()).then(|| OpenCall {
            tid: thread.tid,
            since,
            length: self.seen_for(since),
            frame: None,
            is_one_call,
            is_nccl,
            calls,
        })
    }

    /// The work that a call may be waiting for. For one known from its stack, that is any.
    pub fn waited_for(&self, call: &OpenCall) -> Outstanding<'a> {
        match call.frame {
            Some(frame) => self.process.waited_for(call.tid, frame, self.function(frame.function)),
            None => self.process.streams.pending(crate::timeline::Wanted::EVERYTHING),
        }
    }
}

fn passes_through_cuda(stack: &Stack) -> bool {
    stack.frames.iter().any(|frame| matches!(frame.origin(), Origin::Driver | Origin::Runtime))
}

impl Seen<'_> {
    pub fn wait_on(&self) -> Option<&snapshot::WaitOn> {
        self.thread.wait.as_ref().map(|wait| &wait.on)
    }
}
