//! Divides a process's time among the lines of its program, by what the GPU had to do meanwhile.
//!
//! A call's time goes to its own line. The *stretch* between two calls that have a line goes to the lines that samples
//! found the thread at. A long stretch is divided by its own samples, and one that is too short to be sampled goes to the
//! line that ends it. The others are pooled by that line, and each sample stands for the same part of its pool. To give
//! a sample the length of its own stretch would favour the longer stretches twice, since they also get more samples.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem::take;

use cuspy_format::event::Nanos;
use rustc_hash::FxHashMap;

use super::bounded::RowKey;
use super::sites::{CallSite, SiteIndex, Sites};
use super::steps::Loop;
use crate::MILLISECOND;

/// The recorder samples no shorter stretch.
const SHORTEST_SAMPLED: Nanos = MILLISECOND;
/// A longer stretch always has several samples.
const LONGEST_POOLED: Nanos = 50 * MILLISECOND;
/// A stretch that holds calls without a line is closed at this many samples, and any other keeps no more than the second.
const SAMPLES_PER_STRETCH: usize = 16;
const MAX_SAMPLES: usize = 4096;
/// This many of the first pieces, and of the last, are kept, so that the time outside a loop can be left out of its steps.
const KEPT_PIECES: usize = 1 << 14;
/// No further samples are counted for pools once a process has this many places.
const MAX_PLACES: usize = 1 << 15;

/// Some time, by what the GPU had to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Split {
    /// The host was in a call that waits for the GPU.
    pub waiting: Nanos,
    /// All the work that had been queued was known to be finished.
    pub idle: Nanos,
    /// The host went on while work was queued. The GPU may have been busy or not.
    pub queued: Nanos,
    /// How many calls waited.
    pub waits: u64,
}

impl Split {
    /// All three together.
    pub fn total(&self) -> Nanos {
        self.waiting.saturating_add(self.idle).saturating_add(self.queued)
    }

    #[inline]
    fn combine(self, other: Split, with: impl Fn(u64, u64) -> u64) -> Split {
        Split {
            waiting: with(self.waiting, other.waiting),
            idle: with(self.idle, other.idle),
            queued: with(self.queued, other.queued),
            waits: with(self.waits, other.waits),
        }
    }

    /// Adds `other` to this.
    #[inline]
    pub fn add(&mut self, other: Split) {
        *self = self.combine(other, u64::saturating_add);
    }

    pub(super) fn less(self, other: Split) -> Split {
        self.combine(other, u64::saturating_sub)
    }

    fn part(self, of: u64, whole: u64) -> Split {
        self.combine(self, |value, _| (u128::from(value) * u128::from(of) / u128::from(whole.max(1))) as u64)
    }

    /// For a process whose launches may have been missed.
    pub(super) fn without_proof(self) -> Split {
        Split { idle: 0, queued: self.queued.saturating_add(self.idle), ..self }
    }
}

/// The time of one line.
#[derive(Clone, Debug)]
pub struct LineSums {
    /// None for the time that no stack covers.
    pub site: Option<RowKey<CallSite>>,
    /// Over the whole run.
    pub all: Split,
    /// Over the measured steps of the processes that have a loop.
    pub in_steps: Split,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Line(Option<SiteIndex>),
    /// The pool of stretches that end at this line. Without any sample they go to that line, unless calls without a line
    /// were made in them.
    Before {
        line: Option<SiteIndex>,
        has_calls: bool,
    },
    /// The weight of the samples that found `site` in the pool before `line`. It is no time of its own.
    Samples {
        line: Option<SiteIndex>,
        site: SiteIndex,
    },
}

#[derive(Clone, Copy)]
struct Piece {
    end: Nanos,
    place: Place,
    split: Split,
}

/// A call that queues work, waits for it, allocates or frees.
pub struct TimedCall {
    pub start: Nanos,
    pub end: Nanos,
    pub is_wait: bool,
    /// Whether it is a wait that only prepares for the next, and so is not counted as one.
    pub is_prelude: bool,
    pub site: Option<SiteIndex>,
}

/// The time of one process, from its first such call on.
#[derive(Default)]
pub struct LineClock {
    /// The time up to this moment is in `total`.
    cursor: Option<Nanos>,
    total: Split,
    is_queued: bool,

    stretch: Split,
    stretch_start: Nanos,
    stretch_has_calls: bool,
    samples: Vec<(Nanos, SiteIndex)>,

    places: FxHashMap<Place, Split>,
    first: Vec<Piece>,
    last: VecDeque<Piece>,
}

