//! The stretches in which calls may be missing.

use std::io;

use super::track_writer::TrackWriter;
use super::{Canvas, Purpose, Slice, Track};
use crate::diagnose::Blind;
use crate::event::Nanos;
use crate::text::clean;

/// Draws the blind spots of a process that is shown from `first` to `last`. Overlapping spots get a track each.
pub fn draw<'a>(
    writer: &mut TrackWriter<impl Canvas>,
    pid: u32,
    (first, last): (Nanos, Nanos),
    spots: impl Iterator<Item = &'a Blind>,
) -> io::Result<()> {
    let span = |spot: &Blind| match spot.cause {
        // The missing part of a cut trace lies after its last moment.
        "cut-trace" => (last, last),
        _ => {
            let end = spot.until_ns.unwrap_or(last);
            (spot.from_ns.unwrap_or(first).min(end), end)
        }
    };
    let mut spots: Vec<_> =
        spots.map(|spot| (span(spot), spot)).filter(|((_, end), _)| writer.has_reached(*end)).collect();
    spots.sort_by_key(|(span, _)| *span);
    let mut tracks: Vec<(Track, Nanos)> = Vec::new();
    for ((start, end), spot) in spots {
        let free = tracks.iter().position(|&(_, busy_until)| busy_until < start).unwrap_or(tracks.len());
        if free == tracks.len() {
            tracks.push((writer.new_track(pid, "blind spots", Purpose::Blind)?, 0));
        }
        tracks[free].1 = end;
        let (track, name, end) = (tracks[free].0, &clean(&spot.summary), (end > start).then_some(end));
        let slice = Slice { track, name, category: "blind", start, end, is_trouble: false };
        writer.draw(slice, false, [("cause", spot.cause.into())].into_iter())?;
    }
    Ok(())
}
