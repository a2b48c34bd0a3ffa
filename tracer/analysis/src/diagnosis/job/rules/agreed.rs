//! Every rank has issued the same operation, and still the operation does not finish. The program is not at fault.

use super::{JobContext, JobEvidence, JobFinding, JobReason, stall};
use crate::diagnosis::{Cause, Confidence};

pub fn check(job: &JobContext) -> Option<JobFinding> {
    // A rank that waits for an unknown rank, or for unknown work, may be what holds the rest up.
    let is_known = |index: usize| {
        job.is_matched(index) && job.awaited[index].iter().all(|&it| job.collectives[it].is_complete)
    };
    if !job.waiting().all(is_known) {
        return None;
    }
    let held_up =
        job.stalled.iter().filter(|&&index| !job.is_stuck_alone(index) || job.members[index].is_leaving());
    let is_unfinished =
        |&&it: &&usize| job.collectives[it].arrived.iter().filter(|it| !it.has_finished).count() > 1;
    let collective = *held_up.filter_map(|&index| job.awaited[index].iter().find(is_unfinished)).min()?;
    if !job.is_issued_by_all(collective) {
        return None;
    }
    // A link that has never carried anything is the usual case.
    let instance = &job.collectives[collective];
    let is_first = instance.sequence == 1 && instance.arrived.iter().all(|it| job.is_waiting(it.member));
    let confidence = if is_first { Confidence::Likely } else { Confidence::Possible };
    let finding = stall(job, Cause::CollectiveStuck, confidence, JobReason::Transport { collective });
    Some(finding.with(JobEvidence::IssuedByAll { collective }))
}
