//! Fits a verdict on one screen, with the stacks above it, so that the verdict is what a person sees last.

use unicode_width::UnicodeWidthStr;

use super::verdict::Style;
use crate::snapshot::View;

const LINES: usize = 40;
const COLUMNS: usize = 120;
/// Stacks are shown only if there is room for this many of their lines.
const FEWEST_STACK_LINES: usize = 6;

/// How much of each thing is shown.
#[derive(Clone, Copy)]
pub struct Room {
    /// Processes and jobs in full. The rest are summed up.
    pub blocks: usize,
    /// A job's groups of ranks, and its ranks in full.
    pub groups: usize,
    pub ranks: usize,
    /// A finding's lines of evidence, and a process's remarks.
    pub evidence: usize,
    pub remarks: usize,
    pub blind_spots: usize,
}

const ALL: usize = usize::MAX;
const EVERYTHING: Room =
    Room { blocks: ALL, groups: ALL, ranks: ALL, evidence: ALL, remarks: ALL, blind_spots: ALL };
/// From the most to the least.
const ROOMS: [Room; 6] = [
    Room { blocks: 12, groups: 12, ranks: 3, blind_spots: 8, ..EVERYTHING },
    Room { blocks: 3, groups: 12, ranks: 2, blind_spots: 4, ..EVERYTHING },
    Room { blocks: 2, groups: 8, ranks: 1, blind_spots: 3, ..EVERYTHING },
    Room { blocks: 1, groups: 6, ranks: 1, blind_spots: 2, ..EVERYTHING },
    Room { blocks: 1, groups: 4, ranks: 1, evidence: 6, remarks: 1, blind_spots: 1 },
    Room { blocks: 1, groups: 3, ranks: 0, evidence: 3, remarks: 0, blind_spots: 1 },
];

/// Gives the fullest `verdict` that fits, after as much of `stacks` as there is room for. `-v` shows all of both.
pub fn fit(style: Style, stacks: &str, verdict: impl Fn(Room, Style) -> String) -> String {
    let stacks = stacks.trim_start_matches('\n');
    if style.threads == Some(View::Full) {
        return [stacks, &verdict(EVERYTHING, style)].join(if stacks.is_empty() { "" } else { "\n" });
    }
    let height = |room| verdict(room, Style { width: Some(COLUMNS), colour: false, ..style }).lines().count();
    let room = ROOMS.into_iter().find(|&room| height(room) <= LINES).unwrap_or(ROOMS[ROOMS.len() - 1]);
    let mut left = LINES.saturating_sub(height(room) + 2);
    let fits = |line: &&str| {
        let needed = line.width().div_ceil(COLUMNS).max(1);
        let does_fit = needed <= left;
        left = left.saturating_sub(needed);
        does_fit
    };
    let shown: Vec<_> = stacks.lines().take_while(fits).collect();
    let text = verdict(room, Style { width: style.width.map(|width| width.min(COLUMNS)), ..style });
    match shown.len() {
        0 => text,
        count if count == stacks.lines().count() => format!("{stacks}\n{text}"),
        1..FEWEST_STACK_LINES => text,
        _ => format!("{}\n  ... -v shows the rest\n\n{text}", shown.join("\n").trim_end()),
    }
}
