//! A rank has ended, and the others wait for that rank.

use cuspy_format::event::Nanos;

use super::{JobContext, JobEvidence, JobFinding, JobReason, Suspect, stall, suspects};
use crate::MILLISECOND;
use crate::diagnosis::{Cause, Conclusion, Confidence, ExitStatus, Verdict};
use crate::timeline::Lane;

/// Ranks that end closer together than this may have met the same error.
const TOGETHER: Nanos = 5 * MILLISECOND;

pub fn check(job: &JobContext) -> Option<JobFinding> {
    let mut dead = suspects(job, |it| job.is_gone(it.member) && !job.is_missed_at_exit(it))?;
    dead.sort_by_key(|suspect| job.members[suspect.member].end);
    let first = &job.members[dead[0].member];
    let confidence = match first.exit {
        Some(_) if dead[0].collective.is_some() => Confidence::Proven,
        Some(exit) if exit.is_failure() => Confidence::Likely,
        _ => Confidence::Possible,
    };
    let outlived = job.until.since(first.end);
    let reason = JobReason::Dead { suspects: dead.clone(), exit: first.exit };
    let mut finding = stall(job, Cause::RankDead, confidence, reason).with(JobEvidence::Outlived(outlived));
    if job.clock_uncertainty.is_none_or(|uncertainty| uncertainty >= outlived) {
        finding.conclusion.confidence = finding.conclusion.confidence.min(Confidence::Likely);
        finding = finding.with(JobEvidence::ClocksUncertain);
    }
    Some(finding.blaming(job, dead))
}

/// After a late attach, the ranks that were not seen have ended: NCCL lists that many peers which no longer exist, or a
/// launcher that runs the whole job on this host has fewer ranks than it started.
pub fn vanished(job: &JobContext) -> Option<JobFinding> {
    if job.stalled.is_empty() || job.not_seen.is_empty() {
        return None;
    }
    let is_known_to_nccl = job.ended_peers().len() == job.not_seen.len();
    if !is_known_to_nccl && !job.members.iter().all(|member| member.sees_all_ranks) {
        return None;
    }
    // After a shrink, the remaining ranks go on in a communicator of their own.
    let is_among_survivors =
        |suspect: &Suspect| suspect.collective.is_some_and(|it| job.collectives[it].is_complete);
    let have_shrunk =
        job.tallies.iter().any(|it| it.is_complete && it.members().count() == job.members.len());
    if have_shrunk && job.suspects.iter().any(is_among_survivors) {
        return None;
    }
    // The missing ranks may simply have finished, while a remaining rank still works or runs a long kernel.
    if !job.suspects.is_empty() && job.suspects.iter().all(|it| job.members[it.member].progress.is_some()) {
        return None;
    }
    let waits_for_peers = job.stalled.len() > 1 || job.members[job.stalled[0]].needs_peers();
    let is_at_exit = job.stalled.iter().all(|&index| job.members[index].is_leaving());
    let cause = if is_at_exit { Cause::StuckAtExit } else { Cause::RankDead };
    let confidence = if waits_for_peers && !have_shrunk { Confidence::Likely } else { Confidence::Possible };
    let finding = stall(job, cause, confidence, JobReason::Vanished { is_at_exit });
    let finding = match is_known_to_nccl {
        true if confidence == Confidence::Likely => finding.confirmed(),
        true => finding,
        false => finding.with(JobEvidence::LauncherLacksRanks),
    };
    Some(JobFinding { vanished: job.not_seen.clone(), ..finding })
}

/// Most launchers end the other ranks as soon as one rank fails, so there is no stall.
pub fn took_the_job_down(job: &JobContext) -> Option<JobFinding> {
    let (index, first) = job.members.iter().enumerate().min_by_key(|(_, member)| member.end)?;
    let exit = first.exit.filter(|exit| exit.is_failure() && !exit.is_cancellation())?;
    let surely_later = first.end + job.clock_uncertainty? + MILLISECOND;
    let is_victim = |&other: &usize| {
        let other = &job.members[other];
        other.exit.is_some_and(|own| own != exit) && other.end > surely_later
    };
    let lacks_first = |&collective: &usize| {
        let it = &job.collectives[collective];
        it.behind.iter().any(|(behind, _)| *behind == index)
            || it.name.lane != Lane::Leave
                && it.arrived.iter().any(|own| own.member == index && !own.has_finished)
    };
    let victims = (0..job.members.len()).filter(is_victim);
    let collective = victims.flat_map(|victim| job.awaited[victim].iter().copied()).find(lacks_first)?;
    let suspect = Suspect { member: index, collective: Some(collective) };
    let conclusion = Conclusion::new(Verdict::Failing, Cause::RankDead, Confidence::Likely);
    Some(JobFinding::new(conclusion, JobReason::DiedFirst { suspect, exit }).blaming(job, vec![suspect]))
}

/// The job is over, and a rank failed before anything ended it. The others may have failed for lack of that rank.
pub fn failed_first(job: &JobContext) -> Option<JobFinding> {
    let exits: Vec<_> =
        job.members.iter().map(|member| Some((member.end, member.exit?))).collect::<Option<_>>()?;
    let failures = exits.iter().enumerate().filter(|(_, (_, exit))| exit.is_failure());
    let (index, &(end, exit)) = failures.min_by_key(|(_, (end, _))| *end)?;
    let is_alike = |&(other_end, other): &(_, ExitStatus)| other == exit && other_end < end + TOGETHER;
    let alike = exits.iter().filter(|other| is_alike(other)).count();
    let was_killed_whole = exits.iter().all(|(_, other)| *other == exit)
        && !exit.is_crash()
        && !matches!(exit, ExitStatus::Code(_));
    // A rank's own error says more than the order of the exits.
    let has_own_cause = job.members.iter().any(|member| member.own.state() == Verdict::Failing);
    if exit.is_cancellation() || was_killed_whole || has_own_cause {
        return None;
    }
    let first = (alike == 1).then_some(index);
    let conclusion = Conclusion::new(Verdict::Failing, Cause::RankDead, Confidence::Likely);
    let odd = (0..exits.len()).filter(|&other| is_alike(&exits[other])).collect();
    Some(JobFinding::new(conclusion, JobReason::Failed { first, exit }).pointing_at(odd))
}
