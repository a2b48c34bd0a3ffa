//! What a series of snapshots shows about each thread: for how long it has been still, and in what way.
//!
//! CPU time, wake-ups and repeated polls are not progress. Bytes moved, pages touched and a stack that reaches
//! new places are.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use cuspy_format::recording::Refusal;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{Child, Snapshot, Stack, StackFrame, State, Thread, Wait, WaitOn};

/// A loop that goes nowhere passes through fewer distinct stacks than this.
const REMEMBERED_STACKS: usize = 32;
/// A thread that uses less of a CPU than this is only waking up now and then.
const BUSY: f64 = 0.05;
/// Fewer page faults than this between two snapshots are noise; a breakpoint alone can cause some.
const FAULTS: u64 = 32;

/// One thread, over the snapshots so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// Since when it has shown no sign of progress.
    pub still_since: Nanos,
    /// The two snapshots between which it last read or wrote.
    pub last_io: Option<(Nanos, Nanos)>,
    /// The two between which it last touched new memory, or its stack reached a new place.
    pub last_move: Option<(Nanos, Nanos)>,
    /// Since when it has been in its present state and wait, though it may have woken in between.
    pub waiting_since: Nanos,
    /// Since when it has not even woken.
    pub asleep_since: Option<Nanos>,
    /// Since when every snapshot has had it in a CUDA call made from the same place, and how many did.
    pub in_call: Option<(Nanos, u32)>,
    /// When a snapshot last had it in any CUDA call.
    pub last_in_call: Option<Nanos>,
    /// When a snapshot last had it in a query.
    pub last_query: Option<Nanos>,
    /// The share of a CPU that it used lately, once that can be told.
    pub cpu: Option<f64>,
    /// Where the present measurement of `cpu` began.
    cpu_mark: (Nanos, u64),
    last_seen: Nanos,
    call_place: Option<u64>,
    stacks: VecDeque<u64>,
}

impl Watch {
    /// Whether it uses a CPU in earnest.
    pub fn is_busy(&self) -> bool {
        self.cpu.is_some_and(|share| share >= BUSY)
    }
}

/// A file that a thread keeps looking for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathCheck {
    /// The thread.
    pub tid: u32,
    /// The file.
    pub path: String,
    /// When it was first and last looked for.
    pub span: (Nanos, Nanos),
    /// How often.
    pub count: u64,
    /// Whether it exists.
    pub exists: Option<bool>,
}

/// What snapshots have shown of a process.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// The latest.
    pub latest: Option<Arc<Snapshot>>,
    /// When the first was taken.
    pub first_time: Nanos,
    /// When the one before the latest was.
    pub previous_time: Option<Nanos>,
    /// When one last had a thread held in the loader, while cuspy placed its probes.
    pub at_gate: Option<Nanos>,
    /// How many there have been.
    pub count: u64,
    /// The running threads that it could not stop.
    pub unstoppable: Vec<u32>,
    /// Why it could not stop any.
    pub refused: Option<Refusal>,
    /// Its threads, over time.
    pub threads: FxHashMap<u32, Watch>,
    /// When each child, or a descendant of it, was last seen using a CPU in earnest.
    pub busy_children: FxHashMap<u32, Nanos>,
    /// When a child last ended after using a CPU in earnest.
    pub reaped_busy: Option<Nanos>,
    /// Since when the process has been frozen.
    pub frozen_since: Option<Nanos>,
    /// The files looked for, while that was watched.
    pub path_checks: Vec<PathCheck>,
}

