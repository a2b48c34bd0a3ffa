//! Can this host be traced, and can a process on it find a working driver? See `docs/dev/doctor.md`.
//!
//! The checks come in groups. A helper process runs each group under a deadline, so that a group which blocks loses
//! only its own answers.

mod driver;
mod ebpf;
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

#[doc(hidden)]
pub use ebpf::check as check_ebpf;
pub use report::{Check, Report, Status};
use serde::{Deserialize, Serialize};

use crate::gpu::helper::{self, HelperProcess};
use crate::loader::{Setup, View};
use crate::shortage;

/// A usual value for [`Options::deadline`]. NVML needs seconds to start on a host with many idle GPUs.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// What to examine, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// The process whose view of the driver is examined. Without one, a program started with cuspy's environment is
    /// assumed.
    pub pid: Option<u32>,
    /// The helper program. Run with `args`, it must call [`serve`].
    pub program: PathBuf,
    /// The helper's arguments.
    pub args: Vec<OsString>,
    /// The outcome of trying the back ends, which goes into the report as it is.
    pub tracing: Vec<Check>,
    /// How long each group of checks may take.
    pub deadline: Duration,
}

/// Checks that block together if they block at all.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum CheckGroup {
    Kernel,
    Target(u32),
    Driver(Option<u32>),
    Nvml,
    Xid,
    Orphans,
}

/// Runs every check.
pub fn run(options: Options) -> Report {
    let mut helper = None;
    let mut examine = |group: CheckGroup| {
        let answer = ask(&mut helper, &options, group);
        if !matches!(answer, Ok(Some(_))) {
            helper = None;
        }
        match answer {
            Ok(Some(checks)) => checks,
            Ok(None) => vec![group.timed_out(options.deadline)],
            Err(error) => vec![group.unknown(&error)],
        }
    };
    let mut checks = examine(CheckGroup::Kernel);
    checks.extend(options.tracing.iter().cloned());
    let rest = [CheckGroup::Driver(options.pid), CheckGroup::Nvml, CheckGroup::Xid, CheckGroup::Orphans];
    checks.extend(options.pid.map(CheckGroup::Target).into_iter().chain(rest).flat_map(examine));
    Report { pid: options.pid, checks }
}

/// Runs as the helper process of [`run`], until that returns.
pub fn serve() -> io::Result<()> {
    helper::serve(|group: CheckGroup| {
        let checks = shortage::guard(|| shortage::noted(group.examine()));
        checks
            .unwrap_or_else(|shortage| Err(shortage.into()))
            .unwrap_or_else(|error| vec![group.unknown(&error)])
    })
}

fn ask(
    helper: &mut Option<HelperProcess>,
    options: &Options,
    group: CheckGroup,
) -> io::Result<Option<Vec<Check>>> {
    let helper = match helper {
        Some(helper) => helper,
        empty => empty.insert(HelperProcess::start(&options.program, &options.args)?),
    };
    helper.ask(&group)?;
    helper.answer(options.deadline)
}

impl CheckGroup {
    fn examine(self) -> io::Result<Vec<Check>> {
        let host = View::of_host()?;
        Ok(match self {
            CheckGroup::Kernel => kernel::checks(&host),
            CheckGroup::Target(pid) => vec![target::ptrace(&host, pid)?],
            CheckGroup::Driver(None) => driver::checks(&Setup::read(&host)),
            CheckGroup::Driver(Some(pid)) => driver::checks(&Setup::read(&target::view(&host, pid)?)),
            CheckGroup::Nvml => vec![gpus::nvml()],
            CheckGroup::Xid => vec![gpus::xid(&host)],
            CheckGroup::Orphans => vec![orphans::check(&processes::scan(&host)?)],
        })
    }

    /// The check id under which the group reports a failure to answer, and the words for what the group reads.
    fn subject(self) -> (&'static str, String) {
        match self {
            CheckGroup::Kernel => ("kernel", "the kernel's settings".into()),
            CheckGroup::Target(pid) => ("ptrace", format!("process {pid}")),
            CheckGroup::Driver(Some(pid)) => ("driver", format!("the libraries of process {pid}")),
            CheckGroup::Driver(None) => ("driver", "the host's libraries".into()),
            CheckGroup::Nvml => ("nvml", "NVML".into()),
            CheckGroup::Xid => ("xid", "the kernel log".into()),
            CheckGroup::Orphans => ("orphans", "the list of processes".into()),
        }
    }

    fn timed_out(self, deadline: Duration) -> Check {
        let (id, subject) = self.subject();
        Check::new(id, Status::Unknown, format!("Reading {subject} took more than {deadline:?}")).fix(match self {
            CheckGroup::Nvml => {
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
            (CheckGroup::Target(_) | CheckGroup::Driver(Some(_)), io::ErrorKind::NotFound) => {
                check("it does not exist, or has ended").fix("Give the id that ps shows where cuspy runs.")
            }
            (_, io::ErrorKind::PermissionDenied) => check("permission denied").fix("Run cuspy as root."),
            _ => check(&error.to_string()),
        }
    }
}
