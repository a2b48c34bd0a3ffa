//! A diagnosis as a person reads it: the verdict, what it rests on, and what to do.

use cuspy_analysis::diagnosis::Cause;

use super::job;
use super::screen::{self, Room};
use super::wrap::wrap;
use crate::diagnose::{Blind, Confidence, Diagnosis, Finding, NOTHING_TO_DO, Report, Verdict};
use crate::snapshot::{self, View};
use crate::text::clean;
use crate::timeline::Timeline;
use crate::units::{bytes, count, duration};

const LABEL_WIDTH: usize = 15;
/// The text beside a label gets this many columns, however narrow the terminal is.
const NARROWEST_TEXT: usize = 30;

/// How to print.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// Whether to use ANSI colours.
    pub colour: bool,
    /// Where to wrap lines, if anywhere.
    pub width: Option<usize>,
    /// How much to show of the threads of a process that is not healthy, if anything.
    pub threads: Option<View>,
}

/// A verdict as JSON spells it.
pub fn word(verdict: Verdict) -> String {
    crate::text::word(verdict)
}

/// The whole diagnosis.
pub fn render(diagnosis: &Diagnosis, timeline: &Timeline, style: Style) -> String {
    render_with(diagnosis, style, &|report| threads(report, timeline, style))
}

/// The diagnosis of several traces. `threads` gives the text that [`threads`] made for a process.
pub fn render_with(diagnosis: &Diagnosis, style: Style, threads: &dyn Fn(&Report) -> String) -> String {
    let stacks = stacks(diagnosis.processes.iter(), style, threads);
    screen::fit(style, &stacks, |room, style| {
        let (mut blocks, mut shown_jobs, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for report in &diagnosis.processes {
            match report.job {
                Some(index) if shown_jobs.contains(&index) => {}
                _ if blocks.len() >= room.blocks => left_out.push(report),
                None => blocks.push(findings(report, style, room, None)),
                Some(index) => {
                    shown_jobs.push(index);
                    blocks.push(job::block(diagnosis, index, style, room));
                }
            }
        }
        if blocks.is_empty() {
            blocks.push(
                "No process that uses CUDA was found. Without root, cuspy sees only this user's.\n".into(),
            );
        }
        let rest = summary(&left_out, style, room) + &blind_spots(diagnosis, style, room);
        blocks.extend(Some(rest).filter(|rest| !rest.is_empty()));
        blocks.join("\n")
    })
}

/// The processes that there is no room for, by verdict and cause.
fn summary(reports: &[&Report], style: Style, room: Room) -> String {
    let mut groups: Vec<Vec<&Report>> = Vec::new();
    for &report in reports {
        let key = |report: &Report| (report.verdict, report.findings[0].cause);
        match groups.iter_mut().find(|group| key(group[0]) == key(report)) {
            Some(group) => group.push(report),
            None => groups.push(vec![report]),
        }
    }
    let mut text = String::new();
    for group in groups.iter().take(room.groups) {
        let names: Vec<_> = group.iter().map(|report| title(&report.name, report.pid, None, None)).collect();
        let line = format!("{} [{}]", snapshot::list(&names, 0), group[0].findings[0].cause);
        row(&mut text, &format!("also {}", word(group[0].verdict)), &line, style);
    }
    more(&mut text, groups.iter().skip(room.groups).map(Vec::len).sum(), "more process", style);
    text
}

/// Says that `number` things were left out.
pub(super) fn more(text: &mut String, number: usize, noun: &str, style: Style) {
    if number > 0 {
        row(text, "", &format!("and {}, which -v shows", count(number as u64, noun)), style);
    }
}

/// A blind spot that many processes or traces share is shown once.
fn blind_spots(diagnosis: &Diagnosis, style: Style, room: Room) -> String {
    let mut alike: Vec<Vec<&Blind>> = Vec::new();
    for spot in &diagnosis.blind_spots {
        match alike.iter_mut().find(|spots| spots[0].summary == spot.summary) {
            Some(spots) => spots.push(spot),
            None => alike.push(vec![spot]),
        }
    }
    let mut text = String::new();
    for spots in alike.iter().take(room.blind_spots) {
        let whose =
            match (spots[0].pid.filter(|_| diagnosis.processes.len() > 1), &spots[0].trace, spots.len()) {
                (None, None, _) => String::new(),
                (Some(pid), None, 1) => format!("process {pid}: "),
                (Some(pid), Some(trace), 1) => format!("process {pid} in {trace}: "),
                (None, Some(trace), 1) => format!("{trace}: "),
                (Some(_), _, many) => format!("{many} processes: "),
                (None, Some(_), many) => format!("{many} traces: "),
            };
        row(&mut text, "blind spot", &format!("{whose}{}", spots[0].summary), style);
    }
    more(&mut text, alike.len().saturating_sub(room.blind_spots), "more blind spot", style);
    text
}

/// One process.
pub fn render_process(report: &Report, timeline: &Timeline, style: Style) -> String {
    let stacks = stacks([report].into_iter(), style, &|report| threads(report, timeline, style));
    screen::fit(style, &stacks, |room, style| findings(report, style, room, None))
}

/// The headline and the findings. A conclusion that has just been `said` is not printed again.
pub(super) fn findings(report: &Report, style: Style, room: Room, said: Option<&str>) -> String {
    let is_new = |finding: &&Finding| {
        said.is_none_or(|said| !finding.summary.ends_with(said) && !said.ends_with(&finding.summary))
    };
    let mut text = headline(report, style) + "\n";
    let (first, remarks) = (&report.findings[0], report.findings[1..].iter().filter(is_new));
    let (concludes, remarks) = (is_new(&first), remarks.collect::<Vec<_>>());
    if concludes || !first.evidence.is_empty() {
        text.push('\n');
    }
    evidence(&mut text, first, style, room);
    if concludes {
        conclude(&mut text, report.verdict, first, style);
    }
    for remark in remarks.iter().take(room.remarks) {
        text.push('\n');
        row(&mut text, "note", &format!("{} [{}]", remark.summary, remark.cause), style);
        evidence(&mut text, remark, style, room);
        next_step(&mut text, remark, style);
    }
    more(&mut text, remarks.len().saturating_sub(room.remarks), "more note", style);
    text
}

pub(super) fn evidence(text: &mut String, finding: &Finding, style: Style, room: Room) {
    finding.evidence.iter().take(room.evidence).for_each(|line| row(text, &line.label, &line.text, style));
    more(text, finding.evidence.len().saturating_sub(room.evidence), "more line", style);
}

/// The cause, and what to do.
pub(super) fn conclude(text: &mut String, verdict: Verdict, finding: &Finding, style: Style) {
    row(text, conclusion_label(verdict, finding), &format!("{} [{}]", finding.summary, finding.cause), style);
    next_step(text, finding, style);
}

fn next_step(text: &mut String, finding: &Finding, style: Style) {
    if finding.next_step != NOTHING_TO_DO {
        row(text, "next", &finding.next_step, style);
    }
}

/// The stacks of the first process if that is stuck or in doubt, or with `-v` those of every process.
pub(super) fn stacks<'a>(
    reports: impl Iterator<Item = &'a Report>,
    style: Style,
    threads: &dyn Fn(&Report) -> String,
) -> String {
    let shows_all = style.threads == Some(View::Full);
    let is_unwell = |report: &&Report| is_timed(report.verdict) || report.verdict == Verdict::Unknown;
    let titled = |report: &Report| match threads(report) {
        text if text.is_empty() => text,
        text => format!("\n{}: stacks\n{text}", title(&report.name, report.pid, None, None)),
    };
    reports
        .take(if shows_all { usize::MAX } else { 1 })
        .filter(|it| shows_all || is_unwell(it))
        .map(titled)
        .collect()
}

