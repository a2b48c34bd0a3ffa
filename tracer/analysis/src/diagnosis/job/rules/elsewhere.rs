//! Without sequence numbers: every rank waits, and a few ranks do so on another line than the rest.

use std::collections::BTreeSet;

use super::{JobContext, JobEvidence, JobFinding, JobReason, minority, stall};
use crate::diagnosis::{Cause, Confidence};

pub fn check(job: &JobContext) -> Option<JobFinding> {
    job.stalled.iter().find(|&&index| !job.is_matched(index))?;
    let is_alike = |one: usize, other: usize| {
        let (one, other) = (&job.members[one], &job.members[other]);
        let operations = one.host_operation().zip(other.host_operation());
        // Ranks may come to a rendezvous, or to one operation, by different lines.
        one.is_at_rendezvous() && other.is_at_rendezvous()
            || one.is_placed_like(other) && operations.is_none_or(|(one, other)| one == other)
    };
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for index in job.waiting().filter(|&index| !job.members[index].place.is_empty()) {
        match groups.iter_mut().find(|group| is_alike(group[0], index)) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    // On the host, a stack names the operation. If all ranks wait in different ones, none of those can finish.
    let operations: Option<BTreeSet<_>> =
        groups.iter().map(|it| job.members[it[0]].host_operation()).collect();
    let disagree = operations.is_some_and(|names| names.len() > 1) && job.waiting().count() == job.rank_count;
    let odd = minority(&groups).filter(|odd| !odd.is_empty() && 2 * odd.len() < job.waiting().count());
    let odd = odd.or(disagree.then(Vec::new))?;
    let confidence = if disagree { Confidence::Likely } else { Confidence::Possible };
    let finding = stall(job, Cause::RankElsewhere, confidence, JobReason::Elsewhere { odd: odd.clone() });
    Some(finding.with(JobEvidence::ComparedByPlace).pointing_at(odd))
}
