//! The table of processes.

use cuspy_format::catalogue::Api;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::text::{fit, width, wrap};
use super::{FreeArea, Theme};
use crate::gpu::Device;
use crate::output::verdict::word;
use crate::top::moment::{Memory, Row};
use crate::top::state::State;
use crate::units::{bytes, duration};

const UNKNOWN: &str = "-";
/// From this width on, two spaces separate the columns.
const WIDE: usize = 100;
/// The columns before the first cell, which mark the selection.
const MARGIN: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Column {
    Pid,
    Name,
    Rank,
    Verdict,
    Gpu,
    Memory,
    Launches,
    For,
    Call,
}

impl Column {
    /// The order in which they are given room.
    const BY_PRIORITY: [Column; 9] = {
        use Column::*;
        [Verdict, Pid, Name, Call, For, Memory, Launches, Rank, Gpu]
    };

    /// Its heading, and its least width, which keeps the column from moving as the figures change.
    fn heading(self) -> (&'static str, usize) {
        match self {
            Column::Pid => ("PID", 3),
            Column::Name => ("NAME", 4),
            Column::Rank => ("RANK", 4),
            Column::Verdict => ("VERDICT", 11),
            Column::Gpu => ("GPU", 3),
            Column::Memory => ("MEMORY", 9),
            Column::Launches => ("LAUNCH/S", 8),
            Column::For => ("FOR", 7),
            Column::Call => ("IN CALL", 14),
        }
    }

    fn is_figure(self) -> bool {
        !matches!(self, Column::Name | Column::Verdict | Column::Gpu | Column::Call)
    }

    fn cell(self, row: &Row, devices: &[Device]) -> Option<String> {
        Some(match self {
            Column::Pid => row.pid.to_string(),
            Column::Name => fit(&row.name, 20),
            Column::Rank => row.rank.map(|rank| match rank.size {
                Some(size) => format!("{}/{size}", rank.rank),
                None => rank.rank.to_string(),
            })?,
            Column::Verdict if row.verdict.is_trouble() => word(row.verdict).to_uppercase(),
            Column::Verdict => word(row.verdict),
            Column::Gpu => gpus(row, devices)?,
            Column::Memory => match row.memory? {
                Memory::Whole(held) => bytes(held),
                Memory::AtLeast(held) => format!("≥{}", bytes(held)),
            },
            Column::Launches => rate(row.launch_rate?),
            Column::For => {
                let call = row.call.as_ref()?;
                format!("{}{}", if call.began_earlier { "≥" } else { "" }, duration(call.length?))
            }
            Column::Call => match (&row.call, row.exited) {
                (Some(call), true) => format!("(ended in) {}", call.words),
                (None, true) => "(ended)".into(),
                (Some(call), _) if call.others > 0 => format!("{} and {} more", call.words, call.others),
                (call, _) => call.as_ref()?.words.clone(),
            },
        })
    }

    fn pad(self, text: &str, room: usize) -> String {
        let without_arguments =
            text.rsplit_once('(').filter(|(name, _)| self == Column::Call && !name.is_empty());
        let text = fit(without_arguments.filter(|_| width(text) > room).map_or(text, |(name, _)| name), room);
        let padding = " ".repeat(room.saturating_sub(width(&text)));
        if self.is_figure() { padding + &text } else { text + &padding }
    }
}

/// `0,1 97%`: its GPUs, and the utilisation of the busiest.
fn gpus(row: &Row, devices: &[Device]) -> Option<String> {
    let own = devices.iter().filter(|device| row.devices.contains(&device.index));
    let indexes = own.clone().map(|device| device.index.to_string()).reduce(|all, next| all + "," + &next)?;
    let load = own.filter_map(|device| device.utilisation).max().map(|share| format!(" {share:>3}%"));
    Some(fit(&indexes, 15) + &load.unwrap_or_default())
}

