//! Puts a deadline on NVML.
//!
//! There is never more than one helper. A late helper is left to finish: starting NVML can take longer than a deadline,
//! and a second helper would only queue behind the first in the kernel.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::GpuSample;
use super::helper::{self, HelperProcess};
use super::nvml::NvmlReader;

/// How long a failure stands before NVML is tried again.
const RETRY: Duration = Duration::from_secs(30);

/// Why there is no sample.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Unavailable {
    /// There is no NVML to load. This is final.
    #[error("NVML (libnvidia-ml.so.1) is not installed")]
    NotInstalled,
    /// The deadline passed.
    #[error("NVML did not answer in time")]
    TimedOut,
    /// NVML or the helper gave this error.
    #[error("NVML failed: {0}")]
    Failed(String),
}

type Answer = Result<GpuSample, Unavailable>;

/// Takes samples through a helper process, which it starts when needed.
#[derive(Debug)]
pub struct Sampler {
    program: PathBuf,
    args: Vec<OsString>,
    helper: Option<HelperProcess>,
    /// A helper that `release` has killed, and that has not ended yet.
    killed: Option<HelperProcess>,
    /// Whether the helper owes an answer.
    asked: bool,
    failure: Option<(Unavailable, Instant)>,
}

impl Sampler {
    /// `program`, run with `args`, must call [`serve`].
    pub fn new(program: PathBuf, args: Vec<OsString>) -> Self {
        Sampler { program, args, helper: None, killed: None, asked: false, failure: None }
    }

    /// Gives a fresh sample if one comes within `deadline`, or else the sample that came too late for the previous
    /// call, as its `time_ns` shows. So a call with a deadline of zero never waits, and collects the sample that the
    /// previous call asked for.
    pub fn sample(&mut self, deadline: Duration) -> Result<GpuSample, Unavailable> {
        if let Some((failure, when)) = &self.failure
            && (*failure == Unavailable::NotInstalled || when.elapsed() < RETRY)
        {
            return Err(failure.clone());
        }
        let answer =
            self.exchange(deadline).unwrap_or_else(|error| Err(Unavailable::Failed(error.to_string())));
        if let Err(failure @ (Unavailable::NotInstalled | Unavailable::Failed(_))) = &answer {
            (self.helper, self.asked) = (None, false);
            self.failure = Some((failure.clone(), Instant::now()));
        }
        answer
    }

    /// Closes NVML until the next sample. While any process has NVML open, a GPU cannot be reset or repartitioned.
    pub(crate) fn release(&mut self) {
        if let Some(helper) = self.helper.take() {
            (self.killed, self.asked) = (Some(helper), false);
        }
        self.killed.take_if(HelperProcess::kill);
    }

    fn exchange(&mut self, deadline: Duration) -> io::Result<Answer> {
        if self.killed.as_mut().is_some_and(|helper| !helper.kill()) {
            return Ok(Err(Unavailable::TimedOut));
        }
        self.killed = None;
        let start = Instant::now();
        let helper = match &mut self.helper {
            Some(helper) => helper,
            empty => empty.insert(HelperProcess::start(&self.program, &self.args)?),
        };
        let mut late = Err(Unavailable::TimedOut);
        if self.asked {
            match helper.answer::<Answer>(deadline)? {
                Some(Ok(sample)) => late = Ok(sample),
                other => return Ok(other.unwrap_or(late)),
            }
        }
        helper.ask(&())?;
        let fresh = helper.answer(deadline.saturating_sub(start.elapsed()))?;
        self.asked = fresh.is_none();
        Ok(fresh.unwrap_or(late))
    }
}

/// Runs as the helper process of a [`Sampler`], until the sampler is dropped.
pub fn serve() -> io::Result<()> {
    let mut reader = NvmlReader::default();
    helper::serve(|(): ()| reader.sample())
}
