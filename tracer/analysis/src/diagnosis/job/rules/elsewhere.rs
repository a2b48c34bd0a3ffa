//! Without sequence numbers: every rank waits, and a few ranks do so on another line than the rest.

use super::{JobContext, JobEvidence, JobFinding, JobReason, minority, stall};
use crate::diagnosis::{Cause, Confidence};

pub fn check(job: &JobContext) -> Option<JobFinding> {
    job.stalled.iter().find(|&&index| !job.is_matched(index))?;
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for index in job.waiting().filter(|&index| !job.members[index].place.is_empty()) {
        match groups.iter_mut().find(|group| job.members[group[0]].is_placed_like(&job.members[index])) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    let odd = minority(&groups).filter(|odd| !odd.is_empty() && 2 * odd.len() < job.waiting().count())?;
    let finding =
        stall(job, Cause::RankElsewhere, Confidence::Possible, JobReason::Elsewhere { odd: odd.clone() });
    Some(finding.with(JobEvidence::ComparedByPlace).pointing_at(odd))
}
