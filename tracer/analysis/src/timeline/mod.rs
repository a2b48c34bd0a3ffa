//! The state of every process at one moment, folded from events. It takes memory in proportion to what is
//! live, and not to the length of the trace.

mod blind;
mod checkpoint;
mod collectives;
mod contexts;
mod dictionary;
mod effects;
mod ledger;
#[cfg(test)]
mod nccl_tests;
mod opencl;
#[cfg(test)]
mod opencl_tests;
mod process;
#[doc(hidden)]
pub mod script;
#[cfg(test)]
mod tests;
mod thread;
mod troubles;
mod watch;
mod work;

use std::collections::VecDeque;

use cuspy_format::catalogue::{Api, Args};
use cuspy_format::recording::{Blindness, Origin};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use blind::BlindSpot;
pub use collectives::{Collectives, Communicator, Lane, Mark, Operation, Shape};
pub use contexts::Scope;
pub use dictionary::{Dictionary, Name};
pub use ledger::{Block, Holding, Ledger};
pub use opencl::OpenCl;
pub use process::{Exit, Library, Process};
pub use thread::{Frame, Thread};
pub use troubles::{FailedAllocation, Poll, Struggle, Troubles};
pub use watch::{Observed, PathCheck, Watch};
pub use work::queues::StreamId;
pub use work::{Outstanding, Streams, Wanted, Work};

use self::checkpoint::Arriving;
use cuspy_format::event::{Ending, Event, Fact, FunctionId, Header, Kind, NameId, Nanos, SiteId};
use cuspy_format::gpu::GpuSample;

/// This many ended CUDA processes are remembered, besides those that were named.
const MAX_ENDED: usize = 1024;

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

/// Everything that is known at one moment. Serialised, it is a [checkpoint](Self::checkpoint).
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    /// How the events were recorded.
    #[serde(skip)]
    pub header: Header,
    /// The moment.
    pub now: Nanos,
    /// What ids stand for.
    #[serde(skip)]
    pub dictionary: Dictionary,
    /// The last word from NVML.
    pub gpu: Option<GpuSample>,
    /// How many calls have begun.
    pub calls: u64,
    /// How many entries and returns were lost, in all processes.
    pub lost: u64,
    /// The losses and damage that belong to no one process.
    pub blind_spots: Vec<BlindSpot>,
    /// Why the events ended, once they have.
    pub ending: Option<Ending>,
    processes: FxHashMap<u32, Box<Process>>,
    /// The ended processes that are remembered, oldest first.
    remembered: VecDeque<u32>,
    /// Ended processes whose id was taken by a later one.
    displaced: VecDeque<Box<Process>>,
    #[serde(skip)]
    ended: Vec<Call>,
    #[serde(skip)]
    arriving: Arriving,
}

impl Timeline {
    /// The state before any event.
    pub fn new(header: Header) -> Self {
        Timeline { header, ..Timeline::default() }
    }

    /// The latest process with this id.
    pub fn process(&self, pid: u32) -> Option<&Process> {
        self.processes.get(&pid).map(Box::as_ref)
    }

    /// All processes that are remembered, in no particular order.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.displaced.iter().chain(self.processes.values()).map(Box::as_ref)
    }

    /// The calls that the last event ended, innermost first.
    pub fn ended_calls(&self) -> &[Call] {
        &self.ended
    }

    /// Moves on by one event. No sequence of events is an error: what does not fit is passed over.
    #[inline]
    pub fn apply(&mut self, event: &Event) {
        self.ended.clear();
        self.now = self.now.max(event.time);
        let (function, is_entry) = match &event.kind {
            Kind::Enter { function, .. } => (*function, true),
            Kind::Return { function, .. } | Kind::Abandon { function } => (*function, false),
            Kind::Tick => return,
            Kind::Fact(fact) => return self.learn(event, fact),
        };
        if let Some(function) = self.dictionary.find_function(function) {
            self.calls += u64::from(is_entry);
            // Here and below, a lookup that cannot insert is markedly faster.
            let process = match self.processes.get_mut(&event.pid) {
                Some(process) => process,
                None => self.processes.entry(event.pid).or_insert_with(|| Process::unannounced(event)),
            };
            process.apply_call(event, function, &self.dictionary, self.header.stall_ns, &mut self.ended);
        }
    }

    fn learn(&mut self, event: &Event, fact: &Fact) {
        let Event { time, pid, .. } = *event;
        match fact {
            Fact::Function(_) | Fact::Name { .. } | Fact::Site { .. } => self.dictionary.define(fact),
            Fact::Expired { names, sites } => self.dictionary.forget(names, sites),
            Fact::Checkpoint { part, parts, data } => self.restore(time, *part, *parts, data),
            Fact::Forgotten { since } => self.forget(pid, *since),
            Fact::Started(origin) => self.start(time, pid, *origin),
            Fact::Gpu(sample) => self.gpu = Some(sample.clone()),
            Fact::Lost { count } if pid == 0 => {
                self.lost = self.lost.saturating_add(*count);
                BlindSpot::note_loss(&mut self.blind_spots, time, *count);
                self.processes.values_mut().for_each(|process| process.doubt_everything(time));
            }
            Fact::Damaged { bytes } => {
                BlindSpot::note_damage(&mut self.blind_spots, time, *bytes);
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
                process.learn(event, fact, &mut self.ended);
                if was_alive && process.exit.is_some() {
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

    fn retire(&mut self, pid: u32) {
        let process = &self.processes[&pid];
        if self.header.roots.contains(&pid) {
            return;
        }
        let matters = process.has_called || !process.failed_loads.is_empty();
        self.remembered.extend(matters.then_some(pid));
        let excess = self.remembered.len() + self.displaced.len() > MAX_ENDED;
        let forgotten = if matters { self.remembered.pop_front_if(|_| excess) } else { Some(pid) };
        forgotten.into_iter().for_each(|pid| drop(self.processes.remove(&pid)));
    }

    fn forget(&mut self, pid: u32, since: Nanos) {
        let is_it =
            |process: &Process| (process.pid, process.since) == (pid, since) && process.exit.is_some();
        self.displaced.retain(|process| !is_it(process));
        if self.process(pid).is_some_and(is_it) {
            self.processes.remove(&pid);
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
        let unprobed = |spot: &BlindSpot| {
            spot.why == Some(Blindness::NotProbed)
                && (spot.detail.contains("/libcuda")
                    || process.libraries.iter().any(|library| spot.detail.starts_with(&library.path)))
        };
        self.header.backend != cuspy_format::recording::Backend::None
            && self.header.calls.covers_default()
            && covered
            && process.out_of_reach().is_none()
            && !process.blind_spots.iter().any(unprobed)
    }
}
