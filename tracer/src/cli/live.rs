//! What the live commands share: starting a capture, writing its trace, and waiting for a launched command.

use std::{ffi::CString, fmt::Display, io, ops::ControlFlow, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use clap::CommandFactory;
use cuspy::capture::{
    Capture, Chosen, Config, Error, Launch, Listener, MoreOptions, Options, Outcome, Signals, Target, User,
};
use cuspy::diagnose::Blind;
use cuspy::event::{Ending, Event, Fact, FullHeader, Header, Nanos, Subject};
use cuspy::file::{BackgroundWriter, Writer};
use cuspy::job::{Selection, Selector};
use cuspy::output::Format;
use cuspy::output::destination::Content;
use cuspy::snapshot::list;
use cuspy::timeline::{BlindSpot, Limit, Timeline};
use cuspy::units::{count, duration};
use cuspy_format::catalogue::Layer;
use cuspy_format::recording::{AnyBackend, Backend, Blindness, Calls, Stacks};
use nix::unistd::{self, Uid};

use super::args::{self, Role};
use super::inherited::Inherited;
use super::{create, helper, is_closed_pipe, say, supervisor};

/// Why a capture is run, which decides its defaults.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// `record` and `trace`.
    Record,
    /// `why`. Descendants are followed, and without eBPF a running target gets snapshots alone, which cannot harm it.
    Diagnose,
    /// `top`. As `Diagnose`, but it may run for months, so ended processes are forgotten after this long.
    View(Nanos),
    /// `watch`. As `View`, and unattended, so the capture is frugal.
    Watch(Nanos),
}

/// What a command does with the events, besides the trace file.
pub trait Consumer {
    /// Called before the first event, and after the messages about the back end.
    fn begin(&mut self, _: &FullHeader) -> Result<()> {
        Ok(())
    }

    fn event(&mut self, timeline: &Timeline, event: &Event) -> io::Result<ControlFlow<()>>;

    /// Whether it runs a command of the user's, which may use the descriptors that cuspy has inherited.
    fn has_hook(&self) -> bool {
        false
    }

    /// A process to keep taking snapshots of, even while it makes progress.
    fn focus(&self) -> Option<u32> {
        None
    }

    /// Shows a warning between `begin` and `end`. A consumer that has taken over the terminal overrides this.
    fn warn(&mut self, message: impl Display) {
        say(message);
    }

    /// Called once the probes are gone, even after a failure, and before cuspy's closing messages.
    fn end(&mut self) {}
}

pub struct Nothing;

