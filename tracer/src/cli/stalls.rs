//! Reports each stall of a run when it begins, and again if it ends.

use std::collections::BTreeMap;
use std::io;

use cuspy::diagnose::{Diagnosis, Report, UnexplainedStalls, Verdict, diagnose};
use cuspy::event::Nanos;
use cuspy::output::job;
use cuspy::output::verdict::{self, Style};
use cuspy::timeline::Timeline;
use cuspy::units::duration;

use super::print;

/// Prints diagnoses in the form that the user asked for.
#[derive(Clone, Copy)]
pub struct Reporter {
    pub json: bool,
    pub style: Style,
    pub stall: Nanos,
}

impl Reporter {
    pub fn print(&self, diagnosis: &Diagnosis, timeline: &Timeline) -> io::Result<()> {
        self.print_with(diagnosis, &|report| verdict::threads(report, timeline, self.style))
    }

    pub fn print_with(&self, diagnosis: &Diagnosis, threads: &dyn Fn(&Report) -> String) -> io::Result<()> {
        print(&if self.json {
            cuspy::output::json::line(diagnosis)?
        } else {
            verdict::render_with(diagnosis, self.style, threads)
        })
    }
}

/// The stalls that have been reported and have not ended.
#[derive(Default)]
pub struct Stalls {
    /// By process: the cause, and when the stall began.
    open: BTreeMap<u32, (&'static str, Nanos)>,
    /// The cause and the odd ranks of each job that has been reported and is still in trouble, so that it is not
    /// reported again for each rank.
    reported_jobs: Vec<(&'static str, Vec<u32>)>,
    unexplained: UnexplainedStalls,
}

pub fn is_stall(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Blocked | Verdict::Deadlocked | Verdict::Livelocked)
}

impl Stalls {
    pub fn update(&mut self, reporter: Reporter, timeline: &Timeline) -> io::Result<()> {
        let diagnosis = diagnose(timeline, reporter.stall);
        let mut messages = Vec::new();
        let key = |job: &cuspy::diagnose::Job| (job.finding.cause, job.odd_ranks.clone());
        self.reported_jobs.retain(|reported| diagnosis.jobs.iter().any(|job| key(job) == *reported));
        for report in diagnosis.processes.iter().filter(|report| !report.exited) {
            let finding = &report.findings[0];
            // A program that fails usually exits at once, and is reported then.
            let is_due = is_stall(report.verdict)
                || report.verdict == Verdict::Failing && finding.observed_ns >= reporter.stall;
            let began = timeline.now.saturating_sub(finding.observed_ns);
            if is_due
                && self
                    .open
                    .insert(report.pid, (finding.cause, began))
                    .is_none_or(|(cause, _)| cause != finding.cause)
            {
                let threads = |report: &Report| verdict::threads(report, timeline, reporter.style);
                let job = report.job.filter(|&index| diagnosis.jobs[index].explains(report));
                match job.map(|index| (index, key(&diagnosis.jobs[index]))) {
                    None => messages.push(verdict::render_process(report, timeline, reporter.style)),
                    Some((_, key)) if self.reported_jobs.contains(&key) => {}
                    Some((index, key)) => {
                        self.reported_jobs.push(key);
                        messages.push(job::render(&diagnosis, index, reporter.style, &threads));
                    }
                }
            }
        }
        let unexplained = self.newly_unexplained(reporter, timeline, &diagnosis);
        messages.extend(unexplained.filter(|_| self.open.is_empty()));
        let has_recovered = |pid: &u32, (_, began): &mut (&str, Nanos)| {
            let Some(process) = timeline.process(*pid) else { return false };
            let report = diagnosis.processes.iter().find(|report| report.pid == *pid);
            let moved = process.last_activity > Some(*began + reporter.stall)
                || process.exit.is_none() && report.is_none_or(|report| report.verdict != Verdict::Unknown);
            moved && report.is_none_or(|report| !report.verdict.is_trouble())
        };
        for (pid, (_, began)) in self.open.extract_if(.., has_recovered) {
            let name = timeline.process(pid).map_or("", |process| &process.identity.name);
            let length = duration(timeline.now.saturating_sub(began));
            messages.push(format!(
                "{}  RESUMED after about {length}: that stall has ended, so it was slow and not stuck\n",
                verdict::title(name, pid, None, None)
            ));
        }
        announce(&messages, reporter, timeline, &diagnosis)
    }

    /// Reports only the stalls that cannot be told from health, which `--kill` leaves alone.
    pub fn update_unexplained(
        &mut self,
        reporter: Reporter,
        timeline: &Timeline,
        diagnosis: &Diagnosis,
    ) -> io::Result<()> {
        announce(
            self.newly_unexplained(reporter, timeline, diagnosis).as_slice(),
            reporter,
            timeline,
            diagnosis,
        )
    }

    fn newly_unexplained(
        &mut self,
        reporter: Reporter,
        timeline: &Timeline,
        diagnosis: &Diagnosis,
    ) -> Option<String> {
        let first = *self.unexplained.update(timeline, diagnosis).first()?;
        let threads = |report: &Report| verdict::threads(report, timeline, reporter.style);
        Some(match first.job {
            Some(index) => job::render(diagnosis, index, reporter.style, &threads),
            None => verdict::render_process(first, timeline, reporter.style),
        })
    }

    pub fn any(&self) -> bool {
        !self.open.is_empty()
    }
}

fn announce(
    messages: &[String],
    reporter: Reporter,
    timeline: &Timeline,
    diagnosis: &Diagnosis,
) -> io::Result<()> {
    match (messages.is_empty(), reporter.json) {
        (true, _) => Ok(()),
        // The final verdict, which comes next, says the same.
        (false, true) if timeline.ending.is_some() || timeline.processes().all(|it| it.exit.is_some()) => {
            Ok(())
        }
        (false, true) => reporter.print(diagnosis, timeline),
        (false, false) => print(&(messages.join("\n") + "\n")),
    }
}
