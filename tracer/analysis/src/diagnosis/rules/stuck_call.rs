//! A call that does not return and is not waiting for the device: while CUDA starts, or for no reason known.

use cuspy_format::catalogue::Op;
use cuspy_format::snapshot::Object;

use super::{background, blocked_in, stuck_beside};
use crate::diagnosis::finding::{Evidence, Finding, Lead, Reason};
use crate::diagnosis::model::{End, OpenCall, ProcessContext, ThreadView};
use crate::diagnosis::{Cause, Confidence};
use crate::libraries::MPS_CONTROL_SOCKET;

pub fn while_initialising<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let starts = |op| matches!(op, Op::Init | Op::CreateContext | Op::RetainPrimary);
    let call = cx.stuck_calls().find(|call| call.does(starts))?;
    let inner = &call.nested.iter().rfind(|nested| starts(nested.op))?.name;
    let under = Some(call.name().clone()).filter(|outer| outer != inner);
    let view = cx.thread_since(call.tid, call.since);
    let wait = view.and_then(|view| view.wait_on());
    let lead = if view.is_some_and(waits_for_mps) { Lead::MpsDaemon } else { lead(cx, call) };
    let confidence = if wait.is_some() { Confidence::Proven } else { Confidence::Likely };
    let reason = Reason::StuckInInit { call: inner.clone(), under, wait, lead };
    Some(
        blocked_in(cx, call, Cause::StuckInInit, confidence, reason)
            .with([Evidence::AlsoStuck(stuck_beside(cx, call))]),
    )
}

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let call = cx.stuck_calls().next()?;
    let reason = Reason::StuckCall { call: call.name().clone(), lead: lead(cx, call) };
    let finding = blocked_in(cx, call, Cause::StuckCall, Confidence::Likely, reason);
    Some(finding.with([Evidence::AlsoStuck(stuck_beside(cx, call)), background(call.since)]))
}

fn waits_for_mps(view: ThreadView) -> bool {
    view.descriptors().iter().any(
        |descriptor| matches!(&descriptor.object, Object::Unix { path: Some(path), .. } if path.ends_with(MPS_CONTROL_SOCKET)),
    )
}

fn lead(cx: &ProcessContext, call: &OpenCall) -> Lead {
    let chain = cx.chain(call.tid);
    match &chain.end {
        End::Outside(peer) => Lead::Outside(peer.clone()),
        _ if chain.nodes.len() > 1 => Lead::Thread(cx.thread_name(chain.last())),
        _ => Lead::None,
    }
}
