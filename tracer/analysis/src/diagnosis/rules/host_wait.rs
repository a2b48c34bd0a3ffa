//! The process makes no call and has none in flight, while the threads that use the GPU wait on the host.
//!
//! A server that has loaded its model is silent too. What tells a server from a hang is whom the thread waits for.

use cuspy_format::snapshot::{FutexKind, Object, WaitOn};

use super::{background, own_trouble};
use crate::diagnosis::finding::{Doubt, Evidence, Finding, Lead, Reason, WaitObject};
use crate::diagnosis::model::{Chain, End, ProcessContext, ThreadView, WaitClass};
use crate::diagnosis::{Cause, Confidence, Verdict};

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let key = cx.key_thread().filter(|_| cx.uses_gpu() && cx.is_current() && cx.open_calls().is_empty())?;
    let since = cx.still_since().max(key.history.waiting_since);
    if cx.seen_for(since) < cx.stall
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
    Some(finding.lasting(cx.age(since), cx.was_quiet_before()).with([background(since)]))
}

/// What could not be seen, and may make the wait harmless or something else.
fn doubt(cx: &ProcessContext, key: ThreadView, chain: &Chain) -> Option<Doubt> {
    let has_slept = key.history.asleep_since.is_some_and(|asleep| cx.seen_for(asleep) >= cx.stall);
    if key.stack().is_none() && cx.process.predates_trace() && cx.traced(key.tid()).is_none() {
        // A call from before the attach shows only in the stack.
        Some(Doubt::StackUnread)
    } else if !cx.sees_calls && !has_slept {
        Some(Doubt::MayCallUnseen)
    } else if chain.end == End::Unexplored {
        Some(Doubt::ChainTooLong)
    } else {
        None
    }
}

fn judge<'a>(cx: &ProcessContext<'a>, key: ThreadView<'a>, chain: &Chain) -> Option<Finding<'a>> {
    let end = cx.thread_at(chain.last()).filter(|_| chain.end == End::Here);
    let end_is = |class| end.is_some_and(|view| view.wait_class() == class);
    let has_waker = chain.nodes.len() > 1;
    let (class, after_allocating) = (cx.wait_class_behind_join(key), cx.stopped_after_allocating());
    let may_serve = matches!(class, WaitClass::Anonymous | WaitClass::Sleeping) && cx.has_server_thread();
    let serves = end_is(WaitClass::Listening) && (key.wait_class() != WaitClass::Connected || !has_waker)
        || may_serve && !after_allocating;
    // The rules about healthy processes describe these.
    if serves || matches!(key.wait_class(), WaitClass::Running | WaitClass::Unknown) {
        return None;
    }
    let last_process = cx.other(chain.last().pid).filter(|last| last.pid() != cx.pid());
    if let Some(finding) = last_process.and_then(|last| behind_process(&last, end)) {
        return Some(finding);
    }

    // Data may be what wakes a thread from a socket, and the kernel does not count that data.
    let may_receive =
        key.descriptors().iter().any(|it| matches!(it.object, Object::Inet { .. } | Object::Unix { .. }))
            && key.history.asleep_since.is_none_or(|asleep| cx.seen_for(asleep) < cx.stall / 2);
    let has_worked = cx.process.streams.last_progress.is_some() && !after_allocating;
    // A tight loop that computes looks the same as a loop that spins.
    let waker_runs = has_waker && end_is(WaitClass::Running);
    let (verdict, confidence) = match class {
        _ if waker_runs || may_serve || may_receive => (Verdict::Unknown, Confidence::Possible),
        WaitClass::Owned if chain.is_exact && has_waker => (Verdict::Blocked, Confidence::Proven),
        WaitClass::Owned => (Verdict::Blocked, Confidence::Likely),
        WaitClass::Connected if after_allocating => (Verdict::Blocked, Confidence::Likely),
        WaitClass::Connected if has_waker || !has_worked => (Verdict::Blocked, Confidence::Possible),
        // After a late attach, a worker that waits for its next task looks the same.
        WaitClass::Anonymous | WaitClass::Sleeping if after_allocating => {
            (Verdict::Blocked, Confidence::Possible)
        }
        WaitClass::Sleeping if has_worked => return None,
        _ => (Verdict::Unknown, Confidence::Possible),
    };
    let object = match key.wait_on() {
        _ if key.wait_class() == WaitClass::Sleeping => WaitObject::Time,
        Some(WaitOn::Child { .. }) if has_waker => WaitObject::Child(cx.thread_name(chain.nodes[1])),
        // Python's locks are semaphores underneath.
        Some(WaitOn::Futex { role: FutexKind::Semaphore, .. }) if cx.snapshot()?.gil.is_some() => {
            WaitObject::PythonLock
        }
        on => on.map_or(WaitObject::Gil, WaitObject::Kernel),
    };
    let lead = match &chain.end {
        End::Outside(peer) => Lead::Outside(peer.clone()),
        End::Here if waker_runs => Lead::RunningThread(cx.thread_name(chain.last())),
        End::Here if has_waker => Lead::Thread(cx.thread_name(chain.last())),
        _ => Lead::None,
    };
    Some(Finding::new(
        verdict,
        Cause::HostWait,
        confidence,
        Reason::HostWait { after_allocating, object, lead },
    ))
}

/// The wait leads to the thread `end` of a process that is in trouble itself.
fn behind_process<'a>(other: &ProcessContext<'a>, end: Option<ThreadView>) -> Option<Finding<'a>> {
    if let Some(trouble) = own_trouble(other) {
        let confidence = trouble.conclusion.confidence;
        let reason = Reason::WaitsForProcess { culprit: other.peer(), trouble: Box::new(trouble) };
        return Some(Finding::new(Verdict::Blocked, Cause::WaitsForProcess, confidence, reason));
    }
    // Python's locks and the C library's do not record their owner. Without the library's symbols they have no kind.
    let waits_for_lock = matches!(
        end?.wait_on()?,
        WaitOn::Futex {
            role: FutexKind::Semaphore | FutexKind::Lock | FutexKind::ReadWriteLock | FutexKind::Unknown,
            ..
        }
    );
    let is_gpu_fork = other.is_fork() && (other.process.has_api() || other.uses_opencl());
    (is_gpu_fork && waits_for_lock && other.threads().count() == 1).then(|| {
        let reason = Reason::ChildInheritedLock { child: other.peer() };
        Finding::new(Verdict::Blocked, Cause::ForkAfterInit, Confidence::Possible, reason)
    })
}
