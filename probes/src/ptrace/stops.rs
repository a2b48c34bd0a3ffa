//! What the helper does about each way in which a thread can stop.

use std::time::{Duration, Instant};
use std::{cell::RefCell, rc::Rc};

use super::HOLD_LIMIT;
use super::breakpoints::Inserted;
use super::calls::{StackTop, ThreadCalls};
use super::protocol::Report;
use super::server::{Held, Server, Step, Thread};
use super::tracee::{Status, Stop, Stopped};
use super::x86_64::{self, Action};
use crate::planner::Purpose;
use crate::tracker::{ProcessEvent, ProcessEventKind};
use crate::{clock, proc};

/// Execution long a new process waits for its parent's report, which never comes if the parent was killed.
const BIRTH_LIMIT: Duration = Duration::from_secs(2);
/// As good a description as any of a stop that the helper has dealt with, and that delivers no signal.
const HANDLED: Stop = Stop::Trap;

impl Server {
    pub(super) fn on_status(&mut self, tid: u32, status: Status) {
        match status {
            Status::Ended(status) => self.on_end(tid, status),
            Status::Stopped(mut stopped, stop) if self.seized_for_sample.remove(&tid) => {
                self.sample_if_wanted(&mut stopped);
                stopped.hide_interruption();
                stopped.detach(if let Stop::Signal(signal) = stop { signal } else { 0 });
            }
            Status::Stopped(stopped, Stop::Execed) => self.on_exec(stopped),
            Status::Stopped(stopped, stop) if !self.threads.contains_key(&tid) => {
                self.on_unannounced(stopped, stop)
            }
            Status::Stopped(stopped, stop) => self.on_stop(stopped, stop),
        }
    }

    fn thread(&mut self, tid: u32) -> &mut Thread {
        self.threads.get_mut(&tid).expect("only known threads get here")
    }

    fn on_stop(&mut self, mut stopped: Stopped, stop: Stop) {
        let tid = stopped.tid;
        if let Some(kind) = self.new_processes.remove(&tid) {
            self.thread(tid).expects_trap = false;
            return self.hold(stopped, stop, kind);
        }
        if let Some(step) = self.thread(tid).step.take() {
            return self.on_stepped(stopped, stop, step);
        }

        match stop {
            Stop::Signal(libc::SIGTRAP) => self.on_breakpoint(stopped),
            Stop::Signal(libc::SIGURG) if stopped.is_signalled_by_kernel() => {
                self.hold(stopped, stop, ProcessEventKind::LoaderStop)
            }
            // A SIGCONT and an interrupt can end in one and the same trap, so only cuspy can tell.
            Stop::Trap
                if !std::mem::take(&mut self.thread(tid).expects_trap)
                    || self.has_pending_sigcont(&mut stopped) =>
            {
                self.hold(stopped, stop, ProcessEventKind::LoaderStop);
            }
            Stop::Spawned { borrowed } => {
                if let Some(child) = stopped.event_tid() {
                    self.on_spawn(tid, child, borrowed);
                }
                self.resume(stopped, stop);
            }
            _ => self.resume(stopped, stop),
        }
    }

    fn has_pending_sigcont(&self, stopped: &mut Stopped) -> bool {
        proc::status(stopped.tid).is_some_and(|status| status.sigpnd & (1 << (libc::SIGCONT - 1)) != 0)
    }

    /// A thread whose first stop comes before its creator's report.
    fn on_unannounced(&mut self, stopped: Stopped, stop: Stop) {
        let tid = stopped.tid;
        let pid = proc::status(tid).map_or(tid, |status| status.tgid as u32);
        match self.spaces.get(&pid).cloned() {
            Some(space) => {
                self.add_thread(pid, tid, space, true);
                self.on_stop(stopped, stop);
            }
            None => {
                self.held.insert(tid, Held { stopped, stop, deadline: Instant::now() + BIRTH_LIMIT });
            }
        }
    }

    fn on_spawn(&mut self, creator: u32, child: u32, borrowed: bool) {
        let Thread { calls: ThreadCalls { pid: parent, .. }, space, .. } = self.thread(creator);
        let (parent, space) = (*parent, space.clone());
        match proc::status(child).map(|status| status.tgid as u32) {
            Some(pid) if pid == parent && !self.detaching => self.add_thread(parent, child, space, true),
            Some(pid) if pid == child => {
                let space = if borrowed {
                    space
                } else {
                    Rc::new(RefCell::new(space.borrow().forked(creator, child)))
                };
                space.borrow().restore_path_checks();
                self.add_process(child, space, ProcessEventKind::Forked { parent, borrowed });
            }
            // A thread may even have been and gone.
            _ => {}
        }
    }

