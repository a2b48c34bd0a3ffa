//! One process: all that is known of it, and how events change that.

use std::mem::replace;

use cuspy_format::Instant;
use cuspy_format::catalogue::{Api, Op, Role};
use cuspy_format::checkpoint::{Exit, Library};
use cuspy_format::rank::{Rank, is_rank_variable};
use cuspy_format::recording::{Blindness, Origin};
use rustc_hash::FxHashMap;

use super::blind;
use super::contexts::Contexts;
use super::effects::{does_the_same, launches};
use super::thread::Marks;
use super::thread_history::Reading;
use super::{
    BlindSpot, Call, CallErrors, Collectives, Dictionary, Frame, Ledger, MemoryPressure, OpenCl,
    OperationRef, Outcome, Poll, Ranges, SnapshotHistory, Streams, Surroundings, Thread,
};
use cuspy_format::event::{Addition, Event, Fact, Function, Kind, Nanos};
use cuspy_format::loader::{Search, Setup};
use cuspy_format::snapshot::Identity;

/// Longer lists of failed searches and device nodes say nothing more.
const MAX_LISTED: usize = 64;
/// Each extension module may carry its own static runtime. Further libraries become a blind spot.
const MAX_LIBRARIES: usize = 1024;
/// Threads that ended in a call or a poll are kept for the verdict, but a server may end one for each request.
const MAX_ENDED_THREADS: usize = 4096;
/// Back ends follow calls 8 deep, so only a made-up trace goes deeper.
const MAX_DEPTH: usize = 64;

/// One process, since its last exec.
#[derive(Debug)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// How it came to be followed.
    pub origin: Origin,
    /// Since when it is followed, or has run its present program.
    pub since: Nanos,
    /// How often it has called exec.
    pub generation: u32,
    /// What it is.
    pub identity: Identity,
    /// Its end.
    pub exit: Option<Exit>,
    /// The files with a CUDA API that it has loaded.
    pub libraries: Vec<Library>,
    /// When calls may have been missed.
    pub blind_spots: Vec<BlindSpot>,

    /// Whether returns are not probed.
    pub entry_only: bool,
    /// When the last interval without probes, or with lost events, ended.
    pub sighted_since: Nanos,
    /// Whether any of its events were lost.
    pub has_losses: bool,

    /// The threads that have made calls.
    pub threads: FxHashMap<u32, Thread>,
    /// How many of those have ended.
    pub(super) ended_threads: usize,
    /// The memory that it holds.
    pub ledger: Ledger,
    /// The work that it has queued.
    pub streams: Streams,
    /// What it does with other ranks.
    pub collectives: Collectives,
    pub(super) contexts: Contexts,
    /// Its OpenCL objects.
    pub opencl: OpenCl,
    /// Whether it has made any call.
    pub has_called: bool,
    /// Whether it has made any but those that list OpenCL's devices, as launchers of MPI jobs do.
    pub has_used_api: bool,
    /// Whether a call that needs a working driver has succeeded.
    pub has_initialised: bool,
    /// Whether it was forked from a process that had initialised CUDA.
    pub forked_after_init: bool,
    /// When a call last achieved something. Failures, polls and getters do not.
    pub last_activity: Option<Nanos>,
    /// The longest pause between two such calls that was shorter than a stall.
    pub longest_pause: Nanos,
    /// How many allocations and launches it has made through the runtime.
    pub runtime_calls: u64,
    /// How many allocations and launches were seen in the driver.
    pub driver_work: u64,
    /// What it has done about memory since it last launched anything.
    pub struggle: MemoryPressure,
    /// The calls that failed.
    pub troubles: CallErrors,

    /// What snapshots have shown.
    pub observed: SnapshotHistory,
    /// What else is known of it, and of the processes around it.
    pub surroundings: Surroundings,
    /// The driver installation, as it sees that.
    pub setup: Option<Setup>,
    /// The GPU libraries that it failed to load, each with when it first did.
    pub failed_loads: Vec<(Nanos, Search)>,
    /// The device nodes that its driver failed to open.
    pub failed_opens: Vec<String>,
    /// Its open NVTX ranges.
    pub ranges: Ranges,
}

