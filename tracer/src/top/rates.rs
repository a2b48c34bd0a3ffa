//! Launches per second, from the counts that the timeline had a little earlier.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::event::Nanos;
use crate::timeline::{Process, Timeline};
use crate::units::SECOND;

/// A rate is the mean over this time.
const WINDOW: Nanos = 2 * SECOND;
const SPACING: Nanos = WINDOW / 8;

/// The recent launch counts of every process.
#[derive(Default)]
pub struct Rates {
    /// Oldest first. Only the first lies outside the window.
    samples: VecDeque<(Nanos, FxHashMap<u32, u64>)>,
}

impl Rates {
    /// Takes note of the counts. Call it at every tick.
    pub fn tick(&mut self, timeline: &Timeline) {
        if self.samples.back().is_some_and(|(time, _)| timeline.now.saturating_sub(*time) < SPACING) {
            return;
        }
        let living = timeline.processes().filter(|process| process.exit.is_none());
        let counts = living.map(|process| (process.pid, process.streams.launches)).collect();
        self.samples.push_back((timeline.now, counts));
        while self.samples.get(1).is_some_and(|(time, _)| timeline.now.saturating_sub(*time) >= WINDOW) {
            self.samples.pop_front();
        }
    }

    /// The launches per second of a process, once it has been watched for long enough to tell. A process that
    /// has launched nothing for `stall` has a rate of 0, even if that is shorter than the window.
    pub(super) fn of(&self, process: &Process, now: Nanos, stall: Nanos) -> Option<f64> {
        if process.streams.last_launch.as_ref().is_some_and(|last| now.saturating_sub(last.time) >= stall) {
            return Some(0.0);
        }
        let mut own = self.samples.iter().filter(|(time, _)| *time >= process.sighted_since);
        let (time, count) = own.find_map(|(time, counts)| Some((*time, *counts.get(&process.pid)?)))?;
        let (elapsed, launches) = (now.saturating_sub(time), process.streams.launches.saturating_sub(count));
        (elapsed >= SPACING).then(|| launches as f64 * SECOND as f64 / elapsed as f64)
    }
}
