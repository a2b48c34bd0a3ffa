//! `cuspy watch`: the flight recorder. This part runs on the thread that drains calls, and so never waits for anything.

mod printer;
mod writer;

use std::fmt::Display;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use cuspy::diagnose::{Diagnosis, Report, UnexplainedStalls, Verdict, diagnose};
use cuspy::event::{Event, Fact, FullHeader, Header, Kind, Nanos};
use cuspy::output::json;
use cuspy::output::verdict::{self, Style};
use cuspy::timeline::Timeline;
use cuspy::units::{SECOND, duration};
use cuspy::watch::{
    Hook, Incident, IncidentBundle, Incidents, Limits, Metrics, Recent, Server, Store, Trigger,
};
use cuspy_format::recording::Backend;

use self::writer::{IncidentWriter, WriteJob, WriterConfig};
use super::live::{self, Consumer, Purpose};
use super::{args, say, style, supervisor};

/// A program that fails again and again must not push every other trace out of the quota.
const ERRORS_IN_A_ROW: u64 = 10;
const ERROR_SPACING: Nanos = 300 * SECOND;
/// Diagnosing takes at most one part in this many of a CPU, unless a stall would then be noticed late.
const DIAGNOSIS_SHARE: u64 = 2000;

pub fn run(args: &args::Watch) -> Result<u8> {
    let owner = args.capture.user.as_ref().map(|name| live::user(name.as_deref())).transpose()?;
    let owner = owner.map(|user| (user.account.uid.as_raw(), user.account.gid.as_raw()));
    let metrics = Arc::new(Metrics::default());
    let listen = |address| {
        Server::start(address, metrics.clone()).with_context(|| format!("cannot listen on {address}"))
    };
    let server = args.listen.map(listen).transpose()?;
    let store = Store::open(&args.output, args.quota, owner)
        .with_context(|| format!("cannot write traces to {}", args.output.display()))?;
    let timeout = Duration::from_nanos(args.hook_timeout);
    let hook = args.on_stall.clone().map(|command| Hook { command, timeout });

    // A stall's trace is written up to twice the threshold after the stall began.
    let age = args.keep + 2 * args.capture.stall.unwrap_or(Header::DEFAULT_STALL);
    let limits = Limits { age, bytes: args.keep_bytes.min(args.quota / 2) };
    let mut watch = WatchCommand {
        args,
        limits,
        config: WriterConfig { store, hook, metrics, quiet: args.capture.quiet },
        server,
        recorder: None,
    };
    live::run(&args.capture, None, Purpose::Watch(limits.memory()), &mut watch).map(|end| end.status)
}

struct WatchCommand<'a> {
    args: &'a args::Watch,
    limits: Limits,
    config: WriterConfig,
    server: Option<Server>,
    /// Exists between `begin` and `end`.
    recorder: Option<Recorder>,
}

struct Recorder {
    recent: Recent,
    incidents: Incidents,
    unexplained: UnexplainedStalls,
    writer: IncidentWriter,
    metrics: Arc<Metrics>,
    json: bool,
    next_diagnosis: Nanos,
    is_requested: bool,
    /// Limits the rate of traces for errors: each such trace moves this time on by [`ERROR_SPACING`].
    errors_until: Nanos,
}

