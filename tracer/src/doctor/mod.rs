//! Can this host be traced, and can a process on it find a working driver? See `docs/dev/doctor.md`.
//!
//! The checks come in parts. A helper process makes each under a deadline, so that a part which blocks costs only
//! its own answers.

mod driver;
mod gpus;
mod kernel;
mod orphans;
mod processes;
mod report;
mod target;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use report::{Check, Report, Status};
use serde::{Deserialize, Serialize};

use crate::gpu::helper::{self, Helper};
use crate::loader::{Setup, View};

/// A usual value for [`Options::deadline`]. NVML needs seconds to start on a host with many idle GPUs.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// What to examine, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// The process whose view of the driver counts. Without one, it is that of a program started as cuspy was.
    pub pid: Option<u32>,
    /// Run with `args`, this must call [`serve`].
    pub program: PathBuf,
    /// The helper's arguments.
    pub args: Vec<OsString>,
    /// The outcome of trying the back ends, which goes into the report as it is.
    pub tracing: Vec<Check>,
    /// How long each part may take.
    pub deadline: Duration,
}

/// Checks that block together if they block at all.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Part {
    Kernel,
    Target(u32),
    Driver(Option<u32>),
    Nvml,
    Xid,
    Orphans,
}

/// Makes every check.
pub fn run(options: Options) -> Report {
    let mut helper = None;
    let mut examine = |part: Part| {
        let answer = ask(&mut helper, &options, part);
        if !matches!(answer, Ok(Some(_))) {
            helper = None;
        }
        match answer {
            Ok(Some(checks)) => checks,
            Ok(None) => vec![part.timed_out(options.deadline)],
            Err(error) => vec![part.unknown(&error)],
        }
    };
    let mut checks = examine(Part::Kernel);
    checks.extend(options.tracing.iter().cloned());
    let rest = [Part::Driver(options.pid), Part::Nvml, Part::Xid, Part::Orphans];
    checks.extend(options.pid.map(Part::Target).into_iter().chain(rest).flat_map(examine));
    Report { pid: options.pid, checks }
}

/// Is the helper of [`run`], for as long as that lasts.
pub fn serve() -> io::Result<()> {
    helper::serve(|part: Part| part.examine().unwrap_or_else(|error| vec![part.unknown(&error)]))
}

fn ask(helper: &mut Option<Helper>, options: &Options, part: Part) -> io::Result<Option<Vec<Check>>> {
    let helper = match helper {
        Some(helper) => helper,
        empty => empty.insert(Helper::start(&options.program, &options.args)?),
    };
    helper.ask(&part)?;
    helper.answer(options.deadline)
}

impl Part {
    fn examine(self) -> io::Result<Vec<Check>> {
        let host = View::of_host()?;
        Ok(match self {
            Part::Kernel => kernel::checks(&host),
            Part::Target(pid) => vec![target::ptrace(&host, pid)?],
            Part::Driver(None) => driver::checks(&Setup::read(&host)),
            Part::Driver(Some(pid)) => driver::checks(&Setup::read(&target::view(&host, pid)?)),
            Part::Nvml => vec![gpus::nvml()],
            Part::Xid => vec![gpus::xid(&host)],
            Part::Orphans => vec![orphans::check(&processes::scan(&host)?)],
        })
    }

    /// The id under which the part reports that it has no answer, and what it reads.
    fn subject(self) -> (&'static str, String) {
        match self {
            Part::Kernel => ("kernel", "the kernel's settings".into()),
            Part::Target(pid) => ("ptrace", format!("process {pid}")),
            Part::Driver(Some(pid)) => ("driver", format!("the libraries of process {pid}")),
            Part::Driver(None) => ("driver", "the host's libraries".into()),
            Part::Nvml => ("nvml", "NVML".into()),
            Part::Xid => ("xid", "the kernel log".into()),
            Part::Orphans => ("orphans", "the list of processes".into()),
        }
    }

    fn timed_out(self, deadline: Duration) -> Check {
        let (id, subject) = self.subject();
        Check::new(id, Status::Unknown, format!("Reading {subject} took more than {deadline:?}")).fix(match self {
            Part::Nvml => {
                "If nvidia-smi hangs too, a GPU or the kernel driver is stuck: look for NVRM lines in dmesg. If it \
                 is only slow, enable nvidia-persistenced."
            }
            _ => "Look for a hung network file system, or for processes in state D: ps -eo pid,stat,wchan,comm",
        })
    }

    fn unknown(self, error: &io::Error) -> Check {
        let (id, subject) = self.subject();
        let check = |why: &str| Check::new(id, Status::Unknown, format!("Cannot read {subject}: {why}"));
        match (self, error.kind()) {
            (Part::Target(_) | Part::Driver(Some(_)), io::ErrorKind::NotFound) => {
                check("it does not exist, or has ended").fix("Give the id that ps shows where cuspy runs.")
            }
            (_, io::ErrorKind::PermissionDenied) => check("permission denied").fix("Run cuspy as root."),
            _ => check(&error.to_string()),
        }
    }
}
