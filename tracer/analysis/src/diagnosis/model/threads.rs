//! What each thread is for, what kind of wait it is in, and which thread speaks for the process.

use cuspy_format::Tid;
use cuspy_format::event::Nanos;
use cuspy_format::snapshot::{
    self, Descriptor, Direction, FutexKind, Object, Origin, PythonFrame, Stack, StackFrame, State, Wait,
    WaitOn,
};

use super::ProcessContext;
use crate::timeline::{Thread, ThreadHistory};

/// A thread as the latest snapshot shows it, with what the earlier snapshots showed.
#[derive(Clone, Copy)]
pub struct ThreadView<'a> {
    pub thread: &'a snapshot::Thread,
    pub history: &'a ThreadHistory,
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
    Spinning { cpu_percent: u32 },
    WaitsForGil,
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

    pub fn state(&self) -> ThreadState {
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
        let histories = &self.process.observed.threads;
        let threads = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.threads);
        threads
            .filter(|thread| thread.state != State::Zombie)
            .filter_map(|thread| Some(ThreadView { thread, history: histories.get(&thread.tid)? }))
    }

    /// The stacks of those threads, as far as they could be read.
    pub fn stacks(&self) -> impl Iterator<Item = &'a Stack> + use<'a> {
        self.threads().filter_map(|view| view.stack())
    }

    /// A thread in the latest snapshot.
    pub fn thread(&self, tid: Tid) -> Option<ThreadView<'a>> {
        self.threads().find(|view| view.tid() == tid)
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

    /// The threads that are not a library's idle helpers.
    pub fn working_threads(&self) -> impl Iterator<Item = ThreadView<'a>> + use<'a> {
        self.threads().filter(|view| !view.thread.is_idle_helper())
    }

    /// The threads whose progress is the process's: the main thread, and those that have completed a GPU call.
    pub fn application_threads(&self) -> impl Iterator<Item = ThreadView<'a>> + use<'a> {
        let (process, first) = (self.process, self.working_threads().next().map(|view| view.tid()));
        let has_acted = move |tid: Tid| process.threads.get(&tid.0).is_some_and(|it| it.last_activity > 0);
        self.working_threads().filter(move |view| Some(view.tid()) == first || has_acted(view.tid()))
    }

    /// The thread of the latest snapshot that says most about the process.
    pub fn key_thread(&self) -> Option<ThreadView<'a>> {
        let in_call = self.open_calls().first().and_then(|call| self.thread(call.tid));
        in_call.or_else(|| self.application_threads().min_by_key(ThreadView::wait_class))
    }

    /// The same thread's id, which a traced call gives even where there is no snapshot.
    pub fn key_tid(&self) -> Option<Tid> {
        self.open_calls().first().map(|call| call.tid).or_else(|| Some(self.key_thread()?.tid()))
    }

    /// The kind of a thread's wait. For a thread that joins another, it is the kind of the other's wait.
    pub fn wait_class_behind_join(&self, view: ThreadView) -> WaitClass {
        let Some(&WaitOn::Futex { role: FutexKind::Join { tid }, .. }) = view.wait_on() else {
            return view.wait_class();
        };
        self.thread(Tid(tid)).map_or(WaitClass::Owned, |joined| joined.wait_class())
    }

    /// Whether one of the program's own threads waits for requests. A framework has such threads in any job.
    pub fn has_server_thread(&self) -> bool {
        let is_own =
            |frame: &StackFrame| frame.origin() == Origin::User || matches!(frame, StackFrame::Python(_));
        let mut listeners = self.working_threads().filter(|view| view.wait_class() == WaitClass::Listening);
        listeners.any(|view| view.stack().is_none_or(|stack| stack.frames.iter().any(is_own)))
    }
}
