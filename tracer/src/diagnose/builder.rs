//! Puts each trace's findings into words while its timeline is at hand, and applies the jobs' verdicts at the end.

use cuspy_analysis::diagnosis::job::JobShare;
use cuspy_analysis::diagnosis::{self as analysis, Cause, ProcessFindings, ProcessVerdict};

use super::finding::{Advice, Inside};
use super::job::JobWords;
use super::{Blind, Diagnosis, Finding, Job, Report, advice, blind, evidence, nccl, thread_report};
use crate::event::Nanos;
use crate::job::Placement;
use crate::timeline::{Process, Timeline};

/// Builds a diagnosis from any number of traces. It keeps no timeline, so the traces need not fit in memory together.
#[derive(Default)]
pub struct DiagnosisBuilder {
    analysis: analysis::DiagnosisBuilder,
    /// For each process: the report on it alone, and the finding that applies if other ranks have done their part.
    reports: Vec<Report>,
    without_peers: Vec<Option<Finding>>,
    trace_names: Vec<Option<String>>,
}

/// The words for one process alone.
pub(super) struct ProcessWords {
    report: Report,
    pub without_peers: Option<Finding>,
}

impl ProcessWords {
    pub fn first_finding(&self) -> &Finding {
        &self.report.findings[0]
    }
}

impl DiagnosisBuilder {
    /// Judges every process by itself, as of `timeline.now`. A trace that is one of several has a `name`.
    pub fn add(
        &mut self,
        timeline: &Timeline,
        stall: Nanos,
        placement: Placement,
        name: Option<&str>,
    ) -> &[Report] {
        let first = self.reports.len();
        for found in self.analysis.add_with_findings(timeline, stall, placement) {
            self.reports.push(report(&found, name));
            self.without_peers.push(found.without_peers.as_ref().map(|finding| describe(&found, finding)));
        }
        self.trace_names.push(name.map(str::to_owned));
        &self.reports[first..]
    }

    /// Builds the diagnosis from the timelines added so far.
    pub fn conclude(self) -> Diagnosis {
        let diagnosis = self.analysis.finish();
        let words = self.reports.into_iter().zip(self.without_peers);
        let mut words: Vec<_> =
            words.map(|(report, without_peers)| ProcessWords { report, without_peers }).collect();
        for verdict in diagnosis.processes.iter().filter(|verdict| verdict.is_stuck_alone) {
            let process = &mut words[verdict.index];
            if let Some(finding) = process.without_peers.take() {
                let inside = process.report.findings[0].inside.clone();
                process.report.findings[0] = Finding { inside, ..finding };
            }
        }
        let jobs: Vec<_> =
            diagnosis.jobs.iter().map(|job| JobWords { job, processes: &words }.describe()).collect();
        let revise = |verdict: &ProcessVerdict| revised(words[verdict.index].report.clone(), verdict, &jobs);
        let name = |spot: &analysis::Blind| self.trace_names[spot.trace?].clone();
        Diagnosis {
            schema: 1,
            processes: diagnosis.processes.iter().map(revise).collect(),
            blind_spots: diagnosis
                .blind_spots
                .iter()
                .map(|it| Blind { trace: name(it), ..blind::describe(it) })
                .collect(),
            jobs,
            time_ns: diagnosis.time.0,
            stall_ns: diagnosis.stall,
            lost_events: diagnosis.lost_events,
        }
    }
}

fn describe(process: &ProcessFindings, finding: &analysis::finding::Finding) -> Finding {
    let lines = finding.evidence.iter().flat_map(|item| evidence::lines(&process.context, item));
    Finding::new(finding.conclusion, advice::advise(&process.context, finding), lines.collect())
}

fn report(found: &ProcessFindings, trace: Option<&str>) -> Report {
    let Process { pid, identity, ledger, exit, streams, .. } = found.context.process;
    let mut findings: Vec<_> = found.findings.iter().map(|finding| describe(found, finding)).collect();
    let (threads, communicators) = (thread_report::describe(&found.context), nccl::describe(&found.context));
    findings[0].inside = Inside { threads, communicators }.into();
    Report {
        pid: *pid,
        verdict: found.findings[0].conclusion.state(),
        findings,
        name: found.context.name().to_owned(),
        inner_pid: identity.ns_pids.get(1..).and_then(<[u32]>::last).copied(),
        container: identity.container.clone(),
        exited: exit.is_some(),
        held_bytes: ledger.held(),
        uncertain_bytes: ledger.uncertain(),
        peak_bytes: ledger.peak,
        launches: streams.launches,
        host: found.context.timeline.header.host.clone(),
        rank: found.rank,
        job: None,
        trace: trace.map(str::to_owned),
        is_odd: false,
    }
}

/// The report on a process, in the light of its job.
fn revised(mut report: Report, verdict: &ProcessVerdict, jobs: &[Job]) -> Report {
    match (verdict.job_share, verdict.job.map(|index| &jobs[index].finding)) {
        (JobShare::Reason, Some(job)) => {
            let advice = match verdict.conclusion.cause {
                Cause::WaitsForRank => {
                    Advice::new(format!("this rank only waits: {}", job.summary), &job.next_step)
                }
                _ => job.advice(),
            };
            let Finding { evidence, inside, .. } = report.findings.remove(0);
            report
                .findings
                .insert(0, Finding { inside, ..Finding::new(verdict.conclusion, advice, evidence) });
        }
        (JobShare::Remark, Some(job)) => {
            report.findings.insert(1, Finding { verdict: None, evidence: Vec::new(), ..job.clone() });
        }
        _ => {}
    }
    Report {
        verdict: verdict.conclusion.state(),
        rank: verdict.rank,
        job: verdict.job,
        is_odd: verdict.is_odd,
        ..report
    }
}
