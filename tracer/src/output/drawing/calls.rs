//! A call as a slice on its thread's track.

use std::borrow::Cow;
use std::io;

use cuspy_format::catalogue::result_name;
use rustc_hash::FxHashMap;

use super::pen::Pen;
use super::{Canvas, Slice, Track};
use crate::event::{FunctionId, SiteId};
use crate::output::fields::{self, Field};
use crate::results;
use crate::snapshot::Stack;
use crate::text::clean;
use crate::timeline::{Call, Outcome, Timeline};

/// This many call sites are kept in words.
const MAX_SITES: usize = 4096;

/// The words for one trace's functions and call sites, which are worked out once.
#[derive(Default)]
pub struct Calls {
    names: FxHashMap<FunctionId, String>,
    sites: FxHashMap<SiteId, Vec<String>>,
}

/// Innermost first.
pub fn lines(stack: &Stack) -> Vec<String> {
    stack.frames.iter().map(ToString::to_string).collect()
}

/// A call that never returned has no call site, but a snapshot may have caught its thread in it.
fn stack_in_flight(timeline: &Timeline, call: &Call) -> Option<Vec<String>> {
    let snapshot = timeline.process(call.pid)?.observed.latest.as_ref()?;
    snapshot.thread(call.tid).filter(|_| snapshot.time_ns >= call.start)?.stack.as_ref().map(lines)
}

impl Calls {
    /// `at_edge` says that the window has ended, and the trace has not.
    #[inline]
    pub fn draw(
        &mut self,
        pen: &mut Pen<impl Canvas>,
        timeline: &Timeline,
        (call, track): (&Call, Track),
        at_edge: bool,
    ) -> io::Result<()> {
        if !pen.has_reached(call.end) {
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
            Outcome::Unfinished if at_edge => (None, "still running".into()),
            Outcome::Unfinished => (Some("never returned"), "never returned".into()),
        };
        let is_unfinished = call.outcome == Outcome::Unfinished;
        let marked = mark.map(|mark| format!("{name} ({mark})"));
        let in_flight = is_unfinished.then(|| stack_in_flight(timeline, call)).flatten();
        if self.sites.len() >= MAX_SITES {
            self.sites.clear();
        }
        let site = call.site.zip(dictionary.site(call.site));
        let stack = site.map(|(id, stack)| &*self.sites.entry(id).or_insert_with(|| lines(stack)));

        let slice = Slice {
            track,
            name: marked.as_deref().unwrap_or(name),
            category: function.api.key(),
            start: call.start,
            end: Some(call.end),
            is_trouble: is_unfinished && !at_edge,
        };
        let fields = fields::of_call(dictionary, call)
            .chain([("result", Field::Text(result))])
            .chain(slice.is_trouble.then_some(("unfinished", Field::Flag(true))))
            .chain(stack.or(in_flight.as_ref()).map(|lines| ("stack", Field::Lines(lines))));
        pen.draw(slice, is_unfinished && at_edge, fields)
    }
}