    fn add_process(
        &mut self,
        pid: u32,
        space: Rc<RefCell<super::breakpoints::PatchedMemory>>,
        birth: ProcessEventKind,
    ) {
        if self.detaching {
            space.borrow().restore_code();
        }
        self.spaces.insert(pid, space.clone());
        self.add_thread(pid, pid, space, true);
        self.new_processes.insert(pid, birth);
        if let Some(Held { stopped, stop, .. }) = self.held.remove(&pid) {
            self.on_stop(stopped, stop);
        }
    }

    fn on_exec(&mut self, stopped: Stopped) {
        let pid = stopped.tid;
        let by_main_thread = stopped.event_tid().is_none_or(|former| former == pid);
        let former: Vec<_> =
            self.threads.iter().filter(|(_, thread)| thread.calls.pid == pid).map(|(&tid, _)| tid).collect();
        former.into_iter().for_each(|tid| self.remove_thread(tid));
        let space = Rc::<RefCell<_>>::default();
        self.spaces.insert(pid, space.clone());
        self.add_thread(pid, pid, space, false);
        self.hold(stopped, HANDLED, ProcessEventKind::Execed { by_main_thread });
    }

    fn on_end(&mut self, tid: u32, status: i32) {
        self.seized_for_sample.remove(&tid);
        self.remove_thread(tid);
        if let Some(space) = self.spaces.remove(&tid) {
            self.last_ended = space;
            if self.new_processes.remove(&tid).is_none() {
                let kind = ProcessEventKind::Exited(Some(status));
                let exit = ProcessEvent { time: clock::now_ns(), pid: tid, kind, held: None };
                self.reports.push(&Report::Event(exit));
            }
        }
    }

    fn remove_thread(&mut self, tid: u32) {
        self.held.remove(&tid);
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        self.recorder.end_thread(&mut thread.calls);
        let mut space = thread.space.borrow_mut();
        space.replaced.retain(|_, replaced| replaced.tid != tid);
        space.queue.retain(|stopped| stopped.tid != tid);
        drop(space);
        if thread.step.is_some() {
            self.next_step(&thread.space);
        }
    }

    fn hold(&mut self, stopped: Stopped, stop: Stop, kind: ProcessEventKind) {
        if self.detaching {
            return self.resume(stopped, stop);
        }
        let tid = stopped.tid;
        let pid = self.thread(tid).calls.pid;
        if self.recorder_is_silent {
            let kind =
                if matches!(kind, ProcessEventKind::LoaderStop) { ProcessEventKind::Loading } else { kind };
            self.reports.push(&Report::Event(ProcessEvent { time: clock::now_ns(), pid, kind, held: None }));
            return self.resume(stopped, stop);
        }
        self.reports.push(&Report::Event(ProcessEvent { time: clock::now_ns(), pid, kind, held: Some(tid) }));
        self.held.insert(tid, Held { stopped, stop, deadline: Instant::now() + HOLD_LIMIT });
    }

    pub(super) fn release(&mut self, tid: u32, ours: bool) {
        if !self.threads.contains_key(&tid) {
            return;
        }
        if let Some(Held { stopped, stop, .. }) = self.held.remove(&tid) {
            self.resume(stopped, if ours && stop == Stop::Signal(libc::SIGURG) { HANDLED } else { stop });
        }
    }

    pub(super) fn expire_holds(&mut self, now: Instant) {
        let overdue: Vec<_> =
            self.held.iter().filter(|(_, held)| held.deadline <= now).map(|(&tid, _)| tid).collect();
        for tid in overdue {
            if self.threads.contains_key(&tid) {
                self.recorder_is_silent = true;
                self.release(tid, false);
            } else {
                let space = Rc::new(RefCell::new(self.last_ended.borrow().forked(0, tid)));
                self.add_process(tid, space, ProcessEventKind::Forked { parent: 0, borrowed: false });
            }
        }
    }

    fn on_breakpoint(&mut self, mut stopped: Stopped) {
        let Some(regs) = stopped.regs() else { return self.resume(stopped, HANDLED) };
        let (address, space) = (x86_64::trapped_at(&regs), self.thread(stopped.tid).space.clone());
        let (inserted, trap) = (space.borrow().inserted.get(&address).cloned(), space.borrow().trap());
        let is_ours = match &inserted {
            Some(inserted) => {
                !inserted.displaced.ends_with_breakpoint(address) || stopped.is_signalled_by_kernel()
            }
            None => trap == Some(address),
        };
        if !is_ours {
            return self.resume(stopped, Stop::Signal(libc::SIGTRAP));
        }
        stopped.set_regs(x86_64::with_pc(regs, address));
        match inserted {
            Some(inserted) if !self.detaching => self.pass(stopped, inserted),
            // Resuming finishes a return, and the original instruction is back if the helper is leaving.
            _ => self.resume(stopped, HANDLED),
        }
    }

