//! What NCCL itself knows about a process's communicators, as read from the process's memory.

use serde::{Deserialize, Serialize};

use crate::catalogue::CollectiveKind;
use crate::{Pid, is_default};

/// The state of NCCL in one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NcclState {
    /// As `ncclGetVersion` gives it, such as 23207 for 2.32.7. None if it could not be found.
    pub version: Option<u32>,
    /// The processor, as in `x86_64` or `aarch64`.
    pub machine: String,
    /// Why the communicators could not be read, in words.
    #[serde(skip_serializing_if = "is_default")]
    pub unread: Option<String>,
    /// The communicators that exist. A process that drives several GPUs has one for each of its ranks.
    #[serde(skip_serializing_if = "is_default")]
    pub communicators: Vec<CommunicatorState>,
    /// The processes on this host that have shared a communicator with this one or with its peers, and have ended.
    /// Each is given by the id that it had in its own PID namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub ended_peers: Vec<Pid>,
}

/// One rank's side of a communicator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CommunicatorState {
    /// The same on all its ranks. NCCL's log and its RAS reports show it too.
    pub hash: u64,
    /// This rank's place in it.
    pub rank: u32,
    /// How many ranks it has.
    pub size: u32,
    /// How far its life has got.
    pub stage: CommunicatorStage,
    /// Its asynchronous error, as `ncclResult_t`.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<i32>,
    /// What this rank has launched on it.
    pub launched: CollectiveCounts,
    /// How many of its operations are held by CUDA graphs that have captured them.
    #[serde(skip_serializing_if = "is_default")]
    pub captured: u32,
}

/// How far a communicator's life has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CommunicatorStage {
    /// Its set-up has not ended, or has failed.
    Joining,
    /// It is in use.
    #[default]
    Running,
    /// `ncclCommFinalize` has been called.
    Finalizing,
    /// `ncclCommDestroy` has been called.
    Destroying,
    /// `ncclCommAbort` has been called.
    Aborting,
    /// A stage that a later version knows.
    #[serde(other)]
    Other,
}

/// The collectives that a rank has launched, whether or not they have finished. NCCL leaves out sends and receives, the
/// operations that are made of those, such as all-to-all, and whatever a CUDA graph replays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CollectiveCounts {
    /// Of all kinds together.
    pub total: u64,
    /// In the order of [`Self::KINDS`]. NCCL before 2.26 keeps only the total.
    #[serde(skip_serializing_if = "is_default")]
    pub by_kind: Option<[u64; 5]>,
}

impl CollectiveCounts {
    /// The kinds that are counted.
    pub const KINDS: [CollectiveKind; 5] = {
        use CollectiveKind::*;
        [Broadcast, Reduce, AllGather, ReduceScatter, AllReduce]
    };

    /// Counts that tell the kinds apart.
    pub fn of_kinds(by_kind: [u64; 5]) -> Self {
        CollectiveCounts { total: by_kind.into_iter().fold(0, u64::saturating_add), by_kind: Some(by_kind) }
    }

    /// Counts that do not.
    pub fn of_total(total: u64) -> Self {
        CollectiveCounts { total, by_kind: None }
    }

    /// The kinds of which these counts have more than `other`, each with the difference.
    pub fn beyond(&self, other: &Self) -> impl Iterator<Item = (CollectiveKind, u64)> + use<> {
        let (own, theirs) = self.by_kind.zip(other.by_kind).unwrap_or_default();
        let excess = own.into_iter().zip(theirs).map(|(own, theirs)| own.saturating_sub(theirs));
        Self::KINDS.into_iter().zip(excess).filter(|&(_, excess)| excess > 0)
    }
}
