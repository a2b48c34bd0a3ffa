//! A worker outlives its parent, and keeps the GPU's memory taken. A forked one does so by holding the parent's device
//! files open.

use cuspy_format::Pid;
use cuspy_format::event::Nanos;
use cuspy_format::snapshot::State;

use crate::SECOND;
use crate::diagnosis::finding::{Doubt, Evidence, Finding, Reason};
use crate::diagnosis::model::{Outlook, ProcessContext};
use crate::diagnosis::{Cause, Confidence, ExitStatus, Verdict};
use crate::timeline::Timeline;

/// How long the forked workers of a process that has exited get to follow it, before they count as orphans.
pub const ORPHAN_GRACE: Nanos = SECOND;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let snapshot = cx.snapshot().filter(|_| holds_inherited_files(cx))?;
    let key = cx.key_thread().filter(|view| view.thread.state == State::Sleeping)?;
    let finding = Finding::new(Verdict::Failing, Cause::Orphan, Confidence::Proven, Reason::Orphan)
        .with([Evidence::OpenGpuFiles(&snapshot.gpu_files), Evidence::Thread(key.tid())]);
    if let Some(exit) = parent_exit(cx) {
        let has_had_time = cx.age(exit) >= grace(cx) && cx.snapshot_time() >= exit;
        let is_idle = match last_move_in_grace(cx, exit) {
            Some(moved) => cx.seen_for(moved) >= grace(cx) / 2 && cx.host_progress(moved + 1).is_none(),
            None => cx.host_progress(exit).is_none(),
        };
        return (has_had_time && is_idle).then(|| finding.lasting(cx.age(exit), false));
    }
    // A process that started CUDA itself has the driver's threads, and a fork leaves those threads behind.
    let is_fork = snapshot.threads.len() == 1 && cx.uses_gpu() && cx.process.predates_trace();
    // In a container, process 1 may be the very job that forked the worker.
    let is_adopted = snapshot.parent == 1 && cx.other(Pid(1)).is_none_or(|first| !first.uses_gpu());
    let since = cx.still_since();
    let is_idle = cx.snapshot_time() >= since.saturating_add(cx.stall) && cx.host_progress(since).is_none();
    (is_fork && is_adopted && is_idle)
        .then(|| finding.lasting(cx.seen_for(since), true).doubted(Doubt::ParentMayBeJob))
}

/// A worker that has a context of its own waits for work, which its parent has not lived to send.
pub fn check_spawned<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let (parent, exit) = cx.process.surroundings.failed_parent.as_ref()?;
    let key = cx
        .key_thread()
        .filter(|_| cx.process.exit.is_none() && cx.uses_gpu() && cx.open_calls().is_empty())?;
    let (chain, since) = (cx.chain(key.tid()), cx.still_since().max(exit.time));
    let reason = Reason::Abandoned { parent: parent.clone(), exit: ExitStatus::of(exit.status) };
    (chain.outlook >= Outlook::Polling && cx.seen_for(since) >= grace(cx)).then(|| {
        Finding::new(Verdict::Failing, Cause::Orphan, Confidence::Likely, reason)
            .lasting(cx.age(exit.time), false)
            .with([Evidence::Chain(chain), Evidence::MemoryHeld, Evidence::Gpu])
    })
}

/// Whether some worker has outlived its parent, and needs further snapshots to show whether it is an orphan.
pub fn awaits_orphans(timeline: &Timeline, stall: Nanos) -> bool {
    let living = timeline.processes().filter(|process| process.exit.is_none());
    living.map(|worker| ProcessContext::new(timeline, worker, stall)).any(|cx| {
        if let Some((_, exit)) =
            cx.process.surroundings.failed_parent.as_ref().filter(|_| cx.process.has_initialised)
        {
            return cx.age(exit.time) < 3 * grace(&cx) && check_spawned(&cx).is_none();
        }
        let Some(exit) = parent_exit(&cx).filter(|_| cx.process.forked_after_init) else { return false };
        // On a crowded host, a worker can be runnable for long on its way to its first wait.
        let is_starting = cx
            .key_thread()
            .is_some_and(|view| view.thread.state == State::Running && !view.history.is_busy());
        let has_just_moved =
            last_move_in_grace(&cx, exit).is_some_and(|moved| cx.seen_for(moved) < grace(&cx) / 2);
        cx.seen_for(exit) < grace(&cx) || holds_inherited_files(&cx) && (is_starting || has_just_moved)
    })
}

fn grace(cx: &ProcessContext) -> Nanos {
    cx.stall.min(ORPHAN_GRACE)
}

fn holds_inherited_files(cx: &ProcessContext) -> bool {
    let has_files = cx.snapshot().is_some_and(|snapshot| !snapshot.gpu_files.is_empty());
    has_files && cx.process.exit.is_none() && !cx.process.may_have_called()
}

fn parent_exit(cx: &ProcessContext) -> Option<Nanos> {
    Some(cx.ancestors().next().filter(|_| cx.is_fork())?.exit?.time)
}

/// The snapshot that showed the worker's last move after `exit`, if that move may have been made in the grace period.
/// Such a move does not show that the worker has work: it may have been starting up, or noticing its parent's death.
fn last_move_in_grace(cx: &ProcessContext, exit: Nanos) -> Option<Nanos> {
    let moves =
        cx.application_threads().flat_map(|view| [view.history.last_io, view.history.last_move]).flatten();
    let (after, before) = moves.max_by_key(|&(_, before)| before)?;
    (before >= exit && after < exit.saturating_add(grace(cx))).then_some(before)
}
