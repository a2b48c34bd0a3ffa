//! The rare events, which traces store as JSON. These types are closed: a new kind of fact gets a new type beside them.

use std::sync::Arc;

use crate::catalogue::{Api, Args, Call, Op, Role};
use crate::recording::{Blindness, Origin, Refusal};
use serde::{Deserialize, Serialize};

use super::{FunctionId, NameId, Nanos, SiteId};
use crate::gpu::GpuSample;
use crate::loader::{Search, Setup};
use crate::snapshot::{Identity, Snapshot, Stack};

/// Something that is not a call. Times inside a fact count from the start of the trace too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants' comments cover their fields")]
#[allow(clippy::large_enum_variant, reason = "an event boxes the whole fact")]
pub enum Fact {
    /// Defines a function, before its first call.
    Function(Function),
    /// Defines a name. Kernel names are mangled. One that is `inferred` came from the kernel's host stub or from
    /// the function that launched it, and not from the program's registering it. Only such a name may follow its
    /// first use, or never come.
    Name { id: NameId, text: String, inferred: bool },
    /// Defines a call site, before its first use.
    Site { id: SiteId, stack: Stack },

    /// The process is followed from now on.
    Started(Origin),
    /// What the process is.
    Identity(Identity),
    /// The process replaced its program.
    Execed,
    /// The process ended, with this wait status if that is known.
    Exited { status: Option<i32> },
    /// The thread's name.
    ThreadName(String),
    /// The thread ended.
    ThreadExited,
    /// The process has loaded a file with `api` in it. `stepped` of the `probed` functions are slow to probe.
    Library { path: String, api: Api, probed: usize, stepped: usize },

    /// Calls may have been missed. No `from` means since the process started, and no `until` for good.
    Blind { from: Option<Nanos>, until: Option<Nanos>, why: Blindness, detail: String },
    /// This many entries and returns of the thread are missing here.
    Lost { count: u64 },
    /// This much of the file was unreadable here.
    Damaged { bytes: u64 },

    /// Where the threads are. Running ones lack a stack if they were `unstoppable`, or stopping was `refused`.
    Snapshot { snapshot: Arc<Snapshot>, unstoppable: Vec<u32>, refused: Option<Refusal> },
    /// What NVML says.
    Gpu(GpuSample),
    /// The driver installation, as the process sees it.
    Setup(Setup),
    /// The loader failed to load a GPU library; this is the search that it must have made.
    LoadFailed(Search),
    /// The driver failed to open a device node.
    OpenFailed { path: String },
    /// The thread looked for `path` `count` times. `exists` is what cuspy found when it looked too.
    PathChecked { path: String, count: u64, exists: Option<bool> },

    /// Part `part` of `parts`, from 1, of the state that calls which the trace leaves out have led to.
    Checkpoint { part: u32, parts: u32, data: String },
    /// The process that was followed from `since` ended long ago, and is no longer judged.
    Forgotten { since: Nanos },
    /// Only processes that are forgotten used these.
    Expired { names: Vec<NameId>, sites: Vec<SiteId> },
    /// Somebody asked the flight recorder for a trace, and the snapshots for that have been taken.
    Requested,

    /// Nothing follows.
    End(Ending),
}

/// Why a trace ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The processes ended.
    Exit,
    /// `--duration` passed.
    Duration,
    /// A signal told cuspy to stop.
    Signal,
    /// There was nothing more to wait for: `why` had its verdict, or the output was closed.
    Answered,
    /// The capture failed.
    Failure,
    /// The recent past was written out, and the capture went on.
    Saved,
    /// The file stops without saying why, as when the recorder was killed. Readers supply this.
    Cut,
}

/// A function's row of the catalogue, so that a trace needs no catalogue to be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// Its number in this trace.
    pub id: FunctionId,
    /// Without `_vN`, `_ptsz` and `_ptds`.
    pub name: String,
    /// The exact symbol.
    pub symbol: String,
    /// Its family.
    pub api: Api,
    /// What it does.
    pub op: Op,
    /// What each position in its arguments holds.
    pub roles: Vec<Role>,
    /// Whether stream 0 means the calling thread's own stream.
    pub per_thread_stream: bool,
    /// Whether its result is an error code.
    pub has_status: bool,
}

impl Function {
    /// The part of a catalogue row that traces keep.
    pub fn new(id: FunctionId, call: &Call) -> Self {
        let Call { name, symbol, api, op, roles, per_thread_stream, has_status, .. } = call.clone();
        Function { id, name, symbol, api, op, roles, per_thread_stream, has_status }
    }

    /// The argument that has `role`, if there is one and it is known.
    #[inline]
    pub fn arg(&self, args: &Args, role: Role) -> Option<u64> {
        args.get(self.roles.iter().position(|&other| other == role)?)
    }
}
