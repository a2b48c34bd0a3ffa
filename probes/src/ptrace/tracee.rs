//! The ptrace system calls. Registers can be reached only through a [`Stopped`], and resuming consumes it.

use libc::{c_long, c_uint, user_regs_struct as Regs};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::x86_64;

fn pid(tid: u32) -> Pid {
    Pid::from_raw(tid as i32)
}

/// nix's wrappers take its `Signal`, which has no real-time signals.
fn request(request: c_uint, tid: u32, data: i32) {
    // SAFETY: these requests take a number and no pointer. They fail only if the thread has been killed,
    // and then its exit is the next thing that `wait` reports.
    unsafe { libc::ptrace(request, tid as i32, 0, c_long::from(data)) };
}

/// Becomes the tracer of a thread without disturbing it. With `follow`, its new threads and children are
/// seized too. There is no `EXITKILL`: the kernel lets go of everything when the helper exits.
pub fn seize(tid: u32, follow: bool) -> Result<(), Errno> {
    let events = Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC;
    ptrace::seize(pid(tid), if follow { events } else { Options::empty() })
}

pub fn interrupt(tid: u32) {
    request(libc::PTRACE_INTERRUPT, tid, 0);
}

#[allow(clippy::large_enum_variant, reason = "it is taken apart at once, and a box would cost at every stop")]
pub enum Status {
    /// With the wait status.
    Ended(i32),
    Stopped(Stopped, Stop),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The signal is delivered only if it is passed on.
    Signal(i32),
    /// Job control stopped the process.
    Group,
    /// A new thread, an interrupt, or a SIGCONT.
    Trap,
    Spawned {
        borrowed: bool,
    },
    Execed,
}

/// The next change in any tracee, if there is one.
pub fn poll() -> Option<(u32, Status)> {
    let mut status = 0;
    // SAFETY: `status` is valid for writing.
    let tid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) };
    let tid = u32::try_from(tid).ok().filter(|&tid| tid != 0)?;
    if !libc::WIFSTOPPED(status) {
        return Some((tid, Status::Ended(status)));
    }
    Some((tid, stopped(tid, status >> 16, libc::WSTOPSIG(status))))
}

/// The stop that a thread is in, if it is in one, even though `poll` has reported it already.
pub fn current_stop(tid: u32) -> Option<Status> {
    let info = ptrace::getsiginfo(pid(tid)).ok()?;
    // The code of a ptrace event is the event's number above that of the signal.
    let event = if info.si_code & 0xff == info.si_signo { info.si_code.max(0) >> 8 } else { 0 };
    Some(stopped(tid, event, info.si_signo))
}

fn stopped(tid: u32, event: i32, signal: i32) -> Status {
    let stop = match (event, signal) {
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Execed,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Trap,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
        (event, _) => Stop::Spawned { borrowed: event == libc::PTRACE_EVENT_VFORK },
    };
    Status::Stopped(Stopped { tid, regs: None, stored: None }, stop)
}

/// A thread in a ptrace stop.
#[must_use]
pub struct Stopped {
    pub tid: u32,
    regs: Option<Regs>,
    /// What the kernel has, once `regs` differ from that.
    stored: Option<Regs>,
}

impl Stopped {
    /// None if the thread has been killed meanwhile.
    pub fn regs(&mut self) -> Option<Regs> {
        if self.regs.is_none() {
            self.regs = ptrace::getregs(pid(self.tid)).ok();
        }
        self.regs
    }

    pub fn set_regs(&mut self, regs: Regs) {
        self.stored = self.stored.or(self.regs());
        self.regs = Some(regs);
    }

    /// The new thread's id after a clone, or the old one after an exec.
    pub fn event_tid(&self) -> Option<u32> {
        ptrace::getevent(pid(self.tid)).ok().map(|tid| tid as u32)
    }

    /// Whether the signal that stopped it is the kernel's, and no process's.
    pub fn is_signalled_by_kernel(&self) -> bool {
        ptrace::getsiginfo(pid(self.tid)).is_ok_and(|info| info.si_code == libc::SI_KERNEL)
    }

    /// Some waits, such as `epoll_wait`, fail with EINTR after any stop, where an untraced thread would
    /// have slept on. This has the kernel repeat the call instead, unless a signal handler runs first.
    pub fn hide_interruption(&mut self) {
        if let Some(regs) = self.regs().and_then(x86_64::restarted) {
            self.set_regs(regs);
        }
    }

    fn go(self, how: c_uint, signal: i32) {
        if let Some((regs, stored)) = self.regs.zip(self.stored) {
            // Storing one register takes far less than storing all.
            let _ = match x86_64::only_pc_differs(&stored, &regs) {
                Some((offset, pc)) => {
                    ptrace::write_user(pid(self.tid), offset as ptrace::AddressType, pc as c_long)
                }
                None => ptrace::setregs(pid(self.tid), regs),
            };
        }
        request(how, self.tid, signal);
    }

    pub fn resume(self, signal: i32) {
        self.go(libc::PTRACE_CONT, signal);
    }

    pub fn step(self) {
        self.go(libc::PTRACE_SINGLESTEP, 0);
    }

    /// Leaves it stopped by job control, so that SIGCONT works as usual.
    pub fn listen(self) {
        self.go(libc::PTRACE_LISTEN, 0);
    }

    pub fn detach(self, signal: i32) {
        self.go(libc::PTRACE_DETACH, signal);
    }
}
