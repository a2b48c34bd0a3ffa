//! A process's verdict track: each stall as a span, whether or not it ended, and the final findings.

use std::io;

use super::track_writer::TrackWriter;
use super::{Canvas, Purpose, Slice, Track};
use crate::diagnose::{Finding, Report, Verdict};
use crate::event::Nanos;
use crate::output::fields::Field;
use crate::output::stack_lines::stack_lines;
use crate::output::verdict::word;
use crate::snapshot::group;
use crate::text::clean;
use crate::timeline::Process;
use crate::units::duration;

/// A stall carries this many different stacks, and a count of the others.
const MAX_STACKS: usize = 8;

/// Trouble that has lasted.
struct Stall {
    verdict: Verdict,
    finding: Finding,
    stacks: ThreadStacks,
    began: Nanos,
    /// When the process was last seen to be stalled.
    seen: Nanos,
    /// When a call first achieved something after `seen`.
    moved: Option<Nanos>,
}

#[derive(Default)]
pub struct VerdictTrack {
    track: Option<Track>,
    stall: Option<Stall>,
    drawn_until: Nanos,
}

/// The stacks of a process's threads, without its idle helpers. Threads with the same stack appear once.
#[derive(Default)]
struct ThreadStacks {
    /// A field name and the lines of each stack. Threads that are in a call come first.
    listed: Vec<(String, Vec<String>)>,
    unlisted: u64,
}

impl ThreadStacks {
    /// Empty unless a snapshot has been taken since `began`.
    fn of(process: &Process, began: Nanos) -> Self {
        let snapshot = process.observed.latest.iter().filter(|snapshot| snapshot.time_ns >= began);
        let threads = snapshot.flat_map(|snapshot| group(&snapshot.threads)).map(|same| same[0]);
        let mut stacks: Vec<_> = threads
            .filter(|thread| !thread.is_idle_helper())
            .filter_map(|thread| Some((thread.tid, thread.stack.as_ref()?)))
            .collect();
        stacks.sort_by_cached_key(|(_, stack)| stack.calls_in_flight().is_empty());
        let listed = stacks.iter().take(MAX_STACKS);
        ThreadStacks {
            listed: listed
                .map(|(tid, stack)| (format!("stack_of_thread_{tid}"), stack_lines(stack)))
                .collect(),
            unlisted: stacks.len().saturating_sub(MAX_STACKS) as u64,
        }
    }
}

/// Draws a slice whose fields are the parts of a finding, followed by `more`.
pub fn draw_finding<'a>(
    writer: &mut TrackWriter<impl Canvas>,
    (slice, goes_on): (Slice, bool),
    finding: &Finding,
    more: impl IntoIterator<Item = (&'a str, Field<'a>)>,
) -> io::Result<()> {
    let evidence: Vec<_> =
        finding.evidence.iter().map(|line| format!("{}: {}", line.label, line.text)).collect();
    let mut fields = vec![
        ("cause", finding.cause.into()),
        ("summary", finding.summary.as_str().into()),
        ("confidence", Field::Text(crate::text::word(finding.confidence).into())),
        ("observed_ns", finding.observed_ns.into()),
        ("evidence", Field::Lines(&evidence)),
        ("next_step", finding.next_step.as_str().into()),
    ];
    more.into_iter().for_each(|field| fields.push(field));
    writer.draw(Slice { name: &clean(slice.name), ..slice }, goes_on, fields.into_iter())
}

impl VerdictTrack {
    /// Whether a report is about trouble that has lasted. A program that fails usually exits at once.
    pub fn is_stall(report: &Report, threshold: Nanos) -> bool {
        report.verdict.is_trouble()
            && (report.verdict != Verdict::Failing || report.findings[0].observed_ns >= threshold)
    }

    /// A call has achieved something.
    #[inline]
    pub fn note_activity(&mut self, time: Nanos) {
        if let Some(stall) = &mut self.stall {
            stall.moved.get_or_insert(time);
        }
    }

