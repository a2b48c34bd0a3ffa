//! What a call that succeeds does to its process's memory, streams and contexts.

use std::mem::discriminant;

use cuspy_format::catalogue::{Api, Args, MemoryKind, Op, Role, Transfer};

use super::work::{Key, Target};
use super::{
    Block, Call, Dictionary, Frame, Outcome, Outstanding, Poll, Process, Scope, Struggle, Wanted, Work,
};
use crate::MILLISECOND;
use cuspy_format::event::{Function, Nanos};

const NON_BLOCKING_STREAM: u64 = 1;
const DEVICE_LOCATION: u64 = 1;
/// The directions of a copy that ends on the host, and so cannot return before its stream has drained.
const TO_HOST: [u64; 2] = [0, 2];

impl Process {
    /// The work that a call in flight may be waiting for.
    pub fn waited_for(&self, tid: u32, frame: &Frame, function: &Function) -> Outstanding<'_> {
        self.streams.outstanding(self.wanted(tid, function, &frame.args), frame.marks.0)
    }

    #[inline]
    fn scope(&self, tid: u32) -> Scope {
        self.contexts.of_thread(&self.threads[&tid].current)
    }

    #[inline]
    fn stream(&self, tid: u32, function: &Function, args: &Args) -> Key {
        Key::new(
            function.arg(args, Role::Stream).unwrap_or(0),
            function.per_thread_stream,
            self.scope(tid),
            tid,
        )
    }

    pub(super) fn wanted(&self, tid: u32, function: &Function, args: &Args) -> Wanted {
        Wanted(match (function.op, function.arg(args, Role::Context).filter(|&context| context != 0)) {
            _ if function.api == Api::OpenCl => self.opencl.target(function, args),
            (Op::SyncStream | Op::QueryStream | Op::Copy(_) | Op::Memset(_), _) => {
                Target::Stream(self.stream(tid, function, args))
            }
            (Op::SyncEvent | Op::QueryEvent, _) => {
                Target::Event(function.arg(args, Role::Event).unwrap_or(0))
            }
            (Op::SyncDevice, Some(context)) => {
                Target::Scope(self.contexts.of_handle(context, &self.threads[&tid].current))
            }
            _ => Target::Scope(self.scope(tid)),
        })
    }

    #[inline]
    pub(super) fn take_effect(
        &mut self,
        call: &Call,
        function: &Function,
        dictionary: &Dictionary,
        marks: (u64, u64),
        stall: Nanos,
    ) {
        let achieved = match call.outcome {
            Outcome::Returned(0) | Outcome::Unprobed if function.api == Api::OpenCl && !self.entry_only => {
                call.counted && self.follow_opencl(call, function, marks)
            }
            Outcome::Returned(result) if function.api.is_success(result) => {
                call.counted && self.succeed(call, function, marks)
            }
            Outcome::Returned(result) => {
                self.fail(call, function, dictionary, result);
                false
            }
            // Without results, all that shows is that the program moves on.
            Outcome::Unprobed if launches(function.op) => {
                self.streams.last_progress = Some(call.end);
                true
            }
            Outcome::Unprobed => is_activity(function.op),
            Outcome::Abandoned | Outcome::Unfinished => false,
        };
        if achieved {
            let pause = call.end.saturating_sub(self.last_activity.replace(call.end).unwrap_or(call.end));
            self.longest_pause = self.longest_pause.max(if pause < stall { pause } else { 0 });
            if let Some(thread) = self.threads.get_mut(&call.tid) {
                (thread.poll, thread.last_activity) = (None, call.end);
            }
        }
    }

    /// Says whether the call achieved something.
    fn succeed(&mut self, call: &Call, function: &Function, (work_mark, block_mark): (u64, u64)) -> bool {
        let Call { tid, end: time, .. } = *call;
        let arg = |role| function.arg(&call.args, role);
        let value = |role| arg(role).unwrap_or(0);
        let scope = self.scope(tid);
        let work = || work_of(call, function);
        let stream = || Key::new(value(Role::Stream), function.per_thread_stream, scope, tid);
        if is_activity(function.op) || matches!(function.op, Op::CountDevices) {
            (self.has_initialised, self.troubles.no_driver) = (true, None);
        }
        match function.op {
            Op::Allocate(kind) => self.allocate(call, function, kind, scope),
            Op::Free(kind) if value(Role::Address) != 0 => {
                self.struggle(time).frees += 1;
                self.ledger.free(kind, value(Role::Address), block_mark, time);
            }
            Op::Map => self.ledger.map(value(Role::Address), value(Role::Handle)),
            Op::Unmap => self.ledger.unmap(value(Role::Address), value(Role::Bytes), time),
            Op::RetainHandle => drop(self.ledger.retain(MemoryKind::Physical, value(Role::Handle))),
            Op::MemoryInfo => self.struggle.reported = arg(Role::FreeBytes).zip(arg(Role::TotalBytes)),
            Op::Launch | Op::LaunchGraph | Op::LaunchHost | Op::Collective(_) => {
                self.runtime_calls += u64::from(function.api == Api::Runtime);
                self.streams.queue(stream(), scope, work());
                self.end_struggle();
            }
            Op::Copy(transfer) | Op::Memset(transfer) => {
                self.struggle.copied = self.struggle.copied.saturating_add(value(Role::Bytes));
                if transfer == Transfer::Async {
                    self.streams.queue(stream(), scope, work());
                } else if arg(Role::Direction).is_some_and(|direction| TO_HOST.contains(&direction))
                    && value(Role::Bytes) > 0
                {
                    self.streams.finish_copy(stream(), work_mark, time);
                }
            }
            Op::WaitValue => self.streams.queue(stream(), scope, work()),
            Op::SyncDevice | Op::SyncStream | Op::SyncEvent => {
                // Synchronising with nothing, again and again, is no progress either.
                let may_have_waited =
                    time - call.start >= MILLISECOND || self.predates_trace() || self.has_losses;
                return self.streams.retire(self.wanted(tid, function, &call.args), work_mark, time)
                    || may_have_waited;
            }
            Op::QueryStream | Op::QueryEvent => {
                // Asking again about what is long done is no progress, unless the thread had been waiting for it.
                let awaited = |poll: &Poll| poll.function == function.id && poll.args == call.args;
                let was_waiting = self.threads[&tid].poll.as_ref().is_some_and(awaited);
                return self.streams.retire(self.wanted(tid, function, &call.args), work_mark, time)
                    || was_waiting;
            }
            Op::RecordEvent => self.streams.record_event(value(Role::Event), stream(), work_mark),
            Op::WaitEvent => self.streams.wait_for_event(stream(), scope, value(Role::Event), work()),
            Op::CreateStream => {
                self.streams.create(stream(), scope, value(Role::Flags) & NON_BLOCKING_STREAM == 0)
            }
            Op::DestroyStream => self.streams.destroy(stream()),
            Op::CreateEvent | Op::DestroyEvent => self.streams.forget_event(value(Role::Event)),
            Op::BeginCapture => self.streams.begin_capture(stream(), scope),
            Op::EndCapture => self.streams.end_capture(stream()),
            _ => self.change_context(call, function, scope),
        }
        is_activity(function.op)
    }

    /// A launch has worked, so there was memory enough.
    #[inline]
    pub(super) fn end_struggle(&mut self) {
        self.struggle = Struggle::default();
        self.troubles.allocations.last_mut().into_iter().for_each(|failed| failed.overcome = true);
    }

    fn change_context(&mut self, call: &Call, function: &Function, scope: Scope) {
        let (context, device) =
            (function.arg(&call.args, Role::Context), function.arg(&call.args, Role::Device));
        let Some(current) = self.threads.get_mut(&call.tid).map(|thread| &mut thread.current) else { return };
        let mut destroyed = None;
        match (function.op, context, device) {
            (Op::SetDevice, _, Some(device)) => current.set(Scope::primary(device)),
            (Op::CreateContext, Some(context), _) => current.push(self.contexts.create(context, device)),
            (Op::SetContext, Some(0), _) | (Op::PopContext, ..) => current.pop(),
            (Op::SetContext, Some(context), _) => current.set(self.contexts.of_handle(context, current)),
            (Op::PushContext, Some(context), _) => current.push(self.contexts.of_handle(context, current)),
            (Op::RetainPrimary, Some(context), Some(device)) => self.contexts.retain_primary(context, device),
            (Op::DestroyContext, Some(context), _) => {
                destroyed = self.contexts.destroy(context).inspect(|&scope| current.remove(scope));
            }
            // The runtime holds references that cannot be seen.
            (Op::ReleasePrimary, _, Some(device)) => {
                let no_runtime = self.libraries.iter().all(|library| library.api != Api::Runtime);
                destroyed =
                    (self.contexts.release_primary(device) && no_runtime).then(|| Scope::primary(device));
            }
            (Op::ResetDevice, ..) => {
                destroyed = Some(device.map_or(Scope { context: 0, ..scope }, Scope::primary))
            }
            _ => {}
        }
        if let Some(scope) = destroyed {
            self.ledger.destroy_scope(scope, call.end);
            self.streams.destroy_scope(scope);
        }
    }

    pub(super) fn allocate(&mut self, call: &Call, function: &Function, kind: MemoryKind, mut scope: Scope) {
        let arg = |role| function.arg(&call.args, role);
        let (Some(address @ 1..), bytes) = (arg(Role::Address), arg(Role::Bytes).unwrap_or(0)) else {
            return;
        };
        scope.device = arg(Role::Device).map_or(scope.device, |device| device.try_into().ok());
        if kind == MemoryKind::Physical
            && arg(Role::Location).is_some_and(|location| location != DEVICE_LOCATION)
        {
            // It is the host's memory, and no call that frees pinned memory will name it.
            return;
        }

        self.runtime_calls += u64::from(function.api == Api::Runtime);
        self.struggle.allocations += 1;
        let block = Block::new(bytes, kind, scope, call.end, call.site);
        if block.is_on_device() {
            self.troubles.largest_allocation = self.troubles.largest_allocation.max(bytes);
        }
        self.troubles.allocations.last_mut().into_iter().for_each(|failed| failed.overcome = true);
        self.ledger.allocate(address, block);
    }
}

