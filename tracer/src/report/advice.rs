//! Calls that make the host wait, and that a program can often do without.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem::take;

use cuspy_format::catalogue::{Api, MemoryKind, Op};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::calls::{Calls, Row};
use super::copies::{Direction, Kind};
use super::functions::Taken;
use super::pinned::HostMemory;
use super::sites::{Site, SiteCount, Sites, Tally};
use crate::event::Nanos;
use crate::units::{self, SECOND};

/// A loop is hot while a process goes round it this often in a second.
const HOT: usize = 20;

/// One way in which one function is used.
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

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Rule {
    BlockingCopy,
    PageableCopy,
    AllocationInLoop,
    SyncInLoop,
}

#[derive(Clone, Copy)]
struct Case {
    function: Row,
    start: Nanos,
    duration: Nanos,
    bytes: u64,
    site: Option<Site>,
}

/// The last calls of one kind, until they turn out to be part of a hot loop or not.
#[derive(Default)]
struct Recent {
    cases: VecDeque<Case>,
    /// How many of the latest have not been counted.
    pending: usize,
}

/// What one process has been repeating.
#[derive(Default)]
pub struct Loops {
    allocations: Recent,
    syncs: Recent,
    /// The frees that no allocation has made up for yet, and the time in them.
    frees: u64,
    free_time: Nanos,
}

#[derive(Default)]
struct Sums {
    count: u64,
    total: Nanos,
    bytes: u64,
    sites: Tally,
}

/// There are no more keys than rules times functions.
#[derive(Default)]
pub struct Adviser {
    sums: FxHashMap<(Rule, Row), Sums>,
    /// The asynchronous copies whose host memory may or may not be pinned.
    unjudged: u64,
}

impl Case {
    /// Only a call that the program made itself, and that is over, is the program's to change.
    #[inline]
    fn of(taken: &Taken) -> Option<Self> {
        (taken.call.depth == 0 && taken.is_done()).then(|| Case {
            function: taken.function.row,
            start: taken.start,
            duration: taken.duration.unwrap_or(0),
            bytes: taken.function.bytes.of(taken.call).unwrap_or(0),
            site: taken.site,
        })
    }
}

impl Adviser {
    #[inline]
    pub fn add_copy(&mut self, taken: &Taken, kind: Kind) {
        let Some(case) = Case::of(taken) else { return };
        match (kind.is_blocking, kind.direction, kind.host_memory) {
            // A copy within the devices does not make the host wait, and one of unknown direction may be such.
            (true, Direction::HostToDevice | Direction::DeviceToHost, _) => {
                self.count(Rule::BlockingCopy, case)
            }
            (false, _, Some(HostMemory::Pageable)) => self.count(Rule::PageableCopy, case),
            (false, _, Some(HostMemory::Unknown)) => self.unjudged += 1,
            _ => {}
        }
    }

    /// Takes an allocation, a free or a synchronise.
    #[inline]
    pub fn add_repeat(&mut self, taken: &Taken, loops: &mut Loops) {
        let Some(mut case) = Case::of(taken) else { return };
        match taken.function.op {
            // Stream-ordered memory is the remedy.
            Op::Allocate(MemoryKind::Pool) => {}
            Op::Free(_) if taken.function.has_stream || taken.function.address.of(taken.call) == Some(0) => {}
            Op::Free(_) => {
                loops.frees += 1;
                loops.free_time = loops.free_time.saturating_add(case.duration);
            }
            // Allocating more and more is how a program starts, and no loop.
            Op::Allocate(_) if loops.frees == 0 => {}
            Op::Allocate(_) => {
                loops.frees -= 1;
                case.duration = case.duration.saturating_add(take(&mut loops.free_time));
                self.repeat(Rule::AllocationInLoop, case, &mut loops.allocations);
            }
            _ => self.repeat(Rule::SyncInLoop, case, &mut loops.syncs),
        }
    }

    #[inline]
    fn repeat(&mut self, rule: Rule, case: Case, recent: &mut Recent) {
        if recent.cases.len() == HOT {
            recent.cases.pop_front();
        }
        recent.cases.push_back(case);
        recent.pending = HOT.min(recent.pending + 1);
        if recent.cases.len() == HOT && case.start.saturating_sub(recent.cases[0].start) < SECOND {
            recent.cases.range(HOT - take(&mut recent.pending)..).for_each(|&case| self.count(rule, case));
        }
    }

    #[inline]
    fn count(&mut self, rule: Rule, case: Case) {
        let sums = self.sums.entry((rule, case.function)).or_default();
        sums.count += 1;
        sums.total = sums.total.saturating_add(case.duration);
        sums.bytes = sums.bytes.saturating_add(case.bytes);
        sums.sites.add(case.site);
    }

    pub fn finish(self, calls: &Calls, sites: &Sites, notes: &mut Vec<String>) -> Vec<Advice> {
        if self.unjudged > 0 {
            notes.push(format!(
                "there is no advice on pinning for {} of the asynchronous copies, since memory may have been pinned \
                 unseen; record the program from its start, with the default --calls and --layer",
                self.unjudged
            ));
        }
        let mut sums: Vec<_> = self.sums.into_iter().collect();
        sums.sort_by_key(|(key, sums)| (Reverse((sums.total, sums.count)), *key));
        let advice = |((rule, function), sums): ((Rule, Row), Sums)| {
            let name = calls.name(function);
            let (id, what) = rule.finding(sums.bytes);
            Advice {
                rule: id,
                name: name.into(),
                count: sums.count,
                total_ns: sums.total,
                bytes: sums.bytes,
                summary: format!("{} of {name} {what}", units::count(sums.count, "call")),
                next_step: rule.remedy(calls.api(function).is_some_and(Api::is_cuda)),
                sites: sums.sites.finish(sites),
            }
        };
        sums.into_iter().map(advice).collect()
    }
}

impl Rule {
    fn finding(self, bytes: u64) -> (&'static str, String) {
        let (bytes, hot) = (units::bytes(bytes), format!("in a loop, {HOT} times a second or more"));
        match self {
            Rule::BlockingCopy => ("blocking-copy", format!("made the host wait for {bytes} to be copied")),
            Rule::PageableCopy => ("pageable-copy", format!("copied {bytes} from or to pageable memory")),
            Rule::AllocationInLoop => ("allocation-in-loop", format!("allocated {bytes} after frees {hot}")),
            Rule::SyncInLoop => ("sync-in-loop", format!("synchronised {hot}")),
        }
    }

    fn remedy(self, is_cuda: bool) -> &'static str {
        match (self, is_cuda) {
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
}
