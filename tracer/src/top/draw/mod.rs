//! Paints the state into a buffer of any size. What matters least is left out first.

mod bars;
mod list;
mod page;
mod text;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::Line;

use self::text::wrap;
use super::state::State;
use crate::diagnose::Verdict;

/// The lines that are reserved for the processes.
const MIN_LIST_HEIGHT: u16 = 3;

/// The styles. Without colour, weight and inversion still set things apart.
#[derive(Clone, Copy)]
pub struct Theme {
    pub colour: bool,
}

impl Theme {
    fn paint(self, colour: Color) -> Style {
        if self.colour { Style::new().fg(colour) } else { Style::new() }
    }

    fn verdict(self, verdict: Verdict) -> Style {
        match verdict {
            _ if verdict.is_trouble() => self.paint(Color::Red).bold(),
            Verdict::Unknown => self.warning(),
            Verdict::Finished => Style::new(),
            _ => self.paint(Color::Green),
        }
    }

    fn warning(self) -> Style {
        self.paint(Color::Yellow)
    }

    fn label(self) -> Style {
        self.paint(Color::Cyan)
    }
}

/// The part of the buffer that is still free.
struct FreeArea<'a> {
    buffer: &'a mut Buffer,
    free: Rect,
}

impl FreeArea<'_> {
    fn width(&self) -> usize {
        self.free.width.into()
    }

    fn height(&self) -> usize {
        self.free.height.into()
    }

    /// How many lines can go to other things than the processes.
    fn spare(&self) -> usize {
        self.free.height.saturating_sub(MIN_LIST_HEIGHT).into()
    }

    /// Fills lines from the top, as far as there is room.
    fn top<'l>(&mut self, lines: impl IntoIterator<Item = Line<'l>>) {
        for line in lines.into_iter().take(self.height()) {
            self.put(self.free.y, &line);
            (self.free.y, self.free.height) = (self.free.y + 1, self.free.height - 1);
        }
    }

    /// Fills the lowest free line.
    fn bottom(&mut self, line: &Line) {
        if self.free.height > 0 {
            self.free.height -= 1;
            self.put(self.free.bottom(), line);
        }
    }

    fn put(&mut self, y: u16, line: &Line) {
        self.buffer.set_style(Rect { y, height: 1, ..self.free }, line.style);
        self.buffer.set_line(self.free.x, y, line, self.free.width);
    }
}

pub fn draw(buffer: &mut Buffer, state: &mut State, theme: Theme) {
    let mut area = FreeArea { free: buffer.area, buffer };
    let width = area.width();
    if area.free.is_empty() {
        return;
    }
    if area.height() > 2 {
        area.bottom(&bars::help(state, width, theme));
    }
    let notice = state.notice.iter().flat_map(|notice| wrap(notice, width));
    for line in notice.take(area.height().div_ceil(3)).collect::<Vec<_>>().into_iter().rev() {
        area.bottom(&Line::styled(line, theme.warning().bold()));
    }
    if state.is_trace() && area.height() > 2 {
        area.bottom(&bars::time(state, width, theme));
    }
    if area.spare() > 0 {
        area.top([bars::title(state, width, theme)]);
    }
    if let Some(moment) = state.moment.as_ref().filter(|_| !state.is_open) {
        let warnings = moment.warnings.iter().flat_map(|warning| wrap(warning, width));
        area.top(warnings.map(|line| Line::styled(line, theme.warning())).take(area.spare() / 2));
        area.top(bars::devices(&moment.devices, width, theme).into_iter().take(area.spare() / 3));
    }
    if area.spare() > 6 {
        area.top([Line::default()]);
    }
    match state.opened() {
        Some(pid) => page::whole(&mut area, state, pid, theme),
        None => {
            list::draw(&mut area, state, theme);
            page::preview(&mut area, state, theme);
        }
    }
}
