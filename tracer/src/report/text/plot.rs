//! Memory over time, in block characters.

use super::figures::moment;
use super::page::Page;
use super::title_of;
use crate::event::Nanos;
use crate::report::{ProcessRow, Report};
use crate::units::bytes;

const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const EIGHTHS: u128 = 8;
const MAX_COLUMNS: usize = 64;
/// How many lines the plot of a single process takes. With several processes, each gets one line.
const HEIGHT: u128 = 4;

/// One line of a process's plot.
struct PlotLine<'a> {
    label: String,
    row: &'a ProcessRow,
    /// Which of the plot's `height` lines this is, counted from the bottom.
    level: u128,
    height: u128,
}

/// Draws the processes that held device memory, all to one scale.
pub fn draw(page: &mut Page, report: &Report) {
    let holders = report.processes.iter().filter(|row| row.peak_bytes > 0);
    let holders: Vec<_> = holders.take(page.layout.rows()).collect();
    let Some(top) = holders.iter().map(|row| row.peak_bytes).max() else { return };
    let lines: Vec<PlotLine> = match holders[..] {
        [only] => {
            let label = |level| if level == HEIGHT - 1 { bytes(top) } else { String::new() };
            (0..HEIGHT)
                .rev()
                .map(|level| PlotLine { label: label(level), row: only, level, height: HEIGHT })
                .collect()
        }
        _ => {
            let label =
                |row: &ProcessRow| format!("{:.24} {:>10}", title_of(&row.who), bytes(row.peak_bytes));
            holders.iter().map(|&row| PlotLine { label: label(row), row, level: 0, height: 1 }).collect()
        }
    };
    let margin = lines.iter().map(|line| line.label.chars().count()).max().unwrap_or(0);
    let columns =
        page.layout.width.map_or(MAX_COLUMNS, |width| width.saturating_sub(margin + 4).clamp(1, MAX_COLUMNS));
    let span = u128::from(report.to_ns.saturating_sub(report.from_ns));
    let edge = |column: usize| report.from_ns + (span * column as u128 / columns as u128) as Nanos;
    for PlotLine { label, row, level, height } in lines {
        let block = |column| {
            let held = row.history.most(edge(column), edge(column + 1)).unwrap_or(0);
            let eighths = (u128::from(held) * height * EIGHTHS).div_ceil(top.into());
            BLOCKS[eighths.saturating_sub(level * EIGHTHS).min(EIGHTHS) as usize]
        };
        page.line(format!("{label:>margin$} │{}", (0..columns).map(block).collect::<String>()).trim_end());
    }
    let (from, to) = (moment(report.from_ns), moment(report.to_ns));
    let rule = "─".repeat(columns.saturating_sub(from.len() + to.len() + 3));
    page.line(&format!("{:margin$} └ {from} {rule} {to}", ""));
}
