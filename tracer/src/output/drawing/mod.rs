//! Draws traces for a timeline viewer, in terms of no format: a [`Canvas`] writes what is drawn.
//!
//! Everything is drawn as soon as its end is known, so memory follows what is live and not the length of a trace.

mod blind;
mod calls;
mod canvas;
mod findings;
mod gpus;
mod group;
mod job;
mod memory;
mod pen;
mod streams;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use cuspy_analysis::sums::calls_in_flight;

pub use canvas::{Canvas, Point, Purpose, Slice, Track, Unit};

use self::calls::Calls;
use self::findings::Findings;
use self::gpus::Gpus;
use self::group::Group;
use self::job::Job;
use self::pen::Pen;
use super::export::{Export, Source, Window};
use super::nesting::Nesting;
use crate::diagnose::{Blind, Diagnosis, Report, diagnose};
use crate::event::{Event, Fact, Kind, Nanos};
use crate::timeline::{Call, Process, Timeline};

/// The processes are judged this often within a stall threshold, to find the stalls that end.
const CHECKS_PER_STALL: u64 = 20;

/// Draws one trace after another on a canvas.
pub struct Drawing<C> {
    pen: Pen<C>,
    gpus: Gpus,
    job: Job,
    // The rest is about the trace being drawn.
    /// Its host, if processes are to be named with that.
    host: Option<String>,
    groups: BTreeMap<u32, Group>,
    calls: Calls,
    nesting: Nesting,
    next_check: Nanos,
}

/// The report on a process, and not on an earlier one that had its id.
fn report_on<'a>(diagnosis: &'a Diagnosis, process: &Process) -> Option<&'a Report> {
    let own = (process.pid, process.exit.is_some(), process.streams.launches, process.ledger.peak);
    diagnosis
        .processes
        .iter()
        .find(|report| (report.pid, report.exited, report.launches, report.peak_bytes) == own)
}

impl<C: Canvas> Drawing<C> {
    /// Draws nothing yet.
    pub fn new(canvas: C, window: Window) -> Self {
        let (gpus, job, host, groups, calls, nesting, next_check) = Default::default();
        Drawing { pen: Pen::new(canvas, window), gpus, job, host, groups, calls, nesting, next_check }
    }

