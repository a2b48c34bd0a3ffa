//! The state of every process at one moment, folded from events. It takes memory in proportion to what is
//! live, and not to the length of the trace.

mod blind;
mod checkpoint;
mod collectives;
mod contexts;
mod device;
mod dictionary;
mod effects;
mod errors;
mod ledger;
mod limits;
#[cfg(test)]
mod limits_tests;
#[cfg(test)]
mod nccl_tests;
mod opencl;
#[cfg(test)]
mod opencl_tests;
mod process;
mod ranges;
#[doc(hidden)]
pub mod script;
mod snapshots;
mod surroundings;
#[cfg(test)]
mod tests;
mod thread;
mod thread_history;
mod work;

use std::collections::{BTreeSet, VecDeque};

use cuspy_format::Pid;
use cuspy_format::catalogue::Api;
use cuspy_format::checkpoint::{Assembler, Range};
use cuspy_format::event::{
    Addition, DeviceNews, Ending, Event, Fact, FullHeader, Header, Kind, Nanos, Subject,
};
use cuspy_format::gpu::GpuSample;
use cuspy_format::recording::{AnyBackend, Backend, Blindness, Origin};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

pub use collectives::{Collectives, Communicator};
pub use cuspy_format::checkpoint::{
    BlindSpot, Call, Exit, FailedAllocation, Holding, Lane, Library, MemoryPressure, Operation,
    OperationArgs, OperationRef, Outcome, PathCheck, Scope, Surroundings,
};
pub use dictionary::{Dictionary, Name};
pub use errors::{CallErrors, Poll};
pub use ledger::{Block, Ledger};
pub use limits::Limit;
pub use opencl::OpenCl;
pub use process::Process;
pub use ranges::Ranges;
pub use snapshots::SnapshotHistory;
pub use thread::{Frame, Thread};
pub use thread_history::ThreadHistory;
pub(crate) use work::MAX_QUEUED;
pub use work::graphs::Graphs;
pub use work::markers::Running;
pub use work::queues::StreamId;
pub use work::{Outstanding, Streams, Wanted, Work};

// The names that these types had in the first release.
#[doc(hidden)]
pub use self::{
    CallErrors as Troubles, MemoryPressure as Struggle, OperationArgs as Shape, OperationRef as Mark,
    SnapshotHistory as Observed, ThreadHistory as Watch,
};

/// This many ended CUDA processes are remembered, besides those that were named.
const MAX_ENDED: usize = 1024;

/// Everything that is known at one moment.
#[derive(Default)]
pub struct Timeline {
    /// How the events were recorded.
    pub header: Header,
    /// The moment.
    pub now: Nanos,
    /// What ids stand for.
    pub dictionary: Dictionary,
    /// NVML's latest sample.
    pub gpu: Option<GpuSample>,
    /// How many calls have begun.
    pub calls: u64,
    /// How many entries and returns were lost, in all processes.
    pub lost: u64,
    /// The losses and damage that belong to no one process.
    pub blind_spots: Vec<BlindSpot>,
    /// Why the events ended, once they have.
    pub ending: Option<Ending>,
    /// The back end, if `header` has no name for it.
    later_backend: Option<AnyBackend>,
    processes: IndexMap<u32, Box<Process>, FxBuildHasher>,
    /// The position in `processes` of the last call's process. Calls come in runs, so this spares most lookups.
    last_caller: usize,
    /// The ended processes that are remembered, oldest first.
    remembered: VecDeque<u32>,
    /// Ended processes whose id was taken by a later one.
    displaced: VecDeque<Box<Process>>,
    /// The calls that the last event ended.
    ended: Vec<Call>,
    /// The range that the last tick ended.
    ended_range: Option<Range>,
    /// What the last fact or tick carried.
    addition: Option<Addition>,
    /// The parts of a checkpoint that have come so far.
    assembler: Assembler,
    limits_reached: BTreeSet<Limit>,
}

impl Timeline {
    /// The state before any event.
    pub fn new(header: Header) -> Self {
        Timeline { header, ..Timeline::default() }
    }

    /// The same, with what a [`Header`] cannot hold.
    pub fn with_full_header(header: &FullHeader) -> Self {
        let later_backend = Some(header.backend).filter(|&backend| backend != header.base.backend.into());
        Timeline { later_backend, ..Timeline::new(header.base.clone()) }
    }

    /// How calls were caught.
    pub fn backend(&self) -> AnyBackend {
        self.later_backend.unwrap_or(self.header.backend.into())
    }

    /// The header, with what its closed types cannot hold.
    pub fn full_header(&self) -> FullHeader {
        FullHeader::new(self.header.clone(), self.backend())
    }

    /// The latest process with this id.
    #[inline]
    pub fn process(&self, pid: u32) -> Option<&Process> {
        match self.processes.get_index(self.last_caller) {
            Some((&last, process)) if last == pid => Some(process),
            _ => self.processes.get(&pid).map(Box::as_ref),
        }
    }

