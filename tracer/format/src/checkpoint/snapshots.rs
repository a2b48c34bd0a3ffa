//! What snapshots have shown of a process, in a checkpoint.

#![allow(missing_docs, reason = "the timeline documents the fields that it has too")]

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Exit;
use crate::event::Nanos;
use crate::recording::Refusal;
use crate::snapshot::{Details, NcclState, Peer, Snapshot};
use crate::{Instant, Pid};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadHistory {
    pub still_since: Nanos,
    pub last_io: Option<(Nanos, Nanos)>,
    pub last_move: Option<(Nanos, Nanos)>,
    pub waiting_since: Nanos,
    pub asleep_since: Option<Nanos>,
    pub in_call: Option<(Nanos, u32)>,
    pub last_in_call: Option<Nanos>,
    pub last_query: Option<Nanos>,
    pub cpu: Option<f64>,
    pub cpu_mark: (Nanos, u64),
    pub last_seen: Nanos,
    /// This and `stacks` are hashes, of frames' addresses and lines.
    pub call_place: Option<u64>,
    pub stacks: Vec<u64>,
    /// A hash of the program's own lines, and since when every snapshot has shown those.
    pub own_place: Option<(u64, Nanos)>,
    pub last_yield: Option<Nanos>,
    pub counters: Counters,
    pub run_began: Option<Counters>,
}

/// The scheduler's sums for one thread, or what they have grown by.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub time: Nanos,
    pub cpu: Nanos,
    /// The part of `cpu` that was spent in the kernel.
    pub system: Nanos,
    /// The time spent waiting for a CPU.
    pub delay: Option<Nanos>,
    pub sleeps: u64,
}

/// What is known of a process besides its calls and its snapshots, mostly about the processes around it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Surroundings {
    /// What was read along with the latest snapshot.
    pub details: Option<Arc<Details>>,
    /// When each process of [`Details::peer_bytes`] was last seen to move a fair amount of data, and when each child
    /// in the latest snapshot ended.
    pub active_peers: Vec<(Pid, Instant)>,
    /// The latest children that were killed or exited with an error, oldest first.
    pub failed_children: Vec<(Peer, Exit)>,
    /// The parent, if it ended like that.
    pub failed_parent: Option<(Peer, Exit)>,
    /// NCCL's state, from the latest snapshot that got far enough to read it.
    pub nccl: Option<(Instant, Arc<NcclState>)>,
    /// When a snapshot last found that more collectives had been launched.
    pub counts_grew: Option<Instant>,
}

/// A file that a thread keeps looking for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathCheck {
    /// The thread.
    pub tid: u32,
    /// The file.
    pub path: String,
    /// When it was first and last looked for.
    pub span: (Nanos, Nanos),
    /// How often.
    pub count: u64,
    /// Whether it exists.
    pub exists: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotHistory {
    pub latest: Option<Arc<Snapshot>>,
    pub first_time: Nanos,
    pub previous_time: Option<Nanos>,
    pub at_gate: Option<Nanos>,
    pub count: u64,
    pub unstoppable: Vec<u32>,
    pub refused: Option<Refusal>,
    pub threads: BTreeMap<u32, ThreadHistory>,
    pub busy_children: BTreeMap<u32, Nanos>,
    pub reaped_busy: Option<Nanos>,
    pub frozen_since: Option<Nanos>,
    pub path_checks: Vec<PathCheck>,
}
