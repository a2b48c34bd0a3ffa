//! What a snapshot holds. Diagnosis is a pure function of these values.
//!
//! Traces store them as JSON, so nothing is ever renamed or removed. What is new goes into [`Details`]. Process and
//! thread ids are those of cuspy's own PID namespace unless a field says otherwise. Counters are cumulative.

mod calls;
mod details;
mod display;
#[doc(hidden)]
pub mod fixtures;
mod nccl;
mod opencl;
mod operation;
mod origin;
mod stack;
mod wait;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::file::unknown::or_default;
use crate::is_default;

pub use calls::InFlight;
pub use details::{Details, LockedFile, PythonObject, ThreadDetails};
#[doc(hidden)]
pub use display::list;
pub use nccl::{CollectiveCounts, CommunicatorStage, CommunicatorState, NcclState};
pub use origin::{Origin, is_gpu_library, is_python};
pub use stack::{NativeFrame, PythonFrame, Stack, StackFrame};
pub use wait::{Descriptor, Direction, FutexKind, LockKind, Object, Owner, Protocol, Wait, WaitOn};

/// How much to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// States, counters, children and waits, without the processes at the other end of a wait.
    #[default]
    Counters,
    /// Everything.
    Stacks,
}

/// One process at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// The process.
    pub pid: u32,
    /// `CLOCK_MONOTONIC` when the reading began.
    pub time_ns: u64,
    /// How much was asked for.
    #[serde(deserialize_with = "or_default")]
    pub detail: Detail,
    /// The main thread first, then by id. Empty only if the deadline passed before anything was read.
    #[serde(skip_serializing_if = "is_default")]
    pub threads: Vec<Thread>,
    /// Child processes, with their own.
    #[serde(skip_serializing_if = "is_default")]
    pub children: Vec<Child>,
    /// CPU time of all threads, including those that have ended.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_ns: u64,
    /// CPU time of the children that have ended and been waited for.
    #[serde(skip_serializing_if = "is_default")]
    pub reaped_cpu_ns: u64,
    /// The parent process, or 0 if it is outside cuspy's PID namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: u32,
    /// The process that is attached by ptrace. It may be cuspy's own.
    #[serde(skip_serializing_if = "is_default")]
    pub tracer: Option<Peer>,
    /// The folder of the frozen cgroup that holds the process. Thawing that one lets it run.
    #[serde(skip_serializing_if = "is_default")]
    pub frozen: Option<String>,
    /// The `/dev/nvidia*` files that it has open.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_files: Vec<String>,
    /// Paths of the GPU libraries that it has mapped.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_libraries: Vec<String>,
    /// Where it listens: `address:port`, or a Unix socket's path. Read with [`Detail::Stacks`] only.
    /// The driver and NCCL listen too, on sockets that only their helper threads wait for.
    #[serde(skip_serializing_if = "is_default")]
    pub listening: Vec<String>,
    /// Python's global interpreter lock, if the process runs Python and the lock was found.
    #[serde(skip_serializing_if = "is_default")]
    pub gil: Option<Gil>,
    /// The kernel log's recent Xid lines, for any process. Read with [`Detail::Stacks`], while a thread is in
    /// uninterruptible sleep.
    #[serde(skip_serializing_if = "is_default")]
    pub xid_lines: Vec<String>,
    /// All that was refused or timed out.
    #[serde(skip_serializing_if = "is_default")]
    pub unread: Vec<Unread>,
}

impl Snapshot {
    /// The thread with this id.
    pub fn thread(&self, tid: u32) -> Option<&Thread> {
        self.threads.iter().find(|thread| thread.tid == tid)
    }

    /// Why `part` is missing, if it is.
    pub fn why_unread(&self, part: Part) -> Option<&Reason> {
        self.unread.iter().find(|unread| unread.what == part).map(|unread| &unread.why)
    }

    /// Notes that `what` is missing, unless that has been noted already.
    pub fn lacks(&mut self, what: Part, why: Reason) {
        if self.why_unread(what).is_none() {
            self.unread.push(Unread { what, why });
        }
    }
}

/// Another process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    /// Its id.
    pub pid: u32,
    /// Its `comm`. Empty if it has gone or is hidden.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
}

/// A child process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Child {
    /// Its id.
    pub pid: u32,
    /// Its `comm`.
    pub name: String,
    /// The state of its main thread.
    pub state: State,
    /// CPU time of it and all its descendants, living or waited for.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_ns: u64,
    /// Its own children.
    #[serde(skip_serializing_if = "is_default")]
    pub children: Vec<Child>,
}

/// What the scheduler says of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// On a CPU or waiting for one.
    Running,
    /// In a wait that a signal can end.
    Sleeping,
    /// In a wait that signals do not end. Version 1 of the cgroup freezer shows this too.
    Uninterruptible,
    /// Stopped by a signal.
    Stopped,
    /// Stopped by a debugger.
    Traced,
    /// Ended, and not yet waited for.
    Zombie,
    /// None of the above.
    #[default]
    #[serde(other)]
    Unknown,
}

