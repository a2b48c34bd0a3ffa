//! Finds a process's main loop in the order of its launches and copies.
//!
//! A kernel that runs once in each step comes back after the same number of calls every time. So does a kernel of an
//! inner loop, and one that runs at every tenth step. The step is the longest of those periods that enough kernels share.

use cuspy_format::Instant;
use cuspy_format::event::{FunctionId, NameId, Nanos};
use rustc_hash::FxHashMap;

use super::ProcessRef;

const MAX_KINDS: usize = 4096;
const FEWEST_STEPS: u64 = 5;

/// A process's main loop.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The process.
    pub process: ProcessRef,
    /// How often it went round.
    pub steps: u64,
    /// The steps that are measured lie between these moments. They leave out the first, which warms up, and the last.
    pub from: Instant,
    /// See `from`.
    pub to: Instant,
    /// How many launches and copies those steps made.
    pub work: u64,
    /// Whether the steps make most of the process's launches and copies, and last longer than the work and the waits after them.
    /// What comes before such a loop is the start-up, however long it takes.
    pub is_main_work: bool,
}

impl Loop {
    /// How many steps lie between `from` and `to`.
    pub fn measured_steps(&self) -> u64 {
        self.steps - 2
    }
}

/// When one kind of work came. A moment is the number of the call, and its time.
#[derive(Default)]
struct Recurrence {
    count: u64,
    second: (u64, Nanos),
    last: (u64, Nanos),
    distance: u64,
    /// How often it came after about as many calls as the time before.
    regular: u64,
}

impl Recurrence {
    fn length(&self) -> Nanos {
        self.last.1.saturating_sub(self.second.1)
    }
}

#[derive(Default)]
pub struct LoopFinder {
    calls: u64,
    /// When the latest wait for the GPU ended.
    pub last_wait: Nanos,
    /// By function, kernel and, for a graph, handle.
    kinds: FxHashMap<(FunctionId, Option<NameId>, u64), Recurrence>,
}

impl LoopFinder {
    #[inline]
    pub fn add(&mut self, kind: (FunctionId, Option<NameId>, u64), time: Nanos) {
        self.calls += 1;
        if self.kinds.len() >= MAX_KINDS && !self.kinds.contains_key(&kind) {
            return;
        }
        let it = self.kinds.entry(kind).or_default();
        let distance = self.calls - it.last.0;
        it.count += 1;
        it.regular += u64::from(it.count > 2 && distance.abs_diff(it.distance) <= distance / 4);
        (it.last, it.distance) = ((self.calls, time), distance);
        if it.count == 2 {
            it.second = it.last;
        }
    }

    pub fn finish(self, process: &ProcessRef) -> Option<Loop> {
        let last_work = self.kinds.values().map(|it| it.last.1).max()?.max(self.last_wait);
        let recurs = |it: &&Recurrence| it.count >= FEWEST_STEPS && 4 * it.regular >= 3 * (it.count - 2);
        let mut kinds: Vec<_> = self.kinds.values().filter(recurs).collect();
        // Loading a model is a loop too, but a short one.
        let longest = kinds.iter().map(|it| it.length()).max()?;
        kinds.retain(|it| it.length() >= longest / 2);
        kinds.sort_by_key(|it| (it.count, it.second.0));
        // The trace may begin and end in the middle of a step.
        let periods: Vec<_> = kinds.chunk_by(|a, b| b.count - a.count <= 1 + a.count / 50).collect();
        let most = periods.iter().map(|kinds| kinds.len()).max()?;
        let kinds = periods.into_iter().find(|kinds| 3 * kinds.len() >= most)?;
        let anchor = kinds[kinds.len() / 2];
        let work = anchor.last.0 - anchor.second.0;
        Some(Loop {
            process: process.clone(),
            steps: anchor.count,
            from: Instant(anchor.second.1),
            to: Instant(anchor.last.1),
            work,
            is_main_work: 2 * work >= self.calls && last_work - anchor.last.1 <= anchor.length(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a kernel.
    fn steps(calls: &str) -> Option<u64> {
        let mut finder = LoopFinder::default();
        for (time, letter) in calls.chars().enumerate() {
            finder.add((FunctionId(0), Some(NameId(letter.into())), 0), time as u64);
        }
        finder.finish(&ProcessRef::default()).map(|found| found.steps)
    }

    #[test]
    fn the_step_is_neither_the_layer_nor_the_logging_interval_nor_the_loading() {
        let step = format!("ab{}cdef{}ghi", "jklmn".repeat(12), "opqrs".repeat(12));
        assert_eq!(steps(&step.repeat(20)), Some(20));
        assert_eq!(steps(&(step.repeat(10) + "xy").repeat(8)), Some(80));
        assert_eq!(steps(&("z".repeat(7) + &step.repeat(20))), Some(20));
        assert_eq!(steps(&"a".repeat(9)), Some(9));
    }

    #[test]
    fn calls_in_no_order_have_no_step() {
        assert_eq!(steps("abacabbbcacbccaabcbbacaacbcbabbcaccab"), None);
        assert_eq!(steps("abcabcabc"), None);
    }
}
