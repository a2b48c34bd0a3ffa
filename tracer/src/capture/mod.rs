//! A live run: probes, snapshots and GPU samples, merged into one stream of events.

mod command;
mod describe;
mod digest;
mod kernels;
mod names;
mod paths;
mod priority;
mod retention;
mod sampler;
mod schedule;
mod sentinel;
mod signals;
mod sites;
mod snapshotter;
mod target_files;
mod translate;
mod warnings;

use std::fs;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc::Receiver};
use std::time::{Duration, SystemTime};

use cuspy_analysis::diagnosis;
use cuspy_probes::{Probes, clock};

pub use command::Command;
// What it takes to set up a capture, so that the command line needs no other way into the back ends.
#[doc(hidden)]
pub use cuspy_probes::{
    Chosen, Error, Helper, Launch, MoreOptions, Options, Target, User, deadline,
    ptrace::serve as serve_ptrace_helper,
};
pub use signals::Signals;

use self::describe::Description;
use self::retention::Retention;
use self::sampler::Sampler;
use self::schedule::Schedule;
use self::snapshotter::{SnapshotRequest, SnapshotResult, Snapshotter};
use self::translate::Translator;
use self::warnings::Warning;
use crate::event::{Addition, Ending, Event, Fact, FullHeader, Header, Kind, Nanos, Subject};
use crate::gpu;
use crate::snapshot::{Part, Reason};
use crate::timeline::Timeline;
use crate::units::{MILLISECOND, SECOND};

/// How long the forked workers of a command that has exited get to follow it, before they count as orphans.
pub const ORPHAN_GRACE: Nanos = diagnosis::ORPHAN_GRACE;
/// How long a signalled command is still traced, so that its shutdown is recorded.
const SIGNAL_GRACE: Nanos = SECOND;
/// How long the last snapshots may take.
const CLOSING_LIMIT: Nanos = 3 * SECOND;
/// How long after a command's exit the capture waits for the back end's report of that exit, and for the snapshots
/// that show whether the command has left orphans.
const EXIT_LIMIT: Nanos = 10 * SECOND;
const TICK: Nanos = 50 * MILLISECOND;
const GPU_PERIOD: Nanos = SECOND;

/// How to capture.
#[derive(Clone, Debug)]
pub struct Config {
    /// How calls are caught.
    pub probes: Options,
    /// How long without progress counts as a stall.
    pub stall: Nanos,
    /// How long to go on.
    pub duration: Option<Nanos>,
    /// For how long ended processes are remembered, in a capture that may go on for months.
    pub remember: Option<Nanos>,
    /// Whether to poll less often, so that an idle capture costs next to nothing.
    pub frugal: bool,
    /// A program that calls [`crate::snapshot::serve`].
    pub inspector: Helper,
    /// A program that calls [`gpu::serve`].
    pub nvml: Helper,
}

/// Takes the events of a live or a replayed run.
pub trait Listener {
    /// `timeline` has already taken `event` in. After a break, [`Fact::End`] still follows.
    fn event(&mut self, timeline: &Timeline, event: &Event) -> ControlFlow<Ending>;

    /// A process to keep taking snapshots of, even while it makes progress.
    fn focus(&self) -> Option<u32> {
        None
    }

    /// Takes a warning about details that the recorder cannot keep. Each comes once.
    #[doc(hidden)]
    fn warn(&mut self, _message: &str) {}
}

/// A capture that has begun.
pub struct Capture {
    probes: Probes<Description>,
    /// The command, if the target is one.
    command: Option<Command>,
    translator: Translator,
    snapshotter: Snapshotter,
    /// None in a capture that is made for its verdicts, and may go on for months.
    sampler: Option<Sampler>,
    schedule: Schedule,
    retention: Option<Retention>,
    gpu: gpu::Sampler,
    timeline: Timeline,
    duration: Option<Nanos>,
    /// Gets a message once the probes that were asked for are in place. None while no probes are awaited.
    placing: Option<Receiver<()>>,
}

