//! NCCL: its threads, its waits on the host, and its bugs that a stack can show.

use super::Code::{self, Native};
use super::WaitKind::*;
use super::{Duty, Table};

/// Where NCCL makes a communicator, whether from an id or by splitting, shrinking or growing another.
pub const NCCL_SET_UP: Code = Native(&["ncclCommInitRankFunc"]);
/// Where NCCL waits for a communicator's work to end, and then for the graphs that captured it to be destroyed.
pub const NCCL_TEARDOWN: Code = Native(&["commDestroySync"]);

/// NCCL's proxy spins while an operation is pending, and its GIN and RMA threads and NVSHMEM's proxy spin all the time.
/// A thread that waits for a peer's socket spins too.
#[rustfmt::skip]
pub const NCCL: Table = Table {
    threads: &[
        (Native(&["ncclProxyProgress", "ncclProxyService", "rasThreadMain", "bootstrapRoot", "ncclGinProgress",
            "ncclRmaProxyProgressThread", "ncclIbAsyncThreadMain", "nvshmemi_proxy_progress"]), Duty::Helper),
        (Native(&["ncclAsyncJobMain"]), Duty::Delegate),
    ],
    waits: &[
        (NCCL_SET_UP, Rendezvous, "the set-up of a communicator"),
        (Native(&["ncclTransportP2pSetup"]), Rendezvous, "the first connection between ranks"),
        (NCCL_TEARDOWN, Teardown, "the teardown of a communicator"),
    ],
    ..Table::EMPTY
};

/// A hang that NCCL's release notes list as fixed.
pub struct KnownBug {
    /// As `ncclGetVersion` gives it.
    pub fixed_in: u32,
    /// The processor, if only one kind has the bug.
    pub machine: Option<&'static str>,
    /// Each of these is on the stack of some thread.
    pub frames: &'static [Code],
    pub symptom: &'static str,
}

pub const NCCL_BUGS: &[KnownBug] = &[
    KnownBug {
        fixed_in: 22903,
        machine: Some("aarch64"),
        frames: &[Native(&["ncclLocalOpAppend"])],
        symptom: "a thread on Arm can spin for ever in ncclLocalOpAppend",
    },
    KnownBug {
        fixed_in: 22602,
        machine: None,
        frames: &[Native(&["ncclCommAbort"]), Native(&["ncclProxyProgress"])],
        symptom: "ncclCommAbort can wait for ever for a proxy thread that keeps polling the network",
    },
];
