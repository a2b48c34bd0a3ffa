//! The verdict on a job of many ranks, and what that verdict means for each rank's own.

mod collectives;
mod context;
mod counts;
mod gather;
mod groups;
mod member;
mod rules;

use std::collections::BTreeSet;

use cuspy_format::event::Nanos;

pub use collectives::{Absence, Arrival, CollectiveInstance, OperationName};
pub use context::Suspect;
pub use counts::Tally;
pub use groups::{Group, RankState};
pub use member::{Activity, Member};
pub use rules::{CycleStep, Difference, JobEvidence, JobFinding, JobReason};

use self::context::JobContext;
use super::{Cause, Conclusion, ProcessVerdict, Verdict};

/// The verdict on a job.
#[non_exhaustive]
pub struct JobVerdict {
    /// The job's state, and the cause.
    pub conclusion: Conclusion,
    /// How many ranks the job has, if that is known.
    pub size: Option<u32>,
    /// The ranks that the verdict points at.
    pub odd_ranks: Vec<u32>,
    /// The ranks that no trace holds.
    pub ranks_not_seen: Vec<u32>,
    /// The hosts of the ranks that were seen.
    pub hosts: Vec<String>,
    /// How far the times of two ranks may be wrong against each other, if that is known.
    pub clock_uncertainty_ns: Option<Nanos>,
    /// The fields below refer to members, collectives and tallies by their positions in these three lists.
    #[doc(hidden)]
    pub members: Vec<Member>,
    #[doc(hidden)]
    pub collectives: Vec<CollectiveInstance>,
    #[doc(hidden)]
    pub tallies: Vec<Tally>,
    #[doc(hidden)]
    pub reason: JobReason,
    #[doc(hidden)]
    pub evidence: Vec<JobEvidence>,
    /// The members that do the same thing. The odd ones come first.
    #[doc(hidden)]
    pub groups: Vec<Group>,
}

/// What a process's report takes over from its job's finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobShare {
    None,
    /// The job's reason replaces the process's own, and the evidence stays.
    Reason,
    /// The process keeps its own finding, and the job's becomes a remark.
    Remark,
}

/// Judges the jobs that `members` make up, worst first, and brings the `verdicts` of their processes into line.
pub(super) fn judge(members: Vec<Member>, verdicts: &mut [ProcessVerdict]) -> Vec<JobVerdict> {
    let mut jobs: Vec<_> =
        gather::gather(members).into_iter().filter_map(|job| judge_one(job, verdicts)).collect();
    jobs.sort_by_key(|job| {
        (job.conclusion.state().sort_key(), job.members.iter().map(|member| member.pid).min())
    });
    for (index, job) in jobs.iter().enumerate() {
        job.members.iter().for_each(|member| verdicts[member.process].job = Some(index));
    }
    jobs
}

fn judge_one(members: Vec<Member>, verdicts: &mut [ProcessVerdict]) -> Option<JobVerdict> {
    let job = JobContext::new(&members);
    if members.len() == 1 && (job.stalled.is_empty() || job.not_seen.is_empty()) {
        return None;
    }
    for &index in job.stalled.iter().filter(|&&index| job.is_stuck_alone(index)) {
        if let Some(conclusion) = members[index].without_peers {
            let verdict = &mut verdicts[members[index].process];
            (verdict.conclusion, verdict.is_stuck_alone) = (conclusion, true);
        }
    }
    let finding = match rules::apply(&job) {
        Some(finding) => {
            revise(&job, &finding, verdicts);
            finding
        }
        None => by_worst_member(&members, verdicts),
    };
    for (index, member) in members.iter().enumerate() {
        let verdict = &mut verdicts[member.process];
        (verdict.rank, verdict.is_odd) = (member.rank_number(), finding.odd.contains(&index));
    }
    let odd_ranks =
        finding.odd.iter().filter_map(|&index| members[index].rank_number()).chain(finding.vanished);
    Some(JobVerdict {
        conclusion: finding.conclusion,
        size: job.size,
        odd_ranks: odd_ranks.collect::<BTreeSet<_>>().into_iter().collect(),
        hosts: members
            .iter()
            .map(|member| member.host.clone())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect(),
        clock_uncertainty_ns: job.clock_uncertainty,
        groups: groups::group(&job, &finding.odd),
        reason: finding.reason,
        evidence: finding.evidence,
        ranks_not_seen: job.not_seen,
        collectives: job.collectives,
        tallies: job.tallies,
        members,
    })
}

