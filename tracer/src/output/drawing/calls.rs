//! A call as a slice on its thread's track.

use std::borrow::Cow;
use std::io;

use cuspy_format::catalogue::result_name;
use rustc_hash::FxHashMap;

use super::track_writer::TrackWriter;
use super::{Canvas, Slice, Track};
use crate::event::FunctionId;
use crate::output::fields::{self, Field};
use crate::output::stack_lines::{SiteLines, stack_lines};
use crate::results;
use crate::text::clean;
use crate::timeline::{Call, Outcome, Timeline};

/// Draws the calls of one trace, and caches the text of their functions and call sites.
#[derive(Default)]
pub struct CallSlices {
    names: FxHashMap<FunctionId, String>,
    sites: SiteLines,
}

/// A call that never returned has no call site, but a snapshot may have caught its thread in it.
fn stack_in_flight(timeline: &Timeline, call: &Call) -> Option<Vec<String>> {
    let snapshot = timeline.process(call.pid)?.observed.latest.as_ref()?;
    snapshot.thread(call.tid).filter(|_| snapshot.time_ns >= call.start)?.stack.as_ref().map(stack_lines)
}

impl CallSlices {
    /// `is_window_end` says that the window has ended, and the trace has not.
    #[inline]
    pub fn draw(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        timeline: &Timeline,
        (call, track): (&Call, Track),
        is_window_end: bool,
    ) -> io::Result<()> {
        if !writer.has_reached(call.end) {
            return Ok(());
        }
        let (dictionary, function) = (&timeline.dictionary, timeline.dictionary.function(call.function));
        let name = self.names.entry(call.function).or_insert_with(|| clean(&function.name).into_owned());
        let (mark, result): (_, Cow<str>) = match call.outcome {
            Outcome::Returned(result) if function.has_status => (
                None,
                result_name(function.api, result)
                    .map_or_else(|| results::name(function.api, result).into(), Cow::from),
            ),
            Outcome::Returned(_) => (None, "returned".into()),
            Outcome::Unprobed => (None, "return not probed".into()),
            Outcome::Abandoned => (Some("return not seen"), "return not seen".into()),
            Outcome::Unfinished if is_window_end => (None, "still running".into()),
            Outcome::Unfinished => (Some("never returned"), "never returned".into()),
        };
        let is_unfinished = call.outcome == Outcome::Unfinished;
        let marked = mark.map(|mark| format!("{name} ({mark})"));
        let in_flight = is_unfinished.then(|| stack_in_flight(timeline, call)).flatten();
        let stack = self.sites.get(dictionary, call.site);

        let slice = Slice {
            track,
            name: marked.as_deref().unwrap_or(name),
            category: function.api.key(),
            start: call.start,
            end: Some(call.end),
            is_trouble: is_unfinished && !is_window_end,
        };
        let fields = fields::of_call(dictionary, call)
            .chain([("result", Field::Text(result))])
            .chain(slice.is_trouble.then_some(("unfinished", Field::Flag(true))))
            .chain(stack.or(in_flight.as_deref()).map(|lines| ("stack", Field::Lines(lines))));
        writer.draw(slice, is_unfinished && is_window_end, fields)
    }
}
