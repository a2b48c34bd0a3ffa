//! The calls that never returned.

use cuspy_format::event::Nanos;
use cuspy_format::snapshot::InFlight;
use cuspy_format::{Instant, Tid};

use super::Note;
use super::bounded::{Longest, RowKey};
use super::calls::FunctionName;
use super::processes::ProcessRef;
use super::sites::CallSite;

const MAX_LISTED: usize = 1024;

/// An outermost call that was still running when its thread or its trace ended.
#[derive(Clone, Debug)]
pub struct UnfinishedCall {
    /// Its process.
    pub process: ProcessRef,
    /// Its thread.
    pub tid: Tid,
    /// Its function.
    pub function: UnfinishedFunction,
    /// When it began.
    pub start: Instant,
    /// For how long it was seen to run.
    pub duration: Nanos,
    /// Where it was made, if a snapshot shows that.
    pub site: Option<CallSite>,
}

/// The function of an unfinished call, by how the call is known.
#[derive(Clone, Debug)]
pub enum UnfinishedFunction {
    /// A probe saw the call begin.
    Probed(RowKey<FunctionName>),
    /// Only snapshots show the call, so it is in no other table.
    InSnapshots(InFlight),
}

#[derive(Default)]
pub struct Unfinished(Longest<UnfinishedCall, MAX_LISTED>);

impl Unfinished {
    pub fn add(&mut self, call: UnfinishedCall) {
        self.0.offer(call.duration, || call);
    }

    pub fn finish(self, notes: &mut Vec<Note>) -> Vec<UnfinishedCall> {
        let all = self.0.offered();
        if all > MAX_LISTED as u64 {
            notes.push(Note::UnfinishedUnlisted { listed: MAX_LISTED, all });
        }
        self.0.finish().collect()
    }
}
