//! What each thread is for, and which thread speaks for the process.

use cuspy_format::Tid;
use cuspy_format::snapshot::{Origin, StackFrame, State, WaitOn};
use serde::Serialize;

use super::{ProcessContext, ThreadView, WaitClass};
use crate::libraries::{Duty, WaitKind};

/// What a thread is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The program's own thread.
    Application,
    /// A library's thread that works for the program, or passes its data on.
    Worker,
    /// A watchdog, proxy, logger or parked pool thread. It never speaks for the process, and its activity is no progress.
    Helper,
    /// The thread starts ranks and waits for them. It is never to blame for them.
    Launcher,
}

impl<'a> ProcessContext<'a> {
    /// Threads inherit their names, so only frames count.
    pub fn role(&self, view: ThreadView) -> Role {
        let (recognised, traced) = (view.history.recognised, self.traced(view.tid()));
        let is_main = view.tid() == self.main_tid();
        let has_worked = traced.is_some_and(|thread| thread.last_activity > 0);
        match recognised.duty {
            Some(Duty::Launcher) => return Role::Launcher,
            Some(Duty::Helper | Duty::Transport) => return Role::Helper,
            Some(Duty::NamedAsHelper) if !is_main && !has_worked && view.history.last_in_call.is_none() => {
                return Role::Helper;
            }
            Some(Duty::Relay) if !is_main && !view.has_user_frame() => return Role::Worker,
            _ => {}
        }
        let Some(stack) = view.stack().filter(|_| !is_main) else { return Role::Application };
        let has_called_since = traced.is_some_and(|thread| thread.last_call > self.snapshot_time());
        if recognised.kind() == Some(WaitKind::Task) {
            return if has_called_since { Role::Worker } else { Role::Helper };
        }
        let origins = || stack.frames.iter().map(StackFrame::origin);
        let has_own_code = view.python_frames().next().is_some() || view.has_user_frame();
        if has_own_code || !stack.complete {
            return Role::Application;
        }
        let is_gpu_librarys = origins().all(|it| !it.is_application() && it != Origin::ThreadPool)
            && origins().any(|origin| origin != Origin::System)
            && !matches!(view.wait_on(), Some(WaitOn::Mutex { .. }))
            && view.thread.state != State::Uninterruptible;
        // A framework's thread that only sleeps on a condition has nothing to do.
        let is_parked =
            view.wait_class() == WaitClass::Anonymous && view.history.in_call.is_none() && !has_worked;
        if view.thread.is_idle_helper() || is_gpu_librarys || is_parked { Role::Helper } else { Role::Worker }
    }

    /// Whether the thread is a helper whose calls, too, say nothing about the process, as a watchdog's queries do not.
    pub fn only_watches(&self, tid: Tid) -> bool {
        let history = self.process.observed.threads.get(&tid.0);
        tid != self.main_tid() && history.is_some_and(|history| history.recognised.duty == Some(Duty::Helper))
    }

    /// Whether the whole process is a library's helper, as the resource tracker of `multiprocessing` is.
    pub fn is_helper(&self) -> bool {
        self.thread(self.main_tid()).is_some_and(|main| main.history.recognised.duty == Some(Duty::Helper))
    }

    pub fn is_launcher(&self) -> bool {
        self.thread(self.main_tid()).is_some_and(|main| self.role(main) == Role::Launcher)
    }

    /// The threads that are not helpers.
    pub fn working_threads(&self) -> impl Iterator<Item = ThreadView<'a>> {
        self.threads().filter(|&view| self.role(view) != Role::Helper)
    }

    /// The threads whose progress is the process's: the main thread, and those that have completed a GPU call.
    pub fn application_threads(&self) -> impl Iterator<Item = ThreadView<'a>> {
        let has_acted = |view: ThreadView| self.traced(view.tid()).is_some_and(|it| it.last_activity > 0);
        let threads = self.threads().enumerate().filter(move |&(index, view)| index == 0 || has_acted(view));
        threads
            .map(|(_, view)| view)
            .filter(|&view| view.tid() == self.main_tid() || self.role(view) != Role::Helper)
    }

    /// The thread of the latest snapshot that says most about the process.
    pub fn key_thread(&self) -> Option<ThreadView<'a>> {
        let in_call = self.open_calls().first().and_then(|call| self.thread(call.tid));
        // A server that listens is not idle while it owes an answer.
        let or_handler = |view: ThreadView<'a>| {
            let waiting =
                self.threads().filter(|it| it.is_handler() && it.wait_kind() == Some(WaitKind::Result));
            let longest = waiting.min_by_key(|it| it.history.waiting_since);
            longest.filter(|_| view.wait_class() == WaitClass::Listening).unwrap_or(view)
        };
        in_call
            .or_else(|| self.application_threads().min_by_key(ThreadView::wait_class).map(or_handler))
            .or_else(|| self.working_threads().next())
    }

    /// The same thread's id, which a traced call gives even where there is no snapshot.
    pub fn key_tid(&self) -> Option<Tid> {
        self.open_calls().first().map(|call| call.tid).or_else(|| Some(self.key_thread()?.tid()))
    }

    /// Whether one of the program's own threads waits for requests. A framework has such threads in any job.
    pub fn has_server_thread(&self) -> bool {
        self.threads()
            .any(|view| view.wait_class() == WaitClass::Listening && self.role(view) == Role::Application)
    }
}
