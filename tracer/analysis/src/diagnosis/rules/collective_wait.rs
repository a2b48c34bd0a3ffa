//! A wait for the GPU, or an NCCL call, that needs other ranks. One process cannot show which rank is at fault.

use cuspy_format::catalogue::Api;

use super::{device_work, hidden_sync, polling, stuck_call};
use crate::diagnosis::Cause;
use crate::diagnosis::finding::{CollectiveStage, Doubt, Evidence, Finding, Reason};
use crate::diagnosis::model::ProcessContext;
use crate::timeline::Lane;

pub fn check<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    let wait = cx.collective_wait().filter(|wait| wait.involves_nccl && wait.length >= cx.stall)?;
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
    }
    let reason = Reason::CollectiveWait { call: wait.call, stage };
    if let Reason::HiddenSync(sync) = std::mem::replace(&mut finding.reason, reason) {
        finding.evidence.push(Evidence::HiddenSync(sync));
    }
    let is_in_nccl = cx.call_of(wait.tid).is_some_and(|call| call.api() == Api::Nccl);
    if !is_in_nccl && cx.process.streams.last_launch.as_ref().is_some_and(|last| !cx.is_nccl_work(last)) {
        finding = finding.doubted(Doubt::LaunchedSince);
    }
    Some(finding)
}

/// The finding that applies if the other ranks have done their part.
pub fn without_peers<'a>(cx: &ProcessContext<'a>) -> Option<Finding<'a>> {
    [hidden_sync::check, device_work::check, stuck_call::check, polling::check]
        .iter()
        .find_map(|rule| rule(cx))
}