impl Process {
    pub(super) fn new(pid: u32, since: Nanos, origin: Origin) -> Self {
        let from_start = matches!(origin, Origin::Launched | Origin::Forked { .. });
        Process {
            pid,
            origin,
            since,
            generation: 0,
            identity: Identity { pid, ..Identity::default() },
            exit: None,
            libraries: Vec::new(),
            blind_spots: Vec::new(),

            entry_only: false,
            sighted_since: since,
            has_losses: false,
            threads: FxHashMap::default(),
            ended_threads: 0,
            ledger: Ledger::default(),
            streams: Streams::default(),
            collectives: Collectives::default(),
            contexts: Contexts::new(from_start),
            opencl: OpenCl::default(),
            has_called: false,
            has_used_api: false,
            has_initialised: false,
            forked_after_init: false,
            last_activity: None,
            longest_pause: 0,
            runtime_calls: 0,
            driver_work: 0,
            struggle: MemoryPressure::default(),
            troubles: CallErrors::default(),
            observed: SnapshotHistory::default(),
            surroundings: Surroundings::default(),
            setup: None,
            failed_loads: Vec::new(),
            failed_opens: Vec::new(),
            ranges: Ranges::default(),
        }
    }

    /// A process whose start was in a damaged part of the file.
    pub(super) fn unannounced(event: &Event) -> Box<Self> {
        Box::new(Process::new(event.pid, event.time, Origin::Attached))
    }

    /// Its parent when it was first seen, if that is followed too.
    pub fn parent(&self) -> Option<u32> {
        match self.origin {
            Origin::Forked { parent, .. } | Origin::Descendant { parent } => Some(parent),
            _ => None,
        }
    }

    /// Its place in its job, by its environment. The processes that a rank starts inherit that.
    pub fn rank(&self) -> Option<Rank> {
        Rank::of(&self.identity.env)
    }

    /// What keeps cuspy from probing it at all, if anything does.
    pub fn out_of_reach(&self) -> Option<&BlindSpot> {
        self.blind_spots.iter().find(|spot| spot.why == Some(Blindness::OutOfReach) && spot.until.is_none())
    }

    /// Whether it has loaded one of the APIs. Many programs load OpenCL's and never use a device, so that is not enough.
    pub fn has_api(&self) -> bool {
        self.opencl.is_used || self.libraries.iter().any(|library| library.api != Api::OpenCl)
    }

    /// Whether it has loaded one of the APIs, and events of its own threads were lost. Those may be all of its calls.
    pub(crate) fn has_lost_calls(&self) -> bool {
        self.has_losses && self.has_api() && self.blind_spots.iter().any(|spot| spot.lost > 0)
    }

    /// Whether it has made a call, which was either seen or lost.
    pub(crate) fn may_have_called(&self) -> bool {
        self.has_called || self.has_lost_calls()
    }

    /// The set-up or teardown of a communicator that `poll` waits for.
    pub fn polled_operation(&self, poll: &Poll, dictionary: &Dictionary) -> Option<OperationRef> {
        self.collectives.in_progress(dictionary.function(poll.function).arg(&poll.args, Role::Communicator)?)
    }

    /// Whether its present program was running before cuspy came.
    pub fn predates_trace(&self) -> bool {
        self.generation == 0 && !matches!(self.origin, Origin::Launched | Origin::Forked { .. })
    }