    /// A process is drawn only once there is something to show of it.
    #[inline]
    fn group(&mut self, timeline: &Timeline, pid: u32) -> io::Result<(&mut Group, &mut Pen<C>)> {
        let group = match self.groups.entry(pid) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let group = entry.insert(Group::new(&mut self.pen, pid));
                group.name(&mut self.pen, timeline, self.host.as_deref())?;
                group
            }
        };
        Ok((group, &mut self.pen))
    }

    #[inline]
    fn call(&mut self, timeline: &Timeline, call: &Call, at_edge: bool) -> io::Result<()> {
        let (group, pen) = self.group(timeline, call.pid)?;
        let thread = group.thread(pen, timeline, call.tid)?;
        group.follow(pen, timeline, call, thread)?;
        self.nesting.add(call, |call| self.calls.draw(&mut self.pen, timeline, (call, thread), at_edge))
    }

    fn fact(&mut self, timeline: &Timeline, event: &Event, fact: &Fact) -> io::Result<()> {
        let Event { time, pid, tid, .. } = *event;
        let pen = &mut self.pen;
        match (fact, self.groups.get_mut(&pid)) {
            (Fact::Gpu(sample), _) => self.gpus.sample(pen, &timeline.header.host, time, sample),
            (Fact::Lost { count }, _) if pid != 0 => {
                let (group, pen) = self.group(timeline, pid)?;
                let track = group.thread(pen, timeline, tid)?;
                let slice = Slice {
                    track,
                    name: "events lost",
                    category: "blind",
                    start: time,
                    end: None,
                    is_trouble: true,
                };
                pen.draw(slice, false, [("count", (*count).into())].into_iter())
            }
            (Fact::Identity(_), Some(group)) => group.name(pen, timeline, self.host.as_deref()),
            (Fact::ThreadName(name), Some(group)) => group.name_thread(pen, tid, name),
            (Fact::ThreadExited, Some(group)) => {
                group.forget_thread(tid);
                Ok(())
            }
            (Fact::Execed, Some(group)) => group.release(pen, timeline, time),
            (Fact::Exited { .. }, Some(group)) => {
                group.release(pen, timeline, time)?;
                self.conclude_forgotten(timeline)
            }
            // Its id has gone to another process.
            (Fact::Started(_), Some(group)) => {
                group.close(pen, timeline, time, false)?;
                self.groups.remove(&pid);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Lets go of the processes that the timeline no longer remembers.
    fn conclude_forgotten(&mut self, timeline: &Timeline) -> io::Result<()> {
        self.groups
            .extract_if(.., |&pid, _| timeline.process(pid).is_none())
            .try_for_each(|(_, mut group)| group.close(&mut self.pen, timeline, timeline.now, false))
    }

    /// Notes which processes are stalled now, and which have recovered.
    fn check(&mut self, timeline: &Timeline, diagnosis: &Diagnosis) -> io::Result<()> {
        for process in timeline.processes().filter(|process| process.exit.is_none()) {
            let report = report_on(diagnosis, process);
            if let Some(report) = report.filter(|report| Findings::is_stall(report, diagnosis.stall_ns)) {
                let (group, pen) = self.group(timeline, process.pid)?;
                group.findings.stalled(pen, group.pid, (process, report), timeline.now)?;
            } else if let Some(group) = self.groups.get_mut(&process.pid) {
                group.findings.not_stalled(&mut self.pen, group.pid, report, timeline.now)?;
            }
        }
        Ok(())
    }

    /// Draws the rest of a process, the verdict on it and its blind spots.
    fn conclude(
        &mut self,
        timeline: &Timeline,
        diagnosis: &Diagnosis,
        pid: u32,
        mut group: Group,
    ) -> io::Result<()> {
        let pen = &mut self.pen;
        let Some(process) = timeline.process(pid) else {
            return group.close(pen, timeline, timeline.now, false);
        };
        let (report, last) =
            (report_on(diagnosis, process), process.exit.map_or(timeline.now, |exit| exit.time));
        if let Some(report) =
            report.filter(|report| report.exited && Findings::is_stall(report, diagnosis.stall_ns))
        {
            group.findings.stalled(pen, group.pid, (process, report), last)?;
        }
        group.close(pen, timeline, last, process.exit.is_none() && timeline.ending.is_none())?;
        report.map_or(Ok(()), |report| group.findings.conclude(pen, group.pid, report, last))?;

        let too_many = group.lanes.has_overflowed.then(|| Blind {
            trace: None,
            pid: Some(pid),
            cause: "too-many-streams",
            summary: format!("only the first {} streams have a track", streams::MAX_STREAMS),
            from_ns: None,
            until_ns: None,
        });
        let spots = diagnosis.blind_spots.iter().filter(|spot| spot.pid.is_none_or(|whose| whose == pid));
        let first = if process.predates_trace() { 0 } else { process.since };
        blind::draw(pen, group.pid, (first, last), spots.chain(&too_many))
    }
}

impl<C: Canvas> Export for Drawing<C> {
    fn begin(&mut self, source: &Source) -> io::Result<()> {
        (self.pen.offset, self.host) =
            (source.offset(), source.placement.map(|_| source.header.host.clone()));
        (self.calls, self.nesting, self.next_check) = Default::default();
        self.job.begin(source);
        Ok(())
    }

    #[inline]
    fn event(&mut self, timeline: &Timeline, event: &Event) -> io::Result<()> {
        timeline.ended_calls().iter().try_for_each(|call| self.call(timeline, call, false))?;
        match &event.kind {
            Kind::Fact(fact) => self.fact(timeline, event, fact),
            Kind::Tick if timeline.now >= self.next_check => {
                let stall = timeline.header.stall_ns;
                self.next_check = timeline.now.saturating_add(stall / CHECKS_PER_STALL);
                // A stall that reaches into the window is noticed at the last check before that.
                if self.pen.has_reached(self.next_check) {
                    self.check(timeline, &diagnose(timeline, stall))
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    fn end(&mut self, timeline: &Timeline) -> io::Result<()> {
        calls_in_flight(timeline).iter().try_for_each(|call| self.call(timeline, call, true))?;
        let diagnosis = diagnose(timeline, timeline.header.stall_ns);
        self.check(timeline, &diagnosis)?;
        for report in &diagnosis.processes {
            self.group(timeline, report.pid)?;
        }
        for (pid, group) in std::mem::take(&mut self.groups) {
            self.conclude(timeline, &diagnosis, pid, group)?;
        }
        self.job.end(timeline);
        self.gpus.end(&mut self.pen, timeline.now)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.job.finish(&mut self.pen)?;
        self.pen.canvas.finish()
    }
}
