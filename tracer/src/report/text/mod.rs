//! A report as a person reads it.

mod figures;
mod page;
mod plot;
mod tables;

use self::figures::{counted, moment, percent, time};
use self::page::Page;
use super::{Advice, ProcessRef, Report, SiteCount, Table};
use crate::text::clean;

/// How to print a report.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// Whether to use ANSI colours.
    pub colour: bool,
    /// The width to fit, if any.
    pub width: Option<usize>,
    /// How many rows of each table to show, if not the usual number.
    pub rows: Option<usize>,
    /// Whether kernels keep their namespaces and parameters, and no name is cut to fit.
    pub full_names: bool,
}

impl Layout {
    fn rows(&self) -> usize {
        self.rows.unwrap_or(20)
    }

    /// For lists in which only the first few entries matter.
    fn few_rows(&self) -> usize {
        self.rows.unwrap_or(5)
    }
}

impl Report {
    /// These tables, and the notes. When all tables are asked for, the empty tables are left out.
    pub fn text(&self, tables: &[Table], layout: Layout) -> String {
        let mut page = Page { text: String::new(), layout };
        self.introduce(&mut page);
        for &table in tables {
            let (title, rows, draw): (_, _, fn(&mut Page, &Report)) = match table {
                Table::Processes => ("Processes", self.processes.len(), tables::processes),
                Table::Calls => ("Calls", self.calls.len(), tables::calls),
                Table::Unfinished => ("Calls that never returned", self.unfinished.len(), tables::unfinished),
                Table::Kernels => {
                    ("Kernels, with the time to launch them", self.kernels.len(), tables::kernels)
                }
                Table::Copies => ("Copies, with the time in their calls", self.copies.len(), tables::copies),
                Table::Memory => ("Memory", self.memory.len(), tables::memory),
                Table::Gaps => ("Longest gaps without a call", self.gaps.len(), tables::gaps),
                Table::Errors => ("Errors", self.errors.len(), tables::errors),
                Table::Advice => ("Advice", self.advice.len(), advice),
            };
            if rows > 0 {
                page.title(title);
                draw(&mut page, self);
            } else if tables.len() < Table::ALL.len() {
                page.title(title);
                page.line("none");
            }
        }
        let caveats = self.caveats();
        if !caveats.is_empty() {
            page.title("Notes");
            caveats.iter().for_each(|caveat| page.paragraph("- ", caveat));
        }
        page.text
    }

    /// The blind spots and the notes, each once.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        for caveat in self.blind_spots.iter().map(|spot| &spot.summary).chain(&self.notes) {
            if !caveats.contains(caveat) {
                caveats.push(caveat.clone());
            }
        }
        caveats
    }

    fn introduce(&self, page: &mut Page) {
        let what = match &self.traces[..] {
            [trace] if trace.path == "-" => "standard input".into(),
            [trace] => trace.path.clone(),
            traces => counted(traces.len() as u64, "trace"),
        };
        let calls = counted(self.calls.iter().map(|row| row.durations.count).sum(), "call");
        let span = match self.from_ns {
            0 => format!("in {}", time(self.to_ns)),
            from => format!("from {} to {}", moment(from), moment(self.to_ns)),
        };
        page.title(&format!("{what}: {calls} {span}"));
        page.paragraph("", "Times are the host's. When the device ran, and for how long, is not known.");
        if self.lost_events > 0 {
            let lost = counted(self.lost_events, "event");
            page.paragraph("", &format!("Counts and totals may be too low: the recording lost {lost}. Memory that is shown as held may have been freed."));
        }
    }
}

/// `python[11077]`, or `rank 2 python[11077]`.
fn title_of(who: &ProcessRef) -> String {
    let rank = who.rank.map(|rank| format!("rank {rank} ")).unwrap_or_default();
    format!("{rank}{}[{}]", clean(&who.process), who.pid)
}

/// A line for each of the first few sites.
fn places(sites: &[SiteCount], most: usize) -> Vec<String> {
    let all = counted(sites.iter().map(|it| it.stacks).sum(), "stack");
    let line = |it: &SiteCount| match sites.len() {
        1 => it.site.clone(),
        _ => format!("{} ({} of {all})", it.site, it.stacks),
    };
    let more = (sites.len() > most).then(|| counted((sites.len() - most) as u64, "more place"));
    sites.iter().take(most).map(line).chain(more).collect()
}

const NO_STACK: &str = "no stack was taken; record with --stacks all";

fn advice(page: &mut Page, report: &Report) {
    for (index, it) in report.advice.iter().take(page.layout.rows()).enumerate() {
        let Advice { rule, summary, total_ns, next_step, sites, .. } = it;
        page.text += if index > 0 { "\n" } else { "" };
        let share = percent(*total_ns as f64 / report.total_ns.max(1) as f64);
        let cost = format!(", taking {} ({share} of the time in calls)", time(*total_ns));
        page.paragraph("", &format!("{summary}{} [{rule}]", if *total_ns > 0 { &cost } else { "" }));
        places(sites, page.layout.few_rows()).iter().for_each(|place| page.paragraph("  at    ", place));
        if sites.is_empty() {
            page.paragraph("  at    ", NO_STACK);
        }
        page.paragraph("  next  ", next_step);
    }
}
