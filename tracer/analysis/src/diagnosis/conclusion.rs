//! What a rule concludes, without the evidence.

use cuspy_format::event::Nanos;
use serde::Serialize;

use super::Cause;

/// The state of a process, in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The process has made no progress for at least the stall threshold.
    Blocked,
    /// The process's threads are proven to wait for each other.
    Deadlocked,
    /// The process keeps making calls that achieve nothing.
    Livelocked,
    /// The process has met an error that it did not get past.
    Failing,
    /// The process makes progress.
    Progressing,
    /// The process is building device code.
    Compiling,
    /// The process waits for something to do.
    Idle,
    /// The process has ended.
    Finished,
    /// The evidence does not tell.
    Unknown,
}

impl Verdict {
    /// Whether something is wrong.
    pub fn is_trouble(self) -> bool {
        matches!(self, Verdict::Blocked | Verdict::Deadlocked | Verdict::Livelocked | Verdict::Failing)
    }

    /// Sorts trouble first, then what is unknown, then what is healthy.
    pub(super) fn sort_key(self) -> u8 {
        match self {
            _ if self.is_trouble() => 0,
            Verdict::Unknown => 1,
            _ => 2,
        }
    }
}

/// How far the evidence goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// The cause fits the evidence, and so would other causes.
    Possible,
    /// Other explanations are rare.
    Likely,
    /// There is no other explanation.
    Proven,
}

/// What a rule concludes about a process or a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conclusion {
    /// The state. A remark has none.
    pub verdict: Option<Verdict>,
    /// Why the process or job is in that state.
    pub cause: Cause,
    /// How sure the cause is.
    pub confidence: Confidence,
    /// For how long the state was seen to last.
    pub observed_ns: Nanos,
    /// Whether the state began before it was first seen, so that `observed_ns` is a lower bound.
    pub began_earlier: bool,
    /// Whether there is a stall that snapshots have yet to explain.
    pub awaits_evidence: bool,
}

impl Conclusion {
    /// A conclusion about a state that has not been timed.
    pub fn new(verdict: impl Into<Option<Verdict>>, cause: Cause, confidence: Confidence) -> Self {
        let verdict = verdict.into();
        Conclusion {
            verdict,
            cause,
            confidence,
            observed_ns: 0,
            began_earlier: false,
            awaits_evidence: false,
        }
    }

    /// The verdict, or [`Verdict::Unknown`] for a remark.
    pub fn state(&self) -> Verdict {
        self.verdict.unwrap_or(Verdict::Unknown)
    }

    /// Whether something is wrong.
    pub fn is_trouble(&self) -> bool {
        self.state().is_trouble()
    }

    pub(super) fn lasting(self, observed_ns: Nanos, began_earlier: bool) -> Self {
        Conclusion { observed_ns, began_earlier, ..self }
    }
}
