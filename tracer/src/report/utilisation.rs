//! Says why a GPU is not kept busy, from the time of each line.

use cuspy_analysis::sums::{HOT_LOOP_RATE, LineSums, Profile, RowKey, Split};
use serde::Serialize;

use super::wording::site_place;
use crate::units::{MILLISECOND, SECOND, duration};

/// A shorter run says nothing about utilisation.
const SHORTEST_RUN: u64 = 20 * MILLISECOND;
/// Waits are too many from this number in a step.
const MANY_WAITS: u64 = 4;

/// One reason.
#[derive(Clone, Debug, Serialize)]
pub struct Utilisation {
    /// A stable id: `gpu-idle`, `frequent-waits`, `host-ahead` or `gpu-bound`.
    pub rule: &'static str,
    /// The part of the time that it is about, from 0 to 1.
    pub share: f64,
    pub summary: String,
    pub next_step: &'static str,
}

/// The time of each line: in the steps if those are most of the run or of its work, and otherwise all of it.
struct Times<'a> {
    lines: Vec<(&'a LineSums, Split)>,
    sum: Split,
    steps: Option<u64>,
    has_markers: bool,
}

impl<'a> Times<'a> {
    fn new(profile: &'a Profile) -> Self {
        let sum = |part: fn(&LineSums) -> Split| {
            let mut sum = Split::default();
            profile.lines.iter().for_each(|line| sum.add(part(line)));
            sum
        };
        let (in_steps, all) = (sum(|it| it.in_steps).total(), sum(|it| it.all).total());
        let follows_start_up =
            in_steps >= SHORTEST_RUN && profile.loops.first().is_some_and(|it| it.is_main_work);
        let is_loop = profile.measured_steps > 0 && (in_steps >= all / 2 || follows_start_up);
        let part: fn(&LineSums) -> Split = if is_loop { |it| it.in_steps } else { |it| it.all };
        let lines = profile.lines.iter().map(|line| (line, part(line))).collect();
        Times {
            lines,
            sum: sum(part),
            steps: is_loop.then_some(profile.measured_steps),
            has_markers: profile.has_markers,
        }
    }

    fn share(&self, time: u64) -> f64 {
        time as f64 / self.sum.total().max(1) as f64
    }

    /// `87% of a step`
    fn words(&self, time: u64) -> String {
        format!(
            "{:.0}% of {}",
            100.0 * self.share(time),
            if self.steps.is_some() { "a step" } else { "the time" }
        )
    }

    /// The line that has the most of something, if it is known and has a fair part.
    fn largest(&self, part: fn(&Split) -> u64) -> Option<(String, Split)> {
        let (line, split) = self.lines.iter().max_by_key(|(_, split)| part(split))?;
        let site = line.site.as_ref().and_then(RowKey::own).filter(|_| part(split) >= part(&self.sum) / 5)?;
        Some((site_place(site), *split))
    }

    /// `, 85% at train.py:4 in load`
    fn mostly_at(&self, part: fn(&Split) -> u64) -> String {
        let words = |(place, split)| format!(", {:.0}% at {place}", 100.0 * self.share(part(&split)));
        self.largest(part).map(words).unwrap_or_default()
    }
}

impl Utilisation {
    /// The reasons that apply, by their share.
    pub(super) fn explain(profile: &Profile) -> Vec<Self> {
        let times = Times::new(profile);
        if times.sum.total() < SHORTEST_RUN {
            return Vec::new();
        }
        let mut reasons: Vec<_> =
            [idle, frequent_waits, host_ahead, gpu_bound].iter().filter_map(|it| it(&times)).collect();
        reasons.sort_by(|a, b| b.share.total_cmp(&a.share));
        reasons
    }
}

fn idle(times: &Times) -> Option<Utilisation> {
    let idle = times.sum.idle;
    (times.share(idle) >= 0.1).then(|| Utilisation {
        rule: "gpu-idle",
        share: times.share(idle),
        summary: format!(
            "The GPU has nothing to do for {}{}",
            times.words(idle),
            times.mostly_at(|it| it.idle)
        ),
        next_step: "do that work in another thread or process, or while work is queued",
    })
}

fn frequent_waits(times: &Times) -> Option<Utilisation> {
    let (waits, seconds) = (times.sum.waits, times.sum.total() as f64 / SECOND as f64);
    let (unit, count) = times.steps.map_or(("second", seconds), |steps| ("step", steps as f64));
    let is_many = times.steps.is_none_or(|steps| waits >= MANY_WAITS * steps)
        && waits as f64 >= (HOT_LOOP_RATE as f64 * seconds).max(HOT_LOOP_RATE as f64);
    // Long waits show a GPU that has work.
    (is_many && times.sum.waiting / waits < MILLISECOND).then_some(())?;
    let largest = times.largest(|it| it.waits);
    let place = largest.as_ref().map(|(place, split)| {
        format!(
            ", {:.0} of them at {place}, which takes {}",
            split.waits as f64 / count,
            times.words(split.total())
        )
    });
    Some(Utilisation {
        rule: "frequent-waits",
        share: times.share(largest.map_or(times.sum.waiting, |(_, split)| split.total())),
        summary: format!(
            "The host waits for the GPU {:.0} times a {unit}{}",
            waits as f64 / count,
            place.unwrap_or_default()
        ),
        next_step: "the GPU runs dry after each wait, so fetch results together, and less often",
    })
}

fn host_ahead(times: &Times) -> Option<Utilisation> {
    let queued = times.sum.queued;
    (times.share(queued) >= 0.5 && times.share(times.sum.waiting) < 0.1).then(|| Utilisation {
        rule: "host-ahead",
        share: times.share(queued),
        summary: format!(
            "The host hardly waits for the GPU, so the host is probably the limit. It goes on with work queued for {}{}",
            times.words(queued),
            times.mostly_at(|it| it.queued)
        ),
        next_step: match times.has_markers {
            true => "markers are read every 10 ms, so the GPU may be idle for part of that time; speed up the host's work",
            false => "record with --device-progress to see when the GPU really is idle",
        },
    })
}

fn gpu_bound(times: &Times) -> Option<Utilisation> {
    let Split { waiting, waits, .. } = times.sum;
    (times.share(waiting) >= 0.5 && waiting / waits.max(1) >= MILLISECOND).then(|| Utilisation {
        rule: "gpu-bound",
        share: times.share(waiting),
        summary: format!(
            "The host waits for the GPU for {}{}, and a wait takes {} on average",
            times.words(waiting),
            times.mostly_at(|it| it.waiting),
            duration(waiting / waits.max(1))
        ),
        next_step: "the GPU has work, so look at its kernels and at the ranks that it waits for",
    })
}
