//! Which calls a report is about.

use cuspy_format::Tid;
use wildmatch::WildMatch;

use super::Window;
use crate::timeline::Process;

/// A call must pass every part. An empty list lets every call pass.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Its process.
    pub pids: Vec<u32>,
    /// Its process's rank.
    pub ranks: Vec<u32>,
    /// Its thread.
    pub tids: Vec<u32>,
    /// Patterns for its name or symbol, with `*` and `?`.
    pub calls: Vec<String>,
    /// The time to cover. Of a call that lies across either end, the part inside counts.
    pub window: Window,
}

impl Filter {
    /// Whether a process passes `pids` and `ranks`.
    #[doc(hidden)]
    pub fn takes_process(&self, process: &Process) -> bool {
        (self.pids.is_empty() || self.pids.contains(&process.pid))
            && (self.ranks.is_empty() || process.rank().is_some_and(|it| self.ranks.contains(&it.rank)))
    }

    #[inline]
    pub(super) fn takes_thread(&self, Tid(tid): Tid) -> bool {
        self.tids.is_empty() || self.tids.contains(&tid)
    }

    pub(super) fn takes_call(&self, names: &[&str]) -> bool {
        let matches = |pattern: &String| names.iter().any(|name| WildMatch::new(pattern).matches(name));
        self.calls.is_empty() || self.calls.iter().any(matches)
    }
}
