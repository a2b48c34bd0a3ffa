//! Keeps the probes in step with the processes: as they start, fork, exec, load libraries and exit.
//!
//! This is a thread of its own, because placing probes takes far longer than records may wait.

mod discovery;

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, path::PathBuf, sync::Arc};

use cuspy_symbols::space::{AddressSpace, FileId, Module, Modules};
use nix::time::ClockId;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

pub use discovery::Discovery;

use crate::backend::{BackendHandle, ModuleProbes};
use crate::planner::{FilePlan, ProbePlanner};
use crate::ptrace::{HOLD_LIMIT, PtraceHelper};
use crate::{Blindness, Change, Describe, Notice, Origin, clock, deadline, proc};

/// How long reading one process's memory map and libraries may take.
const READ_LIMIT: Duration = Duration::from_secs(5);
/// How often to look for what nothing reports: exits, and new CUDA processes.
const SWEEP: Duration = Duration::from_millis(100);
/// A frugal tracker spends one part in this many of a CPU on looking, within these pauses.
const FRUGAL_SHARE: u32 = 2000;
const FRUGAL_SWEEP: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));

/// A change that a back end saw.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProcessEvent {
    pub time: u64,
    pub pid: u32,
    pub kind: ProcessEventKind,
    /// The thread that waits at the gate until the change is dealt with.
    pub held: Option<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ProcessEventKind {
    Forked {
        parent: u32,
        borrowed: bool,
    },
    Execed {
        by_main_thread: bool,
    },
    Exited(Option<i32>),
    Loading,
    /// A thread stopped in the way that the loader's probe makes it stop, though perhaps for another reason.
    LoaderStop,
}

pub enum Job {
    Adopt(u32, Origin),
    Handle(ProcessEvent),
    /// Answered once all earlier jobs are done.
    Sync(Sender<()>),
    WatchPaths(u32, bool),
    BeFrugal,
    Stop,
}

/// Where back ends send what they see.
pub struct EventSender<T> {
    pub notices: Sender<Notice<T>>,
    pub jobs: Sender<Job>,
}

impl<T> Clone for EventSender<T> {
    fn clone(&self) -> Self {
        EventSender { notices: self.notices.clone(), jobs: self.jobs.clone() }
    }
}

impl<T> EventSender<T> {
    /// The notice goes out at once, and not when the tracker gets to it, to keep its place among the calls.
    pub fn post(&self, event: ProcessEvent) {
        let change = match event.kind {
            ProcessEventKind::Forked { parent, borrowed } => {
                Some(Change::Started(Origin::Forked { parent, borrowed }))
            }
            ProcessEventKind::Execed { .. } => Some(Change::Execed),
            ProcessEventKind::Exited(status) => Some(Change::Exited(status)),
            ProcessEventKind::Loading | ProcessEventKind::LoaderStop => None,
        };
        if let Some(change) = change {
            self.notify(event.time, event.pid, change);
        }
        let _ = self.jobs.send(Job::Handle(event));
    }

    /// Nobody listens once the capture has ended.
    pub fn notify(&self, time: u64, pid: u32, change: Change<T>) {
        let _ = self.notices.send(Notice { time, pid, change });
    }
}

#[derive(Default)]
struct Process {
    started: Option<u64>,
    /// Whether its exit was seen by polling, and is given one more sweep to be reported with a status.
    gone: bool,
    space: Option<Arc<AddressSpace>>,
    /// The modules dealt with, by file and bias.
    known: FxHashSet<(FileId, u64)>,
    unreadable: FxHashSet<PathBuf>,
    /// How many CUDA libraries it had when it was last read.
    described: Option<usize>,
    /// A read that has not come back. Another would only pile up behind it.
    stuck: std::sync::Weak<()>,
    /// Since when it cannot be read, and why. That has been reported, and each sweep tries again.
    failed: Option<(u64, String)>,
    /// Whether the back end cannot probe it, which has been reported.
    refused: bool,
    reported_entry_only: bool,
}

