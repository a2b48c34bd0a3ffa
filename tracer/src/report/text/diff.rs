//! A diff as a person reads it.

use super::Layout;
use super::figures::{counted, grouped, time};
use super::page::{Page, number, words};
use super::tables::{lines, row};
use crate::report::Diff;
use crate::report::diff::{Change, Side};
use crate::units::bytes;

fn count(count: f64) -> String {
    if (count - count.round()).abs() < 0.05 { grouped(count.round() as u64) } else { format!("{count:.1}") }
}

fn signed(a: f64, b: f64, show: impl Fn(f64) -> String) -> String {
    format!("{}{}", if b < a { "-" } else { "+" }, show((b - a).abs()))
}

fn describe(letter: &str, side: &Side) -> String {
    let steps = side
        .steps
        .zip(side.step_ns)
        .map(|(steps, each)| format!(", {} of {}", counted(steps, "step"), time(each)));
    let lost = (side.lost_events > 0).then(|| format!(", with {} lost", counted(side.lost_events, "event")));
    format!(
        "{letter} is {}: {}{}{}",
        side.path,
        time(side.duration_ns),
        steps.unwrap_or_default(),
        lost.unwrap_or_default()
    )
}

impl Diff {
    /// The largest changes of each table.
    pub fn text(&self, layout: Layout) -> String {
        let mut page = Page { text: String::new(), layout };
        let step = |it: &Side| Some(it.step_ns.filter(|_| self.per_step)? as f64 * it.steps_compared as f64);
        let [a, b] = [&self.a, &self.b].map(|it| step(it).unwrap_or(it.duration_ns as f64));
        let (what, nanos) =
            (if self.per_step { "A step" } else { "The run" }, |value: f64| time(value as u64));
        let percent = 100.0 * (b - a) / a.max(1.0);
        page.title(&format!("{what} goes from {} to {} ({percent:+.1}%)", nanos(a), nanos(b)));
        page.paragraph("", &describe("A", &self.a));
        page.paragraph("", &describe("B", &self.b));
        if !self.per_step {
            page.paragraph("", "The runs do not both have a loop, so the figures are totals.");
        }
        for (letter, together) in [("A", self.a.steps_compared), ("B", self.b.steps_compared)] {
            if together > 1 {
                page.paragraph("", &format!("{together} steps of {letter} count as one here, since the other run does their work in one step."));
            }
        }
        let each = if self.per_step { ", per step" } else { "" };
        let mut table = |title: &str, counted, rows: Vec<&Change>, show: &dyn Fn(f64) -> String| {
            if rows.is_empty() {
                return;
            }
            page.title(title);
            let columns =
                [number("Change", 0), number("A", 0), number("B", 0), number(counted, 1), words("Name", 0)];
            let lines = lines(rows, layout.few_rows(), |Change { name, a, b }| {
                let counts = if a.count + b.count == 0.0 {
                    String::new()
                } else {
                    format!("{} to {}", count(a.count), count(b.count))
                };
                row([signed(a.value, b.value, show), show(a.value), show(b.value), counts, name.clone()])
            });
            page.table(&columns, lines);
        };
        let changed = |it: &&Change| it.a != it.b;
        table(&format!("Time by line{each}"), "Waits", self.lines.iter().filter(changed).collect(), &nanos);
        table(&format!("NVTX ranges{each}"), "Count", self.ranges.iter().filter(changed).collect(), &nanos);
        table(&format!("Time in calls{each}"), "Calls", self.calls.iter().filter(changed).collect(), &nanos);
        let launched = self.kernels.iter().filter(|it| count(it.a.count) != count(it.b.count));
        table(
            &format!("Kernels whose launches differ, with the time to launch them{each}"),
            "Launches",
            launched.collect(),
            &nanos,
        );
        let held = self.memory.iter().filter(changed);
        table("Memory at the peak", "Allocations", held.collect(), &|value| bytes(value as u64));
        page.text
    }
}
