//! The words for each advice rule: what was seen, and what to try.

use cuspy_analysis::sums::{AdviceSums, HOT_LOOP_RATE, Rule};
use serde::Serialize;

use super::SiteCount;
use super::wording::function_name;
use crate::event::Nanos;
use crate::units;

/// One costly way in which one function is used.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// A stable id: `blocking-copy`, `pageable-copy`, `allocation-in-loop` or `sync-in-loop`.
    pub rule: &'static str,
    /// The function.
    pub name: String,
    /// How many of its calls this is about.
    pub count: u64,
    /// The time in them and, for allocations, in the frees before them.
    pub total_ns: Nanos,
    /// The bytes that they copied or allocated.
    pub bytes: u64,
    /// What was seen, in a sentence.
    pub summary: String,
    /// What to try.
    pub next_step: &'static str,
    /// Where the calls were made.
    pub sites: Vec<SiteCount>,
}

impl Advice {
    pub(super) fn new(sums: AdviceSums) -> Self {
        let (name, bytes) = (function_name(&sums.function), units::bytes(sums.bytes));
        let hot = format!("in a loop, {HOT_LOOP_RATE} times a second or more");
        let (rule, finding) = match sums.rule {
            Rule::BlockingCopy => ("blocking-copy", format!("made the host wait for {bytes} to be copied")),
            Rule::PageableCopy => ("pageable-copy", format!("copied {bytes} from or to pageable memory")),
            Rule::AllocationInLoop => ("allocation-in-loop", format!("allocated {bytes} after frees {hot}")),
            Rule::SyncInLoop => ("sync-in-loop", format!("synchronised {hot}")),
        };
        Advice {
            rule,
            summary: format!("{} of {name} {finding}", units::count(sums.count, "call")),
            name,
            count: sums.count,
            total_ns: sums.total_ns,
            bytes: sums.bytes,
            next_step: remedy(sums.rule, sums.function.own().is_some_and(|function| function.api.is_cuda())),
            sites: sums.sites.iter().map(SiteCount::new).collect(),
        }
    }
}

/// Only the advice for CUDA names CUDA's functions.
fn remedy(rule: Rule, is_cuda: bool) -> &'static str {
    match (rule, is_cuda) {
        (Rule::BlockingCopy, true) => {
            "such a copy also waits for the work before it; to overlap them, use an asynchronous copy on a \
                 stream, with pinned host memory"
        }
        (Rule::BlockingCopy, false) => {
            "such a copy also waits for the work before it; to overlap them, queue it without blocking, and \
                 wait only when the data is needed"
        }
        (Rule::PageableCopy, _) => {
            "the driver may stage such a copy and wait for the stream, though the call is named asynchronous; \
                 pin the buffer with cudaMallocHost or cudaHostRegister (in PyTorch, pin_memory)"
        }
        (Rule::AllocationInLoop, true) => {
            "allocating and freeing can wait for the whole device; keep the buffers across rounds, or use a \
                 pool such as that of cudaMallocAsync"
        }
        (Rule::AllocationInLoop, false) => "keep the buffers across rounds",
        (Rule::SyncInLoop, _) => {
            "the device can run dry while the host prepares each next round; queue more work between waits, \
                 order it by events, and fetch results less often"
        }
    }
}
