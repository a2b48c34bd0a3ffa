//! Writes the tracks of each trace to the canvas. It moves times to the export's clock, clips them to the window, and
//! makes sure that no id is used twice.

use std::io;

use super::{Canvas, Point, Purpose, Slice, Track, Unit};
use crate::event::Nanos;
use crate::output::export::Window;
use crate::output::fields::Field;
use crate::text::clean;

/// Linux gives out no id this high.
const PID_LIMIT: usize = 1 << 22;
const FIRST_SYNTHETIC_ID: u32 = 10_000_000;

/// All times that its methods take are on the clock of the trace being drawn.
pub struct TrackWriter<C> {
    pub canvas: C,
    pub window: Window,
    /// Where the trace begins on the export's clock.
    pub offset: Nanos,
    /// Which process and thread ids have been shown.
    taken: Vec<bool>,
    last_synthetic_id: u32,
    flows: u64,
}

impl<C: Canvas> TrackWriter<C> {
    pub fn new(canvas: C, window: Window) -> Self {
        TrackWriter {
            canvas,
            window,
            offset: 0,
            taken: vec![false; PID_LIMIT],
            last_synthetic_id: FIRST_SYNTHETIC_ID,
            flows: 0,
        }
    }

    /// The id to show for a process or a thread: its own id, unless the drawing has used that id already.
    pub fn claim(&mut self, id: u32) -> u32 {
        match self.taken.get_mut(id as usize) {
            Some(taken @ false) if id > 0 => {
                *taken = true;
                id
            }
            _ => self.synthetic_id(),
        }
    }

    pub fn synthetic_id(&mut self) -> u32 {
        self.last_synthetic_id += 1;
        self.last_synthetic_id
    }

    /// A new track for anything but a thread.
    pub fn new_track(&mut self, pid: u32, name: &str, purpose: Purpose) -> io::Result<Track> {
        let track = Track { pid, id: self.synthetic_id() };
        self.canvas.track(track, &clean(name), purpose).map(|()| track)
    }

    #[inline]
    pub fn on_export_clock(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.offset)
    }

    /// Whether the window has begun by this time.
    #[inline]
    pub fn has_reached(&self, time: Nanos) -> bool {
        self.on_export_clock(time) >= self.window.from
    }

    /// Draws what the window shows of a slice. `goes_on` says that the slice lasts beyond the end of the window.
    #[inline]
    pub fn draw<'a>(
        &mut self,
        slice: Slice,
        goes_on: bool,
        fields: impl Iterator<Item = (&'a str, Field<'a>)>,
    ) -> io::Result<()> {
        let (start, end) =
            (self.on_export_clock(slice.start), self.on_export_clock(slice.end.unwrap_or(slice.start)));
        let Some(part) = self.window.clip(start, end, goes_on) else { return Ok(()) };
        let marked = part.cut.map(|_| format!("{} (cut)", slice.name));
        let name = marked.as_deref().unwrap_or(slice.name);
        let slice = Slice { name, start: part.start, end: slice.end.map(|_| part.end), ..slice };
        // Perfetto has no empty list.
        let fields = fields.filter(|(_, field)| !matches!(field, Field::Lines([])));
        self.canvas.slice(slice, fields.chain(part.cut.map(|cut| ("cut", cut.into()))))
    }

    /// Draws an arrow from the slice around a point to a later slice, if both are in the window. A viewer takes the
    /// innermost slice at each end, so the arrow ends as early in the later slice as it can.
    pub fn flow(&mut self, (track, time): Point, to: Track, (start, end): (Nanos, Nanos)) -> io::Result<()> {
        let (leaves, arrives) =
            (self.on_export_clock(time), self.on_export_clock(start.max(time)).saturating_add(1));
        if !self.window.contains(leaves) || arrives >= self.on_export_clock(end).min(self.window.to) {
            return Ok(());
        }
        self.flows += 1;
        self.canvas.flow(self.flows, (track, leaves), (to, arrives))
    }
}

/// A quantity over time. It gets a track once it has a value in the window.
pub struct Counter {
    pid: u32,
    name: String,
    unit: Unit,
    track: Option<Track>,
    /// When the value was set, on the export's clock, and the value.
    value: Option<(Nanos, u64)>,
}

impl Counter {
    pub fn new(pid: u32, name: String, unit: Unit) -> Self {
        Counter { pid, name, unit, track: None, value: None }
    }

    pub fn value(&self) -> Option<u64> {
        self.value.map(|(_, value)| value)
    }

    pub fn set(&mut self, writer: &mut TrackWriter<impl Canvas>, time: Nanos, value: u64) -> io::Result<()> {
        let (time, from) = (writer.on_export_clock(time), writer.window.from);
        // Events of different threads may come slightly out of order.
        let time = self.value.map_or(time, |(since, _)| since.max(time));
        match self.value.replace((time, value)) {
            _ if time < from => return Ok(()),
            Some((since, before)) if since < from && time > from => self.plot(writer, from, before)?,
            _ => {}
        }
        self.plot(writer, time, value)
    }

    /// Draws the present value up to `time`, and forgets it.
    pub fn close(&mut self, writer: &mut TrackWriter<impl Canvas>, time: Nanos) -> io::Result<()> {
        self.value().map_or(Ok(()), |value| self.set(writer, time, value))?;
        self.value = None;
        Ok(())
    }

    fn plot(&mut self, writer: &mut TrackWriter<impl Canvas>, time: Nanos, value: u64) -> io::Result<()> {
        let track = match self.track {
            Some(track) => track,
            None => {
                *self.track.insert(writer.new_track(self.pid, &self.name, Purpose::Counter(self.unit))?)
            }
        };
        writer.canvas.count((track, time.min(writer.window.to)), &self.name, self.unit, value)
    }
}
