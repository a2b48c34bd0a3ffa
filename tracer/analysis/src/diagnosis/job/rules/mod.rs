//! One file for each rule about a job. A rule is a pure function of a [`JobContext`], and the first rule that applies
//! decides.

mod absent;
mod agreed;
mod counted;
mod cycle;
mod dead;
mod elsewhere;
mod inside_nccl;
mod mismatch;
mod undecided;

use cuspy_format::Pid;
use cuspy_format::event::Nanos;

use super::context::{JobContext, Suspect};
use crate::diagnosis::model::{Blocker, Progress};
use crate::diagnosis::{Cause, Conclusion, Confidence, ExitStatus, Verdict};
use crate::libraries::KnownBug;
use crate::timeline::OperationArgs;

type Rule = fn(&JobContext) -> Option<JobFinding>;

/// Proof comes first, and then the more specific explanation.
const RULES: &[Rule] = &[
    mismatch::check,
    counted::conflict,
    inside_nccl::destroying_behind_graphs,
    dead::check,
    absent::at_exit,
    dead::vanished,
    absent::serving,
    absent::check,
    undecided::awaiting,
    absent::slow,
    inside_nccl::failed,
    cycle::check,
    inside_nccl::aborting_behind_graphs,
    inside_nccl::known_bug,
    agreed::check,
    counted::uneven,
    elsewhere::check,
    undecided::unexplained,
    dead::took_the_job_down,
    dead::failed_first,
];

/// A conclusion about a job, with what it rests on. Members and collectives are given by their positions.
pub struct JobFinding {
    pub conclusion: Conclusion,
    pub reason: JobReason,
    pub evidence: Vec<JobEvidence>,
    /// The members that the finding points at.
    pub odd: Vec<usize>,
    /// The ranks that the finding points at and that were not seen.
    pub vanished: Vec<u32>,
}

/// The particulars of a job's cause. Of several suspects, the first is described.
pub enum JobReason {
    /// `odd` is none if no arguments have a majority.
    Mismatch {
        collective: usize,
        difference: Difference,
        odd: Option<Vec<usize>>,
    },
    /// `odd` is empty if no counts have a majority.
    KindsDiffer {
        tally: usize,
        odd: Vec<usize>,
    },
    /// The `odd` members have launched fewer or more than the rest, of which `other` is one.
    Uneven {
        tally: usize,
        odd: Vec<usize>,
        other: usize,
    },
    /// The members' own findings say what holds the job up.
    OwnFinding {
        members: Vec<usize>,
    },
    KnownBug {
        members: Vec<usize>,
        bug: &'static KnownBug,
    },
    CommunicatorFailed {
        members: Vec<usize>,
        error: i32,
    },
    /// `exit` is none if the suspect's trace breaks off.
    Dead {
        suspects: Vec<Suspect>,
        exit: Option<ExitStatus>,
    },
    /// The ranks that were not seen had ended before the attach.
    Vanished {
        is_at_exit: bool,
    },
    DiedFirst {
        suspect: Suspect,
        exit: ExitStatus,
    },
    /// `first` is none if several ranks failed alike at once.
    Failed {
        first: Option<usize>,
        exit: ExitStatus,
    },
    Serving {
        suspects: Vec<Suspect>,
    },
    /// The ranks that were not seen have not reached the rendezvous.
    NeverJoined,
    /// `exit` is that of the only suspect, if it has ended. The others wait in `call`.
    MissedAtExit {
        suspects: Vec<Suspect>,
        exit: Option<ExitStatus>,
        call: Option<Blocker>,
    },
    /// `has_own_trouble` if the suspect's own finding says why it stays away.
    Absent {
        suspects: Vec<Suspect>,
        has_issued: bool,
        has_own_trouble: bool,
    },
    Slow {
        suspects: Vec<Suspect>,
        progress: Progress,
    },
    SlowOrStuck {
        suspects: Vec<Suspect>,
    },
    Cycle {
        odd: Vec<usize>,
        is_joining: bool,
    },
    Transport {
        collective: usize,
    },
    /// `odd` is empty if no group of ranks is the largest.
    Elsewhere {
        odd: Vec<usize>,
    },
    NotCounted,
    /// Every rank has launched as many collectives as the others.
    CountsAgree,
    NotTraced {
        ranks: Vec<u32>,
    },
    /// The job is described by one member's own finding.
    WorstRank {
        worst: usize,
        others_alike: usize,
    },
}

