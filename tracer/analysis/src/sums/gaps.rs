//! The stretches in which a process is in no call. The device may well be working then.

use std::cmp::Reverse;

use cuspy_format::event::Nanos;
use cuspy_format::{Instant, Tid};

use super::bounded::{Longest, RowKey};
use super::calls::{FunctionIndex, FunctionName};
use super::processes::{self, ProcessRef};
use super::sites::CallSite;
use crate::MILLISECOND;

/// A shorter gap between two calls is not listed.
pub const SHORTEST_LISTED: Nanos = MILLISECOND;
const MAX_LISTED: usize = 100;

/// A stretch in which no thread of a process is in a call that passes the filter.
#[derive(Clone, Debug)]
pub struct Gap {
    /// The process.
    pub process: ProcessRef,
    /// When the gap began.
    pub start: Instant,
    /// How long the gap was.
    pub duration: Nanos,
    /// The function of the call before the gap.
    pub after: RowKey<FunctionName>,
    /// The thread that made that call.
    pub tid: Tid,
    /// What ended the gap.
    pub end: GapEnd,
    /// The device memory held meanwhile.
    pub held_bytes: u64,
    /// Whether calls may be hidden in the gap, as when events were lost.
    pub is_doubtful: bool,
    /// Where samples mostly found the thread, or else where a snapshot did.
    pub site: Option<RowKey<CallSite>>,
}

/// What ends a gap. `F` stands for a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapEnd<F = RowKey<FunctionName>> {
    /// A call of this function.
    Call(F),
    /// The exit of the process.
    Exit,
    /// The end of the trace.
    EndOfTrace,
}

/// The call of a process that ended last.
#[derive(Clone, Copy)]
pub struct LastCall {
    /// On the clock of its trace.
    pub end: Nanos,
    pub tid: Tid,
    pub function: FunctionIndex,
}

/// Follows whether a process is in a call.
#[derive(Default)]
pub struct Activity {
    in_flight: u64,
    last: Option<LastCall>,
    /// Whether events have been lost since the last call.
    pub is_doubtful: bool,
}

impl Activity {
    /// The process's last call, if the process is in no call.
    #[inline]
    pub fn idle_after(&self) -> Option<&LastCall> {
        self.last.as_ref().filter(|_| self.in_flight == 0)
    }

    #[inline]
    pub fn enter(&mut self) {
        self.in_flight += 1;
    }

    #[inline]
    pub fn leave(&mut self, call: LastCall) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.is_doubtful = false;
        // Events of different threads may come slightly out of order.
        if self.last.is_none_or(|last| last.end <= call.end) {
            self.last = Some(call);
        }
    }
}

#[derive(Default)]
pub struct Gaps {
    between_calls: Longest<Gap, MAX_LISTED>,
    after_last_call: Longest<Gap, { processes::MAX_LISTED }>,
}

impl Gaps {
    /// `make` is called only for a gap that is kept.
    pub fn offer(&mut self, end: GapEnd<FunctionIndex>, duration: Nanos, make: impl FnOnce() -> Gap) {
        match end {
            GapEnd::Call(_) => self.between_calls.offer(duration, make),
            GapEnd::Exit | GapEnd::EndOfTrace => self.after_last_call.offer(duration, make),
        }
    }

    pub fn finish(self) -> Vec<Gap> {
        let mut gaps: Vec<_> = self.between_calls.finish().chain(self.after_last_call.finish()).collect();
        gaps.sort_by_key(|gap| (Reverse(gap.duration), gap.start, gap.process.pid));
        gaps
    }
}
