//! NCCL's own counts differ between ranks that all wait.

use super::{JobContext, JobEvidence, JobFinding, JobReason, stall};
use crate::diagnosis::{Cause, Confidence};

/// Some ranks have launched one kind of collective where the others launched another.
pub fn conflict(job: &JobContext) -> Option<JobFinding> {
    let holds_up = |member: usize| job.members[member].is_stalled() && !job.is_matched(member);
    let tally = job.tallies.iter().position(|it| it.has_conflict() && it.members().any(holds_up))?;
    let odd = job.tallies[tally].dissenters();
    let reason = JobReason::KindsDiffer { tally, odd: odd.clone() };
    let odd = if odd.is_empty() { job.tallies[tally].members().collect() } else { odd };
    let finding = stall(job, Cause::CollectiveMismatch, Confidence::Proven, reason);
    Some(finding.confirmed().counted(job, [tally]).pointing_at(odd))
}

/// A rank lacks a collective that the others have launched, and nothing that was counted holds that rank up.
pub fn uneven(job: &JobContext) -> Option<JobFinding> {
    // A rank that was not seen may be what holds them all up.
    if !job.is_seen_whole() {
        return None;
    }
    let is_last = |&index: &usize| job.holdups[index].is_none() && job.is_waiting(index);
    let mut holdups: Vec<_> = job.stalled.iter().filter_map(|&index| job.holdups[index]).collect();
    holdups.sort_unstable();
    holdups.dedup();
    let (instance, tally, behind) = holdups.into_iter().find_map(|collective| {
        let (instance, behind) = (&job.collectives[collective], job.lacking(collective).filter(is_last));
        Some((instance, instance.tally?, Some(behind.collect::<Vec<_>>()).filter(|it| !it.is_empty())?))
    })?;
    let ahead: Vec<_> = instance.arrived.iter().map(|it| it.member).collect();
    // Ranks that wait on different lines have rightly got unequally far, whatever holds the job up.
    let (own, theirs) = (&job.members[behind[0]], &job.members[ahead[0]]);
    let is_same_line = !own.place.is_empty() && own.place == theirs.place;
    let is_ahead_odd = is_same_line && 2 * behind.len() > job.members.len() && ahead.len() < behind.len();
    let (odd, other) = if is_ahead_odd { (ahead, behind[0]) } else { (behind, ahead[0]) };
    // Hosts that were looked at one after another may have been seen in different steps.
    let is_same_time = own.end.since(theirs.end).max(theirs.end.since(own.end)) < own.stall;
    // A rank that is ahead may be the only one that nothing holds up, as the first stage of a pipeline is.
    let is_few_behind = !is_ahead_odd && 2 * odd.len() < job.members.len();
    let is_clear = is_same_line && is_same_time && is_few_behind && !job.tallies[tally].may_be_skewed();
    let confidence = if is_clear { Confidence::Likely } else { Confidence::Possible };
    let finding =
        stall(job, Cause::RankElsewhere, confidence, JobReason::Uneven { tally, odd: odd.clone(), other });
    Some(if is_clear { finding.confirmed() } else { finding }.counted(job, [tally]).pointing_at(odd))
}

impl JobFinding {
    /// Adds the counts that the finding rests on.
    pub(super) fn counted(mut self, job: &JobContext, tallies: impl IntoIterator<Item = usize>) -> Self {
        for tally in tallies {
            self = self.with(JobEvidence::Counts { tally });
            if job.tallies[tally].has_graphs {
                self.conclusion.confidence = Confidence::Possible;
                self = self.with(JobEvidence::GraphsUncounted);
            }
        }
        self
    }
}