/// What is left when a capture is over.
pub struct Outcome {
    /// The final state.
    pub timeline: Timeline,
    /// The command, which may still be running.
    pub command: Option<Command>,
    /// Whether every probe has been removed. If not, a thread of the target cannot run, and the remaining probes are
    /// removed when it does.
    pub detached: bool,
    /// What went wrong, if the capture ended in failure by itself.
    pub failure: Option<Error>,
}

/// The times at which the main loop last did something, or next has to.
#[derive(Default)]
struct Timers {
    ticked: Nanos,
    busy: Nanos,
    gpu_due: Nanos,
    /// Whether work on the device has markers that are yet to arrive.
    awaits_device: bool,
    /// Whether a Python stack is to be sampled again soon.
    is_sampling: bool,
    signalled: Option<Nanos>,
    /// When the user asked for a trace. None again once the snapshots for that trace have been taken.
    requested: Option<Nanos>,
    command_ended: Option<Nanos>,
    /// Why the capture is ending, and since when its last snapshots are being taken.
    closing: Option<(Ending, Nanos)>,
}

impl Capture {
    /// Starts the command or attaches. Events wait in the back end's buffer until [`Self::run`].
    pub fn start(config: &Config, target: &Target) -> Result<Self, Error> {
        Self::start_with(config, &MoreOptions::default(), target)
    }