    /// Takes a thread that stands at a breakpoint past it.
    fn pass(&mut self, mut stopped: Stopped, inserted: Rc<Inserted>) {
        let Some(before) = stopped.regs() else { return self.resume(stopped, HANDLED) };
        let thread = self.threads.get_mut(&stopped.tid).expect("only known threads get here");
        let (mut space, spec) = (thread.space.borrow_mut(), &inserted.breakpoint.spec);
        let top = StackTop::read(&space, &before, spec);
        if let Action::Step(regs, code) = inserted.displaced.begin(before, 0, space.scratch()) {
            if std::mem::replace(&mut space.stepping, true) {
                return space.queue.push_back(stopped);
            }
            space.write(space.scratch(), code);
            stopped.set_regs(regs);
            thread.step = Some(Step { before, top, inserted: inserted.clone() });
            return stopped.step();
        }
        let is_loader = spec.purpose == Purpose::Loader;
        let entered = if is_loader {
            None
        } else {
            self.recorder.enter(&mut thread.calls, &mut space, &before, &top, spec)
        };
        let return_address = entered.or(top.return_address()).unwrap_or(0);
        let mut stop = HANDLED;
        if let Action::Emulated(regs, pushed) = inserted.displaced.begin(before, return_address, 0) {
            if pushed.is_none_or(|word| space.write(x86_64::sp(&regs), &word.to_ne_bytes())) {
                stopped.set_regs(regs);
            } else {
                // The stack has overflowed, as it would have without us.
                stop = Stop::Signal(libc::SIGSEGV);
            }
        }
        drop(space);
        if is_loader {
            self.hold(stopped, stop, ProcessEventKind::Loading)
        } else {
            self.resume(stopped, stop)
        }
    }

    fn on_stepped(&mut self, mut stopped: Stopped, stop: Stop, step: Step) {
        let thread = self.threads.get_mut(&stopped.tid).expect("only known threads get here");
        let space = thread.space.clone();
        let scratch = space.borrow().scratch();
        match stopped.regs() {
            // Something came first, or the instruction faulted. The thread will meet the breakpoint again.
            Some(regs) if x86_64::pc(&regs) == scratch => {
                stopped.set_regs(step.before);
                self.on_stop(stopped, stop);
            }
            // The step is done, and its own SIGTRAP is yet to be reported.
            Some(_) if stop != Stop::Signal(libc::SIGTRAP) => {
                thread.step = Some(step);
                return stopped.resume(if let Stop::Signal(signal) = stop { signal } else { 0 });
            }
            Some(regs) => {
                let (regs, pushed) = step.inserted.displaced.finish_step(step.before, regs, scratch);
                pushed.map(|word| space.borrow().write(x86_64::sp(&regs), &word.to_ne_bytes()));
                stopped.set_regs(regs);
                let spec = &step.inserted.breakpoint.spec;
                if spec.purpose == Purpose::Loader {
                    self.hold(stopped, HANDLED, ProcessEventKind::Loading);
                } else {
                    self.recorder.enter(
                        &mut thread.calls,
                        &mut space.borrow_mut(),
                        &step.before,
                        &step.top,
                        spec,
                    );
                    self.resume(stopped, HANDLED);
                }
            }
            None => self.resume(stopped, HANDLED),
        }
        self.next_step(&space);
    }

    /// The scratch area is free again.
    fn next_step(&mut self, space: &RefCell<super::breakpoints::PatchedMemory>) {
        space.borrow_mut().stepping = false;
        while !space.borrow().stepping {
            let Some(mut stopped) = space.borrow_mut().queue.pop_front() else { return };
            let inserted =
                stopped.regs().and_then(|regs| space.borrow().inserted.get(&x86_64::pc(&regs)).cloned());
            match inserted {
                Some(inserted) if !self.detaching => self.pass(stopped, inserted),
                _ => self.resume(stopped, HANDLED),
            }
        }
    }

    /// Lets a known thread go on as it would have untraced.
    pub(super) fn resume(&mut self, mut stopped: Stopped, mut stop: Stop) {
        let thread = self.threads.get_mut(&stopped.tid).expect("only known threads get here");
        let mut space = thread.space.borrow_mut();
        // Whatever stopped it, a thread must not carry the trap's address into a signal handler's frame.
        if let Some(regs) = stopped.regs().filter(|regs| Some(x86_64::pc(regs)) == space.trap()) {
            match space.replaced.remove(&x86_64::slot_at_return(&regs)) {
                Some(replaced) => {
                    let regs = x86_64::with_pc(regs, replaced.return_address);
                    stopped.set_regs(regs);
                    self.recorder.exit(&mut thread.calls, &space, &regs);
                }
                // The program has copied its stack elsewhere, and there is no way back.
                None => stop = Stop::Signal(libc::SIGILL),
            }
        }
        drop(space);
        stopped.hide_interruption();
        if !self.samplings.is_empty() {
            self.sample_if_wanted(&mut stopped);
        }
        let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
        match stop {
            _ if self.detaching => self.detach_thread(stopped, signal),
            Stop::Group => stopped.listen(),
            _ => stopped.resume(signal),
        }
    }
}
