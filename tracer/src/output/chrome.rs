//! The Chrome trace format, which Perfetto and chrome://tracing open.
//!
//! It is written as a bare array, which those viewers accept even when it is cut short.

use std::io::{self, Write};

use super::Format;
use super::drawing::{Canvas, Drawing, Point, Purpose, Slice, Track, Unit};
use super::export::{Export, InputTrace, Window};
use super::fields::Field;
use super::json::{self, field};
use crate::event::{Event, Nanos};
use crate::timeline::Timeline;

/// Writes one whole trace as a Chrome trace. For several, or for a window, give a [`Json`] to a [`Drawing`].
pub struct Chrome<W> {
    drawing: Drawing<Json<W>>,
    has_begun: bool,
}

impl<W: Write> Chrome<W> {
    /// Writes nothing yet.
    pub fn new(out: W) -> Self {
        Chrome { drawing: Drawing::new(Json::new(out), Window::WHOLE), has_begun: false }
    }
}

impl<W: Write> Format for Chrome<W> {
    fn event(&mut self, timeline: &Timeline, event: &Event) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.drawing.begin(&InputTrace { name: "", header: &timeline.header, placement: None })?;
        }
        self.drawing.event(timeline, event)?;
        if timeline.ending.is_none() {
            return Ok(());
        }
        self.drawing.end(timeline)?;
        self.drawing.finish()
    }
}

/// Writes a drawing as Chrome's JSON. The format has only threads, so each track of slices is written as a thread.
pub struct Json<W> {
    out: W,
    is_empty: bool,
}

/// Microseconds, to the nanosecond and without rounding, so that nested slices stay nested.
fn micros(out: &mut impl Write, key: &str, nanos: Nanos) -> io::Result<()> {
    field(out, key, &(nanos / 1000))?;
    let digit = |unit| b'0' + (nanos / unit % 10) as u8;
    out.write_all(&[b'.', digit(100), digit(10), digit(1)])
}

impl<W: Write> Json<W> {
    /// Writes nothing yet.
    pub fn new(out: W) -> Self {
        Json { out, is_empty: true }
    }

    /// Begins an event with the fields that all events have.
    fn open(&mut self, phase: u8, name: &str, track: Track, time: Nanos) -> io::Result<()> {
        let out = &mut self.out;
        out.write_all(if std::mem::take(&mut self.is_empty) { b"[\n{\"ph\":" } else { b",\n{\"ph\":" })?;
        out.write_all(&[b'"', phase, b'"'])?;
        field(out, "pid", &track.pid)?;
        field(out, "tid", &track.id)?;
        micros(out, "ts", time)?;
        field(out, "name", name)
    }

    fn close<'a>(&mut self, fields: impl IntoIterator<Item = (&'a str, Field<'a>)>) -> io::Result<()> {
        json::args(&mut self.out, fields.into_iter())?;
        self.out.write_all(b"}")
    }

    fn describe(&mut self, kind: &str, track: Track, name: &str, order: i32) -> io::Result<()> {
        self.open(b'M', &format!("{kind}_name"), track, 0)?;
        self.close([("name", name.into())])?;
        self.open(b'M', &format!("{kind}_sort_index"), track, 0)?;
        self.close([("sort_index", Field::Number(order.into()))])
    }
}

impl<W: Write> Canvas for Json<W> {
    fn process(&mut self, pid: u32, name: &str, order: i32) -> io::Result<()> {
        self.describe("process", Track { pid, id: pid }, name, order)
    }

    fn track(&mut self, track: Track, name: &str, purpose: Purpose) -> io::Result<()> {
        match purpose {
            Purpose::Counter(_) => Ok(()),
            _ => self.describe("thread", track, name, purpose.order()),
        }
    }

    fn slice<'a>(
        &mut self,
        slice: Slice,
        fields: impl Iterator<Item = (&'a str, Field<'a>)>,
    ) -> io::Result<()> {
        self.open(if slice.end.is_some() { b'X' } else { b'i' }, slice.name, slice.track, slice.start)?;
        match slice.end {
            Some(end) => micros(&mut self.out, "dur", end - slice.start)?,
            None => field(&mut self.out, "s", "t")?,
        }
        field(&mut self.out, "cat", slice.category)?;
        if slice.is_trouble {
            field(&mut self.out, "cname", "terrible")?;
        }
        self.close(fields)
    }

    fn count(&mut self, (track, time): Point, name: &str, unit: Unit, value: u64) -> io::Result<()> {
        self.open(b'C', name, Track { id: track.pid, ..track }, time)?;
        self.close([(unit.name(), value.into())])
    }

    fn flow(&mut self, id: u64, from: Point, to: Point) -> io::Result<()> {
        for (phase, (track, time)) in [(b's', from), (b'f', to)] {
            self.open(phase, "waited for", track, time)?;
            field(&mut self.out, "id", &id)?;
            self.out.write_all(br#","cat":"flow","bp":"e"}"#)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.write_all(if self.is_empty { b"[]\n" } else { b"\n]\n" })?;
        self.out.flush()
    }
}
