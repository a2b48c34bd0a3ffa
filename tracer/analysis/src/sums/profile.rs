//! Where a process's time goes: hands its calls, samples and annotations to the tables of lines, steps, ranges and graphs.

use cuspy_format::Tid;
use cuspy_format::catalogue::{Op, Transfer};
use cuspy_format::checkpoint::Range;
use cuspy_format::event::{Addition, AnnotationKind, Event, Nanos};

use super::functions::SelectedCall;
use super::graphs::{GraphSums, Graphs};
use super::lines::{LineClock, LineSums, Lines, Split, TimedCall};
use super::processes::{LiveProcess, MAX_LISTED};
use super::ranges::{RangeKey, RangeStarts, RangeSums, Ranges};
use super::sites::{SiteIndex, Sites};
use super::steps::{Loop, LoopFinder};
use super::{Note, Window};
use crate::timeline::{Process, Timeline};

/// `cudaMemcpyDeviceToHost`. Such a copy waits unless its memory is pinned, and a wait follows it if that is.
const TO_HOST: u64 = 2;

/// Where the time went.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// The lines, most time first.
    pub lines: Vec<LineSums>,
    /// The processes' loops, the one with the most work first.
    pub loops: Vec<Loop>,
    /// The measured steps of all loops together.
    pub measured_steps: u64,
    /// The NVTX ranges, most time first, and the marks.
    pub ranges: Vec<RangeSums>,
    /// The graphs whose capture was seen, the most replayed first.
    pub graphs: Vec<GraphSums>,
    /// Whether the device said when work finished, as it does with `--device-progress`.
    pub has_markers: bool,
}

/// What is kept of one live process.
#[derive(Default)]
pub struct ProcessProfile {
    clock: LineClock,
    finder: LoopFinder,
    starts: RangeStarts,
    /// The thread of the latest sample.
    sampled: Option<Tid>,
    has_markers: bool,
}

#[derive(Default)]
pub struct ProfileTables {
    lines: Lines,
    loops: Vec<Loop>,
    measured_steps: u64,
    ranges: Ranges,
    graphs: Graphs,
    has_markers: bool,
}

/// How the times of the present trace become those of the report.
#[derive(Clone, Copy)]
pub struct Clock {
    pub offset: Nanos,
    pub window: Window,
}

impl Clock {
    fn shared(self, time: Nanos) -> Nanos {
        time.saturating_add(self.offset)
    }

    fn clamped(self, time: Nanos) -> Nanos {
        self.shared(time).max(self.window.from).min(self.window.to)
    }
}

/// Whether the trace shows all of a process's launches, and so proves it when the GPU has nothing to do.
fn saw_launches(timeline: &Timeline, process: &Process) -> bool {
    timeline.sees_all_calls(process) && !process.has_losses && !process.entry_only
}

impl ProfileTables {
    /// Takes an outermost call.
    #[inline]
    pub fn add_call(
        &mut self,
        timeline: &Timeline,
        own: &mut ProcessProfile,
        selected: &SelectedCall,
        sites: &mut Sites,
    ) {
        let SelectedCall { call, function, start, duration, site, .. } = *selected;
        let end = start.0.saturating_add(duration.unwrap_or(0));
        let (queues, is_wait) = match function.op {
            Op::SyncDevice | Op::SyncStream | Op::SyncEvent | Op::Copy(Transfer::Blocking) => (false, true),
            Op::Copy(_) | Op::MapToHost => {
                (true, function.direction.of(call) == Some(TO_HOST) || function.blocking.of(call) > Some(0))
            }
            Op::Launch | Op::LaunchGraph | Op::LaunchHost | Op::Collective(_) | Op::Memset(_) => {
                (true, false)
            }
            Op::Free(_) => (false, own.clock.is_queued() && !function.has_stream),
            Op::Allocate(_) => (false, false),
            Op::QueryStream | Op::QueryEvent if own.clock.is_queued() && function.has_succeeded(call) => {
                return own.follow_streams(timeline, call.pid, end);
            }
            _ => return,
        };
        own.clock.add_call(TimedCall {
            start: start.0,
            end,
            is_wait,
            is_prelude: queues && function.api.is_cuda(),
            site,
        });
        if is_wait {
            own.finder.last_wait = end;
            own.follow_streams(timeline, call.pid, end);
        } else if queues && selected.is_done() {
            own.clock.set_queued(end, true);
        }
        if queues || matches!(function.op, Op::Copy(_)) {
            let handle = function.handle.of(call).filter(|_| call.name.is_none()).unwrap_or(0);
            own.finder.add((call.function, call.name, handle), end);
            if function.op == Op::LaunchGraph
                && let Some(graph) = timeline.process(call.pid).and_then(|it| it.streams.graphs.get(handle))
            {
                self.graphs.add(graph, &timeline.dictionary, sites);
            }
        }
    }

