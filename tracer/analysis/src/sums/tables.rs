//! Decides which tables a call of a selected process belongs in.

use std::mem::discriminant;

use cuspy_format::catalogue::{Api, Op, base_name};
use cuspy_format::event::{Event, FunctionId, Nanos, SiteId};
use cuspy_format::snapshot::Stack;
use cuspy_format::{Instant, Pid, Tid};

use super::advice::Advice;
use super::calls::{CallSums, Calls, FunctionIndex};
use super::copies::{Copies, CopyKind};
use super::errors::Errors;
use super::functions::{FunctionInfo, SelectedCall};
use super::gaps::{self, Gap, GapEnd, Gaps, LastCall};
use super::in_flight::unprobed_calls;
use super::kernels::Kernels;
use super::memory::Memory;
use super::processes::{LiveProcess, MAX_LISTED, ProcessRow};
use super::profile::{Clock, ProfileTables};
use super::sites::{CallSite, Sites};
use super::unfinished::{Unfinished, UnfinishedCall, UnfinishedFunction};
use super::{Filter, Note, Summary};
use crate::timeline::{Call, Outcome, Timeline};

#[derive(Default)]
pub struct Tables {
    pub filter: Filter,
    /// When the present trace began, on the clock that all the traces share.
    offset: Nanos,
    /// The functions of the present trace, by id.
    functions: Vec<Option<FunctionInfo>>,
    /// Whether the present trace has collectives, which launch kernels without being launches themselves.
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
    advice: Advice,
    profile: ProfileTables,
}

/// The part of an interval that lies in the filter's window, on the shared clock.
#[derive(Clone, Copy)]
struct Span {
    start: Instant,
    duration: Nanos,
}

/// How a call stands among the enclosing calls that pass the filter.
struct Nesting {
    /// No such call encloses it.
    is_outermost: bool,
    /// No such call does the same thing, as `cudaMalloc` does around `cuMemAlloc`.
    is_counted: bool,
}

#[inline]
fn function_info(functions: &[Option<FunctionInfo>], id: FunctionId) -> Option<&FunctionInfo> {
    functions.get(usize::from(id.0))?.as_ref()
}

impl Tables {
    pub fn new(filter: Filter) -> Self {
        Tables { filter, ..Tables::default() }
    }

    pub fn begin_trace(&mut self, offset: Nanos) {
        self.offset = offset;
        self.has_collectives = false;
        self.functions.clear();
        self.sites.begin_trace();
        self.kernels.begin_trace();
    }

