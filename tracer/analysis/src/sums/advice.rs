//! Finds the calls that make the host wait, and that a program can often do without.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem::take;

use cuspy_format::Instant;
use cuspy_format::catalogue::{MemoryKind, Op};
use cuspy_format::event::Nanos;

use super::Note;
use super::bounded::RowKey;
use super::calls::{Calls, FunctionIndex, FunctionName};
use super::copies::{CopyKind, Direction};
use super::functions::SelectedCall;
use super::pinned::HostMemory;
use super::sites::{SiteCounts, SiteIndex, SiteSums, Sites};
use crate::SECOND;

/// A loop is hot while a process goes round it this many times in a second.
pub const HOT_LOOP_RATE: usize = 20;

/// A costly way of using a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A copy between the host and a device that the host waits for.
    BlockingCopy,
    /// An asynchronous copy whose host memory is not pinned.
    PageableCopy,
    /// An allocation that follows a free, in a hot loop.
    AllocationInLoop,
    /// A synchronise in a hot loop.
    SyncInLoop,
}

const RULES: [Rule; 4] = [Rule::BlockingCopy, Rule::PageableCopy, Rule::AllocationInLoop, Rule::SyncInLoop];

/// The calls of one function that one rule matched.
#[derive(Clone, Debug)]
pub struct AdviceSums {
    /// The rule.
    pub rule: Rule,
    /// The function.
    pub function: RowKey<FunctionName>,
    /// How many calls matched.
    pub count: u64,
    /// The time in the calls and, for allocations, in the frees before them.
    pub total_ns: Nanos,
    /// The bytes that the calls copied or allocated.
    pub bytes: u64,
    /// Where the calls were made.
    pub sites: Vec<SiteSums>,
}

/// A call that a rule may match.
#[derive(Clone, Copy)]
struct Candidate {
    function: FunctionIndex,
    start: Instant,
    duration: Nanos,
    bytes: u64,
    site: Option<SiteIndex>,
}

/// The latest calls of one kind, kept until they turn out to be part of a hot loop or not.
#[derive(Default)]
struct RecentCalls {
    calls: VecDeque<Candidate>,
    /// How many of the newest calls have not been counted.
    uncounted: usize,
}

/// The calls that one process has been repeating.
#[derive(Default)]
pub struct Loops {
    allocations: RecentCalls,
    syncs: RecentCalls,
    /// The frees that no allocation has followed yet, and the time in them.
    frees: u64,
    free_time: Nanos,
}

#[derive(Default)]
struct Row {
    count: u64,
    total: Nanos,
    bytes: u64,
    sites: SiteCounts,
}

#[derive(Default)]
pub struct Advice {
    /// By function, and then by rule.
    rows: Vec<[Row; RULES.len()]>,
    /// How many asynchronous copies had host memory that may or may not be pinned.
    unjudged_copies: u64,
}

impl Candidate {
    /// A program can change only the calls that it makes itself, and only a call that is done has a known cost.
    #[inline]
    fn of(selected: &SelectedCall) -> Option<Self> {
        (selected.call.depth == 0 && selected.is_done()).then(|| Candidate {
            function: selected.function.index,
            start: selected.start,
            duration: selected.duration.unwrap_or(0),
            bytes: selected.function.bytes.of(selected.call).unwrap_or(0),
            site: selected.site,
        })
    }
}

impl Advice {
    #[inline]
    pub fn add_copy(&mut self, selected: &SelectedCall, kind: CopyKind) {
        let Some(call) = Candidate::of(selected) else { return };
        match (kind.is_blocking, kind.direction, kind.host_memory) {
            // A copy between devices does not make the host wait, and a copy of unknown direction may be such a copy.
            (true, Direction::HostToDevice | Direction::DeviceToHost, _) => {
                self.count(Rule::BlockingCopy, &call)
            }
            (false, _, Some(HostMemory::Pageable)) => self.count(Rule::PageableCopy, &call),
            (false, _, Some(HostMemory::Unknown)) => self.unjudged_copies += 1,
            _ => {}
        }
    }

    /// Takes an allocation, a free or a synchronise.
    #[inline]
    pub fn add_repeatable(&mut self, selected: &SelectedCall, loops: &mut Loops) {
        let Some(mut call) = Candidate::of(selected) else { return };
        let function = selected.function;
        match function.op {
            // Stream-ordered memory is what the advice recommends.
            Op::Allocate(MemoryKind::Pool) => {}
            Op::Free(_) if function.has_stream || function.address.of(selected.call) == Some(0) => {}
            Op::Free(_) => {
                loops.frees += 1;
                loops.free_time = loops.free_time.saturating_add(call.duration);
            }
            // A program that allocates without freeing is starting up, not looping.
            Op::Allocate(_) if loops.frees == 0 => {}
            Op::Allocate(_) => {
                loops.frees -= 1;
                call.duration = call.duration.saturating_add(take(&mut loops.free_time));
                self.count_if_hot(Rule::AllocationInLoop, call, &mut loops.allocations);
            }
            _ => self.count_if_hot(Rule::SyncInLoop, call, &mut loops.syncs),
        }
    }

    #[inline]
    fn count_if_hot(&mut self, rule: Rule, call: Candidate, recent: &mut RecentCalls) {
        if recent.calls.len() == HOT_LOOP_RATE {
            recent.calls.pop_front();
        }
        recent.calls.push_back(call);
        recent.uncounted = HOT_LOOP_RATE.min(recent.uncounted + 1);
        if recent.calls.len() == HOT_LOOP_RATE && call.start.since(recent.calls[0].start) < SECOND {
            for position in HOT_LOOP_RATE - take(&mut recent.uncounted)..HOT_LOOP_RATE {
                self.count(rule, &recent.calls[position]);
            }
        }
    }

    #[inline]
    fn count(&mut self, rule: Rule, call: &Candidate) {
        let function = call.function.0 as usize;
        if function >= self.rows.len() {
            self.rows.resize_with(function + 1, Default::default);
        }
        let row = &mut self.rows[function][rule as usize];
        row.count += 1;
        row.total = row.total.saturating_add(call.duration);
        row.bytes = row.bytes.saturating_add(call.bytes);
        row.sites.add(call.site);
    }

    pub fn finish(self, calls: &Calls, sites: &Sites, notes: &mut Vec<Note>) -> Vec<AdviceSums> {
        if self.unjudged_copies > 0 {
            notes.push(Note::PinningUnknown { copies: self.unjudged_copies });
        }
        let mut advice = Vec::new();
        for (rows, function) in self.rows.into_iter().zip(0..) {
            for (row, rule) in rows.into_iter().zip(RULES).filter(|(row, _)| row.count > 0) {
                advice.push(AdviceSums {
                    rule,
                    function: calls.function(FunctionIndex(function)),
                    count: row.count,
                    total_ns: row.total,
                    bytes: row.bytes,
                    sites: row.sites.finish(sites),
                });
            }
        }
        advice.sort_by_key(|sums| (Reverse((sums.total_ns, sums.count)), sums.rule));
        advice
    }
}
