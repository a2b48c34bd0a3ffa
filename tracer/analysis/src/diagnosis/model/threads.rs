//! The threads of the latest snapshot, and what kind of wait each is in.

use cuspy_format::Tid;
use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{
    self, Descriptor, Direction, FutexKind, Object, Origin, PythonFrame, PythonObject, Stack, StackFrame,
    State, ThreadDetails, Wait, WaitOn,
};

use super::ProcessContext;
use crate::libraries::{Duty, WaitKind, bare};
use crate::timeline::{Thread, ThreadHistory};

/// A thread as the latest snapshot shows it, with what the earlier snapshots showed.
#[derive(Clone, Copy)]
pub struct ThreadView<'a> {
    pub thread: &'a snapshot::Thread,
    pub history: &'a ThreadHistory,
    pub details: Option<&'a ThreadDetails>,
}

/// The kind of a thread's wait. The kinds that say most about a process come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitClass {
    /// The thread runs.
    Running,
    /// The thread waits for a lock, a child or a thread, so somebody in particular must end the wait.
    Owned,
    /// The thread waits for a request, or for a person.
    Listening,
    /// The thread waits on a pipe or a connection.
    Connected,
    /// The thread waits for a condition variable, a semaphore or the like, which anybody or nobody may signal.
    Anonymous,
    /// The thread waits for time to pass, or for a signal.
    Sleeping,
    /// The wait could not be read.
    Unknown,
}

/// What a thread does, as far as the kernel shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThreadState {
    Spinning {
        cpu_percent: u32,
    },
    WaitsForGil,
    /// The thread is in a wait that has a name in the program's own terms, such as `Queue.get`.
    Waiting(String),
    Asleep(Wait),
    Uninterruptible(Wait),
    Other(State),
}

impl<'a> ThreadView<'a> {
    pub fn tid(&self) -> Tid {
        Tid(self.thread.tid)
    }

    pub fn stack(&self) -> Option<&'a Stack> {
        self.thread.stack.as_ref()
    }

    /// The Python frames, innermost first.
    pub fn python_frames(&self) -> impl Iterator<Item = &'a PythonFrame> + use<'a> {
        self.stack().into_iter().flat_map(|stack| &stack.frames).filter_map(|frame| match frame {
            StackFrame::Python(frame) => Some(frame),
            _ => None,
        })
    }

    pub fn has_user_frame(&self) -> bool {
        self.stack().is_some_and(|stack| stack.frames.iter().any(|frame| frame.origin() == Origin::User))
    }

    pub fn wait_on(&self) -> Option<&'a WaitOn> {
        self.thread.wait.as_ref().map(|wait| &wait.on)
    }

    /// The files and sockets that the thread waits on.
    pub fn descriptors(&self) -> &'a [Descriptor] {
        match self.wait_on() {
            Some(WaitOn::Descriptors { descriptors, .. }) => descriptors,
            _ => &[],
        }
    }

    /// The Python object that the thread waits on, if that could be read.
    pub fn awaited_object(&self) -> Option<PythonObject> {
        self.details?.awaits
    }

    /// What the thread waits for, if a library's table or the interpreter tells.
    pub fn wait_kind(&self) -> Option<WaitKind> {
        self.history.recognised.kind().or_else(|| Some(self.builtin_wait()?.0))
    }

    /// That wait's name in the program's own terms.
    pub fn wait_name(&self) -> Option<String> {
        let Some(wait) = self.history.recognised.wait else { return Some(self.builtin_wait()?.1.into()) };
        let frame = self.stack()?.frames.get(wait.frame)?;
        Some(match (wait.label, frame.function().unwrap_or_default()) {
            ("", function) if matches!(wait.kind, WaitKind::Peers | WaitKind::Rendezvous) => {
                bare(function).replacen("PMPI_", "MPI_", 1)
            }
            // Before 3.11, a frame does not name its class.
            ("", "wait" | "wait_for") => "a wait for an Event or a Condition".into(),
            ("", function) => function.into(),
            (label, _) => label.into(),
        })
    }

    /// Python's locks and its simplest queue are written in C, so the thread waits in the line that uses them.
    fn builtin_wait(&self) -> Option<(WaitKind, &'static str)> {
        let caller = self.stack()?.frames.iter().find(|frame| frame.origin() != Origin::System);
        let is_semaphore = matches!(self.wait_on()?, WaitOn::Futex { role: FutexKind::Semaphore, .. });
        Some(match (self.awaited_object(), caller) {
            (Some(PythonObject::Lock), _) => (WaitKind::Result, "Lock.acquire"),
            (Some(PythonObject::RecursiveLock { .. }), _) => (WaitKind::Result, "RLock.acquire"),
            (Some(PythonObject::SimpleQueue), _) => (WaitKind::Work, "SimpleQueue.get"),
            (Some(PythonObject::SharedLock), _) => (WaitKind::SharedLock, "a multiprocessing lock"),
            (Some(PythonObject::Thread { .. }), _) => (WaitKind::Result, "Thread.join"),
            // It may be any of those, so any process that shares it could end the wait.
            (_, Some(StackFrame::Python(_))) if is_semaphore => {
                (WaitKind::SharedLock, "a Python lock or queue")
            }
            _ => return None,
        })
    }

    /// Whether the thread handles a request.
    pub fn is_handler(&self) -> bool {
        self.history.recognised.duty == Some(Duty::Handler)
    }

    pub fn is_timed(&self) -> bool {
        self.thread.wait.as_ref().is_some_and(|wait| wait.timed)
    }

    pub fn state(&self) -> ThreadState {
        if let Some(name) =
            self.wait_name().filter(|_| matches!(self.thread.state, State::Running | State::Sleeping))
        {
            return ThreadState::Waiting(name);
        }
        match (self.thread.state, &self.thread.wait, self.history.cpu) {
            (State::Running, _, Some(share)) if self.history.is_busy() => {
                ThreadState::Spinning { cpu_percent: (share * 100.0).round_ties_even() as u32 }
            }
            (State::Sleeping, Some(_), _) if self.thread.waits_for_gil() => ThreadState::WaitsForGil,
            (State::Sleeping, Some(wait), _) => ThreadState::Asleep(wait.clone()),
            (State::Uninterruptible, Some(wait), _) => ThreadState::Uninterruptible(wait.clone()),
            (state, ..) => ThreadState::Other(state),
        }
    }

    /// Whether it is a library's thread that passes data on, and waits for its own process to give it some.
    pub fn is_idle_relay(&self) -> bool {
        self.history.recognised.duty == Some(Duty::Relay) && self.wait_class() == WaitClass::Anonymous
    }

    pub fn wait_class(&self) -> WaitClass {
        let descriptors = self.descriptors();
        match self.wait_on() {
            _ if self.thread.waits_for_gil() => WaitClass::Owned,
            _ if self.thread.state == State::Running => WaitClass::Running,
            Some(
                WaitOn::Mutex { .. }
                | WaitOn::Child { .. }
                | WaitOn::FileLock { .. }
                | WaitOn::Path { .. }
                | WaitOn::Futex {
                    role: FutexKind::Join { .. } | FutexKind::Lock | FutexKind::ReadWriteLock,
                    ..
                },
            ) => WaitClass::Owned,
            _ if matches!(self.awaited_object(), Some(PythonObject::RecursiveLock { owner: Some(_) })) => {
                WaitClass::Owned
            }
            _ if descriptors.iter().any(awaits_requests) => WaitClass::Listening,
            _ if descriptors.iter().any(|it| !matches!(it.object, Object::Kernel { .. })) => {
                WaitClass::Connected
            }
            Some(WaitOn::Descriptors { .. }) if descriptors.is_empty() => WaitClass::Sleeping,
            Some(WaitOn::Sleep | WaitOn::Signal) => WaitClass::Sleeping,
            Some(_) => WaitClass::Anonymous,
            None => WaitClass::Unknown,
        }
    }
}

