//! The words for NCCL's own state, and that state as `why --json` lists it.

use cuspy_analysis::diagnosis::model::ProcessContext;
use cuspy_analysis::libraries::KnownBug;
use cuspy_format::catalogue::Api;
use serde::Serialize;
use serde_json::{Map, Value};

use super::Evidence;
use super::finding::Advice;
use super::phrases::{error, list, nccl_function};
use crate::results;
use crate::snapshot::{CollectiveCounts, CommunicatorStage, CommunicatorState, NcclState};
use crate::text::word;
use crate::units::count;

/// How many of a process's communicators get a line of evidence.
const LISTED: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct CommunicatorReport {
    /// In hexadecimal, since JSON's numbers are too short for it.
    hash: String,
    rank: u32,
    size: u32,
    state: CommunicatorStage,
    error: Option<String>,
    collectives: u64,
    /// By the function's name. Null if this NCCL keeps only the total.
    by_kind: Option<Map<String, Value>>,
    captured: u32,
}

pub fn describe(cx: &ProcessContext) -> Vec<CommunicatorReport> {
    let by_kind = |counts: [u64; 5]| {
        CollectiveCounts::KINDS.into_iter().map(nccl_function).zip(counts.map(Value::from)).collect()
    };
    let report = |it: &CommunicatorState| CommunicatorReport {
        hash: format!("{:#x}", it.hash),
        rank: it.rank,
        size: it.size,
        state: it.stage,
        error: it.error.map(|code| results::name(Api::Nccl, code).to_string()),
        collectives: it.launched.total,
        by_kind: it.launched.by_kind.map(by_kind),
        captured: it.captured,
    };
    cx.communicators().iter().map(report).collect()
}

/// The lines about one process. The communicators that are in trouble come first.
pub fn evidence(cx: &ProcessContext) -> Vec<Evidence> {
    let mut communicators: Vec<_> = cx.communicators().iter().collect();
    communicators.sort_by_key(|it| (it.error.is_none(), it.stage == CommunicatorStage::Running, !it.size));
    let line = |it: &&CommunicatorState| {
        let parts = [
            Some(format!("{:#x}: rank {} of {}", it.hash, it.rank, it.size)),
            (it.stage != CommunicatorStage::Running).then(|| word(it.stage)),
            it.error.map(|code| error(Api::Nccl, code)),
            Some(format!("launched {}", counts(it.launched))),
        ];
        Evidence::new("communicator", list(parts))
    };
    let mut lines: Vec<_> = communicators.iter().take(LISTED).map(line).collect();
    lines.extend(cx.known_nccl_bug().map(|bug| Evidence::new("known bug", known_bug(bug))));
    lines
}

/// `4 ncclAllGather, 38 ncclAllReduce`, or `42 collectives`.
pub fn counts(counts: CollectiveCounts) -> String {
    excess(counts, CollectiveCounts::of_kinds([0; 5]))
}

/// What `more` has beyond `fewer`.
pub fn excess(more: CollectiveCounts, fewer: CollectiveCounts) -> String {
    let kinds = more.beyond(&fewer).map(|(kind, number)| Some(format!("{number} {}", nccl_function(kind))));
    match list(kinds) {
        text if text.is_empty() => count(more.total.saturating_sub(fewer.total), "collective"),
        text => text,
    }
}

/// Why a process's counts are unknown.
pub fn unread(state: &NcclState) -> Option<String> {
    let release = state.version.map_or("NCCL".into(), |code| format!("NCCL {}", version(code)));
    Some(format!("the counts of {release} were not read: {}", state.unread.as_ref()?))
}

pub fn known_bug(bug: &KnownBug) -> String {
    format!("before NCCL {}, {}", version(bug.fixed_in), bug.symptom)
}

pub fn upgrade(bug: &KnownBug) -> String {
    format!("use NCCL {} or later. Only a restart ends this wait", version(bug.fixed_in))
}

pub fn behind_graphs(call: &str, operations: u32) -> Advice {
    Advice::new(
        format!(
            "{call} waits until the CUDA graphs that captured {} on the communicator are destroyed",
            count(operations.into(), "operation")
        ),
        "destroy the graphs before the communicator (in PyTorch, delete or `reset()` each CUDAGraph before \
         `destroy_process_group()`). Unless another thread does that, only killing the job ends this wait",
    )
}

/// `2.32.7` for 23207.
fn version(code: u32) -> String {
    format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100)
}
