//! Keeps the timeline's memory bounded. Past a limit it sums up, and says so.

use std::fmt::{self, Display, Formatter};

use cuspy_format::checkpoint::Summed;

use super::{Process, Timeline};

/// Counting visits every stream, so it is done once in this many calls.
pub(super) const CALLS_PER_CHECK: u64 = 1 << 16;

/// The most of each that is kept one by one, in all processes together.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub allocations: usize,
    pub streams: usize,
    pub work: usize,
}

impl Limits {
    pub const TIMELINE: Limits = Limits { allocations: 3_000_000, streams: 1 << 19, work: 1 << 21 };
    pub const CHECKPOINT: Limits = Limits { allocations: 1_000_000, streams: 100_000, work: 100_000 };
}

/// A way in which the timeline holds less than its events told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Limit {
    /// There was too much of this, in the timeline or in the checkpoint that it began with.
    Summed(Summed),
    /// The timeline has all of this, but a checkpoint of it would not.
    TooMuchToSave(Summed),
    /// The checkpoint had fields or values that only a later version knows.
    CheckpointAdditions,
}

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (summed, place) = match self {
            Limit::Summed(summed) => (summed, ""),
            Limit::TooMuchToSave(summed) => (summed, " in saved traces"),
            Limit::CheckpointAdditions => {
                return f.write_str("a later version's additions to the checkpoint were skipped");
            }
        };
        match summed {
            Summed::Allocations => write!(
                f,
                "there are too many live allocations, so the smallest are added up by call site{place}, and their frees are not followed"
            ),
            Summed::Streams => {
                write!(f, "there are too many streams, so the work on the oldest is only counted{place}")
            }
            Summed::Work => {
                write!(f, "there is too much queued work, so the older work is only counted{place}")
            }
            _ => write!(
                f,
                "there is too much state, so older NCCL operations and ended processes' stacks are left out{place}"
            ),
        }
    }
}

impl Timeline {
    /// What the timeline has had to sum up or leave out so far.
    pub fn limits_reached(&self) -> impl ExactSizeIterator<Item = Limit> {
        self.limits_reached.iter().copied()
    }

    /// What there is more of than `limits` allow.
    pub(super) fn excess(&self, limits: Limits) -> Vec<Summed> {
        let total = |count: fn(&Process) -> usize| self.processes().map(count).sum::<usize>();
        let counts = [
            (Summed::Allocations, total(|process| process.ledger.block_count()), limits.allocations),
            (Summed::Streams, total(|process| process.streams.count()), limits.streams),
            (Summed::Work, total(|process| process.streams.work_count()), limits.work),
        ];
        counts.into_iter().filter(|(_, count, limit)| count > limit).map(|(what, ..)| what).collect()
    }

    /// Halves how much of `what` each process keeps one by one.
    pub(super) fn sum_up(&mut self, what: Summed) {
        for process in self.displaced.iter_mut().chain(self.processes.values_mut()) {
            match what {
                Summed::Allocations => process.ledger.sum_up_smaller_half(),
                Summed::Streams => process.streams.forget_half(),
                Summed::Work => process.streams.forget_older_work(),
                _ => {
                    process.collectives.halve();
                    if process.exit.is_some() {
                        (process.observed, process.surroundings) = Default::default();
                    }
                }
            }
        }
        self.limits_reached.insert(Limit::Summed(what));
    }

    #[cold]
    pub(super) fn enforce_limits(&mut self) {
        let too_much_to_save = self.excess(Limits::CHECKPOINT);
        if too_much_to_save.is_empty() {
            return;
        }
        // Only a flight recorder that is still running will write a checkpoint.
        if self.header.frugal && self.header.summarised_ns.is_none() {
            self.limits_reached.extend(too_much_to_save.into_iter().map(Limit::TooMuchToSave));
        }
        self.excess(Limits::TIMELINE).into_iter().for_each(|what| self.sum_up(what));
    }
}