    /// Does the same, with more options.
    pub fn start_with(config: &Config, more: &MoreOptions, target: &Target) -> Result<Self, Error> {
        let (origin, realtime) = (clock::now_ns(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let (probes, child) = Probes::start_with(&config.probes, more, target, Arc::new(describe::describe))?;
        let read = |name: &str| {
            fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().to_owned()
        };
        let header = Header {
            cuspy: env!("CARGO_PKG_VERSION").into(),
            host: read("hostname"),
            boot_id: read("random/boot_id"),
            kernel: read("osrelease"),
            monotonic_ns: origin,
            realtime_ns: realtime.as_nanos() as u64,
            clock_error_ns: crate::job::wall_clock_error(),
            rank: crate::job::Rank::own(),
            stall_ns: config.stall,
            subject: match target {
                Target::Launch(_) => Subject::Command,
                Target::Attach { .. } => Subject::Processes,
                Target::All => Subject::Host,
            },
            roots: probes.chosen().roots.clone(),
            backend: probes.chosen().backend,
            calls: config.probes.calls.clone(),
            layer: config.probes.layer,
            stacks: config.probes.stacks,
            frugal: config.frugal,
            summarised_ns: None,
        };
        if config.frugal {
            probes.be_frugal();
        }
        Ok(Capture {
            command: child.map(|child| Command::new(child, &config.inspector)),
            translator: Translator::new(origin, probes.gauge()),
            snapshotter: Snapshotter::new(&config.inspector, probes.sampler(), origin),
            sampler: config.remember.is_none().then(|| Sampler::new(origin)),
            schedule: Schedule::default(),
            retention: config.remember.map(Retention::new),
            gpu: gpu::Sampler::new(config.nvml.program.clone(), config.nvml.args.clone()),
            timeline: Timeline::with_full_header(&FullHeader::new(header, probes.backend())),
            duration: config.duration,
            placing: Some(probes.placed()),
            probes,
        })
    }

    /// What holds for the whole run.
    pub fn header(&self) -> &Header {
        &self.timeline.header
    }

    /// The same, with what a [`Header`] cannot hold.
    pub fn full_header(&self) -> FullHeader {
        self.timeline.full_header()
    }

    /// The back end that is in use, and why it was chosen.
    pub fn chosen(&self) -> &Chosen {
        self.probes.chosen()
    }

    fn elapsed(&self) -> Nanos {
        clock::now_ns().saturating_sub(self.timeline.header.monotonic_ns)
    }

    /// Feeds `listener` until the processes end, the duration passes, a signal comes or the listener breaks. Then
    /// removes the probes.
    pub fn run(mut self, signals: &mut Signals, listener: &mut impl Listener) -> Outcome {
        priority::raise();
        let mut timers = Timers::default();
        let mut failure = None;
        let ending = loop {
            let (calls, began) = (self.timeline.calls, self.elapsed());
            let flow = self.turn(&mut timers, listener);
            self.translator
                .warnings
                .take_new()
                .iter()
                .for_each(|warning| listener.warn(&warning.to_string()));
            if let ControlFlow::Break(ending) = flow {
                break ending;
            }
            let now = self.elapsed();
            if signals.relay(self.command.as_mut()) {
                timers.signalled.get_or_insert(now);
            }
            if signals.take_request() && timers.requested.is_none() {
                timers.requested = Some(now);
                self.schedule.request_all(&self.timeline);
            }
            match timers.closing {
                Some((ending, since))
                    if self.schedule.has_served_all() && self.placing.is_none()
                        || now > since + CLOSING_LIMIT =>
                {
                    break ending;
                }
                Some(_) => {}
                None => {
                    failure = self.probes.failure();
                    let ending = if failure.is_some() {
                        Some(Ending::Failure)
                    } else {
                        self.reason_to_end(&mut timers, now)
                    };
                    timers.closing = ending.map(|ending| (ending, now));
                    if timers.closing.is_some() {
                        self.schedule.close(&self.timeline);
                        // The back end may still have blind spots to report.
                        self.placing = Some(self.probes.placed());
                        continue;
                    }
                }
            }
            // At full rate the default buffer lasts for several ticks.
            let is_busy = self.timeline.calls != calls
                || self.schedule.is_waiting()
                || timers.is_sampling
                || timers.awaits_device && !self.timeline.header.frugal
                || timers.command_ended.is_some()
                || self.placing.is_some();
            timers.busy = if is_busy { now } else { timers.busy };
            let pause = match self.timeline.header.frugal {
                _ if timers.closing.is_some() => MILLISECOND,
                // A recorder that has fallen behind does not pause.
                _ if is_busy => (TICK / 5).saturating_sub(now - began),
                true => {
                    ((now - timers.busy) / 4).min(self.timeline.header.stall_ns / 10).clamp(TICK, 4 * TICK)
                }
                false => TICK,
            };
            self.probes.wait(Duration::from_nanos(pause), signals.as_fd());
        };
        let end = Event::fact(self.timeline.now, 0, 0, Fact::End(ending));
        self.timeline.apply(&end);
        let _ = listener.event(&self.timeline, &end);
        let Capture { probes, timeline, command, snapshotter, .. } = self;
        drop(snapshotter);
        Outcome { detached: probes.finish(), timeline, command, failure }
    }

    /// Delivers all that has happened since the last turn.
    fn turn(&mut self, timers: &mut Timers, listener: &mut impl Listener) -> ControlFlow<Ending> {
        self.placing.take_if(|placing| placing.try_recv().is_ok());
        // Snapshots are collected first, so that every call made before a snapshot is delivered before it.
        self.snapshotter.collect();
        let Capture { probes, translator, timeline, snapshotter, sampler, schedule, retention, .. } = self;
        let mut flow = ControlFlow::Continue(());
        let mut emit = |timeline: &mut Timeline, event: Event, addition: Option<&Addition>| {
            timeline.apply_with(&event, addition);
            if let (ControlFlow::Break(ending), true) = (listener.event(timeline, &event), flow.is_continue())
            {
                flow = ControlFlow::Break(ending);
            }
        };
        // Samples come before the calls that end their stretch.
        for sample in sampler.as_mut().map(Sampler::collect).unwrap_or_default() {
            translator.sample(timeline.now, sample, &mut |event, addition| emit(timeline, event, addition));
        }
        let complete = probes.drain_all(&mut |message| {
            translator.translate(message, &mut |event, addition| {
                retention.iter_mut().for_each(|retention| retention.note(&event));
                emit(timeline, event, addition)
            })
        });
        let Some(now) = complete.map(|now| now.saturating_sub(timeline.header.monotonic_ns)) else {
            return flow;
        };

        translator.take_loaders().for_each(|pid| schedule.note_load(timeline, pid, now));
        timers.is_sampling =
            sampler.as_mut().is_some_and(|it| it.request(timeline, now, translator.sampled_threads()));

        let mut news = Vec::new();
        timers.awaits_device = probes.device_news(&mut news);
        if !news.is_empty() {
            let addition = translator.device_news(news);
            emit(timeline, Event { time: now, pid: 0, tid: 0, kind: Kind::Tick }, Some(&addition));
        }

        let mut has_new_facts = timers.closing.is_some();
        for SnapshotResult { pid, took, fact, details } in snapshotter.take() {
            schedule.note_done(pid, now, took);
            if let Some(Fact::Snapshot { snapshot, .. }) = &fact
                && let Some(Reason::Failed { message }) = snapshot.why_unread(Part::Waits)
            {
                translator.warnings.add(Warning::Failed {
                    what: "a snapshot is incomplete",
                    why: format!("the threads' system calls were not read: {message}"),
                });
            }
            if let Some(fact) = fact {
                emit(timeline, Event::fact(now, pid, 0, fact), Some(&Addition::Details(details.into())));
            }
            has_new_facts = true;
        }
        if timers
            .requested
            .take_if(|since| schedule.has_served_all() || now > *since + CLOSING_LIMIT)
            .is_some()
        {
            emit(timeline, Event::fact(now, 0, 0, Fact::Requested), None);
            has_new_facts = true;
        }
        for (pid, fact) in
            retention.as_mut().map(|retention| retention.expire(timeline, now)).unwrap_or_default()
        {
            if let Fact::Expired { names, sites } = &fact {
                translator.expire(names, sites);
            }
            emit(timeline, Event::fact(now, pid, 0, fact), None);
        }
        if !timeline.processes().any(|process| process.exit.is_none() && !process.libraries.is_empty()) {
            self.gpu.release();
        } else if now >= timers.gpu_due {
            // Each sample is asked for on one turn and collected on a later one, so NVML is never waited for.
            let period = timeline.header.stall_ns / 4;
            timers.gpu_due = now + if timeline.header.frugal { period } else { period.min(GPU_PERIOD) };
            if let Ok(mut sample) = self.gpu.sample(Duration::ZERO) {
                sample.time_ns = sample.time_ns.saturating_sub(timeline.header.monotonic_ns);
                emit(timeline, Event::fact(now, 0, 0, Fact::Gpu(sample)), None);
            }
        }
        if has_new_facts || now >= timers.ticked + TICK {
            timers.ticked = now;
            translator.flush(now, &mut |event| emit(timeline, event, None));
            emit(timeline, Event { time: now, pid: 0, tid: 0, kind: Kind::Tick }, None);
            for (pid, on) in schedule.path_watches(timeline) {
                probes.watch_paths(pid, on);
            }
        }
        if let Some(pid) = schedule.next(timeline, now, listener.focus()) {
            snapshotter.request(SnapshotRequest::new(timeline, pid, now.saturating_sub(TICK)), now);
        }
        flow
    }

    fn reason_to_end(&mut self, timers: &mut Timers, now: Nanos) -> Option<Ending> {
        let timeline = &self.timeline;
        let mut living = timeline.processes().filter(|process| process.exit.is_none());
        let all_ended = match &mut self.command {
            Some(command) => {
                let ended = command.status().map(|_| *timers.command_ended.get_or_insert(now));
                let reported = timeline.process(command.pid()).and_then(|process| process.exit);
                let is_over =
                    reported.is_some() && !diagnosis::awaits_orphans(timeline, timeline.header.stall_ns);
                ended.is_some_and(|ended| is_over || now > ended + EXIT_LIMIT)
            }
            None => {
                timeline.header.subject == Subject::Processes
                    && self.placing.is_none()
                    && timeline.now > 0
                    && living.next().is_none()
            }
        };
        let grace = if self.command.is_some() { SIGNAL_GRACE } else { 0 };
        match timers.signalled {
            _ if all_ended => Some(Ending::Exit),
            Some(signalled) if now >= signalled + grace => Some(Ending::Signal),
            _ => self.duration.filter(|&duration| now >= duration).map(|_| Ending::Duration),
        }
    }
}
