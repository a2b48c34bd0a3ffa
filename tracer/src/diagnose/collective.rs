//! How a process waits for other ranks, as far as its own calls and stacks show.

use cuspy_format::catalogue::{Api, CollectiveKind, Op, data_type_name, reduction_name};

use super::case::{Case, OpenCall};
use crate::event::Nanos;
use crate::snapshot::{Stack, StackFrame};
use crate::timeline::{Lane, Mark, Outstanding, Shape};

/// A thread that waits in NCCL, or for work on the GPU that may be NCCL's.
#[derive(Clone, Debug)]
pub struct Wait {
    pub tid: u32,
    /// The call that it is in, or polls with.
    pub call: String,
    pub length: Nanos,
    /// The operations that may be what it waits for, oldest first.
    pub marks: Vec<Mark>,
    /// Whether NCCL is known to be involved. If not, the work was not seen, and the process merely uses NCCL.
    pub involves_nccl: bool,
    /// Whether it is closing a communicator.
    pub is_leaving: bool,
}

impl Case<'_> {
    /// Whether it has a communicator. Frameworks load NCCL regardless, so one from before the attach is known
    /// by NCCL's threads.
    pub fn uses_nccl(&self) -> bool {
        let mut mapped = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.gpu_libraries);
        let is_loaded = self.process.libraries.iter().any(|library| library.api == Api::Nccl)
            || mapped.any(|path| path.contains("libnccl"));
        let is_nccls = |stack: &Stack| {
            let mut names = stack.frames.iter().filter_map(StackFrame::function);
            stack.passes_through("libnccl") || names.any(|name| name.starts_with("nccl"))
        };
        !self.process.collectives.communicators.is_empty()
            || is_loaded && self.threads().filter_map(|seen| seen.thread.stack.as_ref()).any(is_nccls)
    }

    /// The longest such wait, preferring a stall in which NCCL is known to be involved.
    pub fn collective_wait(&self) -> Option<Wait> {
        if !self.is_current() || !self.uses_nccl() {
            return None;
        }
        let polls = self.process.threads.iter().filter_map(|(&tid, thread)| {
            let poll = thread.poll.as_ref().filter(|poll| self.age(poll.last) < self.stall)?;
            let wait = Wait {
                tid,
                call: self.function(poll.function).name.clone(),
                length: poll.last.saturating_sub(poll.since.max(self.quiet_since())),
                marks: Vec::new(),
                involves_nccl: false,
                is_leaving: false,
            };
            self.with_work(wait, &self.process.streams.pending(poll.wanted))
        });
        let waits = self.open_calls().iter().filter_map(|call| self.wait_in(call)).chain(polls);
        waits.max_by_key(|wait| (wait.involves_nccl && wait.length >= self.stall, wait.length, wait.tid))
    }

    fn wait_in(&self, call: &OpenCall) -> Option<Wait> {
        let wait = Wait {
            tid: call.tid,
            call: call.name().to_owned(),
            length: call.length,
            marks: self.process.collectives.in_call(call.tid),
            involves_nccl: call.is_nccl,
            is_leaving: call.does(|op| matches!(op, Op::FinalizeCommunicator | Op::DestroyCommunicator)),
        };
        self.with_work(wait, &self.waited_for(call))
    }

    /// Adds the operations among the work. None if all of it is known, and none of it is NCCL's.
    fn with_work(&self, mut wait: Wait, outstanding: &Outstanding) -> Option<Wait> {
        let collectives = &self.process.collectives;
        let own = std::mem::replace(&mut wait.marks, collectives.among(outstanding));
        let has_peers = |mark: &Mark| {
            collectives.communicators.get(&mark.communicator).is_some_and(|it| it.size != Some(1))
        };
        // What a group has put off is listed as work already.
        wait.marks.retain(|mark| !own.contains(mark));
        wait.marks.extend(own);
        wait.marks.retain(has_peers);
        let launches = || outstanding.work.iter().map(|work| (work, self.function(work.function).op));
        wait.involves_nccl |= !wait.marks.is_empty()
            || launches().any(|(work, op)| op == Op::Launch && self.work_name(work).starts_with("nccl"));
        let may_hide_one = !self.saw_everything() || launches().any(|(_, op)| op == Op::LaunchGraph);
        (wait.involves_nccl || may_hide_one).then_some(wait)
    }
}

/// `ncclAllReduce #4`, or `ncclSend #2 to rank 1`. Without a sequence number that other ranks share, it is left out.
pub fn name(lane: Lane, sequence: Option<u64>, shape: Option<Shape>) -> String {
    let number = sequence.map(|sequence| format!(" #{sequence}")).unwrap_or_default();
    match (lane, shape.and_then(|shape| shape.kind)) {
        (Lane::Join, _) => "the set-up".into(),
        (Lane::Leave, _) => "the teardown".into(),
        (Lane::Splits, _) => format!("ncclCommSplit{number}"),
        (Lane::Send(peer), _) => format!("ncclSend{number} to rank {peer}"),
        (Lane::Receive(peer), _) => format!("ncclRecv{number} from rank {peer}"),
        (Lane::Collectives, Some(kind)) => format!("{}{number}", function(kind)),
        (Lane::Collectives, None) => format!("collective{number}"),
    }
}

fn function(kind: CollectiveKind) -> String {
    match kind {
        CollectiveKind::Receive => "ncclRecv".into(),
        CollectiveKind::AllToAll => "ncclAlltoAll".into(),
        kind => format!("nccl{kind:?}"),
    }
}

/// `ncclAllReduce(count 1024, float32, sum)`
pub fn arguments(shape: Shape) -> String {
    let Some(kind) = shape.kind else { return format!("a size of {}", shape.count) };
    let word = |name: fn(u64) -> Option<&'static str>, what: &str, number: u32| {
        name(number.into()).map_or_else(|| format!("{what} {number}"), str::to_owned)
    };
    let parts = [
        Some(format!("count {}", shape.count)),
        shape.data_type.map(|number| word(data_type_name, "type", number)),
        shape.reduction.map(|number| word(reduction_name, "reduction", number)),
        shape.root.map(|root| format!("root {root}")),
    ];
    format!("{}({})", function(kind), parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
