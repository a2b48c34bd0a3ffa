//! A query never answers "ready". No call stays in flight, so the process looks busy.

use cuspy_format::catalogue::Api;

use super::{background, draining, unset_event};
use crate::diagnosis::finding::{Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::timeline::Poll;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let since = |poll: &Poll| poll.since.max(cx.quiet_since());
    let lasts =
        |poll: &Poll| poll.last.saturating_sub(since(poll)) >= cx.stall && cx.age(poll.last) < cx.stall;
    let (tid, poll) = cx
        .polls()
        .filter(|(_, poll)| cx.is_current() && lasts(poll))
        .min_by_key(|(tid, poll)| (poll.since, *tid))?;
    let pending = || cx.process.streams.pending(poll.wanted);
    let (cause, awaited) = match unset_event::evidence(cx, pending()) {
        Some(evidence) => (Cause::UnsetEvent, evidence),
        None if cx.function(poll.function).api == Api::Nccl => (Cause::Polling, Vec::new()),
        None => (Cause::Polling, vec![Evidence::Awaited(pending())]),
    };
    let reason =
        Reason::Polling { function: cx.function(poll.function), for_user_event: cause == Cause::UnsetEvent };
    let finding = Finding::new(Verdict::Livelocked, cause, Confidence::Likely, reason)
        .lasting(cx.age(since(poll)), cx.was_quiet_before());
    Some(draining::allow_for(
        cx,
        finding.with([Evidence::Poll { tid, poll }]).with(awaited).with([background(since(poll))]),
    ))
}
