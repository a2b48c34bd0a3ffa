//! One process at the moment of judgement, with its calls and its snapshots reconciled. Rules ask the model three
//! questions, and each is answered in one place:
//!
//! - What is each thread for? See `roles`.
//! - What does a thread wait for, and who could end that? See `threads` and `graph`, with `edges`, `calls`, `collective`,
//!   `nccl` and `gpu`.
//! - Does the process make progress? See `progress`.

mod calls;
mod collective;
mod edges;
mod gpu;
mod graph;
mod nccl;
mod progress;
mod roles;
mod threads;

use std::cell::OnceCell;

use cuspy_format::Pid;
use cuspy_format::catalogue::{Api, Op, library_stem};
use cuspy_format::event::{Function, FunctionId, Nanos};
use cuspy_format::recording::{Backend, Blindness};
use cuspy_format::snapshot::{Details, InFlight, Origin, Peer, Snapshot, Stack, StackFrame};

pub use calls::{CallName, NestedCall, OpenCall};
pub use collective::{Blocker, CollectiveWait};
pub use gpu::{Load, other_processes};
pub use graph::{Chain, End, Node, Outlook, ThreadName};
pub use progress::Progress;
pub use roles::Role;
pub use threads::{ThreadState, ThreadView, WaitClass};

use super::ExitStatus;
use crate::SECOND;
use crate::timeline::{BlindSpot, Process, Timeline};

/// One process at the moment of judgement.
pub struct ProcessContext<'a> {
    pub timeline: &'a Timeline,
    pub process: &'a Process,
    /// The present, or the process's end.
    pub now: Nanos,
    /// How long without progress counts as a stall.
    pub stall: Nanos,
    /// Whether the process's calls are traced, so that silence means that it made none.
    pub sees_calls: bool,
    open_calls: OnceCell<Vec<OpenCall<'a>>>,
}

impl<'a> ProcessContext<'a> {
    pub fn new(timeline: &'a Timeline, process: &'a Process, stall: Nanos) -> Self {
        let now = process.exit.map_or(timeline.now, |exit| exit.time);
        let sees_calls = timeline.sees_all_calls(process);
        ProcessContext { timeline, process, now, stall, sees_calls, open_calls: OnceCell::new() }
    }

