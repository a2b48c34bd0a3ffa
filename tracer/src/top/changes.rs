//! The times in a trace at which any process's verdict changes.

use crate::diagnose::{Verdict, diagnose};
use crate::event::Nanos;
use crate::timeline::Timeline;

const MAX_CHANGES: usize = 8192;

/// One change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub time: Nanos,
    /// The worst verdict from then on.
    pub worst: Option<Verdict>,
}

impl Change {
    fn is_trouble(&self) -> bool {
        self.worst.is_some_and(Verdict::is_trouble)
    }
}

/// The changes in as much of a trace as has been read.
#[derive(Default)]
pub struct Changes {
    /// By time. The first is when the first process appears.
    pub list: Vec<Change>,
    /// Whether the list has been full, and has lost changes.
    pub is_thinned: bool,
    /// When the timeline was last judged, and with what result.
    judged: Option<Nanos>,
    verdicts: Vec<(u32, Verdict)>,
}

impl Changes {
    /// Whether the timeline should be judged at `now`. The interval grows with the time into the trace, up to a quarter
    /// of the stall threshold.
    pub fn is_due(&self, now: Nanos, stall: Nanos) -> bool {
        self.judged.is_none_or(|judged| now.saturating_sub(judged) > (now / 10_000).min(stall / 4))
    }

    /// Judges the timeline, and says whether any verdict has changed.
    pub fn judge(&mut self, timeline: &Timeline, stall: Nanos) -> bool {
        let reports = diagnose(timeline, stall).processes;
        let mut verdicts: Vec<_> = reports.iter().map(|report| (report.pid, report.verdict)).collect();
        verdicts.sort_by_key(|(pid, _)| *pid);
        self.judged = Some(timeline.now);
        let is_change = verdicts != self.verdicts;
        if is_change {
            self.verdicts = verdicts;
            self.add(Change { time: timeline.now, worst: reports.first().map(|report| report.verdict) });
        }
        is_change
    }

    /// A full list first loses the changes that neither begin nor end trouble, and then every second spell of trouble.
    fn add(&mut self, change: Change) {
        self.list.pop_if(|last| last.time == change.time);
        if self.list.len() == MAX_CHANGES {
            self.is_thinned = true;
            self.list.dedup_by_key(|change| change.is_trouble());
            if self.list.len() > MAX_CHANGES / 2 {
                self.list = self.list.chunks(2).step_by(2).flatten().copied().collect();
            }
        }
        self.list.push(change);
    }

    pub fn after(&self, time: Nanos) -> Option<Nanos> {
        self.list.get(self.list.partition_point(|change| change.time <= time)).map(|change| change.time)
    }

    pub fn before(&self, time: Nanos) -> Option<Nanos> {
        self.list[..self.list.partition_point(|change| change.time < time)].last().map(|change| change.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_keeps_the_trouble() {
        let mut changes = Changes::default();
        for time in 0..10 * MAX_CHANGES as u64 {
            let calm = [Verdict::Progressing, Verdict::Unknown][time as usize % 2];
            changes.add(Change { time, worst: Some(if time == 77 { Verdict::Blocked } else { calm }) });
        }
        assert!(changes.list.len() <= MAX_CHANGES && changes.is_thinned);
        assert_eq!([changes.after(0), changes.after(77), changes.before(77)], [Some(77), Some(78), Some(0)]);
    }

    #[test]
    fn endless_troubles_are_bounded_too() {
        let mut changes = Changes::default();
        for time in 0..10 * MAX_CHANGES as u64 {
            changes.add(Change { time, worst: Some([Verdict::Idle, Verdict::Blocked][time as usize % 2]) });
            assert!(changes.list.len() <= MAX_CHANGES);
        }
    }
}
