//! The helper's main loop: requests from cuspy, stops of tracees, and deadlines.

use std::io::{self, ErrorKind};
use std::os::{fd::AsFd, unix::net::UnixStream};
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};
use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use libc::user_regs_struct as Regs;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakpoints::{Inserted, PatchedMemory};
use super::calls::{CallRecorder, StackTop, ThreadCalls};
use super::heap;
use super::lifecycle::NewProcess;
use super::protocol::{Answer, FrameReader, Report, Request};
use super::readers::Readers;
use super::retry::pause;
use super::sampling::Sampling;
use super::self_restore::SelfRestore;
use super::send_buffer::SendBuffer;
use super::stopped::{StopQueue, Stopped};
use super::tracee::{self, Stop};
use crate::clock;
use crate::tracker::{Obstacle, ProcessEvent, ProcessEventKind};

/// An address space, which the threads of a process share with its `vfork` children.
pub(super) type SharedMemory = Rc<RefCell<PatchedMemory>>;

/// How long records may wait to be sent together, and how often deadlines are looked at.
pub(super) const TICK: Duration = Duration::from_millis(5);
/// After a breakpoint, the next often comes sooner than a sleeping helper would wake.
const SPIN: Duration = Duration::from_micros(50);
/// A helper that cannot read requests would not notice the end of cuspy, so it detaches after this long.
const UNREADABLE_LIMIT: Duration = Duration::from_secs(1);
/// How often the helper begins to detach, if that panics.
const DETACH_ATTEMPTS: usize = 3;

pub(super) struct Thread {
    pub calls: ThreadCalls,
    pub space: SharedMemory,
    /// Whether its next `PTRACE_EVENT_STOP` is the helper's doing, and so no sign of a SIGCONT.
    pub expects_trap: bool,
    /// Whether it was seized for a sample, without the options that report its children.
    pub lacks_options: bool,
    /// Whether it has been interrupted in order to be detached.
    pub was_interrupted: bool,
    /// Whether its process's breakpoints were gone when it last resumed, so that a fork copies none.
    pub resumed_unprobed: bool,
    pub self_restore: Option<Box<SelfRestore>>,
    pub step: Option<Step>,
}

/// A thread's way past a breakpoint.
pub(super) struct Step {
    /// The registers at the breakpoint.
    pub before: Regs,
    pub top: StackTop,
    pub inserted: Rc<Inserted>,
}

/// A thread that waits at the gate, or for its creator to report it.
pub(super) struct Held {
    pub stopped: Stopped,
    pub stop: Stop,
    pub deadline: Instant,
    /// The time of the event for which it is held.
    pub reported_at: Option<u64>,
}

pub(super) struct Server {
    pub stops: StopQueue,
    pub threads: FxHashMap<u32, Thread>,
    /// By pid.
    pub spaces: FxHashMap<u32, SharedMemory>,
    pub held: FxHashMap<u32, Held>,
    pub new_processes: FxHashMap<u32, NewProcess>,
    /// The patches of the programs that ended last, in case a child of one turns up unannounced.
    pub retired: VecDeque<SharedMemory>,
    /// Whether the helper is the back end, and not only a gate.
    pub inserts_breakpoints: bool,
    /// Threads seized for one sample only.
    pub seized_for_sample: FxHashSet<u32>,
    pub samplings: Vec<Sampling>,
    /// Whether a hold has run out and cuspy has sent nothing since. No thread is held while that lasts.
    pub recorder_is_silent: bool,
    pub detaching: bool,
    /// Nothing is recorded after a panic, in case recording was its cause.
    pub has_panicked: bool,
    pub reports: SendBuffer,
    pub recorder: CallRecorder,
    requests: FrameReader,
    /// Since when every read of requests has failed.
    unreadable_since: Option<Instant>,
    signals: SignalFd,
    spin: Duration,
}