/// Gives the odd ranks the blame, and takes the blame from the ranks that only wait for them.
fn revise(job: &JobContext, finding: &JobFinding, verdicts: &mut [ProcessVerdict]) {
    let JobFinding { conclusion, odd, vanished, .. } = finding;
    let has_culprit = !odd.is_empty() || !vanished.is_empty();
    if job.members.len() == 1 && !has_culprit {
        return;
    }
    let leads_to_odd = job.leading_to(odd);
    for (index, member) in job.members.iter().enumerate() {
        let verdict = &mut verdicts[member.process];
        let own = verdict.conclusion;
        if odd.contains(&index) {
            if conclusion.is_trouble() {
                accuse(job, index, verdict, *conclusion);
            } else if own.state() == Verdict::Unknown && conclusion.state() != Verdict::Unknown {
                // A slow rank is often in a pause that is too short to judge.
                (verdict.conclusion, verdict.job_share) = (*conclusion, JobShare::Reason);
            }
            continue;
        }
        let is_held_up =
            job.is_waiting(index) && (leads_to_odd[index] || odd.is_empty() && !job.is_stuck_alone(index));
        // The rank's own wait may still be too short to be trouble.
        if !is_held_up || conclusion.is_trouble() && !member.is_stalled() {
            continue;
        }
        verdict.job_share = JobShare::Reason;
        verdict.conclusion = conclusion.lasting(own.observed_ns, own.began_earlier);
        if conclusion.is_trouble() && has_culprit {
            verdict.conclusion.cause = Cause::WaitsForRank;
        }
    }
}

/// A rank's own trouble says more about the rank than the job's finding, which then becomes a remark.
fn accuse(job: &JobContext, index: usize, verdict: &mut ProcessVerdict, conclusion: Conclusion) {
    let (member, own) = (&job.members[index], verdict.conclusion);
    let is_dead = member.exit.is_some() && (job.is_gone(index) || job.stalled.is_empty());
    let waits_for_peers =
        member.wait.as_ref().is_some_and(|wait| wait.is_leaving || !job.is_stuck_alone(index));
    if own.state() == Verdict::Failing || own.is_trouble() && !is_dead && !waits_for_peers {
        verdict.job_share = JobShare::Remark;
        return;
    }
    (verdict.conclusion, verdict.job_share) = (conclusion, JobShare::Reason);
    if is_dead {
        verdict.conclusion.verdict = Some(Verdict::Failing);
    }
}

/// Nothing ties the ranks' states together, so the job is as healthy as its worst rank.
fn by_worst_member(members: &[Member], verdicts: &[ProcessVerdict]) -> JobFinding {
    let conclusion = |index: usize| verdicts[members[index].process].conclusion;
    // A job runs for as long as any rank does.
    let severity = |&index: &usize| {
        let state = conclusion(index).state();
        (state.sort_key(), state == Verdict::Finished)
    };
    let worst = (0..members.len()).min_by_key(severity).unwrap_or(0);
    let alike: Vec<_> =
        (0..members.len()).filter(|&index| conclusion(index).cause == conclusion(worst).cause).collect();
    let finding =
        JobFinding::new(conclusion(worst), JobReason::WorstRank { worst, others_alike: alike.len() - 1 });
    let stands_out = conclusion(worst).is_trouble() && alike.len() < members.len();
    if stands_out { finding.pointing_at(alike) } else { finding }
}