impl LineClock {
    #[inline]
    fn since_cursor(&self, time: Nanos) -> Split {
        let length = time.saturating_sub(self.cursor.unwrap_or(time));
        if self.is_queued {
            Split { queued: length, ..Split::default() }
        } else {
            Split { idle: length, ..Split::default() }
        }
    }

    /// All the time up to this moment.
    pub fn until(&self, time: Nanos) -> Split {
        self.total.combine(self.since_cursor(time), u64::saturating_add)
    }

    #[inline]
    fn advance(&mut self, time: Nanos) -> Split {
        let passed = self.since_cursor(time);
        self.cursor = self.cursor.max(Some(time));
        passed
    }

    #[inline]
    fn extend_stretch(&mut self, split: Split) {
        self.stretch.add(split);
        self.total.add(split);
    }

    pub fn is_queued(&self) -> bool {
        self.is_queued
    }

    /// From `time` on, work is queued or none is.
    #[inline]
    pub fn set_queued(&mut self, time: Nanos, is_queued: bool) {
        if self.is_queued != is_queued && self.cursor.is_some() {
            let passed = self.advance(time);
            self.extend_stretch(passed);
        }
        self.is_queued = is_queued;
    }

    /// After the last call of a process that has exited, samples mostly show its shutdown.
    pub fn forget_last_samples(&mut self) {
        let cursor = self.cursor;
        self.samples.retain(|&(time, _)| Some(time) <= cursor);
    }

    pub fn add_sample(&mut self, time: Nanos, site: SiteIndex) {
        if self.cursor.is_some() && time >= self.stretch_start && self.samples.len() < MAX_SAMPLES {
            self.samples.push((time, site));
        }
    }

    /// The part of a call that another thread's has covered already is not counted again.
    #[inline]
    pub fn add_call(&mut self, TimedCall { start, end, is_wait, is_prelude, site }: TimedCall) {
        if self.cursor.is_none() {
            self.stretch_start = start;
        }
        let before = self.advance(start);
        self.extend_stretch(before);
        let mut own = self.advance(end);
        if is_wait {
            own = Split { waiting: own.total(), waits: u64::from(!is_prelude), ..Split::default() };
        }
        if site.is_none() {
            self.extend_stretch(own);
            self.stretch_has_calls = true;
            if self.samples.len() >= SAMPLES_PER_STRETCH
                || self.samples.is_empty() && self.stretch.total() > LONGEST_POOLED
            {
                self.close_stretch(end, None);
            }
            return;
        }
        self.total.add(own);
        if self.samples.is_empty() && !self.stretch_has_calls && self.stretch.total() < SHORTEST_SAMPLED {
            own.add(take(&mut self.stretch));
        } else {
            self.close_stretch(start, site);
        }
        self.add_piece(Piece { end, place: Place::Line(site), split: own });
        self.stretch_start = end;
    }

    fn close_stretch(&mut self, end: Nanos, line: Option<SiteIndex>) {
        let (stretch, has_calls) = (take(&mut self.stretch), take(&mut self.stretch_has_calls));
        let start = std::mem::replace(&mut self.stretch_start, end);
        let mut samples = take(&mut self.samples);
        self.samples = samples.extract_if(.., |(time, _)| *time > end).collect();
        samples.retain(|(time, _)| *time >= start);
        if stretch.total() < SHORTEST_SAMPLED && !has_calls {
            return self.add_piece(Piece { end, place: Place::Line(line), split: stretch });
        }
        if samples.is_empty() || stretch.total() <= LONGEST_POOLED {
            self.add_piece(Piece { end, place: Place::Before { line, has_calls }, split: stretch });
            samples.truncate(MAX_PLACES.saturating_sub(self.places.len()));
            for (time, site) in samples {
                // The start of a stretch is never sampled, so a sample just after it stands for that too.
                let weight = if time - start < 2 * SHORTEST_SAMPLED { 2 } else { 1 };
                let split = stretch.part(weight * LONGEST_POOLED, stretch.total());
                self.add_piece(Piece { end, place: Place::Samples { line, site }, split });
            }
            return;
        }
        let mut left = stretch;
        for (site, length) in nearest_times(&samples, start, end) {
            let split = stretch.part(length, end.saturating_sub(start));
            left = left.less(split);
            self.add_piece(Piece { end, place: Place::Line(Some(site)), split });
        }
        self.add_piece(Piece { end, place: Place::Line(samples.last().map(|&(_, site)| site)), split: left });
    }