    #[inline]
    pub(super) fn apply_call(
        &mut self,
        event: &Event,
        function: &Function,
        dictionary: &Dictionary,
        stall: Nanos,
        ended: &mut Vec<Call>,
    ) {
        let Event { time, pid, tid, .. } = *event;
        let thread = match self.threads.get_mut(&tid) {
            Some(thread) => thread,
            None => self.threads.entry(tid).or_default(),
        };
        if thread.ended.is_some() {
            *thread = Thread::default();
        }
        thread.last_call = time;
        // A call that NCCL makes to itself is not an operation of the program.
        let is_outer_nccl = |enclosing: &[Frame]| {
            function.api == Api::Nccl
                && enclosing.iter().all(|frame| dictionary.function(frame.function).api != Api::Nccl)
        };
        // Frames and calls are filled in place. Copying arguments right after writing them stalls the processor.
        let (outcome, site) = match event.kind {
            Kind::Enter { ref args, name, returns, .. } => {
                let is_opencl = function.api == Api::OpenCl;
                let is_use = !is_opencl || !matches!(function.op, Op::Other | Op::CountDevices);
                self.has_called = true;
                self.has_used_api |= is_use;
                self.opencl.is_used |= is_opencl && is_use;
                self.driver_work += u64::from(
                    function.api == Api::Driver
                        && (matches!(function.op, Op::Allocate(_)) || launches(function.op)),
                );
                let same_kind =
                    |frame: &Frame| does_the_same(dictionary.function(frame.function).op, function.op);
                let counted = !thread.frames.iter().any(same_kind);
                let block = match function.op {
                    Op::Free(kind) if !is_opencl && let Some(address) = function.arg(args, Role::Address) => {
                        self.ledger.mark_for_free(kind, address)
                    }
                    _ => self.ledger.mark(),
                };
                let marks = Marks { work: self.streams.mark(), block };
                let begins_nccl_call = is_outer_nccl(&thread.frames);
                let frame = thread.frames.push_mut(Frame {
                    function: function.id,
                    start: time,
                    args: *args,
                    name,
                    counted,
                    doubtful: false,
                    marks,
                });
                if begins_nccl_call {
                    self.collectives.enter(function, &mut frame.args, tid, time);
                }
                if returns && thread.frames.len() <= MAX_DEPTH {
                    return;
                }
                (Outcome::Unprobed, None)
            }
            Kind::Return { result, site, .. } => {
                (Outcome::Returned(if function.has_status { result } else { 0 }), site)
            }
            _ => (Outcome::Abandoned, None),
        };
        let Some((frame, enclosing)) =
            thread.frames.split_last().filter(|(frame, _)| frame.function == function.id)
        else {
            return;
        };
        let (depth, marks, ends_nccl_call) = (enclosing.len(), frame.marks, is_outer_nccl(enclosing));
        let call = ended.push_mut(frame.as_call(pid, tid, depth, time, outcome));
        thread.frames.truncate(depth);
        call.site = site;
        if let Kind::Return { outs, .. } = &event.kind {
            call.args.merge(outs);
        }
        let scope = self.contexts.of_thread(&thread.current);
        self.take_effect(call, function, dictionary, marks, scope, stall);
        if ends_nccl_call {
            self.collectives.leave(function, call, self.streams.mark());
        }
    }

    /// Hands out the calls in flight as ended. They stay in their threads, for the verdict.
    pub(super) fn close_calls(&mut self, time: Nanos, outcome: Outcome, ended: &mut Vec<Call>) {
        self.threads.iter_mut().for_each(|(&tid, thread)| thread.close(self.pid, tid, time, outcome, ended));
    }

    /// Events are missing, and it is not known whose.
    pub(super) fn doubt_everything(&mut self, time: Nanos) {
        (self.has_losses, self.sighted_since) = (true, time);
        self.ledger.doubt();
        self.threads.values_mut().for_each(|thread| thread.doubt(time));
        self.collectives.doubt_everything();
        self.streams.graphs.forget_captures();
        self.ranges = Ranges::default();
    }

