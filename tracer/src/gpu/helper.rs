//! A helper process for calls that may block for ever. A thread in such a call could not be cancelled.
//!
//! Requests and replies are lines of JSON on a socket that is the helper's standard input, so nothing that a library
//! prints can corrupt them.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, raise};
use nix::sys::socket::{MsgFlags, send};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A running helper. Dropping this value kills the process, without waiting for it to end.
#[derive(Debug)]
pub(crate) struct HelperProcess {
    process: Option<Child>,
    socket: BufReader<UnixStream>,
    /// The start of an answer that is not yet whole.
    line: Vec<u8>,
}

impl HelperProcess {
    pub(crate) fn start(program: &Path, args: &[OsString]) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut command = Command::new(program);
        command.args(args).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        // The helper gets its own process group, since the parent may have a last request after Ctrl-C.
        let process = crate::spawn::in_own_group(&mut command).map_err(|error| {
            io::Error::other(format!("cannot start the helper {}: {error}", program.display()))
        })?;
        Ok(HelperProcess { process: Some(process), socket: BufReader::new(socket), line: Vec::new() })
    }

    /// Kills the process, and says whether it has ended yet.
    pub(crate) fn kill(&mut self) -> bool {
        self.process.take_if(|process| process.kill().is_err() || !matches!(process.try_wait(), Ok(None)));
        self.process.is_none()
    }

    /// Sends a request, which must fit the socket's buffer.
    pub(crate) fn ask(&mut self, question: &impl Serialize) -> io::Result<()> {
        let line = to_line(question)?;
        let sent = send(self.socket.get_ref().as_raw_fd(), &line, MsgFlags::MSG_NOSIGNAL);
        if sent == Ok(line.len()) { Ok(()) } else { Err(ended()) }
    }

    /// The next reply, or none if it has not come within `patience`. A later call can still receive it.
    pub(crate) fn answer<T: DeserializeOwned>(&mut self, patience: Duration) -> io::Result<Option<T>> {
        let start = Instant::now();
        loop {
            match self.socket.read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") => {
                    return Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return Err(ended()),
            }
            let left = patience.saturating_sub(start.elapsed());
            if left < Duration::from_millis(1) {
                return Ok(None);
            }
            let mut socket = [PollFd::new(self.socket.get_ref().as_fd(), PollFlags::POLLIN)];
            match poll(&mut socket, PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX)) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Drop for HelperProcess {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            // The process may have ended already, or be stuck where SIGKILL has no effect, so another thread reaps it.
            let _ = process.kill();
            let _ = thread::Builder::new().name("reaper".into()).spawn(move || process.wait());
        }
    }
}

/// Answers requests until the parent has gone, and then ends the process, even in the middle of a request.
pub(crate) fn serve<Q: DeserializeOwned, A: Serialize>(mut answer: impl FnMut(Q) -> A) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr().map_err(|_| io::Error::other("only cuspy itself can start this helper"))?;
    let watched = socket.try_clone()?;
    thread::Builder::new().spawn(move || {
        // With no events asked for, `poll` returns only on a hang-up.
        let hang_up = || poll(&mut [PollFd::new(watched.as_fd(), PollFlags::empty())], PollTimeout::NONE);
        while hang_up() == Err(Errno::EINTR) {}
        raise(Signal::SIGKILL)
    })?;
    for line in BufReader::new(&socket).lines() {
        (&socket).write_all(&to_line(&answer(serde_json::from_str(&line?)?))?)?;
    }
    Ok(())
}

fn to_line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

fn ended() -> io::Error {
    io::Error::other("the helper process ended unexpectedly")
}