impl Consumer for Nothing {
    fn event(&mut self, _: &Timeline, _: &Event) -> io::Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

pub struct Printing<F>(pub F);

impl<F: Format> Consumer for Printing<F> {
    fn event(&mut self, timeline: &Timeline, event: &Event) -> io::Result<ControlFlow<()>> {
        self.0.event(timeline, event).map(ControlFlow::Continue)
    }
}

pub struct End {
    /// The status of a command that ended by itself, else 0.
    pub status: u8,
    /// Whether the command had ended by the time that the capture did.
    pub has_exited: bool,
}

struct Sinks<'a, C> {
    writer: Option<(BackgroundWriter, &'a Path)>,
    consumer: &'a mut C,
    /// Whether the consumer has not failed.
    listens: bool,
    error: Option<anyhow::Error>,
    purpose: Purpose,
    /// The attached processes that have not yet been checked for having loaded CUDA.
    unchecked: Vec<u32>,
    /// The timeline's limits that the user has been told of.
    announced_limits: Vec<Limit>,
}

pub fn run(
    args: &args::Capture,
    output: Option<&Path>,
    purpose: Purpose,
    consumer: &mut impl Consumer,
) -> Result<End> {
    if args.pids.iter().any(|pids| pids.0.contains(&supervisor::public_pid())) {
        return Err(Error::OwnProcess(supervisor::public_pid()).into());
    }
    let output = output.map(super::trace_name).transpose()?;
    let output = output.as_deref();
    let more_options = more_options(args, purpose);
    let mut signals = Signals::catch().context("cannot catch signals")?;
    let is_unattended = matches!(purpose, Purpose::Watch(_));
    if is_unattended {
        signals.accept_requests();
    }
    let target = target(args, purpose, &signals)?;
    let config = Config {
        probes: options(args),
        stall: args.stall.unwrap_or(Header::DEFAULT_STALL),
        duration: args.duration,
        remember: if let Purpose::View(time) | Purpose::Watch(time) = purpose { Some(time) } else { None },
        frugal: is_unattended,
        inspector: helper(Role::Inspector),
        nvml: helper(Role::Nvml),
    };
    let inherited = (matches!(target, Target::Launch(_)) && !consumer.has_hook()).then(Inherited::take);
    let destination = output.map(|path| create(path, Content::Trace, args.force)).transpose()?;
    let capture = match Capture::start_with(&config, &more_options, &target) {
        Ok(capture) => capture,
        Err(error) => {
            destination.into_iter().for_each(|destination| destination.abandon());
            return Err(error.into());
        }
    };
    inherited.into_iter().for_each(Inherited::leave_to_command);
    let header = capture.full_header();
    announce(args, header.backend, capture.chosen());

    let unchecked = if capture.header().subject == Subject::Processes {
        capture.header().roots.clone()
    } else {
        Vec::new()
    };
    let error = consumer.begin(&header).err();
    let mut sinks = Sinks {
        writer: None,
        listens: error.is_none(),
        consumer,
        error,
        purpose,
        unchecked,
        announced_limits: Vec::new(),
    };
    if let Some((mut destination, path)) = destination.zip(output) {
        if let Err(error) = destination.settle() {
            sinks.consumer.warn(format_args!(
                "warning: the earlier {} is left as cuspy-*.aside: {error}",
                path.display()
            ));
            destination.kept = None;
        }
        if let (Target::Launch(Launch { user: Some(User { account, .. }), .. }), true) =
            (&target, destination.created.is_some())
        {
            let _ = unistd::fchown(&destination.file, Some(account.uid), Some(account.gid));
        }
        destination.kept.filter(|_| !args.quiet).into_iter().for_each(|kept| {
            sinks.consumer.warn(format_args!("the earlier trace is now {}", kept.display()))
        });
        match Writer::with_full_header(destination.file, &header).and_then(BackgroundWriter::new) {
            Ok(writer) => sinks.writer = Some((writer, path)),
            Err(error) => sinks.error = Some(write_error(error, path)),
        }
    }
    let Outcome { timeline, mut command, detached, failure } = capture.run(&mut signals, &mut sinks);
    sinks.consumer.end();

    let error = sinks.error.or(failure.map(Into::into));
    if let (Some(path), None, false) = (output, &error, args.quiet) {
        say(format_args!(
            "wrote {} over {} to {}",
            count(timeline.calls, "call"),
            duration(timeline.now),
            path.display()
        ));
    }
    if timeline.lost > 0 {
        say(format_args!(
            "warning: {} lost; a larger --buffer or fewer --calls avoids that",
            count(timeline.lost, "event")
        ));
    }
    if !detached {
        say(
            "warning: a thread of the target cannot run, so some probes are still in place; they are removed as soon as it runs",
        );
    }
    let has_exited = command.as_mut().is_some_and(|command| command.exit_code().is_some());
    let status = command.map_or(0, |mut command| match command.exit_code() {
        Some(status) if !args.kill => status,
        status if args.kill => {
            command.kill(&timeline);
            status.unwrap_or(0)
        }
        _ => {
            error.iter().for_each(|error| say(format_args!("{error:#}")));
            if !args.quiet {
                say(format_args!("no longer tracing; waiting for process {} to end", command.pid()));
            }
            command.wait(&mut signals)
        }
    });
    error.map_or(Ok(End { status, has_exited }), Err)
}

fn write_error(error: io::Error, path: &Path) -> anyhow::Error {
    anyhow!(error).context(format!("the trace {} is cut short, as it cannot be written", path.display()))
}

impl<C: Consumer> Listener for Sinks<'_, C> {
    #[inline]
    fn event(&mut self, timeline: &Timeline, event: &Event) -> ControlFlow<Ending> {
        if let Some(Err(error)) = self.writer.as_mut().map(|(writer, path)| {
            writer.write_with(event, timeline.addition()).map_err(|error| write_error(error, path))
        }) {
            (self.writer, self.error) = (None, Some(error));
        }
        if let Some(fact) = event.as_fact() {
            self.warn_of_fact(timeline, event.pid, fact);
        }
        if timeline.limits_reached().len() != self.announced_limits.len() {
            self.warn_of_limits(timeline);
        }
        match self.listens.then(|| self.consumer.event(timeline, event)) {
            Some(Ok(ControlFlow::Continue(()))) if self.error.is_none() => return ControlFlow::Continue(()),
            Some(Err(error)) => {
                self.listens = false;
                if !is_closed_pipe(&error) {
                    self.error = Some(anyhow!(error).context("cannot write to standard output"));
                }
            }
            _ => {}
        }
        ControlFlow::Break(if self.error.is_some() { Ending::Failure } else { Ending::Answered })
    }

