//! The verdict, in words. [`cuspy_analysis::diagnosis`] decides everything, and this module only describes the result.

mod advice;
mod blind;
mod builder;
mod evidence;
mod finding;
mod in_flight;
mod job;
mod memory;
mod nccl;
mod phrases;
mod thread_report;
mod threads;
mod unexplained;

use cuspy_analysis::diagnosis::{self as analysis, Cause, Conclusion};
use cuspy_format::Pid;
use serde::ser::{Serialize, SerializeMap, Serializer};

pub use blind::{Blind, HOST_UNSEEN, blind_spots};
pub use builder::DiagnosisBuilder;
#[doc(hidden)]
pub use builder::DiagnosisBuilder as Inquiry;
pub use cuspy_analysis::diagnosis::{BLIND_SPOTS, CAUSES, Confidence, Verdict};
pub(crate) use finding::NOTHING_TO_DO;
pub use finding::{Evidence, Finding};
pub use in_flight::{LongestCall, longest_call};
pub use job::{Group, Job};
#[doc(hidden)]
pub use unexplained::UnexplainedStalls;

use crate::event::Nanos;
use crate::job::Placement;
use crate::timeline::Timeline;

/// What `why` says. Serialised, it is the output of `why --json`.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Diagnosis {
    /// The version of this layout. Fields are added without raising it.
    pub schema: u32,
    /// The processes that use CUDA or are in trouble, or else those that were named. Trouble comes first.
    pub processes: Vec<Report>,
    /// What could not be seen.
    pub blind_spots: Vec<Blind>,
    /// The jobs of many ranks that those processes belong to. Trouble comes first.
    pub jobs: Vec<Job>,
    /// The moment that this is about, since the earliest trace began.
    pub time_ns: Nanos,
    /// How long without progress counts as a stall.
    pub stall_ns: Nanos,
    /// How many entries and returns were lost.
    pub lost_events: u64,
}

/// The verdict on one process.
#[derive(Clone, Debug)]
pub struct Report {
    /// Its id, as cuspy saw it.
    pub pid: u32,
    /// The verdict of the first finding.
    pub verdict: Verdict,
    /// What the verdict rests on, and then anything else worth knowing.
    pub findings: Vec<Finding>,
    /// Its name.
    pub name: String,
    /// Its id in its own PID namespace, if that is another.
    pub inner_pid: Option<u32>,
    /// The id of its container.
    pub container: Option<String>,
    /// Whether it has ended.
    pub exited: bool,
    /// The device memory that it was seen to allocate and not to free.
    pub held_bytes: u64,
    /// How much of that lost events may have freed.
    pub uncertain_bytes: u64,
    /// The most that it has held.
    pub peak_bytes: u64,
    /// How many launches it was seen to make.
    pub launches: u64,
    /// The host that it runs on.
    pub host: String,
    /// Its rank.
    pub rank: Option<u32>,
    /// Its job's position in [`Diagnosis::jobs`].
    pub job: Option<usize>,
    /// The trace that it is in, if there are several.
    pub trace: Option<String>,
    /// Whether its job's finding points at it.
    pub is_odd: bool,
}

/// The struct is closed, so the first finding holds the `threads` and `communicators` that JSON gives the process.
impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        macro_rules! fields {
            ($($field:ident)*) => { $(object.serialize_entry(stringify!($field), &self.$field)?;)* };
        }
        fields!(pid verdict findings name inner_pid container exited held_bytes uncertain_bytes peak_bytes launches);
        fields!(host rank job);
        if self.trace.is_some() {
            fields!(trace);
        }
        let inside = self.findings.first().map(|first| first.inside.clone()).unwrap_or_default();
        object.serialize_entry("threads", &inside.threads)?;
        if !inside.communicators.is_empty() {
            object.serialize_entry("communicators", &inside.communicators)?;
        }
        object.end()
    }
}

impl Diagnosis {
    /// 3 if any process is in trouble, else 4 if some verdict is unknown or no process was found, else 0.
    pub fn exit_code(&self) -> u8 {
        match self.processes.first().map(|worst| worst.verdict) {
            Some(verdict) if verdict.is_trouble() => 3,
            Some(Verdict::Unknown) | None => 4,
            Some(_) => 0,
        }
    }
}

/// Judges every process as of `timeline.now`, and the jobs that they make up.
pub fn diagnose(timeline: &Timeline, stall: Nanos) -> Diagnosis {
    let mut builder = DiagnosisBuilder::default();
    builder.add(timeline, stall, Placement { offset_ns: 0, uncertainty_ns: Some(0) }, None);
    builder.conclude()
}

/// Whether watching a running process any longer would leave what `why` says about it unchanged.
pub fn is_settled(timeline: &Timeline, report: &Report, stall: Nanos) -> bool {
    let finding = &report.findings[0];
    let Some(cause) = Cause::from_id(finding.cause).filter(|_| !report.exited) else { return true };
    let mut conclusion = Conclusion::new(report.verdict, cause, finding.confidence);
    conclusion.awaits_evidence = finding.awaits_evidence;
    analysis::is_settled(timeline, Pid(report.pid), &conclusion, stall)
}

/// Whether the process has stalled, and the verdict waits for snapshots to say why. The wait is bounded.
pub fn awaits_evidence(report: &Report) -> bool {
    report.findings[0].awaits_evidence
}
