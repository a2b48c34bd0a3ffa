//! One thread, and its calls in flight.

use std::mem::replace;

use cuspy_format::catalogue::Args;
use cuspy_format::checkpoint as stored;

use super::checkpoint::Checkpointed;
use super::contexts::ContextStack;
use super::{Call, Outcome, Poll};
use cuspy_format::event::{FunctionId, NameId, Nanos};

/// A call in flight.
#[derive(Clone, Debug)]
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
    pub(super) marks: Marks,
}

/// The serial numbers of the latest work and the latest block when a call began. What is newer is not the call's concern.
#[derive(Clone, Copy, Debug)]
pub(super) struct Marks {
    pub work: u64,
    /// For a free of memory that the ledger does not hold, this is 0.
    pub block: u64,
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
#[derive(Debug, Default)]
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
    pub(super) current: ContextStack,
}

impl Thread {
    /// Reports the calls in flight as ended, once.
    pub(super) fn close(&mut self, pid: u32, tid: u32, time: Nanos, outcome: Outcome, ended: &mut Vec<Call>) {
        if replace(&mut self.closed, outcome == Outcome::Unfinished) {
            return;
        }
        ended.extend(self.frames.iter().enumerate().rev().map(|(depth, frame)| {
            frame.as_call(pid, tid, depth, time, if frame.doubtful { Outcome::Abandoned } else { outcome })
        }));
    }

    /// Events of this thread were lost, so its calls in flight may be over.
    pub(super) fn doubt(&mut self, time: Nanos) {
        (self.last_call, self.poll) = (time, None);
        self.frames.iter_mut().for_each(|frame| frame.doubtful = true);
    }
}

impl Checkpointed for Frame {
    type Stored = stored::Frame;

    fn save(&self) -> Self::Stored {
        let Self { function, start, args, name, counted, doubtful, marks } = self;
        stored::Frame {
            function: *function,
            start: *start,
            args: *args,
            name: *name,
            counted: *counted,
            doubtful: *doubtful,
            marks: (marks.work, marks.block),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Frame { function, start, args, name, counted, doubtful, marks } = saved;
        Self {
            function,
            start,
            args,
            name,
            counted,
            doubtful,
            marks: Marks { work: marks.0, block: marks.1 },
        }
    }
}

impl Checkpointed for Thread {
    type Stored = stored::Thread;

    fn save(&self) -> Self::Stored {
        let Self { name, frames, last_call, last_activity, poll, ended, closed, current } = self;
        stored::Thread {
            name: name.clone(),
            frames: frames.iter().map(Frame::save).collect(),
            last_call: *last_call,
            last_activity: *last_activity,
            poll: poll.as_ref().map(Poll::save),
            ended: *ended,
            closed: *closed,
            current: current.0.clone(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::Thread { name, frames, last_call, last_activity, poll, ended, closed, current } = saved;
        Self {
            name,
            frames: frames.into_iter().map(Frame::restore).collect(),
            last_call,
            last_activity,
            poll: poll.map(Poll::restore),
            ended,
            closed,
            current: ContextStack(current),
        }
    }
}