    fn focus(&self) -> Option<u32> {
        self.consumer.focus()
    }

    fn warn(&mut self, message: &str) {
        self.consumer.warn(format_args!("warning: {message}"));
    }
}

impl<C: Consumer> Sinks<'_, C> {
    #[cold]
    fn warn_of_limits(&mut self, timeline: &Timeline) {
        let announced = std::mem::replace(&mut self.announced_limits, timeline.limits_reached().collect());
        for limit in timeline.limits_reached().filter(|limit| !announced.contains(limit)) {
            self.warn(&limit.to_string());
        }
    }

    fn warn_of_fact(&mut self, timeline: &Timeline, pid: u32, fact: &Fact) {
        match fact {
            // `why` and `top` list the blind spots with the verdict.
            _ if matches!(self.purpose, Purpose::Diagnose | Purpose::View(_)) => {}
            Fact::Blind {
                why: why @ (Blindness::NotProbed | Blindness::OutOfReach | Blindness::EntryOnly),
                until: None,
                detail,
                ..
            } if !detail.starts_with("--") => {
                let spot = BlindSpot { why: Some(*why), detail: detail.clone(), ..BlindSpot::default() };
                self.consumer
                    .warn(format_args!("warning: process {pid}: {}", Blind::of(None, &spot).summary));
            }
            Fact::Blind { why: Blindness::BeforeAttach, .. } if self.unchecked.contains(&pid) => {
                self.unchecked.retain(|&other| other != pid);
                let lacks_cuda = timeline
                    .process(pid)
                    .is_some_and(|process| process.libraries.is_empty() && process.out_of_reach().is_none());
                let has_workers = timeline.processes().any(|process| process.parent() == Some(pid));
                if lacks_cuda && !has_workers {
                    self.consumer.warn(format_args!(
                        "warning: process {pid} has not loaded CUDA (no libcuda, libcudart or static runtime); waiting in case it \
                         does. If it is a launcher, name its worker instead: `nvidia-smi` lists the processes that use a GPU"
                    ));
                }
            }
            _ => {}
        }
    }
}

fn announce(args: &args::Capture, backend: AnyBackend, chosen: &Chosen) {
    let attached = args.command.is_empty();
    if args.backend == args::Backend::Auto && !args.quiet && !args.device_progress {
        let reasons: Vec<_> = chosen.passed_over.iter().map(ToString::to_string).collect();
        match backend {
            AnyBackend::Ebpf => say("tracing with eBPF, which is allowed here"),
            AnyBackend::InProcess => say("tracing inside the process, since eBPF is not available here"),
            AnyBackend::Ptrace => say(format_args!("tracing with ptrace, since {}", reasons.join("; "))),
            _ => say(format_args!("using snapshots alone, since {}", reasons.join("; "))),
        }
    }
    if backend == AnyBackend::Ptrace && attached {
        say(
            "warning: ptrace puts breakpoints into the target. cuspy may be killed at any time, but SIGKILL of its helper, \
             cuspy-keeper, would leave them there and so kill the target",
        );
    }
    if let Some(refusal) = chosen.ungated.as_ref().filter(|_| backend == AnyBackend::Ebpf) {
        say(format_args!(
            "warning: the command cannot be held while its libraries are probed, so early calls may be missed: {refusal}"
        ));
    }
}

pub fn default_options() -> Options {
    Options {
        backends: vec![Backend::Ebpf],
        calls: Calls::Default,
        layer: Layer::Both,
        stacks: Stacks::Default,
        entry_only: false,
        buffer_bytes: 4096,
        keeper: helper(Role::Ptrace),
    }
}

