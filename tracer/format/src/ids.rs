//! Types that keep process ids, thread ids, moments and lengths of time from being mixed up.
//!
//! The interfaces of the first release take bare integers, and keep them. New interfaces take these.

use std::fmt::{self, Display, Formatter};
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::event::Nanos;

/// A process, by its id in the recorder's PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pid(pub u32);

/// A thread, by its id in the recorder's PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tid(pub u32);

/// A moment, in nanoseconds since the trace began. A length of time is [`Nanos`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instant(pub u64);

impl Instant {
    /// The time that has passed since `earlier`, or 0 if that is not earlier.
    pub fn since(self, earlier: Instant) -> Nanos {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Nanos> for Instant {
    type Output = Instant;

    fn add(self, length: Nanos) -> Instant {
        Instant(self.0.saturating_add(length))
    }
}

impl Display for Pid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Display for Tid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
