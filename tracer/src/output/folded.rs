//! Folded stacks, which flame graphs are made of: frames from the outermost on, and then a weight.

use std::collections::BTreeMap;
use std::io::{self, Write};

use cuspy_analysis::sums::{InFlightStacks, calls_in_flight, unprobed_calls};
use rustc_hash::FxHashMap;

use super::export::{Export, Source, Window};
use crate::event::{Event, Fact, FunctionId, Nanos, SiteId};
use crate::snapshot::{PythonFrame, Stack, StackFrame};
use crate::text::clean;
use crate::timeline::{Call, Outcome, Process, Timeline};

/// Once the stacks take this many bytes, all new ones share a line, so that the sum stays exact.
const MAX_SIZE: usize = 32 << 20;
/// What a line takes besides its text.
const OVERHEAD: usize = 64;

/// What a stack is weighed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// The device memory held when its process, the trace or the window ended.
    Held,
    /// The device memory held when its process held most.
    Peak,
    /// The nanoseconds in outermost calls.
    Blocked,
}

impl Weight {
    pub(super) const ALL: [Weight; 3] = [Weight::Held, Weight::Peak, Weight::Blocked];

    /// How every line begins. The format has no other place for the unit.
    pub(super) fn root(self) -> &'static str {
        match self {
            Weight::Held => "GPU bytes held;",
            Weight::Peak => "GPU peak bytes;",
            Weight::Blocked => "ns in GPU calls;",
        }
    }
}

/// The time in each function, by call site.
type Times = FxHashMap<(Option<SiteId>, FunctionId), Nanos>;

/// Writes folded stacks, once all traces have been played.
pub struct Folded<W> {
    out: W,
    weight: Weight,
    window: Window,
    lines: BTreeMap<String, u64>,
    size: usize,
    // The rest is about the trace being played.
    offset: Nanos,
    /// By process. They are put in words when that ends.
    times: FxHashMap<u32, Times>,
    in_flight_stacks: InFlightStacks,
}

/// A semicolon would end the frame.
fn as_frame(text: &str) -> String {
    clean(text).replace(';', ",")
}

/// Without the text of a Python line, which a flame graph has no room for.
fn describe(frame: &StackFrame) -> String {
    as_frame(&match frame {
        StackFrame::Python(frame) => {
            StackFrame::Python(PythonFrame { text: None, ..frame.clone() }).to_string()
        }
        _ => frame.to_string(),
    })
}

impl<W: Write> Folded<W> {
    /// Writes nothing yet.
    pub fn new(out: W, weight: Weight, window: Window) -> Self {
        let (lines, size, offset, times, in_flight_stacks) = Default::default();
        Folded { out, weight, window, lines, size, offset, times, in_flight_stacks }
    }

    /// Whether no stack has any weight.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Processes of one name and rank are added up.
    fn add(&mut self, process: Option<&Process>, stack: Option<&Stack>, leaf: &str, weight: u64) {
        if weight == 0 {
            return;
        }
        let rank =
            process.and_then(Process::rank).map(|it| format!("rank {}: ", it.rank)).unwrap_or_default();
        let name = process.map(|process| process.identity.name.as_str()).filter(|name| !name.is_empty());
        let mut frames = vec![rank + &as_frame(name.unwrap_or("process"))];
        match stack.filter(|stack| !stack.frames.is_empty()) {
            Some(stack) => frames.extend(stack.frames.iter().rev().map(describe)),
            None => frames.push("(no stack)".into()),
        }
        frames.push(as_frame(leaf));
        let mut line = frames.join(";");
        if !self.lines.contains_key(&line) {
            self.size = self.size.saturating_add(line.len() + OVERHEAD);
            line = if self.size > MAX_SIZE { "(others)".into() } else { line };
        }
        let sum = self.lines.entry(line).or_default();
        *sum = sum.saturating_add(weight);
    }

    /// How much the window shows of a stretch of the trace.
    #[inline]
    fn length(&self, start: Nanos, end: Nanos) -> Nanos {
        let [start, end] = [start, end].map(|time| time.saturating_add(self.offset));
        self.window.clip(start, end, false).map_or(0, |part| part.end - part.start)
    }

    #[inline]
    fn call(&mut self, timeline: &Timeline, call: &Call) {
        let seen = self.in_flight_stacks.take(call);
        if call.depth > 0 || !matches!(call.outcome, Outcome::Returned(_) | Outcome::Unfinished) {
            return;
        }
        let length = self.length(call.start, call.end);
        if let Some(stack) = seen {
            let name = &timeline.dictionary.function(call.function).name;
            return self.add(timeline.process(call.pid), Some(&stack), name, length);
        }
        let sum = self.times.entry(call.pid).or_default().entry((call.site, call.function)).or_default();
        *sum = sum.saturating_add(length);
    }

    /// Adds up a process that has ended, or whose trace has.
    fn settle(&mut self, timeline: &Timeline, pid: u32) {
        let (dictionary, process) = (&timeline.dictionary, timeline.process(pid));
        for ((site, function), time) in self.times.remove(&pid).unwrap_or_default() {
            self.add(process, dictionary.site(site), &dictionary.function(function).name, time);
        }
        let is_shown = timeline.now.saturating_add(self.offset) >= self.window.from;
        let Some(process) = process.filter(|_| is_shown) else { return };
        let mut sums = BTreeMap::<_, u64>::new();
        match self.weight {
            Weight::Held => {
                let holdings = process.ledger.holdings(|block| (block.site, block.kind));
                sums.extend(holdings.into_iter().map(|(key, holding)| (key, holding.bytes)));
            }
            Weight::Peak => process.ledger.held_at_peak().for_each(|(site, kind, bytes)| {
                let sum = sums.entry((site, kind)).or_default();
                *sum = sum.saturating_add(bytes);
            }),
            Weight::Blocked => unprobed_calls(process).into_iter().for_each(|call| {
                self.add(
                    Some(process),
                    Some(&call.callers),
                    &call.function.to_string(),
                    self.length(call.since.0, timeline.now),
                );
            }),
        }
        for ((site, kind), bytes) in sums {
            self.add(Some(process), dictionary.site(site), &format!("{kind:?} memory").to_lowercase(), bytes);
        }
    }
}

impl<W: Write> Export for Folded<W> {
    fn begin(&mut self, source: &Source) -> io::Result<()> {
        (self.offset, self.in_flight_stacks) = (source.offset(), InFlightStacks::default());
        Ok(())
    }

    #[inline]
    fn event(&mut self, timeline: &Timeline, event: &Event) -> io::Result<()> {
        if self.weight == Weight::Blocked {
            timeline.ended_calls().iter().for_each(|call| self.call(timeline, call));
            self.in_flight_stacks.add(timeline, event);
        }
        // An exit may be told twice, the second time with its status.
        let is_news = |process: &Process| process.exit.is_some_and(|exit| exit.time == event.time);
        if matches!(event.as_fact(), Some(Fact::Exited { .. }))
            && timeline.process(event.pid).is_none_or(is_news)
        {
            self.settle(timeline, event.pid);
        }
        Ok(())
    }

    fn end(&mut self, timeline: &Timeline) -> io::Result<()> {
        if self.weight == Weight::Blocked {
            calls_in_flight(timeline).iter().for_each(|call| self.call(timeline, call));
        }
        let living = timeline.processes().filter(|process| process.exit.is_none());
        living.for_each(|process| self.settle(timeline, process.pid));
        self.times.clear();
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        for (line, weight) in &self.lines {
            writeln!(self.out, "{}{line} {weight}", self.weight.root())?;
        }
        self.out.flush()
    }
}
