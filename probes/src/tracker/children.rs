//! Finds the children that no back end has reported.

use std::time::{Duration, Instant};

use crate::proc;

/// Looking reads the state of every process on the host.
const INTERVAL: Duration = Duration::from_millis(500);

pub struct ChildSearch {
    next_look: Instant,
    state: State,
}

enum State {
    /// The back end reports no forks.
    Always,
    /// The back end reports forks, but not those that came while it was starting.
    Once,
    /// These were found by the first look, and may yet be reported.
    Confirming(Vec<(u32, u32)>),
    Done,
}

impl ChildSearch {
    pub fn new(are_forks_reported: bool) -> Self {
        ChildSearch {
            next_look: Instant::now(),
            state: if are_forks_reported { State::Once } else { State::Always },
        }
    }

    /// The descendants of the `followed` processes that should be followed too, each with its parent.
    pub fn sweep(&mut self, followed: impl Iterator<Item = u32>) -> Vec<(u32, u32)> {
        if matches!(self.state, State::Done) || Instant::now() < self.next_look {
            return Vec::new();
        }
        self.next_look = Instant::now() + INTERVAL;
        let mut found = proc::descendants(&followed.collect::<Vec<_>>()).unwrap_or_default();
        match &self.state {
            State::Always | State::Done => {}
            State::Once if found.is_empty() => self.state = State::Done,
            State::Once => self.state = State::Confirming(std::mem::take(&mut found)),
            State::Confirming(earlier) => {
                // A child of a process that is not followed is never reported either.
                found.retain(|it| earlier.iter().any(|&(pid, _)| pid == it.0 || pid == it.1));
                self.state = State::Done;
            }
        }
        found
    }
}