    pub(super) fn learn(
        &mut self,
        event: &Event,
        fact: &Fact,
        addition: Option<&Addition>,
        ended: &mut Vec<Call>,
    ) {
        let Event { time, pid, tid, .. } = *event;
        match fact {
            Fact::Identity(identity) => {
                let earlier = replace(&mut self.identity, identity.clone());
                // A process that has set its title has overwritten the variables that it started with.
                if identity.env.is_empty() && identity.cmdline.len() == 1 && identity.exe == earlier.exe {
                    self.identity.env = earlier.env;
                    self.identity.env.retain(|name, _| is_rank_variable(name));
                }
            }
            Fact::Execed => {
                self.close_calls(time, Outcome::Unfinished, ended);
                let old = replace(self, Process::new(pid, time, self.origin));
                self.contexts = Contexts::new(true);
                (self.generation, self.identity) = (old.generation.saturating_add(1), old.identity);
                self.blind_spots = old.blind_spots.into_iter().filter(|spot| spot.until.is_some()).collect();
            }
            Fact::Exited { status } => {
                self.close_calls(time, Outcome::Unfinished, ended);
                let exit = self.exit.get_or_insert(Exit { time, status: None });
                exit.status = exit.status.or(*status);
            }
            Fact::ThreadName(name) => self.threads.entry(tid).or_default().name.clone_from(name),
            Fact::ThreadExited => {
                // A thread that is killed in a call was in its ranges to the last.
                if self.threads.get(&tid).is_none_or(|thread| thread.frames.is_empty()) {
                    // The main thread's stay open to the end of the process, since no other thread can get its id.
                    if tid != self.pid {
                        self.ranges.forget_thread(tid);
                    }
                }
                if self.ended_threads >= MAX_ENDED_THREADS {
                    self.threads.retain(|_, thread| thread.ended.is_none());
                    self.ended_threads = 0;
                }
                let Some(thread) = self.threads.get_mut(&tid) else { return };
                thread.close(pid, tid, time, Outcome::Unfinished, ended);
                thread.ended = Some(time);
                if thread.frames.is_empty() && thread.poll.is_none() {
                    // Once the thread is forgotten, nothing else says that it moved on after the last snapshot.
                    if self
                        .observed
                        .latest
                        .as_ref()
                        .is_some_and(|snapshot| snapshot.time_ns < thread.last_call)
                    {
                        self.observed.threads.remove(&tid);
                    }
                    self.threads.remove(&tid);
                } else {
                    self.ended_threads += 1;
                }
            }
            Fact::Library { path, api, probed, .. } => {
                self.libraries.retain(|library| library.path != *path);
                if self.libraries.len() < MAX_LIBRARIES {
                    self.libraries.push(Library { path: path.clone(), api: *api, probed: *probed });
                } else {
                    blind::add_unlisted(&mut self.blind_spots, Blindness::NotProbed, Some(time), None);
                }
            }
            Fact::Blind { from, until, why, detail } => {
                self.sighted_since = self.sighted_since.max(until.unwrap_or(0));
                until.iter().for_each(|&until| self.collectives.doubt_until(until));
                // An interval that was open may be told again, now with its end.
                self.blind_spots.retain(|spot| {
                    (spot.why, spot.from, spot.until, &spot.detail) != (Some(*why), *from, None, detail)
                });
                self.entry_only |= *why == Blindness::EntryOnly;
                let spot = BlindSpot {
                    from: *from,
                    until: *until,
                    why: Some(*why),
                    detail: detail.clone(),
                    ..BlindSpot::default()
                };
                blind::add(&mut self.blind_spots, spot);
            }
            Fact::Lost { count } => {
                blind::note_loss(&mut self.blind_spots, time, *count);
                (self.has_losses, self.sighted_since) = (true, time);
                self.ledger.doubt();
                self.threads.entry(tid).or_default().doubt(time);
                self.collectives.doubt_everything();
                self.streams.graphs.forget_captures();
                self.ranges.forget_thread(tid);
                self.ranges.forget_started();
            }
            // A snapshot that overlaps the process's death would replace the last one that shows its threads.
            Fact::Snapshot { .. } if self.exit.is_some() && self.observed.latest.is_some() => {}
            Fact::Snapshot { snapshot, unstoppable, refused } => {
                let details =
                    if let Some(Addition::Details(details)) = addition { Some(details) } else { None };
                if !snapshot.threads.is_empty() {
                    self.add_details(Instant(snapshot.time_ns), details);
                }
                let has_worked = self.last_activity > self.observed.latest.as_ref().map(|it| it.time_ns);
                let reading = Reading { details: details.map(|it| &**it), has_worked };
                self.observed.add(snapshot, reading, unstoppable, refused.as_ref());
                for seen in &snapshot.threads {
                    self.threads.entry(seen.tid).and_modify(|thread| thread.name.clone_from(&seen.name));
                }
            }
            Fact::PathChecked { path, count, exists } => {
                self.observed.add_check(time, tid, path, *count, *exists)
            }
            Fact::Setup(setup) => self.setup = Some(setup.clone()),
            Fact::LoadFailed(search)
                if self.failed_loads.iter().all(|(_, known)| known.name != search.name) =>
            {
                push_bounded(&mut self.failed_loads, (time, search.clone()));
            }
            Fact::OpenFailed { path } if !self.failed_opens.contains(path) => {
                push_bounded(&mut self.failed_opens, path.clone())
            }
            _ => {}
        }
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() < MAX_LISTED {
        list.push(item);
    }
}
