//! Makes a report: the analysis's sums in words, with the blind spots of each trace.

use cuspy_analysis::sums;
use cuspy_format::Instant;

use super::{
    Advice, CallRow, CopyRow, ErrorRow, Filter, GapRow, KernelRow, MemoryRow, Profile, Report, UnfinishedRow,
    wording,
};
use crate::diagnose::{Blind, blind_spots};
use crate::event::{Event, Fact, Header};
use crate::job::Placement;
use crate::timeline::Timeline;

/// A note counts the blind spots beyond this many.
const MAX_BLIND_SPOTS: usize = 256;

/// Makes a report. Give it each trace with [`Fold::begin_trace`], and then every event of that trace.
pub struct Fold {
    sums: sums::Fold,
    blind_spots: Vec<Blind>,
    unlisted_blind_spots: usize,
}

impl Fold {
    /// A fold that has seen no trace.
    pub fn new(filter: Filter) -> Self {
        Fold { sums: sums::Fold::new(filter), blind_spots: Vec::new(), unlisted_blind_spots: 0 }
    }

    /// The events that follow belong to this trace.
    pub fn begin_trace(&mut self, path: &str, header: &Header, placement: Placement) {
        self.sums.begin_trace(path, header, placement);
    }

    /// Takes in an event. `timeline` has already taken it in.
    #[inline]
    pub fn add(&mut self, timeline: &Timeline, event: &Event) {
        self.sums.add(timeline, event);
        if let Some(Fact::End(_)) = event.as_fact() {
            self.add_blind_spots(timeline);
        }
    }

    fn add_blind_spots(&mut self, timeline: &Timeline) {
        let is_selected = |pid| timeline.process(pid).is_none_or(|it| self.sums.filter().takes_process(it));
        let on_shared_clock = |time| self.sums.on_shared_clock(Instant(time)).0;
        let spots = blind_spots(timeline, timeline.header.stall_ns);
        for spot in spots.into_iter().filter(|spot| spot.pid.is_none_or(is_selected)) {
            if self.blind_spots.len() < MAX_BLIND_SPOTS {
                let (from_ns, until_ns) =
                    (spot.from_ns.map(on_shared_clock), spot.until_ns.map(on_shared_clock));
                self.blind_spots.push(Blind { from_ns, until_ns, ..spot });
            } else {
                self.unlisted_blind_spots += 1;
            }
        }
    }

    /// The report on all the traces.
    pub fn finish(self) -> Report {
        self.finish_with_profile().0
    }

    /// The sums, without the words of a report.
    #[doc(hidden)]
    pub fn into_sums(self) -> sums::Summary {
        self.sums.finish()
    }

    /// As [`Self::finish`], with the tables that a [`Report`] cannot hold.
    #[doc(hidden)]
    pub fn finish_with_profile(self) -> (Report, Profile) {
        let sums = self.sums.finish();
        let mut notes: Vec<_> = sums.notes.into_iter().map(wording::note).collect();
        if self.unlisted_blind_spots > 0 {
            let all = MAX_BLIND_SPOTS + self.unlisted_blind_spots;
            notes.push(format!("of {all} blind spots, the first {MAX_BLIND_SPOTS} are listed"));
        }
        let report = Report {
            schema: 1,
            traces: sums.traces,
            from_ns: sums.from.0,
            to_ns: sums.to.0,
            total_ns: sums.total_ns,
            lost_events: sums.lost_events,
            processes: sums.processes,
            calls: sums.calls.into_iter().map(|calls| CallRow::new(calls, sums.total_ns)).collect(),
            unfinished: sums.unfinished.into_iter().map(UnfinishedRow::new).collect(),
            kernels: KernelRow::all(sums.kernels),
            copies: sums.copies.into_iter().map(CopyRow::new).collect(),
            memory: sums.memory.into_iter().map(MemoryRow::new).collect(),
            gaps: sums.gaps.into_iter().map(GapRow::new).collect(),
            errors: sums.errors.into_iter().map(ErrorRow::new).collect(),
            advice: sums.advice.into_iter().map(Advice::new).collect(),
            notes,
            blind_spots: self.blind_spots,
            threads_named: sums.threads_named.into_iter().map(|(tid, pid)| (tid.0, pid.0)).collect(),
            left_out: sums.left_out,
        };
        (report, Profile::new(sums.profile))
    }
}
