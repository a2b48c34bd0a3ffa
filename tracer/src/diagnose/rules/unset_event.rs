//! An OpenCL wait depends on a user event, which only the program can set.

use cuspy_format::catalogue::Op;

use super::{also_stuck, blocked_in};
use crate::diagnose::case::{Case, OpenCall};
use crate::diagnose::{Confidence, Evidence, Finding};
use crate::timeline::Outstanding;
use crate::units::duration;

pub const CAUSE: &str = "unset-event";
pub const NEXT: &str =
    "find the path on which clSetUserEventStatus is not called; the wait ends when any thread calls it";

pub fn check(case: &Case) -> Option<Finding> {
    let mut waits = case.stuck_calls().filter(|call| call.is_wait() && call.is_opencl());
    let (call, finding) =
        waits.find_map(|call| Some((call, traced(case, call).or_else(|| inferred(case, call))?)))?;
    let finding = match case.host_progress(case.snapshot_time().saturating_sub(case.stall / 2)) {
        Some(progress) => Finding { confidence: Confidence::Possible, ..finding }
            .noting("doubt", format!("{progress}, and may yet set the event")),
        None => finding,
    };
    Some(finding.with(also_stuck(case, call, "also stuck")).with(case.background(call.since)).next(NEXT))
}

/// The event's creation was seen, and the wait leads to it.
fn traced(case: &Case, call: &OpenCall) -> Option<Finding> {
    let evidence = evidence(case, call.frame.map(|_| case.waited_for(call))?)?;
    let summary = format!("{} waits for a user event that nothing has set", call.name());
    Some(blocked_in(case, call, CAUSE, Confidence::Proven, summary).with(evidence))
}

/// The oldest user event among `outstanding`, if there is one, and the commands that are there with it.
pub fn evidence(case: &Case, Outstanding { work, forgotten }: Outstanding) -> Option<Vec<Evidence>> {
    let (events, work): (Vec<_>, _) =
        work.into_iter().partition(|work| case.function(work.function).op == Op::CreateUserEvent);
    // The call that set it may be among those that were lost, or were not traced.
    let event = events.first().filter(|event| case.sighted && event.time >= case.process.sighted_since)?;
    let site = case.site(case.process.opencl.creator_of(event.handle)).map(|site| format!(" at {site}"));
    let created = format!(
        "{}, created {} ago{}",
        case.work_name(event),
        duration(case.age(event.time)),
        site.unwrap_or_default()
    );
    let queued = (!work.is_empty())
        .then(|| Evidence::new("queued", case.outstanding(&Outstanding { work, forgotten })));
    Some([Evidence::new("waits for", created)].into_iter().chain(queued).collect())
}

/// Calls were missed, but the device can be seen to have nothing to run.
fn inferred(case: &Case, call: &OpenCall) -> Option<Finding> {
    let is_idle = !case.saw_everything() && case.snapshot()?.has_idle_opencl_device();
    let has_slept = |since| case.seen_for(since) >= case.stall / 2;
    let mut helpers = case.threads().filter(|seen| seen.thread.is_idle_helper());
    (is_idle && helpers.all(|seen| has_slept(seen.watch.still_since) && !seen.watch.is_busy())).then(|| {
        let summary = format!(
            "{} waits while the device has nothing to run, as for a user event that nothing has set",
            call.name()
        );
        blocked_in(case, call, CAUSE, Confidence::Likely, summary)
            .noting("device", "PoCL's worker threads are all idle")
    })
}
