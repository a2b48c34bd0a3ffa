//! The stretch of time that a report or an export keeps to.

use cuspy_format::event::Nanos;

/// A stretch of time on the clock that all the traces share. It includes both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Its first moment.
    pub from: Nanos,
    /// Its last moment.
    pub to: Nanos,
}

/// The part of an interval that lies in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// When it begins.
    pub start: Nanos,
    /// When it ends.
    pub end: Nanos,
    /// What the window took off: `start`, `end` or `both`.
    pub cut: Option<&'static str>,
}

impl Default for Window {
    fn default() -> Self {
        Window::WHOLE
    }
}

impl Window {
    /// All time.
    pub const WHOLE: Window = Window { from: 0, to: Nanos::MAX };

    /// Whether the window includes this moment.
    pub fn contains(self, time: Nanos) -> bool {
        (self.from..=self.to).contains(&time)
    }

    /// The part of an interval that lies in the window. `goes_on` says that the interval lasts beyond `end`.
    #[inline]
    pub fn clip(self, start: Nanos, end: Nanos, goes_on: bool) -> Option<Part> {
        if start > self.to || start < self.from && end <= self.from {
            return None;
        }
        let cut = match (start < self.from, goes_on || end > self.to) {
            (false, false) => None,
            (true, false) => Some("start"),
            (false, true) => Some("end"),
            (true, true) => Some("both"),
        };
        Some(Part { start: start.max(self.from), end: end.max(start).min(self.to), cut })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_cuts_what_straddles_it() {
        let clip = |start, end| {
            Window { from: 10, to: 20 }.clip(start, end, false).map(|part| (part.start, part.end, part.cut))
        };
        assert_eq!([clip(1, 10), clip(21, 30)], [None; 2]);
        assert_eq!([clip(10, 10), clip(12, 20)], [Some((10, 10, None)), Some((12, 20, None))]);
        assert_eq!(clip(5, 15), Some((10, 15, Some("start"))));
        assert_eq!(clip(15, 25), Some((15, 20, Some("end"))));
        assert_eq!(clip(5, 25), Some((10, 20, Some("both"))));
    }
}