/// Something about a job that a person can check.
pub enum JobEvidence {
    /// What each suspect has done instead of the operation that lacks it.
    Suspects(Vec<Suspect>),
    ComparedByPlace,
    /// What the ranks of a communicator have launched.
    Counts {
        tally: usize,
    },
    GraphsUncounted,
    /// NCCL's counts were compared, and show no difference.
    CountsAgree,
    /// This member's NCCL is not understood.
    CountsUnread {
        member: usize,
    },
    /// Processes that NCCL knows, and that had ended before the attach. Each comes with a member on its host.
    EndedPeers(Vec<(usize, Pid)>),
    /// These members' communicators have an error.
    Errors(Vec<usize>),
    /// The operation whose arguments differ, and which members passed which arguments.
    Mismatch {
        collective: usize,
        difference: Difference,
        passed: Vec<(OperationArgs, Vec<usize>)>,
    },
    Cycle(Vec<CycleStep>),
    IssuedByAll {
        collective: usize,
    },
    Outlived(Nanos),
    LauncherLacksRanks,
    MayBeLoop,
    MayCompute,
    MayCallUnseen,
    TooFewSnapshots,
    ClocksUncertain,
}

/// Members that wait in an operation which other members have not issued.
pub struct CycleStep {
    pub collective: usize,
    pub waiting: Vec<usize>,
    pub lacking: Vec<usize>,
}

/// The argument in which ranks differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    RankCount,
    Operation,
    DataType,
    Count,
    Root,
    Reduction,
}

impl JobFinding {
    pub(super) fn new(conclusion: Conclusion, reason: JobReason) -> Self {
        JobFinding { conclusion, reason, evidence: Vec::new(), odd: Vec::new(), vanished: Vec::new() }
    }

    pub(super) fn pointing_at(self, odd: Vec<usize>) -> Self {
        JobFinding { odd, ..self }
    }

    fn with(mut self, evidence: JobEvidence) -> Self {
        self.evidence.push(evidence);
        self
    }

    /// NCCL's own state shows that the wait cannot end, so it is no loop, even if no probe says so.
    fn confirmed(mut self) -> Self {
        if let Some(doubt) = self.evidence.iter().position(|it| matches!(it, JobEvidence::MayBeLoop)) {
            self.evidence.remove(doubt);
            (self.conclusion.verdict, self.conclusion.confidence) =
                (Some(Verdict::Blocked), Confidence::Likely);
        }
        self
    }

    /// Points at suspects, with what each has failed to do.
    fn blaming(mut self, job: &JobContext, suspects: Vec<Suspect>) -> Self {
        let tally = suspects[0].collective.and_then(|it| job.collectives[it].tally);
        if tally.is_some() {
            // Counts do not show that the others wait for that very collective.
            self.conclusion.confidence = self.conclusion.confidence.min(Confidence::Likely);
        }
        self.odd = members_of(&suspects);
        let is_by_place = suspects.iter().any(|suspect| suspect.collective.is_none());
        self = self.with(JobEvidence::Suspects(suspects)).counted(job, tally);
        if is_by_place { self.with(JobEvidence::ComparedByPlace) } else { self }
    }
}

/// None if the members' own verdicts say all there is to say.
pub(super) fn apply(job: &JobContext) -> Option<JobFinding> {
    let finding = RULES.iter().find_map(|rule| rule(job))?;
    Some(if job.stalled.is_empty() { finding } else { inside_nccl::add_state(job, finding) })
}

/// A finding about the stall. If no rank's own verdict is sure that there is a stall, neither is the job's.
fn stall(job: &JobContext, cause: Cause, confidence: Confidence, reason: JobReason) -> JobFinding {
    let stalled = || job.stalled.iter().map(|&index| job.members[index].own);
    let mut finding = if stalled().any(|own| own.is_trouble()) {
        JobFinding::new(Conclusion::new(Verdict::Blocked, cause, confidence), reason)
    } else {
        JobFinding::new(Conclusion::new(Verdict::Unknown, cause, Confidence::Possible), reason)
            .with(JobEvidence::MayBeLoop)
    };
    if let Some(longest) = stalled().max_by_key(|own| own.observed_ns) {
        finding.conclusion = finding.conclusion.lasting(longest.observed_ns, longest.began_earlier);
    }
    finding
}

/// The suspects of one sort, if there are any.
fn suspects(job: &JobContext, is_wanted: impl Fn(&Suspect) -> bool) -> Option<Vec<Suspect>> {
    let found: Vec<_> = job.suspects.iter().copied().filter(is_wanted).collect();
    (!found.is_empty()).then_some(found)
}

fn members_of(suspects: &[Suspect]) -> Vec<usize> {
    suspects.iter().map(|suspect| suspect.member).collect()
}

/// The members of all but the largest of `groups`, if that group is larger than each of the rest.
fn minority(groups: &[Vec<usize>]) -> Option<Vec<usize>> {
    let largest = groups.iter().map(Vec::len).max()?;
    let smaller: Vec<_> = groups.iter().filter(|group| group.len() < largest).collect();
    (smaller.len() + 1 == groups.len()).then(|| smaller.into_iter().flatten().copied().collect())
}