    /// Takes in a report that the process is stalled at `now`.
    pub fn stalled(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        pid: u32,
        (process, report): (&Process, &Report),
        now: Nanos,
    ) -> io::Result<()> {
        let finding = report.findings[0].clone();
        let began = now.saturating_sub(finding.observed_ns);
        let (began, earlier_stacks) = match self.stall.take_if(|stall| began <= stall.seen) {
            Some(same) => (began.min(same.began), same.stacks),
            None => self.recovered(writer, pid, began).map(|()| (began, ThreadStacks::default()))?,
        };
        let mut stacks = ThreadStacks::of(process, began);
        if stacks.listed.is_empty() {
            stacks = earlier_stacks;
        }
        self.stall = Some(Stall { verdict: report.verdict, finding, stacks, began, seen: now, moved: None });
        Ok(())
    }

    /// Takes in that the process is not known to be stalled at `now`. An `unknown` verdict alone does not end a stall.
    pub fn not_stalled(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        pid: u32,
        report: Option<&Report>,
        now: Nanos,
    ) -> io::Result<()> {
        let has_moved = self.stall.as_ref().is_some_and(|stall| stall.moved.is_some());
        let cannot_tell = report.is_some_and(|report| report.verdict == Verdict::Unknown);
        if has_moved || !cannot_tell { self.recovered(writer, pid, now) } else { Ok(()) }
    }

    fn recovered(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        pid: u32,
        latest: Nanos,
    ) -> io::Result<()> {
        let Some(stall) = self.stall.take() else { return Ok(()) };
        let end = stall.moved.unwrap_or(latest);
        self.draw_stall(writer, pid, &stall, (end, false), true)
    }

    /// Draws the current stall, if any, when the process, the trace or the window ends.
    pub fn close(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        pid: u32,
        time: Nanos,
        goes_on: bool,
    ) -> io::Result<()> {
        match self.stall.take_if(|stall| stall.moved.is_none()) {
            Some(stall) => self.draw_stall(writer, pid, &stall, (time, goes_on), false),
            None => self.recovered(writer, pid, time),
        }
    }

    fn draw_stall(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        pid: u32,
        stall: &Stall,
        (end, goes_on): (Nanos, bool),
        has_ended: bool,
    ) -> io::Result<()> {
        let start = stall.began.max(self.drawn_until);
        self.drawn_until = end.max(start);
        let (verdict, summary) = (word(stall.verdict), &stall.finding.summary);
        let at_least = if stall.finding.began_earlier { "at least " } else { "" };
        let length = format!("{at_least}{}", duration(end.saturating_sub(stall.began)));
        let name = &if has_ended {
            format!("{verdict} for {length}, then resumed: {summary}")
        } else {
            format!("{} for {length}: {summary}", verdict.to_uppercase())
        };
        let (track, end) = (self.track(writer, pid)?, Some(self.drawn_until));
        let slice = Slice { track, name, category: "stall", start, end, is_trouble: !has_ended };
        let mut more = vec![("verdict", verdict.as_str().into()), ("resumed", Field::Flag(has_ended))];
        more.extend(stall.stacks.listed.iter().map(|(key, lines)| (key.as_str(), Field::Lines(lines))));
        if stall.stacks.unlisted > 0 {
            more.push(("stacks_left_out", stall.stacks.unlisted.into()));
        }
        draw_finding(writer, (slice, goes_on), &stall.finding, more)
    }

    /// Marks the last moment of the process with each finding of its report.
    pub fn conclude(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        pid: u32,
        report: &Report,
        time: Nanos,
    ) -> io::Result<()> {
        if !writer.has_reached(time) {
            return Ok(());
        }
        let track = self.track(writer, pid)?;
        report.findings.iter().enumerate().try_for_each(|(index, finding)| {
            let label = if index == 0 { word(report.verdict) } else { "note".into() };
            let (name, is_trouble) =
                (&format!("{label}: {}", finding.cause), index == 0 && report.verdict.is_trouble());
            let slice = Slice { track, name, category: "finding", start: time, end: None, is_trouble };
            draw_finding(
                writer,
                (slice, false),
                finding,
                (index == 0).then(|| ("verdict", label.as_str().into())),
            )
        })
    }

    fn track(&mut self, writer: &mut TrackWriter<impl Canvas>, pid: u32) -> io::Result<Track> {
        match self.track {
            Some(track) => Ok(track),
            None => Ok(*self.track.insert(writer.new_track(pid, "verdict", Purpose::Verdict)?)),
        }
    }
}
