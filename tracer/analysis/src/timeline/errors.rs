//! What failed calls, and frees that lead to no launch, leave behind as signs of trouble.

use std::collections::BTreeMap;

use cuspy_format::catalogue::{Api, Args, Op, Role};
use serde::{Deserialize, Serialize};

use super::{Call, Dictionary, Frame, Holding, Process, Wanted, Work};
use crate::results;
use cuspy_format::event::{Function, FunctionId, Nanos, SiteId};

/// Queries that a thread keeps making, with no progress in between.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Poll {
    /// When the first was made.
    pub since: Nanos,
    /// When the latest was.
    pub last: Nanos,
    /// How many there were.
    pub count: u64,
    /// The latest one's function.
    pub function: FunctionId,
    /// Its arguments.
    pub args: Args,
    /// What it asked about.
    pub wanted: Wanted,
}

/// What a process has done about memory since it last launched anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Struggle {
    /// When it first freed or failed to allocate.
    pub since: Option<Nanos>,
    /// When it last did.
    pub last: Nanos,
    /// Allocations that succeeded.
    pub allocations: u64,
    /// Allocations that failed.
    pub failures: u64,
    /// Frees.
    pub frees: u64,
    /// Bytes copied.
    pub copied: u64,
    /// The free and total memory that the driver last reported.
    pub reported: Option<(u64, u64)>,
}

/// An allocation that failed for want of memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedAllocation {
    /// The call.
    pub call: Call,
    /// The size wanted.
    pub bytes: u64,
    /// The device memory held then.
    pub held: u64,
    /// How much of that lost events may have freed.
    pub uncertain: u64,
    /// Who held most of it.
    pub holders: Vec<(Option<SiteId>, Holding)>,
    /// The largest allocation that had succeeded before.
    pub largest_before: u64,
    /// Whether an allocation or a launch has succeeded since.
    pub overcome: bool,
}

/// The calls that failed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Troubles {
    /// How often each outermost call gave each error.
    pub counts: BTreeMap<(FunctionId, i32), u64>,
    /// The call that first reported an error which ruins a context, and the work then not proven finished.
    pub fatal: Option<(Call, Vec<Work>)>,
    /// The first call that failed for want of a working driver, if none has worked since.
    pub no_driver: Option<Call>,
    /// The latest failed allocations, oldest first.
    pub allocations: Vec<FailedAllocation>,
    /// How many allocations have failed in all.
    pub failed_allocations: u64,
    pub(super) largest_allocation: u64,
}

impl Process {
    pub(super) fn struggle(&mut self, time: Nanos) -> &mut Struggle {
        if self.struggle.since.is_none() {
            let (since, reported) = (Some(time), self.struggle.reported);
            self.struggle = Struggle { since, reported, ..Struggle::default() };
        }
        self.struggle.last = time;
        &mut self.struggle
    }

    /// A query has found its work not done.
    pub(super) fn note_poll(&mut self, call: &Call, function: &Function) {
        let wanted = self.wanted(call.tid, function, &call.args);
        let Some(thread) = self.threads.get_mut(&call.tid) else { return };
        let (since, count) = thread.poll.as_ref().map_or((call.start, 0), |poll| (poll.since, poll.count));
        let (last, function, args) = (call.end, function.id, call.args);
        thread.poll = Some(Poll { since, last, count: count + 1, function, args, wanted });
    }

    pub(super) fn fail(&mut self, call: &Call, function: &Function, dictionary: &Dictionary, result: i32) {
        let arg = |role| function.arg(&call.args, role).unwrap_or(0);
        if result == results::NOT_READY {
            if call.counted && matches!(function.op, Op::QueryStream | Op::QueryEvent) {
                self.note_poll(call, function);
            }
            return;
        }
        // NCCL's result does not say which error CUDA gave it, so that one counts too.
        let hides =
            |frame: &Frame| dictionary.function(frame.function).api != Api::Nccl || !function.api.is_cuda();
        if self.threads[&call.tid].frames.iter().any(hides) {
            return;
        }
        *self.troubles.counts.entry((function.id, result)).or_default() += 1;
        match function.op {
            Op::Allocate(_) if function.api == Api::OpenCl && arg(Role::Bytes) == 0 => {}
            Op::Allocate(_) if function.api == Api::OpenCl && results::opencl::may_lack_memory(result) => {
                self.note_failed_allocation(call, arg(Role::Bytes));
            }
            // A buffer may be given its memory only when a command first needs it.
            _ if function.api == Api::OpenCl && result == results::opencl::ALLOCATION_FAILURE => {
                self.note_failed_allocation(call, 0);
            }
            _ if !function.api.is_cuda() => {}
            _ if results::ruins_context(result) => {
                let pending = || self.streams.pending(Wanted::EVERYTHING).work.into_iter().cloned().collect();
                self.troubles.fatal.get_or_insert_with(|| (call.clone(), pending()));
            }
            _ if results::means_no_driver(result) && (!self.has_initialised || function.op == Op::Init) => {
                self.troubles.no_driver.get_or_insert_with(|| call.clone());
            }
            Op::Free(kind) if result == results::INVALID_VALUE => {
                self.ledger.note_refused_free(kind, arg(Role::Address))
            }
            Op::Allocate(_) | Op::CreateContext | Op::RetainPrimary | Op::SetDevice
                if result == results::OUT_OF_MEMORY =>
            {
                self.note_failed_allocation(call, arg(Role::Bytes));
            }
            _ => {}
        }
    }

    fn note_failed_allocation(&mut self, call: &Call, bytes: u64) {
        const KEPT: usize = 16;
        self.struggle(call.end).failures += 1;
        let (troubles, held, uncertain) = (&mut self.troubles, self.ledger.held(), self.ledger.uncertain());
        troubles.failed_allocations += 1;
        // Adding up the ledger is slow, and a loop of retries would ask for the same sum again and again.
        if let Some(same) = troubles
            .allocations
            .last_mut()
            .filter(|last| (last.bytes, last.held, last.uncertain) == (bytes, held, uncertain))
        {
            let site = call.site.or(same.call.site);
            (same.call, same.overcome) = (Call { site, ..call.clone() }, false);
            return;
        }
        let mut holders = self.ledger.holdings(|block| block.site);
        holders.truncate(8);
        if troubles.allocations.len() == KEPT {
            troubles.allocations.remove(0);
        }
        let largest_before = troubles.largest_allocation;
        troubles.allocations.push(FailedAllocation {
            call: call.clone(),
            bytes,
            held,
            uncertain,
            holders,
            largest_before,
            overcome: false,
        });
    }
}
