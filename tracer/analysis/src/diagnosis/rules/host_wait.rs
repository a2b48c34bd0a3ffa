//! The process makes no call and has none in flight, while the threads that use the GPU wait on the host.
//!
//! A server that has loaded its model is silent too. What tells a server from a hang is whom the thread waits for.

use cuspy_format::snapshot::{FutexKind, Object, PythonObject, WaitOn};

use super::{background, own_trouble};
use crate::diagnosis::finding::{Doubt, Evidence, Finding, Lead, Reason, WaitObject};
use crate::diagnosis::model::{Chain, End, Outlook, ProcessContext, ThreadView, WaitClass};
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::libraries::WaitKind;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let key =
        cx.key_thread().filter(|_| cx.is_current() && cx.open_calls().is_empty() && !cx.is_launcher())?;
    let since = cx.still_since().max(key.history.waiting_since);
    // A server's engine uses no GPU itself, and is shown as soon as a worker that it waits for is in trouble.
    let is_judged = match cx.uses_gpu() {
        true => cx.seen_for(since) >= cx.stall,
        false => key.history.is_polling() && cx.children().any(|child| child.uses_gpu()),
    };
    if !is_judged
        || key.wait_class() == WaitClass::Sleeping && cx.keeps_trying()
        || cx.recent_host_progress(cx.stall).is_some()
    {
        return None;
    }
    let chain = cx.chain(key.tid());
    let mut finding = judge(cx, key, &chain)?;
    if let Some(doubt) =
        doubt(cx, key, &chain).filter(|_| finding.conclusion.verdict == Some(Verdict::Blocked))
    {
        finding = finding.judged(Verdict::Unknown).doubted(doubt);
    }
    finding.evidence.insert(0, Evidence::Chain(chain));
    let since = if cx.sees_calls { cx.silent_since() } else { since };
    Some(finding.lasting(cx.age(since), cx.was_quiet_before()).with(cx.uses_gpu().then(|| background(since))))
}

/// What could not be seen, and may make the wait harmless or something else.
fn doubt(cx: &ProcessContext, key: ThreadView, chain: &Chain) -> Option<Doubt> {
    let has_slept = key.history.asleep_since.is_some_and(|asleep| cx.seen_for(asleep) >= cx.stall);
    if key.stack().is_none() && cx.process.predates_trace() && cx.traced(key.tid()).is_none() {
        // A call from before the attach shows only in the stack.
        Some(Doubt::StackUnread)
    } else if !cx.sees_calls && !has_slept && chain.outlook != Outlook::Stuck {
        Some(Doubt::MayCallUnseen)
    } else if chain.end == End::Unexplored {
        Some(Doubt::ChainTooLong)
    } else if chain.nodes.len() == 1 || chain.outlook == Outlook::Outside {
        cx.busy_child().map(Doubt::BusyChild)
    } else {
        None
    }
}

fn judge<'a>(cx: &ProcessContext<'a>, key: ThreadView<'a>, chain: &Chain) -> Option<Finding<'a>> {
    // The rules about healthy processes describe these.
    if cx.awaits_input(key, chain) || key.wait_kind() == Some(WaitKind::Task) {
        return None;
    }
    if let Some(finding) =
        behind_forked_lock(cx, chain).filter(|_| cx.uses_gpu()).or_else(|| behind_process(cx, chain))
    {
        return Some(finding);
    }
    let has_waker = chain.nodes.len() > 1 || matches!(chain.end, End::Outside(_));
    let only_runs = key.wait_class() == WaitClass::Running && !(has_waker && key.history.is_polling());
    if only_runs || key.wait_class() == WaitClass::Unknown || !cx.uses_gpu() {
        return None;
    }
    let (verdict, confidence) = weigh(cx, key, chain)?;
    let object = match (key.wait_on(), key.wait_name()) {
        (Some(WaitOn::Child { .. }), _) if chain.nodes.len() > 1 => {
            WaitObject::Child(cx.thread_name(chain.nodes[1]))
        }
        _ if key.wait_class() == WaitClass::Sleeping && has_waker => WaitObject::PolledLock,
        (_, Some(name)) if key.is_handler() => {
            WaitObject::Named(format!("{name}, with a request unanswered"))
        }
        (_, Some(name)) => WaitObject::Named(name),
        _ if key.wait_class() == WaitClass::Running => WaitObject::Named("a loop that polls".into()),
        _ if key.wait_class() == WaitClass::Sleeping => WaitObject::Time,
        (on, _) => on.map_or(WaitObject::Gil, WaitObject::Kernel),
    };
    let last = || cx.thread_name(chain.last());
    let lead = match &chain.end {
        End::Outside(peer) => Lead::Outside(peer.clone()),
        End::Here if has_waker && chain.outlook == Outlook::Spinning => Lead::RunningThread(last()),
        End::Here if has_waker && chain.is_named => Lead::Thread(last()),
        End::Here if has_waker => Lead::Candidate(last()),
        _ => Lead::None,
    };
    let reason = Reason::HostWait { after_allocating: cx.stopped_after_allocating(), object, lead };
    // What the other process is doing is in doubt too, but that process is the one to look at.
    let is_victim = verdict == Verdict::Unknown
        && matches!(chain.outlook, Outlook::Stuck | Outlook::Spinning | Outlook::Starved)
        && cx.other(chain.last().pid).is_some_and(|other| other.pid() != cx.pid() && other.uses_gpu());
    let cause = if is_victim { Cause::WaitsForProcess } else { Cause::HostWait };
    Some(Finding::new(verdict, cause, confidence, reason))
}