pub struct Tracker<T> {
    pub events: EventSender<T>,
    pub helper: Arc<PtraceHelper>,
    pub backend: Arc<dyn BackendHandle>,
    pub planner: Arc<ProbePlanner>,
    pub describe: Describe<T>,
    pub discovery: Option<Discovery>,
}

struct Running<T> {
    tracker: Tracker<T>,
    modules: Arc<Modules>,
    processes: FxHashMap<u32, Process>,
}

type Reading<T> = (Option<T>, io::Result<(AddressSpace, Vec<Arc<FilePlan>>)>);

impl<T: Send + 'static> Tracker<T> {
    pub fn run(self, jobs: Receiver<Job>) {
        let mut running = Running { tracker: self, modules: Arc::default(), processes: FxHashMap::default() };
        let mut cost = running.sweep();
        let (mut swept, mut pauses) = (Instant::now(), (SWEEP, SWEEP));
        loop {
            let pause = (cost * FRUGAL_SHARE).clamp(pauses.0, pauses.1);
            match jobs.recv_timeout(pause.saturating_sub(swept.elapsed())) {
                Ok(Job::BeFrugal) => pauses = FRUGAL_SWEEP,
                Ok(Job::Adopt(pid, origin)) => running.adopt(pid, origin),
                Ok(Job::Handle(event)) => running.handle(event),
                Ok(Job::WatchPaths(pid, on)) => running.watch_paths(pid, on),
                Ok(Job::Sync(done)) => drop(done.send(())),
                Ok(Job::Stop) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    cost = running.sweep();
                    swept = Instant::now();
                }
            }
        }
        running.tracker.backend.finish();
    }
}

