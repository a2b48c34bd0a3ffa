//! What the recorder tells the user, while it records, about details that it cannot keep.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use super::names::{MAX_NAME_BYTES, MAX_NAMES};
use super::sites::TIERS;
use crate::units::bytes;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// New call sites go into this one of the [`TIERS`], since those before it are full.
    SitesShortened {
        tier: usize,
    },
    SitesMissed,
    NamesFull,
    HandlesEvicted,
    /// cuspy failed at something, for a reason of its own.
    Failed {
        what: &'static str,
        why: String,
    },
}

impl Display for Warning {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Warning::SitesShortened { tier } => {
                write!(f, "the trace has {} call sites, so further ones ", TIERS[tier - 1].sites)?;
                match TIERS[*tier].frames {
                    0 => f.write_str("are summed up as one"),
                    1 => f.write_str("are summed up by their innermost frame"),
                    frames => write!(f, "are summed up by their innermost {frames} frames"),
                }
            }
            Warning::SitesMissed => f.write_str(
                "some calls have no call site, since unwinding fell behind: calls come too fast, or the target's \
                 files are slow to read",
            ),
            Warning::NamesFull => write!(
                f,
                "the trace has reached {MAX_NAMES} kernel names or {} of them, so further kernels share one name",
                bytes(MAX_NAME_BYTES as u64)
            ),
            Warning::HandlesEvicted => f.write_str(
                "a process has loaded too many kernels, so the names of those that it has not launched for longest \
                 are forgotten",
            ),
            Warning::Failed { what, why } => write!(f, "{what}: {why}"),
        }
    }
}

/// Collects warnings, and hands each out once.
#[derive(Default)]
pub struct Warnings {
    seen: BTreeSet<Warning>,
    new: Vec<Warning>,
}

impl Warnings {
    /// A failure's text can differ from process to process, and a capture can run for months.
    const MAX_SEEN: usize = 64;

    pub fn add(&mut self, warning: Warning) {
        let has_room = self.seen.len() < Self::MAX_SEEN || !matches!(warning, Warning::Failed { .. });
        if has_room && self.seen.insert(warning.clone()) {
            self.new.push(warning);
        }
    }

    /// The warnings that were added for the first time since the last call.
    pub fn take_new(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.new)
    }
}
