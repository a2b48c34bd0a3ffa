//! Notices, once each, the processes that hold GPU memory and have long been `unknown`.

use std::collections::BTreeSet;

use super::{Diagnosis, Report, Verdict};
use crate::timeline::Timeline;

/// The processes that have been noticed, and have not made progress since.
#[derive(Default)]
pub struct UnexplainedStalls(BTreeSet<u32>);

impl UnexplainedStalls {
    /// The processes that are newly worth a notice.
    pub fn update<'a>(&mut self, timeline: &Timeline, diagnosis: &'a Diagnosis) -> Vec<&'a Report> {
        let living = || diagnosis.processes.iter().filter(|report| !report.exited);
        let has_moved = |report: &Report| {
            let last = timeline.process(report.pid).and_then(|process| process.last_activity);
            last.is_some_and(|time| timeline.now.saturating_sub(time) < diagnosis.stall_ns)
        };
        self.0.retain(|&pid| living().any(|report| report.pid == pid && !has_moved(report)));
        let holds_memory = |report: &Report| {
            report.held_bytes > 0
                || timeline.gpu.as_ref().is_some_and(|gpu| gpu.bytes_of(report.pid) > Some(0))
        };
        let is_due = |report: &&Report| {
            let finding = &report.findings[0];
            let has_lasted = finding.observed_ns >= diagnosis.stall_ns && !finding.awaits_evidence;
            // A job in trouble is reported as that, with all its ranks.
            let is_reported = report.job.is_some_and(|job| diagnosis.jobs[job].verdict.is_trouble());
            let is_open = finding.cause != cuspy_analysis::diagnosis::Cause::TooShort.id();
            report.verdict == Verdict::Unknown
                && has_lasted
                && is_open
                && !is_reported
                && holds_memory(report)
        };
        living().filter(is_due).filter(|report| !has_moved(report) && self.0.insert(report.pid)).collect()
    }
}