impl Observed {
    pub(super) fn add(&mut self, snapshot: &Arc<Snapshot>, unstoppable: &[u32], refused: Option<&Refusal>) {
        // A reading that timed out before it began says nothing about the threads.
        if snapshot.threads.is_empty() && self.latest.is_some() {
            return;
        }
        self.at_gate = snapshot.threads.iter().any(is_at_gate).then_some(snapshot.time_ns).or(self.at_gate);
        let snapshot = &without_own_stops(snapshot);
        let (time, earlier) = (snapshot.time_ns.min(u64::MAX / 4), self.latest.replace(snapshot.clone()));
        if earlier.is_none() {
            self.first_time = time;
        }
        (self.previous_time, self.count) = (earlier.as_ref().map(|earlier| earlier.time_ns), self.count + 1);
        let elapsed = time.saturating_sub(earlier.as_ref().map_or(time, |earlier| earlier.time_ns));
        (self.unstoppable, self.refused) = (unstoppable.to_vec(), refused.cloned());
        self.frozen_since = snapshot.frozen.as_ref().map(|_| self.frozen_since.unwrap_or(time));

        let before: FxHashMap<_, _> =
            earlier.iter().flat_map(|earlier| &earlier.threads).map(|thread| (thread.tid, thread)).collect();
        let mut watches = std::mem::take(&mut self.threads);
        for thread in &snapshot.threads {
            let mut watch = watches.remove(&thread.tid).unwrap_or_default();
            watch.update(time, before.get(&thread.tid).copied(), thread);
            self.threads.insert(thread.tid, watch);
        }

        let Some(earlier) = earlier else { return };
        let is_busy = |used: u64| used > 0 && used as f64 >= BUSY * elapsed as f64;
        self.busy_children.retain(|pid, _| snapshot.children.iter().any(|child| child.pid == *pid));
        for Child { pid, cpu_ns, state, .. } in &snapshot.children {
            let before =
                earlier.children.iter().find(|child| child.pid == *pid).map_or(0, |child| child.cpu_ns);
            // On a crowded host, one that would use a whole CPU gets little of one.
            let used = cpu_ns.saturating_sub(before);
            self.busy_children
                .extend((is_busy(used) || used > 0 && *state == State::Running).then_some((*pid, time)));
        }
        if is_busy(snapshot.reaped_cpu_ns.saturating_sub(earlier.reaped_cpu_ns)) {
            self.reaped_busy = Some(time);
        }
    }

    pub(super) fn add_check(&mut self, time: Nanos, tid: u32, path: &str, count: u64, exists: Option<bool>) {
        const KEPT: usize = 32;
        let index = self.path_checks.iter().position(|check| check.tid == tid && check.path == path);
        let earlier = index.map(|index| self.path_checks.remove(index));
        let (first, before) = earlier.map_or((time, 0), |check| (check.span.0, check.count));
        if self.path_checks.len() == KEPT {
            self.path_checks.remove(0);
        }
        self.path_checks.push(PathCheck {
            tid,
            path: path.into(),
            span: (first, time),
            count: before.saturating_add(count),
            exists,
        });
    }
}

impl Watch {
    fn update(&mut self, time: Nanos, before: Option<&Thread>, thread: &Thread) {
        let is_new_place = self.follow_stack(time, thread);
        let interval = Some((std::mem::replace(&mut self.last_seen, time), time));
        let is_asleep = thread.state != State::Running;
        let Some(before) = before else {
            (self.still_since, self.waiting_since) = (time, time);
            (self.asleep_since, self.cpu_mark) = (is_asleep.then_some(time), (time, thread.cpu_ns()));
            return;
        };
        // CPU time comes in ticks of 10 ms, so a shorter stretch would measure noise.
        let elapsed = time.saturating_sub(self.cpu_mark.0);
        if elapsed >= 250_000_000 {
            self.cpu =
                Some((thread.cpu_ns().saturating_sub(self.cpu_mark.1) as f64 / elapsed as f64).min(1.0));
            self.cpu_mark = (time, thread.cpu_ns());
        }
        let woke =
            thread.voluntary_switches != before.voluntary_switches || thread.cpu_ns() != before.cpu_ns();
        self.asleep_since = is_asleep.then(|| self.asleep_since.filter(|_| !woke).unwrap_or(time));

        if has_moved_data(before, thread) {
            (self.last_io, self.still_since) = (interval, time);
        }
        // A loop that mostly sleeps is caught awake now and then, at a place never seen before.
        let is_caught_awake = !is_asleep && before.state != State::Running && !self.is_busy();
        let has_run = woke || !is_asleep;
        if is_new_place && has_run && !is_caught_awake
            || thread.minor_faults.saturating_sub(before.minor_faults) >= FAULTS
        {
            (self.last_move, self.still_since) = (interval, time);
        }
        let same_wait = match (&before.wait, &thread.wait) {
            (Some(before), Some(now)) => is_same_wait(&before.on, &now.on),
            _ => true,
        };
        if !same_wait
            || before.state != thread.state && ![before.state, thread.state].contains(&State::Running)
        {
            self.waiting_since = time;
        }
    }

