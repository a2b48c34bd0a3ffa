//! Lays tables and sentences out to fit a width. All text passes through here, and is made safe to print.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Layout;
use crate::output::wrap::wrap;
use crate::text::clean;

const INDENT: &str = "  ";
const GUTTER: usize = 2;
/// Optional columns are dropped before the last column is cut to less than this.
const ROOM_FOR_NAMES: usize = 30;
/// The width that a paragraph keeps beside its label, however narrow the terminal is.
const MIN_TEXT_WIDTH: usize = 8;

#[derive(Clone, Copy)]
pub struct Column {
    heading: &'static str,
    is_number: bool,
    /// On a narrow terminal, the column with the highest number is dropped first. A column with 0 is never dropped.
    drop_order: u8,
}

pub fn number(heading: &'static str, drop_order: u8) -> Column {
    Column { heading, is_number: true, drop_order }
}

pub fn words(heading: &'static str, drop_order: u8) -> Column {
    Column { heading, is_number: false, drop_order }
}

pub enum Line {
    Cells(Vec<String>),
    /// Text across the columns.
    Remark(String),
}

pub struct Page {
    pub text: String,
    pub layout: Layout,
}

impl Page {
    fn width(&self) -> usize {
        self.layout.width.map_or(usize::MAX, |width| width.max(20))
    }

    fn styled(&mut self, code: &str, line: &str) {
        let (on, off) =
            if self.layout.colour { (format!("\x1b[{code}m"), "\x1b[0m") } else { (String::new(), "") };
        self.text += &format!("{on}{line}{off}\n");
    }

    pub fn title(&mut self, title: &str) {
        self.text += if self.text.is_empty() { "" } else { "\n" };
        wrap(&clean(title), self.width(), "", "").iter().for_each(|line| self.styled("1", line));
    }

    /// Text after a label, wrapped so that it stays to the right of the label.
    pub fn paragraph(&mut self, label: &str, text: &str) {
        let start = format!("{INDENT}{label}");
        let width = self.width().max(start.len() + MIN_TEXT_WIDTH);
        for line in wrap(&clean(text), width, &start, &" ".repeat(start.len())) {
            self.text += &(line + "\n");
        }
    }

    /// A line that is cut if it is too long.
    pub fn line(&mut self, line: &str) {
        self.text += &(cut(&format!("{INDENT}{}", clean(line)), self.width()) + "\n");
    }

    /// A column whose cells are all empty is left out.
    pub fn table(&mut self, columns: &[Column], mut lines: Vec<Line>) {
        let mut widths = vec![0; columns.len()];
        for line in &mut lines {
            let Line::Cells(cells) = line else { continue };
            for (cell, width) in cells.iter_mut().zip(&mut widths) {
                *cell = clean(cell).into_owned();
                *width = cell.width().max(*width);
            }
        }
        let used = columns.iter().zip(widths).enumerate().filter(|(_, (_, width))| *width > 0);
        let mut shown: Vec<_> =
            used.map(|(at, (column, width))| (at, width.max(column.heading.len()))).collect();
        let Some((last, last_width)) = shown.pop() else { return };
        let needed = |shown: &[(usize, usize)]| {
            INDENT.len()
                + shown.iter().map(|(_, width)| width + GUTTER).sum::<usize>()
                + last_width.min(ROOM_FOR_NAMES)
        };
        while needed(&shown) > self.width() {
            let Some(most @ 1..) = shown.iter().map(|&(at, _)| columns[at].drop_order).max() else { break };
            shown.retain(|&(at, _)| columns[at].drop_order != most);
        }
        shown.push((last, last_width));

        let limit = if self.layout.full_names { usize::MAX } else { self.width() };
        let join = |cell: &dyn Fn(usize) -> String| {
            let padded = shown.iter().map(|&(at, width)| {
                let (cell, is_number) = (cell(at), columns[at].is_number);
                let padding = " ".repeat(width - cell.width());
                if is_number { padding + &cell } else { cell + &padding }
            });
            let line = format!("{INDENT}{}", padded.collect::<Vec<_>>().join(&" ".repeat(GUTTER)));
            cut(line.trim_end(), limit)
        };
        self.styled("2", &join(&|at| columns[at].heading.into()));
        for line in &lines {
            match line {
                Line::Cells(cells) => self.text += &(join(&|at| cells[at].clone()) + "\n"),
                Line::Remark(remark) => {
                    let text = remark.trim_start();
                    self.paragraph(&remark[..remark.len() - text.len()], text)
                }
            }
        }
    }
}

/// The longest start of `text` that fits `width`.
fn start_of(text: &str, width: usize) -> &str {
    let mut used = 0;
    let is_beyond = |&(_, character): &(usize, char)| {
        used += character.width().unwrap_or(0);
        used > width
    };
    &text[..text.char_indices().find(is_beyond).map_or(text.len(), |(end, _)| end)]
}

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width { text.into() } else { format!("{}…", start_of(text, width - 1)) }
}
