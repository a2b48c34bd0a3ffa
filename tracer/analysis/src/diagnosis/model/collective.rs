//! How a process waits for other ranks, as far as its own calls and stacks show.

use cuspy_format::Tid;
use cuspy_format::catalogue::{Api, Op};
use cuspy_format::event::Nanos;

use super::{CallName, OpenCall, ProcessContext};
use crate::timeline::{OperationRef, Outstanding, Work};

/// A thread that waits in NCCL, or for work on the GPU that may be NCCL's.
#[derive(Clone, Debug)]
pub struct CollectiveWait {
    pub tid: Tid,
    /// The call that the thread is in, or polls with.
    pub call: CallName,
    pub length: Nanos,
    /// The operations that the thread may be waiting for, oldest first.
    pub operations: Vec<OperationRef>,
    /// Whether NCCL is known to be involved. If not, the work was not all seen, and the process merely uses NCCL.
    pub involves_nccl: bool,
    /// Whether the thread is closing a communicator.
    pub is_leaving: bool,
}

impl ProcessContext<'_> {
    /// Whether the process has a communicator. Frameworks load NCCL whether they use it or not, so a communicator
    /// from before the attach is known by NCCL's threads.
    pub fn uses_nccl(&self) -> bool {
        let is_loaded = self.has_library(Api::Nccl) || self.mapped_apis().any(|api| api == Api::Nccl);
        !self.process.collectives.communicators.is_empty()
            || is_loaded && self.stacks().any(|stack| stack.is_inside(Api::Nccl))
    }

    /// Whether `work` is one of NCCL's operations or kernels.
    pub fn is_nccl_work(&self, work: &Work) -> bool {
        let function = self.function(work.function);
        let kernel = self.timeline.dictionary.name(work.name).filter(|_| function.op == Op::Launch);
        function.api == Api::Nccl
            || kernel.is_some_and(|name| Api::of_kernel(name.short()) == Some(Api::Nccl))
    }

    /// The longest wait that may need other ranks. A stall in which NCCL is known to be involved comes first.
    pub fn collective_wait(&self) -> Option<CollectiveWait> {
        if !self.is_current() || !self.uses_nccl() {
            return None;
        }
        let polls =
            self.polls().filter(|(_, poll)| self.age(poll.last) < self.stall).filter_map(|(tid, poll)| {
                let wait = CollectiveWait {
                    tid,
                    call: self.function(poll.function).into(),
                    length: poll.last.saturating_sub(poll.since.max(self.quiet_since())),
                    operations: Vec::new(),
                    involves_nccl: false,
                    is_leaving: false,
                };
                self.with_work(wait, &self.process.streams.pending(poll.wanted))
            });
        let waits = self.open_calls().iter().filter_map(|call| self.wait_in(call)).chain(polls);
        waits.max_by_key(|wait| (wait.involves_nccl && wait.length >= self.stall, wait.length, wait.tid))
    }

    fn wait_in(&self, call: &OpenCall) -> Option<CollectiveWait> {
        let wait = CollectiveWait {
            tid: call.tid,
            call: call.name().clone(),
            length: call.length,
            operations: self.process.collectives.in_call(call.tid.0),
            involves_nccl: call.api() == Api::Nccl,
            is_leaving: call.does(|op| matches!(op, Op::FinalizeCommunicator | Op::DestroyCommunicator)),
        };
        self.with_work(wait, &self.awaited_work(call))
    }

    /// Adds the operations among `outstanding`. None if all the work is known, and none of it is NCCL's.
    fn with_work(&self, mut wait: CollectiveWait, outstanding: &Outstanding) -> Option<CollectiveWait> {
        let collectives = &self.process.collectives;
        let in_call = std::mem::replace(&mut wait.operations, collectives.among(outstanding));
        let has_peers = |operation: &OperationRef| {
            collectives.communicators.get(&operation.communicator).is_some_and(|it| it.size != Some(1))
        };
        // The operations that a group has deferred are listed as work already.
        wait.operations.retain(|operation| !in_call.contains(operation));
        wait.operations.extend(in_call);
        wait.operations.retain(has_peers);
        let work = || outstanding.work.iter();
        wait.involves_nccl |= !wait.operations.is_empty()
            || work().any(|work| self.op_of(work) == Op::Launch && self.is_nccl_work(work));
        let may_hide_one = !self.saw_everything()
            || outstanding.forgotten > 0
            || work().any(|work| self.op_of(work) == Op::LaunchGraph);
        (wait.involves_nccl || may_hide_one).then_some(wait)
    }
}
