//! The call that a process is in, as its verdict sees that call.

use cuspy_analysis::diagnosis::model::ProcessContext;

use super::threads::outermost_call;
use crate::event::Nanos;
use crate::timeline::{Process, Timeline};

/// The call that has lasted longest.
#[derive(Clone, Debug)]
pub struct LongestCall {
    /// The outermost call, with its main arguments if they were seen.
    pub words: String,
    /// How long the call has lasted. None if snapshots may have caught many calls from one place.
    pub length: Option<Nanos>,
    /// Whether its entry was not seen, so that `length` is a lower bound.
    pub began_earlier: bool,
    /// How many other threads are in a call.
    pub others: usize,
}

/// The longest call that `process` is in, from probes or else from its stacks.
pub fn longest_call(timeline: &Timeline, process: &Process, stall: Nanos) -> Option<LongestCall> {
    let cx = ProcessContext::new(timeline, process, stall);
    let (call, others) = cx.open_calls().split_first()?;
    Some(LongestCall {
        words: outermost_call(&cx, call),
        length: call.is_one_call.then(|| call.frame().map_or(call.length, |frame| cx.age(frame.start))),
        began_earlier: call.frame().is_none(),
        others: others.len(),
    })
}