impl Consumer for WatchCommand<'_> {
    fn has_hook(&self) -> bool {
        self.args.on_stall.is_some()
    }

    fn begin(&mut self, header: &FullHeader) -> Result<()> {
        if header.base.backend == Backend::None {
            say(
                "warning: without probes, a trace holds no calls or allocations, no CUDA error is seen, and a stall \
                 in a loop may be missed. Run cuspy as root, or add `--backend ptrace`, which puts breakpoints into the target",
            );
        }
        if !self.config.quiet {
            self.server
                .iter()
                .for_each(|it| say(format_args!("serving metrics on http://{}/metrics", it.address())));
            say(format_args!(
                "watching; a stall of {}, a fatal error or `kill -USR1 {}` writes a trace to {}",
                duration(header.stall_ns),
                supervisor::public_pid(),
                self.config.store.folder().display()
            ));
        }
        self.recorder = Some(Recorder {
            recent: Recent::with_full_header(header, self.limits)?,
            incidents: Incidents::default(),
            unexplained: UnexplainedStalls::default(),
            writer: IncidentWriter::start(self.config.clone(), header.host.clone())?,
            metrics: self.config.metrics.clone(),
            json: self.args.json,
            next_diagnosis: 0,
            is_requested: false,
            errors_until: 0,
        });
        Ok(())
    }

    #[inline]
    fn event(&mut self, timeline: &Timeline, event: &Event) -> io::Result<ControlFlow<()>> {
        let Some(recorder) = &mut self.recorder else { return Ok(ControlFlow::Break(())) };
        recorder.recent.push_with(event, timeline.addition())?;
        match (&event.kind, event.as_fact()) {
            (Kind::Tick, _) if timeline.now >= recorder.next_diagnosis || recorder.is_requested => {
                recorder.diagnose(timeline)?
            }
            (_, Some(Fact::Requested)) => recorder.is_requested = true,
            (_, Some(Fact::End(_))) => recorder.diagnose(timeline)?,
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn warn(&mut self, message: impl Display) {
        self.recorder.iter().for_each(|recorder| recorder.writer.warn(&message));
    }

    fn end(&mut self) {
        self.recorder.take().into_iter().for_each(|recorder| recorder.writer.finish());
        self.server = None;
    }
}

impl Recorder {
    fn diagnose(&mut self, timeline: &Timeline) -> io::Result<()> {
        let (began, stall, is_ending) = (Instant::now(), timeline.header.stall_ns, timeline.ending.is_some());
        let diagnosis = diagnose(timeline, stall);
        self.incidents.update(timeline, &diagnosis);
        self.metrics.observe(timeline, &diagnosis, &self.recent);
        let pause = (began.elapsed().as_nanos() as Nanos * DIAGNOSIS_SHARE).max((stall / 10).min(SECOND));
        self.next_diagnosis = timeline.now + pause.min(stall / 2).min(10 * SECOND);

        // While the writer is behind, incidents wait, and then share one trace.
        if self.writer.is_behind() && !is_ending {
            return Ok(());
        }
        let mut incidents = self.incidents.take_due(is_ending);
        incidents.iter().for_each(|incident| self.metrics.count(incident.trigger));
        incidents.retain(|incident| {
            incident.trigger != Trigger::Error || self.admits_error(timeline.now, incident)
        });
        let is_requested = std::mem::take(&mut self.is_requested);
        if is_requested {
            self.metrics.count(Trigger::Signal);
        }
        // A stall that cannot be told from health gets a trace, and no hook.
        let unexplained = self.unexplained.update(timeline, &diagnosis).first().map(|report| report.pid);
        let subject = match (incidents.first(), unexplained) {
            (Some(first), _) => Some((first.trigger, first.report.pid)),
            _ if is_requested => Some((Trigger::Signal, supervisor::public_pid())),
            (_, pid) => pid.map(|pid| (Trigger::Stall, pid)),
        };
        if let Some(subject) = subject {
            let job = self.prepare(timeline, diagnosis, incidents, subject)?;
            self.writer.submit(job);
        }
        Ok(())
    }

    fn admits_error(&mut self, now: Nanos, Incident { report, .. }: &Incident) -> bool {
        let is_admitted = self.errors_until < now + (ERRORS_IN_A_ROW - 1) * ERROR_SPACING + 1;
        if is_admitted {
            self.errors_until = self.errors_until.max(now) + ERROR_SPACING;
        } else {
            self.writer.warn(format_args!(
"warning: {} failed too [{}], and gets no trace: after {ERRORS_IN_A_ROW} errors in a row, only one error every {} gets a trace",
                verdict::title(&report.name, report.pid, None, None),
                report.findings[0].cause,
                duration(ERROR_SPACING)
            ));
        }
        is_admitted
    }

    fn prepare(
        &mut self,
        timeline: &Timeline,
        mut diagnosis: Diagnosis,
        incidents: Vec<Incident>,
        (trigger, pid): (Trigger, u32),
    ) -> io::Result<WriteJob> {
        let json = json::line(&diagnosis)?;
        // On a whole node, the processes that ended normally would bury the rest.
        let goes_on = |job: usize| diagnosis.jobs[job].verdict != Verdict::Finished;
        let matters = |it: &Report| !it.exited || it.verdict.is_trouble() || it.job.is_some_and(goes_on);
        diagnosis.processes.retain(matters);
        let listed = |pid: u32| diagnosis.processes.iter().any(|report| report.pid == pid);
        diagnosis.blind_spots.retain(|spot| spot.pid.is_none_or(listed));
        let render = |style| verdict::render(&diagnosis, timeline, style);
        let shown = if self.json { json.clone() } else { render(style(false)) + "\n" };
        let bundle = IncidentBundle {
            name: IncidentBundle::name(SystemTime::now(), &timeline.header.host, trigger, pid),
            trace: self.recent.save()?,
            text: render(Style { colour: false, width: None, ..style(false) }),
            json,
        };
        Ok(WriteJob { bundle, incidents, shown })
    }
}
