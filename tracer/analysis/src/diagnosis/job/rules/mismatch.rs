//! The ranks have passed different arguments to one operation.

use std::collections::BTreeSet;

use cuspy_format::catalogue::{CollectiveKind, reduction_name};

use super::{Difference, JobContext, JobEvidence, JobFinding, JobReason, minority, stall};
use crate::diagnosis::job::CollectiveInstance;
use crate::diagnosis::{Cause, Confidence};
use crate::timeline::OperationArgs;

pub fn check(job: &JobContext) -> Option<JobFinding> {
    let awaited: BTreeSet<_> = job.stalled.iter().flat_map(|&index| &job.awaited[index]).collect();
    let differing = awaited
        .into_iter()
        .map(|&it| (it, by_arguments(&job.collectives[it])))
        .filter(|(_, passed)| passed.len() > 1);
    // Every operation after a skipped one differs too, so the earliest is the cause.
    let (collective, mut passed) = differing.min_by_key(|&(it, _)| job.collectives[it].sequence)?;
    passed.sort_by_key(|(_, members)| members.len());
    let difference = difference(passed[0].0, passed[passed.len() - 1].0);
    let groups: Vec<_> = passed.iter().map(|(_, members)| members.clone()).collect();
    let odd = minority(&groups);
    let reason = JobReason::Mismatch { collective, difference, odd: odd.clone() };
    let finding = stall(job, Cause::CollectiveMismatch, Confidence::Proven, reason)
        .with(JobEvidence::Mismatch { collective, difference, passed });
    Some(finding.pointing_at(odd.unwrap_or_else(|| groups.concat())))
}

/// Each set of arguments, with the members that passed it.
fn by_arguments(collective: &CollectiveInstance) -> Vec<(OperationArgs, Vec<usize>)> {
    let mut groups: Vec<(OperationArgs, Vec<usize>)> = Vec::new();
    for (member, args) in collective.arrived.iter().filter_map(|it| Some((it.member, it.args?))) {
        match groups.iter_mut().find(|(other, _)| comparable(*other) == comparable(args)) {
            Some((_, members)) => members.push(member),
            None => groups.push((args, vec![member])),
        }
    }
    groups
}

/// The arguments without what may rightly differ between ranks.
fn comparable(args: OperationArgs) -> OperationArgs {
    let kind = args.kind.map(|kind| if kind.involves_all() { kind } else { CollectiveKind::Send });
    match (args.reduction, args.bytes) {
        // An operation that only moves data needs only the sizes in bytes to agree.
        (None, Some(bytes)) => OperationArgs { kind, count: bytes, data_type: None, ..args },
        // A reduction that the program created has another number on each rank.
        _ => OperationArgs {
            kind,
            reduction: args.reduction.filter(|&it| reduction_name(it.into()).is_some()),
            ..args
        },
    }
}

fn difference(one: OperationArgs, other: OperationArgs) -> Difference {
    if one.kind.is_none() {
        Difference::RankCount
    } else if comparable(one).kind != comparable(other).kind {
        Difference::Operation
    } else if one.data_type != other.data_type {
        Difference::DataType
    } else if one.count != other.count {
        Difference::Count
    } else if one.root != other.root {
        Difference::Root
    } else {
        Difference::Reduction
    }
}
