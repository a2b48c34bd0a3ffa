//! Puts a deadline on reading a process.
//!
//! A read of a stuck process can block for ever, and a thread in such a read cannot be cancelled. So a helper process
//! reads, and reports after each stage. When the deadline passes, the helper is killed and its last report is used.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv, send};

use super::protocol::{HelperRequest, Reply};
use super::read::{begin, exists, parts};
use super::{Details, Part, Request, Snapshot};
use crate::shortage::Shortage;

/// Some reads ignore even SIGKILL. With this many helpers stuck in them, a snapshot leaves out the reads that can
/// block.
const MAX_STUCK: usize = 8;
/// How long dropping an inspector waits for its helper to end.
const GRACE: Duration = Duration::from_millis(50);

/// Takes snapshots through a helper process, which it starts when needed.
pub struct Inspector {
    program: PathBuf,
    args: Vec<OsString>,
    helper: Option<Helper>,
    /// Helpers that were killed and have not ended yet.
    killed: Vec<Child>,
}

/// The helper's latest report on a request.
struct Progress {
    snapshot: Option<Snapshot>,
    details: Details,
    pending: Vec<Part>,
}

impl Inspector {
    /// `program`, run with `args`, must call [`super::serve`].
    pub fn new(program: PathBuf, args: Vec<OsString>) -> Self {
        Self { program, args, helper: None, killed: Vec::new() }
    }

    /// Reads what can be read within `deadline`, and names the rest in [`Snapshot::unread`]. None means that the
    /// process is gone.
    pub fn snapshot(&mut self, request: &Request, deadline: Duration) -> Option<Snapshot> {
        self.inspect(request, &[], deadline).map(|(snapshot, _)| snapshot)
    }

    /// Does the same, and gives the snapshot's details too. Those say which of `polled_paths` are locked.
    pub fn inspect(
        &mut self,
        request: &Request,
        polled_paths: &[String],
        deadline: Duration,
    ) -> Option<(Snapshot, Details)> {
        let end = Instant::now().checked_add(deadline);
        self.reap();
        let mut progress = Progress {
            snapshot: Some(begin(request)),
            details: Details::default(),
            pending: parts(request.detail),
        };
        let was_running = self.helper.is_some();
        let mut outcome = self.ask(request, polled_paths, end, &mut progress);
        // A helper ends with the thread that started it, so an earlier helper may have died. A new one then gets the
        // request.
        let unanswered = progress.pending.contains(&Part::Threads);
        if was_running
            && unanswered
            && outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::TimedOut)
        {
            self.kill_helper();
            outcome = self.ask(request, polled_paths, end, &mut progress);
        }
        let mut snapshot = progress.snapshot?;
        if let Err(error) = outcome {
            self.kill_helper();
            progress.pending.into_iter().for_each(|part| snapshot.lacks(part, (&error).into()));
        }
        (!snapshot.threads.is_empty() || exists(request.pid)).then_some((snapshot, progress.details))
    }

    fn ask(
        &mut self,
        request: &Request,
        polled_paths: &[String],
        end: Option<Instant>,
        progress: &mut Progress,
    ) -> io::Result<()> {
        let helper = match self.helper.take() {
            Some(helper) => helper,
            None => self.start().map_err(|error| {
                let why = Shortage::of(&error).map_or(error.to_string(), |shortage| shortage.to_string());
                io::Error::other(format!("cannot start the helper {}: {why}", self.program.display()))
            })?,
        };
        let helper = self.helper.insert(helper);
        let mut line = serde_json::to_vec(&HelperRequest {
            request,
            polled_paths: polled_paths.to_vec(),
            skip_blocking_reads: self.killed.len() >= MAX_STUCK,
        })?;
        line.push(b'\n');
        helper.send(&line, end)?;
        while !progress.pending.is_empty() {
            *progress = match serde_json::from_slice(&helper.line(end)?)? {
                Reply::Progress { snapshot, details, pending } => {
                    Progress { snapshot: Some(snapshot), details: *details, pending }
                }
                Reply::Gone {} => {
                    Progress { snapshot: None, details: Details::default(), pending: Vec::new() }
                }
                Reply::Failed { message } => return Err(io::Error::other(message)),
            };
        }
        Ok(())
    }

    fn start(&self) -> io::Result<Helper> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null());
        // Ctrl-C must leave it alive for the last snapshot.
        let process = crate::spawn::in_own_group(&mut command)?;
        Ok(Helper { process, socket, received: Vec::new() })
    }

    fn kill_helper(&mut self) {
        if let Some(Helper { mut process, .. }) = self.helper.take() {
            // The helper may have ended already.
            let _ = process.kill();
            self.killed.push(process);
        }
    }

    fn reap(&mut self) {
        self.killed.retain_mut(|process| matches!(process.try_wait(), Ok(None)));
    }
}

impl Drop for Inspector {
    fn drop(&mut self) {
        self.kill_helper();
        let start = Instant::now();
        while !self.killed.is_empty() && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(1));
            self.reap();
        }
    }
}

struct Helper {
    process: Child,
    socket: UnixStream,
    received: Vec<u8>,
}

impl Helper {
    fn send(&self, mut bytes: &[u8], end: Option<Instant>) -> io::Result<()> {
        while !bytes.is_empty() {
            self.ready(PollFlags::POLLOUT, end)?;
            match send(self.socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(_) => return Err(ended()),
            }
        }
        Ok(())
    }

    fn line(&mut self, end: Option<Instant>) -> io::Result<Vec<u8>> {
        let mut searched = 0;
        let mut chunk = [0; 32 << 10];
        loop {
            if let Some(offset) = self.received[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.received.drain(..=searched + offset).collect());
            }
            searched = self.received.len();
            self.ready(PollFlags::POLLIN, end)?;
            match recv(self.socket.as_raw_fd(), &mut chunk, MsgFlags::MSG_DONTWAIT) {
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Ok(0) | Err(_) => return Err(ended()),
                Ok(length) => self.received.extend_from_slice(&chunk[..length]),
            }
        }
    }

    /// Waits until the socket may be ready, or fails if time is up.
    fn ready(&self, events: PollFlags, end: Option<Instant>) -> io::Result<()> {
        let left = end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        if left < Duration::from_millis(1) {
            return Err(ErrorKind::TimedOut.into());
        }
        let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(self.socket.as_fd(), events)], timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

fn ended() -> io::Error {
    io::Error::other("the helper process ended unexpectedly")
}
