//! Ranks wait for each other in different operations.

use std::collections::{BTreeMap, BTreeSet};

use super::{CycleStep, JobContext, JobEvidence, JobFinding, JobReason, minority, stall};
use crate::diagnosis::{Cause, Confidence};
use crate::timeline::Lane;

pub fn check(job: &JobContext) -> Option<JobFinding> {
    // Removes the members whose operations lack no waiting member, until only those in a cycle or behind it are left.
    let mut caught: BTreeMap<_, _> =
        job.holdups.iter().enumerate().filter_map(|(index, holdup)| Some((index, (*holdup)?))).collect();
    loop {
        let mut collectives: BTreeSet<_> = caught.values().copied().collect();
        collectives.retain(|&collective| job.lacking(collective).any(|index| caught.contains_key(&index)));
        let before = caught.len();
        caught.retain(|_, collective| collectives.contains(collective));
        if caught.len() == before {
            break;
        }
    }
    job.stalled.iter().find(|index| caught.contains_key(index))?;
    let mut waiting_in: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    caught.into_iter().for_each(|(index, collective)| waiting_in.entry(collective).or_default().push(index));
    let odd = minority(&waiting_in.values().cloned().collect::<Vec<_>>()).unwrap_or_default();
    let is_joining = waiting_in.keys().all(|&collective| job.collectives[collective].name.lane == Lane::Join);
    let tallies: Vec<_> =
        waiting_in.keys().filter_map(|&collective| job.collectives[collective].tally).collect();
    let step =
        |(collective, waiting)| CycleStep { collective, waiting, lacking: job.lacking(collective).collect() };
    let finding = stall(
        job,
        Cause::CollectiveOrder,
        Confidence::Likely,
        JobReason::Cycle { odd: odd.clone(), is_joining },
    );
    let finding =
        finding.with(JobEvidence::Cycle(waiting_in.into_iter().map(step).collect())).pointing_at(odd);
    let mut finding = if tallies.is_empty() { finding } else { finding.confirmed() };
    if tallies.iter().any(|&tally| job.tallies[tally].may_be_skewed()) {
        finding.conclusion.confidence = Confidence::Possible;
    }
    Some(finding.counted(job, tallies.into_iter().take(2)))
}
