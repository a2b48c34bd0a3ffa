//! A job's verdict as a person reads it: the ranks in groups, the cause, and then the odd ranks in full.

use super::screen::{self, Room};
use super::verdict::{self, Style, row};
use crate::diagnose::{Diagnosis, Job, Report, Verdict};
use crate::job::ranks;
use crate::snapshot::View;
use crate::units::count;

/// The job at `index`, given what [`verdict::threads`] makes of each process.
pub fn render(
    diagnosis: &Diagnosis,
    index: usize,
    style: Style,
    threads: &dyn Fn(&Report) -> String,
) -> String {
    let members = diagnosis.processes.iter().filter(|report| report.job == Some(index));
    screen::fit(style, &verdict::stacks(members, style, threads), |room, style| {
        block(diagnosis, index, style, room)
    })
}

pub(super) fn block(diagnosis: &Diagnosis, index: usize, style: Style, room: Room) -> String {
    let (job, shows_all) = (&diagnosis.jobs[index], style.threads == Some(View::Full));
    let members: Vec<_> = diagnosis.processes.iter().filter(|report| report.job == Some(index)).collect();
    let size = job.size.map_or(members.len() as u64, u64::from);
    let hosts = if job.hosts.len() > 1 { format!(" on {} hosts", job.hosts.len()) } else { String::new() };
    let mut text = format!(
        "job of {}{hosts}  {}\n\n",
        count(size, "rank"),
        verdict::banner(job.verdict, &job.finding, style)
    );
    groups(&mut text, job, room.groups, style);
    verdict::evidence(&mut text, &job.finding, style, room);
    verdict::conclude(&mut text, job.verdict, &job.finding, style);

    // If no rank is blamed, the first rank of each group stands for its group.
    let has_odd = members.iter().any(|report| report.is_odd);
    let is_worth_showing = |report: &Report| {
        let is_unwell = report.verdict.is_trouble() || report.verdict == Verdict::Unknown;
        let leads_group = || job.groups.iter().any(|group| group.pids.first() == Some(&report.pid));
        report.is_odd
            || !has_odd && is_unwell && leads_group()
            || report.verdict.is_trouble() && !job.explains(report)
    };
    let in_full = members.iter().filter(|report| shows_all || is_worth_showing(report));
    for report in in_full.take(room.ranks) {
        text.push('\n');
        text += &verdict::findings(report, style, room, Some(&job.finding.summary));
    }
    text
}

fn groups(text: &mut String, job: &Job, most: usize, style: Style) {
    for group in job.groups.iter().take(most) {
        row(text, &group.title, &group.state, style);
    }
    verdict::more(text, job.groups.len().saturating_sub(most), "more group", style);
    if !job.ranks_not_seen.is_empty() {
        row(text, "not seen", &ranks(job.ranks_not_seen.iter().copied()), style);
    }
}