/// Where the threads of a living process are, as far as `style` asks for that.
pub fn threads(report: &Report, timeline: &Timeline, style: Style) -> String {
    let Some((process, view)) = timeline.process(report.pid).filter(|_| !report.exited).zip(style.threads)
    else {
        return String::new();
    };
    // A snapshot from before the trouble shows where the threads were, and not where they are.
    let began =
        timeline.now.saturating_sub(report.findings[0].observed_ns).min(process.last_activity.unwrap_or(0));
    let latest =
        process.observed.latest.iter().filter(|snapshot| view == View::Full || snapshot.time_ns >= began);
    let mut text: String = latest.map(|snapshot| format!("\n{}", snapshot::render(snapshot, view))).collect();
    for tid in &process.observed.unstoppable {
        let why = format!("thread {tid} is running, and ran none of its own code while it was being sampled");
        row(&mut text, "no stack", &why, style);
    }
    text
}

fn conclusion_label(verdict: Verdict, finding: &Finding) -> &'static str {
    match finding.confidence {
        Confidence::Possible if verdict == Verdict::Unknown && finding.cause != Cause::TooShort.id() => {
            "possible cause"
        }
        _ if !verdict.is_trouble() => "because",
        Confidence::Proven => "cause",
        Confidence::Likely => "likely cause",
        Confidence::Possible => "possible cause",
    }
}

