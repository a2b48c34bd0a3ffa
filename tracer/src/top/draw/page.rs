//! One process in words: under the list as far as there is room, or on a page of its own.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::text::{fit, hang, width, wrap};
use super::{FreeArea, Theme};
use crate::event::Nanos;
use crate::output::verdict::word;
use crate::snapshot::{self, View};
use crate::top::moment::Row;
use crate::top::state::State;
use crate::units::duration;

/// The findings on the selected process, in what the list has left.
pub(super) fn preview(area: &mut FreeArea, state: &State, theme: Theme) {
    let Some(row) = state.rows().get(state.selected()).filter(|_| area.height() > 3) else { return };
    let room = area.width();
    area.top([rule("", room, theme)]);
    let mut lines = findings(row, room, theme);
    if lines.len() > area.height() {
        lines.retain(|line| line.width() > 0);
    }
    if lines.len() > area.height() {
        lines.truncate(area.height() - 1);
        lines.push(Line::styled(fit("  … Enter shows the rest", room), theme.label()));
    }
    area.top(lines);
}

/// All that is known of a process, scrolled.
pub(super) fn whole(area: &mut FreeArea, state: &mut State, pid: u32, theme: Theme) {
    let (room, now) = (area.width(), state.moment.as_ref().map_or(0, |moment| moment.time));
    let Some(row) = state.rows().iter().find(|row| row.pid == pid) else {
        let message = format!("Process {pid} is not listed at this point in time.");
        return area.top(wrap(&message, room).into_iter().map(Line::from));
    };
    let mut lines = findings(row, room, theme);
    if let Some(text) = row.state.as_ref().filter(|text| !text.is_empty()) {
        lines.extend([Line::default(), rule("Calls, memory and queued work", room, theme)]);
        lines.extend(labelled(text, room, theme));
    }
    lines.push(Line::default());
    lines.extend(threads(row, now, if state.all_frames { View::Full } else { View::Brief }, room, theme));

    let is_cut = lines.len() > area.height() && area.height() > 3;
    state.page_height = area.height() - usize::from(is_cut);
    state.scroll = state.scroll.min(lines.len().saturating_sub(state.page_height));
    if is_cut {
        let (first, last) = (state.scroll + 1, state.scroll + state.page_height);
        area.bottom(&rule(&format!("Lines {first}-{last} of {}", lines.len()), room, theme));
    }
    area.top(lines.into_iter().skip(state.scroll));
}

fn findings(row: &Row, room: usize, theme: Theme) -> Vec<Line<'static>> {
    let (headline, rest) = row.findings.split_once('\n').unwrap_or((&row.findings, ""));
    let verdict = word(row.verdict).to_uppercase();
    let mark = |line: String| match line.rsplit_once(&verdict) {
        Some((before, after)) => Line::from(vec![
            Span::raw(before.to_owned()),
            Span::styled(verdict.clone(), theme.verdict(row.verdict)),
            Span::raw(after.to_owned()),
        ]),
        None => Line::from(line),
    };
    let headline = wrap(headline, room).into_iter().map(|line| mark(line).style(Style::new().bold()));
    headline.chain(labelled(rest, room, theme)).collect()
}

fn threads(row: &Row, now: Nanos, view: View, room: usize, theme: Theme) -> Vec<Line<'static>> {
    let (heading, text) = match &row.snapshot {
        Some(snapshot) => (
            format!("Threads and stacks, {} ago", duration(now.saturating_sub(snapshot.time_ns))),
            snapshot::render(snapshot, view),
        ),
        None => (
            "Threads and stacks".into(),
            "  No stacks have been read: cuspy does not read a process's stacks while it makes progress."
                .into(),
        ),
    };
    [rule(&heading, room, theme)].into_iter().chain(labelled(&text, room, theme)).collect()
}

/// A renderer's lines, wrapped, with their labels set apart.
fn labelled(text: &str, room: usize, theme: Theme) -> impl Iterator<Item = Line<'static>> {
    text.lines().flat_map(move |line| {
        let mut label = hang(line);
        wrap(line, room).into_iter().map(move |mut part| {
            let text = part.split_off(part.floor_char_boundary(std::mem::take(&mut label)));
            Line::from(vec![Span::styled(part, theme.label()), Span::raw(text)])
        })
    })
}

fn rule(heading: &str, room: usize, theme: Theme) -> Line<'static> {
    let start = if heading.is_empty() { String::new() } else { fit(&format!("── {heading} "), room) };
    Line::styled(format!("{start}{}", "─".repeat(room.saturating_sub(width(&start)))), theme.label())
}
