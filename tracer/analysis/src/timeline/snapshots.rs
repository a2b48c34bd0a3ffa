//! What a series of snapshots shows about each thread: for how long it has been still, and in what way.
//!
//! CPU time, wake-ups and repeated polls are not progress. Bytes moved, pages touched and a stack that reaches
//! new places are.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use cuspy_format::catalogue::Op;
use cuspy_format::checkpoint::{self as stored, PathCheck};
use cuspy_format::recording::Refusal;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::checkpoint::{Checkpointed, restore_all, save_all};

use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{Child, Snapshot, Stack, StackFrame, State, Thread, Wait, WaitOn};

/// A loop that goes nowhere passes through fewer distinct stacks than this.
const REMEMBERED_STACKS: usize = 32;
/// A thread that uses less of a CPU than this is only waking up now and then.
const BUSY: f64 = 0.05;
/// Fewer page faults than this between two snapshots are noise; a breakpoint alone can cause some.
const FAULTS: u64 = 32;

/// One thread, over the snapshots so far.
#[derive(Clone, Debug, Default)]
pub struct ThreadHistory {
    /// Since when it has shown no sign of progress.
    pub still_since: Nanos,
    /// The two snapshots between which it last read or wrote.
    pub last_io: Option<(Nanos, Nanos)>,
    /// The two snapshots between which it last touched new memory, or its stack reached a new place.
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

impl ThreadHistory {
    /// Whether it uses more of a CPU than occasional wake-ups do.
    pub fn is_busy(&self) -> bool {
        self.cpu.is_some_and(|share| share >= BUSY)
    }
}

/// What snapshots have shown of a process.
#[derive(Debug, Default)]
pub struct SnapshotHistory {
    /// The latest snapshot.
    pub latest: Option<Arc<Snapshot>>,
    /// When the first snapshot was taken.
    pub first_time: Nanos,
    /// When the snapshot before the latest was taken.
    pub previous_time: Option<Nanos>,
    /// When a snapshot last showed a thread held in the loader, while cuspy placed its probes.
    pub at_gate: Option<Nanos>,
    /// How many snapshots there have been.
    pub count: u64,
    /// The running threads that could not be stopped for the latest snapshot.
    pub unstoppable: Vec<u32>,
    /// Why no thread could be stopped.
    pub refused: Option<Refusal>,
    /// The history of each thread.
    pub threads: FxHashMap<u32, ThreadHistory>,
    /// When each child, or a descendant of it, was last seen busy on a CPU.
    pub busy_children: FxHashMap<u32, Nanos>,
    /// When a child last ended after being busy on a CPU.
    pub reaped_busy: Option<Nanos>,
    /// Since when the process has been frozen.
    pub frozen_since: Option<Nanos>,
    /// The files looked for, while that was watched.
    pub path_checks: Vec<PathCheck>,
}

impl SnapshotHistory {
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
        let mut histories = std::mem::take(&mut self.threads);
        for thread in &snapshot.threads {
            let mut history = histories.remove(&thread.tid).unwrap_or_default();
            history.update(time, before.get(&thread.tid).copied(), thread);
            self.threads.insert(thread.tid, history);
        }

        let Some(earlier) = earlier else { return };
        let is_busy = |used: u64| used > 0 && used as f64 >= BUSY * elapsed as f64;
        self.busy_children.retain(|pid, _| snapshot.children.iter().any(|child| child.pid == *pid));
        for Child { pid, cpu_ns, state, .. } in &snapshot.children {
            let before =
                earlier.children.iter().find(|child| child.pid == *pid).map_or(0, |child| child.cpu_ns);
            // On a crowded host, even a child that is always runnable gets little CPU time.
            let used = cpu_ns.saturating_sub(before);
            if is_busy(used) || used > 0 && *state == State::Running {
                self.busy_children.insert(*pid, time);
            }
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

impl ThreadHistory {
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
        if matches!(call.as_ref().and_then(|call| call.op()), Some(Op::QueryStream | Op::QueryEvent)) {
            self.last_query = Some(time);
        }
        self.last_in_call = call.as_ref().map(|_| time).or(self.last_in_call);
        // The frames inside the call are left out, so that spinning there does not count as moving.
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

impl Checkpointed for ThreadHistory {
    type Stored = stored::ThreadHistory;

    fn save(&self) -> Self::Stored {
        let Self {
            still_since,
            last_io,
            last_move,
            waiting_since,
            asleep_since,
            in_call,
            last_in_call,
            last_query,
            cpu,
            cpu_mark,
            last_seen,
            call_place,
            stacks,
        } = self;
        stored::ThreadHistory {
            still_since: *still_since,
            last_io: *last_io,
            last_move: *last_move,
            waiting_since: *waiting_since,
            asleep_since: *asleep_since,
            in_call: *in_call,
            last_in_call: *last_in_call,
            last_query: *last_query,
            cpu: *cpu,
            cpu_mark: *cpu_mark,
            last_seen: *last_seen,
            call_place: *call_place,
            stacks: stacks.iter().copied().collect(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::ThreadHistory {
            still_since,
            last_io,
            last_move,
            waiting_since,
            asleep_since,
            in_call,
            last_in_call,
            last_query,
            cpu,
            cpu_mark,
            last_seen,
            call_place,
            stacks,
        } = saved;
        Self {
            still_since,
            last_io,
            last_move,
            waiting_since,
            asleep_since,
            in_call,
            last_in_call,
            last_query,
            cpu,
            cpu_mark,
            last_seen,
            call_place,
            stacks: stacks.into_iter().collect(),
        }
    }
}

impl Checkpointed for SnapshotHistory {
    type Stored = stored::SnapshotHistory;

    fn save(&self) -> Self::Stored {
        let Self {
            latest,
            first_time,
            previous_time,
            at_gate,
            count,
            unstoppable,
            refused,
            threads,
            busy_children,
            reaped_busy,
            frozen_since,
            path_checks,
        } = self;
        stored::SnapshotHistory {
            latest: latest.clone(),
            first_time: *first_time,
            previous_time: *previous_time,
            at_gate: *at_gate,
            count: *count,
            unstoppable: unstoppable.clone(),
            refused: refused.clone(),
            threads: save_all(threads),
            busy_children: busy_children.iter().map(|(&key, &value)| (key, value)).collect(),
            reaped_busy: *reaped_busy,
            frozen_since: *frozen_since,
            path_checks: path_checks.clone(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::SnapshotHistory {
            latest,
            first_time,
            previous_time,
            at_gate,
            count,
            unstoppable,
            refused,
            threads,
            busy_children,
            reaped_busy,
            frozen_since,
            path_checks,
        } = saved;
        Self {
            latest,
            first_time,
            previous_time,
            at_gate,
            count,
            unstoppable,
            refused,
            threads: restore_all(threads),
            busy_children: busy_children.into_iter().collect(),
            reaped_busy,
            frozen_since,
            path_checks,
        }
    }
}
