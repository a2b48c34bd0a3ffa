//! Decides which tables a call of a selected process belongs in.

use std::mem::discriminant;

use cuspy_format::catalogue::{Api, Op};

use crate::event::{Event, FunctionId, Nanos};
use crate::output::sightings::unprobed_calls;
use crate::report::advice::Adviser;
use crate::report::calls::Calls;
use crate::report::copies::{self, Copies};
use crate::report::errors::Errors;
use crate::report::functions::{Taken, Traits};
use crate::report::gaps::{Gap, Gaps, Last, Until};
use crate::report::kernels::Kernels;
use crate::report::memory::Memory;
use crate::report::processes::{Followed, MAX_LISTED, ProcessRow};
use crate::report::sites::{Sites, label};
use crate::report::unfinished::{Unfinished, UnfinishedRow};
use crate::report::{Filter, Report};
use crate::snapshot::Stack;
use crate::timeline::{Call, Outcome, Timeline};

#[derive(Default)]
pub struct Tables {
    pub filter: Filter,
    /// When the present trace began, on the report's clock.
    offset: Nanos,
    /// Those of the present trace, by id.
    functions: Vec<Option<Traits>>,
    /// Whether the present trace has calls that launch kernels and are no launches themselves.
    has_collectives: bool,
    sites: Sites,
    processes: Vec<ProcessRow>,
    unlisted_processes: u64,
    calls: Calls,
    unfinished: Unfinished,
    kernels: Kernels,
    copies: Copies,
    memory: Memory,
    gaps: Gaps,
    errors: Errors,
    adviser: Adviser,
}

#[inline]
fn traits(functions: &[Option<Traits>], id: FunctionId) -> Option<&Traits> {
    functions.get(usize::from(id.0))?.as_ref()
}

impl Tables {
    pub fn new(filter: Filter) -> Self {
        Tables { filter, ..Tables::default() }
    }

    pub fn begin_trace(&mut self, offset: Nanos) {
        (self.offset, self.has_collectives) = (offset, false);
        self.functions.clear();
        self.sites.begin_trace();
        self.kernels.begin_trace();
    }

