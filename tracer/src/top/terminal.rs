//! Takes over the terminal, and gives it back however cuspy ends.

use std::fs::File;
use std::io::{self, BufWriter};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, SigHandler, Signal::SIGTSTP};
use nix::unistd::Pid;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};

/// Dropping ratatui's terminal would write to a terminal that may be gone, and would panic if the error cannot be printed.
pub type Terminal = ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<File>>>>;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Standard output without its lock, which a thread that is stuck in a write would keep from the others.
fn output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Switches to an empty screen that reads single keys. It may be called again, to start afresh.
pub fn take() -> io::Result<Terminal> {
    // A shell may have changed the modes while cuspy was stopped.
    terminal::disable_raw_mode()?;
    terminal::enable_raw_mode()?;
    on_stop(SigHandler::SigIgn);
    IS_TAKEN.store(true, SeqCst);
    execute!(output()?, EnterAlternateScreen, cursor::Hide, Clear(ClearType::All))?;
    ratatui::Terminal::new(CrosstermBackend::new(BufWriter::new(output()?))).map(ManuallyDrop::new)
}

/// Puts back the modes and the screen, if that has not been done.
pub fn give_back() {
    give_back_modes();
    if IS_TAKEN.swap(false, SeqCst) {
        let _ = output().and_then(|mut output| execute!(output, LeaveAlternateScreen, cursor::Show));
    }
}

/// The part that works even on a terminal that takes no output.
pub fn give_back_modes() {
    let _ = terminal::disable_raw_mode();
}

/// Stops cuspy's job as Ctrl-Z does, and returns when the job is continued.
pub fn suspend() -> io::Result<Terminal> {
    give_back();
    // Stop the other processes of the job first, and then this thread, so that it does not run on before the stop.
    let _ = signal::kill(Pid::from_raw(0), SIGTSTP);
    on_stop(SigHandler::SigDfl);
    let _ = signal::raise(SIGTSTP);
    take()
}

fn on_stop(action: SigHandler) {
    // SAFETY: the action is to ignore the signal or the default one, so no code of ours runs as a handler.
    let _ = unsafe { signal::signal(SIGTSTP, action) };
}

/// Whether the terminal has gone away. A job that its shell has disowned gets no SIGHUP.
pub fn is_hung_up() -> bool {
    let stdout = io::stdout();
    poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}