    /// All processes that are remembered, in no particular order.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.displaced.iter().chain(self.processes.values()).map(Box::as_ref)
    }

    /// The ids of a process's parent, its grandparent and so on. The last may belong to a process that is not followed.
    pub fn ancestor_pids<'a>(&'a self, process: &Process) -> impl Iterator<Item = Pid> + use<'a> {
        let parent = |process: &Process| process.parent().unwrap_or(process.identity.parent);
        let pids = std::iter::successors(Some(parent(process)), move |&pid| self.process(pid).map(parent));
        // Reused ids can make the parents a cycle, so the walk stops where an id comes round again.
        let mut seen = BTreeSet::from([0, process.pid]);
        pids.take_while(move |&pid| seen.insert(pid)).map(Pid)
    }

    /// Those ancestors, as far as they are followed.
    pub fn ancestors<'a>(&'a self, process: &Process) -> impl Iterator<Item = &'a Process> + use<'a> {
        self.ancestor_pids(process).map_while(|pid| self.process(pid.0))
    }

    /// The calls that the last event ended, innermost first.
    pub fn ended_calls(&self) -> &[Call] {
        &self.ended
    }

    /// Moves on by one event. No sequence of events is an error: what does not fit is passed over.
    #[inline]
    pub fn apply(&mut self, event: &Event) {
        self.apply_with(event, None);
    }

    /// What the last fact or tick carried, for a listener that stores the events.
    #[inline]
    pub fn addition(&self) -> Option<&Addition> {
        self.addition.as_ref()
    }

    /// Moves on by one event, with what that event carries.
    #[inline]
    pub fn apply_with(&mut self, event: &Event, addition: Option<&Addition>) {
        self.ended.clear();
        self.now = self.now.max(event.time);
        let (function, is_entry) = match &event.kind {
            Kind::Enter { function, .. } => (*function, true),
            Kind::Return { function, .. } | Kind::Abandon { function } => (*function, false),
            Kind::Tick => return self.tick(event, addition),
            Kind::Fact(fact) => return self.learn(event, fact, addition),
        };
        if let Some(function) = self.dictionary.find_function(function) {
            self.calls += u64::from(is_entry);
            let process = match self.processes.get_index_mut(self.last_caller) {
                Some((&last, process)) if last == event.pid => process,
                _ => {
                    let entry = self.processes.entry(event.pid);
                    self.last_caller = entry.index();
                    entry.or_insert_with(|| Process::unannounced(event))
                }
            };
            process.apply_call(event, function, &self.dictionary, self.header.stall_ns, &mut self.ended);
            if is_entry && self.calls.is_multiple_of(limits::CALLS_PER_CHECK) {
                self.enforce_limits();
            }
        }
    }

    /// The NVTX range that the last tick ended.
    pub fn ended_range(&self) -> Option<&Range> {
        self.ended_range.as_ref()
    }

    fn tick(&mut self, event: &Event, addition: Option<&Addition>) {
        self.addition = addition.filter(|addition| !matches!(addition, Addition::Details(_))).cloned();
        self.ended_range = None;
        match (addition, self.processes.get_mut(&event.pid)) {
            (Some(Addition::Device(news)), _) => self.note_device_news(event.time, news),
            (Some(Addition::Annotation(annotation)), Some(process)) => {
                self.ended_range = process.ranges.apply(annotation, event.tid, event.time)
            }
            _ => {}
        }
    }

    fn note_device_news(&mut self, time: Nanos, news: &[DeviceNews]) {
        for item in news {
            match item {
                DeviceNews::Stream(progress) if let Some(process) = self.processes.get_mut(&progress.pid) => {
                    process.note_stream_progress(progress, time, &self.dictionary, &self.header)
                }
                DeviceNews::Off { pid, why } if let Some(process) = self.processes.get_mut(pid) => {
                    process.streams.markers_off = Some(why.clone())
                }
                _ => {}
            }
        }
    }

    /// Whether the last event is one of the ticks that come at a steady rate, and not one that carries news.
    pub fn is_regular_tick(&self, event: &Event) -> bool {
        matches!(event.kind, Kind::Tick) && self.addition.is_none()
    }

    fn learn(&mut self, event: &Event, fact: &Fact, addition: Option<&Addition>) {
        let Event { time, pid, .. } = *event;
        self.addition = addition.cloned();
        match fact {
            Fact::Function(_) | Fact::Name { .. } | Fact::Site { .. } => self.dictionary.define(fact),
            Fact::Expired { names, sites } => self.dictionary.forget(names, sites),
            Fact::Checkpoint { part, parts, data } => self.add_checkpoint_part(time, *part, *parts, data),
            Fact::Forgotten { since } => self.forget(pid, *since),
            Fact::Started(origin) => self.start(time, pid, *origin),
            Fact::Gpu(sample) => self.gpu = Some(sample.clone()),
            Fact::Lost { count } if pid == 0 => {
                self.lost = self.lost.saturating_add(*count);
                blind::note_loss(&mut self.blind_spots, time, *count);
                self.processes.values_mut().for_each(|process| process.doubt_everything(time));
            }
            Fact::Damaged { bytes } => {
                blind::note_damage(&mut self.blind_spots, time, *bytes);
                for process in self.processes.values_mut().filter(|process| process.exit.is_none()) {
                    process.doubt_everything(time);
                    process.close_calls(time, Outcome::Abandoned, &mut self.ended);
                    process.threads.values_mut().for_each(|thread| thread.frames.clear());
                }
            }
            Fact::End(ending) => {
                self.ending = Some(*ending);
                self.processes
                    .values_mut()
                    .for_each(|process| process.close_calls(time, Outcome::Unfinished, &mut self.ended));
                self.ended.sort_by_key(|call| (call.pid, call.tid));
            }
            // Only a process that has been announced, or has made a call, is worth remembering.
            _ => {
                if let Fact::Lost { count } = fact {
                    self.lost = self.lost.saturating_add(*count);
                    self.processes.entry(pid).or_insert_with(|| Process::unannounced(event));
                }
                let Some(process) = self.processes.get_mut(&pid) else { return };
                let was_alive = process.exit.is_none();
                process.learn(event, fact, addition, &mut self.ended);
                if was_alive && process.exit.is_some() {
                    self.tell_relatives(pid);
                    self.retire(pid);
                }
            }
        }
    }

    fn start(&mut self, time: Nanos, pid: u32, origin: Origin) {
        let mut process = Box::new(Process::new(pid, time, origin));
        if let Some(parent) = process.parent().and_then(|parent| self.processes.get(&parent)) {
            process.identity.name.clone_from(&parent.identity.name);
            process.forked_after_init = matches!(origin, Origin::Forked { .. })
                && (parent.has_initialised || parent.forked_after_init);
        }
        if let Some(earlier) = self.processes.insert(pid, process).filter(|earlier| earlier.exit.is_some()) {
            self.remembered.retain(|&other| other != pid);
            self.displaced.push_back(earlier);
            if self.remembered.len() + self.displaced.len() > MAX_ENDED {
                self.displaced.pop_front();
            }
        }
    }

    /// The process has ended. It is remembered if it was named, or tried to use a GPU, or may have done so unseen.
    fn retire(&mut self, pid: u32) {
        let process = &self.processes[&pid];
        if self.header.roots.contains(&pid) {
            return;
        }
        // A rank may fail before its first call, and a rank's wrappers and helpers have not loaded CUDA.
        let is_failed_rank = process.rank().is_some() && process.has_api() && process.has_failed();
        let is_unseen = self.header.subject == Subject::Command && process.out_of_reach().is_some();
        if !process.may_have_called() && process.failed_loads.is_empty() && !is_failed_rank && !is_unseen {
            self.processes.swap_remove(&pid);
            return;
        }
        self.remembered.push_back(pid);
        if self.remembered.len() + self.displaced.len() > MAX_ENDED
            && let Some(oldest) = self.remembered.pop_front()
        {
            self.processes.swap_remove(&oldest);
        }
    }

    fn forget(&mut self, pid: u32, since: Nanos) {
        let is_meant =
            |process: &Process| (process.pid, process.since) == (pid, since) && process.exit.is_some();
        self.displaced.retain(|process| !is_meant(process));
        if self.process(pid).is_some_and(is_meant) {
            self.processes.swap_remove(&pid);
            self.remembered.retain(|&other| other != pid);
        }
    }

    /// Whether every call that the analysis follows would have been seen, had `process` made one just now.
    pub fn sees_all_calls(&self, process: &Process) -> bool {
        let is_probed =
            |api: Api| process.libraries.iter().any(|library| library.api == api && library.probed > 0);
        // The runtime's work shows in the driver, but not the other way round.
        let covered = process.libraries.iter().all(|library| library.api == Api::OpenCl)
            || is_probed(Api::Driver)
            || is_probed(Api::Runtime) && process.runtime_calls > 0;
        let is_api_library = |path: &str| {
            Api::of_library(path).is_some_and(Api::is_cuda)
                || process.libraries.iter().any(|it| it.path == path)
        };
        let unprobed = |spot: &BlindSpot| {
            spot.why == Some(Blindness::NotProbed) && spot.library().is_none_or(is_api_library)
        };
        self.header.backend != Backend::None
            && self.header.calls.covers_default()
            && covered
            && process.out_of_reach().is_none()
            && !process.blind_spots.iter().any(unprobed)
    }
}
