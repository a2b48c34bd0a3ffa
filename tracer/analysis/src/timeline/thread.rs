//! One thread, and its calls in flight.

use std::mem::replace;

use cuspy_format::catalogue::Args;
use serde::{Deserialize, Serialize};

use super::contexts::Current;
use super::{Call, Outcome, Poll};
use cuspy_format::event::{FunctionId, NameId, Nanos};

/// A call in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    /// Its function.
    pub function: FunctionId,
    /// When it began.
    pub start: Nanos,
    /// Its arguments.
    pub args: Args,
    /// Its kernel or string.
    pub name: Option<NameId>,
    /// Whether no enclosing call does the same thing.
    pub counted: bool,
    /// Whether events were lost since it began, so that it may be over.
    pub doubtful: bool,
    /// How much work had been queued, and how many blocks allocated, when it began.
    pub(super) marks: (u64, u64),
}

impl Frame {
    /// The call, were it to end at `end`.
    #[inline]
    pub fn as_call(&self, pid: u32, tid: u32, depth: usize, end: Nanos, outcome: Outcome) -> Call {
        let Frame { function, start, args, name, counted, .. } = *self;
        Call {
            pid,
            tid,
            function,
            start,
            end: end.max(start),
            outcome,
            args,
            name,
            site: None,
            depth,
            counted,
        }
    }
}

/// A thread that has made calls.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    /// Its name, if that is known.
    pub name: String,
    /// Its calls in flight, outermost first. Those of a thread that has ended are the ones it died in.
    pub frames: Vec<Frame>,
    /// When it last entered or left a call.
    pub last_call: Nanos,
    /// When one of its calls last achieved something, or 0.
    pub last_activity: Nanos,
    /// The queries that it keeps making without success.
    pub poll: Option<Poll>,
    /// When it ended.
    pub ended: Option<Nanos>,
    /// Whether its calls in flight have been handed out as ended.
    closed: bool,
    pub(super) current: Current,
}

impl Thread {
    pub(super) fn close(&mut self, pid: u32, tid: u32, time: Nanos, outcome: Outcome, ended: &mut Vec<Call>) {
        if replace(&mut self.closed, outcome == Outcome::Unfinished) {
            return;
        }
        ended.extend(self.frames.iter().enumerate().rev().map(|(depth, frame)| {
            frame.as_call(pid, tid, depth, time, if frame.doubtful { Outcome::Abandoned } else { outcome })
        }));
    }

    pub(super) fn doubt(&mut self, time: Nanos) {
        (self.last_call, self.poll) = (time, None);
        self.frames.iter_mut().for_each(|frame| frame.doubtful = true);
    }
}
