//! An OpenCL wait depends on a user event, which only the program can set.

use cuspy_format::catalogue::{Api, Op};

use super::{background, blocked_in, stuck_beside};
use crate::diagnosis::finding::{Doubt, Evidence, Finding, Reason};
use crate::diagnosis::model::{OpenCall, ProcessContext};
use crate::diagnosis::{Cause, Confidence};
use crate::timeline::Outstanding;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let mut waits = cx.stuck_calls().filter(|call| call.is_wait() && call.api() == Api::OpenCl);
    let (call, mut finding) =
        waits.find_map(|call| Some((call, traced(cx, call).or_else(|| inferred(cx, call))?)))?;
    if let Some(progress) = cx.recent_host_progress(cx.stall / 2) {
        finding = finding.doubted(Doubt::MaySetEvent(progress));
    }
    Some(finding.with([Evidence::AlsoStuck(stuck_beside(cx, call)), background(call.since)]))
}

/// The oldest user event among the outstanding work, if there is one, and the commands that are queued with it.
pub fn evidence<'a>(
    cx: &ProcessContext<'a>,
    Outstanding { work, forgotten }: Outstanding<'a>,
) -> Option<Vec<Evidence<'a>>> {
    let (events, work): (Vec<_>, _) =
        work.into_iter().partition(|work| cx.op_of(work) == Op::CreateUserEvent);
    // The call that set the event may have been lost, or not traced.
    let event = events.first().filter(|event| cx.sees_calls && event.time >= cx.process.sighted_since)?;
    let mut evidence = vec![Evidence::UserEvent(event)];
    if !work.is_empty() {
        evidence.push(Evidence::Queued(Outstanding { work, forgotten }));
    }
    Some(evidence)
}

/// The event's creation was seen, and the wait leads to that event.
fn traced<'a>(cx: &ProcessContext<'a>, call: &OpenCall) -> Option<Finding<'a>> {
    call.frame()?;
    let evidence = evidence(cx, cx.awaited_work(call))?;
    let reason = Reason::UnsetEvent { call: call.name().clone(), is_traced: true };
    Some(blocked_in(cx, call, Cause::UnsetEvent, Confidence::Proven, reason).with(evidence))
}

/// Calls were missed, but the device can be seen to have nothing to run.
fn inferred<'a>(cx: &ProcessContext<'a>, call: &OpenCall) -> Option<Finding<'a>> {
    let is_idle = !cx.saw_everything() && cx.snapshot()?.has_idle_opencl_device();
    let mut helpers = cx.threads().filter(|view| view.thread.is_idle_helper());
    if !is_idle
        || !helpers
            .all(|view| cx.seen_for(view.history.still_since) >= cx.stall / 2 && !view.history.is_busy())
    {
        return None;
    }
    let reason = Reason::UnsetEvent { call: call.name().clone(), is_traced: false };
    Some(
        blocked_in(cx, call, Cause::UnsetEvent, Confidence::Likely, reason)
            .with([Evidence::IdleOpenClDevice]),
    )
}
