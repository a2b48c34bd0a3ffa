//! Fits text to columns. All text passes through here, and so is made safe to print.

use ratatui::text::Span;

use crate::output::wrap;
use crate::text::clean;

/// Labels end within this many columns.
const LABELS: usize = 20;
/// The columns that one character may take.
const WIDEST_CHARACTER: usize = 2;

pub fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// Splits off the longest start that fits in `room` columns.
fn split(text: &str, room: usize) -> (&str, &str) {
    let mut used = 0;
    let end = text.char_indices().find(|&(at, character)| {
        used += width(&text[at..at + character.len_utf8()]);
        used > room
    });
    text.split_at(end.map_or(text.len(), |(at, _)| at))
}

/// At most `room` columns, with a mark if it was cut.
pub fn fit(text: &str, room: usize) -> String {
    let text = clean(text);
    match split(&text, room) {
        (all, "") => all.into(),
        (start, _) if room < 4 => start.into(),
        _ => format!("{}…", split(&text, room - 1).0),
    }
}

/// Where the text begins in a line like `  label   text`, as the renderers write them. In any other line, where
/// the indentation ends.
pub fn hang(line: &str) -> usize {
    let indent = line.len() - line.trim_start_matches(' ').len();
    let head = &line.as_bytes()[..line.len().min(LABELS)];
    let text = head.windows(3).rposition(|three| three.starts_with(b"  ") && three[2] != b' ');
    text.map(|at| at + 2).filter(|&at| indent > 0 && line[..at].is_ascii()).unwrap_or(indent)
}

/// Breaks a line between words where it can. The later lines are indented to stand under the text.
pub fn wrap(line: &str, room: usize) -> Vec<String> {
    let line = clean(line);
    let hang = hang(&line);
    let indent = if hang <= room / 3 { hang } else { (room / 8).min(4) };
    // The label is passed as the first line's indent, so that the spaces in it are no places to break.
    let (label, text) = line.split_at(if hang + WIDEST_CHARACTER <= room { hang } else { 0 });
    wrap::wrap(text, room, label, &" ".repeat(indent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_text_stands_under_itself() {
        assert_eq!(wrap("  at  one two three four", 18), ["  at  one two", "      three four"]);
        assert_eq!(wrap("", 10), [""]);
        assert_eq!(wrap("abcdefg", 3), ["abc", "def", "g"]);
    }

    #[test]
    fn wide_characters_count_twice() {
        assert_eq!([fit("训练训练", 5), fit("训练", 4), fit("a\x1b", 9)], ["训练…", "训练", "a\\x1b"]);
    }

    proptest::proptest! {
        #[test]
        fn wrapping_loses_nothing_and_fits(line in "[ a-c训\n]{0,80}", room in 2..40usize) {
            let lines = wrap(&line, room);
            proptest::prop_assert!(lines.iter().all(|line| width(line) <= room), "{lines:?}");
            proptest::prop_assert_eq!(lines.concat().replace(' ', ""), clean(&line).replace(' ', ""));
        }
    }
}
