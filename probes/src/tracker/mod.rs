//! Keeps the probes in step with the processes: as they start, fork, exec, load libraries and exit.
//!
//! This is a thread of its own, because placing probes takes far longer than records may wait.

mod children;
mod discovery;
mod events;
mod reading;
mod scan;

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{ops::Range, path::PathBuf, sync::Arc};

use cuspy_format::{Pid, Tid};
use cuspy_symbols::space::{AddressSpace, FileId};
use nix::time::ClockId;
use rustc_hash::FxHashMap;

pub use children::ChildSearch;
pub use discovery::Discovery;
pub use events::{EventSender, Job, Obstacle, ProcessEvent, ProcessEventKind, Reporter};

use self::reading::{Extent, StuckReads};
use crate::backend::BackendHandle;
use crate::planner::ProbePlanner;
use crate::ptrace::{HOLD_LIMIT, PtraceHelper};
use crate::{Blindness, Change, Describe, Origin, clock, proc};

/// How often to look for what nothing reports: exits, and new CUDA processes.
const SWEEP: Duration = Duration::from_millis(100);
/// A frugal tracker spends one part in this many of a CPU on looking, within these pauses.
const FRUGAL_SHARE: u32 = 2000;
const FRUGAL_SWEEP: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));

/// A blind spot that has been reported and has not ended.
struct OpenBlindSpot {
    since: u64,
    why: Blindness,
    detail: String,
}

/// A module that has been dealt with.
struct KnownModule {
    id: FileId,
    range: Range<u64>,
    has_api: bool,
}

#[derive(Default)]
struct Process {
    /// When it started, once that has been read.
    started: Option<u64>,
    /// Whether its exit was seen by polling, and is given one more sweep to be reported with a status.
    gone: bool,
    space: Option<Arc<AddressSpace>>,
    /// By their lowest address.
    known: BTreeMap<u64, KnownModule>,
    python: Option<crate::python::Layout>,
    /// How many CUDA libraries it has loaded.
    apis: usize,
    /// How many it had loaded when it was last described.
    described: Option<usize>,
    /// When the last successful reading of its whole map began.
    read_whole_at: u64,
    /// When its map was last read in part, unless it has been read whole since.
    read_partly_at: Option<u64>,
    /// Whether its loader has run without being held, since the last reading.
    has_unheld_load: bool,
    /// Whether it has been given code to map since then. A partial reading would miss the unloading of as much code.
    has_new_patches: bool,
    /// The libraries that could not be read.
    unreadable: FxHashMap<PathBuf, OpenBlindSpot>,
    /// Whether a file system was stalled when one of those was tried.
    awaits_file_system: bool,
    stuck_reads: StuckReads,
    /// Shared with its relatives by fork, whose descriptions would get stuck on the same files.
    stuck_descriptions: StuckReads,
    /// While its memory map cannot be read. Each sweep tries again.
    unread: Option<OpenBlindSpot>,
    /// While the back end keeps probes out of its present program.
    let_go: Option<OpenBlindSpot>,
    /// Whether the back end cannot probe it at all, which has been reported.
    refused: bool,
    reported_entry_only: bool,
}

impl Process {
    fn takes_probes(&self) -> bool {
        !self.refused && self.let_go.is_none()
    }
}

pub struct Tracker<T> {
    pub events: EventSender<T>,
    pub helper: Arc<PtraceHelper>,
    pub backend: Arc<dyn BackendHandle>,
    pub planner: Arc<ProbePlanner>,
    pub describe: Describe<T>,
    pub discovery: Option<Discovery>,
    pub children: Option<ChildSearch>,
}

/// A tracker at work, with the processes that it follows.
struct Tracking<T> {
    tracker: Tracker<T>,
    processes: FxHashMap<u32, Process>,
}

impl<T: Send + 'static> Tracker<T> {
    pub fn run(self, jobs: Receiver<Job>) {
        let mut tracking = Tracking { tracker: self, processes: FxHashMap::default() };
        let mut cost = tracking.sweep();
        let (mut swept, mut pauses) = (Instant::now(), (SWEEP, SWEEP));
        loop {
            let pause = (cost * FRUGAL_SHARE).clamp(pauses.0, pauses.1);
            match jobs.recv_timeout(pause.saturating_sub(swept.elapsed())) {
                Ok(Job::BeFrugal) => pauses = FRUGAL_SWEEP,
                Ok(Job::Adopt(pid, origin)) => tracking.adopt(pid, origin),
                Ok(Job::Handle(event)) => tracking.handle(event),
                Ok(Job::WatchPaths(pid, on)) => tracking.watch_paths(pid, on),
                Ok(Job::Sync(done)) => drop(done.send(())),
                Ok(Job::Stop) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    cost = tracking.sweep();
                    swept = Instant::now();
                }
            }
        }
        tracking.tracker.backend.finish();
    }

    fn blind(&self, pid: u32, from: Option<u64>, until: Option<u64>, why: Blindness, detail: String) {
        self.events.notify(clock::now_ns(), pid, Change::Blind { from, until, why, detail });
    }

    fn begin_blind_spot(&self, pid: u32, since: u64, why: Blindness, detail: String) -> OpenBlindSpot {
        self.blind(pid, Some(since), None, why, detail.clone());
        OpenBlindSpot { since, why, detail }
    }

    fn end_blind_spot(&self, pid: u32, until: u64, spot: Option<OpenBlindSpot>) {
        if let Some(OpenBlindSpot { since, why, detail }) = spot {
            self.blind(pid, Some(since), Some(until.max(since)), why, detail);
        }
    }
}