    /// A moment of the present trace, on the report's clock.
    #[inline]
    pub fn on_clock(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.offset)
    }

    pub fn define(&mut self, timeline: &Timeline, id: FunctionId) {
        let (index, function) = (usize::from(id.0), timeline.dictionary.function(id));
        self.has_collectives |= matches!(function.op, Op::Collective(_));
        self.functions.resize(self.functions.len().max(index + 1), None);
        self.functions[index].get_or_insert_with(|| {
            let is_selected = self.filter.takes_call(&[&function.name, &function.symbol]);
            Traits::new(function, self.calls.row_of(function), is_selected)
        });
    }

    #[inline]
    pub fn enter(
        &mut self,
        timeline: &Timeline,
        followed: &mut Followed,
        event: &Event,
        function: FunctionId,
    ) {
        let function = traits(&self.functions, function).filter(|function| function.is_selected);
        if let Some(&Traits { row, .. }) = function.filter(|_| self.filter.takes_thread(event.tid)) {
            followed.has_matched |= self.on_clock(event.time) < self.filter.window.to;
            self.end_gap(timeline, followed, event.time, Until::Call(row));
            followed.activity.enter();
        }
    }

    /// `callers` is what a snapshot showed of the call.
    #[inline]
    pub fn leave(
        &mut self,
        timeline: &Timeline,
        followed: &mut Followed,
        call: &Call,
        callers: Option<Stack>,
    ) {
        let Some(function) = traits(&self.functions, call.function) else { return };
        // OpenCL's releases have no result.
        let is_done =
            function.has_succeeded(call) || call.outcome == Outcome::Unprobed && function.api == Api::OpenCl;
        if call.counted && is_done && may_change_memory(function.op) {
            followed.pinned.add(call, function);
            self.plot(timeline, followed);
        }
        if !function.is_selected || !self.filter.takes_thread(call.tid) {
            return;
        }
        followed.activity.leave(Last { end: call.end, tid: call.tid, function: function.row });
        let is_timed = matches!(call.outcome, Outcome::Returned(_) | Outcome::Unfinished);
        let end = if is_timed { call.end } else { call.start };
        let Some((start, duration)) = self.filter.clip(self.on_clock(call.start), self.on_clock(end)) else {
            return;
        };
        let (is_outermost, is_counted) = self.standing(timeline, call, function.op);
        let site = self.sites.of_id(&timeline.dictionary, call.site);
        let taken =
            Taken { call, function, start, duration: is_timed.then_some(duration), is_outermost, site };

        self.calls.add(&taken);
        followed.row.calls += 1;
        followed.row.total_ns = followed.row.total_ns.saturating_add(if is_outermost { duration } else { 0 });
        if is_outermost && call.outcome == Outcome::Unfinished {
            self.unfinished.add(UnfinishedRow {
                who: followed.row.who.clone(),
                tid: call.tid,
                name: self.calls.name(function.row).into(),
                start_ns: start,
                duration_ns: duration,
                from_snapshots: false,
                site: callers.as_ref().and_then(label),
            });
        }
        match (call.outcome, function.op) {
            (Outcome::Returned(result), _) if !function.api.is_success(result) => {
                self.errors.add(&taken, result)
            }
            _ if !is_counted => {}
            (_, Op::Launch | Op::LaunchGraph) => self.kernels.add(&taken, &timeline.dictionary),
            (_, Op::Copy(_) | Op::Memset(_)) => {
                let kind = copies::Kind::of(&taken, |at| followed.pinned.memory_at(at, timeline, call.pid));
                self.copies.add(&taken, kind);
                self.adviser.add_copy(&taken, kind);
            }
            (Outcome::Returned(_), Op::Allocate(kind)) => {
                self.memory.add(&taken, kind);
                self.adviser.add_repeat(&taken, &mut followed.loops);
            }
            (_, Op::Free(_) | Op::SyncDevice | Op::SyncStream | Op::SyncEvent) => {
                self.adviser.add_repeat(&taken, &mut followed.loops)
            }
            _ => {}
        }
    }

    /// Whether no call that passes the filter encloses this one, and whether none does that does the same thing.
    /// The kernel that a collective launches is a kernel like any other.
    #[inline]
    fn standing(&self, timeline: &Timeline, call: &Call, op: Op) -> (bool, bool) {
        if call.depth == 0 || self.filter.calls.is_empty() && !(self.has_collectives && op == Op::Launch) {
            return (call.depth == 0, call.counted);
        }
        let thread = timeline.process(call.pid).and_then(|process| process.threads.get(&call.tid));
        let Some(frames) = thread.and_then(|thread| thread.frames.get(..call.depth)) else {
            return (false, call.counted);
        };
        let enclosing = frames.iter().filter_map(|frame| traits(&self.functions, frame.function));
        let mut selected = enclosing.filter(|function| function.is_selected).peekable();
        let is_outermost = selected.peek().is_none();
        (is_outermost, call.counted || selected.all(|outer| discriminant(&outer.op) != discriminant(&op)))
    }

    /// Notes how much a process holds now.
    pub fn plot(&self, timeline: &Timeline, followed: &mut Followed) {
        let held = timeline.process(followed.row.who.pid).map_or(0, |process| process.ledger.held());
        if !followed.is_settled && held != followed.row.history.held() {
            followed.row.history.set(self.on_clock(timeline.now).min(self.filter.window.to), held);
        }
    }

    #[inline]
    fn end_gap(&mut self, timeline: &Timeline, followed: &mut Followed, time: Nanos, until: Until) {
        let Some(after) = followed.activity.quiet_since() else { return };
        let Some((start, duration @ 1..)) = self.filter.clip(self.on_clock(after.end), self.on_clock(time))
        else {
            return;
        };
        followed.row.gap_ns = followed.row.gap_ns.saturating_add(duration);
        self.gaps.offer(until, duration, || {
            let snapshot = timeline.process(followed.row.who.pid).and_then(|it| it.observed.latest.as_ref());
            let snapshot = snapshot.filter(|snapshot| (after.end..=time).contains(&snapshot.time_ns));
            let stack = snapshot.and_then(|snapshot| snapshot.thread(after.tid)?.stack.as_ref());
            Gap {
                who: followed.row.who.clone(),
                start,
                duration,
                after,
                until,
                held: followed.row.history.held(),
                is_doubtful: followed.activity.is_doubtful,
                site: stack.and_then(|stack| self.sites.of_stack(stack)),
            }
        });
    }

    /// Adds up what a process holds, once it or the time that is covered has ended.
    pub fn settle(&mut self, timeline: &Timeline, followed: &mut Followed) {
        let (row, now) = (&mut followed.row, self.on_clock(timeline.now));
        if std::mem::replace(&mut followed.is_settled, true)
            || !followed.has_matched
            || now < self.filter.window.from
        {
            return;
        }
        row.held_bytes = row.history.held();
        row.history.set(now.min(self.filter.window.to), row.held_bytes);
        row.peak_bytes = row.history.bytes.iter().copied().max().unwrap_or(0);
        if let Some(process) = timeline.process(row.who.pid) {
            self.memory.settle(&process.ledger, row.peak_bytes, &timeline.dictionary, &mut self.sites);
        }
    }

    /// A process has ended, or its trace has.
    pub fn retire(&mut self, timeline: &Timeline, mut followed: Followed, until: Until) {
        let now = self.on_clock(timeline.now);
        for call in timeline.process(followed.row.who.pid).map(unprobed_calls).unwrap_or_default() {
            let is_taken = self.filter.takes_thread(call.tid) && self.filter.takes_call(&[&call.name]);
            let covered = self.filter.clip(self.on_clock(call.since), now).filter(|_| is_taken);
            let Some((start_ns, duration_ns)) = covered else { continue };
            (followed.has_matched, followed.activity.is_doubtful) = (true, true);
            let (who, tid, site) = (followed.row.who.clone(), call.tid, label(&call.callers));
            let name = call.name;
            self.unfinished.add(UnfinishedRow {
                who,
                tid,
                name,
                start_ns,
                duration_ns,
                from_snapshots: true,
                site,
            });
        }
        self.end_gap(timeline, &mut followed, timeline.now, until);
        self.settle(timeline, &mut followed);
        followed.row.exited = until == Until::Exit;
        if !followed.has_matched || now < self.filter.window.from {
            return;
        }
        if self.processes.len() < MAX_LISTED {
            self.processes.push(followed.row);
        } else {
            self.unlisted_processes += 1;
        }
    }

    pub fn finish(mut self, report: Report) -> Report {
        let mut notes = Vec::from_iter(self.sites.note());
        if self.unlisted_processes > 0 {
            let more = self.unlisted_processes;
            notes.push(format!("{MAX_LISTED} processes are listed; the other tables cover {more} more"));
        }
        self.processes.sort_by_key(|row| (row.who.rank.unwrap_or(u32::MAX), row.who.trace, row.who.pid));
        let (calls, total_ns) = self.calls.finish(&mut notes);
        Report {
            total_ns,
            processes: self.processes,
            calls,
            unfinished: self.unfinished.finish(&mut notes),
            kernels: self.kernels.finish(&self.sites, &mut notes),
            copies: self.copies.finish(),
            memory: self.memory.finish(&self.sites, &mut notes),
            gaps: self.gaps.finish(&self.calls, &self.sites),
            errors: self.errors.finish(&self.calls, &self.sites, &mut notes),
            advice: self.adviser.finish(&self.calls, &self.sites, &mut notes),
            notes,
            ..report
        }
    }
}

/// It names the frequent calls that cannot, so that a new kind of call is looked at.
#[inline]
fn may_change_memory(op: Op) -> bool {
    use Op::*;
    !matches!(
        op,
        Launch
            | Copy(_)
            | Memset(_)
            | SyncStream
            | SyncEvent
            | QueryStream
            | QueryEvent
            | RecordEvent
            | Other
    )
}
