//! The helper's main loop: requests from cuspy, stops of tracees, and deadlines.

use std::io::{self, ErrorKind};
use std::os::{fd::AsFd, unix::net::UnixStream};
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};
use std::{cell::RefCell, rc::Rc};

use libc::user_regs_struct as Regs;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakpoints::{Inserted, PatchedMemory};
use super::calls::{CallRecorder, StackTop, ThreadCalls};
use super::protocol::{Answer, FrameReader, Report, Request};
use super::sampling::Sampling;
use super::send_buffer::SendBuffer;
use super::tracee::{self, Stop, Stopped};
use crate::{Refusal, proc};

/// Execution long records may wait to be sent together, and how often deadlines are looked at.
const TICK: Duration = Duration::from_millis(5);
/// After a breakpoint, the next often comes sooner than a sleeping helper would wake.
const SPIN: Duration = Duration::from_micros(50);

pub(super) struct Thread {
    pub calls: ThreadCalls,
    pub space: Rc<RefCell<PatchedMemory>>,
    /// Whether its next trap is one that the helper expects, and so is no knock.
    pub expects_trap: bool,
    pub step: Option<Step>,
}

/// A displaced instruction being stepped in the scratch area.
pub(super) struct Step {
    pub before: Regs,
    pub top: StackTop,
    pub inserted: Rc<Inserted>,
}

/// A thread that waits at the gate, or for its parent to report its birth.
pub(super) struct Held {
    pub stopped: Stopped,
    pub stop: Stop,
    pub deadline: Instant,
}

pub(super) struct Server {
    pub threads: FxHashMap<u32, Thread>,
    pub spaces: FxHashMap<u32, Rc<RefCell<PatchedMemory>>>,
    pub held: FxHashMap<u32, Held>,
    /// New processes whose first stop has not been seen, with what to report then.
    pub new_processes: FxHashMap<u32, crate::tracker::ProcessEventKind>,
    /// The memory of the process that ended last, in case a child of it turns up unannounced.
    pub last_ended: Rc<RefCell<PatchedMemory>>,
    /// Threads seized for one sample only.
    pub seized_for_sample: FxHashSet<u32>,
    pub samplings: Vec<Sampling>,
    /// Whether cuspy has let a hold run out and said nothing since, so that nobody is held for it.
    pub recorder_is_silent: bool,
    pub detaching: bool,
    pub reports: SendBuffer,
    pub recorder: CallRecorder,
    requests: FrameReader,
    signals: SignalFd,
    spin: Duration,
}

/// Runs the helper, on the sockets that are its standard input and output. It returns once cuspy has
/// closed its end, in whatever way, and every target is as it was.
pub fn serve() -> io::Result<()> {
    let mut server = Server::new()?;
    if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| server.work())) {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        server.reports.push(&Report::Failed(format!("it panicked: {}", text.unwrap_or("no message"))));
        server.reports.flush();
        server.recover();
    }
    server.detach_all();
    Ok(())
}

