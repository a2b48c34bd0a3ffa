//! Ranks wait, and no rule can point at a rank. The finding says why not, and what would decide the matter.

use super::{JobContext, JobFinding, JobReason, stall, suspects};
use crate::diagnosis::job::context::Fate;
use crate::diagnosis::{Cause, Confidence, Verdict};

/// The others wait for a rank that has not been watched for long enough to tell slow from stuck.
pub fn awaiting(job: &JobContext) -> Option<JobFinding> {
    let unclear = suspects(job, |suspect| job.members[suspect.member].progress.is_none())?;
    let first = &job.members[unclear[0].member];
    let mut finding = stall(
        job,
        Cause::TooShort,
        Confidence::Possible,
        JobReason::SlowOrStuck { suspects: unclear.clone() },
    );
    finding.conclusion.verdict = Some(Verdict::Unknown);
    finding.conclusion.awaits_evidence = first.ending.is_none() && !job.is_overdue(first);
    Some(finding.blaming(job, unclear))
}

pub fn unexplained(job: &JobContext) -> Option<JobFinding> {
    let held_up: Vec<_> = job.stalled.iter().filter(|&&index| !job.is_stuck_alone(index)).collect();
    let needs_peers = held_up.iter().any(|&&index| job.members[index].needs_peers());
    if held_up.is_empty() || !needs_peers && 2 * job.waiting().count() < job.members.len() {
        return None;
    }
    let ended_early = (0..job.members.len()).filter(|&index| job.fate(index) == Fate::TraceTooShort);
    let ended_early = ended_early.filter_map(|index| job.members[index].rank_number());
    let ranks: Vec<_> = job.not_seen.iter().copied().chain(ended_early).collect();
    let is_at_rendezvous = held_up.iter().any(|&&index| job.members[index].is_at_rendezvous());
    Some(match ranks.is_empty() {
        false if is_at_rendezvous => {
            stall(job, Cause::RankUnseen, Confidence::Possible, JobReason::NeverJoined)
        }
        true => {
            let is_on_gpu = job.members.iter().all(|member| member.host_operation().is_none());
            let reason = if is_on_gpu && job.is_seen_whole() && job.do_counts_agree() {
                JobReason::CountsAgree
            } else {
                JobReason::NotCounted
            };
            stall(job, Cause::CollectiveWait, Confidence::Possible, reason)
        }
        false => stall(job, Cause::RankUnseen, Confidence::Possible, JobReason::NotTraced { ranks }),
    })
}
