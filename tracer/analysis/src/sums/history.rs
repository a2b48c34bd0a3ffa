//! The memory held over time, thinned out so that no peak is lost.

use cuspy_format::event::Nanos;
use serde::Serialize;

/// When the steps run out, their length doubles.
const MAX_STEPS: usize = 256;

/// The device memory that a process held.
#[derive(Clone, Debug, Serialize)]
pub struct History {
    /// When the first step begins.
    pub from_ns: Nanos,
    /// How long each step is.
    pub step_ns: Nanos,
    /// The most that was held during each step.
    pub bytes: Vec<u64>,
    #[serde(skip)]
    held: u64,
}

impl History {
    pub(super) fn new(from_ns: Nanos) -> Self {
        History { from_ns, step_ns: 1, bytes: Vec::new(), held: 0 }
    }

    /// Says how much is held from `time` on.
    pub(super) fn set(&mut self, time: Nanos, held: u64) {
        if let Some(elapsed) = time.checked_sub(self.from_ns) {
            while elapsed / self.step_ns >= MAX_STEPS as u64 {
                self.halve();
            }
            let steps = self.bytes.len().max((elapsed / self.step_ns) as usize + 1);
            self.bytes.resize(steps, self.held);
            self.bytes[steps - 1] = self.bytes[steps - 1].max(held);
        }
        self.held = held;
    }

    fn halve(&mut self) {
        let steps = self.bytes.len().div_ceil(2);
        for index in 0..steps {
            self.bytes[index] = self.bytes[2 * index].max(*self.bytes.get(2 * index + 1).unwrap_or(&0));
        }
        self.bytes.truncate(steps);
        self.step_ns *= 2;
    }

    pub(super) fn held(&self) -> u64 {
        self.held
    }

    /// The most that was held from `from` to `to`, unless the process was not traced then.
    pub fn most(&self, from: Nanos, to: Nanos) -> Option<u64> {
        let step = |time: Nanos| (time.saturating_sub(self.from_ns) / self.step_ns) as usize;
        let steps = self.bytes.iter().take(step(to).saturating_add(1)).skip(step(from));
        steps.copied().max().filter(|_| to >= self.from_ns)
    }
}
