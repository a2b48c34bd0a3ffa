//! What a command says, on standard error, about the traces that it reads.

use std::collections::BTreeSet;
use std::path::Path;

use cuspy::file::{Skipped, Unknown};
use cuspy::timeline::Timeline;
use cuspy::units::count;

use crate::cli::say;

/// The most notices of one kind, and the most items in one notice.
const MAX_LISTED: usize = 8;

/// Prints a bounded number of these notices.
pub fn say_each(notices: &[String]) {
    notices.iter().take(MAX_LISTED).for_each(|notice| say(format_args!("note: {notice}")));
    if notices.len() > MAX_LISTED {
        say(format_args!("note: likewise for {}", count((notices.len() - MAX_LISTED) as u64, "more file")));
    }
}

/// What was skipped or summed up in the traces of one command, which gets one notice however many traces there are.
#[derive(Default)]
pub struct Omissions {
    paths: BTreeSet<String>,
    skipped: BTreeSet<Unknown>,
    summed_up: BTreeSet<String>,
}

impl Omissions {
    /// Adds what reading the trace at `path` has left out. A trace may be added more than once.
    pub fn add(&mut self, path: &Path, skipped: &Skipped, timeline: &Timeline) {
        if skipped.is_empty() && timeline.limits_reached().len() == 0 {
            return;
        }
        self.paths.insert(path.display().to_string());
        self.skipped.extend(skipped.iter().map(|(unknown, _)| unknown.clone()));
        self.summed_up.extend(timeline.limits_reached().map(|limit| limit.to_string()));
    }

    /// The notice, if anything was left out.
    pub fn notice(&self) -> Option<String> {
        let first = self.paths.first()?;
        let place = match self.paths.len() - 1 {
            0 => first.clone(),
            others => format!("{first} and {}", count(others as u64, "other trace")),
        };
        let mut parts = Vec::new();
        if !self.skipped.is_empty() {
            let mut listed: Vec<_> = self.skipped.iter().take(MAX_LISTED).map(Unknown::to_string).collect();
            if self.skipped.len() > MAX_LISTED {
                listed.push(format!("and {} more", self.skipped.len() - MAX_LISTED));
            }
            parts.push(format!("skipped what only a newer cuspy knows: {}", listed.join(", ")));
        }
        parts.extend(self.summed_up.iter().cloned());
        Some(format!("warning: in {place}, {}", parts.join("; ")))
    }
}