impl Server {
    fn new() -> io::Result<Self> {
        let socket = |fd: std::os::fd::BorrowedFd| -> io::Result<_> {
            let socket = UnixStream::from(fd.try_clone_to_owned()?);
            socket.local_addr()?;
            socket.set_nonblocking(true)?;
            Ok(SendBuffer::new(socket))
        };
        // Nothing short of SIGKILL may end the helper before it has cleaned up.
        SigSet::all().thread_block()?;
        let heeded = [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
        let _ = nix::sys::prctl::set_name(super::NAME);
        let has_spare_cpu = std::thread::available_parallelism().is_ok_and(|count| count.get() > 1);
        Ok(Server {
            threads: FxHashMap::default(),
            spaces: FxHashMap::default(),
            held: FxHashMap::default(),
            new_processes: FxHashMap::default(),
            last_ended: Rc::default(),
            seized_for_sample: FxHashSet::default(),
            samplings: Vec::new(),
            recorder_is_silent: false,
            detaching: false,
            reports: socket(io::stdin().as_fd())?,
            recorder: CallRecorder::new(socket(io::stdout().as_fd())?),
            requests: FrameReader::default(),
            signals: SignalFd::with_flags(&heeded.into_iter().collect(), SfdFlags::SFD_NONBLOCK)?,
            spin: if has_spare_cpu { SPIN } else { Duration::ZERO },
        })
    }

    fn work(&mut self) {
        let mut ticked = Instant::now();
        loop {
            self.take_stops();
            let now = Instant::now();
            if !self.samplings.is_empty() {
                self.answer_samplings(now);
            }
            if now - ticked >= TICK || self.reports.backlog() > 0 {
                ticked = now;
                self.expire_holds(now);
                self.flush();
            }
            if !self.sleep() {
                return;
            }
        }
    }

    /// Handles stops for as long as they keep coming, but lets requests have a turn each millisecond.
    pub(super) fn take_stops(&mut self) {
        let began = Instant::now();
        let mut last = None;
        loop {
            let next = tracee::poll();
            let now = Instant::now();
            match next {
                Some((tid, status)) => {
                    self.on_status(tid, status);
                    last = Some(Instant::now());
                }
                None if last.is_some_and(|last| now - last < self.spin) => std::thread::yield_now(),
                None => return,
            }
            if now - began > Duration::from_millis(1) {
                // Stops may be left whose SIGCHLD has been read already.
                let _ = nix::sys::signal::raise(Signal::SIGCHLD);
                return;
            }
        }
    }

    /// Records go first: by the time that cuspy hears of an exit, it can read the calls before it, or see
    /// that some are still to come.
    pub(super) fn flush(&mut self) {
        self.recorder.buffer.flush();
        self.threads.values_mut().for_each(|thread| self.recorder.settle(&mut thread.calls));
        self.recorder.finish_batch();
        self.reports.flush();
    }

    /// Waits for something to do, and carries out requests. False once it is time to leave.
    pub(super) fn sleep(&mut self) -> bool {
        let waiting = self.detaching
            || !self.held.is_empty()
            || !self.samplings.is_empty()
            || self.reports.backlog() + self.recorder.buffer.backlog() > 0;
        let timeout = if waiting { PollTimeout::from(TICK.as_millis() as u16) } else { PollTimeout::NONE };
        let mut fds =
            [self.signals.as_fd(), self.reports.socket.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut fds[..if self.detaching { 1 } else { 2 }], timeout);
        let [signalled, ordered] = fds.map(|fd| fd.any().unwrap_or(true));
        if signalled
            && self
                .signals
                .read_signal()
                .ok()
                .flatten()
                .is_some_and(|info| info.ssi_signo != libc::SIGCHLD as u32)
        {
            return false;
        }
        if ordered {
            match self.requests.fill(&self.reports.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return false,
                Ok(_) => {}
            }
            while let Some(request) = self.requests.next() {
                self.handle_request(request);
            }
        }
        true
    }

    fn handle_request(&mut self, request: Request) {
        self.recorder_is_silent = false;
        match request {
            Request::Configure { buffer_bytes, stack_interval_ns } => {
                (self.recorder.capacity, self.recorder.stack_interval_ns) =
                    (buffer_bytes as usize, stack_interval_ns);
            }
            Request::Follow { ticket, pid } => {
                let result = self.follow(pid);
                self.reports.push(&Report::Answer(ticket, Answer::Followed(result)));
            }
            Request::Release { tid, ours } => self.release(tid, ours),
            Request::Insert { ticket, pid, scratch, breakpoints } => {
                // The main thread may have exited, and its /proc files with it.
                let threads = self.threads.iter().filter(|(_, thread)| thread.calls.pid == pid);
                let living =
                    threads.map(|(&tid, _)| tid).find(|&tid| proc::size(tid).is_some_and(|pages| pages > 0));
                let result = match (self.spaces.get(&pid), living) {
                    (Some(space), Some(tid)) => space.borrow_mut().insert(tid, scratch, breakpoints),
                    _ => Err("it has ended".into()),
                };
                self.reports.push(&Report::Answer(ticket, Answer::Inserted(result)));
            }
            Request::Forget { pid, ranges } => {
                self.spaces.get(&pid).into_iter().for_each(|space| space.borrow_mut().forget(&ranges))
            }
            Request::RemovePathChecks { pid } => {
                self.spaces.get(&pid).into_iter().for_each(|space| space.borrow().restore_path_checks());
            }
            Request::Sample { ticket, pid, running } => self.begin_sampling(ticket, pid, running),
        }
    }

    /// Seizes every thread. One that a seized thread creates is seized by the kernel, so this ends.
    fn follow(&mut self, pid: u32) -> Result<(), Refusal> {
        if self.spaces.contains_key(&pid) {
            return Ok(());
        }
        let space = Rc::<RefCell<PatchedMemory>>::default();
        let mut tried = FxHashSet::default();
        loop {
            let new: Vec<_> = proc::threads(pid).into_iter().filter(|&tid| tried.insert(tid)).collect();
            if new.is_empty() {
                self.spaces.insert(pid, space);
                return Ok(());
            }
            for tid in new {
                let seized = tracee::seize(tid, true);
                let status = seized.err().and_then(|_| proc::status(tid));
                let is_ours =
                    status.as_ref().is_some_and(|status| status.tracerpid as u32 == std::process::id());
                let has_ended = status.is_none_or(|status| status.state.starts_with(['Z', 'X']));
                match seized {
                    Ok(()) => self.add_thread(pid, tid, space.clone(), false),
                    Err(_) if is_ours => self.add_thread(pid, tid, space.clone(), true),
                    Err(error) if error == Errno::ESRCH || has_ended => {}
                    Err(_) => {
                        // No breakpoint may be inserted while one thread is not ours. Let go of the others.
                        for (tid, _) in self.threads.extract_if(|_, thread| thread.calls.pid == pid) {
                            self.seized_for_sample.insert(tid);
                            tracee::interrupt(tid);
                        }
                        return Err(crate::refusal::explain(tid));
                    }
                }
            }
        }
    }

    pub(super) fn add_thread(
        &mut self,
        pid: u32,
        tid: u32,
        space: Rc<RefCell<PatchedMemory>>,
        expects_trap: bool,
    ) {
        self.threads.entry(tid).or_insert_with(|| Thread {
            calls: ThreadCalls::new(pid, tid),
            space,
            expects_trap,
            step: None,
        });
    }

    pub(super) fn interrupt(&mut self, tid: u32) {
        self.threads.entry(tid).and_modify(|thread| thread.expects_trap = true);
        tracee::interrupt(tid);
    }
}
