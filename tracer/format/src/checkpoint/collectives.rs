//! A process's NCCL communicators in a checkpoint.

#![allow(missing_docs, reason = "the timeline documents the fields that it has too")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalogue::{Args, CollectiveKind, Op, Role};
use crate::event::{Function, Nanos};

/// A series of operations that ranks match one for one, in the order in which each issues them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// Creating the communicator.
    Join,
    /// The collectives.
    Collectives,
    /// Splitting it.
    Splits,
    /// The sends to this rank.
    Send(u32),
    /// The receives from this rank.
    Receive(u32),
    /// Finalising, destroying or aborting it. Together they count as one operation.
    Leave,
}

/// What the parties to an operation must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationArgs {
    /// What it is. None is joining.
    pub kind: Option<CollectiveKind>,
    /// How many elements, or for joining how many ranks.
    pub count: u64,
    /// Their size in all.
    pub bytes: Option<u64>,
    /// As `ncclDataType_t`.
    pub data_type: Option<u32>,
    /// As `ncclRedOp_t`.
    pub reduction: Option<u32>,
    /// The root.
    pub root: Option<u32>,
}

impl OperationArgs {
    /// None if the call has nothing to agree on, or an argument could not be read.
    #[doc(hidden)]
    pub fn of(function: &Function, args: &Args) -> Option<OperationArgs> {
        let (kind, count) = match function.op {
            Op::Collective(kind) => (Some(kind), function.arg(args, Role::Count)?),
            Op::CreateCommunicator => (None, function.arg(args, Role::Size)?),
            _ => return None,
        };
        let small = |role| {
            if function.roles.contains(&role) {
                Some(Some(function.arg(args, role)? as u32))
            } else {
                Some(None)
            }
        };
        Some(OperationArgs {
            kind,
            count,
            bytes: function.arg(args, Role::Bytes),
            data_type: small(Role::DataType)?,
            reduction: small(Role::Reduction)?,
            root: small(Role::Root)?,
        })
    }
}

/// One operation of a lane.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    /// Its place in the lane, from 1.
    pub sequence: u64,
    /// What it was given.
    pub shape: Option<OperationArgs>,
    /// The serial number of the work that it queued, or 0.
    pub serial: u64,
}

/// Points to an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OperationRef {
    /// The communicator's key among those of its process.
    pub communicator: u64,
    /// The lane.
    pub lane: Lane,
    /// The place in it.
    pub sequence: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Communicator {
    pub handle: u64,
    pub id: Option<u64>,
    pub rank: Option<u32>,
    pub size: Option<u32>,
    pub order: Vec<i64>,
    pub is_counted: bool,
    pub since: Nanos,
    pub lanes: BTreeMap<Lane, Vec<Operation>>,
    pub last_lane: Option<Lane>,
}

/// A thread that is in an NCCL call or a group.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NcclCaller {
    pub depth: u32,
    pub grouped: Vec<OperationRef>,
    pub current: Option<OperationRef>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Collectives {
    pub communicators: BTreeMap<u64, Communicator>,
    pub has_forgotten: bool,
    pub handles: BTreeMap<u64, u64>,
    pub callers: BTreeMap<u32, NcclCaller>,
    pub created: u64,
}
