//! A rank has not come to the operation that the others wait in. The rank may be stuck, or only slow.

use cuspy_format::event::Ending;

use super::{JobContext, JobEvidence, JobFinding, JobReason, Suspect, members_of, stall, suspects};
use crate::diagnosis::job::Member;
use crate::diagnosis::{Cause, Confidence, Verdict};

/// The rank is alive, and makes no progress.
pub fn check(job: &JobContext) -> Option<JobFinding> {
    let absent = suspects(job, |suspect| stays_away(job, suspect))?;
    let Suspect { member: index, collective } = absent[0];
    let first = &job.members[index];
    let mut waiting = job.waiting().map(|index| &job.members[index]);
    let wait_together = waiting.next().is_some_and(|one| waiting.all(|other| one.is_placed_like(other)));
    let most_wait = 2 * job.waiting().count() > job.rank_count;
    let lacks_snapshots = !first.was_watched && !first.own.is_trouble();
    let confidence = match collective {
        _ if lacks_snapshots => Confidence::Possible,
        // The rank may be receiving data, or waiting for a thread that works.
        _ if first.own.cause == Cause::HostWait && !first.own.is_trouble() && !first.only_sleeps() => {
            Confidence::Possible
        }
        Some(_) if first.own.cause == Cause::TooShort => Confidence::Likely,
        Some(_) => Confidence::Proven,
        None if wait_together && most_wait => Confidence::Likely,
        None => Confidence::Possible,
    };
    let has_issued =
        collective.is_some_and(|it| job.collectives[it].arrived.iter().any(|own| own.member == index));
    let has_own_trouble = first.own.is_trouble() && !first.is_leaving() && first.host_operation().is_none();
    let reason = JobReason::Absent { suspects: absent.clone(), has_issued, has_own_trouble };
    let mut finding = stall(job, Cause::RankAbsent, confidence, reason);
    if collective.is_some_and(|it| job.collectives[it].tally.is_some()) && confidence > Confidence::Possible {
        finding = finding.confirmed();
    }
    if lacks_snapshots {
        finding = finding.with(JobEvidence::TooFewSnapshots);
    }
    let may_work = |it: &Member| (it.may_compute || it.may_call_unseen) && !it.own.is_trouble();
    if absent.iter().all(|suspect| may_work(&job.members[suspect.member])) {
        (finding.conclusion.verdict, finding.conclusion.confidence) =
            (Some(Verdict::Unknown), Confidence::Possible);
        finding = finding.with(if first.may_compute {
            JobEvidence::MayCompute
        } else {
            JobEvidence::MayCallUnseen
        });
    } else if first.own.cause == Cause::CannotExit && first.own.state() == Verdict::Failing {
        finding.conclusion.verdict = Some(Verdict::Failing);
    } else if has_own_trouble {
        // Whether or not the others are in one endless call, this rank holds the job up.
        finding.conclusion.verdict = Some(Verdict::Blocked);
        finding.evidence.retain(|evidence| !matches!(evidence, JobEvidence::MayBeLoop));
    }
    Some(finding.blaming(job, absent))
}

/// The ranks of a server wait in a collective for the one that takes the requests.
pub fn serving(job: &JobContext) -> Option<JobFinding> {
    let listens = |suspect: &Suspect| {
        let own = job.members[suspect.member].own;
        own.cause == Cause::WaitingForInput && job.members[suspect.member].is_listening
    };
    let servers = suspects(job, listens).filter(|servers| servers.len() == job.suspects.len())?;
    let reason = JobReason::Serving { suspects: servers.clone() };
    let mut finding = stall(job, Cause::WaitingForInput, Confidence::Likely, reason);
    finding.evidence.clear();
    finding.conclusion.verdict = Some(Verdict::Idle);
    Some(finding)
}

/// The others are stuck destroying a communicator, because the rank has ended without doing so or stays away.
pub fn at_exit(job: &JobContext) -> Option<JobFinding> {
    let missed =
        suspects(job, |it| job.is_missed_at_exit(it) && (job.is_gone(it.member) || stays_away(job, it)))?;
    let mut waits = job.stalled.iter().filter_map(|&index| job.members[index].wait.as_ref());
    let call = waits.find(|wait| wait.is_leaving).map(|wait| wait.call.clone());
    let exit =
        job.members[missed[0].member].exit.filter(|_| missed.len() == 1 && job.is_gone(missed[0].member));
    let confidence = if missed[0].collective.is_some() { Confidence::Likely } else { Confidence::Possible };
    let reason = JobReason::MissedAtExit { suspects: missed.clone(), exit, call };
    Some(stall(job, Cause::StuckAtExit, confidence, reason).blaming(job, missed))
}

/// The rank still makes progress. That is no trouble, however long it takes.
pub fn slow(job: &JobContext) -> Option<JobFinding> {
    let slow = suspects(job, |suspect| job.members[suspect.member].progress.is_some())?;
    let leads_to_slow = job.leading_to(&members_of(&slow));
    if slow.len() < job.suspects.len() || !job.stalled.iter().all(|&index| leads_to_slow[index]) {
        return None;
    }
    let progress = job.members[slow[0].member].progress.clone()?;
    let confidence = if slow[0].collective.is_some() { Confidence::Likely } else { Confidence::Possible };
    let mut finding =
        stall(job, Cause::RankSlow, confidence, JobReason::Slow { suspects: slow.clone(), progress });
    finding.evidence.clear();
    let has_ended = job.members.iter().all(|member| member.exit.is_some());
    finding.conclusion.verdict = Some(if has_ended { Verdict::Finished } else { Verdict::Progressing });
    Some(finding.blaming(job, slow))
}

/// Whether the suspect has shown no progress, and has been watched for long enough or for as long as it will be.
fn stays_away(job: &JobContext, suspect: &Suspect) -> bool {
    let member = &job.members[suspect.member];
    let is_judged = !member.own.awaits_evidence && member.own.cause != Cause::TooShort;
    let is_watch_over = member.ending.is_some_and(|ending| ending != Ending::Cut)
        || member.exit.is_some()
        || job.is_overdue(member);
    let is_known = member.own.is_trouble() || member.quiet >= member.stall && (is_judged || is_watch_over);
    // Stacks that were slow to be read may have only just shown the suspect waiting like the rest.
    let may_have_arrived = suspect.collective.is_none() && member.wait.is_some();
    member.progress.is_none() && !may_have_arrived && is_known
}