impl<T: Send + 'static> Tracking<T> {
    fn adopt(&mut self, pid: u32, origin: Origin) {
        self.insert(pid, Process::default());
        if origin == Origin::Launched {
            return;
        }
        if let Err(refusal) = self.tracker.backend.follow(Pid(pid)) {
            self.processes.entry(pid).or_default().refused = true;
            self.tracker.blind(pid, None, None, Blindness::OutOfReach, refusal.to_string());
        }
        self.catch_up(pid, clock::now_ns());
        if self.tracker.backend.catches_calls() {
            self.tracker.blind(pid, None, Some(clock::now_ns()), Blindness::BeforeAttach, String::new());
        }
    }

    fn insert(&mut self, pid: u32, process: Process) {
        if self
            .processes
            .insert(pid, Process { started: proc::started(pid).ok().flatten(), ..process })
            .is_some()
        {
            self.tracker.backend.on_exit(Pid(pid));
        }
    }

    fn handle(&mut self, event: ProcessEvent) {
        let ProcessEvent { time, pid, kind, held, obstacle } = event;
        let is_own_signal = match (kind, held) {
            (ProcessEventKind::LoaderStop, Some(tid)) => self.tracker.backend.take_loader_stop(Tid(tid)),
            _ => true,
        };
        let extent = self.apply(event).filter(|_| is_own_signal);
        if let (Some(obstacle), Some(process)) = (obstacle, self.processes.get_mut(&pid)) {
            let detail = obstacle.refusal(pid).to_string();
            let spot = self.tracker.begin_blind_spot(pid, time, Blindness::OutOfReach, detail);
            process.let_go.get_or_insert(spot);
        }
        let found = match (extent, held) {
            (None, _) => Vec::new(),
            (Some(extent), Some(_)) => self.scan(pid, extent, time).unwrap_or_default(),
            (Some(_), None) => self.catch_up(pid, time),
        };
        if let Some(tid) = held
            && !self.tracker.backend.release(tid, time)
        {
            self.tracker.helper.release(tid, time, is_own_signal);
        }
        self.report_late(
            pid,
            if held.is_some() { time + HOLD_LIMIT.as_nanos() as u64 } else { time },
            &found,
        );
    }

    /// Updates the table of processes, and returns how much of the process's map the event calls for reading.
    fn apply(&mut self, ProcessEvent { time, pid, kind, held, .. }: ProcessEvent) -> Option<Extent> {
        match kind {
            ProcessEventKind::Forked { parent, borrowed } => {
                let inherit = |parent: &Process| Process {
                    space: parent.space.clone(),
                    stuck_descriptions: parent.stuck_descriptions.clone(),
                    ..Process::default()
                };
                self.insert(pid, self.processes.get(&parent).map(inherit).unwrap_or_default());
                (!borrowed).then_some(Extent::Whole)
            }
            ProcessEventKind::Execed { by_main_thread } => {
                let process = self.processes.get_mut(&pid)?;
                self.tracker.backend.on_exec(Pid(pid), by_main_thread);
                let Process { started, refused, stuck_descriptions, unread, let_go, .. } =
                    std::mem::take(process);
                *process = Process { started, refused, stuck_descriptions, ..Process::default() };
                [unread, let_go].into_iter().for_each(|spot| self.tracker.end_blind_spot(pid, time, spot));
                Some(Extent::Whole)
            }
            ProcessEventKind::Exited(_) => {
                self.processes.remove(&pid);
                self.tracker.backend.on_exit(Pid(pid));
                None
            }
            ProcessEventKind::LetGo => None,
            ProcessEventKind::Loading | ProcessEventKind::LoaderStop if held.is_some() => {
                Some(Extent::Changes)
            }
            // A process that is not held reports loads faster than they are read. One reading serves all before it.
            ProcessEventKind::Loading | ProcessEventKind::LoaderStop => {
                let process = self.processes.get_mut(&pid).filter(|process| process.read_whole_at <= time)?;
                process.has_unheld_load = true;
                Some(Extent::Whole)
            }
        }
    }

    /// Reports that the `found` libraries may have run without probes from `since` until now.
    fn report_late(&self, pid: u32, since: u64, found: &[String]) {
        let now = clock::now_ns();
        if since < now && !found.is_empty() {
            self.tracker.blind(pid, Some(since), Some(now), Blindness::ProbesLate, found.join(", "));
        }
    }

    /// Looks for what nothing reports, and returns the CPU time that the looking took.
    fn sweep(&mut self) -> Duration {
        let used = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default();
        let before = used();
        for (&pid, process) in &mut self.processes {
            // A process that cannot be read is not known to have ended.
            let Ok(started) = proc::started(pid) else { continue };
            let is_same = started.is_some_and(|started| *process.started.get_or_insert(started) == started);
            if !is_same && std::mem::replace(&mut process.gone, true) {
                let (time, kind) = (clock::now_ns(), ProcessEventKind::Exited(None));
                self.tracker.events.post(ProcessEvent { time, pid, kind, held: None, obstacle: None });
            }
        }
        self.processes
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.scan_again_if_due(pid));
        let known = |pid| self.processes.contains_key(&pid);
        let found = self.tracker.discovery.as_mut().map(|discovery| discovery.sweep(known));
        let children =
            self.tracker.children.as_mut().map(|search| search.sweep(self.processes.keys().copied()));
        let children =
            children.into_iter().flatten().map(|(pid, parent)| (pid, Origin::Descendant { parent }));
        let cost = used().saturating_sub(before);
        for (pid, origin) in found.into_iter().flatten().map(|pid| (pid, Origin::Discovered)).chain(children)
        {
            self.tracker.events.notify(clock::now_ns(), pid, Change::Started(origin));
            self.adopt(pid, origin);
        }
        cost
    }
}