/// What a call queues.
#[inline]
pub(super) fn work_of(call: &Call, function: &Function) -> Work {
    let arg = |role| function.arg(&call.args, role);
    let handle = arg(Role::Kernel).or_else(|| arg(Role::Graph)).or_else(|| arg(Role::Communicator));
    Work {
        function: function.id,
        name: call.name,
        handle: handle.unwrap_or(0),
        stream: arg(Role::Stream).unwrap_or(0),
        time: call.end,
        is_launch: launches(function.op),
        serial: 0,
        after: None,
    }
}

/// Whether a call of this kind, if it succeeds, shows that the program is getting somewhere.
#[inline]
pub(super) fn is_activity(op: Op) -> bool {
    !matches!(
        op,
        Op::Other
            | Op::QueryStream
            | Op::QueryEvent
            | Op::MemoryInfo
            | Op::CountDevices
            | Op::DriverVersion
            | Op::SetDevice
            | Op::SetContext
            | Op::PushContext
            | Op::PopContext
            | Op::NameKernel
            | Op::AliasKernel
            | Op::DescribeCommunicator
            | Op::RetainMemory
            | Op::RetainEvent
            | Op::RetainKernel
            | Op::ReleaseKernel
            | Op::GroupStart
            | Op::GroupEnd
    )
}

/// Whether a call of this kind queues a kernel, a graph, a host function or a collective.
#[inline]
pub(super) fn launches(op: Op) -> bool {
    matches!(op, Op::Launch | Op::LaunchGraph | Op::LaunchHost | Op::Collective(_))
}

/// Whether `inner`, called from `outer`, is only how `outer` does its job. The end of a group launches the
/// collectives that were counted when they were called.
#[inline]
pub(super) fn does_the_same(outer: Op, inner: Op) -> bool {
    inner != Op::Other && discriminant(&outer) == discriminant(&inner)
        || launches(inner) && (launches(outer) || outer == Op::GroupEnd)
}