impl<T: Send + 'static> Running<T> {
    fn adopt(&mut self, pid: u32, origin: Origin) {
        self.insert(pid, None);
        if origin == Origin::Launched {
            return;
        }
        if let Err(refusal) = self.tracker.backend.follow(pid) {
            self.processes.entry(pid).or_default().refused = true;
            self.blind(pid, None, None, Blindness::OutOfReach, refusal.to_string());
        }
        self.catch_up(pid);
        if self.tracker.backend.catches_calls() {
            self.blind(pid, None, Some(clock::now_ns()), Blindness::BeforeAttach, String::new());
        }
    }

    fn insert(&mut self, pid: u32, space: Option<Arc<AddressSpace>>) {
        let process = Process { started: proc::started(pid), space, ..Process::default() };
        if self.processes.insert(pid, process).is_some() {
            self.tracker.backend.on_exit(pid);
        }
    }

    fn handle(&mut self, ProcessEvent { time, pid, kind, held }: ProcessEvent) {
        let mut ours = true;
        let scan = match kind {
            ProcessEventKind::Forked { parent, borrowed } => {
                self.insert(pid, self.processes.get(&parent).and_then(|parent| parent.space.clone()));
                !borrowed
            }
            ProcessEventKind::Execed { by_main_thread } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    self.tracker.backend.on_exec(pid, by_main_thread);
                    *process =
                        Process { started: process.started, refused: process.refused, ..Process::default() };
                }
                true
            }
            ProcessEventKind::Exited(_) => {
                self.processes.remove(&pid);
                self.tracker.backend.on_exit(pid);
                false
            }
            ProcessEventKind::Loading => true,
            ProcessEventKind::LoaderStop => {
                ours = held.is_some_and(|tid| self.tracker.backend.take_loader_stop(tid));
                ours
            }
        };
        let found = match (scan, held) {
            (false, _) => Vec::new(),
            (true, Some(_)) => self.scan(pid).unwrap_or_default(),
            (true, None) => self.catch_up(pid),
        };
        let now = clock::now_ns();
        let free_since = if held.is_some() { time + HOLD_LIMIT.as_nanos() as u64 } else { time };
        if let Some(tid) = held {
            self.tracker.helper.release(tid, ours);
        }
        if free_since < now && !found.is_empty() {
            self.blind(pid, Some(free_since), Some(now), Blindness::ProbesLate, found.join(", "));
        }
    }

    /// Scans a process that runs on meanwhile, and so may load more before its loader has a probe.
    fn catch_up(&mut self, pid: u32) -> Vec<String> {
        let mut found = Vec::new();
        for _ in 0..4 {
            let Some(more) = self.scan(pid) else { break };
            found.extend(more);
        }
        found
    }

    /// Probes the modules that are new. Gives those with an API in them, or none if nothing has changed.
    fn scan(&mut self, pid: u32) -> Option<Vec<String>> {
        let (space, plans) = self.read(pid)?;
        let process = self.processes.get_mut(&pid)?;
        let (events, time) = (&self.tracker.events, clock::now_ns());
        let loaded: FxHashSet<_> = space.modules().iter().map(|module| (module.id, module.bias)).collect();
        let blind = |detail: String| Change::Blind {
            from: Some(time),
            until: None,
            why: Blindness::NotProbed,
            detail,
        };
        for (path, why) in
            space.unreadable().iter().filter(|(path, _)| process.unreadable.insert(path.clone()))
        {
            events.notify(time, pid, blind(format!("{}: {why}", path.display())));
        }
        if loaded == process.known {
            return None;
        }
        let space = Arc::new(space);
        events.notify(time, pid, Change::Mapped(space.clone()));
        let earlier = process.space.iter().flat_map(|space| space.modules());
        let unloaded = earlier.filter(|module| !loaded.contains(&(module.id, module.bias)));
        unloaded.for_each(|module| self.tracker.backend.on_unload(pid, module));

        let mut found = Vec::new();
        for (module, plan) in space.modules().iter().zip(&plans) {
            if process.known.contains(&(module.id, module.bias)) {
                continue;
            }
            if let Some(api) = plan.api {
                let sites = if self.tracker.backend.catches_calls() { &plan.sites[..] } else { &[] };
                let calls = sites.iter().filter(|site| site.spec.purpose == crate::planner::Purpose::Call);
                let (probed, stepped) = (calls.clone().count(), calls.filter(|site| !site.emulated).count());
                events.notify(time, pid, Change::Found { path: module.path.clone(), api, probed, stepped });
            }
            if plan.sites.is_empty() || process.refused {
                continue;
            }
            match self.tracker.backend.place(&ModuleProbes { pid, space: &space, module, sites: &plan.sites })
            {
                Ok(placed) if plan.api.is_some() => {
                    found.extend(placed.is_new.then(|| module.path.display().to_string()));
                    if let Some(why) = placed.entry_only
                        && plan.sites.iter().any(|site| site.spec.plan.returns)
                        && !std::mem::replace(&mut process.reported_entry_only, true)
                    {
                        let (from, detail) = (Some(time), why.into());
                        events.notify(
                            time,
                            pid,
                            Change::Blind { from, until: None, why: Blindness::EntryOnly, detail },
                        );
                    }
                }
                Ok(_) => {}
                Err(_) if proc::started(pid).is_none() => {}
                Err(why) => events.notify(time, pid, blind(format!("{}: {why}", module.path.display()))),
            }
        }
        (process.known, process.space) = (loaded, Some(space));
        Some(found)
    }

    fn read(&mut self, pid: u32) -> Option<(AddressSpace, Vec<Arc<FilePlan>>)> {
        let process = self.processes.get_mut(&pid).filter(|process| process.stuck.strong_count() == 0)?;
        let (previous, modules, planner) =
            (process.space.clone(), self.modules.clone(), self.tracker.planner.clone());
        let (describe, described) = (self.tracker.describe.clone(), process.described);
        let alive = Arc::new(());
        let watch = Arc::downgrade(&alive);
        let reading: Option<Reading<T>> = deadline::run(READ_LIMIT, move || {
            let _alive = alive;
            let space = AddressSpace::read(pid, &modules, previous.as_deref());
            let plans = planner.plan(space.as_ref().map_or(&[], AddressSpace::modules));
            let apis = count_apis(&plans);
            let description = (described < Some(apis)).then(|| describe(pid, space.as_ref().ok(), apis > 0));
            (description, space.map(|space| (space, plans)))
        });
        let why = match reading {
            Some((description, space)) => {
                process.described = Some(space.as_ref().map_or(0, |(_, plans)| count_apis(plans)));
                if let Some(description) = description {
                    self.tracker.events.notify(clock::now_ns(), pid, Change::Described(description));
                }
                match space {
                    Ok(read) => return Some(read),
                    Err(_) if proc::started(pid).is_none() => return None,
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        crate::refusal::explain(pid).to_string()
                    }
                    Err(error) => format!("its memory map cannot be read: {error}"),
                }
            }
            None => {
                process.stuck = watch;
                format!("its memory map and libraries could not be read within {} s", READ_LIMIT.as_secs())
            }
        };
        if process.failed.is_none() {
            let (since, why) = process.failed.insert((clock::now_ns(), why)).clone();
            self.blind(pid, Some(since), None, Blindness::OutOfReach, why);
        }
        None
    }

    fn watch_paths(&mut self, pid: u32, on: bool) {
        let Some(Process { space: Some(space), refused: false, .. }) = self.processes.get_mut(&pid) else {
            return;
        };
        let is_libc = |module: &&Module| module.elf.soname().is_some_and(|name| name.starts_with("libc."));
        match space.modules().iter().find(is_libc) {
            Some(libc) if on => {
                let (elf, planner) = (libc.elf.clone(), self.tracker.planner.clone());
                let sites = deadline::run(READ_LIMIT, move || planner.path_checks(&elf)).unwrap_or_default();
                self.tracker.backend.place_path_checks(&ModuleProbes {
                    pid,
                    space,
                    module: libc,
                    sites: &sites,
                });
            }
            _ => self.tracker.backend.remove_path_checks(pid),
        }
    }

    fn retry(&mut self, pid: u32) {
        if self.read(pid).is_none() {
            return;
        }
        self.catch_up(pid);
        if let Some((since, why)) = self.processes.get_mut(&pid).and_then(|process| process.failed.take()) {
            self.blind(pid, Some(since), Some(clock::now_ns()), Blindness::OutOfReach, why);
        }
    }

    /// Gives the CPU time that the looking took.
    fn sweep(&mut self) -> Duration {
        let used = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default();
        let before = used();
        let mut ended = Vec::new();
        for (&pid, process) in &mut self.processes {
            let started = proc::started(pid);
            if (started.is_none() || started != process.started) && std::mem::replace(&mut process.gone, true)
            {
                ended.push(pid);
            }
        }
        for pid in ended {
            self.tracker.events.post(ProcessEvent {
                time: clock::now_ns(),
                pid,
                kind: ProcessEventKind::Exited(None),
                held: None,
            });
        }
        let unread = self.processes.iter().filter(|(_, process)| process.failed.is_some());
        unread.map(|(&pid, _)| pid).collect::<Vec<_>>().into_iter().for_each(|pid| self.retry(pid));
        let known = |pid| self.processes.contains_key(&pid);
        let found = self.tracker.discovery.as_mut().map(|discovery| discovery.sweep(known));
        let cost = used().saturating_sub(before);
        for pid in found.unwrap_or_default() {
            self.tracker.events.notify(clock::now_ns(), pid, Change::Started(Origin::Discovered));
            self.adopt(pid, Origin::Discovered);
        }
        cost
    }

    fn blind(&self, pid: u32, from: Option<u64>, until: Option<u64>, why: Blindness, detail: String) {
        self.tracker.events.notify(clock::now_ns(), pid, Change::Blind { from, until, why, detail });
    }
}

fn count_apis(plans: &[Arc<FilePlan>]) -> usize {
    plans.iter().filter(|plan| plan.api.is_some()).count()
}