fn rate(rate: f64) -> String {
    match rate {
        0.0 => "0".into(),
        ..9.95 => format!("{rate:.1}"),
        ..99_999.5 => format!("{rate:.0}"),
        _ => format!("{:.0}k", rate / 1000.0),
    }
}

/// The columns that fit in `room`, from left to right, with their widths. The call takes what is left.
fn layout(rows: &[Row], devices: &[Device], mut room: usize, gap: usize) -> Vec<(Column, usize)> {
    let mut columns = Vec::new();
    for column in Column::BY_PRIORITY {
        let widest = rows.iter().filter_map(|row| column.cell(row, devices)).map(|cell| width(&cell)).max();
        let least = column.heading().1;
        let wanted = match (column, widest) {
            (Column::Rank | Column::Gpu, None) => continue,
            (Column::For, _) if columns.iter().all(|(shown, _)| *shown != Column::Call) => continue,
            // When little room is left, the call gets it.
            (Column::Rank | Column::Gpu, _) if room < WIDE / 8 => continue,
            (Column::Call, _) => least,
            (Column::Verdict, _) => least.min(room),
            _ => least.max(widest.unwrap_or(0)),
        };
        if wanted <= room {
            columns.push((column, wanted));
            room = room.saturating_sub(wanted + gap);
        }
    }
    columns.sort_unstable();
    columns.iter_mut().filter(|(column, _)| *column == Column::Call).for_each(|(_, width)| *width += room);
    columns
}

pub(super) fn draw(area: &mut FreeArea, state: &mut State, theme: Theme) {
    let Some(moment) = state.moment.clone().filter(|moment| !moment.rows.is_empty()) else {
        let mut platforms = Api::ALL.map(|api| api.family().platform).to_vec();
        platforms.dedup();
        let platforms = platforms.join(" or ");
        let message = match state.is_trace() {
            _ if state.moment.is_none() => "Looking…".into(),
            true => format!("No process uses {platforms} at this point of the trace."),
            false => format!(
                "No process that uses {platforms} has been found yet. Without root, cuspy sees only this user's \
                 processes."
            ),
        };
        return area.top(wrap(&message, area.width()).into_iter().map(Line::from));
    };
    let margin = if area.width() >= 16 { MARGIN } else { 0 };
    let gap = if area.width() >= WIDE { 2 } else { 1 };
    let columns = layout(&moment.rows, &moment.devices, area.width() - margin, gap);
    let line = |mark: &str, cell: &dyn Fn(Column) -> (String, Style)| {
        let cells = columns.iter().flat_map(|&(column, room)| {
            let (text, style) = cell(column);
            [Span::styled(column.pad(&text, room), style), Span::raw(" ".repeat(gap))]
        });
        Line::from_iter([Span::raw(mark[..margin].to_owned())].into_iter().chain(cells))
    };
    if area.height() > 1 {
        area.top([line("  ", &|column| (column.heading().0.into(), theme.label().bold()))]);
    }

    let (count, selected) = (moment.rows.len(), state.selected());
    let is_cut = count > area.height() && area.height() > 3;
    let height = (area.height() - usize::from(is_cut)).clamp(1, count);
    let first = state.list_scroll.clamp((selected + 1).saturating_sub(height), selected).min(count - height);
    (state.list_scroll, state.page_height) = (first, height);
    area.top(moment.rows.iter().enumerate().skip(first).take(height).map(|(index, row)| {
        let cell = |column: Column| {
            let style = if column == Column::Verdict { theme.verdict(row.verdict) } else { Style::new() };
            (column.cell(row, &moment.devices).unwrap_or(UNKNOWN.into()), style)
        };
        if index == selected { line("> ", &cell).style(Style::new().reversed()) } else { line("  ", &cell) }
    }));
    if is_cut {
        area.top([Line::styled(format!("  {}-{} of {count}", first + 1, first + height), theme.label())]);
    }
}
