//! Lets a command exit although one of its threads is stuck in a target's file system.
//!
//! A thread that waits for a FUSE server ignores even SIGKILL, and a process cannot be reaped before all its threads
//! have ended. Closing a file there blocks in the same way, at exit too. So the process that the user started forks: the
//! child does the work and reports its exit status, and the parent, which never touches a target, exits with that.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Pid};

const RELAYED: [Signal; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
/// How long the parent waits for a child that has reported its status. Only a stuck child is left behind.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

struct Parent {
    pid: Pid,
    status: PipeWriter,
}

static PARENT: OnceLock<Parent> = OnceLock::new();

/// Forks, and returns only in the child. The process must have no other thread yet.
pub fn fork() -> io::Result<()> {
    let (status_reader, status) = io::pipe()?;
    let (parent, relayed) = (unistd::getpid(), SigSet::from_iter(RELAYED));
    let signals = SignalFd::with_flags(&relayed, SfdFlags::SFD_CLOEXEC)?;
    let mask = relayed.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: there is only this thread, so the child inherits no lock that is held.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        drop(status);
        std::process::exit(supervise(child, &signals, status_reader)?.into());
    }
    mask.thread_set_mask()?;
    // Killing the parent must end the capture, even if that happened just now.
    prctl::set_pdeathsig(SIGKILL)?;
    if unistd::getppid() != parent {
        std::process::exit(1);
    }
    PARENT.get_or_init(|| Parent { pid: parent, status });
    Ok(())
}

/// The id of the process that the user started.
pub fn public_pid() -> u32 {
    PARENT.get().map_or_else(std::process::id, |parent| parent.pid.as_raw().cast_unsigned())
}

/// Tells the parent, if there is one, the status that this process is about to exit with.
pub fn report_exit(status: u8) {
    let Some(parent) = PARENT.get() else { return };
    let _ = io::stdout().flush();
    // A stuck process keeps its descriptors, and whoever reads its output would wait for the end of that.
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (unistd::dup2_stdin(&null), unistd::dup2_stdout(&null), unistd::dup2_stderr(&null));
    }
    let _ = (&parent.status).write_all(&[status]);
}

/// Relays signals until the child has reported its status or has died, and gives the status.
fn supervise(child: Pid, signals: &SignalFd, mut status_reader: PipeReader) -> io::Result<u8> {
    loop {
        let mut ready = [signals.as_fd(), status_reader.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut ready, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        if ready[0].any() != Some(true) {
            break;
        }
        if let Some(signal) = signals.read_signal()? {
            kill(child, Signal::try_from(signal.ssi_signo.cast_signed())?)?;
        }
    }
    let mut reported = [0];
    if status_reader.read(&mut reported)? == 1 {
        cuspy::capture::deadline::run(EXIT_LIMIT, move || waitpid(child, None));
        return Ok(reported[0]);
    }
    Ok(match waitpid(child, None)? {
        WaitStatus::Exited(_, code) => code as u8,
        WaitStatus::Signaled(_, signal, _) => 128 + signal as u8,
        _ => 1,
    })
}
