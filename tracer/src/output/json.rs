//! JSON that is safe to print on a terminal. A call's fields are written directly, which is faster than through serde.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use super::fields::Field;
use crate::text::clean;

/// JSON allows characters in a string that a terminal would act on. This formatter escapes them too.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if text.bytes().fold(0, u8::max) < 0x7f {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| match clean(character.encode_utf8(&mut [0; 4])) {
            Cow::Borrowed(same) => out.write_all(same.as_bytes()),
            Cow::Owned(_) => write!(out, "\\u{:04x}", u32::from(character)),
        })
    }
}

/// A value as one line, with its newline.
pub fn line(content: &impl Serialize) -> io::Result<String> {
    let mut text = Vec::new();
    value(&mut text, content)?;
    Ok(String::from_utf8_lossy(&text).into_owned() + "\n")
}

pub(super) fn value(out: &mut impl Write, value: &(impl Serialize + ?Sized)) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))?)
}

/// `,"key":value`
pub(super) fn field(out: &mut impl Write, key: &str, content: &(impl Serialize + ?Sized)) -> io::Result<()> {
    [",\"", key, "\":"].iter().try_for_each(|part| out.write_all(part.as_bytes()))?;
    value(out, content)
}

/// `,"args":{...}`. The keys are cuspy's own, and need no escaping.
pub(super) fn args<'a>(
    out: &mut impl Write,
    fields: impl Iterator<Item = (&'a str, Field<'a>)>,
) -> io::Result<()> {
    out.write_all(br#","args":{"#)?;
    fields.enumerate().try_for_each(|(index, (key, field))| {
        let opening = if index > 0 { ",\"" } else { "\"" };
        [opening, key, "\":"].iter().try_for_each(|part| out.write_all(part.as_bytes()))?;
        match field {
            Field::Number(number) => value(out, &number),
            Field::Handle(handle) => value(out, &handle),
            Field::Shape(shape) => value(out, &shape),
            Field::Flag(flag) => value(out, &flag),
            Field::Text(text) => value(out, &text),
            Field::Lines(lines) => value(out, lines),
        }
    })?;
    out.write_all(b"}")
}