fn awaits_requests(descriptor: &Descriptor) -> bool {
    descriptor.direction != Direction::Write
        && match descriptor.object {
            Object::Terminal { .. } => true,
            Object::Unix { listening, accepted, .. } | Object::Inet { listening, accepted, .. }
                if listening || accepted =>
            {
                true
            }
            Object::Pipe { .. } | Object::Unix { .. } => descriptor.fd == 0,
            _ => false,
        }
}

impl<'a> ProcessContext<'a> {
    /// The living threads of the latest snapshot, main thread first.
    pub fn threads(&self) -> impl Iterator<Item = ThreadView<'a>> + use<'a> {
        let (histories, details) = (&self.process.observed.threads, self.details());
        let view = move |thread: &'a snapshot::Thread| {
            let details = details.and_then(|details| details.thread(Tid(thread.tid)));
            Some(ThreadView { thread, history: histories.get(&thread.tid)?, details })
        };
        let threads = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.threads);
        threads.filter(|thread| thread.state != State::Zombie).filter_map(view)
    }

    /// The stacks of those threads, as far as they could be read.
    pub fn stacks(&self) -> impl Iterator<Item = &'a Stack> + use<'a> {
        self.threads().filter_map(|view| view.stack())
    }

    /// A thread in the latest snapshot.
    pub fn thread(&self, tid: Tid) -> Option<ThreadView<'a>> {
        let thread = self.snapshot()?.thread(tid.0).filter(|thread| thread.state != State::Zombie)?;
        let details = self.details().and_then(|details| details.thread(tid));
        Some(ThreadView { thread, history: self.process.observed.threads.get(&tid.0)?, details })
    }

    /// The same, provided that the snapshot is from after `since`.
    pub fn thread_since(&self, tid: Tid, since: Nanos) -> Option<ThreadView<'a>> {
        self.thread(tid).filter(|_| self.snapshot_time() >= since)
    }

    /// The same, unless the thread has completed a call or entered its present one since the snapshot.
    pub fn thread_now(&self, tid: Tid) -> Option<ThreadView<'a>> {
        let last_activity = self.traced(tid).map_or(0, |thread| thread.last_activity);
        self.thread_since(tid, self.call_of(tid).map_or(last_activity, |call| call.since))
    }

    /// What the probes have shown of a thread.
    pub fn traced(&self, tid: Tid) -> Option<&'a Thread> {
        self.process.threads.get(&tid.0)
    }

    pub fn main_tid(&self) -> Tid {
        Tid(self.process.pid)
    }

    /// The kind of a thread's wait. For a thread that joins another, it is the kind of the other's wait.
    pub fn wait_class_behind_join(&self, view: ThreadView) -> WaitClass {
        let Some(&WaitOn::Futex { role: FutexKind::Join { tid }, .. }) = view.wait_on() else {
            return view.wait_class();
        };
        self.thread(Tid(tid)).map_or(WaitClass::Owned, |joined| joined.wait_class())
    }
}
