//! A wait for the GPU, an NCCL call or an operation on the host that needs other ranks. One process cannot show which rank is at fault.

use cuspy_format::catalogue::Api;

use super::{background, device_work, hidden_sync, polling, stuck_call};
use crate::diagnosis::finding::{CollectiveStage, Doubt, Evidence, Finding, Reason};
use crate::diagnosis::model::{Blocker, CollectiveWait, ProcessContext};
use crate::diagnosis::{Cause, Confidence, Verdict};
use crate::timeline::Lane;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let wait = cx.collective_wait().filter(|wait| wait.needs_peers && wait.length >= cx.stall)?;
    if let Some(operations) = cx.operations_held_by_graphs().filter(|_| wait.is_leaving) {
        let reason = Reason::BehindGraphs { call: wait.call, operations };
        let finding = Finding::new(Verdict::Blocked, Cause::StuckAtExit, Confidence::Likely, reason);
        let finding = finding.lasting(wait.length, !cx.saw_everything());
        return Some(finding.with([Evidence::Thread(wait.tid), Evidence::Communicators]));
    }
    if let Blocker::OnHost { is_rendezvous, .. } = wait.call {
        return on_host(cx, wait, is_rendezvous);
    }
    // A host function that does not return holds the stream up, whatever is queued behind it.
    if cx.chain(wait.tid).through_stream {
        return None;
    }
    let mut finding = without_peers(cx)?;
    let stage = match wait.operations.first() {
        _ if wait.is_leaving => CollectiveStage::Leaving,
        Some(first) if first.lane == Lane::Join => CollectiveStage::Joining,
        Some(_) => CollectiveStage::Operation,
        None => CollectiveStage::Unseen,
    };
    finding.conclusion.cause = if wait.is_leaving { Cause::StuckAtExit } else { Cause::CollectiveWait };
    if let Some((&operation, later)) = wait.operations.split_first() {
        let position =
            finding.evidence.iter().take_while(|it| !matches!(it, Evidence::Background(_))).count();
        finding.evidence.insert(position, Evidence::PendingOperation { operation, later: later.len() });
    } else if !finding.evidence.iter().any(|it| matches!(it, Evidence::Communicators)) {
        finding.evidence.push(Evidence::Communicators);
    }
    let is_in_nccl = matches!(&wait.call, Blocker::Call(call) if call.api == Api::Nccl);
    let reason = Reason::CollectiveWait { call: wait.call, stage };
    if let Reason::HiddenSync(sync) = std::mem::replace(&mut finding.reason, reason) {
        finding.evidence.push(Evidence::HiddenSync(sync));
    }
    if !is_in_nccl && cx.process.streams.last_launch.as_ref().is_some_and(|last| !cx.is_nccl_work(last)) {
        finding = finding.doubted(Doubt::LaunchedSince);
    }
    Some(finding)
}

fn on_host<'a>(cx: &ProcessContext<'a>, wait: CollectiveWait, is_rendezvous: bool) -> Option<Finding<'a>> {
    let history = cx.thread(wait.tid)?.history;
    let (cause, stage) = match is_rendezvous {
        _ if wait.is_leaving => (Cause::StuckAtExit, CollectiveStage::Leaving),
        true => (Cause::CollectiveWait, CollectiveStage::Joining),
        false => (Cause::CollectiveWait, CollectiveStage::OnHost),
    };
    let reason = Reason::CollectiveWait { call: wait.call, stage };
    let finding = Finding::new(Verdict::Blocked, cause, Confidence::Likely, reason)
        .lasting(wait.length, true)
        .with([Evidence::Thread(wait.tid)])
        .with(cx.uses_gpu().then(|| background(cx.quiet_since())));
    let has_slept = history.asleep_since.is_some_and(|asleep| 2 * cx.seen_for(asleep) >= cx.stall);
    // MPI spins. A loop of short operations looks the same, but a job that has used its GPU would go on using it.
    Some(match cx.sees_calls && cx.uses_gpu() {
        _ if has_slept || is_rendezvous || wait.is_leaving => finding,
        true => finding.doubted(Doubt::MayRepeat),
        false => finding.doubted(Doubt::MayRepeat).judged(Verdict::Unknown),
    })
}

/// The finding that applies if the other ranks have done their part.
pub fn without_peers<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    [hidden_sync::check, device_work::check, stuck_call::check, polling::check]
        .iter()
        .find_map(|rule| rule(cx))
}
