//! What concerns several processes or traces together: the verdict on their job, and how well their clocks agree.

use std::collections::BTreeSet;
use std::io;
use std::mem::take;

use super::track_writer::TrackWriter;
use super::verdicts::draw_finding;
use super::{Canvas, Purpose, Slice};
use crate::diagnose::{self, Inquiry};
use crate::event::Nanos;
use crate::job::Placement;
use crate::output::export::InputTrace;
use crate::output::fields::Field;
use crate::output::verdict::word;
use crate::text::clean;
use crate::timeline::Timeline;

#[derive(Default)]
pub struct JobTracks {
    inquiry: Inquiry,
    /// The name and the placement of the trace being drawn, if it is one of several.
    trace: Option<(String, Placement)>,
    /// A line for each host whose clock may be off.
    clocks: BTreeSet<String>,
}

impl JobTracks {
    pub fn begin(&mut self, input: &InputTrace) {
        self.trace = input.placement.map(|placement| (input.name.into(), placement));
        self.clocks.extend(input.clock_warning());
    }

    pub fn end(&mut self, timeline: &Timeline) {
        let (name, placement) = self.trace.take().unzip();
        self.inquiry.add(timeline, timeline.header.stall_ns, placement.unwrap_or_default(), name.as_deref());
    }

    pub fn finish(&mut self, writer: &mut TrackWriter<impl Canvas>) -> io::Result<()> {
        let diagnosis = take(&mut self.inquiry).conclude();
        if diagnosis.jobs.is_empty() && self.clocks.is_empty() {
            return Ok(());
        }
        let (pid, last) = (writer.synthetic_id(), diagnosis.time_ns);
        writer.offset = 0;
        writer.canvas.process(pid, "job", -1)?;
        diagnosis.jobs.iter().try_for_each(|job| draw_verdict(writer, pid, job, last))?;

        let lines: Vec<_> = self.clocks.iter().map(|line| clean(line).into_owned()).collect();
        let name = &match &lines[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            [first, more @ ..] => format!("{first}, and likewise for {} more", more.len()),
        };
        let track = writer.new_track(pid, "clocks", Purpose::Blind)?;
        let (start, end) = (writer.window.from.min(last), Some(last));
        let slice = Slice { track, name, category: "blind", start, end, is_trouble: false };
        writer.draw(slice, false, [("cause", "clocks".into()), ("hosts", Field::Lines(&lines))].into_iter())
    }
}

/// Trouble is drawn for as long as it was seen to last, and anything else as an instant.
fn draw_verdict(
    writer: &mut TrackWriter<impl Canvas>,
    pid: u32,
    job: &diagnose::Job,
    last: Nanos,
) -> io::Result<()> {
    let (verdict, is_trouble) = (word(job.verdict), job.verdict.is_trouble());
    let label = if is_trouble { verdict.to_uppercase() } else { verdict.clone() };
    let length = if is_trouble { job.finding.observed_ns } else { 0 };
    let slice = Slice {
        track: writer.new_track(pid, "verdict", Purpose::Verdict)?,
        name: &format!("{label}: {}", job.finding.summary),
        category: "job",
        start: last.saturating_sub(length),
        end: (length > 0).then_some(last),
        is_trouble,
    };
    let odd: Vec<_> = job.odd_ranks.iter().map(u32::to_string).collect();
    let more = [("verdict", verdict.as_str().into()), ("odd_ranks", Field::Text(odd.join(",").into()))];
    draw_finding(writer, (slice, false), &job.finding, more)
}
