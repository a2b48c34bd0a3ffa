//! What the user is looking at, and how actions change that.

use std::sync::Arc;

use super::moment::Row;
use super::{Moment, Position, Seek};
use crate::event::Nanos;
use crate::units::SECOND;

/// The lengths of a step through a trace.
const STEPS: [(Nanos, &str); 6] = [
    (SECOND / 10, "0.1s"),
    (SECOND, "1s"),
    (10 * SECOND, "10s"),
    (60 * SECOND, "1m"),
    (600 * SECOND, "10m"),
    (3600 * SECOND, "1h"),
];

/// Where the moments come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MomentSource {
    /// A capture.
    Live,
    /// The trace of this name.
    Trace(String),
}

/// What the user wants of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The details of this process from now on, or of none.
    Detail(Option<u32>),
    /// A trace of the recent past.
    Save,
    /// Another time.
    Seek(Seek),
}

/// What a key asks for.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Quit,
    Suspend,
    Repaint,
    Open,
    Close,
    /// Moves the selection or, with a process open, its page.
    Lines(isize),
    Pages(isize),
    ToggleFrames,
    Save,
    Step(fn(Nanos) -> Seek),
    /// Makes steps longer or shorter.
    ChangeStep(isize),
    Seek(Seek),
}

/// What an action needs done outside the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    Suspend,
    Repaint,
    Ask(Request),
}

pub struct State {
    pub source: MomentSource,
    pub moment: Option<Arc<Moment>>,
    pub position: Position,
    /// The process that the user chose. Until the user chooses, the selection is the first row.
    chosen: Option<u32>,
    /// Whether that process fills the screen.
    pub is_open: bool,
    pub all_frames: bool,
    /// The first line shown of the open process, and of the list. Drawing keeps them in range.
    pub scroll: usize,
    pub list_scroll: usize,
    /// How many lines were shown when it was last drawn.
    pub page_height: usize,
    step: usize,
    /// A message, which stays until the next key.
    pub notice: Option<String>,
}

impl State {
    pub fn new(source: MomentSource) -> Self {
        State {
            source,
            moment: None,
            position: Position::default(),
            chosen: None,
            is_open: false,
            all_frames: false,
            scroll: 0,
            list_scroll: 0,
            page_height: 1,
            step: 1,
            notice: None,
        }
    }

    pub fn is_trace(&self) -> bool {
        self.source != MomentSource::Live
    }

    pub fn step(&self) -> (Nanos, &'static str) {
        STEPS[self.step]
    }

    pub(super) fn rows(&self) -> &[Row] {
        self.moment.as_ref().map_or(&[], |moment| &moment.rows)
    }

    /// The chosen process stays chosen while it is not listed, since a step through time may bring it back.
    pub fn selected(&self) -> usize {
        self.rows().iter().position(|row| Some(row.pid) == self.chosen).unwrap_or(0)
    }

    pub fn opened(&self) -> Option<u32> {
        self.chosen.filter(|_| self.is_open)
    }

    pub fn apply(&mut self, action: Action) -> Option<Effect> {
        self.notice = None;
        let ask = |request| Some(Effect::Ask(request));
        match action {
            Action::Quit => return Some(Effect::Quit),
            Action::Repaint => return Some(Effect::Repaint),
            Action::Suspend if self.is_trace() => return Some(Effect::Suspend),
            Action::Suspend => {
                self.notice = Some(
                    "not suspended: cuspy would miss calls while it was stopped. Press q to quit".into(),
                );
            }
            Action::Open if !self.is_open => {
                self.chosen = Some(self.rows().get(self.selected())?.pid);
                (self.is_open, self.scroll) = (true, 0);
                return ask(Request::Detail(self.chosen));
            }
            Action::Open | Action::Close => {
                self.is_open = false;
                return ask(Request::Detail(None));
            }
            Action::Lines(lines) => self.move_by(lines),
            Action::Pages(pages) => self.move_by(pages * self.page_height.saturating_sub(1).max(1) as isize),
            Action::ToggleFrames => self.all_frames ^= self.is_open,
            Action::Save if self.is_trace() => {
                self.notice = Some("nothing to save: this view is of a trace file".into())
            }
            Action::Save => return ask(Request::Save),
            Action::Step(towards) => return ask(Request::Seek(towards(self.step().0))),
            Action::ChangeStep(by) => self.step = self.step.saturating_add_signed(by).min(STEPS.len() - 1),
            Action::Seek(seek) => return ask(Request::Seek(seek)),
        }
        None
    }

    fn move_by(&mut self, lines: isize) {
        if self.is_open {
            self.scroll = self.scroll.saturating_add_signed(lines);
        } else if let Some(last) = self.rows().len().checked_sub(1) {
            self.chosen = Some(self.rows()[self.selected().saturating_add_signed(lines).min(last)].pid);
        }
    }
}