    /// Takes a tick of the process that carries a sample or an annotation.
    pub fn add_tick(
        &mut self,
        timeline: &Timeline,
        own: &mut ProcessProfile,
        event: &Event,
        clock: Clock,
        sites: &mut Sites,
    ) {
        let is_covered = |time| clock.window.contains(clock.shared(time));
        match timeline.addition() {
            Some(Addition::Sample(sample)) if is_covered(sample.time) => {
                own.sampled = Some(Tid(event.tid));
                let site = sites.of_id(&timeline.dictionary, Some(sample.site));
                site.into_iter().for_each(|site| own.clock.add_sample(clock.shared(sample.time), site));
            }
            Some(Addition::Annotation(annotation)) => match (annotation.kind, timeline.ended_range()) {
                (_, Some(range)) => {
                    self.add_range(timeline, (event.pid, own), range, event.time, clock, false)
                }
                (AnnotationKind::Push | AnnotationKind::Start(_), _) => {
                    own.starts.insert(event.tid, event.time, own.clock.until(clock.clamped(event.time)))
                }
                (AnnotationKind::Mark, _) if is_covered(event.time) => {
                    let key = RangeKey {
                        is_mark: true,
                        domain: annotation.domain.clone(),
                        name: annotation.name.clone(),
                    };
                    self.ranges.add(&key, 0, Split::default(), false);
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn add_range(
        &mut self,
        timeline: &Timeline,
        (pid, own): (u32, &mut ProcessProfile),
        range: &Range,
        end: Nanos,
        clock: Clock,
        is_unfinished: bool,
    ) {
        let before = own.starts.remove(range.tid, range.start);
        let Some(part) = clock.window.clip(clock.shared(range.start), clock.shared(end), false) else {
            return;
        };
        let mut split = before.map(|before| own.clock.until(part.end).less(before)).unwrap_or_default();
        if !timeline.process(pid).is_some_and(|process| saw_launches(timeline, process)) {
            split = split.without_proof();
        }
        let key = RangeKey { is_mark: false, domain: range.domain.clone(), name: range.name.clone() };
        self.ranges.add(&key, part.end - part.start, split, is_unfinished);
    }

    /// With `is_filtered`, some of the process's launches may have been left out.
    pub fn end_process(
        &mut self,
        timeline: &Timeline,
        live: &mut LiveProcess,
        clock: Clock,
        is_filtered: bool,
    ) {
        let (mut own, who) = (std::mem::take(&mut live.profile), &live.row.who);
        let process = timeline.process(who.pid);
        for range in process.iter().flat_map(|it| it.ranges.pushed().chain(it.ranges.started())) {
            self.add_range(timeline, (who.pid, &mut own), range, timeline.now, clock, true);
        }
        if process.is_none_or(|process| process.exit.is_some()) {
            own.clock.forget_last_samples();
        }
        self.has_markers |= own.has_markers;
        let found = own.finder.finish(who);
        let is_proven = !is_filtered && process.is_some_and(|process| saw_launches(timeline, process));
        self.lines.add_process(own.clock, found.as_ref(), is_proven);
        self.measured_steps += found.as_ref().map_or(0, Loop::measured_steps);
        self.loops.extend(found.filter(|_| self.loops.len() < MAX_LISTED));
    }

    pub fn finish(mut self, sites: &Sites, notes: &mut Vec<Note>) -> Profile {
        self.loops.sort_by_key(|it| std::cmp::Reverse(it.work));
        Profile {
            lines: self.lines.finish(sites),
            loops: self.loops,
            measured_steps: self.measured_steps,
            ranges: self.ranges.finish(notes),
            graphs: self.graphs.finish(sites, notes),
            has_markers: self.has_markers,
        }
    }
}

impl ProcessProfile {
    /// Some work may have been proven finished at `time`.
    pub fn follow_streams(&mut self, timeline: &Timeline, pid: u32, time: Nanos) {
        self.clock.set_queued(time, timeline.process(pid).is_none_or(|process| !process.streams.are_idle()));
    }

    /// The line at which samples mostly found a thread, between two moments since the last call.
    pub fn main_site(&self, tid: Tid, from: Nanos, to: Nanos) -> Option<SiteIndex> {
        self.sampled.filter(|&sampled| sampled == tid)?;
        self.clock.main_site(from, to)
    }

    pub fn follow_markers(&mut self, timeline: &Timeline, pid: u32, clock: Clock) {
        self.has_markers = true;
        if self.clock.is_queued() {
            self.follow_streams(timeline, pid, clock.clamped(timeline.now));
        }
    }
}
