//! cuspy's side of the helper. Every request has a deadline.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::{net::Shutdown, ops::Range, process::Stdio, thread, time::Duration};

use rustc_hash::FxHashMap;

use super::protocol::{Answer, Breakpoint, FrameReader, Report, Request, Streamed, append_frame};
use super::sampling::STOP_LIMIT;
use crate::backend::{Batch, RecordSink, RecordStream};
use crate::tracker::ProcessEvent;
use crate::{Options, Refusal, Sampled, clock};

const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub struct PtraceHelper {
    requests: Mutex<UnixStream>,
    records: UnixStream,
    tickets: AtomicU64,
    followed: AtomicBool,
    replies: Arc<(Mutex<Replies>, Condvar)>,
}

#[derive(Default)]
struct Replies {
    /// The tickets that somebody still waits for.
    answers: FxHashMap<u64, Option<Answer>>,
    failure: Option<String>,
    ended: bool,
}

impl PtraceHelper {
    pub fn spawn(options: &Options, post: impl Fn(ProcessEvent) + Send + 'static) -> io::Result<Self> {
        let ((requests, their_requests), (records, their_records)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        requests.set_write_timeout(Some(ANSWER_LIMIT))?;
        records.set_nonblocking(true)?;
        let mut command = options.keeper.command();
        command
            .stdin(OwnedFd::from(their_requests))
            .stdout(OwnedFd::from(their_records))
            .stderr(Stdio::null());
        // SAFETY: `setsid` is a plain system call. It keeps the terminal's signals, and a kill of cuspy's
        // process group, from the helper.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        let mut child = command.spawn()?;
        drop(command);

        let replies = Arc::new((Mutex::new(Replies::default()), Condvar::new()));
        let (shared, reports) = (replies.clone(), requests.try_clone()?);
        thread::Builder::new().name("cuspy-reports".into()).spawn(move || {
            let mut frames = FrameReader::default();
            while frames
                .fill(&reports)
                .map_or_else(|error| error.kind() == ErrorKind::Interrupted, |read| read > 0)
            {
                while let Some(report) = frames.next() {
                    match report {
                        Report::Event(event) => post(event),
                        Report::Failed(why) => shared.0.lock().unwrap().failure = Some(why),
                        Report::Answer(ticket, answer) => {
                            shared
                                .0
                                .lock()
                                .unwrap()
                                .answers
                                .entry(ticket)
                                .and_modify(|slot| *slot = Some(answer));
                            shared.1.notify_all();
                        }
                    }
                }
            }
            let status = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
            let mut replies = shared.0.lock().unwrap();
            replies.failure.get_or_insert(format!("it ended ({status})"));
            replies.ended = true;
            shared.1.notify_all();
        })?;

        let helper = PtraceHelper {
            requests: Mutex::new(requests),
            records,
            tickets: 0.into(),
            followed: false.into(),
            replies,
        };
        let (buffer_bytes, stack_interval_ns) = (options.buffer_bytes, options.stacks.interval_ns());
        helper.send(&Request::Configure { buffer_bytes, stack_interval_ns });
        Ok(helper)
    }

    /// The records of the helper's breakpoints.
    pub(super) fn records(&self) -> io::Result<Stream> {
        let socket = self.records.try_clone()?;
        Ok(Stream { socket, frames: FrameReader::default(), open: true, emptied: true, caught_up: true })
    }

    /// A request that cannot be sent is never answered, so whoever waits for it times out.
    fn send(&self, request: &Request) {
        let mut bytes = Vec::new();
        append_frame(&mut bytes, request);
        let mut requests = self.requests.lock().unwrap();
        if requests.write_all(&bytes).is_err() {
            // Nothing may follow half a request. The end of its input makes the helper detach.
            let _ = requests.shutdown(Shutdown::Write);
        }
    }

    fn request_answer(&self, limit: Duration, request: impl FnOnce(u64) -> Request) -> Option<Answer> {
        let ticket = self.tickets.fetch_add(1, Relaxed);
        self.replies.0.lock().unwrap().answers.insert(ticket, None);
        self.send(&request(ticket));
        let waiting = |replies: &mut Replies| !replies.ended && replies.answers[&ticket].is_none();
        let (mut replies, _) =
            self.replies.1.wait_timeout_while(self.replies.0.lock().unwrap(), limit, waiting).unwrap();
        replies.answers.remove(&ticket).flatten()
    }

    /// Puts a process behind the launch gate.
    pub fn gate(&self, pid: u32) -> Result<(), Refusal> {
        self.follow(pid, false)
    }

    pub(super) fn follow(&self, pid: u32, for_breakpoints: bool) -> Result<(), Refusal> {
        let Some(Answer::Followed(result)) =
            self.request_answer(ANSWER_LIMIT, |ticket| Request::Follow { ticket, pid, for_breakpoints })
        else {
            let why = self.failure().map_or_else(|| "it does not answer".into(), |error| error.to_string());
            let cause = format!("cuspy's ptrace helper could not seize process {pid}: {why}");
            return Err(Refusal { cause, remedy: "Try again, or use eBPF by running as root".into() });
        };
        self.followed.fetch_or(result.is_ok(), Relaxed);
        result
    }

    pub fn has_followed(&self) -> bool {
        self.followed.load(Relaxed)
    }

    pub fn release(&self, tid: u32, event_time: u64, ours: bool) {
        self.send(&Request::Release { tid, event_time, ours });
    }

    pub fn insert(&self, pid: u32, scratch: u64, breakpoints: Vec<Breakpoint>) -> Result<(), String> {
        match self.request_answer(ANSWER_LIMIT, |ticket| Request::Insert {
            ticket,
            pid,
            scratch,
            breakpoints,
        }) {
            Some(Answer::Inserted(result)) => result,
            _ => Err("cuspy's ptrace helper did not answer".into()),
        }
    }

    pub fn forget(&self, pid: u32, range: Range<u64>) {
        self.send(&Request::Forget { pid, range });
    }

    pub fn remove_path_checks(&self, pid: u32) {
        self.send(&Request::RemovePathChecks { pid });
    }

    pub fn sample(&self, pid: u32, running: &[u32]) -> Sampled {
        match self.request_answer(STOP_LIMIT * 2, |ticket| Request::Sample {
            ticket,
            pid,
            running: running.to_vec(),
        }) {
            Some(Answer::Sampled(sampled)) => sampled,
            _ => Sampled { unstoppable: running.to_vec(), ..Sampled::default() },
        }
    }

    pub fn failure(&self) -> Option<io::Error> {
        self.replies.0.lock().unwrap().failure.clone().map(io::Error::other)
    }

    /// Has the helper restore its targets and exit, and says whether it did within `limit`.
    pub fn detach_all(&self, limit: Duration) -> bool {
        let _ = self.requests.lock().unwrap().shutdown(Shutdown::Write);
        self.replies
            .1
            .wait_timeout_while(self.replies.0.lock().unwrap(), limit, |replies| !replies.ended)
            .unwrap()
            .0
            .ended
    }
}

/// The records of the ptrace back end.
pub struct Stream {
    socket: UnixStream,
    frames: FrameReader,
    open: bool,
    /// Whether the batch took all that the socket held.
    emptied: bool,
    /// Whether the last thing read was [`Streamed::CaughtUp`].
    caught_up: bool,
}

impl RecordStream for Stream {
    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.open.then(|| self.socket.as_fd())
    }

    fn begin_batch(&mut self, _: &mut dyn FnMut(ProcessEvent)) -> u64 {
        const MOST_READS: usize = 16;
        let time = clock::now_ns();
        self.emptied = (0..MOST_READS).any(|_| match self.frames.fill(&self.socket) {
            Ok(0) => {
                self.open = false;
                true
            }
            Ok(_) => false,
            Err(_) => true,
        });
        time
    }

    fn deliver(&mut self, batch: Batch, sink: &mut dyn RecordSink) -> bool {
        while let Some(streamed) = self.frames.next() {
            self.caught_up = matches!(streamed, Streamed::CaughtUp);
            if let Streamed::Record(record) = streamed {
                sink.notices_until(record.time, &mut |_, _, _| {});
                sink.record(&record);
            }
        }
        // Records and process events travel on two sockets. The last calls before an exit that was reported
        // only just now may be in the next batch.
        let is_whole = self.emptied && (self.caught_up || !self.open) && !batch.has_late_ending;
        if is_whole {
            sink.notices_until(batch.time, &mut |_, _, _| {});
        }
        is_whole
    }
}