/// One thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    /// Its id.
    pub tid: u32,
    /// Its id in its own PID namespace, if that is not cuspy's.
    #[serde(skip_serializing_if = "is_default")]
    pub inner_tid: Option<u32>,
    /// Its `comm`, which it may have inherited from the thread that made it.
    pub name: String,
    /// What the scheduler says.
    pub state: State,
    /// CPU time in user space, in steps of a clock tick.
    #[serde(skip_serializing_if = "is_default")]
    pub user_ns: u64,
    /// CPU time in the kernel, in steps of a clock tick.
    #[serde(skip_serializing_if = "is_default")]
    pub system_ns: u64,
    /// How often it went to sleep.
    #[serde(skip_serializing_if = "is_default")]
    pub voluntary_switches: u64,
    /// How often it was preempted or yielded.
    #[serde(skip_serializing_if = "is_default")]
    pub involuntary_switches: u64,
    /// Page faults served from memory.
    #[serde(skip_serializing_if = "is_default")]
    pub minor_faults: u64,
    /// Page faults that needed storage.
    #[serde(skip_serializing_if = "is_default")]
    pub major_faults: u64,
    /// Bytes through `read` and its relatives. The kernel does not count `recv`.
    #[serde(skip_serializing_if = "is_default")]
    pub read_bytes: u64,
    /// Bytes through `write` and its relatives. The kernel does not count `send`.
    #[serde(skip_serializing_if = "is_default")]
    pub written_bytes: u64,
    /// The system call that it sleeps in.
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<Wait>,
    /// The kernel function that it sleeps in.
    #[serde(skip_serializing_if = "is_default")]
    pub wchan: Option<String>,
    /// Kernel functions, innermost first. Only root may read them, and only with [`Detail::Stacks`].
    #[serde(skip_serializing_if = "is_default")]
    pub kernel_stack: Vec<String>,
    /// Where it is in user space.
    #[serde(skip_serializing_if = "is_default")]
    pub stack: Option<Stack>,
}

impl Thread {
    /// CPU time in user space and in the kernel.
    pub fn cpu_ns(&self) -> u64 {
        self.user_ns.saturating_add(self.system_ns)
    }
}

/// Python's global interpreter lock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gil {
    /// The thread that holds it, or none if it is free.
    #[serde(skip_serializing_if = "is_default")]
    pub holder: Option<u32>,
    /// Where its mutexes and condition variables lie.
    #[serde(skip_serializing_if = "is_default")]
    pub addresses: Option<Range<u64>>,
}

/// Something that a snapshot lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unread {
    /// What is missing, for some threads or for all.
    pub what: Part,
    /// Why.
    pub why: Reason,
}

/// A part of a snapshot that can be missing by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// The list of threads, with their states and counters.
    Threads,
    /// [`Snapshot::children`].
    Children,
    /// [`Thread::kernel_stack`].
    KernelStacks,
    /// [`Snapshot::xid_lines`].
    KernelLog,
    /// [`Thread::wait`].
    Waits,
    /// [`Snapshot::gpu_files`] and [`Snapshot::listening`].
    Files,
    /// [`Snapshot::gpu_libraries`].
    Libraries,
    /// The processes at the other end of a wait: where this is missing, an empty list of peers proves nothing.
    Peers,
    /// Native frames.
    NativeStacks,
    /// Python frames and [`Snapshot::gil`].
    PythonStacks,
    /// [`PythonFrame::text`].
    SourceLines,
    /// A part that a later version knows.
    #[serde(other)]
    Other,
}

/// Why a part is missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Reason {
    /// The kernel refused permission.
    Refused,
    /// The deadline passed.
    TimedOut,
    /// Anything else.
    Failed {
        /// What went wrong.
        message: String,
    },
    /// A reason that a later version knows.
    #[serde(other)]
    Other,
}

impl From<&io::Error> for Reason {
    fn from(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Refused,
            io::ErrorKind::TimedOut => Self::TimedOut,
            _ => Self::Failed { message: error.to_string() },
        }
    }
}

/// What does not change until a process calls `exec`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// The process.
    pub pid: u32,
    /// When it started, in clock ticks since boot. With the id, this names it for good.
    pub start_ticks: u64,
    /// Its `comm`.
    pub name: String,
    /// Its executable, by its own path.
    #[serde(skip_serializing_if = "is_default")]
    pub exe: Option<String>,
    /// Its arguments. A long list is cut, and then ends in `...`.
    #[serde(skip_serializing_if = "is_default")]
    pub cmdline: Vec<String>,
    /// Its parent, or 0 if that is outside cuspy's PID namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: u32,
    /// Its real user id.
    pub uid: u32,
    /// Its id in each PID namespace, from cuspy's inwards.
    #[serde(skip_serializing_if = "is_default")]
    pub ns_pids: Vec<u32>,
    /// The id of its container.
    #[serde(skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// Whether seccomp restricts its system calls.
    #[serde(skip_serializing_if = "is_default")]
    pub seccomp: bool,
    /// The variables that it started with that concern CUDA, NCCL, the loader or its rank.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_later_version_adds_is_tolerated() {
        let json = r#"{"pid":7,"new":1,"unread":[{"what":"new","why":{"kind":"new","new":1}}],"threads":[
            {"tid":7,"state":"new","wait":{"syscall":"x","on":{"kind":"new","new":1}},
             "stack":{"frames":[{"kind":"new","new":1}]}}]}"#;
        let snapshot: Snapshot = serde_json::from_str(json).unwrap();
        let thread = snapshot.thread(7).unwrap();
        assert_eq!(thread.state, State::Unknown);
        assert_eq!(thread.wait.as_ref().unwrap().on, WaitOn::Other);
        assert_eq!(thread.stack.as_ref().unwrap().frames, [StackFrame::Other]);
        assert_eq!(snapshot.why_unread(Part::Other), Some(&Reason::Other));
    }

    #[test]
    fn empty_fields_are_left_out() {
        let json = serde_json::to_string(&Snapshot { pid: 7, ..Snapshot::default() }).unwrap();
        assert_eq!(json, r#"{"pid":7,"time_ns":0,"detail":"counters"}"#);
    }
}
