//! A worker of PyTorch's DataLoader does not deliver its batch, and training waits for that batch.
//!
//! The wait-for graph cannot tell this. Every worker holds every pipe, and with `pin_memory` the training thread
//! waits on a queue that records no owner. Python's frames say who loads and who waits.

use cuspy_format::event::Nanos;
use cuspy_format::{Pid, Tid};

use super::{PATIENCE, background, endless_wait, own_trouble, undecided};
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::libraries::{DATA_WORKER_LOOP, WaitKind};

/// A worker is the child of the training process, or of that process's fork server.
const GENERATIONS: usize = 2;

pub fn check_worker<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let since = is_loading(cx).then(|| asleep_since(cx))??;
    let mut ancestors = cx.ancestor_pids().take(GENERATIONS).filter_map(|pid| cx.other(pid));
    let trainer = ancestors.find(|it| BatchWait::of(it).is_some_and(|wait| wait.has_lasted()))?.peer();
    if let Some(own) = endless_wait::find(cx).filter(|own| own.conclusion.cause == Cause::ForkAfterInit) {
        return Some(own);
    }
    let finding =
        Finding::new(Verdict::Blocked, Cause::DataWorker, Confidence::Likely, Reason::DataWorker { trainer });
    Some(finding.lasting(cx.age(since), true).with([Evidence::Chain(cx.chain(cx.main_tid()))]))
}

pub fn check_trainer<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let wait = BatchWait::of(cx)?;
    let (worker, _) = wait.workers.iter().min_by_key(|(worker, since)| (*since, worker.pid()))?;
    let finding = |trouble| {
        let reason = Reason::WaitsForWorkers { first: worker.peer(), count: wait.workers.len(), trouble };
        Finding::new(Verdict::Blocked, Cause::WaitsForProcess, Confidence::Likely, reason)
            .lasting(cx.age(wait.since), cx.was_quiet_before())
            .with([Evidence::Thread(wait.tid), Evidence::Worker(worker.pid()), background(wait.since)])
    };
    if wait.has_lasted() {
        return Some(finding(Some(Box::new(own_trouble(worker)?))));
    }
    // The workers get their snapshots later than the training process.
    let is_early = cx.age(wait.since) < cx.stall.saturating_add(PATIENCE);
    (is_early && cx.timeline.ending.is_none()).then(|| undecided::awaiting(finding(None)))
}

/// Training has waited for a batch for a stall's length, and every worker that has a batch to load is asleep. While
/// some worker is awake, the others may only be queueing behind that worker.
struct BatchWait<'a> {
    /// The thread that waits, and since when its process has done nothing.
    tid: Tid,
    since: Nanos,
    /// Those workers, each with the time since when it has not woken.
    workers: Vec<(ProcessContext<'a>, Nanos)>,
}

impl<'a> BatchWait<'a> {
    fn of(cx: &ProcessContext<'a>) -> Option<Self> {
        let tid = cx.threads().find(|view| view.wait_kind() == Some(WaitKind::Batch))?.tid();
        let since = cx.silent_since();
        if !cx.is_current() || !cx.uses_gpu() || cx.seen_for(since) < cx.stall {
            return None;
        }
        let others = cx.timeline.processes().filter_map(|process| cx.other(Pid(process.pid)));
        let workers = others
            .filter(|it| it.ancestor_pids().take(GENERATIONS).any(|pid| pid == cx.pid()) && is_loading(it));
        let workers = workers.map(|worker| asleep_since(&worker).map(|since| (worker, since)));
        Some(BatchWait { tid, since, workers: workers.collect::<Option<_>>()? })
    }

    fn has_lasted(&self) -> bool {
        self.workers.iter().all(|(worker, since)| worker.seen_for(*since) >= worker.stall)
    }
}

/// Whether the process is a worker that has a task.
fn is_loading(cx: &ProcessContext) -> bool {
    let Some(main) = cx.thread(cx.main_tid()).filter(|_| cx.is_current()) else { return false };
    let is_worker =
        main.stack().is_some_and(|stack| stack.frames.iter().any(|it| DATA_WORKER_LOOP.matches(it)));
    // A worker that has no task wakes every few seconds, and may be caught between two waits.
    let is_in_loop = main.stack().and_then(|stack| stack.frames.iter().find(|it| it.native().is_none()));
    is_worker
        && main.wait_kind() != Some(WaitKind::Task)
        && !is_in_loop.is_some_and(|it| DATA_WORKER_LOOP.matches(it))
}

/// Since when a worker has done nothing. A worker that wakes may be receiving data, which the kernel does not count.
/// A worker that sleeps may have handed the work to its own threads or children.
fn asleep_since(worker: &ProcessContext) -> Option<Nanos> {
    let since = worker.thread(worker.main_tid())?.history.asleep_since?;
    let lately = worker.snapshot_time().saturating_sub(worker.stall).max(since + 1);
    worker.host_progress(lately).is_none().then_some(since)
}
