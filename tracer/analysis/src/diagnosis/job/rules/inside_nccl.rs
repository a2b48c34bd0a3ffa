//! The state of NCCL itself explains the stall: a graph holds a communicator, a communicator has failed, or a rank is in
//! a known bug.

use super::{JobContext, JobEvidence, JobFinding, JobReason, stall};
use crate::diagnosis::job::Member;
use crate::diagnosis::{Cause, Confidence, Verdict};

/// The ranks have finished their work, since NCCL waits for that before it waits for the graphs.
pub fn destroying_behind_graphs(job: &JobContext) -> Option<JobFinding> {
    behind_graphs(job, |member| member.is_held_by_graphs && member.is_leaving())
}

/// An abort is the answer to some other trouble, so this applies only if that was not found.
pub fn aborting_behind_graphs(job: &JobContext) -> Option<JobFinding> {
    behind_graphs(job, |member| member.is_held_by_graphs).filter(|_| job.is_seen_whole())
}

fn behind_graphs(job: &JobContext, is_held: impl Fn(&Member) -> bool) -> Option<JobFinding> {
    let held = stalled(job, is_held)?;
    let odd = if held.len() < job.members.len() { held.clone() } else { Vec::new() };
    Some(
        stall(job, Cause::StuckAtExit, Confidence::Likely, JobReason::OwnFinding { members: held })
            .pointing_at(odd),
    )
}

/// A rank that only waits for a stalled peer can have the same stacks.
pub fn known_bug(job: &JobContext) -> Option<JobFinding> {
    let odd = stalled(job, |member| member.known_bug.is_some()).filter(|_| job.is_seen_whole())?;
    let reason = JobReason::KnownBug { members: odd.clone(), bug: job.members[odd[0]].known_bug? };
    Some(stall(job, Cause::CollectiveStuck, Confidence::Possible, reason).pointing_at(odd))
}

/// An error is most often the echo of a peer's death, so it counts only if every rank was seen.
pub fn failed(job: &JobContext) -> Option<JobFinding> {
    let failed = stalled(job, |member| member.nccl_error().is_some()).filter(|_| job.is_seen_whole())?;
    let reason = JobReason::CommunicatorFailed {
        members: failed.clone(),
        error: job.members[failed[0]].nccl_error()?,
    };
    let mut finding = stall(job, Cause::NcclError, Confidence::Likely, reason);
    finding.conclusion.verdict = Some(Verdict::Failing);
    Some(finding.pointing_at(failed))
}

/// Adds what NCCL's state shows, and what it does not, to a finding that no traced call or count has decided.
pub fn add_state(job: &JobContext, mut finding: JobFinding) -> JobFinding {
    let is_by_place = finding.evidence.iter().any(|it| matches!(it, JobEvidence::ComparedByPlace));
    let is_open = matches!(
        finding.reason,
        JobReason::NotCounted
            | JobReason::CountsAgree
            | JobReason::NotTraced { .. }
            | JobReason::Vanished { .. }
    );
    let waits_for_gpu = job.stalled.iter().any(|&index| job.members[index].host_operation().is_none());
    if !is_by_place && !is_open || !waits_for_gpu {
        return finding;
    }
    let is_unread = |member: &Member| member.nccl.as_ref().is_some_and(|state| state.unread.is_some());
    let is_setting_up = job.stalled.iter().any(|&index| job.members[index].nccl_call().is_some());
    if job.do_counts_agree() && !is_setting_up {
        finding.evidence.retain(|it| !matches!(it, JobEvidence::ComparedByPlace));
        let largest = (0..job.tallies.len()).max_by_key(|&it| job.tallies[it].members().count());
        finding.evidence.extend(largest.map(|tally| JobEvidence::Counts { tally }));
        finding = finding.with(JobEvidence::CountsAgree);
    } else if let Some(member) = job.members.iter().position(is_unread).filter(|_| !is_setting_up) {
        finding = finding.with(JobEvidence::CountsUnread { member });
    }
    let ended = Some(job.ended_peers()).filter(|ended| !ended.is_empty() && !job.not_seen.is_empty());
    finding.evidence.extend(ended.map(JobEvidence::EndedPeers));
    finding.evidence.extend(stalled(job, |member| member.nccl_error().is_some()).map(JobEvidence::Errors));
    finding
}

/// The stalled members of one sort, if there are any.
fn stalled(job: &JobContext, is_wanted: impl Fn(&Member) -> bool) -> Option<Vec<usize>> {
    let found: Vec<_> = job.stalled.iter().copied().filter(|&index| is_wanted(&job.members[index])).collect();
    (!found.is_empty()).then_some(found)
}