/// `python[11077]`, and where that is in a container, `python[11077] (7 in container 3f2a…)`.
pub fn title(name: &str, pid: u32, inner_pid: Option<u32>, container: Option<&str>) -> String {
    let inside = match (inner_pid, container) {
        (Some(inner), Some(id)) => format!(" (pid {inner} in container {id:.12})"),
        (Some(inner), None) => format!(" (pid {inner} in its namespace)"),
        (None, Some(id)) => format!(" (in container {id:.12})"),
        (None, None) => String::new(),
    };
    clean(&format!("{name}[{pid}]{inside}")).into_owned()
}

/// `BLOCKED for 12 s`
pub(super) fn banner(verdict: Verdict, finding: &Finding, style: Style) -> String {
    let mut text = word(verdict).to_uppercase();
    if style.colour {
        let code = match verdict {
            Verdict::Unknown => 33,
            verdict if verdict.is_trouble() => 31,
            _ => 32,
        };
        text = format!("\x1b[1;{code}m{text}\x1b[0m");
    }
    if is_timed(verdict) {
        let bound = if finding.began_earlier { "at least " } else { "" };
        text += &format!(" for {bound}{}", duration(finding.observed_ns));
    }
    text
}

fn is_timed(verdict: Verdict) -> bool {
    verdict.is_trouble() && verdict != Verdict::Failing
}

fn headline(report: &Report, style: Style) -> String {
    let mut text = title(&report.name, report.pid, report.inner_pid, report.container.as_deref());
    if let Some(rank) = report.rank {
        text += &format!(", rank {rank}");
    }
    if report.trace.is_some() && !report.host.is_empty() {
        text += &format!(" on {}", clean(&report.host));
    }
    text += &format!("  {}", banner(report.verdict, &report.findings[0], style));
    if is_timed(report.verdict) {
        if report.held_bytes > 0 {
            text += &format!(", after allocating {}", bytes(report.held_bytes));
        }
        if report.exited {
            text += ", until it was killed";
        }
    }
    text
}

/// A label and its text, which is made safe to print and wrapped.
pub(crate) fn row(out: &mut String, label: &str, text: &str, style: Style) {
    let (label, text) = (clean(label), clean(text));
    let (first, indent) = (format!("  {label:LABEL_WIDTH$} "), " ".repeat(LABEL_WIDTH + 3));
    let lines = match style.width {
        Some(width) => wrap(&text, width.max(indent.len() + NARROWEST_TEXT), &first, &indent),
        None => vec![first + &text],
    };
    *out += &(lines.join("\n") + "\n");
}