    /// The line at which the samples of the present stretch found most of the time between two moments.
    pub fn main_site(&self, from: Nanos, to: Nanos) -> Option<SiteIndex> {
        let within: Vec<_> =
            self.samples.iter().copied().filter(|(time, _)| (from..=to).contains(time)).collect();
        let mut times = FxHashMap::<_, Nanos>::default();
        nearest_times(&within, from, to).for_each(|(site, length)| *times.entry(site).or_default() += length);
        times.into_iter().max_by_key(|&(site, time)| (time, site)).map(|(site, _)| site)
    }

    #[inline]
    fn add_piece(&mut self, piece: Piece) {
        self.places.entry(piece.place).or_default().add(piece.split);
        if self.first.len() < KEPT_PIECES {
            return self.first.push(piece);
        }
        if self.last.len() == KEPT_PIECES {
            self.last.pop_front();
        }
        self.last.push_back(piece);
    }

    /// The time of each line: all of it, and the part in `steps`.
    fn finish(mut self, steps: Option<&Loop>) -> Vec<(Option<SiteIndex>, Split, Split)> {
        let end = self.samples.last().map(|&(time, _)| time).max(self.cursor).unwrap_or(0);
        let rest = self.advance(end);
        self.extend_stretch(rest);
        self.close_stretch(end, None);

        let mut in_steps = steps.map(|_| self.places.clone()).unwrap_or_default();
        let is_outside =
            |piece: &&Piece| steps.is_some_and(|it| piece.end <= it.from.0 || piece.end > it.to.0);
        for piece in self.first.iter().chain(&self.last).filter(is_outside) {
            in_steps.entry(piece.place).and_modify(|split| *split = split.less(piece.split));
        }
        // The time in the steps and the rest are divided apart, since a warm-up runs other lines.
        let (mut found_inside, mut found_outside) = (Weights::default(), Weights::default());
        let (mut pools, mut rows) = (Vec::new(), Vec::new());
        for (&place, &all) in &self.places {
            let inside = in_steps.get(&place).copied().unwrap_or_default();
            let outside = all.less(inside);
            match place {
                Place::Line(line) => rows.push((line, all, inside)),
                Place::Before { line, has_calls } => pools.push((line, has_calls, inside, outside)),
                Place::Samples { line, site } => {
                    for (weights, weight) in [(&mut found_inside, inside), (&mut found_outside, outside)] {
                        if weight.total() > 0 {
                            weights.entry(line).or_default().push((site, weight));
                        }
                    }
                }
            }
        }
        for (line, has_calls, inside, outside) in pools {
            let parts = |time, weights: Option<&Vec<_>>| match weights {
                Some(weights) => divide(time, weights),
                None => vec![(line.filter(|_| !has_calls), time)],
            };
            let of_steps = found_inside.get(&line);
            let of_rest = found_outside.get(&line).or(of_steps);
            rows.extend(parts(inside, of_steps).into_iter().map(|(site, time)| (site, time, time)));
            rows.extend(
                parts(outside, of_rest).into_iter().map(|(site, time)| (site, time, Split::default())),
            );
        }
        rows
    }
}

/// For the pool before each line: the lines that samples found in it, with their weights.
type Weights = FxHashMap<Option<SiteIndex>, Vec<(SiteIndex, Split)>>;

/// Idle time is divided by the samples of idle time, and so on. A kind that no sample found goes by all the samples.
fn divide(time: Split, weights: &[(SiteIndex, Split)]) -> Vec<(Option<SiteIndex>, Split)> {
    let mut whole = Split::default();
    weights.iter().for_each(|&(_, weight)| whole.add(weight));
    let part = |weight: Split| {
        let by_kind = |kind: fn(Split) -> u64| match kind(whole) {
            0 => kind(time.part(weight.total(), whole.total())),
            sum => kind(time.part(kind(weight), sum)),
        };
        Split {
            waiting: by_kind(|it| it.waiting),
            idle: by_kind(|it| it.idle),
            queued: by_kind(|it| it.queued),
            waits: by_kind(|it| it.waits),
        }
    };
    weights.iter().map(|&(site, weight)| (Some(site), part(weight))).collect()
}

/// Gives each sample the time between `from` and `to` that is nearer to it than to any other.
fn nearest_times(
    samples: &[(Nanos, SiteIndex)],
    mut from: Nanos,
    to: Nanos,
) -> impl Iterator<Item = (SiteIndex, Nanos)> {
    samples.iter().enumerate().map(move |(index, &(time, site))| {
        let until = samples.get(index + 1).map_or(to, |(next, _)| time.midpoint(*next)).max(from);
        (site, until - std::mem::replace(&mut from, until))
    })
}

