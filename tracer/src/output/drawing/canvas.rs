//! What a drawing is made of, and what a format must be able to write.

use std::io;

use crate::event::Nanos;
use crate::output::fields::Field;

/// A row in a viewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Track {
    /// The process that it is shown in. No two processes of a drawing have the same id.
    pub pid: u32,
    /// No two tracks of a drawing have the same id. A thread's track has the thread's id, unless that id was taken.
    pub id: u32,
}

/// A moment on a track.
pub type Point = (Track, Nanos);

/// What a track shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Findings.
    Verdict,
    /// What could not be seen.
    Blind,
    /// A thread's calls.
    Thread,
    /// A stream's outstanding work.
    Stream,
    /// A quantity.
    Counter(Unit),
}

impl Purpose {
    /// Where such tracks come in their process, lowest first.
    pub fn order(self) -> i32 {
        match self {
            Purpose::Verdict => -1,
            Purpose::Thread => 0,
            Purpose::Stream => 1,
            Purpose::Counter(_) => 2,
            Purpose::Blind => 3,
        }
    }

    /// The note that a viewer shows for such a track. It may be empty.
    pub fn description(self) -> &'static str {
        match self {
            Purpose::Stream => {
                "Inferred from the host's calls: work is shown from its launch until a call proved it finished. \
                 When it really ran is not known."
            }
            Purpose::Blind => "Calls may be missing from these stretches.",
            _ => "",
        }
    }
}

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Unit {
    Bytes,
    Percent,
    Watts,
}

impl Unit {
    /// As a viewer shows it.
    pub fn name(self) -> &'static str {
        match self {
            Unit::Bytes => "bytes",
            Unit::Percent => "%",
            Unit::Watts => "W",
        }
    }
}

/// Something that happened. The slices of one track nest, and of slices that begin together the outermost comes first.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    /// Where it is drawn.
    pub track: Track,
    /// What is written on it.
    pub name: &'a str,
    /// Its kind, for queries.
    pub category: &'a str,
    /// When it began.
    pub start: Nanos,
    /// When it ended. An instant has no end.
    pub end: Option<Nanos>,
    /// Whether it should stand out.
    pub is_trouble: bool,
}

/// Writes a drawing in one format. Calls come in no order of time, but each track is described before it is used.
pub trait Canvas {
    /// Describes a process, or renames it.
    fn process(&mut self, pid: u32, name: &str, order: i32) -> io::Result<()>;
    /// Describes a track, or renames it.
    fn track(&mut self, track: Track, name: &str, purpose: Purpose) -> io::Result<()>;
    /// Draws a slice with its details.
    fn slice<'a>(
        &mut self,
        slice: Slice,
        fields: impl Iterator<Item = (&'a str, Field<'a>)>,
    ) -> io::Result<()>;
    /// Sets the counter that was described with this name and unit.
    fn count(&mut self, at: Point, name: &str, unit: Unit, value: u64) -> io::Result<()>;
    /// Draws an arrow between the innermost slices at two points.
    fn flow(&mut self, id: u64, from: Point, to: Point) -> io::Result<()>;
    /// Completes the output.
    fn finish(&mut self) -> io::Result<()>;
}
