//! Judges processes and jobs. A verdict is a pure function of the timeline, so it is the same live and from a file.
//!
//! The results are values, and `cuspy` puts them into words. The work has four steps:
//!
//! 1. The `model` reconciles one process's calls and snapshots. It says what each thread is for, what the thread
//!    waits for, and whether the process makes progress. What is known about particular libraries is in the
//!    crate's `libraries`.
//! 2. The `rules` ask the model, and the first rule that applies gives the process's verdict.
//! 3. The `job` rules compare the ranks of each job, and revise the verdicts of culprits and victims.
//! 4. A [`DiagnosisBuilder`] runs those steps over one trace or many.

mod blind;
mod builder;
mod cause;
mod conclusion;
mod exit;
#[doc(hidden)]
pub mod finding;
#[doc(hidden)]
pub mod job;
#[doc(hidden)]
pub mod model;
mod rules;
mod settling;

use cuspy_format::event::Nanos;

#[doc(hidden)]
pub use blind::BlindKind;
pub use blind::{BLIND_SPOTS, Blind};
#[doc(hidden)]
pub use builder::ProcessFindings;
pub use builder::{Diagnosis, DiagnosisBuilder, ProcessVerdict};
pub use cause::{CAUSES, Cause};
pub use conclusion::{Conclusion, Confidence, Verdict};
#[doc(hidden)]
pub use exit::ExitStatus;
pub use job::JobVerdict;
#[doc(hidden)]
pub use rules::{ORPHAN_GRACE, awaits_orphans};
pub use settling::is_settled;

use crate::placement::Placement;
use crate::timeline::Timeline;

/// Judges every process as of `timeline.now`, and the jobs that the processes make up. A process has stalled once
/// it has made no progress for `stall`.
pub fn diagnose(timeline: &Timeline, stall: Nanos) -> Diagnosis {
    let mut builder = DiagnosisBuilder::default();
    builder.add(timeline, stall, Placement { offset_ns: 0, uncertainty_ns: Some(0) });
    builder.finish()
}