/// Runs the helper, on the sockets that are its standard input and output. It returns once cuspy has
/// closed its end, in whatever way, and every target is as it was.
pub fn serve() -> io::Result<()> {
    // A panic is reported to cuspy. Printing its backtrace would take more memory than the helper has in reserve.
    panic::set_hook(Box::new(|_| {}));
    // The first `HashMap` asks the kernel for a seed, and panics if that fails. Better now than while detaching.
    std::hint::black_box(std::hash::RandomState::new());
    let mut server = Server::new()?;
    match panic::catch_unwind(AssertUnwindSafe(|| server.work())) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => server.report_failure(error.to_string()),
        Err(panic) => {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            server.report_failure(format!("it panicked: {}", text.unwrap_or("no message")));
            server.has_panicked = true;
        }
    }
    for _ in 0..DETACH_ATTEMPTS {
        let detach = || {
            if server.has_panicked {
                server.recover();
            }
            server.detach_all();
        };
        if panic::catch_unwind(AssertUnwindSafe(detach)).is_ok() {
            break;
        }
        server.has_panicked = true;
    }
    Ok(())
}

fn check_memory() -> io::Result<()> {
    if heap::has_room(0) { Ok(()) } else { Err(io::Error::other("it has run out of memory")) }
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
        heap::keep_freed_memory();
        check_memory()?;
        let heeded = [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
        let _ = nix::sys::prctl::set_name(super::NAME);
        let has_spare_cpu = std::thread::available_parallelism().is_ok_and(|count| count.get() > 1);
        Ok(Server {
            stops: StopQueue::default(),
            threads: FxHashMap::default(),
            spaces: FxHashMap::default(),
            held: FxHashMap::default(),
            new_processes: FxHashMap::default(),
            retired: VecDeque::new(),
            inserts_breakpoints: false,
            seized_for_sample: FxHashSet::default(),
            samplings: Vec::new(),
            recorder_is_silent: false,
            detaching: false,
            has_panicked: false,
            reports: socket(io::stdin().as_fd())?,
            recorder: CallRecorder::new(socket(io::stdout().as_fd())?, Readers::start()?),
            requests: FrameReader::default(),
            unreadable_since: None,
            signals: SignalFd::with_flags(&heeded.into_iter().collect(), SfdFlags::SFD_NONBLOCK)?,
            spin: if has_spare_cpu { SPIN } else { Duration::ZERO },
        })
    }

    fn work(&mut self) -> io::Result<()> {
        let mut ticked = Instant::now();
        loop {
            check_memory()?;
            let has_more_stops = self.take_stops();
            let now = Instant::now();
            if !self.samplings.is_empty() {
                self.answer_samplings(now);
            }
            if now - ticked >= TICK || self.reports.backlog() > 0 {
                ticked = now;
                self.expire_holds(now);
                self.flush();
            }
            if !self.sleep(has_more_stops)? {
                return Ok(());
            }
        }
    }

    /// Handles stops for as long as they keep coming, but lets requests have a turn each millisecond. Returns whether
    /// stops may be left, whose SIGCHLD has been read already.
    pub(super) fn take_stops(&mut self) -> bool {
        let began = Instant::now();
        let mut last = None;
        loop {
            let next = self.stops.poll();
            let now = Instant::now();
            match next {
                Some((tid, status)) => {
                    self.on_status(tid, status);
                    last = Some(Instant::now());
                }
                None if last.is_some_and(|last| now - last < self.spin) => std::thread::yield_now(),
                None => return false,
            }
            if now - began > Duration::from_millis(1) {
                return true;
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

    /// Waits for something to do, and carries out requests. Returns false once it is time to detach.
    pub(super) fn sleep(&mut self, has_more_stops: bool) -> io::Result<bool> {
        let needs_tick = self.detaching
            || self.stops.is_behind()
            || !self.held.is_empty()
            || !self.samplings.is_empty()
            || self.reports.backlog() + self.recorder.buffer.backlog() > 0;
        let timeout = match (has_more_stops, needs_tick) {
            (true, _) => PollTimeout::ZERO,
            (false, true) => PollTimeout::from(TICK.as_millis() as u16),
            (false, false) => PollTimeout::NONE,
        };
        let mut fds =
            [self.signals.as_fd(), self.reports.socket.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // Neither descriptor blocks, so both can simply be read if `poll` fails.
        let has_failed = poll(&mut fds[..if self.detaching { 1 } else { 2 }], timeout).is_err();
        let [has_signal, has_request] = fds.map(|fd| has_failed || fd.any().unwrap_or(true));
        if has_failed {
            pause();
        }
        if has_signal
            && let Ok(Some(info)) = self.signals.read_signal()
            && info.ssi_signo != libc::SIGCHLD as u32
        {
            return Ok(false);
        }
        if has_request && !self.detaching {
            match self.requests.fill(&self.reports.socket) {
                Ok(0) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(false),
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    if self.unreadable_since.get_or_insert_with(Instant::now).elapsed() > UNREADABLE_LIMIT {
                        return Err(error);
                    }
                    pause();
                }
                _ => self.unreadable_since = None,
            }
            while let Some(request) = self.requests.next() {
                self.handle_request(request);
            }
        }
        Ok(true)
    }

    fn handle_request(&mut self, request: Request) {
        self.recorder_is_silent = false;
        match request {
            Request::Configure { buffer_bytes, stack_interval_ns } => {
                (self.recorder.capacity, self.recorder.stack_interval_ns) =
                    (buffer_bytes as usize, stack_interval_ns);
            }
            Request::Follow { ticket, pid, for_breakpoints } => {
                self.inserts_breakpoints |= for_breakpoints;
                let result = self.follow(pid);
                self.reports.push(&Report::Answer(ticket, Answer::Followed(result)));
            }
            Request::Release { tid, event_time, ours } => {
                // That hold may have run out, and the thread may be in a later one.
                if self.held.get(&tid).is_some_and(|held| held.reported_at == Some(event_time)) {
                    self.release(tid, ours);
                }
            }
            Request::Insert { ticket, pid, scratch, breakpoints } => {
                let space = self.spaces.get(&pid).ok_or("it has ended".to_owned());
                let result = space.and_then(|space| space.borrow_mut().insert(scratch, breakpoints));
                self.reports.push(&Report::Answer(ticket, Answer::Inserted(result)));
            }
            Request::Forget { pid, range } => {
                self.spaces.get(&pid).into_iter().for_each(|space| space.borrow_mut().forget(&range))
            }
            Request::RemovePathChecks { pid } => {
                self.spaces.get(&pid).into_iter().for_each(|space| space.borrow().restore_path_checks());
            }
            Request::Sample { ticket, pid, running } => self.begin_sampling(ticket, pid, running),
        }
    }

    /// Returns the event's time.
    pub(super) fn report(
        &mut self,
        pid: u32,
        kind: ProcessEventKind,
        held: Option<u32>,
        obstacle: Option<Obstacle>,
    ) -> u64 {
        let time = clock::now_ns();
        self.reports.push(&Report::Event(ProcessEvent { time, pid, kind, held, obstacle }));
        time
    }

    fn report_failure(&mut self, why: String) {
        self.reports.push(&Report::Failed(why));
        self.reports.flush();
    }

    pub(super) fn thread(&mut self, tid: u32) -> &mut Thread {
        self.threads.get_mut(&tid).expect("only known threads get here")
    }

    pub(super) fn threads_of(&self, pid: u32) -> Vec<u32> {
        self.threads.iter().filter(|(_, thread)| thread.calls.pid == pid).map(|(&tid, _)| tid).collect()
    }

    pub(super) fn add_thread(&mut self, pid: u32, tid: u32, space: SharedMemory, expects_trap: bool) {
        self.threads.entry(tid).or_insert_with(|| Thread {
            calls: ThreadCalls::new(pid, tid),
            space,
            expects_trap,
            lacks_options: false,
            was_interrupted: false,
            resumed_unprobed: false,
            self_restore: None,
            step: None,
        });
    }

    pub(super) fn interrupt(&mut self, tid: u32) {
        self.threads.entry(tid).and_modify(|thread| thread.expects_trap = true);
        // A thread that is not interrupted is reported as one that does not stop.
        let _ = tracee::interrupt(tid);
    }
}
