//! The commands. Results go to standard output, and all other messages to standard error.

mod args;
mod diff;
mod doctor;
mod export;
mod hosts;
mod inherited;
mod input;
mod live;
mod manual;
mod replay;
mod report;
mod stalls;
pub mod supervisor;
mod top;
mod watch;
mod why;

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use cuspy::capture::Helper;
use cuspy::output::destination::{Content, Destination};
use cuspy::output::listing::Listing;
use cuspy::output::verdict::Style;
use cuspy::snapshot::View;
use cuspy::text::clean;

use self::args::{Cli, Command, Role};

/// Runs the command, and gives the exit status.
pub fn run() -> Result<u8> {
    let command = Cli::parse().command;
    if command.attaches_for_a_limited_time() {
        supervisor::fork().context("cannot start the capture's process")?;
    }
    match command {
        Command::Why(args) => why::run(&args),
        Command::Record(args) => {
            live::run(&args.capture, Some(&args.output), live::Purpose::Record, &mut live::Nothing)
                .map(|end| end.status)
        }
        Command::Trace(args) => {
            let mut listing = live::Printing(Listing::new(BufWriter::new(io::stdout()), args.full_names));
            live::run(&args.capture, args.output.as_deref(), live::Purpose::Record, &mut listing)
                .map(|end| end.status)
        }
        Command::Replay(args) => replay::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Watch(args) => watch::run(&args),
        Command::Completions(args) => manual::completions(&args),
        Command::Man(args) => manual::man(&args),
        Command::Helper { role } => {
            drop(inherited::Inherited::take());
            let served = match role {
                Role::Ptrace => cuspy::capture::serve_ptrace_helper(),
                Role::Inspector => cuspy::snapshot::serve(),
                Role::Nvml => cuspy::gpu::serve(),
                Role::Doctor => cuspy::doctor::serve(),
            };
            served.map(|()| 0).context("`cuspy helper` is for cuspy's own use")
        }
    }
}

/// The command line that runs this program as a helper. It works even if the binary has been replaced since it started.
fn helper(role: Role) -> Helper {
    let role = role.to_possible_value().expect("every role has a name").get_name().into();
    Helper { program: "/proc/self/exe".into(), args: vec!["helper".into(), role] }
}

/// Prints a message on standard error. That stream may be closed, which is no reason to stop.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("cuspy: {}\n", clean(&message.to_string())).as_bytes());
}

pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// The file that `-o` names for a trace, which under a launcher differs from rank to rank.
fn trace_name(pattern: &Path) -> Result<PathBuf> {
    let (recorder, shown) = (cuspy::job::Recorder::with_pid(supervisor::public_pid()), pattern.display());
    if recorder.shares(pattern) {
        say(format_args!(
            "warning: ranks that all write {shown} replace each other's traces; put %r in the name"
        ));
    }
    recorder.expand(pattern).with_context(|| format!("cannot write {shown}"))
}

fn style(verbose: bool) -> Style {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    Style {
        colour: io::stdout().is_terminal() && !is_set("NO_COLOR") && !is_dumb,
        width: terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into()),
        threads: Some(if verbose { View::Full } else { View::Brief }),
    }
}

fn create(path: &Path, content: Content, force: bool) -> Result<Destination> {
    let destination = Destination::open(path, content, force)
        .with_context(|| format!("cannot write {}", path.display()))?;
    anyhow::ensure!(
        content != Content::Trace || !destination.file.is_terminal(),
        "a trace is binary, and {} is a terminal. Name a file",
        path.display()
    );
    Ok(destination)
}
