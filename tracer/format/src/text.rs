//! Text from a target stays text: nothing that a process names can move the cursor or reorder a line.

use std::borrow::Cow;
use std::fmt::{Debug, Write};

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `512 B`, `1.5 KiB`, `15.1 GiB`.
pub fn bytes(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].iter().zip(1..);
    match units.take_while(|(_, power)| bytes >> (10 * power) > 0).last() {
        Some((unit, power)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64),
        None => format!("{bytes} B"),
    }
}

/// A variant of one word, as JSON spells it.
pub fn word(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// Replaces control characters, line separators and bidirectional overrides by visible escapes.
pub fn clean(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut cleaned = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        // Writing to a `String` cannot fail.
        let _ = match character {
            '\n' => cleaned.write_str("\\n"),
            '\r' => cleaned.write_str("\\r"),
            '\t' => cleaned.write_str("\\t"),
            _ if !is_unsafe(character) => cleaned.write_char(character),
            '\0'..='\u{ff}' => write!(cleaned, "\\x{:02x}", u32::from(character)),
            _ => write!(cleaned, "\\u{{{:04x}}}", u32::from(character)),
        };
    }
    Cow::Owned(cleaned)
}

fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_is_borrowed() {
        assert!(matches!(clean("训练.py: a\\b <1>"), Cow::Borrowed("训练.py: a\\b <1>")));
    }

    #[test]
    fn controls_become_visible() {
        assert_eq!(clean("a\x1b[2J\n\x7f\u{9b}\u{202e}b"), r"a\x1b[2J\n\x7f\x9b\u{202e}b");
    }

    proptest::proptest! {
        #[test]
        fn cleaning_twice_changes_nothing(text in proptest::collection::vec(proptest::char::any(), 0..40)) {
            let text: String = text.into_iter().collect();
            proptest::prop_assert!(matches!(clean(&clean(&text)), Cow::Borrowed(_)));
        }
    }
}