/// The lines of all processes.
#[derive(Default)]
pub struct Lines(FxHashMap<Option<SiteIndex>, (Split, Split)>);

impl Lines {
    /// Unless `saw_launches`, it is never known that the GPU had nothing to do.
    pub fn add_process(&mut self, clock: LineClock, steps: Option<&Loop>, saw_launches: bool) {
        let proven = |split: Split| if saw_launches { split } else { split.without_proof() };
        for (site, all, in_steps) in clock.finish(steps) {
            let row = self.0.entry(site).or_default();
            row.0.add(proven(all));
            row.1.add(proven(in_steps));
        }
    }

    pub fn finish(self, sites: &Sites) -> Vec<LineSums> {
        let mut rows: Vec<_> = self.0.into_iter().filter(|(_, (all, _))| all.total() > 0).collect();
        rows.sort_by_key(|&(site, (all, _))| (Reverse(all.total()), site));
        let sums = |(site, (all, in_steps)): (Option<SiteIndex>, _)| LineSums {
            site: site.map(|it| sites.get(it)),
            all,
            in_steps,
        };
        rows.into_iter().map(sums).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: SiteIndex = RowKey::Own(0);
    const COPY: SiteIndex = RowKey::Own(1);

    fn time_of(rows: &[(Option<SiteIndex>, Split, Split)], site: Option<SiteIndex>) -> Split {
        let mut sum = Split::default();
        rows.iter().filter(|row| row.0 == site).for_each(|row| sum.add(row.1));
        sum
    }

    #[test]
    fn stretches_without_a_sample_are_divided_like_those_with_one() {
        let mut clock = LineClock::default();
        for step in 0..11 {
            let start = step * 4 * MILLISECOND;
            clock.add_call(TimedCall {
                start,
                end: start + MILLISECOND,
                is_wait: true,
                is_prelude: false,
                site: Some(COPY),
            });
            if step == 3 {
                clock.add_sample(start + 2 * MILLISECOND, LOAD);
            }
        }
        let rows = clock.finish(None);
        assert_eq!(time_of(&rows, Some(LOAD)), Split { idle: 30 * MILLISECOND, ..Split::default() });
        assert_eq!(
            time_of(&rows, Some(COPY)),
            Split { waiting: 11 * MILLISECOND, waits: 11, ..Split::default() }
        );
    }

    #[test]
    fn many_short_stretches_outweigh_one_long_one_before_the_same_line() {
        const POST: SiteIndex = RowKey::Own(2);
        let (mut clock, mut now) = (LineClock::default(), 0);
        // As in the recorder, a tick takes a sample unless a call has only just returned.
        let mut ticks = (0..).map(|tick| tick * 10_037_000).peekable();
        for (site, length) in [[(LOAD, 12)].as_slice(), &[(POST, 3); 8]].concat().repeat(1000) {
            clock.add_call(TimedCall {
                start: now,
                end: now,
                is_wait: true,
                is_prelude: false,
                site: Some(COPY),
            });
            let start = now;
            now += length * MILLISECOND;
            while let Some(tick) = ticks.next_if(|&tick| tick < now) {
                if tick >= start + SHORTEST_SAMPLED {
                    clock.add_sample(tick, site);
                }
            }
        }
        let rows = clock.finish(None);
        let seconds = [LOAD, POST].map(|site| (time_of(&rows, Some(site)).idle as f64 / 1e9).round());
        assert_eq!(seconds, [12.0, 24.0]);
    }

    #[test]
    fn calls_without_a_line_give_their_time_to_none_and_overlapping_calls_count_once() {
        let mut clock = LineClock::default();
        clock.add_call(TimedCall { start: 0, end: 10, is_wait: false, is_prelude: false, site: None });
        clock.set_queued(10, true);
        clock.add_call(TimedCall { start: 30, end: 50, is_wait: true, is_prelude: false, site: Some(COPY) });
        clock.add_call(TimedCall { start: 20, end: 60, is_wait: true, is_prelude: false, site: Some(COPY) });
        let rows = clock.finish(None);
        assert_eq!(time_of(&rows, None), Split { idle: 10, queued: 20, ..Split::default() });
        assert_eq!(time_of(&rows, Some(COPY)), Split { waiting: 30, waits: 2, ..Split::default() });
    }
}