/// How much the wait looks like a hang. None if it looks like rest.
fn weigh(cx: &ProcessContext, key: ThreadView, chain: &Chain) -> Option<(Verdict, Confidence)> {
    use WaitKind::*;
    const UNKNOWN: Option<(Verdict, Confidence)> = Some((Verdict::Unknown, Confidence::Possible));
    const POSSIBLE: Option<(Verdict, Confidence)> = Some((Verdict::Blocked, Confidence::Possible));
    let (class, after_allocating) = (cx.wait_class_behind_join(key), cx.stopped_after_allocating());
    let (has_waker, last) = (chain.nodes.len() > 1, cx.thread_at(chain.last()));
    let has_worked = cx.process.streams.last_progress.is_some() && !after_allocating;
    let may_serve = matches!(class, WaitClass::Anonymous | WaitClass::Sleeping) && cx.has_server_thread();
    // Data may be what wakes a thread from a socket, and the kernel does not count that data.
    let may_receive = |view: ThreadView| {
        view.descriptors().iter().any(|it| matches!(it.object, Object::Inet { .. } | Object::Unix { .. }))
            && view.history.asleep_since.is_none_or(|asleep| cx.seen_for(asleep) < cx.stall / 2)
    };
    // A thread that moves data between its sleeps may be writing a log, or fetching what is waited for.
    let may_fetch =
        |view: ThreadView| view.history.last_io.is_some_and(|(_, end)| cx.seen_for(end) < cx.stall);
    match (key.wait_kind(), class) {
        // A tight loop that computes looks the same as a loop that spins.
        _ if matches!(chain.outlook, Outlook::Spinning | Outlook::Polling | Outlook::Starved) => UNKNOWN,
        _ if may_receive(key) || last.is_some_and(|view| may_receive(view) || may_fetch(view)) => UNKNOWN,
        (_, WaitClass::Running) => UNKNOWN,
        // A request may be meant to stay open, as one for a stream of events is.
        (_, WaitClass::Anonymous) if key.is_handler() => UNKNOWN,
        (None, _) if may_serve => UNKNOWN.filter(|_| after_allocating),
        (_, WaitClass::Owned) if chain.is_exact && has_waker => Some((Verdict::Blocked, Confidence::Proven)),
        (_, WaitClass::Owned) => Some((Verdict::Blocked, Confidence::Likely)),
        // The holder of a polled lock is alive.
        (_, WaitClass::Sleeping) if chain.outlook == Outlook::Outside => UNKNOWN,
        (_, WaitClass::Sleeping) if has_waker => POSSIBLE,
        // Somebody could bring work, and nothing says that there should be any.
        (Some(Work), _) if !chain.is_named || !has_waker => UNKNOWN,
        (Some(Result | Batch | SharedLock), WaitClass::Anonymous) => match chain.outlook {
            Outlook::Sleeping | Outlook::Outside => POSSIBLE,
            _ => UNKNOWN,
        },
        (Some(PolledLock | Peers | Rendezvous | Teardown | Team | Exit), _) => UNKNOWN,
        (_, WaitClass::Connected) if after_allocating => Some((Verdict::Blocked, Confidence::Likely)),
        (_, WaitClass::Connected) if has_waker || !has_worked => POSSIBLE,
        // After a late attach, a worker that waits for its next task looks the same.
        (_, WaitClass::Anonymous | WaitClass::Sleeping) if after_allocating => POSSIBLE,
        (_, WaitClass::Sleeping) if has_worked => None,
        _ => UNKNOWN,
    }
}

/// The wait leads to a process that is in trouble itself.
fn behind_process<'a>(cx: &ProcessContext<'a>, chain: &Chain) -> Option<Finding<'a>> {
    let other = cx.other(chain.last().pid).filter(|last| last.pid() != cx.pid())?;
    let trouble = own_trouble(&other)?;
    let confidence = trouble.conclusion.confidence;
    let reason = Reason::WaitsForProcess { culprit: other.peer(), trouble: Box::new(trouble) };
    Some(Finding::new(Verdict::Blocked, Cause::WaitsForProcess, confidence, reason))
}

/// The wait leads to a forked child whose only thread waits for a lock that does not record its owner.
fn behind_forked_lock<'a>(cx: &ProcessContext<'a>, chain: &Chain) -> Option<Finding<'a>> {
    let node = *chain.nodes.iter().find(|node| node.pid != cx.pid())?;
    let (child, view) = (cx.other(node.pid)?, cx.thread_at(node)?);
    // Without the C library's symbols, a lock has no kind.
    let kinds = [FutexKind::Semaphore, FutexKind::Lock, FutexKind::ReadWriteLock, FutexKind::Unknown];
    let waits_for_lock = matches!(view.wait_on()?, WaitOn::Futex { role, .. } if kinds.contains(role))
        && view.awaited_object() != Some(PythonObject::SharedLock)
        && !matches!(view.wait_kind(), Some(WaitKind::Work | WaitKind::Task | WaitKind::Team));
    let is_gpu_fork = child.is_fork() && (child.process.has_api() || child.uses_opencl());
    let is_unexplained =
        || own_trouble(&child).is_none_or(|trouble| trouble.conclusion.cause == Cause::HostWait);
    (is_gpu_fork && waits_for_lock && child.threads().count() == 1 && is_unexplained()).then(|| {
        let reason = Reason::ChildInheritedLock { child: child.peer() };
        Finding::new(Verdict::Blocked, Cause::ForkAfterInit, Confidence::Possible, reason)
    })
}
