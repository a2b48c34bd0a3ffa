//! Folded stacks, which flame graphs are made of: frames from the outermost on, and then a weight.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use cuspy_analysis::sums::{InFlightStacks, calls_in_flight, unprobed_calls};
use cuspy_format::catalogue::MemoryKind;
use rustc_hash::FxHashMap;

use super::export::{Export, InputTrace, Window};
use crate::event::{Event, Fact, FunctionId, Nanos, SiteId};
use crate::snapshot::{PythonFrame, Stack, StackFrame};
use crate::text::{clean, word};
use crate::timeline::{Call, Outcome, Process, Timeline};

/// Once the stacks take this many bytes, all new stacks share the line `(others)`, so that the sum stays exact.
/// The stacks of each process are added heaviest first.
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
type TimesBySite = FxHashMap<(Option<SiteId>, FunctionId), Nanos>;

/// Writes folded stacks, once all traces have been played.
pub struct Folded<W> {
    out: W,
    weight: Weight,
    window: Window,
    lines: BTreeMap<String, u64>,
    size: usize,
    // The remaining fields are about the trace being played.
    offset: Nanos,
    /// By process. A process's times become lines when it ends.
    times: FxHashMap<u32, TimesBySite>,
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
        Folded {
            out,
            weight,
            window,
            lines: BTreeMap::new(),
            size: 0,
            offset: 0,
            times: FxHashMap::default(),
            in_flight_stacks: InFlightStacks::default(),
        }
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
    fn end_process(&mut self, timeline: &Timeline, pid: u32) {
        let (dictionary, process) = (&timeline.dictionary, timeline.process(pid));
        let is_in_window = timeline.now.saturating_add(self.offset) >= self.window.from;
        if let Some(process) = process.filter(|_| is_in_window) {
            match self.weight {
                Weight::Held => {
                    let blocks = process.ledger.blocks().filter(|block| block.is_on_device());
                    self.add_memory(timeline, process, blocks.map(|it| (it.site, it.kind, it.bytes)));
                }
                Weight::Peak => self.add_memory(timeline, process, process.ledger.held_at_peak()),
                Weight::Blocked => {
                    for call in unprobed_calls(process) {
                        let length = self.length(call.since.0, timeline.now);
                        self.add(Some(process), Some(&call.callers), &call.function.to_string(), length);
                    }
                }
            }
        }
        for ((site, function), time) in heaviest_first(self.times.remove(&pid).unwrap_or_default()) {
            self.add(process, dictionary.read_site(site).as_ref(), &dictionary.function(function).name, time);
        }
    }

    /// Adds up blocks of memory, each given by its call site, its kind and its size.
    fn add_memory(
        &mut self,
        timeline: &Timeline,
        process: &Process,
        blocks: impl Iterator<Item = (Option<SiteId>, MemoryKind, u64)>,
    ) {
        let mut sums = FxHashMap::<_, u64>::default();
        for (site, kind, bytes) in blocks {
            let sum = sums.entry((site, kind)).or_default();
            *sum = sum.saturating_add(bytes);
        }
        for ((site, kind), bytes) in heaviest_first(sums) {
            self.add(
                Some(process),
                timeline.dictionary.read_site(site).as_ref(),
                &format!("{} memory", word(kind)),
                bytes,
            );
        }
    }
}

fn heaviest_first<K>(weights: FxHashMap<K, u64>) -> Vec<(K, u64)> {
    let mut weights: Vec<_> = weights.into_iter().collect();
    weights.sort_by_key(|&(_, weight)| Reverse(weight));
    weights
}

impl<W: Write> Export for Folded<W> {
    fn begin(&mut self, input: &InputTrace) -> io::Result<()> {
        (self.offset, self.in_flight_stacks) = (input.offset(), InFlightStacks::default());
        Ok(())
    }

    #[inline]
    fn event(&mut self, timeline: &Timeline, event: &Event) -> io::Result<()> {
        if self.weight == Weight::Blocked {
            timeline.ended_calls().iter().for_each(|call| self.call(timeline, call));
            self.in_flight_stacks.add(timeline, event);
        }
        // An exit may be reported twice, the second time with its status.
        let is_first_report = |process: &Process| process.exit.is_some_and(|exit| exit.time == event.time);
        if matches!(event.as_fact(), Some(Fact::Exited { .. }))
            && timeline.process(event.pid).is_none_or(is_first_report)
        {
            self.end_process(timeline, event.pid);
        }
        Ok(())
    }

    fn end(&mut self, timeline: &Timeline) -> io::Result<()> {
        if self.weight == Weight::Blocked {
            calls_in_flight(timeline).iter().for_each(|call| self.call(timeline, call));
        }
        let living = timeline.processes().filter(|process| process.exit.is_none());
        living.for_each(|process| self.end_process(timeline, process.pid));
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
