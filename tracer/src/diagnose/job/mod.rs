//! A job's verdict, in words.

mod advice;
mod evidence;

use cuspy_analysis::diagnosis::job::{self as analysis, Activity, RankState};
use cuspy_analysis::diagnosis::{Cause, JobVerdict};
use serde::Serialize;

use super::phrases::{call_name, how_it_ended, operation_name, thread_state};
use super::{Finding, Report, Verdict};
use crate::event::Nanos;

/// How many processes without a rank a line names, and how many suspects get a line each.
const LISTED: usize = 4;

/// The verdict on a job.
#[derive(Clone, Debug, Serialize)]
pub struct Job {
    /// The job's state, in a word.
    pub verdict: Verdict,
    /// What the verdict rests on.
    #[serde(flatten)]
    pub finding: Finding,
    /// How many ranks the job has, if that is known.
    pub size: Option<u32>,
    /// The ranks that the finding points at.
    pub odd_ranks: Vec<u32>,
    /// The ranks that were seen, grouped by what they do. The odd ones come first.
    pub groups: Vec<Group>,
    /// The ranks that no trace holds.
    pub ranks_not_seen: Vec<u32>,
    /// The hosts of the ranks that were seen.
    pub hosts: Vec<String>,
    /// How far the times of two ranks may be wrong against each other, if that is known.
    pub clock_uncertainty_ns: Option<Nanos>,
}

/// Some ranks of a job.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    /// Their ranks, as far as those are known.
    pub ranks: Vec<u32>,
    /// Their processes.
    pub pids: Vec<u32>,
    /// Whether the job's finding points at them.
    pub odd: bool,
    /// What the first of them does, and where.
    pub state: String,
    /// `ranks 0, 1, 3`
    #[serde(skip)]
    pub title: String,
}

impl Job {
    /// Whether the job's finding says what is wrong with one of its processes.
    pub fn explains(&self, report: &Report) -> bool {
        let shared = [self.finding.cause, Cause::WaitsForRank.id(), Cause::CollectiveWait.id()];
        report.is_odd || shared.contains(&report.findings[0].cause)
    }
}

/// Puts one job into words.
pub(super) struct JobWords<'a> {
    pub job: &'a JobVerdict,
    /// The words for each process alone, by the index of its verdict.
    pub processes: &'a [super::builder::ProcessWords],
}

impl JobWords<'_> {
    pub fn describe(&self) -> Job {
        let job = self.job;
        let evidence = job.evidence.iter().flat_map(|evidence| self.evidence(evidence)).collect();
        Job {
            verdict: job.conclusion.state(),
            finding: Finding::new(job.conclusion, self.advice(), evidence),
            size: job.size,
            odd_ranks: job.odd_ranks.clone(),
            groups: job.groups.iter().map(|group| self.group(group)).collect(),
            ranks_not_seen: job.ranks_not_seen.clone(),
            hosts: job.hosts.clone(),
            clock_uncertainty_ns: job.clock_uncertainty_ns,
        }
    }

    fn group(&self, group: &analysis::Group) -> Group {
        let members = || group.members.iter().map(|&index| &self.job.members[index]);
        let state = match group.state {
            RankState::NotTraced => "not known: the trace ends before the stall".into(),
            RankState::Exited(status) => how_it_ended(status),
            RankState::Compiling => "compiling".into(),
            RankState::Progressing => "making progress".into(),
            RankState::Still { awaited } => {
                let first = &self.job.members[group.members[0]];
                let mut state = match &first.activity {
                    Activity::InCall(call) => format!("in {}", call_name(call)),
                    Activity::OnHost(state) => thread_state(state),
                    Activity::InNoCall(api) => format!("in no {} call", api.family().platform),
                };
                if let Some(frame) = &first.user_frame {
                    state += &format!(", at {frame}");
                }
                if let Some(operation) = awaited {
                    state += &format!("; waiting for {}", operation_name(operation));
                }
                state
            }
        };
        Group {
            ranks: members().filter_map(|member| member.rank_number()).collect(),
            pids: members().map(|member| member.pid.0).collect(),
            odd: group.is_odd,
            state,
            title: self.who(group.members.iter().copied()),
        }
    }

    /// `ranks 0, 1, 3`, or the processes' names if they have no rank.
    fn who(&self, members: impl IntoIterator<Item = usize>) -> String {
        let members = members.into_iter().map(|index| &self.job.members[index]);
        let (ranked, unranked): (Vec<_>, Vec<_>) = members.partition(|member| member.rank.is_some());
        let mut parts = Vec::new();
        if !ranked.is_empty() {
            parts.push(crate::job::ranks(ranked.iter().filter_map(|member| member.rank_number())));
        }
        parts.extend(unranked.iter().take(LISTED).map(|member| member.peer.to_string()));
        if unranked.len() > LISTED {
            parts.push(format!("{} more", unranked.len() - LISTED));
        }
        parts.join(", ")
    }

    /// `ncclAllReduce #4`
    fn operation(&self, collective: usize) -> String {
        operation_name(self.job.collectives[collective].name)
    }
}