    /// Says whether the thread is somewhere that it has not been seen lately.
    fn follow_stack(&mut self, time: Nanos, thread: &Thread) -> bool {
        let Some(stack) = &thread.stack else { return false };
        let call = stack.calls_in_flight().into_iter().next();
        let is_query = |symbol: &String| symbol.contains("Query") || symbol == "clGetEventInfo";
        if call.as_ref().and_then(|call| call.symbol.as_ref()).is_some_and(is_query) {
            self.last_query = Some(time);
        }
        self.last_in_call = call.as_ref().map(|_| time).or(self.last_in_call);
        // Spinning inside one call is staying put.
        let place = fingerprint(stack, call.as_ref().map_or(0, |call| call.frame + 1));
        let call_place = call.map(|_| place);
        let (since, samples) = self.in_call.filter(|_| self.call_place == call_place).unwrap_or((time, 0));
        (self.in_call, self.call_place) =
            (call_place.map(|_| (since, samples.saturating_add(1))), call_place);

        let is_new = !self.stacks.contains(&place);
        if is_new {
            self.stacks.truncate(REMEMBERED_STACKS - 1);
            self.stacks.push_front(place);
        }
        is_new && self.stacks.len() > 1
    }
}

fn has_moved_data(before: &Thread, now: &Thread) -> bool {
    let total = |thread: &Thread| thread.read_bytes.saturating_add(thread.written_bytes);
    let waits = || [before, now].into_iter().filter_map(|thread| thread.wait.as_ref());
    // A loop that reads a lock's owner or prints "waiting" between sleeps moves a few bytes too.
    let least = if waits().any(|wait| wait.on == WaitOn::Sleep) { 1024 } else { 1 };
    // The kernel does not count what `recv` and `send` move, but nothing else wakes a thread from them.
    let is_transfer =
        |wait: &Wait| !wait.timed && ["recv", "send"].iter().any(|name| wait.syscall.starts_with(name));
    let transfers = waits().any(is_transfer)
        && waits().all(is_transfer)
        && now.voluntary_switches.saturating_sub(before.voluntary_switches) >= 3;
    total(now).saturating_sub(total(before)) >= least || now.major_faults != before.major_faults || transfers
}

/// Under cuspy's own ptrace, a breakpoint, the gate in the loader and job control all show as a debugger's stop.
fn without_own_stops(snapshot: &Arc<Snapshot>) -> Arc<Snapshot> {
    let mut snapshot = snapshot.clone();
    let is_traced = |thread: &Thread| thread.state == State::Traced;
    if snapshot.tracer.as_ref().is_none_or(|tracer| tracer.name != "cuspy-keeper")
        || !snapshot.threads.iter().any(is_traced)
    {
        return snapshot;
    }
    let by_signal = snapshot.threads.iter().all(|thread| is_traced(thread) && !is_at_gate(thread));
    for thread in Arc::make_mut(&mut snapshot).threads.iter_mut().filter(|thread| is_traced(thread)) {
        thread.state = if by_signal { State::Stopped } else { State::Running };
        (thread.wchan, thread.wait) = (None, None);
    }
    snapshot
}

fn is_at_gate(thread: &Thread) -> bool {
    let innermost = thread.stack.as_ref().and_then(|stack| stack.frames.first()?.native()?.module.as_deref());
    thread.state == State::Traced && innermost.is_some_and(|module| module.contains("/ld-"))
}

fn fingerprint(stack: &Stack, from: usize) -> u64 {
    #[derive(Hash)]
    enum Place<'a> {
        Address(u64),
        Line(&'a str, u32),
    }
    let places = stack.frames.iter().skip(from).map(|frame| match frame {
        StackFrame::Native(frame) => Place::Address(frame.address),
        StackFrame::Python(frame) => Place::Line(&frame.file, frame.line),
        StackFrame::Other => Place::Address(0),
    });
    FxBuildHasher.hash_one(places.collect::<Vec<_>>())
}

/// The processes at the other end of a descriptor may come and go without changing the wait.
fn is_same_wait(before: &WaitOn, now: &WaitOn) -> bool {
    match (before, now) {
        (WaitOn::Descriptors { descriptors: before, .. }, WaitOn::Descriptors { descriptors: now, .. }) => {
            before.iter().map(|descriptor| descriptor.fd).eq(now.iter().map(|descriptor| descriptor.fd))
        }
        // A condition variable takes turns between two words, and the GIL has a mutex beside it.
        (WaitOn::Futex { address: before, .. }, WaitOn::Futex { address: now, .. }) => {
            before.abs_diff(*now) <= 8
        }
        _ => before == now,
    }
}
