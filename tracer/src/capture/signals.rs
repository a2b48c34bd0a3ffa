//! Signals to cuspy: they end the capture, and a launched command gets them as if cuspy were not there.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, os::unix::net::UnixStream};

use nix::sys::signal::Signal::{self, *};
use procfs::process::Process;
use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::WithOrigin};

use super::Command;

const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
const PASSED_ON: [Signal; 2] = [SIGUSR1, SIGUSR2];
/// SIGCHLD only has to wake the main loop. Catching SIGXFSZ turns a file size limit into an ordinary write error.
const ONLY_CAUGHT: [Signal; 2] = [SIGCHLD, SIGXFSZ];

/// Whether cuspy was started with SIGPIPE ignored, as a systemd service is.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor can see the inherited disposition.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only reads.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action
        };
        PIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
    }
    note
};

/// cuspy's signal handlers. Dropping this value removes them.
pub struct Signals {
    delivery: SignalDelivery<UnixStream, WithOrigin>,
    /// The signals that cuspy was started with ignored. A launched command must inherit them so.
    pub ignored: Vec<Signal>,
    /// Whether a request for a trace has come by SIGUSR1. None if SIGUSR1 is relayed to the command instead.
    request: Option<bool>,
}

impl Signals {
    /// Installs the handlers.
    pub fn catch() -> io::Result<Self> {
        let mask = Process::myself().and_then(|process| process.status()).map_or(0, |status| status.sigign);
        let all = ENDING.into_iter().chain(PASSED_ON).chain(ONLY_CAUGHT);
        let mut ignored: Vec<_> =
            all.clone().filter(|&signal| mask & 1 << (signal as i32 - 1) != 0).collect();
        if PIPE_WAS_IGNORED.load(Relaxed) {
            ignored.push(SIGPIPE);
        }
        // SIGHUP stays ignored under `nohup`. SIGINT is caught even in a shell's background job, so that `kill -INT`
        // works.
        let caught =
            all.filter(|signal| *signal != SIGHUP || !ignored.contains(signal)).map(|signal| signal as i32);
        let (read, write) = UnixStream::pair()?;
        Ok(Signals {
            delivery: SignalDelivery::with_pipe(read, write, WithOrigin::default(), caught)?,
            ignored,
            request: None,
        })
    }

    /// From now on SIGUSR1 asks for a trace, and is not passed on.
    pub fn accept_requests(&mut self) {
        self.request = Some(false);
    }

    pub(super) fn take_request(&mut self) -> bool {
        self.request.as_mut().is_some_and(std::mem::take)
    }

    /// Readable when a signal has come.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.delivery.get_read().as_fd()
    }

    /// Passes on the signals that have come, and says whether one of them asks cuspy to stop.
    pub fn relay(&mut self, mut command: Option<&mut Command>) -> bool {
        let mut stop = false;
        for origin in self.delivery.pending() {
            let Some(signal) =
                Signal::try_from(origin.signal).ok().filter(|signal| !ONLY_CAUGHT.contains(signal))
            else {
                continue;
            };
            if let (SIGUSR1, Some(request)) = (signal, &mut self.request) {
                *request = true;
                continue;
            }
            stop |= ENDING.contains(&signal);
            // A signal from the terminal has reached the command too, and one from the command must not go back to it.
            let sender = origin.process.map(|process| process.pid as u32);
            match command.as_mut() {
                Some(command) if sender.is_some_and(|sender| sender != command.pid()) => {
                    command.relay(signal)
                }
                Some(command) => command.note_signal(signal),
                None => {}
            }
        }
        stop
    }
}
