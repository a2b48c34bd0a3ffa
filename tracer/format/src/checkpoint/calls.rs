//! Calls, threads and errors in a checkpoint.

#![allow(missing_docs, reason = "the timeline documents the fields that it has too")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Holding, Scope, WaitTarget, Work};
use crate::catalogue::Args;
use crate::event::{FunctionId, NameId, Nanos, SiteId};
use crate::is_default;

/// A call that is over, or will never be seen to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Its process.
    pub pid: u32,
    /// Its thread.
    pub tid: u32,
    /// Its function.
    pub function: FunctionId,
    /// When it began.
    pub start: Nanos,
    /// When it returned, or else when that was given up on.
    pub end: Nanos,
    /// How it ended.
    pub outcome: Outcome,
    /// Its arguments and out-parameters.
    pub args: Args,
    /// Its kernel or string.
    pub name: Option<NameId>,
    /// Who made it.
    pub site: Option<SiteId>,
    /// How many traced calls enclose it.
    pub depth: usize,
    /// False if an enclosing call does the same thing, as `cudaMalloc` does around `cuMemAlloc`.
    pub counted: bool,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// With this result.
    Returned(i32),
    /// Its return was not probed.
    Unprobed,
    /// Its return was lost, or the thread jumped out of it.
    Abandoned,
    /// It was still running when its thread, or the trace, ended.
    Unfinished,
}

/// A call in flight.
#[derive(Debug, Serialize, Deserialize)]
pub struct Frame {
    pub function: FunctionId,
    pub start: Nanos,
    pub args: Args,
    pub name: Option<NameId>,
    pub counted: bool,
    pub doubtful: bool,
    /// The serial numbers of the latest work and the latest block when the call began.
    pub marks: (u64, u64),
}

/// Queries that a thread keeps making.
#[derive(Debug, Serialize, Deserialize)]
pub struct Poll {
    pub since: Nanos,
    pub last: Nanos,
    pub count: u64,
    pub function: FunctionId,
    pub args: Args,
    pub wanted: WaitTarget,
}

/// A thread that has made calls.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub name: String,
    pub frames: Vec<Frame>,
    pub last_call: Nanos,
    pub last_activity: Nanos,
    pub poll: Option<Poll>,
    pub ended: Option<Nanos>,
    /// Whether its calls in flight have been reported as unfinished.
    pub closed: bool,
    /// Its stack of contexts.
    pub current: Vec<Scope>,
}

/// What a process has done about memory since it last launched anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryPressure {
    /// When it first freed or failed to allocate.
    pub since: Option<Nanos>,
    /// When it last did.
    pub last: Nanos,
    /// Allocations that succeeded.
    pub allocations: u64,
    /// Allocations that failed.
    pub failures: u64,
    /// Frees.
    pub frees: u64,
    /// Bytes copied.
    pub copied: u64,
    /// The free and total memory that the driver last reported.
    pub reported: Option<(u64, u64)>,
}

/// An allocation that failed for want of memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedAllocation {
    /// The call.
    pub call: Call,
    /// The size wanted.
    pub bytes: u64,
    /// The device memory held then.
    pub held: u64,
    /// How much of that lost events may have freed.
    pub uncertain: u64,
    /// Who held most of it.
    pub holders: Vec<(Option<SiteId>, Holding)>,
    /// The largest allocation that had succeeded before.
    pub largest_before: u64,
    /// Whether an allocation or a launch has succeeded since.
    pub overcome: bool,
}

/// The calls that failed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallErrors {
    pub counts: BTreeMap<(FunctionId, i32), u64>,
    pub fatal: Option<(Call, Vec<Work>)>,
    pub no_driver: Option<Call>,
    pub allocations: Vec<FailedAllocation>,
    pub failed_allocations: u64,
    pub largest_allocation: u64,
    /// The device memory held when the holders of the latest failed allocation were added up.
    #[serde(skip_serializing_if = "is_default")]
    pub holders_counted_at: u64,
}