    /// Moves a moment of the present trace to the clock that all the traces share.
    #[inline]
    pub fn on_shared_clock(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.offset)
    }

    /// The part of an interval of the present trace that lies in the filter's window, if any does.
    #[inline]
    fn clip(&self, start: Nanos, end: Nanos) -> Option<Span> {
        let part = self.filter.window.clip(self.on_shared_clock(start), self.on_shared_clock(end), false)?;
        Some(Span { start: Instant(part.start), duration: part.end - part.start })
    }

    pub fn define(&mut self, timeline: &Timeline, id: FunctionId) {
        let (position, function) = (usize::from(id.0), timeline.dictionary.function(id));
        self.has_collectives |= matches!(function.op, Op::Collective(_));
        self.functions.resize(self.functions.len().max(position + 1), None);
        self.functions[position].get_or_insert_with(|| {
            let is_selected = self.filter.takes_call(&[&function.name, &function.symbol]);
            FunctionInfo::new(function, self.calls.index_of(function), is_selected)
        });
    }

    pub fn forget_sites(&mut self, ids: &[SiteId]) {
        self.sites.forget(ids);
    }

    #[inline]
    pub fn enter(&mut self, timeline: &Timeline, process: &mut LiveProcess, event: &Event, id: FunctionId) {
        let Some(function) = function_info(&self.functions, id) else { return };
        if !function.is_selected || !self.filter.takes_thread(Tid(event.tid)) {
            return;
        }
        process.has_matched |= self.on_shared_clock(event.time) < self.filter.window.to;
        self.end_gap(timeline, process, event.time, GapEnd::Call(function.index));
        process.activity.enter();
    }

    /// `callers` is the stack that a snapshot showed during the call.
    #[inline]
    pub fn leave(
        &mut self,
        timeline: &Timeline,
        process: &mut LiveProcess,
        call: &Call,
        callers: Option<&Stack>,
    ) {
        let Some(function) = function_info(&self.functions, call.function) else { return };
        if function.may_change_memory && call.counted {
            // The returns of OpenCL's releases are not probed.
            let is_release = call.outcome == Outcome::Unprobed && function.api == Api::OpenCl;
            if function.has_succeeded(call) || is_release {
                process.pinned.add(call, function);
                self.record_held_memory(timeline, process);
            }
        }
        let tid = Tid(call.tid);
        if !function.is_selected || !self.filter.takes_thread(tid) {
            return;
        }
        process.activity.leave(LastCall { end: call.end, tid, function: function.index });
        let is_timed = matches!(call.outcome, Outcome::Returned(_) | Outcome::Unfinished);
        let Some(Span { start, duration }) =
            self.clip(call.start, if is_timed { call.end } else { call.start })
        else {
            return;
        };
        let Nesting { is_outermost, is_counted } = self.nesting(timeline, call, function.op);
        let site = match callers.filter(|_| call.site.is_none()) {
            Some(callers) => self.sites.of_stack(callers),
            None => self.sites.of_id(&timeline.dictionary, call.site),
        };
        let selected = SelectedCall {
            call,
            function,
            start,
            duration: is_timed.then_some(duration),
            is_outermost,
            site,
        };

        self.calls.add(&selected);
        process.row.calls += 1;
        if is_outermost {
            process.row.total_ns = process.row.total_ns.saturating_add(duration);
            self.profile.add_call(timeline, &mut process.profile, &selected, &mut self.sites);
        }
        if is_outermost && call.outcome == Outcome::Unfinished {
            self.unfinished.add(UnfinishedCall {
                process: process.row.who.clone(),
                tid,
                function: UnfinishedFunction::Probed(self.calls.function(function.index)),
                start,
                duration,
                site: callers.and_then(CallSite::of),
            });
        }
        match (call.outcome, function.op) {
            (Outcome::Returned(result), _) if !function.api.is_success(result) => {
                self.errors.add(&selected, result)
            }
            _ if !is_counted => {}
            (_, Op::Launch | Op::LaunchGraph) => self.kernels.add(&selected, &timeline.dictionary),
            (_, Op::Copy(_) | Op::Memset(_)) => {
                let memory_at = |address| process.pinned.memory_at(address, timeline, Pid(call.pid));
                let kind = CopyKind::of(&selected, memory_at);
                self.copies.add(&selected, kind);
                self.advice.add_copy(&selected, kind);
            }
            (Outcome::Returned(_), Op::Allocate(kind)) => {
                self.memory.add(&selected, kind);
                self.advice.add_repeatable(&selected, &mut process.loops);
            }
            (_, Op::Free(_) | Op::SyncDevice | Op::SyncStream | Op::SyncEvent) => {
                self.advice.add_repeatable(&selected, &mut process.loops)
            }
            _ => {}
        }
    }

    pub fn clock(&self) -> Clock {
        Clock { offset: self.offset, window: self.filter.window }
    }

    /// Takes a tick that carries a sample or an annotation.
    pub fn add_tick(&mut self, timeline: &Timeline, process: &mut LiveProcess, event: &Event) {
        if self.filter.takes_thread(Tid(event.tid)) {
            let clock = self.clock();
            self.profile.add_tick(timeline, &mut process.profile, event, clock, &mut self.sites);
        }
    }

    /// The timeline's own answer holds, except that a filter may hide the enclosing calls, and that the kernel which a
    /// collective launches is counted like any other kernel.
    #[inline]
    fn nesting(&self, timeline: &Timeline, call: &Call, op: Op) -> Nesting {
        if call.depth == 0 || self.filter.calls.is_empty() && !(self.has_collectives && op == Op::Launch) {
            return Nesting { is_outermost: call.depth == 0, is_counted: call.counted };
        }
        let thread = timeline.process(call.pid).and_then(|process| process.threads.get(&call.tid));
        let Some(frames) = thread.and_then(|thread| thread.frames.get(..call.depth)) else {
            return Nesting { is_outermost: false, is_counted: call.counted };
        };
        let enclosing = frames.iter().filter_map(|frame| function_info(&self.functions, frame.function));
        let mut selected = enclosing.filter(|function| function.is_selected).peekable();
        Nesting {
            is_outermost: selected.peek().is_none(),
            is_counted: call.counted || selected.all(|outer| discriminant(&outer.op) != discriminant(&op)),
        }
    }

    /// Adds the memory that a process holds now to its history.
    pub fn record_held_memory(&self, timeline: &Timeline, process: &mut LiveProcess) {
        let held = timeline.process(process.pid().0).map_or(0, |process| process.ledger.held());
        if !process.is_memory_final && held != process.row.history.held() {
            process.row.history.set(self.on_shared_clock(timeline.now).min(self.filter.window.to), held);
        }
    }

    #[inline]
    fn end_gap(
        &mut self,
        timeline: &Timeline,
        process: &mut LiveProcess,
        time: Nanos,
        end: GapEnd<FunctionIndex>,
    ) {
        let Some(span) = process.activity.idle_after().and_then(|last| self.clip(last.end, time)) else {
            return;
        };
        process.row.gap_ns = process.row.gap_ns.saturating_add(span.duration);
        // The gap after a process's last call is listed however short it is.
        let shortest = if matches!(end, GapEnd::Call(_)) { gaps::SHORTEST_LISTED } else { 1 };
        if span.duration >= shortest {
            self.offer_gap(timeline, process, span, time, end);
        }
    }

    #[cold]
    fn offer_gap(
        &mut self,
        timeline: &Timeline,
        process: &LiveProcess,
        span: Span,
        time: Nanos,
        end: GapEnd<FunctionIndex>,
    ) {
        let Some(last) = process.activity.idle_after() else { return };
        self.gaps.offer(end, span.duration, || {
            let snapshot = timeline.process(process.pid().0).and_then(|it| it.observed.latest.as_ref());
            let snapshot = snapshot.filter(|snapshot| (last.end..=time).contains(&snapshot.time_ns));
            let stack = snapshot.and_then(|snapshot| snapshot.thread(last.tid.0)?.stack.as_ref());
            let sampled =
                process.profile.main_site(last.tid, span.start.0, span.start.0.saturating_add(span.duration));
            let site = sampled.or_else(|| self.sites.of_stack(stack?));
            Gap {
                process: process.row.who.clone(),
                start: span.start,
                duration: span.duration,
                after: self.calls.function(last.function),
                tid: last.tid,
                end: match end {
                    GapEnd::Call(function) => GapEnd::Call(self.calls.function(function)),
                    GapEnd::Exit => GapEnd::Exit,
                    GapEnd::EndOfTrace => GapEnd::EndOfTrace,
                },
                held_bytes: process.row.history.held(),
                is_doubtful: process.activity.is_doubtful,
                site: site.map(|site| self.sites.get(site)),
            }
        });
    }

    /// Adds up the memory that a process holds, when the process or the filter's window ends.
    pub fn finalise_memory(&mut self, timeline: &Timeline, process: &mut LiveProcess) {
        let now = self.on_shared_clock(timeline.now);
        let was_final = std::mem::replace(&mut process.is_memory_final, true);
        if was_final || !process.has_matched || now < self.filter.window.from {
            return;
        }
        let row = &mut process.row;
        row.held_bytes = row.history.held();
        row.history.set(now.min(self.filter.window.to), row.held_bytes);
        row.peak_bytes = row.history.bytes.iter().copied().max().unwrap_or(0);
        if let Some(process) = timeline.process(row.who.pid) {
            self.memory.add_holdings(&process.ledger, row.peak_bytes, &timeline.dictionary, &mut self.sites);
        }
    }

    /// Completes the rows of a process that has exited, or whose trace has ended.
    pub fn end_process(&mut self, timeline: &Timeline, mut process: LiveProcess, end: GapEnd<FunctionIndex>) {
        for call in timeline.process(process.pid().0).map(unprobed_calls).unwrap_or_default() {
            let name = call.function.symbol.as_deref().map_or("", base_name);
            let is_selected = self.filter.takes_thread(call.tid) && self.filter.takes_call(&[name]);
            let Some(span) = self.clip(call.since.0, timeline.now).filter(|_| is_selected) else { continue };
            process.has_matched = true;
            process.activity.is_doubtful = true;
            self.unfinished.add(UnfinishedCall {
                process: process.row.who.clone(),
                tid: call.tid,
                function: UnfinishedFunction::InSnapshots(call.function),
                start: span.start,
                duration: span.duration,
                site: CallSite::of(&call.callers),
            });
        }
        self.end_gap(timeline, &mut process, timeline.now, end);
        self.finalise_memory(timeline, &mut process);
        let is_filtered = !self.filter.calls.is_empty() || !self.filter.tids.is_empty();
        self.profile.end_process(timeline, &mut process, self.clock(), is_filtered);
        process.row.exited = end == GapEnd::Exit;
        if !process.has_matched || self.on_shared_clock(timeline.now) < self.filter.window.from {
            return;
        }
        if self.processes.len() < MAX_LISTED {
            self.processes.push(process.row);
        } else {
            self.unlisted_processes += 1;
        }
    }

    /// Fills in the tables of `summary`.
    pub fn finish(mut self, summary: Summary) -> Summary {
        let mut notes = Vec::new();
        self.sites.add_note(&mut notes);
        if self.unlisted_processes > 0 {
            notes.push(Note::ProcessesUnlisted { listed: MAX_LISTED, unlisted: self.unlisted_processes });
        }
        self.processes.sort_by_key(|row| (row.who.rank.unwrap_or(u32::MAX), row.who.trace, row.who.pid));
        let calls = self.calls.finish(&mut notes);
        Summary {
            total_ns: calls.iter().map(CallSums::outermost_ns).fold(0, Nanos::saturating_add),
            processes: self.processes,
            calls,
            unfinished: self.unfinished.finish(&mut notes),
            kernels: self.kernels.finish(&self.sites, &mut notes),
            copies: self.copies.finish(),
            memory: self.memory.finish(&self.sites, &mut notes),
            gaps: self.gaps.finish(),
            errors: self.errors.finish(&self.calls, &self.sites, &mut notes),
            advice: self.advice.finish(&self.calls, &self.sites, &mut notes),
            profile: self.profile.finish(&self.sites, &mut notes),
            notes,
            ..summary
        }
    }
}
