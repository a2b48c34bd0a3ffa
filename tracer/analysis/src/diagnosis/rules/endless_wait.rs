//! A wait that is understood, and that no living thread or process could end. This needs no history, so it holds after
//! a late attach and without probes.

use cuspy_format::catalogue::Op;
use cuspy_format::snapshot::{PythonObject, StackFrame, State};

use super::background;
use crate::diagnosis::finding::{Evidence, Finding, Lack, Reason};
use crate::diagnosis::model::{Chain, Node, Outlook, ProcessContext, Role, ThreadView};
use crate::diagnosis::{Cause, Confidence, ExitStatus, Verdict};
use crate::libraries::WaitKind;
use crate::timeline::Wanted;

/// Any program may wait for ever on purpose, so only one that holds a GPU up, itself or by its workers, is judged.
pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let matters = || cx.uses_gpu() || cx.children().any(|child| child.uses_gpu());
    find(cx).filter(|_| matters())
}

pub fn find<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let key =
        cx.key_thread().filter(|_| cx.is_current() && cx.open_calls().is_empty() && !cx.is_launcher())?;
    let is_in_python = key.python_frames().next().is_some();
    let since = cx.still_since().max(key.history.waiting_since);
    if cx.seen_for(since) < cx.stall || key.wait_kind().is_none() && !is_in_python {
        return None;
    }
    let chain = cx.chain(key.tid());
    let main = cx.thread(cx.main_tid()).filter(|main| main.wait_kind() == Some(WaitKind::Exit));
    let mut finding = match (main, key.wait_kind()) {
        (Some(main), _) => cannot_exit(cx, cx.chain(main.tid()))?,
        (_, Some(WaitKind::Task)) => return None,
        (_, Some(WaitKind::Team)) => lone_team(cx, key)?.with([Evidence::Chain(chain)]),
        _ => nobody_left(cx, chain)?,
    };
    let since = if cx.sees_calls { cx.silent_since() } else { since };
    finding.evidence.extend(cx.uses_gpu().then(|| background(since)));
    Some(finding.lasting(cx.age(since), cx.was_quiet_before()))
}

fn nobody_left<'a>(cx: &ProcessContext<'a>, chain: Chain) -> Option<Finding<'a>> {
    // If the waits lead into another process, the trouble is that one's, unless it has nothing to do.
    let is_idle = |view: ThreadView| view.wait_kind() == Some(WaitKind::Task) || view.is_idle_relay();
    let is_own = chain.last().pid == cx.pid() || is_idle(cx.thread_at(chain.last())?);
    if chain.outlook != Outlook::Nobody || cx.seen_for(chain.since) < cx.stall || !is_own || may_call_back(cx)
    {
        return None;
    }
    let last = chain.nodes.iter().rfind(|node| node.pid == cx.pid()).and_then(|node| cx.thread(node.tid))?;
    let wait = last.wait_name().unwrap_or_else(|| "a read or a write".into());
    let lack = match last.awaited_object() {
        Some(PythonObject::RecursiveLock { owner: None }) => Lack::Owner,
        Some(PythonObject::Lock) if last.history.recognised.wait.is_none() => Lack::Holder,
        _ if cx.working_threads().count() == 1 && cx.children().next().is_none() => Lack::Threads,
        _ => Lack::AllWait,
    };
    // A child that failed long before the wait began has nothing to do with it.
    let failed = cx.process.surroundings.failed_children.last();
    let failed = failed.filter(|(_, exit)| exit.time.saturating_add(cx.stall) >= cx.quiet_since());
    let (cause, reason) = match failed {
        Some((child, exit)) => (
            Cause::ProducerDied,
            Reason::ProducerDied { wait, child: child.clone(), exit: ExitStatus::of(exit.status) },
        ),
        None => (Cause::HostWait, Reason::EndlessWait { wait, lack }),
    };
    let shared_memory = cx.details().and_then(|details| details.scarce_shared_memory);
    // A wait that names nobody could have been ended by any of the program's other threads.
    let others = cx.threads().filter(|&view| cx.role(view) == Role::Application);
    let others = others.map(|view| Node { pid: cx.pid(), tid: view.tid() });
    let others = others.filter(|node| !chain.nodes.contains(node)).collect();
    let finding = Finding::new(Verdict::Blocked, cause, Confidence::Likely, reason);
    Some(
        finding
            .with([Evidence::Chain(chain), Evidence::AlsoWaiting(others), Evidence::Helpers])
            .with(shared_memory.map(|(free, total)| Evidence::SharedMemory(free, total))),
    )
}

/// Whether the driver has yet to run a host function, which may be what ends the wait.
fn may_call_back(cx: &ProcessContext) -> bool {
    let pending = cx.process.streams.pending(Wanted::EVERYTHING);
    pending.work.iter().any(|work| cx.op_of(work) == Op::LaunchHost)
}

/// A main thread may end on purpose, and leave the work or the serving to another thread.
fn cannot_exit<'a>(cx: &ProcessContext<'a>, chain: Chain) -> Option<Finding<'a>> {
    let exception = cx.details().and_then(|details| details.uncaught_exception.as_deref());
    let holdout = chain.nodes.get(1).copied();
    let is_helper =
        holdout.and_then(|node| cx.thread_at(node)).is_some_and(|view| cx.role(view) == Role::Helper);
    let (verdict, confidence) = match chain.outlook {
        _ if exception.is_some() => (Verdict::Failing, Confidence::Likely),
        _ if is_helper => (Verdict::Blocked, Confidence::Likely),
        Outlook::Nobody => (Verdict::Blocked, Confidence::Likely),
        Outlook::Working | Outlook::Listening | Outlook::Stuck => return None,
        _ => (Verdict::Unknown, Confidence::Possible),
    };
    let reason = Reason::CannotExit { holdout: holdout.map(|node| cx.thread_name(node)), exception };
    Some(Finding::new(verdict, Cause::CannotExit, confidence, reason).with([Evidence::Chain(chain)]))
}

/// The thread waits for its OpenMP team, and no other thread is in OpenMP. Only a fork leaves a team like that.
fn lone_team<'a>(cx: &ProcessContext<'a>, key: ThreadView) -> Option<Finding<'a>> {
    let library = &key.stack()?.frames.get(key.history.recognised.wait?.frame)?.native()?.module;
    let is_in_library = |frame: &StackFrame| frame.native().is_some_and(|native| native.module == *library);
    let may_be_in_team = |view: ThreadView| {
        let stack = view.stack().filter(|stack| stack.complete);
        view.tid() != key.tid() && stack.is_none_or(|stack| stack.frames.iter().any(is_in_library))
    };
    let finding =
        Finding::new(Verdict::Blocked, Cause::ForkAfterInit, Confidence::Likely, Reason::OpenMpAfterFork);
    (key.thread.state == State::Sleeping && !cx.threads().any(may_be_in_team)).then_some(finding)
}