fn more_options(args: &args::Capture, purpose: Purpose) -> MoreOptions {
    use AnyBackend::{Ebpf, InProcess, Ptrace};
    let conflict = match (args.backend, args.layer) {
        (args::Backend::Inprocess, _) if args.command.is_empty() => {
            Some("--backend inprocess traces only a command that cuspy starts: put the command after `--`")
        }
        _ if !args.device_progress => None,
        (args::Backend::Ebpf | args::Backend::Ptrace, _) => {
            Some("--device-progress needs --backend inprocess")
        }
        (_, args::Layer::Runtime) => {
            Some("--device-progress needs the driver's calls, which --layer runtime leaves out")
        }
        _ => None,
    };
    if let Some(message) = conflict {
        args::Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
    }
    let mut more = MoreOptions::default();
    more.device_progress = args.device_progress;
    more.backends = match args.backend {
        args::Backend::Auto if args.device_progress => vec![InProcess],
        args::Backend::Ebpf => vec![Ebpf],
        args::Backend::Ptrace => vec![Ptrace],
        args::Backend::Inprocess => vec![InProcess],
        args::Backend::Auto if !args.command.is_empty() => {
            let has_ptrace = cuspy_probes::is_ported(Ptrace);
            vec![
                Ebpf,
                InProcess,
                if has_ptrace || purpose == Purpose::Record { Ptrace } else { AnyBackend::None },
            ]
        }
        args::Backend::Auto if purpose == Purpose::Record => vec![Ebpf, Ptrace],
        args::Backend::Auto => vec![Ebpf, AnyBackend::None],
    };
    more
}

fn options(args: &args::Capture) -> Options {
    let patterns: Vec<_> = args
        .calls
        .iter()
        .map(|pattern| pattern.trim().to_owned())
        .filter(|pattern| !pattern.is_empty())
        .collect();
    let calls = match patterns.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["default"] => Calls::Default,
        ["all"] => Calls::All,
        [] => {
            args::Cli::command().error(clap::error::ErrorKind::InvalidValue, "--calls names no call").exit()
        }
        _ => Calls::Matching(patterns),
    };
    for pattern in calls.unknown_patterns() {
        say(format_args!(
            "warning: --calls {pattern} matches no CUDA function that cuspy knows; check its spelling, or end it with *"
        ));
    }
    Options {
        calls,
        layer: match args.layer {
            args::Layer::Both => Layer::Both,
            args::Layer::Driver => Layer::Driver,
            args::Layer::Runtime => Layer::Runtime,
        },
        stacks: match args.stacks {
            args::Stacks::None => Stacks::None,
            args::Stacks::Default => Stacks::Default,
            args::Stacks::All => Stacks::All,
        },
        entry_only: args.entry_only,
        buffer_bytes: args.buffer,
        ..default_options()
    }
}

fn target(args: &args::Capture, purpose: Purpose, signals: &Signals) -> Result<Target> {
    Ok(if args.all {
        Target::All
    } else if let Some(selector) = args.selector() {
        Target::Attach { pids: select(&selector)?, descendants: true }
    } else if args.command.is_empty() {
        let pids: Vec<_> = args.pids.iter().flat_map(|pids| pids.0.clone()).collect();
        let descendants = purpose != Purpose::Record || pids.iter().any(|&pid| cuspy::job::is_launcher(pid));
        Target::Attach { pids, descendants }
    } else {
        let user = args.user.as_ref().map(|name| user(name.as_deref())).transpose()?;
        Target::Launch(Launch { argv: args.command.clone(), user, ignored_signals: signals.ignored.clone() })
    })
}

fn select(selector: &Selector) -> Result<Vec<u32>> {
    let Selection { roots, unread } = selector.select().context("cannot list the processes")?;
    let unread = (!unread.is_empty()).then(|| {
        format!(
            "process {} is stuck in the kernel, so its command line is unknown. Use -p for it",
            list(&unread, 0)
        )
    });
    let missing = match selector {
        _ if !roots.is_empty() => {
            unread.into_iter().for_each(|note| say(format_args!("warning: {note}")));
            return Ok(roots);
        }
        Selector::Pattern(pattern) => format!("no process's command line matches `{pattern}`"),
        Selector::SlurmJob(job) => format!("no process of job {job} runs on this node"),
    };
    bail!("{}", [missing].into_iter().chain(unread).collect::<Vec<_>>().join("; "))
}

pub fn user(name: Option<&str>) -> Result<User> {
    let from_sudo = std::env::var("SUDO_UID").ok();
    let name =
        name.or(from_sudo.as_deref()).context("--user needs a name here, since cuspy was not run by sudo")?;
    let by_number = || name.parse().ok().and_then(|uid| unistd::User::from_uid(Uid::from_raw(uid)).ok()?);
    let account = unistd::User::from_name(name)
        .ok()
        .flatten()
        .or_else(by_number)
        .with_context(|| format!("there is no user `{name}`"))?;
    if !unistd::geteuid().is_root() && account.uid != unistd::geteuid() {
        bail!("only root can run a command as {}. Use sudo, or leave out --user", account.name);
    }
    let groups = unistd::getgrouplist(&CString::new(account.name.as_str())?, account.gid)
        .context("cannot read the user's groups")?;
    Ok(User { account, groups })
}