    /// Another process, if it is followed and was alive at this one's moment of judgement.
    pub fn other(&self, pid: Pid) -> Option<ProcessContext<'a>> {
        let process = self.timeline.process(pid.0).filter(|other| {
            other.exit.is_none_or(|exit| exit.time + SECOND >= self.now && self.process.exit.is_some())
        })?;
        Some(ProcessContext::new(self.timeline, process, self.stall))
    }

    pub fn pid(&self) -> Pid {
        Pid(self.process.pid)
    }

    pub fn ancestor_pids(&self) -> impl Iterator<Item = Pid> + use<'a> {
        self.timeline.ancestor_pids(self.process)
    }

    pub fn ancestors(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        self.timeline.ancestors(self.process)
    }

    /// Whether the process was forked, and has not called exec since.
    pub fn is_fork(&self) -> bool {
        self.process.generation == 0 && self.process.parent().is_some()
    }

    /// The process's name. A forked worker often takes another name after it was first seen.
    pub fn name(&self) -> &'a str {
        if let Some(title) = self.details().and_then(|details| details.title.as_deref()) {
            return title;
        }
        let main = self.snapshot().and_then(|snapshot| snapshot.thread(self.process.pid));
        let renamed = main.filter(|main| self.process.generation == 0 && !main.name.is_empty());
        renamed.map_or(&self.process.identity.name, |main| &main.name)
    }

    /// The process's id and name.
    pub fn peer(&self) -> Peer {
        Peer { pid: self.process.pid, name: self.name().to_owned() }
    }

    pub fn function(&self, id: FunctionId) -> &'a Function {
        self.timeline.dictionary.function(id)
    }

    /// How long ago `time` was.
    pub fn age(&self, time: Nanos) -> Nanos {
        self.now.saturating_sub(time)
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.exit.map(|exit| ExitStatus::of(exit.status))
    }

    /// Whether the state of the threads still counts: the process runs, or was ended from outside.
    pub fn is_current(&self) -> bool {
        !matches!(self.exit_status(), Some(ExitStatus::Code(_)))
    }

    /// Whether the process uses CUDA or OpenCL. A forked worker that has only inherited the libraries does not, and nor
    /// does a helper into which they were preloaded.
    pub fn uses_gpu(&self) -> bool {
        let has_driver_thread = || self.stacks().any(passes_through_cuda);
        // A library that cannot be opened any more still shows in the memory map.
        let has_library = self.process.has_api() || self.mapped_apis().any(Api::is_cuda);
        self.process.has_used_api
            || self.process.has_lost_calls()
            || has_library && (!(self.is_fork() || self.is_helper()) || has_driver_thread())
            || self.uses_opencl()
    }

    /// Whether the process has only loaded CUDA's libraries, as any that imports a framework does: it has made no call,
    /// and has none of the driver's threads.
    pub fn has_only_loaded_cuda(&self) -> bool {
        let is_outside = |view: ThreadView| view.stack().is_some_and(|stack| !passes_through_cuda(stack));
        !self.process.has_used_api
            && !self.process.has_losses
            && !self.uses_opencl()
            && self.snapshot().is_some()
            && self.threads().all(is_outside)
    }

    /// Whether the process uses an OpenCL device. Many programs load OpenCL's loader and never do.
    pub fn uses_opencl(&self) -> bool {
        let is_use = |call: &InFlight| {
            call.api == Api::OpenCl && call.op().is_some_and(|op| !matches!(op, Op::Other | Op::CountDevices))
        };
        let shows_use = |stack: &Stack| {
            stack.frames.iter().any(StackFrame::is_opencl)
                && (self.snapshot().is_some_and(Snapshot::has_started_opencl)
                    || stack.calls_in_flight().iter().any(is_use))
        };
        self.process.opencl.is_used || !self.saw_everything() && self.stacks().any(shows_use)
    }

    /// The family that stands for the process's GPU calls: CUDA's driver, or OpenCL.
    pub fn main_api(&self) -> Api {
        let has_runtime = self.process.runtime_calls > 0 || self.has_library(Api::Runtime);
        if !has_runtime && self.uses_opencl() { Api::OpenCl } else { Api::Driver }
    }

    /// Whether the recorder has found `api` in one of the process's files.
    pub fn has_library(&self, api: Api) -> bool {
        self.process.libraries.iter().any(|library| library.api == api)
    }

    /// The families whose libraries are in the latest snapshot's memory map.
    pub fn mapped_apis(&self) -> impl Iterator<Item = Api> + use<'a> {
        let paths = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.gpu_libraries);
        paths.filter_map(|path| Api::of_library_stem(library_stem(path)))
    }

    /// Whether cuspy has attached, and has yet to place all its probes.
    pub fn is_being_probed(&self) -> bool {
        let ends_placing = |spot: &BlindSpot| {
            matches!(spot.why, Some(Blindness::BeforeAttach | Blindness::NotProbed | Blindness::OutOfReach))
        };
        self.timeline.header.backend != Backend::None
            && self.process.predates_trace()
            // The fact that says that the probes are in place may be among lost events.
            && self.timeline.blind_spots.is_empty()
            && !self.process.blind_spots.iter().any(ends_placing)
    }

    /// Whether every call since the program began was seen, with its result.
    pub fn saw_everything(&self) -> bool {
        let process = self.process;
        self.sees_calls && !process.predates_trace() && !process.has_losses && !process.entry_only
    }

    /// The latest snapshot.
    pub fn snapshot(&self) -> Option<&'a Snapshot> {
        self.process.observed.latest.as_deref()
    }

    /// What was read along with the latest snapshot. The first release's traces have none.
    pub fn details(&self) -> Option<&'a Details> {
        self.process.surroundings.details.as_deref()
    }

    /// The children that are followed and alive.
    pub fn children(&self) -> impl Iterator<Item = ProcessContext<'a>> {
        let listed = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.children);
        listed.filter_map(|child| self.other(Pid(child.pid)))
    }

    pub fn snapshot_time(&self) -> Nanos {
        self.snapshot().map_or(0, |snapshot| snapshot.time_ns.min(self.now))
    }

    /// How long something that began at `since` had lasted at the latest snapshot.
    pub fn seen_for(&self, since: Nanos) -> Nanos {
        self.snapshot_time().saturating_sub(since)
    }
}

fn passes_through_cuda(stack: &Stack) -> bool {
    stack.frames.iter().any(|frame| matches!(frame.origin(), Origin::Driver | Origin::Runtime))
}
