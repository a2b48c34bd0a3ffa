//! A free, an allocation or a first launch waits for all running work, and holds up other threads meanwhile.

use cuspy_format::catalogue::{Api, Op};

use super::{background, blocked_in, draining, stuck_beside};
use crate::diagnosis::finding::{Evidence, Finding, HiddenSync, Reason, SyncTrigger};
use crate::diagnosis::model::{OpenCall, ProcessContext, WaitClass};
use crate::diagnosis::{Cause, Confidence};

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    // A thread that sleeps on a lock inside the driver is a victim, whatever it called.
    let is_victim = |call: &OpenCall| {
        cx.thread_since(call.tid, call.since).is_some_and(|view| view.wait_class() == WaitClass::Owned)
    };
    let (call, trigger) = cx
        .stuck_calls()
        .filter(|call| !call.is_wait() && call.api() != Api::OpenCl && !is_victim(call))
        .find_map(|call| Some((call, trigger(call)?)))?;
    let awaited = cx.awaited_work(call);
    let confidence = match awaited.work.is_empty() {
        true if cx.saw_everything() => return None,
        true => Confidence::Possible,
        false => Confidence::Likely,
    };
    let loads_code = call.does(|op| matches!(op, Op::LoadCode | Op::Launch));
    let reason = Reason::HiddenSync(HiddenSync { call: call.name().clone(), trigger, loads_code });
    let finding = blocked_in(cx, call, Cause::HiddenSync, confidence, reason);
    let finding = finding.with([
        Evidence::Awaited(awaited),
        Evidence::Victims(stuck_beside(cx, call)),
        background(call.since),
    ]);
    Some(draining::allow_for(cx, finding))
}

fn trigger(call: &OpenCall) -> Option<SyncTrigger> {
    call.nested.iter().rev().find_map(|nested| match nested.op {
        Op::LoadCode => Some(SyncTrigger::LoadingCode),
        Op::Free(_) | Op::Unmap => Some(SyncTrigger::Freeing),
        Op::Allocate(_) => Some(SyncTrigger::Allocating),
        Op::ResetDevice | Op::DestroyContext | Op::ReleasePrimary => Some(SyncTrigger::Teardown),
        Op::Launch | Op::LaunchGraph | Op::Memset(_) => Some(SyncTrigger::Launching),
        _ => None,
    })
}
