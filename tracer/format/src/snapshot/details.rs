//! What is read along with a snapshot, beyond the types of the first release. Those are closed, and these may grow.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{NcclState, Peer};
use crate::{Pid, Tid, is_default};

/// More about a process, from the same reading as its [`super::Snapshot`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Details {
    /// The process's whole title, if its name is only the beginning of that.
    #[serde(skip_serializing_if = "is_default")]
    pub title: Option<String>,
    /// The launchers' variables and `CUDA_LAUNCH_BLOCKING`, as the program has them now.
    /// Setting a title overwrites those that `/proc` shows.
    #[serde(skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, String>,
    /// The threads about which more is known.
    #[serde(skip_serializing_if = "is_default")]
    pub threads: Vec<ThreadDetails>,
    /// The type of the last exception that Python printed because nothing caught it.
    #[serde(skip_serializing_if = "is_default")]
    pub uncaught_exception: Option<String>,
    /// Of the files that the process keeps looking at, those that some process has locked.
    #[serde(skip_serializing_if = "is_default")]
    pub locked_files: Vec<LockedFile>,
    /// The processes that this one may wait for, each with the bytes that it has read and written in all.
    #[serde(skip_serializing_if = "is_default")]
    pub peer_bytes: Vec<(Pid, u64)>,
    /// The free and the total bytes of `/dev/shm`, if little of it is free.
    #[serde(skip_serializing_if = "is_default")]
    pub scarce_shared_memory: Option<(u64, u64)>,
    /// The communicators, if the process uses NCCL.
    #[serde(skip_serializing_if = "is_default")]
    pub nccl: Option<Arc<NcclState>>,
}

impl Details {
    /// What is known about one thread.
    pub fn thread(&self, tid: Tid) -> Option<&ThreadDetails> {
        self.threads.iter().find(|thread| thread.tid == tid)
    }
}

/// More about one thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ThreadDetails {
    /// The thread.
    pub tid: Tid,
    /// How long it has waited for a CPU in all, if it is running or has lately run.
    #[serde(skip_serializing_if = "is_default")]
    pub run_delay_ns: Option<u64>,
    /// Its name in Python's `threading`.
    #[serde(skip_serializing_if = "is_default")]
    pub python_name: Option<String>,
    /// Whether Python exits without waiting for it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_daemon: bool,
    /// The Python object that it waits on.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits: Option<PythonObject>,
}

/// A Python object on which a thread can wait without a frame of Python's library to show that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum PythonObject {
    /// A `threading.Lock`, which records no owner.
    Lock,
    /// A `threading.RLock`.
    RecursiveLock {
        /// None if its owner is no thread of this process.
        owner: Option<Tid>,
    },
    /// A `queue.SimpleQueue`.
    SimpleQueue,
    /// A lock or a semaphore of `multiprocessing`.
    SharedLock,
    /// The end of a thread.
    Thread {
        /// That thread.
        tid: Tid,
    },
    /// An object that a later version knows.
    #[serde(other)]
    Other,
}

/// A file on which `flock` or `fcntl` locks are held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LockedFile {
    /// As the process sees it.
    pub path: String,
    /// The processes that took the locks, as far as the kernel names them.
    pub holders: Vec<Peer>,
}
