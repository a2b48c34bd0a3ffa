//! What a series of snapshots shows about a process.

use std::sync::Arc;

use cuspy_format::checkpoint::{self as stored, PathCheck};
use cuspy_format::event::Nanos;
use cuspy_format::recording::Refusal;
use cuspy_format::snapshot::{Child, Snapshot, State, Thread};
use rustc_hash::FxHashMap;

use super::checkpoint::{Checkpointed, restore_all, save_all};
use super::thread_history::{BUSY, Reading, ThreadHistory};
use crate::libraries;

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
    pub(super) fn add(
        &mut self,
        snapshot: &Arc<Snapshot>,
        reading: Reading,
        unstoppable: &[u32],
        refused: Option<&Refusal>,
    ) {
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
            history.update(time, before.get(&thread.tid).copied(), thread, reading);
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
        let mut threads: FxHashMap<u32, ThreadHistory> = restore_all(threads);
        for thread in latest.iter().flat_map(|snapshot| &snapshot.threads) {
            threads.entry(thread.tid).and_modify(|history| history.recognised = libraries::recognise(thread));
        }
        Self {
            latest,
            first_time,
            previous_time,
            at_gate,
            count,
            unstoppable,
            refused,
            threads,
            busy_children: busy_children.into_iter().collect(),
            reaped_busy,
            frozen_since,
            path_checks,
        }
    }
}
